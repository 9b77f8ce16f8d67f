//! The models installed on the default model's server, if that server is local.

use crate::protocol::ollama::is_same_model;
use crate::provider::{InstalledModel, Model};
use crate::util::cancel::Cancel;
use crate::util::clock::Instant;
use crate::util::error::{ErrorKind, Result};
use crate::util::sync::lock;
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Clone)]
pub struct LocalModel {
    pub installed: InstalledModel,
    pub model: Arc<Model>,
}

pub struct LocalModels {
    default_model: Arc<Model>,
    cache: Mutex<Option<(Instant, Arc<[LocalModel]>)>>,
}

impl LocalModels {
    pub fn new(default_model: Arc<Model>) -> LocalModels {
        LocalModels {
            default_model,
            cache: Mutex::default(),
        }
    }

    pub fn has_default_model(&self, model: &Arc<Model>) -> bool {
        Arc::ptr_eq(&self.default_model, model)
    }

    pub fn is_server_down(&self) -> bool {
        matches!(self.default_model.get_cached_info(), Some(Err(_)))
    }

    /// Returns the cached list without querying the server.
    pub fn get_cached_models(&self) -> Arc<[LocalModel]> {
        lock(&self.cache)
            .as_ref()
            .map_or_default(|(_, list)| list.clone())
    }

    /// Returns the smallest Ollama embedding model, unless it exceeds `MAX_BYTES` and could evict
    /// the chat model from memory.
    pub fn find_small_embedding_model(&self) -> Option<String> {
        const MAX_BYTES: u64 = 1 << 30;
        let cached = self.get_cached_models();
        let embedders = cached
            .iter()
            .filter(|local| !local.model.supports_chat() && !local.installed.tag.as_raw().is_null())
            .filter(|local| !local.installed.is_cloud_model());
        let sized = embedders.map(|local| {
            (
                local
                    .installed
                    .tag
                    .as_raw()
                    .get("size")
                    .as_number()
                    .unwrap_or(0),
                &local.installed.name,
            )
        });
        sized
            .min()
            .filter(|(bytes, _)| *bytes <= MAX_BYTES)
            .map(|(_, name)| name.clone())
    }

    pub fn find_model(
        &self,
        name: &str,
        max_age: Duration,
        cancel: &Cancel,
    ) -> Result<Option<Arc<Model>>> {
        let list = self.list_models(max_age, cancel)?;
        let found = list
            .iter()
            .find(|local| is_same_model(&local.installed.name, name));
        Ok(found.map(|local| local.model.clone()))
    }

    /// Queries the server if the cached list is older than `max_age`. On failure, returns the
    /// cached list, if any.
    pub fn list_models(&self, max_age: Duration, cancel: &Cancel) -> Result<Arc<[LocalModel]>> {
        let mut has_list = false;
        if let Some((listed_at, list)) = &mut *lock(&self.cache) {
            if listed_at.elapsed() < max_age {
                return Ok(list.clone());
            }
            // Concurrent requests use the stale list during the refresh.
            *listed_at = Instant::now();
            has_list = true;
        }
        match self.fetch_models(cancel) {
            Ok(list) => {
                *lock(&self.cache) = Some((Instant::now(), list.clone()));
                Ok(list)
            }
            Err(_) if has_list => Ok(self.get_cached_models()),
            Err(error) => Err(error),
        }
    }

    fn fetch_models(&self, cancel: &Cancel) -> Result<Arc<[LocalModel]>> {
        let info = match self.default_model.get_info(cancel) {
            Ok(info) => Some(info),
            // The default model is not installed in Ollama, but other models may be.
            Err(error) if error.kind == ErrorKind::ModelNotFound => None,
            Err(error) => return Err(error),
        };
        let cached = self.get_cached_models();
        let mut list = Vec::new();
        for installed in self
            .default_model
            .list_installed_models(info.as_deref(), cancel)?
        {
            let is_default = self
                .default_model
                .get_settings()
                .name
                .as_ref()
                .is_some_and(|name| is_same_model(name, &installed.name));
            let model = match cached.iter().find(|local| local.installed == installed) {
                _ if is_default => self.default_model.clone(),
                Some(unchanged) => unchanged.model.clone(),
                None => Arc::new(self.default_model.for_model(&installed.name)),
            };
            list.push(LocalModel { installed, model });
        }
        Ok(list.into())
    }
}
