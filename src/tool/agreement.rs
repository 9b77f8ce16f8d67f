//! Parses a reply that approves a request: one whose words are all agreement or politeness. Any
//! other reply is a denial.

const MAX_RESPONSE_BYTES: usize = 100;

#[rustfmt::skip]
const YES_KEYWORDS: &[&str] = &[
    "yes", "y", "yeah", "yep", "yup", "ok", "okay", "sure", "approve", "approved", "allow",
    "accept", "agreed", "confirm", "confirmed", "proceed", "alright", "absolutely", "certainly",
    "of course", "go ahead", "go for it", "do it", "do that", "do so", "run it", "please do",
    "all right", "sounds good", "looks good", "yes to all", "approve all", "fine", "👍",
    "ja", "klar", "gerne", "oui", "d accord", "vale", "claro", "sí", "si",
    "sì", "sim", "da", "да", "так", "tak", "ano", "áno", "igen", "kyllä", "evet", "ναι", "ya", "có",
    "ndiyo", "نعم", "بله", "כן", "हाँ", "हां", "হ্যাঁ", "ใช่", "是", "是的", "好", "好的", "同意",
    "はい", "네", "예",
];

#[rustfmt::skip]
const ALWAYS_KEYWORDS: &[&str] = &[
    "always", "immer", "toujours", "siempre", "sempre", "altijd",
    "alltid", "altid", "aina", "zawsze", "vždy", "mindig", "всегда", "завжди", "πάντα", "her zaman",
    "selalu", "luôn luôn", "دائما", "دائمًا", "همیشه", "תמיד", "हमेशा", "เสมอ", "总是", "總是",
    "始终", "常に", "いつも", "항상",
];

const ALL_KEYWORDS: &[&str] = &[
    "all", "alle", "alles", "tout", "tous", "todo", "todos", "tutti", "全部",
];

/// These may accompany an agreement, but are none.
#[rustfmt::skip]
const POLITE_KEYWORDS: &[&str] = &[
    "please", "thanks", "thank you", "thx", "great", "good", "perfect", "now", "just", "and",
    "that s", "it s", "bitte", "danke", "merci", "s il te plaît", "s il vous plaît", "gracias",
    "por favor", "grazie", "obrigado", "obrigada", "спасибо", "пожалуйста", "谢谢", "请",
    "お願いします", "ありがとう", "🙏",
];

/// Punctuation that is ignored. `?` is excluded, because `yes?` is not an approval.
const IGNORED_PUNCTUATION: &str = ".,;!¡*_`\"'“”‘’«»。，、！．।";

/// Ordered by how much it allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Agreement {
    Once,
    /// The requested tools, for the rest of the conversation.
    Always,
    /// All tools of their servers, for the rest of the conversation.
    All,
}

const AGREEMENT_KEYWORDS: [(&[&str], Option<Agreement>); 4] = [
    (YES_KEYWORDS, Some(Agreement::Once)),
    (ALWAYS_KEYWORDS, Some(Agreement::Always)),
    (ALL_KEYWORDS, Some(Agreement::All)),
    (POLITE_KEYWORDS, None),
];

impl Agreement {
    pub fn parse(text: &str) -> Option<Agreement> {
        let matches = match_keywords(text, &AGREEMENT_KEYWORDS)?;
        // In "all ok" or "do it all", the word does not name the widest grant.
        let keywords = matches.iter().map(|(keyword, _)| *keyword);
        let keywords = keywords.filter(|keyword| !["please", "thanks"].contains(keyword));
        let names_all = matches!(
            Vec::from_iter(keywords)[..],
            [keyword] | ["yes" | "ok" | "allow", keyword] if ALL_KEYWORDS.contains(&keyword)
        );
        let agreements = matches.iter().filter_map(|(_, agreement)| *agreement);
        agreements
            .filter(|agreement| names_all || *agreement != Agreement::All)
            .max()
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Agreement::Once => "yes",
            Agreement::Always => "always",
            Agreement::All => "all",
        }
    }
}

/// Returns true if `text` consists of one of `keywords`, and otherwise only of politeness.
pub fn is_polite_keyword(text: &str, keywords: &'static [&'static str]) -> bool {
    let matches = match_keywords(text, &[(keywords, true), (POLITE_KEYWORDS, false)]);
    matches.is_some_and(|matches| matches.iter().any(|(_, is_keyword)| *is_keyword))
}

/// Splits `text` into the longest keywords of `lists`, each with its list's value. Returns `None`
/// if any word is left.
fn match_keywords<T: Copy>(
    text: &str,
    lists: &[(&'static [&'static str], T)],
) -> Option<Vec<(&'static str, T)>> {
    let text = Some(text.trim()).filter(|text| text.len() <= MAX_RESPONSE_BYTES)?;
    let normalized = text
        .to_lowercase()
        .replace(|c| IGNORED_PUNCTUATION.contains(c), " ");
    let normalized = String::from_iter(normalized.split_whitespace().flat_map(|word| [word, " "]));
    let mut rest = normalized.as_str();
    let mut matches = Vec::new();
    while !rest.is_empty() {
        let keywords = lists
            .iter()
            .flat_map(|(list, value)| list.iter().map(|keyword| (*keyword, *value)));
        let (keyword, value) = keywords
            .filter(|(keyword, _)| {
                rest.strip_prefix(keyword)
                    .is_some_and(|end| end.starts_with(' '))
            })
            .max_by_key(|(keyword, _)| keyword.len())?;
        rest = &rest[keyword.len() + 1..];
        matches.push((keyword, value));
    }
    Some(matches)
}

#[test]
fn parse_accepts_only_agreement_and_politeness() {
    use Agreement::{All, Always, Once};
    #[rustfmt::skip]
    let table = [
        (Some(Once), &[
            "yes", " Yes.\n", "**YES!**", "¡Sí!", "Да", "はい。", "\"yes\"", "Yes, please", "sure",
            "yes, go ahead", "Yes thanks!", "do it", "approve", "All right", "do it all",
            "Yes, all OK", "alles ok", "yes to all",
            "That's fine, thank you", "好的，谢谢",
        ][..]),
        (Some(Always), &["Yes, always.", "always allow", "Immer"]),
        (Some(All), &["all", "Yes, all.", "allow all, please"]),
        (None, &[
            "", "no", "yes?", "yes, but not that file", "not sure", "not yes", "yesterday", "y.e.s",
            "~~yes~~", "thanks", "please", "don't do it", "that's all", "go", "all good",
        ]),
    ];
    for (expected, replies) in table {
        for reply in replies {
            assert_eq!(Agreement::parse(reply), expected, "{reply}");
        }
    }
    crate::util::seeded::check_property(|random| {
        let text = random.join_fragments(&["yes ", "all ", "do it ", "thanks, ", "é", " "], 6);
        assert_eq!(Agreement::parse(&format!("{text} not {text}")), None);
    });
}
