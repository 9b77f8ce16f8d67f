//! Decodes `data:` URLs, tolerating the malformed variants that clients and models produce.

use crate::image::check_file_size;
use crate::memory::IncrementalReservation;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};
use crate::util::text;
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use percent_encoding::percent_decode_str;

const BASE64_WITH_OPTIONAL_PADDING: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Decodes `url`, the text after `data:`. Ignores the declared media type, which is often wrong.
pub fn decode(
    url: &str,
    reservation: &mut IncrementalReservation,
    cancel: &Cancel,
) -> Result<Vec<u8>> {
    let Some((media_type, data)) = url.split_once(',') else {
        return Err(build_malformed_error("it has no comma"));
    };
    if !text::get_suffix(media_type.trim_end(), "base64".len()).eq_ignore_ascii_case("base64") {
        return Err(build_malformed_error("it is not base64"));
    }
    // Reject an oversized file before decoding. The estimate is low, to allow for line breaks.
    check_file_size(data.len() / 3 * 2).map_err(Error::invalid)?;
    reservation.ensure_total_reserved(data.len() / 4 * 3, cancel)?;
    let bytes = match BASE64_WITH_OPTIONAL_PADDING.decode(data) {
        Ok(bytes) => bytes,
        Err(_) => {
            reservation.ensure_reserved(2 * data.len(), cancel)?;
            BASE64_WITH_OPTIONAL_PADDING
                .decode(normalize_base64(data))
                .map_err(|_| build_malformed_error("its base64 is not valid"))?
        }
    };
    check_file_size(bytes.len()).map_err(Error::invalid)?;
    Ok(bytes)
}

/// Strips whitespace, decodes percent escapes, and maps the URL-safe alphabet to the standard one.
fn normalize_base64(base64: &str) -> Vec<u8> {
    let mut normalized = Vec::with_capacity(base64.len());
    for byte in base64.split("\\n").flat_map(percent_decode_str) {
        match byte {
            b'-' => normalized.push(b'+'),
            b'_' => normalized.push(b'/'),
            _ if byte.is_ascii_whitespace() => {}
            _ => normalized.push(byte),
        }
    }
    normalized
}

fn build_malformed_error(reason: &str) -> Error {
    Error::invalid(format!("the data URL is broken: {reason}"))
        .with_hint("it must look like data:image/png;base64,…")
}
