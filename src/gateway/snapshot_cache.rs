//! The snapshots of one generation of the servers' tools.
//!
//! Keys with equal scopes share their catalogs, and only a limited number of scopes is cached, so
//! that memory does not grow with the product of keys and tools.

use super::catalogs::{Scopes, ToolPool};
use super::snapshot::Snapshot;
use crate::config::servers::Scope;
use crate::memory::Budget;
use crate::tool::Catalog;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

/// An estimate for one tool in one catalog, with its search index.
const CATALOG_BYTES_PER_TOOL: usize = 2 << 10;

const MAX_CACHED_BYTES: usize = 32 << 20;

pub struct SnapshotCache {
    /// The supervisor generation that `pool` was built from.
    pub generation: u64,
    pub pool: ToolPool,
    pub by_key: HashMap<String, Arc<Snapshot>>,
    /// The oldest first. The owner key's catalogs are not among them.
    scopes: VecDeque<CachedScope>,
}

struct CachedScope {
    scope: Scope,
    catalogs: Vec<Arc<Catalog>>,
    key_names: Vec<String>,
}

impl SnapshotCache {
    pub fn new(generation: u64, pool: ToolPool) -> SnapshotCache {
        SnapshotCache {
            generation,
            pool,
            by_key: HashMap::new(),
            scopes: VecDeque::new(),
        }
    }

    /// Returns the catalog of `scopes`, followed by that of each of `model_scopes` within them.
    pub fn get_catalogs(
        &mut self,
        key_name: &str,
        scopes: Scopes,
        model_scopes: &[&Scope],
    ) -> Vec<Arc<Catalog>> {
        if let Some(cached) = self
            .scopes
            .iter_mut()
            .find(|cached| Some(&cached.scope) == scopes.key)
        {
            cached.key_names.push(key_name.into());
            return cached.catalogs.clone();
        }
        let models = [None]
            .into_iter()
            .chain(model_scopes.iter().copied().map(Some));
        let catalogs =
            Vec::from_iter(models.map(|model| self.pool.build_catalog(Scopes { model, ..scopes })));
        if let Some(scope) = scopes.key {
            self.scopes.push_back(CachedScope {
                scope: scope.clone(),
                catalogs: catalogs.clone(),
                key_names: vec![key_name.into()],
            });
            self.evict_oldest_scopes();
        }
        catalogs
    }

    fn evict_oldest_scopes(&mut self) {
        let max_tool_count =
            MAX_CACHED_BYTES.min(Budget::get_global().get_capacity() / 16) / CATALOG_BYTES_PER_TOOL;
        let count_tools = |cached: &CachedScope| {
            cached
                .catalogs
                .iter()
                .map(|catalog| catalog.entries.len())
                .sum::<usize>()
        };
        while self.scopes.len() > 1
            && self.scopes.iter().map(count_tools).sum::<usize>() > max_tool_count
            && let Some(oldest) = self.scopes.pop_front()
        {
            for name in oldest.key_names {
                self.by_key.remove(&name);
            }
        }
    }
}
