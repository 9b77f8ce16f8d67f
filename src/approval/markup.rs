//! Tracks which Markdown and HTML constructs are open in a response.
//!
//! Chat UIs parse markup differently. In ambiguous cases, text is treated as not code, and a tag is
//! treated as open.

/// Longer lines are not scanned for a closing fence.
const MAX_CODE_LINE_BYTES: usize = 4096;

const MAX_CLOSED_TAGS: usize = 200;

const VOID_TAGS: [&str; 8] = ["br", "hr", "img", "input", "link", "meta", "source", "wbr"];

/// Tags that hide the following content even without attributes.
#[rustfmt::skip]
const HIDING_TAGS: &[&str] = &[
    "details", "dialog", "template", "script", "style", "textarea", "title", "select", "noscript",
    "iframe", "object", "video", "audio", "canvas", "svg", "math", "think", "thinking", "thought",
    "reason", "reasoning",
];

/// The opening and closing delimiters of spans that are not rendered literally.
const HIDING_DELIMITERS: [(&str, &str); 5] = [
    ("<!--", "-->"),
    ("<![CDATA[", "]]>"),
    ("<?", "?>"),
    // Open WebUI renders these spans as reasoning.
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("◁think▷", "◁/think▷"),
];

/// Tracks fenced code, line by line (CommonMark 0.31, section 4.5).
#[derive(Default)]
pub struct FenceTracker {
    line_start: usize,
    scanned_bytes: usize,
    /// The opening fence, with its indentation.
    open: Option<String>,
    follows_text: bool,
    /// Whether the text contains HTML or similar markup, which can change how a fence is parsed.
    is_ambiguous: bool,
}

impl FenceTracker {
    /// Scans the new complete lines of `text`, which is the full response so far.
    pub fn scan_new_lines(&mut self, text: &str) {
        while let Some(length) = text[self.scanned_bytes..].find('\n') {
            let end = self.scanned_bytes + length;
            self.scan_line(&text[self.line_start..end]);
            (self.line_start, self.scanned_bytes) = (end + 1, end + 1);
        }
        self.scanned_bytes = text.len();
    }

    /// Returns true if every UI renders the end of `text` as code.
    pub fn is_definitely_code(&self, text: &str) -> bool {
        let line = &text[self.line_start..];
        let stays_open =
            |fence: &String| line.len() < MAX_CODE_LINE_BYTES && is_inside_fence(fence, line);
        !self.is_ambiguous && self.open.as_ref().is_some_and(stays_open)
    }

    pub fn is_likely_code(&self, text: &str) -> bool {
        let line = crate::util::text::get_suffix(&text[self.line_start..], MAX_CODE_LINE_BYTES);
        self.open.is_some() || line.matches('`').count() % 2 == 1
    }

    fn scan_line(&mut self, line: &str) {
        let trimmed = line.trim_start_matches(' ');
        let fence_char = if trimmed.starts_with('~') { '~' } else { '`' };
        let info = trimmed.trim_start_matches(fence_char);
        let fence = &line[..line.len() - info.len()];
        let is_fence = trimmed.len() - info.len() >= 3;
        match &self.open {
            Some(open) => {
                let (delimiter, indent) = (open.trim_start(), line.len() - trimmed.len());
                let may_close = trimmed.starts_with(delimiter) && info.trim_ascii().is_empty();
                if may_close && indent <= open.len() - delimiter.len() + 3 {
                    self.is_ambiguous |= indent < open.len() - delimiter.len();
                    self.open = None;
                } else {
                    self.is_ambiguous |=
                        !line.trim_ascii().is_empty() && !is_inside_fence(open, line);
                }
            }
            None if is_fence && !info.contains('`') => {
                // Outside a list, an indented fence is a paragraph continuation.
                self.is_ambiguous |= line.starts_with("    ") && self.follows_text;
                self.open = Some(fence.into());
            }
            None => {
                let ambiguous_markers = [
                    "<think", "<details", "$$", "\\[", ":::", "```", "~~~", "\r<",
                ];
                let begins_html = line
                    .trim_start_matches(|c: char| !c.is_alphabetic() && !"<`".contains(c))
                    .starts_with('<');
                self.is_ambiguous |=
                    begins_html || ambiguous_markers.iter().any(|marker| line.contains(marker));
            }
        }
        self.follows_text = !line.trim_ascii().is_empty();
    }
}

/// Returns true if `line` stays inside `fence`. A line with less indentation ends any list that
/// contains the fence.
fn is_inside_fence(fence: &str, line: &str) -> bool {
    let delimiter = fence.trim_start();
    line.starts_with(&fence[..fence.len() - delimiter.len()])
        && !line.contains(delimiter)
        && !line.trim_end_matches('\r').contains('\r')
}

