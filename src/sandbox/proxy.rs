//! The HTTP proxy that enforces a server's `allowedDomains` and `deniedDomains`. It serves
//! `CONNECT` (RFC 9110, section 9.3.6) and plain requests in absolute form (RFC 9112,
//! section 3.2.2).

use crate::codec::url::{Url, is_loopback};
use crate::config::servers::SandboxRules;
use crate::log;
use crate::memory::threads;
use crate::net::{HttpClient, address};
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::semaphore::Semaphore;
use crate::util::sync::lock;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const MAX_CONNECTIONS: usize = 128;
const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_HEADERS: usize = 128;

/// For each read of a request's head, and for each connection attempt.
const TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// An older denial is unlikely to be the cause of a server's error.
const MAX_DENIAL_AGE: Duration = Duration::from_secs(10);

/// The proxy's latest denial. A server often reports one without the host, or without any cause.
#[derive(Clone, Default)]
pub struct LastDenial(Arc<Mutex<Option<(Instant, String)>>>);

impl LastDenial {
    /// Returns its message, once, unless it is older than `MAX_DENIAL_AGE`.
    pub fn take_message(&self) -> Option<String> {
        let (time, message) = lock(&self.0).take()?;
        (time.elapsed() <= MAX_DENIAL_AGE).then_some(message)
    }
}

/// Listens on loopback until it is dropped.
pub struct Proxy {
    pub port: u16,
    pub last_denial: LastDenial,
    stop: Cancel,
}

struct ProxyRequest {
    url: Url,
    method: String,
    /// Without hop-by-hop headers, and with `Host` set to the URL's.
    headers: Vec<u8>,
    /// The bytes that arrived after the head.
    body_prefix: Vec<u8>,
}

impl Proxy {
    pub fn start(rules: &SandboxRules, http: &Arc<HttpClient>) -> Result<Proxy> {
        let (address, listener) = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .and_then(|listener| Ok((listener.local_addr()?, listener)))
            .map_err(|error| Error::peer(format!("cannot start the sandbox's proxy: {error}")))?;
        let proxy = Proxy {
            port: address.port(),
            last_denial: LastDenial::default(),
            stop: Cancel::default(),
        };
        let shared = Arc::new((rules.clone(), http.clone(), proxy.last_denial.clone()));
        let stop = proxy.stop.clone();
        let connections = Semaphore::new(MAX_CONNECTIONS);
        threads::spawn("proxy-accept", move || {
            for client in listener.incoming().take_while(|_| !stop.is_cancelled()) {
                let (Ok(client), Some(permit)) = (client, connections.try_acquire()) else {
                    let _ = stop.sleep(ACCEPT_RETRY_DELAY);
                    continue;
                };
                let shared = shared.clone();
                let _ = threads::spawn("proxy", move || {
                    serve_client(&client, &shared.0, &shared.1, &shared.2);
                    drop(permit);
                });
            }
        })?;
        Ok(proxy)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.stop.cancel();
        // Wakes the thread that is blocked in `accept`.
        let _ = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, self.port).into(), TIMEOUT);
    }
}

fn serve_client(
    mut client: &TcpStream,
    rules: &SandboxRules,
    http: &HttpClient,
    last_denial: &LastDenial,
) {
    let Ok(request) = read_request(client) else {
        return;
    };
    match open_upstream(&request, client, rules, http) {
        Ok(upstream) => relay_bytes(client, &upstream),
        Err(error) => {
            log!(Warn, "sandbox proxy: {error}");
            let status = if error.kind == ErrorKind::AddressBlocked {
                *lock(&last_denial.0) = Some((Instant::now(), error.to_string()));
                "403 Forbidden"
            } else {
                "502 Bad Gateway"
            };
            let body = format!("flybridge's sandbox: {error}\n");
            let length = body.len();
            let _ = write!(
                client,
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Type: text/plain\r\n\
                 Content-Length: {length}\r\n\r\n{body}"
            );
        }
    }
}

