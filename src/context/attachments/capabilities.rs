//! Describes a model's support for image and PDF input.

use crate::types::ImageRepresentation;

#[derive(Clone, Copy, PartialEq)]
pub struct ModelCapabilities {
    pub has_vision: bool,
    pub supports_pdf_input: bool,
    pub tools: AttachmentTools,
}

/// The tools to which the model can pass the handle of an attachment.
#[derive(Clone, Copy, PartialEq)]
pub struct AttachmentTools {
    pub has_see: bool,
    pub has_file_parameter: bool,
}

impl ModelCapabilities {
    /// Returns a sentence about passing `handle` to a tool, if any tool takes files.
    pub fn format_handle_hint(self, handle: &str) -> String {
        let hint = || format!(" To pass this file to a tool, write {handle} as the argument.");
        self.tools.has_file_parameter.then(hint).unwrap_or_default()
    }

    pub fn supports_format(self, form: &ImageRepresentation) -> bool {
        match form {
            ImageRepresentation::Unresolved => false,
            ImageRepresentation::File => self.supports_pdf_input,
            _ => self.has_vision || form.get_data_urls().is_empty(),
        }
    }
}
