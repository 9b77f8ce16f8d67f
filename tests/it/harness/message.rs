//! An HTTP request or response, parsed and serialized manually so that tests control every byte.

use std::fmt::{self, Display};
use std::io::{self, BufRead, Read};

use super::{Value, parse_json};

#[derive(Clone, Default)]
pub struct HttpMessage {
    line: String,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl HttpMessage {
    pub fn new(line: impl Into<String>) -> Self {
        Self {
            line: line.into(),
            ..Self::default()
        }
    }

    pub fn new_response(status: u16) -> Self {
        Self::new(format!("HTTP/1.1 {status} Scripted")).with_header("Content-Length", 0)
    }

    pub fn with_header(self, name: &str, value: impl Display) -> Self {
        let mut message = self.without_header(name);
        message.headers.push((name.into(), value.to_string()));
        message
    }

    pub fn without_header(mut self, name: &str) -> Self {
        self.headers
            .retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        self
    }

    pub fn with_body(mut self, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        let length = self.body.len();
        self.with_header("Content-Type", content_type)
            .with_header("Content-Length", length)
    }

    pub fn with_json_body(self, body: impl Display) -> Self {
        self.with_body("application/json", body.to_string())
    }

    /// Creates the head of a chunked response. See [`encode_chunk`].
    pub fn new_streaming_response(content_type: &str) -> Self {
        Self::new_response(200)
            .with_header("Content-Type", content_type)
            .with_chunked_encoding()
    }

    pub fn with_chunked_encoding(self) -> Self {
        self.without_header("Content-Length")
            .with_header("Transfer-Encoding", "chunked")
    }

    pub fn get_method(&self) -> &str {
        self.get_start_line_field(0)
    }

    pub fn get_path(&self) -> &str {
        self.get_start_line_field(1)
    }

    pub fn get_status(&self) -> u16 {
        self.get_start_line_field(1).parse().expect("a status line")
    }

    fn get_start_line_field(&self, index: usize) -> &str {
        self.line.split(' ').nth(index).unwrap_or_default()
    }

    /// Returns the value of the header `name`, or an empty string if it is absent.
    pub fn get_header(&self, name: &str) -> &str {
        let found = self
            .headers
            .iter()
            .find(|(other, _)| other.eq_ignore_ascii_case(name));
        found.map_or("", |(_, value)| value)
    }

    pub fn get_text(&self) -> &str {
        str::from_utf8(&self.body).expect("a body in UTF-8")
    }

    #[track_caller]
    pub fn parse_json(&self) -> Value {
        parse_json(self.get_text())
    }

    pub fn format_head(&self) -> String {
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"));
        format!("{}\r\n{}\r\n", self.line, headers.collect::<String>())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [self.format_head().as_bytes(), &self.body].concat()
    }

    pub fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let mut message = Self::read_head(input)?;
        message.body = message.read_body(input)?;
        Ok(message)
    }

    pub fn read_head(input: &mut impl BufRead) -> io::Result<Self> {
        let mut message = Self::new(read_line(input)?);
        while let Some((name, value)) = read_line(input)?.split_once(':') {
            message.headers.push((name.into(), value.trim().into()));
        }
        Ok(message)
    }

    fn read_body(&self, input: &mut impl BufRead) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        if self.get_header("Transfer-Encoding") == "chunked" {
            loop {
                let size = u64::from_str_radix(&read_line(input)?, 16).map_err(io::Error::other)?;
                input.take(size).read_to_end(&mut body)?;
                read_line(input)?;
                if size == 0 {
                    break;
                }
            }
        } else if let Ok(length) = self.get_header("Content-Length").parse() {
            body.resize(length, 0);
            input.read_exact(&mut body)?;
        } else if self.line.starts_with("HTTP/") && !matches!(self.get_status(), 100 | 204) {
            input.read_to_end(&mut body)?;
        }
        Ok(body)
    }
}

impl Display for HttpMessage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}{:.3000}",
            self.format_head(),
            String::from_utf8_lossy(&self.body)
        )
    }
}

/// Encodes one chunk of a chunked body. Empty `data` terminates the body.
pub fn encode_chunk(data: impl AsRef<[u8]>) -> Vec<u8> {
    let data = data.as_ref();
    [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat()
}

fn read_line(input: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    input.read_line(&mut line)?;
    let content = line
        .strip_suffix("\r\n")
        .ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(content.into())
}
