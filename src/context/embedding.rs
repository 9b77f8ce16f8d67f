//! Computes the semantic similarity of each tool to a query with an embedding model.
//!
//! Invariant: a missing or slow embedding model delays a request only briefly. Tool selection then
//! falls back to keyword ranking.

use crate::log;
use crate::memory::CacheReservation;
use crate::memory::threads;
use crate::provider::Model;
use crate::tool::{Catalog, CatalogEntry};
use crate::types::context::RequestContext;
use crate::util::cancel::Cancel;
use crate::util::clock::Instant;
use crate::util::error::{Error, Result};
use crate::util::ids::{Digest, compute_sha256};
use crate::util::lru::Lru;
use crate::util::sync::Monitor;
use crate::util::text::truncate;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

/// The timeout for embedding a request's query, and for waiting for the tool embeddings.
const TIMEOUT: Duration = Duration::from_secs(1);

/// The backoff after a failure or a timeout.
const BACKOFF: Duration = Duration::from_secs(30);

const MAX_TEXT_BYTES: usize = 1000;
const BATCH_SIZE: usize = 32;
const MAX_TOOL_VECTORS: usize = 8192;

/// Query vectors are cached because each turn ranks earlier messages again, and the result must be
/// stable.
const MAX_QUERY_VECTORS: usize = 512;

pub struct Embedder {
    /// Any model on the server that hosts the embedding model.
    server: Arc<Model>,
    pub name: String,
    state: Monitor<EmbedderState>,
}

#[derive(Default)]
struct EmbedderState {
    tools: HashMap<Digest, Arc<Vector>>,
    queries: Lru<Digest, Arc<Vector>>,
    is_indexing: bool,
    paused_until: Option<Instant>,
    last_error: Option<Error>,
}

/// A unit vector and its memory reservation.
struct Vector(
    Vec<f32>,
    #[expect(dead_code, reason = "releases the reservation on drop")] CacheReservation,
);

/// The tool vectors of one catalog, for one request.
pub struct Similarities<'a> {
    embedder: &'a Embedder,
    tools: Vec<Arc<Vector>>,
    context: &'a RequestContext,
}

impl Embedder {
    pub fn new(server: Arc<Model>, name: &str) -> Arc<Embedder> {
        Arc::new(Embedder {
            server,
            name: name.into(),
            state: Monitor::default(),
        })
    }

    /// Embeds the catalog's new tools in the background.
    pub fn start_indexing(self: &Arc<Self>, catalog: &Catalog) {
        let mut state = self.state.lock();
        if state.is_indexing || state.is_paused() {
            return;
        }
        let is_new = |entry: &&Arc<CatalogEntry>| !state.tools.contains_key(&entry.digest());
        let missing = catalog
            .entries
            .iter()
            .filter(is_new)
            .map(|entry| (entry.digest(), entry.build_summary()));
        let missing: Vec<_> = missing.collect();
        if missing.is_empty() {
            return;
        }
        if state.tools.len() + missing.len() > MAX_TOOL_VECTORS {
            state.tools.clear();
        }
        let embedder = self.clone();
        let index = move || {
            let result = embedder.index_tools(&missing);
            embedder.state.update(|state| {
                state.is_indexing = false;
                state.record_result(result.err());
            });
        };
        state.is_indexing = threads::spawn("embed", index).is_ok();
    }

    fn index_tools(&self, tools: &[(Digest, String)]) -> Result<()> {
        for batch in tools.chunks(BATCH_SIZE) {
            let texts: Vec<_> = batch.iter().map(|(_, text)| text.as_str()).collect();
            let context = RequestContext::for_command("embed");
            let vectors = self.embed_texts(&texts, &context, &context.cancel)?;
            self.state
                .lock()
                .tools
                .extend(batch.iter().map(|(digest, _)| *digest).zip(vectors));
        }
        log!(
            Info,
            "{} tools can now be found by meaning, with {}",
            tools.len(),
            self.name
        );
        Ok(())
    }

