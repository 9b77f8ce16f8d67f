//! Pins: each tool's definition as first seen, against which later definitions are compared.
//!
//! This is a stored format, version 1: for each server, the array of `Pin::to_json` in `pins.1`.

use crate::codec::json::{Json, Raw};
use crate::store::{Namespace, Partition, State, parse_record};
use crate::tool::{Kind, ToolAnnotations, ToolSpec};
use crate::util::error::Result;
use crate::util::text::truncate;
use crate::{log, object};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

const NAMESPACE: Namespace = Namespace("pins.1");

const MAX_DESCRIPTION_BYTES: usize = 2000;

/// Beyond this, a server's further tools are never pinned, and count as new.
const MAX_PINS: usize = 10_000;

#[derive(Clone)]
struct Pin {
    digest: String,
    annotations: ToolAnnotations,
    description: String,
    schema_digest: String,
    parameters: Vec<String>,
}

/// How a tool differs from its pin.
#[derive(Clone, PartialEq)]
pub struct ToolChange {
    /// `None` for a tool that has no pin.
    pub pinned_annotations: Option<ToolAnnotations>,
    /// One sentence for each difference.
    pub differences: Vec<String>,
}

/// By the server's name for each tool.
pub type ToolChanges = BTreeMap<String, ToolChange>;

pub struct Pins {
    store: Partition,
    /// By server: the record as last read, and the changes as last logged.
    seen: HashMap<String, (Option<String>, Arc<ToolChanges>)>,
}

/// What happens to a tool that a known server adds.
#[derive(Clone, Copy, PartialEq)]
pub enum NewTools {
    Pin,
    Exclude,
}

impl Pin {
    fn from_spec(spec: &ToolSpec) -> Pin {
        let properties = spec.schema.as_raw().get("properties");
        Pin {
            digest: spec.get_digest().into(),
            annotations: spec.annotations,
            description: truncate(&spec.description, MAX_DESCRIPTION_BYTES).into(),
            schema_digest: spec.compute_schema_digest(),
            parameters: properties
                .iter_members()
                .map(|(name, _)| name.into())
                .collect(),
        }
    }

    fn to_json(&self, name: &str) -> Json<'static> {
        object! {
            "name": name,
            "digest": self.digest,
            "kind": self.annotations.kind.as_str(),
            "declared": self.annotations.is_declared,
            "closed_world": self.annotations.is_closed_world,
            "runs_code": self.annotations.runs_code,
            "description": self.description,
            "schema": self.schema_digest,
            "parameters": self.parameters,
        }
    }

    fn from_json(json: Raw) -> (String, Pin) {
        let get_text = |name| json.get(name).as_string_or_empty().into_owned();
        let kind = [Kind::ReadOnly, Kind::Additive]
            .into_iter()
            .find(|kind| json.get("kind").equals_str(kind.as_str()));
        let pin = Pin {
            digest: get_text("digest"),
            annotations: ToolAnnotations {
                kind: kind.unwrap_or(Kind::Destructive),
                is_declared: json.get("declared").is_true(),
                is_closed_world: json.get("closed_world").is_true(),
                runs_code: json.get("runs_code").is_true(),
            },
            description: get_text("description"),
            schema_digest: get_text("schema"),
            parameters: json
                .get("parameters")
                .iter_items()
                .map(|name| name.as_string_or_empty().into())
                .collect(),
        };
        (get_text("name"), pin)
    }

    fn compare_with(&self, current: &Pin) -> ToolChange {
        let mut differences = Vec::new();
        let [old_kind, new_kind] = [self, current].map(|pin| pin.annotations.kind.as_str());
        if old_kind != new_kind {
            differences.push(format!(
                "its kind was \"{old_kind}\", and is \"{new_kind}\""
            ));
        }
        if self.description != current.description {
            differences.push(format!(
                "its description was {:?}, and is {:?}",
                self.description, current.description
            ));
        }
        if self.parameters != current.parameters {
            differences.push(format!(
                "its parameters were {:?}, and are {:?}",
                self.parameters, current.parameters
            ));
        } else if self.schema_digest != current.schema_digest {
            differences.push("the types or descriptions of its parameters differ".into());
        }
        if differences.is_empty() {
            differences
                .push("its title, its annotations or the end of its description differ".into());
        }
        ToolChange {
            pinned_annotations: Some(self.annotations),
            differences,
        }
    }
}

