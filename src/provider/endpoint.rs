//! Sends HTTP requests to one model server, authenticated with its API key.

use super::errors;
use super::info::Purpose;
use crate::codec::json;
use crate::codec::json::{Json, Raw};
use crate::codec::url::Url;
use crate::config::settings::{ModelSettings, get_root_path};
use crate::memory::IncrementalReservation;
use crate::net::{HttpClient, HttpRequest, HttpResponse};
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result, UpstreamError};
use std::sync::Arc;
use std::time::Duration;

/// The timeout for metadata routes, such as the model list, which normally respond immediately.
pub const QUERY_TIMEOUT: Duration = Duration::from_secs(10);

/// Large enough for a list of thousands of models.
const MAX_QUERY_BYTES: usize = 8 << 20;

pub const OVERFLOW_HINT: &str =
    "shorten or compact the conversation, or give the model a larger context (MODEL_CONTEXT)";

/// Returns `NAME`, which identifies one model, from an Azure `/openai/deployments/NAME` URL.
pub fn parse_azure_deployment(base_url: &Url) -> Option<&str> {
    base_url
        .get_path()
        .split_once("/openai/deployments/")?
        .1
        .split('/')
        .next()
}

pub struct Endpoint {
    pub settings: ModelSettings,
    pub purpose: Purpose,
    http: Arc<HttpClient>,
    headers: Vec<(String, String)>,
}

impl Endpoint {
    pub fn new(http: &Arc<HttpClient>, settings: ModelSettings, purpose: Purpose) -> Endpoint {
        let mut headers = Vec::new();
        if let Some(key) = &settings.api_key {
            headers.push(("authorization".into(), format!("Bearer {key}")));
            if parse_azure_deployment(&settings.base_url).is_some() {
                headers.push(("api-key".into(), key.clone()));
            }
        }
        Endpoint {
            settings,
            purpose,
            http: http.clone(),
            headers,
        }
    }

    /// Returns an endpoint for the model `name` on the same server.
    pub fn for_model(&self, name: &str) -> Endpoint {
        let settings = ModelSettings {
            name: Some(name.into()),
            has_vision: None,
            ..self.settings.clone()
        };
        Endpoint::new(&self.http, settings, self.purpose)
    }

    /// Returns the URL of `route`, a native route outside `/v1`.
    pub fn build_root_url(&self, route: &str) -> Url {
        let base = &self.settings.base_url;
        base.with_path(&format!("{}/{route}", get_root_path(base)))
    }

    /// Posts an inference request, which may take minutes.
    pub fn post_json(&self, url: &Url, body: &str, cancel: &Cancel) -> Result<HttpResponse> {
        self.http.send(&HttpRequest {
            read_timeout: self.settings.timeout,
            ..HttpRequest::new(url, &self.headers, Some(body), cancel)
        })
    }

    /// Queries server or model metadata. Returns `null` for a non-JSON response.
    pub fn query_json(
        &self,
        url: &Url,
        body: Option<&str>,
        cancel: &Cancel,
    ) -> Result<Json<'static>> {
        let cancel = cancel.with_timeout(QUERY_TIMEOUT);
        let mut response = self
            .http
            .send(&HttpRequest::new(url, &self.headers, body, &cancel))?;
        if !response.status.is_success() {
            return Err(errors::from_response(response));
        }
        let text = json::repair_unicode_owned(
            response.read_all(MAX_QUERY_BYTES, &mut IncrementalReservation::default())?,
        );
        Ok(Json::from_value(Raw::parse(&text).unwrap_or(Raw::NULL)))
    }

    /// Adds a hint to `error` that names the relevant setting, if any.
    pub fn add_hint(&self, error: Error) -> Error {
        if error
            .as_upstream_error()
            .is_some_and(UpstreamError::is_auth_failure)
        {
            return error
                .with_kind(ErrorKind::ModelKeyRejected)
                .with_context("the model server rejected the credentials")
                .with_hint(format!("check {}", self.purpose.get_key_setting()));
        }
        match error.kind {
            ErrorKind::Unreachable => error.with_hint(format!(
                "start the model server (for Ollama: `ollama serve`), or correct {}",
                self.purpose.get_url_setting()
            )),
            ErrorKind::TimedOut => error.with_hint("if the model is slow, increase MODEL_TIMEOUT"),
            ErrorKind::ContextOverflow => error.with_hint(OVERFLOW_HINT),
            _ => error,
        }
    }
}
