//! A mark records that the bridge has given a response, and which rounds were behind it.
//!
//! Marks are only added. Two conversations with the same messages and response leave two marks with
//! the same id prefix, and a reader that finds both restores nothing.
//!
//! This is a stored format, version 1: `Mark::save`, in the namespace `marks.1`.

use super::rounds::RoundsReference;
use crate::codec::json::Raw;
use crate::object;
use crate::store::{Namespace, Partition};
use crate::tool::TaintLevel;
use crate::util::clock::get_unix_milliseconds;
use crate::util::error::Result;

const NAMESPACE: Namespace = Namespace("marks.1");

/// A longer list is ambiguous.
pub const MAX_MARKS: usize = 32;

#[derive(Clone)]
pub struct Mark {
    pub taint_level: TaintLevel,
    /// With the exact digest of the conversation. A response without rounds is not worth that hash.
    pub rounds: Option<(String, RoundsReference)>,
    pub created_at: u64,
}

impl Mark {
    pub fn new(taint_level: TaintLevel, rounds: Option<(String, RoundsReference)>) -> Mark {
        Mark {
            taint_level,
            rounds,
            created_at: get_unix_milliseconds(),
        }
    }

    /// A mark replaces only one that says the same.
    pub fn save(&self, id_prefix: &str, store: &Partition) -> Result<()> {
        let (digest, rounds) = self
            .rounds
            .as_ref()
            .map(|(digest, rounds)| (digest.as_str(), rounds))
            .unzip();
        let taint = match self.taint_level {
            TaintLevel::Untainted => "u",
            TaintLevel::ClosedWorld => "c",
            TaintLevel::Tainted => "t",
        };
        let id = [
            id_prefix,
            taint,
            digest.unwrap_or(""),
            rounds.map_or("", |rounds| &rounds.content_hash),
        ]
        .concat();
        let json = object! {
            ..self.taint_level.to_json(),
            "digest": digest,
            "rounds": rounds.map(RoundsReference::to_json),
            "created_at": self.created_at,
        };
        store.put(NAMESPACE, &id, json.into_text())
    }

    /// Returns at most `MAX_MARKS`, and counts that as a use.
    pub fn list(id_prefix: &str, store: &Partition) -> Result<Vec<Mark>> {
        let records = store.list(
            NAMESPACE,
            &Namespace::build_prefix_range(id_prefix),
            MAX_MARKS,
        )?;
        let marks = records.iter().map(|record| {
            store.touch(NAMESPACE, record);
            let json = Raw::parse(&record.value).unwrap_or(Raw::NULL);
            let [digest, rounds, created_at] = json.get_fields(["digest", "rounds", "created_at"]);
            Mark {
                taint_level: TaintLevel::from_json(json),
                rounds: digest
                    .as_string()
                    .map(String::from)
                    .zip(RoundsReference::from_json(rounds)),
                created_at: created_at.as_number().unwrap_or(0),
            }
        });
        Ok(marks.collect())
    }
}
