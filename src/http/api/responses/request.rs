//! Decodes a Responses request in two steps. Stored responses are loaded between the steps.

use super::input;
use super::response::{ResponseSaver, ResponsesEncoder};
use super::stored::{History, get_referenced_id};
use super::tools::{ClientTools, flatten_name};
use crate::codec::json::{Json, Object, Raw};
use crate::http::api::list_unknown_params;
use crate::http::api::{DecodedRequest, build_hosted_tool_error, split_body};
use crate::object;
use crate::protocol::chat_completions;
use crate::protocol::chat_completions::{build_named_tool_choice, build_schema_format};
use crate::types::context::RequestContext;
use crate::types::{Content, Message, Role, UserClaims};
use crate::util::error::{Error, ErrorKind, Result};

/// Parameters that Chat Completions also supports. Other parameters are dropped, because providers
/// would reject them.
const SHARED_PARAMS: [&str; 8] = [
    "model",
    "stream",
    "temperature",
    "top_p",
    "user",
    "safety_identifier",
    "parallel_tool_calls",
    chat_completions::CACHE_KEY_PARAM,
];

/// The parameters that are converted, or that the bridge itself acts on.
const CONVERTED_PARAMS: [&str; 5] = [
    "max_output_tokens",
    "reasoning",
    "text",
    "store",
    "previous_response_id",
];

/// Parameters that require server-side state that the bridge does not implement.
const UNSUPPORTED_PARAMS: [&str; 3] = ["conversation", "background", "prompt"];

pub struct Body<'a> {
    instructions: Raw<'a>,
    items: Vec<Raw<'a>>,
    tools: Raw<'a>,
    tool_choice: Raw<'a>,
    other_params: Object<'a>,
}

impl<'a> Body<'a> {
    pub fn parse(body: &'a str, default_model: &str) -> Result<Body<'a>> {
        let known = ["instructions", "input", "tools", "tool_choice"];
        let ([instructions, input, tools, tool_choice], others) =
            split_body(body, default_model, known)?;
        for name in UNSUPPORTED_PARAMS {
            if others.contains_key(name) && !others.get(name).is_false() {
                let error = Error::new(
                    ErrorKind::UnsupportedParameter(name),
                    format!("`{name}` is not supported"),
                );
                return Err(error
                    .with_hint("send the conversation as `input`, or set `previous_response_id`"));
            }
        }
        let items = if input.is_string() {
            vec![input]
        } else {
            input.iter_items().collect()
        };
        Ok(Body {
            instructions,
            items,
            tools,
            tool_choice,
            other_params: others,
        })
    }

    pub fn get_user_claims(&self) -> UserClaims {
        chat_completions::parse_user_claims(&self.other_params)
    }

    pub fn load_history(&self, context: &RequestContext) -> Result<History> {
        let previous_id = self.other_params.get("previous_response_id").as_string();
        History::load(context, previous_id.as_deref(), &self.items)
    }

    /// Iterates over the stored items that the request references, through `previous_response_id`
    /// or `item_reference`.
    pub fn iter_stored_items<'b>(&'b self, history: &'b History) -> impl Iterator<Item = Raw<'b>> {
        let referenced = self
            .items
            .iter()
            .filter(|item| get_referenced_id(**item).is_some())
            .filter_map(|&item| history.resolve_item(item).ok());
        history.iter_previous_items().chain(referenced)
    }

    pub fn decode_request(&'a self, history: &'a History) -> Result<DecodedRequest<'a>> {
        let request_items = self.items.iter().map(|&item| history.resolve_item(item));
        let request_items: Vec<_> = request_items.collect::<Result<_>>()?;
        let all_items: Vec<_> = history
            .iter_previous_items()
            .chain(request_items.iter().copied())
            .collect();

        let mut tools = ClientTools::default();
        tools.add_tools(self.tools);
        let mut messages = input::parse_items(&all_items, &mut tools)?;
        if !self.instructions.as_string_or_empty().is_empty() {
            messages.insert(
                0,
                Message::new(Role::System, Content::Text(self.instructions.into())),
            );
        }

        let mut request =
            chat_completions::parse_request(messages, self.build_params(&mut tools)?)?;
        request.user = self.get_user_claims();
        request.lost_params = list_unknown_params(
            &self.other_params,
            &[&SHARED_PARAMS[..], &CONVERTED_PARAMS].concat(),
        );
        request.ignored_tools = std::mem::take(&mut tools.ignored);
        request.forbids_storage = self.other_params.get("store").is_false();
        let saver = (!request.forbids_storage).then_some(ResponseSaver {
            history,
            input: request_items,
        });
        let request_fields = object! {
            "model": request.model,
            "store": saver.is_some(),
            "previous_response_id": self.other_params.get("previous_response_id"),
            "parallel_tool_calls": true,
            "tool_choice": self.tool_choice.or(Json::from_value("auto").as_raw()),
            "tools": if self.tools.is_array() { self.tools } else { Raw::EMPTY_ARRAY },
        };
        let encoder = ResponsesEncoder::new(&request_fields, tools, saver);
        request.response_id = Some(encoder.id.clone());
        Ok((request, Box::new(encoder)))
    }

    fn build_params(&self, tools: &mut ClientTools) -> Result<Object<'static>> {
        let others = &self.other_params;
        let mut params = Object::default();
        for name in SHARED_PARAMS {
            params.set(name, others.get(name));
        }
        params.set("max_tokens", others.get("max_output_tokens"));
        params.set("reasoning_effort", others.get("reasoning").get("effort"));
        params.set(
            "response_format",
            parse_format(others.get("text").get("format")),
        );

        let [kind, namespace, name] = self.tool_choice.get_fields(["type", "namespace", "name"]);
        let requires_ignored_tool = tools.ignored.iter().any(|ignored| kind.equals_str(ignored))
            || (self.tool_choice.equals_str("required") && tools.definitions.is_empty());
        if requires_ignored_tool && let Some(ignored) = tools.ignored.first() {
            return Err(build_hosted_tool_error(ignored));
        }
        match name.as_string() {
            Some(name) => params.set(
                "tool_choice",
                build_named_tool_choice(flatten_name(namespace, &name)),
            ),
            None => params.set("tool_choice", self.tool_choice),
        }
        params.set("tools", std::mem::take(&mut tools.definitions));
        Ok(params)
    }
}

fn parse_format(format: Raw<'_>) -> Json<'_> {
    let [name, schema, strict] = format.get_fields(["name", "schema", "strict"]);
    if schema.is_object() {
        build_schema_format(name.as_string().as_deref(), schema, strict.as_bool())
    } else {
        format.into()
    }
}
