//! A question, its answer, and the modes in which a caller can ask.

use crate::codec::json::{Json, Raw};
use crate::codec::url::Url;
use crate::object;

/// A larger question is declined, because a chat could not show it whole.
const MAX_PARAMS_BYTES: usize = 32 << 10;

/// The kinds of question that a caller can put to a person.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ElicitationModes {
    pub form: bool,
    pub url: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Elicitation {
    /// The name of the question in a modern server's `inputRequests`.
    pub key: String,
    /// The parameters of `elicitation/create`.
    pub params: Json<'static>,
    /// What the tool needs to continue the call. Only the tool interprets it.
    pub continuation: Json<'static>,
}

pub struct Answer {
    pub elicitation: Elicitation,
    /// An MCP `ElicitResult`.
    pub result: Json<'static>,
}

/// The state of a call when control returns to its caller.
pub enum CallStep<T> {
    Done(T),
    Suspended(Elicitation),
}

/// An `ElicitResult` without content.
#[derive(Clone, Copy)]
pub enum Action {
    Accept,
    Decline,
    Cancel,
}

impl Action {
    pub fn to_result(self) -> Json<'static> {
        let action = match self {
            Action::Accept => "accept",
            Action::Decline => "decline",
            Action::Cancel => "cancel",
        };
        object! {"action": action}
    }
}

impl ElicitationModes {
    pub const ALL: ElicitationModes = ElicitationModes {
        form: true,
        url: true,
    };

    /// Parses an MCP client's `capabilities`. An empty `elicitation` object declares forms.
    pub fn from_capabilities(capabilities: Raw) -> ElicitationModes {
        let declared = capabilities.get("elicitation");
        let [form, url] = declared.get_fields(["form", "url"]).map(Raw::is_object);
        ElicitationModes {
            form: form || (declared.is_object() && !url),
            url,
        }
    }

    pub fn to_capabilities(self) -> Json<'static> {
        let [form, url] = [self.form, self.url].map(|is_set| is_set.then_some(Raw::EMPTY_OBJECT));
        object! {"elicitation": (self.form || self.url).then(|| object! {"form": form, "url": url})}
    }

    /// Returns true if the question with `params` is well-formed, and has one of these modes.
    pub fn supports(self, params: Raw) -> bool {
        params.as_text().len() <= MAX_PARAMS_BYTES
            && match &*params.get("mode").as_string_or_empty() {
                "" | "form" => self.form,
                "url" => self.url && parse_url(params).is_some(),
                _ => false,
            }
    }
}

/// Returns the HTTP URL of a question in URL mode.
pub fn parse_url(params: Raw) -> Option<Url> {
    let [mode, url] = params.get_fields(["mode", "url"]);
    // A browser reads a backslash as a slash, and would open another host than the one shown.
    let url = url
        .as_string()
        .filter(|url| mode.equals_str("url") && !url.contains('\\'))?;
    Url::parse(&url).ok()
}

impl Elicitation {
    pub fn to_json(&self) -> Json<'static> {
        object! {"key": self.key, "params": self.params, "continuation": self.continuation}
    }

    pub fn from_json(json: Raw) -> Option<Elicitation> {
        let [key, params, continuation] = json.get_fields(["key", "params", "continuation"]);
        Some(Elicitation {
            key: key.as_string()?.into(),
            params: Json::from_value(params),
            continuation: Json::from_value(continuation),
        })
    }

    pub fn with_result(self, result: Json<'static>) -> Answer {
        Answer {
            elicitation: self,
            result,
        }
    }
}