fn read_request(mut client: &TcpStream) -> io::Result<ProxyRequest> {
    client.set_read_timeout(Some(TIMEOUT))?;
    let mut buffer = vec![0; MAX_HEAD_BYTES];
    let mut length = 0;
    while let count @ 1.. = client.read(&mut buffer[length..])? {
        length += count;
        if let Some(request) =
            parse_request(&buffer[..length]).map_err(|error| io::Error::other(error.message))?
        {
            client.set_read_timeout(None)?;
            return Ok(request);
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}

/// Returns `None` if `bytes` is not a complete head yet.
fn parse_request(bytes: &[u8]) -> Result<Option<ProxyRequest>> {
    let mut header_slots = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut header_slots);
    let httparse::Status::Complete(head_length) = head
        .parse(bytes)
        .map_err(|error| Error::invalid(error.to_string()))?
    else {
        return Ok(None);
    };
    let (method, target) = (
        head.method.unwrap_or_default(),
        head.path.unwrap_or_default(),
    );
    let url = match method {
        "CONNECT" => Url::parse(&format!("https://{target}"))?,
        _ if target.starts_with("http://") => Url::parse(target)?,
        _ => return Err(Error::invalid("expected CONNECT or an absolute http URL")),
    };
    let authority = url
        .as_uri()
        .authority()
        .map_or("", |authority| authority.as_str());
    let mut headers = format!("Host: {authority}\r\n").into_bytes();
    for header in head.headers.iter().filter(|_| method != "CONNECT") {
        let name = header.name.to_lowercase();
        if !["host", "connection", "keep-alive"].contains(&&*name) && !name.starts_with("proxy-") {
            headers.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
    }
    if method != "CONNECT" {
        // The next request may be for another host, so it needs a new connection.
        headers.extend(b"Connection: close\r\n");
    }
    Ok(Some(ProxyRequest {
        url,
        method: method.into(),
        headers,
        body_prefix: bytes[head_length..].into(),
    }))
}

/// Connects to the request's host, or to the bridge's own proxy, and forwards the head.
fn open_upstream(
    request: &ProxyRequest,
    mut client: &TcpStream,
    rules: &SandboxRules,
    http: &HttpClient,
) -> Result<TcpStream> {
    let ProxyRequest {
        url,
        method,
        headers,
        body_prefix,
    } = request;
    check_host(url, rules)?;
    let describe =
        |error: io::Error| Error::peer(format!("cannot connect to {}: {error}", url.get_origin()));
    let is_tunnel = method == "CONNECT";
    let outer_proxy = http.find_proxy(url)?;
    let (addresses, request_line) = if let Some(proxy) = &outer_proxy {
        url.get_host()
            .parse()
            .map_or(Ok(()), |address| check_address(address, url, rules))?;
        let target = if is_tunnel {
            url.get_origin().replace("https://", "")
        } else {
            url.as_uri().to_string()
        };
        let addresses = (proxy.host(), proxy.port())
            .to_socket_addrs()
            .map_err(describe)?
            .collect();
        let authorization = proxy.username().map_or_default(|username| {
            let credentials = format!("{username}:{}", proxy.password().unwrap_or_default());
            format!(
                "Proxy-Authorization: Basic {}\r\n",
                STANDARD.encode(credentials)
            )
        });
        (
            addresses,
            format!("{method} {target} HTTP/1.1\r\n{authorization}"),
        )
    } else {
        let addresses: Vec<SocketAddr> = (url.get_host(), url.get_port())
            .to_socket_addrs()
            .map_err(describe)?
            .collect();
        addresses
            .iter()
            .try_for_each(|address| check_address(address.ip(), url, rules))?;
        let target = url
            .as_uri()
            .path_and_query()
            .map_or("/", |target| target.as_str());
        (addresses, format!("{method} {target} HTTP/1.1\r\n"))
    };
    let mut attempt = Err(io::ErrorKind::NotFound.into());
    for address in addresses {
        attempt = attempt.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT));
    }
    let mut upstream = attempt.map_err(describe)?;
    if is_tunnel && outer_proxy.is_none() {
        client
            .write_all(b"HTTP/1.1 200 OK\r\n\r\n")
            .map_err(describe)?;
    } else {
        upstream
            .write_all(&[request_line.as_bytes(), headers, b"\r\n"].concat())
            .map_err(describe)?;
    }
    upstream.write_all(body_prefix).map_err(describe)?;
    Ok(upstream)
}

fn check_host(url: &Url, rules: &SandboxRules) -> Result<()> {
    let is_listed = |domains: &Vec<String>| {
        domains
            .iter()
            .any(|rule| address::matches_host_rule(rule, url))
    };
    // A trailing dot names the same host, and would evade `deniedDomains`.
    let key = if is_listed(&rules.denied_domains) || url.get_host().ends_with('.') {
        "is in `sandbox.network.deniedDomains`"
    } else if !rules.allowed_domains.as_ref().is_none_or(is_listed) {
        "is not in `sandbox.network.allowedDomains`"
    } else {
        return Ok(());
    };
    Err(Error::new(
        ErrorKind::AddressBlocked,
        format!("{} {key}", url.get_origin()),
    ))
}

