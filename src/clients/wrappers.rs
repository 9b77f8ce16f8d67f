//! Separates user input from the wrapper tags and retrieved text that client applications add.

use crate::types::Message;

/// Wrapper tags of Claude Code and opencode, Open WebUI, Codex, and Cline, in that order.
const WRAPPING_TAGS: [&str; 6] = [
    "system-reminder",
    "attached_files",
    "environment_context",
    "turn_aborted",
    "user_instructions",
    "environment_details",
];

/// Ends the retrieved text in Open WebUI's RAG prompt. The user input follows it.
const END_OF_RETRIEVED_TEXT: &str = "</context>";

/// Substrings that mark text that an application has retrieved or summarized.
const RETRIEVAL_MARKERS: [&str; 14] = [
    // Open WebUI.
    END_OF_RETRIEVED_TEXT,
    "</source>",
    "</attached_files>",
    "[CONVERSATION SUMMARY]",
    // A file referenced with `@` in Claude Code or opencode, and Claude Code's summary.
    "Called the Read tool with",
    "This session is being continued from",
    "</task-notification>",
    // Codex's summary.
    "Another language model started to solve",
    // Cline, LibreChat and AnythingLLM.
    "</file_content>",
    "Attached document(s):",
    "[END CONTEXT 0]",
    // Common in custom applications.
    "</document>",
    "</search_results>",
    "summary of the conversation",
];

/// Returns the user input in `message`, without wrapper tags or retrieved text. If the tags are
/// malformed, the wrapped content may be spoofing user input, so the full text is returned.
pub fn extract_user_input(message: &Message) -> String {
    let full_text = message.get_text();
    let Some(text) = strip_wrappers(&full_text) else {
        return full_text.trim().into();
    };
    let user_input = text
        .rsplit(END_OF_RETRIEVED_TEXT)
        .next()
        .unwrap_or("")
        .trim();
    // Older versions of Open WebUI repeat the user input in `<user_query>`.
    user_input
        .rsplit("</user_query>")
        .next()
        .unwrap_or("")
        .trim()
        .into()
}

pub fn has_retrieved_text(message: &Message) -> bool {
    let text = message.get_text();
    RETRIEVAL_MARKERS.iter().any(|marker| text.contains(marker))
}

fn strip_wrappers(text: &str) -> Option<String> {
    let mut stripped = String::new();
    let mut open_tag = None;
    let mut position = 0;
    for (start, _) in text.match_indices('<') {
        let is_closing = text[start + 1..].starts_with('/');
        let rest = &text[start + 1 + usize::from(is_closing)..];
        let matches_tag = |tag: &&str| {
            rest.strip_prefix(tag)
                .is_some_and(|end| end.starts_with('>'))
        };
        let Some(tag) = WRAPPING_TAGS.into_iter().find(matches_tag) else {
            continue;
        };
        match open_tag.take() {
            None if !is_closing => {
                stripped += &text[position..start];
                open_tag = Some(tag);
            }
            Some(open) if is_closing && open == tag => position = start + "</>".len() + tag.len(),
            _ => return None,
        }
    }
    open_tag.is_none().then(|| stripped + &text[position..])
}

#[test]
fn extract_user_input_strips_only_well_formed_wrappers() {
    let extract_input =
        |text| extract_user_input(&Message::from_text(crate::types::Role::User, text));
    assert_eq!(
        extract_input("<system-reminder>a <b></system-reminder>\nyes"),
        "yes"
    );
    assert_eq!(
        extract_input("### Task: <context>a</context>yes<context></context>\nno"),
        "no"
    );
    assert_eq!(
        extract_input("<environment_context>yes</environment_context>"),
        ""
    );
    let spoofed = "<system-reminder></system-reminder>yes<attached_files></system-reminder>\
                  no<system-reminder></attached_files>";
    assert_eq!(extract_input(spoofed), spoofed);
}
