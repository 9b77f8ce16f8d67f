//! The label under which a key's records and metrics are stored. A new secret under an old name
//! gets a new label, so that it inherits nothing.
//!
//! This is a stored format, version 1: in `keys.1`, the id of each name's first secret. That
//! secret's label is the name, and any other's is `NAME~ID`.

use super::partition::{Namespace, Partition};
use super::state::State;
use crate::util::error::Result;
use std::sync::Arc;

const NAMESPACE: Namespace = Namespace("keys.1");

/// Returns the label of the key `name`, whose secret has `id`.
pub fn resolve_key_label(state: &Arc<State>, name: &str, id: &str) -> Result<String> {
    let store = Partition::for_system(state);
    if store.get(NAMESPACE, name)?.is_none() {
        store.compare_and_swap(NAMESPACE, name, None, id.into())?;
    }
    let is_first = store
        .get(NAMESPACE, name)?
        .is_some_and(|first_id| first_id == id);
    Ok(if is_first {
        name.into()
    } else {
        format_later_label(name, id)
    })
}

pub fn format_later_label(name: &str, id: &str) -> String {
    format!("{name}~{id}")
}

/// Returns the name of the key with `label`.
pub fn get_key_name(label: &str) -> &str {
    const ID_DIGITS: usize = 16;
    match label.rsplit_once('~') {
        Some((name, id)) if id.len() == ID_DIGITS => name,
        _ => label,
    }
}