    /// Returns `None` if some tools of `catalog` are not embedded yet.
    pub(super) fn load_similarities<'a>(
        self: &'a Arc<Self>,
        catalog: &Catalog,
        context: &'a RequestContext,
    ) -> Option<Similarities<'a>> {
        self.start_indexing(catalog);
        let timeout = context.cancel.with_timeout(TIMEOUT);
        let tools = self.state.wait_for(&timeout, |state| {
            let vectors = catalog
                .entries
                .iter()
                .map(|entry| state.tools.get(&entry.digest()).cloned());
            let vectors: Option<Vec<_>> = vectors.collect();
            (vectors.is_some() || !state.is_indexing || state.is_paused()).then_some(vectors)
        });
        if tools.is_err() {
            self.state.lock().paused_until = Some(Instant::now() + BACKOFF);
        }
        Some(Similarities {
            embedder: self,
            tools: tools.ok()??,
            context,
        })
    }

    fn embed_texts(
        &self,
        texts: &[&str],
        context: &RequestContext,
        cancel: &Cancel,
    ) -> Result<Vec<Arc<Vector>>> {
        let texts: Vec<_> = texts
            .iter()
            .map(|text| truncate(text, MAX_TEXT_BYTES))
            .collect();
        let mut vectors = Vec::new();
        for mut components in self
            .server
            .embed_texts(&self.name, &texts, context, cancel)?
        {
            let norm = dot_product(&components, &components)
                .sqrt()
                .max(f32::EPSILON);
            for component in &mut components {
                *component /= norm;
            }
            let memory = CacheReservation::try_reserve(size_of_val(&*components));
            let memory =
                memory.ok_or_else(|| Error::overloaded("out of memory for embedding vectors"))?;
            vectors.push(Arc::new(Vector(components, memory)));
        }
        Ok(vectors)
    }
}

impl EmbedderState {
    fn is_paused(&self) -> bool {
        self.paused_until
            .is_some_and(|until| Instant::now() < until)
    }

    fn record_result(&mut self, error: Option<Error>) {
        self.paused_until = error.as_ref().map(|_| Instant::now() + BACKOFF);
        if let Some(error) = error.as_ref().filter(|_| error != self.last_error) {
            log!(
                Warn,
                "EMBEDDING_MODEL failed, falling back to keyword search for tools: {error}"
            );
        }
        self.last_error = error;
    }
}

impl Similarities<'_> {
    /// Returns the cosine similarity of each tool to `query`, or `None` if `query` is not cached.
    pub fn get_cached_scores(&self, query: &str) -> Option<Vec<f32>> {
        let digest = self.hash_query(query);
        let vector = self.embedder.state.lock().queries.peek(&digest)?.clone();
        Some(
            self.tools
                .iter()
                .map(|tool| dot_product(&tool.0, &vector.0))
                .collect(),
        )
    }

    /// Embeds `query` and caches the vector for `get_cached_scores`.
    pub fn embed_query(&self, query: &str) {
        let Similarities {
            embedder, context, ..
        } = self;
        if query.trim().is_empty()
            || self.get_cached_scores(query).is_some()
            || embedder.state.lock().is_paused()
        {
            return;
        }
        let result = embedder.embed_texts(&[query], context, &context.cancel.with_timeout(TIMEOUT));
        let mut state = embedder.state.lock();
        match result {
            Ok(vectors) => {
                state.queries.truncate(MAX_QUERY_VECTORS - 1);
                for vector in vectors {
                    let bytes = size_of_val(&*vector.0);
                    state
                        .queries
                        .insert(self.hash_query(query), vector, bytes, None);
                }
            }
            // Only an outage starts the backoff, because the backoff affects all callers.
            Err(error) if error.is_outage() => state.record_result(Some(error)),
            Err(_) => {}
        }
    }

    fn hash_query(&self, query: &str) -> Digest {
        compute_sha256(format!("{} {query}", self.context.caller.key_id).as_bytes())
    }
}

fn dot_product(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
