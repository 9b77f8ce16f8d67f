//! Executes calls of the `see` tool.

use super::cache::ImageCache;
use super::convert::{ConvertedImage, Tiling, convert_image};
use super::definition::{ARGUMENT_NAMES, MAX_SOURCES, SPEC};
use super::model::VisionModel;
use super::source::{Requester, SourceLoader};
use crate::codec::json::{Json, Object, Raw};
use crate::config::settings::VisionSettings;
use crate::image::{Crop, Detail, View};
use crate::net::HttpClient;
use crate::object;
use crate::provider::{Model, ModelSession, Prompt};
use crate::tool::{ArgumentSource, CallContext, Tool, arguments};
use crate::types::context::RequestContext;
use crate::types::{
    CollectedResponse, Content, FinishReason, Message, Part, Role, Usage, build_text_block,
};
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::text::filter_non_empty;
use std::borrow::Cow;
use std::sync::Arc;

/// An estimate. The actual count depends on the model.
pub const TOKENS_PER_IMAGE: usize = 768;

pub(super) const DEFAULT_PROMPT: &str = "Describe this image in detail.";
const DEFAULT_MULTI_IMAGE_PROMPT: &str = "Describe each image, and how they differ.";

pub const TILES_NOTE: &str = "These are consecutive parts of one long image, and overlap a little.";
const FIRST_PAGE_NOTE: &str = "This was page 1 of the PDF.";

pub struct VisionTool {
    pub vision_model: VisionModel,
    pub(super) sources: SourceLoader,
    pub(super) cache: Arc<ImageCache>,
    default_max_tokens: usize,
}

struct VisionRequest {
    text: String,
    detail: Detail,
    max_tokens: usize,
}

struct VisionResponse {
    text: String,
    model: String,
    usage: Usage,
}

impl VisionTool {
    /// `chat_model` is `None` in `vision-mcp`, which has no chat model.
    pub fn new(
        http: &Arc<HttpClient>,
        settings: &VisionSettings,
        chat_model: Option<&Arc<Model>>,
    ) -> VisionTool {
        VisionTool {
            sources: SourceLoader::new(http, settings),
            vision_model: VisionModel::new(http, settings, chat_model),
            cache: Arc::default(),
            default_max_tokens: settings.max_tokens,
        }
    }

    /// Clears caches on reload. Retains descriptions and downloads, which are not reproducible.
    pub fn clear_caches(&self) {
        self.vision_model.clear_compatibility_flags();
        self.cache.evict_conversions();
    }

    /// Returns a description of `image` for a text-only chat model.
    pub(super) fn describe_image(
        &self,
        image: ConvertedImage,
        question: &str,
        context: &RequestContext,
    ) -> Result<String> {
        let question = VisionRequest {
            text: question.into(),
            detail: Detail::Auto,
            max_tokens: self.default_max_tokens,
        };
        Ok(self
            .query_model(&[image], &question, context)?
            .text
            .trim()
            .into())
    }

    fn query_model(
        &self,
        images: &[ConvertedImage],
        question: &VisionRequest,
        context: &RequestContext,
    ) -> Result<VisionResponse> {
        let (model, info) = self.vision_model.get(&context.cancel)?;

        let mut parts = vec![Part::from_text(&question.text)];
        for (number, image) in (1..).zip(images) {
            if images.len() > 1 {
                parts.push(Part::from_text(format!("Image {number}:")));
            }
            if image.data_urls.len() > 1 {
                parts.push(Part::from_text(TILES_NOTE));
            }
            parts.extend(image.data_urls.iter().map(|data_url| {
                Part::from_converted_image(data_url.clone(), Some(question.detail.as_str().into()))
            }));
        }
        let messages = [Message::new(Role::User, Content::Parts(parts))];
        let mut params = Object::default();
        params.set("max_tokens", question.max_tokens);
        let mut prompt = Prompt::from_messages(&messages, &params);
        let tile_count: usize = images.iter().map(|image| image.data_urls.len()).sum();
        prompt.estimated_tokens = TOKENS_PER_IMAGE * tile_count + question.text.len() / 3;

        let mut response = CollectedResponse::default();
        let metadata = ModelSession::new(model, info.clone())
            .send_prompt(&prompt, context, &mut response)
            .map_err(map_model_error)?;
        let is_truncated = metadata.finish_reason == FinishReason::Length;
        if response.text.trim().is_empty() {
            let mut error = Error::peer("the vision model gave no answer");
            if is_truncated {
                let tokens = question.max_tokens;
                let limit = if tokens == self.default_max_tokens {
                    "VISION_API_MAX_TOKENS"
                } else {
                    "`max_tokens`"
                };
                error =
                    error.with_hint(format!("it used up its {tokens} tokens, so raise {limit}"));
            }
            return Err(error);
        }
        for (number, image) in (1..).zip(images) {
            match image.note {
                Some(note) if images.len() > 1 => {
                    response.text += &format!("\n\n[Image {number}: {note}]");
                }
                Some(note) => response.text += &format!("\n\n[{note}]"),
                None => {}
            }
        }
        if is_truncated {
            response.text += "\n\n[cut off at max_tokens]";
        }
        Ok(VisionResponse {
            text: response.text,
            model: filter_non_empty(&metadata.model)
                .unwrap_or(&info.name)
                .into(),
            usage: metadata.get_usage_or_zero(),
        })
    }
}

