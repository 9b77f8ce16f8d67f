//! The back end that several bridges share: a Valkey or Redis server. `valkey.lua` has the format.

use super::backend::{
    Batch, EVICTION_BATCH_SIZE, FORMAT_VERSION, Operation, RECORD_OVERHEAD_BYTES, Record,
    StateStore, build_store_error, check_format_version,
};
use crate::util::error::{Error, Result};
use crate::util::sync::lock;
use redis::{
    Client, Connection, ConnectionLike, FromRedisValue, RedisResult, Script, ScriptInvocation,
};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_IDLE_CONNECTIONS: usize = 16;

pub struct ValkeyStore {
    client: Client,
    script: Script,
    idle_connections: Mutex<Vec<Connection>>,
}

impl ValkeyStore {
    pub fn new(url: &str) -> Result<ValkeyStore> {
        Ok(ValkeyStore {
            client: Client::open(url)
                .map_err(|error| Error::invalid(format!("STATE_URL: {error}")))?,
            script: Script::new(include_str!("valkey.lua")),
            idle_connections: Mutex::default(),
        })
    }

    pub fn get_address(&self) -> String {
        self.client.get_connection_info().addr().to_string()
    }

    fn build_invocation(&self, operation: &str, now: u64) -> ScriptInvocation<'_> {
        let mut invocation = self.script.prepare_invoke();
        invocation.arg((operation, FORMAT_VERSION, RECORD_OVERHEAD_BYTES, now));
        invocation
    }

    /// Nothing is sent twice, since a lost reply to `compare_and_swap` does not mean that it
    /// failed.
    fn invoke_script<T: FromRedisValue>(&self, invocation: &ScriptInvocation) -> Result<T> {
        let result = self.acquire_connection().and_then(|mut connection| {
            let value = invocation.invoke(&mut connection)?;
            let mut idle_connections = lock(&self.idle_connections);
            if idle_connections.len() < MAX_IDLE_CONNECTIONS {
                idle_connections.push(connection);
            }
            Ok(value)
        });
        result.or_else(|error| {
            let address = &self.get_address();
            if error.code() == Some("FORMAT") {
                let version = error
                    .detail()
                    .and_then(|detail| detail.split(' ').next()?.parse().ok());
                check_format_version(address, version.unwrap_or(i64::MAX))?;
            }
            Err(build_store_error(address, error))
        })
    }

    fn acquire_connection(&self) -> RedisResult<Connection> {
        let idle_connection = lock(&self.idle_connections).pop();
        if let Some(mut connection) = idle_connection {
            if connection.check_connection() {
                return Ok(connection);
            }
            // The server has restarted, or has closed idle connections.
            lock(&self.idle_connections).clear();
        }
        let connection = self.client.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        Ok(connection)
    }
}

impl StateStore for ValkeyStore {
    fn list(
        &self,
        owner: &str,
        paths: &Range<String>,
        limit: usize,
        now: u64,
    ) -> Result<Vec<Record>> {
        let arguments = (
            owner,
            &paths.start,
            &paths.end,
            limit.min(i32::MAX as usize),
        );
        let rows: Vec<(String, String, u64)> =
            self.invoke_script(self.build_invocation("list", now).arg(arguments))?;
        let records = rows.into_iter().map(|(path, value, expires_at)| Record {
            path,
            value,
            expires_at,
        });
        Ok(records.collect())
    }

    fn write(&self, batch: &Batch, now: u64) -> Result<()> {
        let mut invocation = self.build_invocation("write", now);
        for ((owner, path), write) in batch {
            match &write.operation {
                Operation::Put(value) => invocation.arg(("put", owner, path, value)),
                Operation::Increment(amount) => invocation.arg(("increment", owner, path, amount)),
                Operation::Touch => invocation.arg(("touch", owner, path, "")),
            }
            .arg(write.expires_at);
        }
        self.invoke_script(&invocation)
    }

    fn compare_and_swap(
        &self,
        owner: &str,
        expected: Option<&str>,
        record: &Record,
        now: u64,
    ) -> Result<bool> {
        let arguments = (
            owner,
            &record.path,
            &record.value,
            record.expires_at,
            expected,
        );
        self.invoke_script(
            self.build_invocation("compare_and_swap", now)
                .arg(arguments),
        )
    }

    fn list_usage(&self) -> Result<Vec<(String, usize)>> {
        let usage: BTreeMap<String, usize> =
            self.invoke_script(&self.build_invocation("list_usage", 0))?;
        Ok(usage.into_iter().collect())
    }

    fn evict(&self, owner: &str, min_bytes: usize, now: u64) -> Result<usize> {
        self.invoke_script(self.build_invocation("evict", now).arg((
            owner,
            min_bytes,
            EVICTION_BATCH_SIZE,
        )))
    }

    fn is_remote(&self) -> bool {
        true
    }
}