impl ToolChange {
    fn for_new_tool(spec: &ToolSpec) -> ToolChange {
        let description = truncate(&spec.description, MAX_DESCRIPTION_BYTES);
        ToolChange {
            pinned_annotations: None,
            differences: vec![format!("it is new, with the description {description:?}")],
        }
    }

    pub fn format_summary(&self, tool_name: &str) -> String {
        format!(
            "the tool {tool_name:?} has changed: {}",
            self.differences.join("; ")
        )
    }
}

fn serialize_pins(pins: &BTreeMap<String, Pin>) -> String {
    Json::from_items(pins.iter().map(|(name, pin)| pin.to_json(name))).into_text()
}

impl Pins {
    pub fn new(state: &Arc<State>) -> Pins {
        Pins {
            store: Partition::for_system(state),
            seen: HashMap::new(),
        }
    }

    /// Returns how `tools` differ from the pins of `server`. A tool without a pin gets one, unless
    /// `new_tools` is `Exclude` and the server has been seen before.
    pub fn find_changes(
        &mut self,
        server: &str,
        tools: &[Arc<ToolSpec>],
        new_tools: NewTools,
    ) -> Arc<ToolChanges> {
        let excludes_new_tools = new_tools == NewTools::Exclude;
        if tools.is_empty() {
            return Arc::default();
        }
        let (known_record, known_changes) = self.seen.remove(server).unwrap_or_default();
        let loaded = self.store.get(NAMESPACE, server);
        // While the store fails, nothing is pinned, and the last known pins apply.
        let may_pin = loaded
            .as_ref()
            .is_ok_and(|record| record.is_none() || !excludes_new_tools);
        let mut record = loaded.unwrap_or(known_record);
        let json = record.as_deref().and_then(|text| parse_record(text).ok());
        let mut pins = BTreeMap::from_iter(
            json.into_iter()
                .flat_map(Raw::iter_items)
                .map(Pin::from_json),
        );
        let (mut changes, pin_count) = (ToolChanges::new(), pins.len());
        for spec in tools {
            match pins.get(&spec.name) {
                Some(pin) if pin.digest == spec.get_digest() => {}
                Some(pin) => {
                    changes.extend([(spec.name.clone(), pin.compare_with(&Pin::from_spec(spec)))]);
                }
                None if may_pin && pins.len() < MAX_PINS => {
                    pins.extend([(spec.name.clone(), Pin::from_spec(spec))]);
                }
                None if excludes_new_tools => {
                    changes.extend([(spec.name.clone(), ToolChange::for_new_tool(spec))]);
                }
                None => {}
            }
        }
        if pins.len() > pin_count {
            let text = serialize_pins(&pins);
            let _ = self
                .store
                .compare_and_swap(NAMESPACE, server, record.as_deref(), text.clone());
            record = Some(text);
        }
        for (name, change) in changes
            .iter()
            .filter(|(name, change)| known_changes.get(*name) != Some(change))
        {
            log!(
                Warn,
                "server {server:?}: {}; to accept that, run `flybridge trust {server}`",
                change.format_summary(name)
            );
        }
        let changes = Arc::new(changes);
        self.seen.insert(server.into(), (record, changes.clone()));
        changes
    }

    /// Returns true if another process has written the pins of a server since they were read.
    pub fn has_changed_records(&self) -> bool {
        let mut servers = self
            .seen
            .iter()
            .filter(|(_, (_, changes))| !changes.is_empty());
        servers.any(|(server, (record, _))| {
            self.store
                .get(NAMESPACE, server)
                .is_ok_and(|current| current != *record)
        })
    }

    /// Forgets what has been read for the servers that are not among `servers`.
    pub fn retain_servers(&mut self, servers: &[&str]) {
        self.seen
            .retain(|server, _| servers.contains(&server.as_str()));
    }

    /// Replaces the pins of `server` with `tools`.
    pub fn replace_pins(&self, server: &str, tools: &[Arc<ToolSpec>]) -> Result<()> {
        let pins = tools
            .iter()
            .map(|spec| (spec.name.clone(), Pin::from_spec(spec)))
            .collect();
        self.store.put(NAMESPACE, server, serialize_pins(&pins))?;
        self.store.flush()
    }
}