fn map_model_error(mut error: Error) -> Error {
    // The agent loop would attribute `ModelUnable` to the chat model, and retry.
    if let ErrorKind::CapabilityUnsupported(upstream) = error.kind {
        error.kind = ErrorKind::ModelFailed(upstream);
        error = error.with_hint("set VISION_API_MODEL to a model that sees");
    }
    error.with_context("the vision model failed")
}

impl Tool for VisionTool {
    fn call(&self, arguments: Raw, context: &CallContext) -> Result<Json<'static>> {
        // Calls from an MCP host bypass the agent loop's argument coercion.
        let arguments = arguments::coerce_arguments(arguments.as_text(), SPEC.schema.as_raw())
            .map_err(Error::invalid)?;
        let [source, text, detail, max_tokens, crop, sources, page] =
            arguments.as_raw().get_fields(ARGUMENT_NAMES);
        let sources = parse_sources(source, sources)?;
        let text = text.as_string_or_empty();
        let default_text = if sources.len() > 1 {
            DEFAULT_MULTI_IMAGE_PROMPT
        } else {
            DEFAULT_PROMPT
        };
        let question = VisionRequest {
            text: filter_non_empty(text.trim())
                .map_or(default_text, |_| &text)
                .into(),
            detail: Detail::parse(detail.as_string().as_deref()),
            max_tokens: match max_tokens.as_number::<u32>() {
                Some(count @ 1..) => count as usize,
                _ => self.default_max_tokens,
            },
        };
        let view = View {
            crop: parse_crop(crop, context.argument_source)?,
            detail: question.detail,
            page: page.as_number().unwrap_or(1).max(1),
        };
        // Report a missing setting before a potentially long download.
        self.vision_model.check_configured()?;
        let prepare = |source: &str| {
            let loaded = self.sources.load_source(
                source,
                Requester::from_context(context),
                &context.cancel,
            )?;
            let mut image = convert_image(
                loaded,
                (
                    view,
                    if sources.len() == 1 {
                        Tiling::IfLong
                    } else {
                        Tiling::Never
                    },
                ),
                &self.cache,
                &context.request.memory,
                &context.cancel,
            )?;
            let is_page_missing = page.is_null() && image.is_pdf;
            image.note = image.note.or(is_page_missing.then_some(FIRST_PAGE_NOTE));
            Ok(image)
        };
        let mut images = Vec::new();
        for (number, source) in (1..).zip(&sources) {
            images.push(prepare(source).map_err(|error: Error| match sources.len() {
                1 => error,
                _ => error.with_context(format!("image {number}")),
            })?);
        }
        let response = self.query_model(&images, &question, context.request)?;
        let structured = object! {
            "text": response.text,
            "model": response.model,
            "prompt_tokens": response.usage.prompt_tokens,
            "completion_tokens": response.usage.completion_tokens,
        };
        let text = build_text_block(structured.as_text());
        Ok(object! {"content": [text], "structuredContent": structured})
    }
}

/// Merges `source` and `sources`. A model can pass both, with or without a duplicate.
fn parse_sources<'a>(source: Raw<'a>, sources: Raw<'a>) -> Result<Vec<Cow<'a, str>>> {
    let mut merged = Vec::from_iter(
        sources
            .iter_items()
            .take(MAX_SOURCES + 1)
            .map(Raw::as_string_or_empty),
    );
    let source = source.as_string_or_empty();
    if merged.is_empty() || !(source.is_empty() || merged.contains(&source)) {
        merged.insert(0, source);
    }
    if merged.len() > MAX_SOURCES {
        return Err(
            Error::invalid(format!("`sources` takes at most {MAX_SOURCES} images"))
                .with_hint("ask in several calls"),
        );
    }
    Ok(merged)
}

fn parse_crop(crop: Raw, chosen_by: ArgumentSource) -> Result<Option<Crop>> {
    if crop.is_null() {
        return Ok(None);
    }
    let fields = crop.get_fields(["x", "y", "width", "height"]);
    let [x, y, mut width, mut height] = fields.map(|field| field.as_number().unwrap_or(f64::NAN));
    // A small model rarely corrects a crop after an error, so clamp the crop to the image.
    if matches!(chosen_by, ArgumentSource::Model(_)) {
        for (start, length) in [(x, &mut width), (y, &mut height)] {
            if (0.0..1.0).contains(&start) && *length <= 1.0 {
                *length = length.min(1.0 - start);
            }
        }
    }
    Crop::new(x, y, width, height)
        .map(Some)
        .map_err(Error::invalid)
}