/// A private `address` must be listed itself, since the owner of an allowed domain controls what it
/// resolves to. A link-local one is never allowed.
fn check_address(address: IpAddr, url: &Url, rules: &SandboxRules) -> Result<()> {
    let numeric_url = Url::parse(&format!(
        "http://{}",
        SocketAddr::new(address.to_canonical(), url.get_port())
    ))?;
    let matches_address =
        |rule: &String| rule != "*" && address::matches_host_rule(rule, &numeric_url);
    let is_loopback_rule = |rule: &String| {
        rule != "*" && is_loopback(url.get_host()) && address::matches_host_rule(rule, url)
    };
    let is_listed = rules
        .allowed_domains
        .iter()
        .flatten()
        .any(|rule| matches_address(rule) || is_loopback_rule(rule));
    let is_allowed =
        address::is_public(address) || (is_listed && address::is_not_link_local(address));
    if is_allowed && !rules.denied_domains.iter().any(matches_address) {
        return Ok(());
    }
    let cause = format!(
        "{} has the private or denied address {address}",
        url.get_origin()
    );
    Err(Error::new(ErrorKind::AddressBlocked, cause)
        .with_hint("to allow it, add that address to `sandbox.network.allowedDomains`"))
}

/// Copies in both directions until either side closes.
fn relay_bytes(client: &TcpStream, upstream: &TcpStream) {
    let copy_and_close = |mut source: &TcpStream, mut target: &TcpStream| {
        let _ = target.set_nodelay(true);
        // `io::copy` could use `splice`, which holds a socket's lock while it waits.
        let mut buffer = [0; 16 << 10];
        while let Ok(count @ 1..) = source.read(&mut buffer)
            && target.write_all(&buffer[..count]).is_ok()
        {}
        let _ = target.shutdown(Shutdown::Both);
    };
    std::thread::scope(|scope| {
        if threads::spawn_scoped(scope, || copy_and_close(client, upstream)).is_ok() {
            copy_and_close(upstream, client);
        }
    });
}

#[test]
fn host_and_address_rules_match_table() {
    for (allowed, denied, url, address, expected) in [
        (Some("a.example"), "", "https://a.example", "8.8.8.8", true),
        (Some("a.example"), "", "https://b.example", "8.8.8.8", false),
        (
            Some("*.example"),
            "b.example",
            "https://b.example",
            "8.8.8.8",
            false,
        ),
        (None, "b.example", "https://b.example.", "8.8.8.8", false),
        (None, "b.example", "https://a.example", "8.8.8.8", true),
        (None, "8.8.8.0/24", "https://a.example", "8.8.8.8", false),
        (Some("*"), "", "http://localhost", "127.0.0.1", false),
        (
            Some("a.example"),
            "",
            "https://a.example",
            "127.0.0.1",
            false,
        ),
        (
            Some("localhost:81"),
            "",
            "http://localhost:81",
            "127.0.0.1",
            true,
        ),
        (
            Some("localhost:81"),
            "",
            "http://localhost:82",
            "127.0.0.1",
            false,
        ),
        (
            Some("nas.lan 10.0.0.0/8"),
            "",
            "http://nas.lan",
            "10.0.0.2",
            true,
        ),
        (
            Some("169.254.0.0/16"),
            "",
            "http://169.254.0.1",
            "169.254.0.1",
            false,
        ),
    ] {
        let split = |list: &str| list.split_whitespace().map(String::from).collect();
        let rules = SandboxRules {
            allowed_domains: allowed.map(split),
            denied_domains: split(denied),
            ..SandboxRules::default()
        };
        let parsed_url = Url::parse(url).unwrap();
        let result = check_host(&parsed_url, &rules).and(check_address(
            address.parse().unwrap(),
            &parsed_url,
            &rules,
        ));
        assert_eq!(
            result.is_ok(),
            expected,
            "{url} at {address} with {allowed:?}"
        );
    }
}

#[test]
fn parse_request_waits_for_a_complete_head_and_replaces_host() {
    let head =
        b"POST http://a.example/x HTTP/1.1\r\nHost: b\r\nProxy-Connection: x\r\nA: 1\r\n\r\n";
    for length in 0..head.len() {
        assert!(parse_request(&head[..length]).unwrap().is_none());
    }
    let request = parse_request(&[head, &b"body"[..]].concat())
        .unwrap()
        .unwrap();
    assert_eq!(
        request.headers,
        b"Host: a.example\r\nA: 1\r\nConnection: close\r\n"
    );
    assert_eq!(request.body_prefix, b"body");
    crate::util::seeded::check_property(|random| {
        let bytes = format!("CONNECT {} HTTP/1.1\r\n\r\n", random.generate_text());
        if let Ok(Some(request)) = parse_request(bytes.as_bytes()) {
            assert_eq!(request.headers.split(|byte| *byte == b'\n').count(), 2);
        }
    });
}
