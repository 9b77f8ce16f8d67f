//! Gives the model each picture and PDF of a chat in a form that it can take.
//!
//! A model that can see gets the picture itself, converted and scaled. One that cannot gets a
//! description from the vision model, and a handle with which it can ask `see` for a closer look.

use super::capabilities::ModelCapabilities;
use super::documents;
use crate::codec::json::{Json, Object};
use crate::image::Detail;
use crate::types::context::RequestContext;
use crate::types::{Content, Image, ImageForm, Message, Part, Role, ToolCall};
use crate::util::error::{Error, ErrorKind, Result};
use crate::vision;
use crate::vision::{Attachment, Form, See};
use std::sync::Arc;

const MAX_PICTURES_FOR_USER: usize = 4;

/// A picture's form, and its handle if it could be read.
type Decision = (ImageForm, Option<String>);

/// Gives each picture a form that the audience accepts, unless it has one already.
pub fn decide_forms(
    messages: &mut [Message],
    audience: ModelCapabilities,
    see: &See,
    context: &RequestContext,
) -> Result<()> {
    let latest_reply = messages
        .iter()
        .rposition(|message| message.role == Role::Assistant);
    let latest_question = messages
        .iter()
        .rposition(|message| message.role == Role::User);
    for (index, message) in messages.iter_mut().enumerate() {
        let mut decisions = Vec::new();
        for image in message
            .images()
            .filter(|image| !audience.accepts(&image.form))
        {
            // Without a vision model, a newly pasted picture is an error. Of others, the model is
            // told.
            if !audience.has_vision && image.file_name.is_none() && Some(index) == latest_question {
                see.vision_model
                    .get(&context.cancel)
                    .map_err(explain_blindness)?;
            }
            let attachment = Attachment {
                url: &image.url,
                message,
                is_from_earlier_turn: Some(index) < latest_reply,
                page: None,
            };
            let what = image.file_name.as_ref().map_or("an image", |_| "a PDF");
            decisions.push(
                match decide_form(image, &attachment, audience, see, context) {
                    Ok(decision) => decision,
                    Err(error) if error.is_cancellation() => return Err(error),
                    Err(error) if Some(index) == latest_question => {
                        return Err(error.about(format!("{what} in the request")));
                    }
                    // An expired link, or a tool's broken picture, must not end the whole
                    // conversation.
                    Err(error) => (
                        ImageForm::Text(format!("[{what} that cannot be shown: {error}]")),
                        None,
                    ),
                },
            );
        }
        let undecided = message
            .images_mut()
            .filter(|image| !audience.accepts(&image.form));
        for (image, (form, handle)) in undecided.zip(decisions) {
            image.form = form;
            image.handle = handle;
        }
    }
    Ok(())
}

fn decide_form(
    image: &Image,
    attachment: &Attachment,
    audience: ModelCapabilities,
    see: &See,
    context: &RequestContext,
) -> Result<Decision> {
    if let Some(name) = &image.file_name {
        if audience.takes_files && image.base64().is_some() {
            return Ok((ImageForm::File, None));
        }
        let (form, handle) = documents::read(attachment, name, audience, see, context)?;
        return Ok((form, Some(handle)));
    }
    let form = if audience.has_vision {
        Form::DataUrl(Detail::parse(image.detail.as_deref()))
    } else {
        Form::Description
    };
    let (digest, text) = attachment.in_form(form, see, context)?;
    let handle = vision::handle("img", &digest);
    if audience.has_vision {
        return Ok((ImageForm::DataUrl(text), Some(handle)));
    }
    let mut description = text.to_string();
    if audience.has_see {
        description += &format!(
            " To look closer, call {} with the source {handle}.",
            vision::NAME
        );
    }
    Ok((
        ImageForm::Text(format!("[image {handle}: {description}]")),
        Some(handle),
    ))
}

