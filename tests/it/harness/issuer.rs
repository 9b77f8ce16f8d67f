//! A mock OAuth authorization server that also protects a mock MCP server at `/rpc`.
//!
//! Like the strictest real servers, it rotates refresh tokens and revokes the grant when one is
//! reused.

use std::sync::Arc;

use super::*;

pub struct MockIssuer {
    pub http_server: MockHttpServer,
    grant: Arc<Shared<Grant>>,
}

#[derive(Default)]
struct Grant {
    /// The numeric suffix of the latest access and refresh tokens.
    generation: usize,
    is_access_valid: bool,
    is_refresh_valid: bool,
    /// Replaces the token endpoint's responses.
    token_failure: Option<HttpMessage>,
    is_token_endpoint_paused: bool,
    /// The issuer that the resource metadata names, if not this one.
    named_issuer: Option<String>,
}

impl MockIssuer {
    pub fn start_for_server(server: &MockMcpServer) -> Self {
        server.update_script(|script| script.plain_json = true);
        let (grant, port) = (Arc::<Shared<Grant>>::default(), server.http_server.port);
        let shared = grant.clone();
        let http_server = MockHttpServer::from_handler(move |request| {
            let origin = format!("http://{}", request.get_header("Host"));
            let named_issuer = shared.with_lock(|grant| grant.named_issuer.clone());
            let document = |body: Value| HttpMessage::new_response(200).with_json_body(body);
            match request.get_path() {
                "/.well-known/oauth-protected-resource/rpc" => document(json!({
                    "resource": format!("{origin}/rpc"),
                    "scopes_supported": ["read"],
                    "authorization_servers": [named_issuer.unwrap_or(origin.clone())],
                })),
                "/.well-known/oauth-authorization-server" => {
                    HttpMessage::new_response(308).with_header("Location", "/metadata")
                }
                "/metadata" => document(json!({
                    "issuer": origin,
                    "authorization_endpoint": format!("{origin}/authorize"),
                    "token_endpoint": format!("{origin}/token"),
                    "registration_endpoint": format!("{origin}/register"),
                    "revocation_endpoint": format!("{origin}/revoke"),
                    "code_challenge_methods_supported": ["S256"],
                })),
                "/register" => {
                    document(json!({"client_id": "registered", "client_secret": "s3cret"}))
                }
                "/revoke" => {
                    shared.with_lock(Grant::revoke_tokens);
                    HttpMessage::new_response(200)
                }
                "/token" => {
                    poll_until(WAIT_TIMEOUT, || {
                        !shared.with_lock(|grant| grant.is_token_endpoint_paused)
                    });

                    shared.with_lock(|grant| grant.exchange_token(request.get_text()))
                }
                "/rpc" if !shared.with_lock(|grant| grant.is_authorized(request)) => {
                    HttpMessage::new_response(401)
                }
                "/rpc" if request.get_method() == "POST" => {
                    let mut connection = Connection::open(port);
                    connection.write(request.to_bytes());
                    connection.read_response()
                }
                _ => HttpMessage::new_response(404),
            }
        });
        Self { http_server, grant }
    }

    pub fn expire_access_token(&self) {
        self.grant.with_lock(|grant| grant.is_access_valid = false);
    }

    pub fn revoke_login(&self) {
        self.grant.with_lock(Grant::revoke_tokens);
    }

    pub fn set_token_failure(&self, response: Option<HttpMessage>) {
        self.grant.with_lock(|grant| grant.token_failure = response);
    }

    pub fn pause_token_endpoint(&self) {
        self.grant
            .with_lock(|grant| grant.is_token_endpoint_paused = true);
    }

    pub fn resume_token_endpoint(&self) {
        self.grant
            .with_lock(|grant| grant.is_token_endpoint_paused = false);
    }

    pub fn set_named_issuer(&self, url: String) {
        self.grant.with_lock(|grant| grant.named_issuer = Some(url));
    }

    /// Returns the bodies of the requests to `path`.
    pub fn get_request_bodies(&self, path: &str) -> Vec<String> {
        let requests = self.http_server.get_requests();
        let matching = requests.iter().filter(|request| request.get_path() == path);
        matching.map(|request| request.get_text().into()).collect()
    }

    pub fn get_refresh_count(&self) -> usize {
        let requests = self.http_server.get_requests();
        requests
            .iter()
            .filter(|request| request.get_text().contains("grant_type=refresh_token"))
            .count()
    }
}

impl Grant {
    fn revoke_tokens(&mut self) {
        (self.is_access_valid, self.is_refresh_valid) = (false, false);
    }

    fn is_authorized(&self, request: &HttpMessage) -> bool {
        self.is_access_valid
            && request.get_header("Authorization")
                == format!("Bearer access-token-{}", self.generation)
    }

    fn exchange_token(&mut self, form: &str) -> HttpMessage {
        if let Some(response) = &self.token_failure {
            return response.clone();
        }
        let has_field = |field: &str| form.split('&').any(|pair| pair == field);
        let is_latest = has_field(&format!("refresh_token=refresh-token-{}", self.generation));
        let is_granted = has_field("code=good")
            || has_field("grant_type=client_credentials")
            || (is_latest && self.is_refresh_valid);
        (self.is_access_valid, self.is_refresh_valid) = (is_granted, is_granted);
        if !is_granted {
            return HttpMessage::new_response(400)
                .with_json_body(json!({"error": "invalid_grant"}));
        }
        self.generation += 1;
        let has_refresh_token = !has_field("grant_type=client_credentials");
        HttpMessage::new_response(200).with_json_body(json!({
            "access_token": format!("access-token-{}", self.generation),
            "refresh_token": has_refresh_token.then(
                || format!("refresh-token-{}", self.generation)
            ),
        }))
    }
}
