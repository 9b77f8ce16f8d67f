//! `/files`: OpenAI's Files API. Each key sees only its own files.

use crate::codec::{form, multipart};
use crate::config::values::parse_count;
use crate::context::attachments::uploads::{self, UPLOAD_COPIES};
use crate::http::handler_context::HttpCall;
use crate::memory::{Budget, IncrementalReservation};
use crate::object;
use crate::types::context::RequestContext;
use crate::util::error::{Error, Result};
use crate::util::text::{decode_utf8_lossy, truncate};
use base64::prelude::{BASE64_STANDARD, Engine};

const MAX_NAME_BYTES: usize = 200;

pub fn upload_file(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let expected_bytes = UPLOAD_COPIES * call.request.get_content_length().unwrap_or(0);
    Budget::get_global().check_capacity(expected_bytes)?;
    let mut reservation = IncrementalReservation::for_new_request(expected_bytes);
    let body = call.request.read_body(&mut reservation)?;
    reservation.ensure_total_reserved(UPLOAD_COPIES * body.len(), &context.cancel)?;
    let content_type = call.request.get_header("content-type").unwrap_or("");
    let fields = multipart::parse_form(content_type, &body).unwrap_or_default();
    let find_field = |name| fields.iter().find(|field| field.name == name);
    let file = find_field("file").ok_or_else(|| {
        Error::invalid("the body is not a complete multipart/form-data with the field `file`")
            .with_hint("send it as in: curl -F file=@report.pdf")
    })?;
    if fields
        .iter()
        .any(|field| field.name.starts_with("expires_after"))
    {
        return Err(Error::invalid("`expires_after` is not supported")
            .with_hint("delete the file when it is no longer needed"));
    }
    let purpose =
        find_field("purpose").map_or("user_data".into(), |field| decode_utf8_lossy(field.content));
    let name = file.file_name.as_deref().unwrap_or("file");
    let [name, purpose] = [name, &purpose].map(|text| truncate(text, MAX_NAME_BYTES));
    let file = uploads::save_upload(name, purpose, file.content, &context.store)?;
    call.responder.send_json(&file);
    Ok(())
}

pub fn list_files(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let query = call.request.url.split_once('?').unwrap_or_default().1;
    let mut files = uploads::list_uploads(&context.store)?;
    if form::get_field(query, "order").is_some_and(|order| order == "asc") {
        files.reverse();
    }
    if let Some(id) = form::get_field(query, "after").or_else(|| form::get_field(query, "after_id"))
    {
        let index = files
            .iter()
            .position(|file| file.as_raw().get("id").equals_str(&id));
        files.drain(..index.map_or(0, |index| index + 1));
    }
    if let Some(purpose) = form::get_field(query, "purpose") {
        files.retain(|file| file.as_raw().get("purpose").equals_str(&purpose));
    }
    let limit = form::get_field(query, "limit")
        .map_or(Ok(usize::MAX), |limit| parse_count(&limit))
        .map_err(|error| error.with_context("limit"))?;
    let has_more = files.len() > limit;
    files.truncate(limit);
    let last_id = files.last().map(|file| file.as_raw().get("id"));
    call.responder.send_json(
        &object! {"object": "list", "data": files, "last_id": last_id, "has_more": has_more},
    );
    Ok(())
}

/// Handles `/files/ID` and `/files/ID/content`.
pub fn get_file(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let path = call.path.trim_start_matches("/files/");
    let content_id = path.strip_suffix("/content");
    let file = uploads::get_upload(content_id.unwrap_or(path), &context.store)?;
    if content_id.is_none() {
        call.responder.send_json(&file);
        return Ok(());
    }
    let content = BASE64_STANDARD
        .decode(uploads::load_base64(file.as_raw(), context)?)
        .map_err(|error| Error::peer(format!("the stored file is damaged: {error}")))?;
    call.responder
        .send_response(200, "application/octet-stream", &content);
    Ok(())
}

pub fn delete_file(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let id = call.path.trim_start_matches("/files/");
    uploads::delete_upload(id, &context.store)?;
    call.responder
        .send_json(&object! {"id": id, "object": "file", "deleted": true});
    Ok(())
}
