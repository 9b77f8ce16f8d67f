//! The model's response for one round.

use super::{CompletionMetadata, FinishReason, Message, Role, ToolCall};

#[derive(Default)]
pub struct ModelResponse {
    /// The text without inline tool calls, which are moved to `metadata.calls`.
    pub text: String,
    pub reasoning: String,
    pub metadata: CompletionMetadata,
    /// True if `text` is buffered and has not been sent to the client.
    pub is_buffered: bool,
    /// True if it was generated without the client's `response_format`, so it cannot be the final
    /// response.
    pub is_missing_format: bool,
}

impl ModelResponse {
    /// Returns true if the model stopped without any user-visible content or tool call.
    pub fn is_blank(&self) -> bool {
        let metadata = &self.metadata;
        let has_other_content = ["refusal", "audio", "images", "function_call"]
            .iter()
            .any(|name| metadata.message_extra.contains_key(name));
        metadata.finish_reason == FinishReason::Stop
            && self
                .text
                .rsplit("</think>")
                .next()
                .is_some_and(|text| text.trim().is_empty())
            && metadata.calls.is_empty()
            && !has_other_content
    }

    /// Moves the calls that match `predicate` into a new response without text.
    pub fn split_off_calls(
        &mut self,
        mut predicate: impl FnMut(&ToolCall) -> bool,
    ) -> ModelResponse {
        let split_metadata = CompletionMetadata {
            calls: self
                .metadata
                .calls
                .extract_if(.., |call| predicate(call))
                .collect(),
            // A provider may require these fields with either message.
            message_extra: self.metadata.message_extra.clone(),
            usage: self.metadata.usage.take(),
            ..CompletionMetadata::default()
        };
        ModelResponse {
            reasoning: self.reasoning.clone(),
            metadata: split_metadata,
            ..ModelResponse::default()
        }
    }

    /// Converts the response to an assistant message, including its reasoning and opaque fields.
    pub fn to_message(&self) -> Message<'static> {
        let mut message = Message::from_text(Role::Assistant, &self.text);
        message.extra.clone_from(&self.metadata.message_extra);
        message.set_reasoning(&self.reasoning);
        // OpenAI returns this field, but rejects it in a request.
        message.extra.take("annotations");
        message.calls.clone_from(&self.metadata.calls);
        for call in &mut message.calls {
            // Providers also reject a call without a name.
            if call.name.is_empty() {
                call.name = "unnamed".into();
            }
        }
        message
    }
}
