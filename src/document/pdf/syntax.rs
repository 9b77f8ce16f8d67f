//! Reads PDF tokens and values (ISO 32000-1, 7.2 and 7.3) in place, without building a tree.

/// Bounds the lookahead for the rest of a reference, such as ` 0 R`.
const MAX_REFERENCE_BYTES: usize = 32;

/// The bytes of one value. A missing value is empty.
#[derive(Clone, Copy, Default)]
pub struct Value<'a>(pub &'a [u8]);

/// The unread rest of a file or a stream. Iterates over its tokens.
#[derive(Clone, Copy)]
pub struct Tokens<'a>(pub &'a [u8]);

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        self.skip_whitespace();
        let is_delimiter = |byte: &u8| *byte <= b' ' || b"()<>[]/%".contains(byte);
        let length = match self.0 {
            [] => return None,
            [b'<', b'<', ..] | [b'>', b'>', ..] => 2,
            [b'[' | b']', ..] => 1,
            [b'<', ..] => memchr::memchr(b'>', self.0).map_or(self.0.len(), |end| end + 1),
            [b'(', ..] => measure_literal_string(self.0),
            [_, rest @ ..] => 1 + rest.iter().position(is_delimiter).unwrap_or(rest.len()),
        };
        self.0.split_off(..length)
    }
}

impl<'a> Tokens<'a> {
    fn skip_whitespace(&mut self) {
        loop {
            self.0 = match self.0 {
                [0..=b' ', rest @ ..] => rest,
                [b'%', rest @ ..] => {
                    &rest[memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())..]
                }
                _ => return,
            };
        }
    }

    /// Consumes a scalar, a reference, or a whole array or dictionary.
    pub fn take_value(&mut self) -> Option<Value<'a>> {
        self.skip_whitespace();
        let start = self.0;
        let mut depth = 0;
        loop {
            match self.next()? {
                b"[" | b"<<" => depth += 1,
                b"]" | b">>" => depth -= 1,
                _ => {}
            }
            if depth <= 0 {
                break;
            }
        }
        let window = &self.0[..self.0.len().min(MAX_REFERENCE_BYTES)];
        let mut ahead = Tokens(window);
        if start[0].is_ascii_digit()
            && ahead.next().is_some_and(|token| token[0].is_ascii_digit())
            && ahead.next() == Some(b"R")
        {
            self.0 = &self.0[window.len() - ahead.0.len()..];
        }
        (depth == 0).then(|| Value(&start[..start.len() - self.0.len()]))
    }
}

fn measure_literal_string(bytes: &[u8]) -> usize {
    let (mut depth, mut index) = (0, 0);
    while let Some(byte) = bytes.get(index) {
        match byte {
            b'\\' => index += 1,
            b'(' => depth += 1,
            b')' if depth == 1 => return index + 1,
            b')' => depth -= 1,
            _ => {}
        }
        index += 1;
    }
    bytes.len()
}

impl<'a> Value<'a> {
    pub fn or(self, fallback: Value<'a>) -> Value<'a> {
        if self.0.is_empty() { fallback } else { self }
    }

    pub fn as_number<T: std::str::FromStr>(self) -> Option<T> {
        str::from_utf8(self.0).ok()?.parse().ok()
    }

    /// Returns the object number, if this is a reference.
    pub fn as_reference(self) -> Option<u32> {
        Value(Tokens(self.0.strip_suffix(b"R")?).next()?).as_number()
    }

    /// Iterates over the items of an array. Any other value is its own only item.
    pub fn iter_items(self) -> impl Iterator<Item = Value<'a>> {
        let mut tokens = Tokens(self.0.strip_prefix(b"[").unwrap_or(self.0));
        std::iter::from_fn(move || tokens.take_value())
    }

    /// Returns the dictionary entry `key`, which includes its slash.
    pub fn get_entry(self, key: &[u8]) -> Value<'a> {
        let mut tokens = Tokens(self.0.strip_prefix(b"<<").unwrap_or_default());
        while let Some((name, value)) = tokens.next().zip(tokens.take_value()) {
            if name == key {
                return value;
            }
        }
        Value::default()
    }

    /// Decodes a text string. Without a byte order mark it is in PDFDocEncoding, whose Latin-1
    /// letters are those of Windows-1252.
    pub fn decode_text(self) -> String {
        let bytes = match self.0 {
            [b'(', content @ .., b')'] => unescape_literal(content),
            [b'<', content @ .., b'>'] => {
                let digits = content
                    .iter()
                    .filter_map(|byte| char::from(*byte).to_digit(16));
                let digits = Vec::from_iter(digits);
                let pairs = digits.chunks(2);
                Vec::from_iter(pairs.map(|pair| (pair[0] * 16 + pair.get(1).unwrap_or(&0)) as u8))
            }
            _ => Vec::new(),
        };
        encoding_rs::WINDOWS_1252.decode(&bytes).0.into()
    }
}

fn unescape_literal(content: &[u8]) -> Vec<u8> {
    let mut output = Vec::new();
    let mut bytes = content.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        output.push(match bytes.next_if(|_| byte == b'\\') {
            None => byte,
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(b'b') => 8,
            Some(b'f') => 12,
            Some(b'\n' | b'\r') => continue,
            Some(first @ b'0'..=b'7') => (0..2)
                .map_while(|_| bytes.next_if(|digit| matches!(digit, b'0'..=b'7')))
                .fold(first - b'0', |value, digit| value << 3 | (digit - b'0')),
            Some(escaped) => escaped,
        });
    }
    output
}

#[test]
fn dictionary_entries_are_found_past_nested_values() {
    let text = b"<</A[1 0 R (a\\)]) <</B 2>>]% /B 3\n/B 12 0 R/C(M\\374ller)/D<FEFF 0416>>>";
    let dictionary = Tokens(text).take_value().unwrap();
    assert_eq!(dictionary.get_entry(b"/A").iter_items().count(), 3);
    assert_eq!(dictionary.get_entry(b"/B").as_reference(), Some(12));
    assert_eq!(dictionary.get_entry(b"/C").decode_text(), "Müller");
    assert_eq!(dictionary.get_entry(b"/D").decode_text(), "Ж");
    crate::util::seeded::check_property(|random| {
        let fragments = [
            "<<", ">>", "[", "]", "(", ")", "\\", "<", ">", "/A", "1 ", "R", "%", "\n",
        ];
        let text = random.join_fragments(&fragments, 24);
        assert!(Tokens(text.as_bytes()).all(|token| !token.is_empty()));
        for value in Value(text.as_bytes()).iter_items() {
            assert!(value.get_entry(b"/A").decode_text().len() <= 3 * text.len());
        }
    });
}
