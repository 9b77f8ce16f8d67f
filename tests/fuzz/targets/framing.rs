//! Request parsing is independent of chunk boundaries, and tiny_http receives only the parsed
//! requests.
#![no_main]

use flybridge::http::errors;
use flybridge::http::server::body::BodyDecoder;
use flybridge::http::server::head::{BodyLength, CORRELATION_ID_HEADER, RequestHead};
use flybridge::util::error::Result;
use flybridge_fuzz::check_byte_chunking;

libfuzzer_sys::fuzz_target!(|input: &[u8]| check_input(input));

fn check_input(input: &[u8]) {
    let (requests, _) = check_byte_chunking(input, read_requests);
    for (head, content) in requests {
        if let BodyLength::Fixed(length) = head.body_length {
            assert_eq!(content.len(), length);
        }
        let forwarded = head.into_bytes("ticket");
        let lines = str::from_utf8(&forwarded).unwrap().to_lowercase();
        assert!(lines.is_ascii());
        assert!(
            lines
                .split_terminator("\r\n")
                .all(|line| !line.contains(['\r', '\n']))
        );
        let count = |name: &str| lines.matches(&format!("\n{name}:")).count();
        assert!(count("content-length") + count("transfer-encoding") == 0);
        assert_eq!(
            [CORRELATION_ID_HEADER, "connection", "upgrade", "expect"].map(count),
            [1, 0, 0, 0]
        );

        // The correlation id header can push a head over the header count limit.
        if lines.lines().count() <= 128 {
            let (reparsed, consumed) = RequestHead::parse(&forwarded).unwrap().unwrap();
            assert_eq!(
                (reparsed.body_length, consumed),
                (BodyLength::Fixed(0), forwarded.len())
            );
            assert_eq!(reparsed.into_bytes("ticket"), forwarded);
        }
    }
}

/// Returns the complete requests with their bodies, and the error status if parsing failed.
fn read_requests(chunks: &[&[u8]]) -> (Vec<(RequestHead, Vec<u8>)>, Option<u16>) {
    let mut connection = Connection::default();
    let result = chunks.iter().try_for_each(|chunk| connection.feed(chunk));
    (
        connection.requests,
        result.err().as_ref().map(errors::get_status),
    )
}

#[derive(Default)]
struct Connection {
    input: Vec<u8>,
    current: Option<(RequestHead, BodyDecoder)>,
    content: Vec<u8>,
    requests: Vec<(RequestHead, Vec<u8>)>,
}

impl Connection {
    fn feed(&mut self, chunk: &[u8]) -> Result<()> {
        self.input.extend_from_slice(chunk);
        loop {
            if let Some((_, body)) = &mut self.current {
                let consumed = body.feed(&self.input, &mut self.content, usize::MAX)?;
                self.input.drain(..consumed);
                let Some((head, _)) = self.current.take_if(|(_, body)| body.is_complete()) else {
                    return Ok(());
                };
                self.requests
                    .push((head, std::mem::take(&mut self.content)));
            }
            let Some((head, consumed)) = RequestHead::parse(&self.input)? else {
                return Ok(());
            };
            self.input.drain(..consumed);
            let body = BodyDecoder::new(head.body_length);
            self.current = Some((head, body));
        }
    }
}