/// Returns the markup that closes every open construct in `text`, so that appended text renders
/// normally.
pub fn build_closing_markup(text: &str) -> String {
    let mut fences = FenceTracker::default();
    let mut prose = String::new();
    for line in text.lines() {
        let was_code = fences.open.is_some() && !fences.is_ambiguous;
        fences.scan_line(line);
        if !was_code || fences.is_ambiguous {
            prose.extend([line, "\n"]);
        }
    }

    let mut closing_markup = Vec::from_iter(fences.open);
    if text.contains('\x1b') {
        // Terminates an ANSI control string, and resets the terminal style.
        closing_markup.push("\x1b\\\x1b[0m".into());
    }
    if prose.matches("$$").count() % 2 == 1 {
        closing_markup.push("$$".into());
    }
    if has_unterminated_tag(&prose) {
        // Terminates an attribute value in either single or double quotes.
        closing_markup.push(r#"<br "'">"#.into());
    }
    for (open, close) in HIDING_DELIMITERS {
        if prose.rfind(open) > prose.rfind(close) {
            closing_markup.push(close.into());
        }
    }
    closing_markup.extend(
        find_open_tags(&prose)
            .iter()
            .rev()
            .map(|name| format!("</{name}>")),
    );
    closing_markup
        .iter()
        .flat_map(|closer| ["\n", closer])
        .collect()
}

/// Parses the tag name at the start of `text`, which begins after the `<`.
pub fn parse_tag_name(text: &str) -> Option<&str> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    let (name, rest) = text.split_at(text.find(|c| !is_in_name(c))?);
    let is_terminated = rest.starts_with(|c: char| c.is_whitespace() || c == '>' || c == '/');
    (is_terminated && name.starts_with(|c: char| c.is_ascii_alphabetic())).then_some(name)
}

/// Returns the byte length of the tag at the start of `text`, or `None` if it is unterminated.
pub fn find_tag_length(text: &str) -> Option<usize> {
    let mut quote = None;
    let mut follows_equals = false;
    for (index, c) in text.char_indices() {
        match quote {
            Some(open) if c == open => quote = None,
            None if c == '>' => return Some(index + 1),
            None if follows_equals && (c == '"' || c == '\'') => quote = Some(c),
            _ => {}
        }
        follows_equals = c == '=' || (follows_equals && c.is_whitespace());
    }
    None
}

fn has_unterminated_tag(mut text: &str) -> bool {
    while let Some((_, rest)) = text.split_once('<') {
        text = rest;
        if parse_tag_name(rest).is_some() {
            match find_tag_length(rest) {
                Some(length) => text = &rest[length..],
                None => return true,
            }
        }
    }
    false
}

fn find_open_tags(prose: &str) -> Vec<&str> {
    let mut open = Vec::<&str>::new();
    let has_comment = prose.contains("<!");
    for line in prose.split_inclusive('\n') {
        // Inside code, a comment or an attribute value, a closing tag is literal text.
        let may_be_quoted = has_comment
            || line.contains(['`', '\\'])
            || line.contains("=\"</")
            || line.starts_with("    ");
        for (start, _) in line.match_indices('<') {
            let tag_text = &line[start + 1..];
            if let Some(name) = tag_text.strip_prefix('/').and_then(parse_tag_name) {
                open.pop_if(|last| !may_be_quoted && last.eq_ignore_ascii_case(name));
            } else if let Some(name) = parse_tag_name(tag_text)
                && !VOID_TAGS.contains(&name)
                && !is_literal_tag_text(&line[..start], name, &tag_text[name.len()..])
                && open.len() < MAX_CLOSED_TAGS
            {
                open.push(name);
            }
        }
    }
    open
}

/// Returns true for text such as `Vec<String>`, which hides no content even if parsed as a tag.
fn is_literal_tag_text(before: &str, name: &str, after: &str) -> bool {
    before.ends_with(|c: char| c.is_alphanumeric() || c == '`')
        && after.starts_with('>')
        && !HIDING_TAGS.contains(&&*name.to_lowercase())
}

#[test]
fn closing_markup_terminates_open_constructs() {
    let cases = [
        ("Plain, with a < b and <https://a.com>.", ""),
        ("<think>a</think> <b>x</b><br>", ""),
        ("```html\n<div>\n```", ""),
        ("````rust\n```", "\n````"),
        ("- a\n  ~~~\n  b", "\n  ~~~"),
        ("a <!-- b", "\n-->"),
        ("`Vec<String>`, `<head>` and a<details>", "\n</details>"),
        (
            "<details><summary>a</summary> <div hidden>",
            "\n</div>\n</details>",
        ),
        ("<details>\n`</details>`", "\n</details>"),
        ("<a title=\"x>", "\n<br \"'\">\n</a>"),
        ("$$ x", "\n$$"),
        ("\x1b[8m", "\n\x1b\\\x1b[0m"),
    ];
    for (text, expected) in cases {
        assert_eq!(build_closing_markup(text), expected, "{text}");
    }
}
