//! Parses a request head, and re-serializes it for tiny_http.
//!
//! Invariant: performs no I/O. tiny_http receives only re-serialized heads, which have no framing
//! headers. It therefore cannot disagree with the HTTP server about where a request ends, which
//! prevents request smuggling.

use crate::util::error::{Error, ErrorKind, Result};
use httparse::Status;
use percent_encoding::{AsciiSet, percent_encode};

pub const MAX_HEAD_BYTES: usize = 64 << 10;
pub const MAX_BODY_BYTES: usize = 64 << 20;
const MAX_HEADERS: usize = 128;

/// Carries the correlation id (see `parser`). A client-supplied header of this name is dropped.
pub const CORRELATION_ID_HEADER: &str = "x-gate";

/// The first byte of a TLS handshake.
const TLS_HANDSHAKE: u8 = 0x16;

#[derive(Debug, PartialEq)]
pub struct RequestHead {
    pub body_length: BodyLength,
    pub is_http_1_0: bool,
    pub closes_connection: bool,
    pub expects_continue: bool,
    /// The serialized head for tiny_http, without hop-by-hop headers or the final blank line.
    lines: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum BodyLength {
    Fixed(usize),
    Chunked,
}

impl RequestHead {
    /// Parses the head at the start of `input`. Returns the head and its length in bytes, or `None`
    /// if it is incomplete.
    pub fn parse(input: &[u8]) -> Result<Option<(RequestHead, usize)>> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        let length = match request.parse(&input[..input.len().min(MAX_HEAD_BYTES)]) {
            Ok(Status::Complete(length)) => length,
            Ok(Status::Partial) if input.len() < MAX_HEAD_BYTES => return Ok(None),
            Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                return Err(build_head_size_error());
            }
            Err(httparse::Error::Version) => {
                let message = "only HTTP/1.1 and 1.0 are supported";
                return Err(Error::new(ErrorKind::UnsupportedHttpVersion, message));
            }
            Err(_) if input[0] == TLS_HANDSHAKE => {
                return Err(Error::invalid("this port does not support TLS")
                    .with_hint("use http://, or a reverse proxy"));
            }
            Err(error) => {
                return Err(Error::invalid(format!("invalid HTTP request: {error}")));
            }
        };
        Ok(Some((RequestHead::from_request(&request, length)?, length)))
    }

    pub fn get_byte_count(&self) -> usize {
        self.lines.len()
    }

    /// Serializes the head for tiny_http, with `correlation_id` as the last header.
    pub fn into_bytes(mut self, correlation_id: &str) -> Vec<u8> {
        self.add_header(CORRELATION_ID_HEADER, correlation_id.as_bytes());
        self.lines.extend_from_slice(b"\r\n");
        self.lines
    }

    fn from_request(request: &httparse::Request, length: usize) -> Result<RequestHead> {
        let is_http_1_0 = request.version == Some(0);
        let mut head = RequestHead {
            body_length: BodyLength::Fixed(0),
            is_http_1_0,
            closes_connection: is_http_1_0,
            expects_continue: false,
            lines: Vec::with_capacity(length + 128),
        };
        let method = request.method.unwrap_or("");
        let path = strip_origin(request.path.unwrap_or(""));
        head.add_line(&[method.as_bytes(), b" ", path.as_bytes(), b" HTTP/1.1"]);

        let mut declared_length = None;
        for header in request.headers.iter() {
            let is_named = |name: &str| header.name.eq_ignore_ascii_case(name);
            let value = header.value.trim_ascii();
            if is_named("content-length") {
                // RFC 9112, section 6.3: repeated `Content-Length` values must be equal.
                let length = BodyLength::Fixed(parse_length(value)?);
                if declared_length
                    .replace(length)
                    .is_some_and(|previous| previous != length)
                {
                    return Err(build_framing_error());
                }
            } else if is_named("transfer-encoding") {
                let is_chunked = value.eq_ignore_ascii_case(b"chunked") && !is_http_1_0;
                if declared_length.replace(BodyLength::Chunked).is_some() || !is_chunked {
                    return Err(build_framing_error());
                }
            } else if is_named("expect") {
                if !value.eq_ignore_ascii_case(b"100-continue") {
                    let message = "only Expect: 100-continue is supported";
                    return Err(Error::new(ErrorKind::UnsupportedExpectation, message));
                }
                head.expects_continue = !is_http_1_0;
            } else if is_named("connection") {
                let mut options = value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
                head.closes_connection |=
                    options.any(|option| option.eq_ignore_ascii_case(b"close"));
            } else if !["upgrade", "te", CORRELATION_ID_HEADER]
                .into_iter()
                .any(is_named)
            {
                head.add_header(header.name, value);
            }
        }
        head.body_length = declared_length.unwrap_or(head.body_length);
        match head.body_length {
            BodyLength::Fixed(bytes) if bytes > MAX_BODY_BYTES => Err(build_body_size_error()),
            _ => Ok(head),
        }
    }

    fn add_header(&mut self, name: &str, value: &[u8]) {
        self.add_line(&[name.as_bytes(), b": ", value]);
    }

    fn add_line(&mut self, fragments: &[&[u8]]) {
        for fragment in fragments {
            if fragment.is_ascii() {
                self.lines.extend_from_slice(fragment);
                continue;
            }
            // tiny_http closes the connection on any non-ASCII byte. Percent-encoding keeps
            // distinct user names distinct, whereas a replacement character would not.
            for ascii in percent_encode(fragment, &AsciiSet::EMPTY) {
                self.lines.extend_from_slice(ascii.as_bytes());
            }
        }
        self.lines.extend_from_slice(b"\r\n");
    }
}

