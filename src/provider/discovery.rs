//! Caches [probe](super::probe) results, with a TTL that depends on the server and the result.

use super::endpoint::{Endpoint, QUERY_TIMEOUT};
use super::info::ModelInfo;
use super::probe::{CapabilityCache, Probe};
use crate::util::cancel::Cancel;
use crate::util::clock::Instant;
use crate::util::error::{ErrorKind, Result};
use crate::util::sync::lock;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Short, because local models can be pulled or removed at run time.
const LOCAL_TTL: Duration = Duration::from_secs(60);
const HOSTED_TTL: Duration = Duration::from_secs(3600);

/// The TTL of a probe result that had a transient error.
const INCOMPLETE_PROBE_TTL: Duration = Duration::from_millis(500);

/// Every chat request looks up the vision model, so a negative result is cached too.
const NO_VISION_MODEL_TTL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct DiscoveryCache {
    latest: Mutex<Option<ProbeResult>>,
    capabilities: CapabilityCache,
}

struct ProbeResult {
    info: Result<Arc<ModelInfo>>,
    expires: Instant,
}

impl DiscoveryCache {
    pub fn get(&self, endpoint: &Endpoint, cancel: &Cancel) -> Result<Arc<ModelInfo>> {
        if let Some(cached) = &mut *lock(&self.latest) {
            if Instant::now() < cached.expires {
                return cached.info.clone();
            }
            // This request probes again, while concurrent requests use the stale result.
            if cached.info.is_ok() {
                cached.expires = Instant::now() + QUERY_TIMEOUT;
            }
        }
        self.refresh_info(endpoint, cancel)
    }

    /// Returns the cached result, even if expired, without querying the server.
    pub fn peek(&self) -> Option<Result<Arc<ModelInfo>>> {
        lock(&self.latest)
            .as_ref()
            .map(|cached| cached.info.clone())
    }

    pub fn refresh_info(&self, endpoint: &Endpoint, cancel: &Cancel) -> Result<Arc<ModelInfo>> {
        let previous = self.peek().and_then(Result::ok);
        let mut probe = Probe::new(endpoint, &self.capabilities, previous.as_deref(), cancel);
        let probed = probe
            .detect_model()
            .map(Arc::new)
            .map_err(|error| endpoint.add_hint(error));
        let is_incomplete = probe.is_incomplete();
        cancel.check()?;

        let info = match previous {
            // A busy Ollama must not be misdetected as another server kind: its OpenAI route
            // silently truncates long prompts.
            Some(previous) if is_incomplete => Ok(previous),
            _ => probed,
        };
        let ttl = match &info {
            Ok(_) if is_incomplete => INCOMPLETE_PROBE_TTL,
            Ok(info) if info.server_kind.is_local() || info.runs_locally => LOCAL_TTL,
            Ok(_) => HOSTED_TTL,
            Err(error) if error.kind == ErrorKind::NoVisionModel => NO_VISION_MODEL_TTL,
            Err(_) => Duration::ZERO,
        };
        *lock(&self.latest) = Some(ProbeResult {
            info: info.clone(),
            expires: Instant::now() + ttl,
        });
        info
    }
}
