//! The provider types that the mock model emulates: their metadata endpoints and their errors.

use crate::harness::*;

#[derive(Clone, Copy, Default)]
pub enum Upstream {
    /// Lists the single model `scripted`, with no further metadata.
    #[default]
    OpenAi,
    LlamaCpp {
        tools: bool,
        vision: bool,
        context: usize,
    },
    /// Model names with their capabilities. Each has a 32k maximum context and a 4k default.
    Ollama(&'static [(&'static str, &'static str)]),
    /// A handler that returns the raw response to each non-chat request.
    Custom(fn(&HttpMessage) -> Option<Vec<u8>>),
}

impl Upstream {
    pub const OLLAMA: Self = Self::Ollama(&[("small:latest", "completion tools")]);
    pub const LLAMA_CPP: Self = Self::LlamaCpp {
        tools: true,
        vision: false,
        context: 8192,
    };

    /// Returns the raw response to a non-chat request.
    pub(super) fn build_metadata_response(
        self,
        request: &HttpMessage,
        last_chat: Option<&RecordedRequest>,
    ) -> Vec<u8> {
        let build_ok_response = |body| {
            Some(
                HttpMessage::new_response(200)
                    .with_json_body(body)
                    .to_bytes(),
            )
        };
        let response = match (self, request.get_path()) {
            (Self::Custom(handler), _) => handler(request),
            (Self::Ollama(models), "/api/tags") => {
                let tags = models.iter().map(|(name, capabilities)| {
                    let mut tag = json!({"name": name, "model": name});
                    if capabilities.contains("cloud") {
                        tag["remote_host"] = "https://cloud.example:443".into();
                    }
                    tag
                });
                build_ok_response(json!({"models": tags.collect::<Value>()}))
            }
            (Self::Ollama(_), "/api/show") => self
                .get_capabilities(&request.parse_json())
                .and_then(|capabilities| {
                    let info =
                        json!({"general.architecture": "llama", "llama.context_length": 32768});
                    build_ok_response(json!({
                        "capabilities": capabilities.split(' ').collect::<Value>(),
                        "model_info": info,
                    }))
                }),
            (Self::Ollama(_), "/api/ps") => {
                let loaded = last_chat.map(|chat| {
                    json!({
                        "name": chat["model"],
                        "model": chat["model"],
                        "context_length": get_context_length(chat),
                    })
                });
                build_ok_response(json!({"models": loaded.into_iter().collect::<Value>()}))
            }
            (
                Self::LlamaCpp {
                    tools,
                    vision,
                    context,
                },
                "/props",
            ) => build_ok_response(json!({
                "chat_template_caps": {"supports_tools": tools, "supports_tool_calls": tools},
                "modalities": {"vision": vision},
                "default_generation_settings": {"n_ctx": context},
            })),
            (_, "/v1/models") => {
                build_ok_response(json!({"object": "list", "data": [{"id": "scripted"}]}))
            }
            (_, "/v1/embeddings") => {
                build_ok_response(json!({"data": [{"embedding": [0.25, 0.5]}]}))
            }
            (Self::Ollama(_), "/api/embed") => {
                build_ok_response(json!({"embeddings": [[0.25, 0.5]]}))
            }
            _ => None,
        };
        response.unwrap_or_else(|| HttpMessage::new_response(404).to_bytes())
    }

    pub(super) fn validate_request(self, model_request: &RecordedRequest) -> Option<MockResponse> {
        let reject = |status, message: &str| Some(respond_error(status, message));
        if let Some(error) = model_request.find_validation_error() {
            return reject(400, &format!("the mock model rejected {error}"));
        }
        match (self, self.get_capabilities(model_request)) {
            (Self::Ollama(_), None) => reject(
                404,
                &format!(
                    "model '{}' not found",
                    model_request["model"].get_text_or_empty()
                ),
            ),
            (_, Some(capabilities))
                if !capabilities.contains("tools")
                    && !model_request.get_tool_names().is_empty() =>
            {
                reject(400, "the model does not support tools")
            }
            (_, Some(_)) if model_request.estimate_tokens() > get_context_length(model_request) => {
                reject(400, "the input length exceeds the context length")
            }
            (Self::LlamaCpp { context, .. }, _) if model_request.estimate_tokens() > context => {
                reject(400, "request exceeds the available context size")
            }
            _ => None,
        }
    }

    fn get_capabilities(self, request: &Value) -> Option<&'static str> {
        let Self::Ollama(models) = self else {
            return None;
        };
        let requested_name = request["model"]
            .get_text_or_empty()
            .trim_end_matches(":latest");
        let found = models
            .iter()
            .find(|(name, _)| name.trim_end_matches(":latest") == requested_name);
        found.map(|(_, capabilities)| *capabilities)
    }
}

fn get_context_length(chat: &RecordedRequest) -> usize {
    chat["options"]["num_ctx"].as_u64().unwrap_or(4096) as usize
}
