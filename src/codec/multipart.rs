//! Parses a `multipart/form-data` body (RFC 7578).

use memchr::memmem;

#[derive(Debug, PartialEq)]
pub struct FormField<'a> {
    pub name: String,
    pub file_name: Option<String>,
    pub content: &'a [u8],
}

const MAX_FIELDS: usize = 16;

/// Returns `None` if `body` is not a complete form of `content_type`, or has too many fields.
pub fn parse_form<'a>(content_type: &str, body: &'a [u8]) -> Option<Vec<FormField<'a>>> {
    let boundary = mailparse::parse_content_type(content_type)
        .params
        .remove("boundary")?;
    let delimiter = format!("\r\n--{boundary}");
    let first_end = memmem::find(body, &delimiter.as_bytes()[2..])? + delimiter.len() - 2;
    let (mut rest, mut fields) = (&body[first_end..], Vec::new());
    while !rest.starts_with(b"--") {
        let end = memmem::find(rest, delimiter.as_bytes()).filter(|_| fields.len() < MAX_FIELDS)?;
        let part = rest[..end].strip_prefix(b"\r\n")?;
        let mut headers = [httparse::EMPTY_HEADER; 8];
        let httparse::Status::Complete((length, headers)) =
            httparse::parse_headers(part, &mut headers).ok()?
        else {
            return None;
        };
        let header = headers
            .iter()
            .find(|header| header.name.eq_ignore_ascii_case("content-disposition"))?;
        let mut params =
            mailparse::parse_content_disposition(&String::from_utf8_lossy(header.value)).params;
        fields.push(FormField {
            name: params.remove("name")?,
            file_name: params.remove("filename"),
            content: &part[length..],
        });
        rest = &rest[end + delimiter.len()..];
    }
    Some(fields)
}

#[test]
fn field_content_is_returned_unchanged() {
    crate::util::seeded::check_property(|random| {
        let content = random.join_fragments(&["\r\n", "--", "a", "\0", "\r\n\r\n", "é"], 12);
        let header = "Content-Disposition: form-data; name=\"file\"; filename=\"é.txt\"";
        let body = format!("--b\r\n{header}\r\n\r\n{content}\r\n--b--\r\n");
        let parse = |body| parse_form("multipart/form-data; boundary=\"b\"", body);
        let expected = FormField {
            name: "file".into(),
            file_name: Some("é.txt".into()),
            content: content.as_bytes(),
        };
        assert_eq!(parse(body.as_bytes()), Some(vec![expected]));
        assert_eq!(
            parse(&body.as_bytes()[..random.generate_below(body.len() - 3)]),
            None
        );
    });
}
