//! Stores the activity record of each request, and pages through the records for `/activity`.
//!
//! This is a stored format, version 1, in the namespace `activity.1`. A record's id begins with a
//! second, and its value has a line for each request that began in that second: the cursor, a
//! space, and the JSON. A cursor is the request's start time in microseconds.

use super::key_labels::get_key_name;
use super::partition::{Namespace, Partition};
use super::state::State;
use crate::codec::json::{Json, Raw};
use crate::object;
use crate::telemetry::activity::{ActivityFile, Detail, Record};
use crate::util::cancel::Cancel;
use crate::util::clock;
use crate::util::error::Result;
use crate::util::sync::lock;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

const NAMESPACE: Namespace = Namespace("activity.1");

/// A page ends early at this size.
const MAX_PAGE_BYTES: usize = 4 << 20;

/// The number of stored records in one read.
const READ_BATCH_SIZE: usize = 16;

const MICROSECONDS_PER_SECOND: u64 = 1_000_000;

/// A request to this route is recorded only if it contains tool calls.
const MCP_ROUTE: &str = "/mcp";

pub struct ActivityLog {
    state: Arc<State>,
    running: Mutex<RunningRequests>,
    file: Option<ActivityFile>,
}

#[derive(Default)]
struct RunningRequests {
    last_cursor: u64,
    by_cursor: BTreeMap<u64, Arc<InFlightRequest>>,
}

struct InFlightRequest {
    id: String,
    /// The key's label.
    key: String,
    route: &'static str,
    record: Arc<Record>,
}

/// A guard that stores its record on drop.
pub struct RecordGuard<'a> {
    log: &'a ActivityLog,
    cursor: u64,
    request: Arc<InFlightRequest>,
    /// What may be written to disk. The full record then stays in memory.
    pub stored_detail: Detail,
}

/// Selects the records that match every field that is set.
#[derive(Default)]
pub struct ActivityQuery {
    /// Restricts the search to the key with this label.
    pub label: Option<String>,
    /// A key's name.
    pub key: Option<String>,
    pub id: Option<String>,
    pub user: Option<String>,
    /// With `outcome`, both apply to the same call.
    pub tool: Option<String>,
    /// A call's outcome, or the request's HTTP status.
    pub outcome: Option<String>,
    /// Unix times in microseconds.
    pub cursors: std::ops::Range<u64>,
    pub limit: usize,
}

/// The newest matching records found so far.
pub struct ActivityPage<'q> {
    query: &'q ActivityQuery,
    pub records: BTreeMap<u64, Json<'static>>,
    bytes: usize,
    /// Once the page is full, the cursor of its oldest record.
    pub next_cursor: Option<u64>,
}

impl ActivityLog {
    pub fn new(state: &Arc<State>, file: Option<&Path>) -> Result<ActivityLog> {
        Ok(ActivityLog {
            state: state.clone(),
            running: Mutex::default(),
            file: file.map(ActivityFile::start_writer).transpose()?,
        })
    }

    pub fn open_record(
        &self,
        id: &str,
        key: &str,
        route: &'static str,
        record: &Arc<Record>,
    ) -> RecordGuard<'_> {
        let request = Arc::new(InFlightRequest {
            id: id.into(),
            key: key.into(),
            route,
            record: record.clone(),
        });
        let now = clock::get_time_since_epoch().as_micros() as u64;
        let mut running = lock(&self.running);
        let cursor = now.max(running.last_cursor + 1);
        running.last_cursor = cursor;
        running.by_cursor.insert(cursor, request.clone());
        RecordGuard {
            log: self,
            cursor,
            request,
            stored_detail: Detail::Full,
        }
    }

    /// Returns the newest records that match `query`. While the store fails, some are missing.
    pub fn find_records<'q>(
        &self,
        query: &'q ActivityQuery,
        cancel: &Cancel,
    ) -> Result<ActivityPage<'q>> {
        let mut page = ActivityPage {
            query,
            records: BTreeMap::new(),
            bytes: 0,
            next_cursor: None,
        };
        let running = lock(&self.running).by_cursor.clone();
        for (cursor, request) in running.into_iter().rev() {
            if query.includes_key(&request.key)
                && page.accepts_cursor(cursor)
                && let Some(json) = request.to_json(Detail::Full)
            {
                page.add_if_matching(cursor, json.as_text());
            }
        }
        let partitions = Partition::list_all(&self.state, query.label.as_deref());
        for partition in partitions
            .iter()
            .filter(|partition| query.includes_key(partition.get_owner()))
        {
            page.search_partition(partition, cancel)?;
        }
        Ok(page)
    }

    /// Waits briefly until all records are written to the file. Call before the process exits.
    pub fn flush(&self) {
        if let Some(file) = &self.file {
            file.flush();
        }
    }
}

