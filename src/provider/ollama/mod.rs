//! The adapter for Ollama's native `/api/chat`. Unlike Ollama's chat completions route, it can set
//! the context size and disable the silent truncation of long prompts.

mod context;
mod request;
mod response;

pub use response::OllamaDecoder;

use super::adapter::{ContextWindow, ProviderAdapter, ResponseDecoder, Target};
use super::compatibility::CompatibilityFlags;
use super::info::ModelInfo;
use super::prompt::Prompt;
use crate::codec::json::Json;
use crate::types::CompletionMetadata;
use crate::util::error::{Error, Result};
use context::ContextTracker;

#[derive(Default)]
pub struct Ollama {
    context: ContextTracker,
}

impl ProviderAdapter for Ollama {
    fn get_default_context_length(&self, target: &Target) -> Option<usize> {
        self.context.get_default_length(target)
    }

    fn select_window(&self, target: &Target, prompt: &Prompt, limit: usize) -> ContextWindow {
        self.context.select_window(target, prompt, limit)
    }

    fn adjust_window(&self, target: &Target, error: &Error, window: &mut ContextWindow) -> bool {
        self.context.adjust_window(target, error, window)
    }

    fn is_model_loaded(&self, target: &Target) -> bool {
        self.context.get_loaded_size(target).is_some()
    }

    fn encode_request(
        &self,
        info: &ModelInfo,
        prompt: &Prompt,
        window: &ContextWindow,
        flags: CompatibilityFlags,
    ) -> Result<Json<'static>> {
        request::encode_request(info, prompt, window, flags)
    }

    fn list_lost_params(&self, info: &ModelInfo, prompt: &Prompt) -> Vec<String> {
        request::list_lost_params(info, prompt)
    }

    fn create_decoder(&self) -> Box<dyn ResponseDecoder> {
        Box::<OllamaDecoder>::default()
    }

    fn record_response(&self, window: &ContextWindow, metadata: Option<&mut CompletionMetadata>) {
        self.context.record_response(window, metadata);
    }
}