/// A result's pictures, as plain PNG or JPEG. The model has been told of any that cannot be read.
pub fn for_user(result: &Message, see: &See, context: &RequestContext) -> Vec<Arc<str>> {
    let pictures = result.images().filter(|image| image.file_name.is_none());
    let converted = pictures.take(MAX_PICTURES_FOR_USER).filter_map(|image| {
        let attachment = Attachment {
            url: &image.url,
            message: result,
            is_from_earlier_turn: false,
            page: None,
        };
        attachment
            .in_form(Form::DataUrl(Detail::Auto), see, context)
            .ok()
    });
    converted.map(|(_, data_url)| data_url).collect()
}

fn explain_blindness(error: Error) -> Error {
    if error.kind != ErrorKind::NoVisionModel {
        return error;
    }
    error.about(
        "the chat model cannot see images, and no other can describe them (VISION_API_BASE_URL)",
    )
}

/// Small models call `see` without a `source` when they mean the latest picture.
pub fn fill_in_source(calls: &mut [ToolCall], messages: &[Message]) {
    for call in calls.iter_mut().filter(|call| call.name == vision::NAME) {
        let handles = messages
            .iter()
            .flat_map(Message::images)
            .filter_map(|image| image.handle.as_ref());
        let mut arguments = Object::of(call.arguments_object());
        // If it has put the source under another name, it has to correct that itself.
        if let Some(latest) = handles.last()
            && arguments.get("source").string_or_empty().is_empty()
            && arguments.get("sources").is_null()
            && arguments
                .iter()
                .all(|(name, _)| vision::ARGUMENT_NAMES.contains(&name))
        {
            arguments.set("source", latest);
            call.arguments = Json::of(arguments).into_text();
        }
    }
}

/// The messages as providers take them: with descriptions as text parts, and pictures only in user
/// messages. `None` if they are like that already.
pub fn rewrite_for_provider<'a>(messages: &'a [Message<'a>]) -> Option<Vec<Message<'a>>> {
    if !messages.iter().any(needs_rewriting) {
        return None;
    }
    let mut rewritten = Vec::new();
    let mut moved_pictures = Vec::new();
    for (index, original) in messages.iter().enumerate() {
        let mut message = original.borrowed();
        if needs_rewriting(original) {
            moved_pictures.extend(replace_pictures(&mut message));
        }
        rewritten.push(message);

        // Results must directly follow their calls, so the pictures wait for the round's last one.
        let is_more_to_come = messages
            .get(index + 1)
            .is_some_and(|next| next.role == Role::Tool);
        if !moved_pictures.is_empty() && !is_more_to_come {
            let mut parts = vec![Part::of_text("The images from above:")];
            parts.append(&mut moved_pictures);
            rewritten.push(Message::new(Role::User, Content::Parts(parts)));
        }
    }
    Some(rewritten)
}

fn needs_rewriting(message: &Message) -> bool {
    message.images().any(|image| {
        matches!(image.form, ImageForm::Text(_) | ImageForm::Document(_))
            || message.role != Role::User
    })
}

/// Puts text in place of each picture that cannot stay. Returns those that have to move.
fn replace_pictures<'a>(message: &mut Message<'a>) -> Vec<Part<'a>> {
    let mut moved = Vec::new();
    let mut parts = Vec::new();
    for part in message.content.parts().to_vec() {
        let attached = match part {
            Part::Image(Image {
                form: ImageForm::Text(text),
                ..
            }) => vec![Part::of_text(text)],
            Part::Image(Image {
                form: ImageForm::Document(document),
                ..
            }) => {
                // It must not be able to end itself, and go on as the user.
                let inside =
                    (document.heading + &document.text).replace("</document", r"<\/document");
                let text = format!("<document>\n{inside}\n</document>");
                let scans = document
                    .scans
                    .into_iter()
                    .map(|scan| Part::of_converted(scan, None));
                [Part::of_text(text)].into_iter().chain(scans).collect()
            }
            part => vec![part],
        };
        for part in attached {
            if matches!(part, Part::Image(_)) && message.role != Role::User {
                moved.push(part);
                parts.push(Part::of_text("[an image, which follows]"));
            } else {
                parts.push(part);
            }
        }
    }
    message.content = Content::Parts(parts);
    // Servers of text-only models often refuse content that is an array.
    if !message.content.has_attachment() {
        message.content = Content::of_text(message.text().trim());
    }
    moved
}