fn format_second(cursor: u64) -> String {
    format!("{:014}", cursor / MICROSECONDS_PER_SECOND)
}

impl ActivityPage<'_> {
    fn accepts_cursor(&self, cursor: u64) -> bool {
        self.query.cursors.contains(&cursor)
            && Some(cursor) > self.next_cursor
            && !self.records.contains_key(&cursor)
    }

    fn search_partition(&mut self, partition: &Partition, cancel: &Cancel) -> Result<()> {
        let mut end = Namespace::build_prefix_range(&format_second(self.query.cursors.end)).end;
        loop {
            cancel.check()?;
            let ids = format_second(self.next_cursor.unwrap_or(self.query.cursors.start))..end;
            if ids.is_empty() {
                return Ok(());
            }
            let segments = partition
                .list(NAMESPACE, &ids, READ_BATCH_SIZE)
                .unwrap_or_default();
            let lines = segments
                .iter()
                .flat_map(|segment| segment.value.lines().rev());
            for (cursor, json) in lines.filter_map(|line| line.split_once(' ')) {
                if let Some(cursor) = cursor
                    .parse()
                    .ok()
                    .filter(|cursor| self.accepts_cursor(*cursor))
                {
                    self.add_if_matching(cursor, json);
                }
            }
            match segments.into_iter().next_back() {
                Some(oldest) => end = oldest.path,
                None => return Ok(()),
            }
        }
    }

    fn add_if_matching(&mut self, cursor: u64, json: &str) {
        let Some(record) = self.query.parse_if_matching(json) else {
            return;
        };
        self.bytes += json.len();
        self.records.insert(cursor, Json::from_value(record));
        let mut is_full = self.records.len() >= self.query.limit;
        while self.records.len() > self.query.limit
            || (self.bytes > MAX_PAGE_BYTES && self.records.len() > 1)
        {
            self.bytes -= self
                .records
                .pop_first()
                .map_or(0, |(_, json)| json.as_text().len());
            is_full = true;
        }
        if is_full {
            self.next_cursor = self.records.keys().next().copied();
        }
    }
}

impl ActivityQuery {
    fn includes_key(&self, label: &str) -> bool {
        self.label.as_ref().is_none_or(|own| own == label)
            && self
                .key
                .as_ref()
                .is_none_or(|name| name == get_key_name(label))
    }

    fn parse_if_matching<'j>(&self, json: &'j str) -> Option<Raw<'j>> {
        // Skips the parsing of most records. Unlike `user`, these values are never escaped.
        if ![&self.id, &self.tool, &self.outcome]
            .into_iter()
            .flatten()
            .all(|value| json.contains(value))
        {
            return None;
        }
        let record = Raw::parse(json).ok()?;
        let [id, user, user_name, status, calls] =
            record.get_fields(["id", "user", "user_name", "status", "calls"]);
        let matches = |expected: Option<&str>, actual: Raw| {
            expected.is_none_or(|text| actual.equals_str(text))
        };
        let (tool, outcome) = (
            self.tool.as_deref(),
            self.outcome
                .as_deref()
                .filter(|outcome| *outcome != status.as_text()),
        );
        let is_matching_call =
            |call: Raw| matches(tool, call.get("name")) && matches(outcome, call.get("outcome"));
        let has_call = tool.or(outcome).is_none() || calls.iter_items().any(is_matching_call);
        (has_call
            && matches(self.id.as_deref(), id)
            && [user, user_name]
                .into_iter()
                .any(|name| matches(self.user.as_deref(), name)))
        .then_some(record)
    }
}

impl InFlightRequest {
    fn to_json(&self, detail: Detail) -> Option<Json<'static>> {
        let identity = object! {"id": self.id, "key": get_key_name(&self.key), "door": self.route};
        (self.route != MCP_ROUTE || self.record.has_calls())
            .then(|| self.record.to_json(&identity, detail))
    }
}

impl RecordGuard<'_> {
    fn append_record(&self, partition: &Partition, json: &Json) {
        let (cursor, json) = (self.cursor.to_string(), json.to_single_line());
        let _ = partition.append_line(
            NAMESPACE,
            &format_second(self.cursor),
            &[&cursor, " ", &json],
        );
    }
}

impl Drop for RecordGuard<'_> {
    fn drop(&mut self) {
        let partition = Partition::new(&self.log.state, &self.request.key);
        if self.stored_detail != Detail::Full
            && let Some(json) = self.request.to_json(Detail::Full)
        {
            self.append_record(&partition.to_volatile(), &json);
        }
        if let Some(json) = self.request.to_json(self.stored_detail) {
            if let Some(file) = &self.log.file {
                file.append(&json);
            }
            if self.stored_detail == Detail::Full || !partition.is_volatile() {
                self.append_record(&partition, &json);
            }
        }
        lock(&self.log.running).by_cursor.remove(&self.cursor);
    }
}
