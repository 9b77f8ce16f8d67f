//! Stores the files of `/v1/files`, and puts them in place of their ids in a request.

use crate::codec::json::{Json, Raw};
use crate::object;
use crate::store::{Namespace, Partition, parse_record};
use crate::types::context::RequestContext;
use crate::types::{ImageRepresentation, Message, Role, UPLOAD_ID_PREFIX};
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::{clock, ids};
use base64::prelude::{BASE64_STANDARD, Engine};

/// Stored formats, version 1: OpenAI's file object, and the content as base64, for each id.
const FILES: Namespace = Namespace("files.1");
const CONTENTS: Namespace = Namespace("file-contents.1");

const MAX_LISTED_FILES: usize = 10_000;

/// The memory that storing or loading a file takes, as a multiple of its size.
pub const UPLOAD_COPIES: usize = 5;

/// Returns the file object, once the file is on disk.
pub fn save_upload(
    name: &str,
    purpose: &str,
    content: &[u8],
    store: &Partition,
) -> Result<Json<'static>> {
    let created_at = clock::get_unix_time();
    // The time makes the ids sort from oldest to newest.
    let id = ids::generate_id(&format!("{UPLOAD_ID_PREFIX}{created_at:09x}"));
    let file = object! {
        "id": id,
        "object": "file",
        "bytes": content.len(),
        // Anthropic's names.
        "type": "file",
        "size_bytes": content.len(),
        "created_at": created_at,
        "filename": name,
        "purpose": purpose,
        "status": "processed",
    };
    store.compare_and_swap(CONTENTS, &id, None, BASE64_STANDARD.encode(content))?;
    store.compare_and_swap(FILES, &id, None, file.as_text().into())?;
    Ok(file)
}

/// Returns the file objects, newest first.
pub fn list_uploads(store: &Partition) -> Result<Vec<Json<'static>>> {
    let records = store.list(FILES, &Namespace::build_prefix_range(""), MAX_LISTED_FILES)?;
    records
        .iter()
        .map(|record| parse_record(&record.value).map(Json::from_value))
        .collect()
}

pub fn get_upload(id: &str, store: &Partition) -> Result<Json<'static>> {
    let record = store.get(FILES, id)?.ok_or_else(build_missing_error)?;
    parse_record(&record).map(Json::from_value)
}

/// Returns the content of `file`, from [`get_upload`], as base64.
pub fn load_base64(file: Raw, context: &RequestContext) -> Result<String> {
    let [id, bytes] = file.get_fields(["id", "bytes"]);
    context
        .memory
        .grow(3 * bytes.as_number().unwrap_or(0), &context.cancel)?;
    context
        .store
        .get(CONTENTS, &id.as_string_or_empty())?
        .ok_or_else(build_missing_error)
}

pub fn delete_upload(id: &str, store: &Partition) -> Result<()> {
    get_upload(id, store)?;
    store.delete(FILES, id);
    store.delete(CONTENTS, id);
    store.flush()
}

/// Replaces each file id in `messages` by the file. Only the last user message needs its files.
pub fn resolve_uploads(messages: &mut [Message], context: &RequestContext) -> Result<()> {
    let last_user_index = messages
        .iter()
        .rposition(|message| message.role == Role::User);
    for (index, message) in messages.iter_mut().enumerate() {
        for part in message
            .iter_images_mut()
            .filter(|part| part.url.starts_with(UPLOAD_ID_PREFIX))
        {
            let loaded = get_upload(&part.url, &context.store)
                .and_then(|file| Ok((load_base64(file.as_raw(), context)?, file)));
            match loaded {
                Ok((base64, file)) => {
                    part.url = format!("data:;base64,{base64}").into();
                    part.file_name = file.as_raw().get("filename").as_string().map(String::from);
                }
                Err(error)
                    if error.kind != ErrorKind::RouteNotFound || Some(index) == last_user_index =>
                {
                    return Err(error);
                }
                Err(_) => {
                    let note = "an uploaded file is no longer stored";
                    context.record.add_note(note);
                    part.representation = ImageRepresentation::Text(format!("[{note}]"));
                }
            }
        }
    }
    Ok(())
}

fn build_missing_error() -> Error {
    Error::new(
        ErrorKind::RouteNotFound,
        "this key has no file with that id",
    )
    .with_hint("it was deleted or has expired, so upload it again")
}
