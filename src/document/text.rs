//! The text of a file, with notes on what it lacks.

#[derive(Default)]
pub struct ExtractedText {
    pub text: String,
    /// A sentence for each part of the file that `text` lacks.
    pub notes: Vec<String>,
}

/// Decodes UTF-8, or UTF-16 with a byte order mark. The bytes do not identify any other encoding.
pub fn decode_text(file: &[u8]) -> ExtractedText {
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(file);
    let note = "It is not UTF-8, so some characters were replaced by \u{fffd}. Saving it as UTF-8 \
                (in Excel: CSV UTF-8) keeps them.";
    ExtractedText {
        text: text.replace("\r\n", "\n").replace('\r', "\n"),
        notes: Vec::from_iter(has_errors.then(|| note.into())),
    }
}
