//! Resolves the relative links in a tool's result against the URL of its page.

use crate::codec::json::Token;
use crate::codec::url::Url;
use crate::types::{Message, Role};

/// What precedes a link in Markdown, in HTML, and in Playwright's snapshots.
const LINK_PREFIXES: [&str; 5] = ["](", "href=\"", "href='", "href=\\\"", "/url: "];

/// What precedes the page's URL in Playwright's results.
const PAGE_URL_PREFIX: &str = "Page URL: ";

const MAX_PAGE_URLS: usize = 4;
const MAX_LINK_BYTES: usize = 2048;

/// Returns the URLs against which a link in `text` resolves to `url`. `text` is that of the last of
/// `messages`, a tool result, and the candidates are in it or in the arguments of its call.
pub fn list_pages_that_link_to(url: &str, messages: &[Message], text: &str) -> Vec<String> {
    let (Ok(target), Some(result)) = (Url::parse(url), messages.last()) else {
        return Vec::new();
    };
    let response = messages
        .iter()
        .rfind(|message| message.role == Role::Assistant);
    let calls = response.into_iter().flat_map(|response| &response.calls);
    let tokens = calls
        .filter(|call| call.id == result.get_call_id())
        .flat_map(|call| call.parse_arguments().iter_tokens());
    let arguments = tokens.filter_map(|token| match token {
        Token::Scalar(value) => value.as_string().map(String::from),
        Token::Name(_) | Token::Punctuation(_) => None,
    });
    let candidates = arguments.chain(iter_values_after(text, PAGE_URL_PREFIX).map(String::from));
    let pages = candidates.filter_map(|candidate| Some((Url::parse(&candidate).ok()?, candidate)));
    // A fragment is not part of a `Url`, but a browser tool would give it to the page.
    let fragment = url.split_once('#').map_or("", |(_, fragment)| fragment);
    let has_link = |page: &Url| {
        let mut links = LINK_PREFIXES
            .iter()
            .flat_map(|prefix| iter_values_after(text, prefix));
        links.any(|link| {
            link.ends_with(fragment) && page.join(link).is_ok_and(|resolved| resolved == target)
        })
    };
    let same_host = pages
        .take(MAX_PAGE_URLS)
        .filter(|(page, _)| page.get_host() == target.get_host());
    same_host
        .filter(|(page, _)| has_link(page))
        .map(|(_, text)| text)
        .collect()
}

fn iter_values_after<'t>(text: &'t str, prefix: &'t str) -> impl Iterator<Item = &'t str> {
    text.split(prefix).skip(1).filter_map(|rest| {
        let rest = rest.trim_start_matches(['"', '<']);
        let value = rest
            .split(|c: char| c.is_whitespace() || ")\"'>\\".contains(c))
            .next()?;
        (1..MAX_LINK_BYTES).contains(&value.len()).then_some(value)
    })
}
