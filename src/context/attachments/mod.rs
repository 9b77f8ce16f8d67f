//! Converts a conversation's images and documents into a format that its model supports.

pub mod capabilities;
mod documents;
pub mod handles;
pub mod images;
pub mod uploads;
