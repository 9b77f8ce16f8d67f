//! Selects the ureq agent for a request. Each agent has one proxy and one root certificate set.

use super::address;
use super::request::HttpRequest;
use super::socket::{NoopResolver, TcpConnector};
use crate::codec::url::{Url, is_loopback};
use crate::config::values;
use crate::config::vars::Vars;
use crate::util::error::{Error, Result};
use crate::util::redaction;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig};
use ureq::unversioned::transport::{ConnectProxyConnector, Connector, RustlsConnector};
use ureq::{Agent, Proxy};

/// The size of a connection's TLS input and output buffers. It also limits the response head.
const TLS_BUFFER_BYTES: usize = 16 << 10;
const MAX_IDLE_CONNECTIONS_PER_HOST: usize = 64;

pub struct Agents {
    /// For unencrypted HTTP without a proxy, the only agent that many deployments use.
    http_agent: Agent,
    /// Initialized lazily, because the root certificates are a tenth of the idle process's memory.
    with_tls: OnceLock<Result<TlsAgents>>,
    extra_roots_file: Option<PathBuf>,
    /// An invalid proxy setting fails only the requests that would use the proxy.
    http_proxy: Result<Option<Proxy>>,
    https_proxy: Result<Option<Proxy>>,
    no_proxy: Vec<String>,
}

struct TlsAgents {
    direct: Agent,
    /// Has no connection pool, so the address guard runs for every request.
    guarded: Agent,
    via_http_proxy: Agent,
    via_https_proxy: Agent,
}

impl Agents {
    pub fn new(vars: &Vars) -> Result<Agents> {
        // Reads the file here only to report a configuration error at startup.
        let extra_roots_file = vars.parse("SSL_CERT_FILE", |value| {
            let path = values::parse_path(value)?;
            read_pem(&path)?;
            Ok(path)
        })?;
        Ok(Agents {
            http_agent: build_agent(&TlsConfig::default(), None, MAX_IDLE_CONNECTIONS_PER_HOST),
            with_tls: OnceLock::new(),
            extra_roots_file,
            http_proxy: read_proxy(vars, "HTTP_PROXY"),
            https_proxy: read_proxy(vars, "HTTPS_PROXY"),
            no_proxy: vars.get_host_list("NO_PROXY"),
        })
    }

    pub fn uses_proxy_for(&self, url: &Url) -> bool {
        if matches!(self.get_proxy(url), Ok(None)) || is_loopback(url.get_host()) {
            return false;
        }
        !self
            .no_proxy
            .iter()
            .any(|rule| address::matches_no_proxy_rule(rule, url))
    }

    pub fn select_agent(&self, request: &HttpRequest) -> Result<&Agent> {
        let url = request.url;
        if request.guard.is_some() {
            return Ok(&self.get_tls_agents()?.guarded);
        }
        if self.uses_proxy_for(url) {
            self.get_proxy(url).clone()?;
            let agents = self.get_tls_agents()?;
            return Ok(if url.is_https() {
                &agents.via_https_proxy
            } else {
                &agents.via_http_proxy
            });
        }
        if url.is_https() {
            Ok(&self.get_tls_agents()?.direct)
        } else {
            Ok(&self.http_agent)
        }
    }

    /// Returns the agents that may have idle connections.
    pub fn list_pooled_agents(&self) -> Vec<&Agent> {
        let mut agents = vec![&self.http_agent];
        if let Some(Ok(tls)) = self.with_tls.get() {
            agents.extend([&tls.direct, &tls.via_http_proxy, &tls.via_https_proxy]);
        }
        agents
    }

    pub fn get_proxy(&self, url: &Url) -> &Result<Option<Proxy>> {
        if url.is_https() {
            &self.https_proxy
        } else {
            &self.http_proxy
        }
    }

    fn get_tls_agents(&self) -> Result<&TlsAgents> {
        let agents = self.with_tls.get_or_init(|| {
            let tls = TlsConfig::builder()
                .root_certs(self.load_root_certificates()?)
                .build();
            let pooled = |proxy| build_agent(&tls, proxy, MAX_IDLE_CONNECTIONS_PER_HOST);
            Ok(TlsAgents {
                direct: pooled(None),
                guarded: build_agent(&tls, None, 0),
                via_http_proxy: pooled(self.http_proxy.clone().unwrap_or_default()),
                via_https_proxy: pooled(self.https_proxy.clone().unwrap_or_default()),
            })
        });
        agents.as_ref().map_err(Error::clone)
    }

    /// Loads the public root certificates and the certificates in `SSL_CERT_FILE`.
    fn load_root_certificates(&self) -> Result<RootCerts> {
        let public = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
        let mut roots: Vec<_> = public.map(|root| Certificate::from_der(root)).collect();
        if let Some(path) = &self.extra_roots_file {
            for item in ureq::tls::parse_pem(&read_pem(path)?) {
                if let Ok(PemItem::Certificate(certificate)) = item {
                    roots.push(certificate);
                }
            }
        }
        Ok(RootCerts::from(roots))
    }
}

/// Builds an agent without ureq timeouts, some of which spawn a thread per request. The `socket`
/// module enforces the timeouts.
fn build_agent(tls: &TlsConfig, proxy: Option<Proxy>, max_idle_per_host: usize) -> Agent {
    let config = Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .user_agent(concat!("flybridge/", env!("CARGO_PKG_VERSION")))
        .input_buffer_size(TLS_BUFFER_BYTES)
        .output_buffer_size(TLS_BUFFER_BYTES)
        .max_response_header_size(TLS_BUFFER_BYTES - 1)
        .max_idle_connections(2 * max_idle_per_host)
        .max_idle_connections_per_host(max_idle_per_host)
        .tls_config(tls.clone())
        .proxy(proxy)
        .build();
    let connector =
        ().chain(ConnectProxyConnector::default())
            .chain(TcpConnector)
            .chain(RustlsConnector::default());
    Agent::with_parts(config, connector, NoopResolver)
}

fn read_proxy(vars: &Vars, name: &str) -> Result<Option<Proxy>> {
    match vars.parse(name, parse_proxy)? {
        Some(proxy) => Ok(Some(proxy)),
        None => vars.parse("ALL_PROXY", parse_proxy),
    }
}

fn parse_proxy(url: &str) -> Result<Proxy> {
    redaction::register_embedded_secrets(url);
    match Proxy::new(url) {
        // ureq accepts a SOCKS URL, and then connects directly.
        Ok(proxy) if !url.starts_with("socks") => Ok(proxy),
        _ => Err(
            Error::invalid("unsupported proxy URL; expected http://host:port")
                .with_hint("use an HTTP proxy, or list the host in NO_PROXY"),
        ),
    }
}

fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let name = path.display();
    let pem = std::fs::read(path)
        .map_err(|error| Error::invalid(format!("cannot read {name}: {error}")))?;
    match memchr::memmem::find(&pem, b"-----BEGIN CERTIFICATE-----") {
        Some(_) => Ok(pem),
        None => Err(Error::invalid(format!(
            "{name} contains no PEM certificate"
        ))),
    }
}