/// Strips the scheme and authority from an absolute-form `target` (RFC 9112, section 3.2.2).
fn strip_origin(target: &str) -> &str {
    match target
        .strip_prefix("http://")
        .or(target.strip_prefix("https://"))
    {
        Some(rest) => rest.find('/').map_or("/", |index| &rest[index..]),
        None => target,
    }
}

/// Parses a `Content-Length` value. Accepts only digits, whereas `str::parse` also accepts a sign.
fn parse_length(value: &[u8]) -> Result<usize> {
    if value.is_empty() || !value.iter().all(u8::is_ascii_digit) {
        return Err(build_framing_error());
    }
    Ok(String::from_utf8_lossy(value).parse().unwrap_or(usize::MAX))
}

fn build_framing_error() -> Error {
    Error::invalid("the Content-Length or Transfer-Encoding header is invalid or ambiguous")
        .with_hint("send one Content-Length, or Transfer-Encoding: chunked")
}

fn build_head_size_error() -> Error {
    let limit = format!("{} KB or {MAX_HEADERS} headers", MAX_HEAD_BYTES >> 10);
    Error::new(
        ErrorKind::HeadTooLarge,
        format!("the request head exceeds the limit of {limit}"),
    )
}

pub(super) fn build_body_size_error() -> Error {
    let message = format!(
        "the request body exceeds the limit of {} MB",
        MAX_BODY_BYTES >> 20
    );
    Error::new(ErrorKind::BodyTooLarge, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::seeded::check_property;

    #[test]
    fn parse_requires_complete_head_and_strips_hop_by_hop_headers() {
        let request = "POST http://a/é HTTP/1.0\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\
                       X-Gate: 1\r\nA: b\r\nContent-Length: 02\r\n\r\n";
        let request = request.as_bytes();
        for end in 0..request.len() {
            assert!(RequestHead::parse(&request[..end]).unwrap().is_none());
        }
        let (head, consumed_bytes) = RequestHead::parse(&[request, b"{}"].concat())
            .unwrap()
            .unwrap();
        assert_eq!(consumed_bytes, request.len());
        assert_eq!(head.body_length, BodyLength::Fixed(2));
        assert!(head.closes_connection);
        assert_eq!(
            String::from_utf8(head.lines).unwrap(),
            "POST /%C3%A9 HTTP/1.1\r\nA: b\r\n"
        );
    }

    #[test]
    fn parse_accepts_only_unambiguous_body_length() {
        let headers = [
            "Content-Length: 1\r\n",
            "content-length:2\r\n",
            "Content-Length: +1\r\n",
            "Transfer-Encoding: chunked\r\n",
            "Transfer-Encoding: gzip\r\n",
            " folded\r\n",
            "A: \r\n",
            "A : b\r\n",
        ];
        check_property(|random| {
            let request = format!(
                "POST / HTTP/1.1\r\n{}\r\n",
                random.join_fragments(&headers, 3)
            );
            let Ok(Some((head, _))) = RequestHead::parse(request.as_bytes()) else {
                return;
            };
            let expected_lengths = [
                ("Content-Length: 1", BodyLength::Fixed(1)),
                ("content-length:2", BodyLength::Fixed(2)),
                ("chunked", BodyLength::Chunked),
            ];
            for (line, length) in expected_lengths {
                assert_eq!(
                    request.contains(line),
                    head.body_length == length,
                    "{request}"
                );
            }
            assert!(!request.contains("+1") && !request.contains("gzip"));
            let lines = String::from_utf8(head.lines).unwrap();
            assert!(lines.lines().skip(1).all(|line| line == "A: "), "{lines}");
        });
    }
}
