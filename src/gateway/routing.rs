//! Resolves model names to routes, and lists the model names for clients.
//!
//! Invariant: the name of an installed model never routes to another model, unless configured.

use super::local_models::LocalModels;
use crate::config::servers::{NamedKey, glob};
use crate::context::route::Route;
use crate::protocol::ollama::is_same_model;
use crate::provider::{InstalledModel, Model};
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result};
use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

const NO_TOOLS_SUFFIX: &str = "-no-tools";

/// The maximum cache age for unknown names and listings, because a model may have just been pulled.
const SHORT_CACHE_TTL: Duration = Duration::from_millis(500);

/// The maximum cache age for a configured name, which a newly installed model rarely shadows.
const LONG_CACHE_TTL: Duration = Duration::from_secs(60);

pub struct ModelRouter {
    /// The default route, followed by the entries of `models`, including patterns.
    configured: Vec<Route>,
    /// The API key whose permissions apply, or `None` for the owner key.
    key: Option<Arc<NamedKey>>,
    no_tools: Route,
    local: Arc<LocalModels>,
    /// True if named models exist, so that a mistyped name cannot expose more tools than intended.
    rejects_unknown: bool,
}

/// An entry in the model list for clients.
pub struct ListedModel<'a> {
    pub route: Cow<'a, Route>,
    /// Set for a model that is installed on the local server.
    pub installed: Option<InstalledModel>,
}

impl ModelRouter {
    pub(super) fn new(
        default: Route,
        named: Vec<Route>,
        local: Arc<LocalModels>,
        key: Option<Arc<NamedKey>>,
    ) -> ModelRouter {
        let refuses_unknown = !named.is_empty();
        let mut configured = vec![default];
        for route in named {
            // An entry may redefine the default name.
            match configured
                .iter_mut()
                .find(|existing| existing.name == route.name)
            {
                Some(existing) => *existing = route,
                None => configured.push(route),
            }
        }
        let replacement = key.as_ref().and_then(|key| key.default_model.as_ref());
        if let Some(route) =
            replacement.and_then(|name| configured.iter().find(|route| route.name == *name))
        {
            configured[0] = Route {
                name: configured[0].name.clone(),
                ..route.clone()
            };
        }
        let mut no_tools = configured[0].without_tools();
        no_tools.name = format!(
            "{}{NO_TOOLS_SUFFIX}",
            no_tools.name.trim_end_matches(":latest")
        );
        ModelRouter {
            configured,
            key,
            no_tools,
            local,
            rejects_unknown: refuses_unknown,
        }
    }

    pub fn get_default_route(&self) -> &Route {
        &self.configured[0]
    }

    /// Returns the default route, followed by the entries of `models` that the key may use.
    pub fn configured(&self) -> impl Iterator<Item = &Route> {
        self.configured
            .iter()
            .filter(|route| self.allows_model(&route.name))
    }

    /// Returns true if the key may use the model `name`.
    fn allows_model(&self, name: &str) -> bool {
        let is_default = name == self.get_default_route().name || name == self.no_tools.name;
        is_default
            || self.key.as_ref().is_none_or(|key| {
                key.default_model.as_deref() == Some(name) || key.allows_model(name)
            })
    }

    /// Returns the route for an embeddings request, or `None` if `name` is not configured and is
    /// passed to the upstream unchanged.
    pub fn find_for_embeddings(&self, name: &str) -> Result<Option<&Route>> {
        let configured_route = self.find_configured_route(name);
        if !self.allows_model(configured_route.map_or(name, |route| &route.name)) {
            return Err(self.build_unknown_model_error(name));
        }
        Ok(configured_route)
    }

    /// Returns the configured route named `name`, ignoring patterns.
    fn find_configured_route(&self, name: &str) -> Option<&Route> {
        let named_routes = || {
            self.configured
                .iter()
                .chain([&self.no_tools])
                .filter(|route| !is_pattern(route))
        };
        let exact = named_routes().find(|route| route.name == name);
        exact.or_else(|| named_routes().find(|route| is_same_model(&route.name, name)))
    }

    /// Resolves `name`. A model that the key may not use is reported as not found.
    pub fn resolve_route(&self, name: &str, cancel: &Cancel) -> Result<Cow<'_, Route>> {
        let route = self.resolve_unrestricted_route(name, cancel)?;
        if self.allows_model(&route.name) || (is_pattern(&route) && self.allows_model(name)) {
            Ok(route)
        } else {
            Err(self.build_unknown_model_error(name))
        }
    }

    /// Resolves `name` without checking permissions. An unknown name selects the default model,
    /// because many clients hard-code one.
    fn resolve_unrestricted_route(&self, name: &str, cancel: &Cancel) -> Result<Cow<'_, Route>> {
        if let Some(route) = self.find_configured_route(name) {
            if route.has_explicit_model {
                return Ok(Cow::Borrowed(route));
            }
            return Ok(match self.local.find_model(name, LONG_CACHE_TTL, cancel) {
                Ok(Some(model)) => Cow::Owned(Route {
                    model: Ok(model),
                    ..route.clone()
                }),
                // Fails early, because the chat request would wait for the same error.
                Err(error) if self.local.is_server_down() && route.fallback.is_empty() => {
                    return Err(error);
                }
                _ => Cow::Borrowed(route),
            });
        }
        let installed = self.local.find_model(name, SHORT_CACHE_TTL, cancel);
        if let Ok(Some(model)) = installed {
            return Ok(Cow::Owned(self.build_local_route(name, model)));
        }
        match self.find_pattern(name) {
            // The route's server may be available while the default server is down.
            Some(route) if route.has_explicit_model || !route.fallback.is_empty() => {
                Ok(Cow::Borrowed(route))
            }
            Some(route) => installed.map(|_| Cow::Borrowed(route)),
            None if self.rejects_unknown => Err(self.build_unknown_model_error(name)),
            None => installed.map(|_| Cow::Borrowed(self.get_default_route())),
        }
    }

    /// Like `resolve_route`, but resolves a configured name even while its server is down.
    pub fn resolve_route_for_metadata(
        &self,
        name: &str,
        cancel: &Cancel,
    ) -> Result<Cow<'_, Route>> {
        let configured_route = self
            .find_configured_route(name)
            .filter(|route| self.allows_model(&route.name));
        self.resolve_route(name, cancel)
            .or_else(|error| configured_route.map(Cow::Borrowed).ok_or(error))
    }

    /// Returns the model of `route`, followed by the `fallback` models that the key may use.
    pub fn list_candidate_models(&self, route: &Route, cancel: &Cancel) -> Vec<Result<Arc<Model>>> {
        let fallbacks = route
            .fallback
            .iter()
            .filter_map(|name| self.resolve_route_for_metadata(name, cancel).ok());
        [route.model.clone()]
            .into_iter()
            .chain(fallbacks.map(|fallback| fallback.model.clone()))
            .collect()
    }

    /// Queries the local server for its models, and for the capabilities of each new Ollama model.
    /// llama-server's router would load each model that it is asked about.
    pub fn refresh_local_models(&self, cancel: &Cancel) {
        for local in self
            .local
            .list_models(SHORT_CACHE_TTL, cancel)
            .unwrap_or_default()
            .iter()
        {
            if !local.installed.tag.as_raw().is_null()
                && !matches!(local.model.get_cached_info(), Some(Ok(_)))
                && !cancel.is_cancelled()
            {
                drop(local.model.get_info(cancel));
            }
        }
    }

    /// Returns the model list as of the last `refresh_local_models`.
    pub fn list_models(&self) -> Vec<ListedModel<'_>> {
        let to_list_entry = |route| ListedModel {
            route: Cow::Borrowed(route),
            installed: None,
        };
        let mut listed: Vec<_> = self
            .configured()
            .filter(|route| !is_pattern(route))
            .map(to_list_entry)
            .collect();
        for local in self.local.get_cached_models().iter() {
            let name = &local.installed.name;
            let is_blocked = local.model.get_settings().offline && local.installed.is_cloud_model();
            if local.model.supports_chat()
                && !is_blocked
                && self.find_configured_route(name).is_none()
                && self.allows_model(name)
            {
                listed.push(ListedModel {
                    route: Cow::Owned(self.build_local_route(name, local.model.clone())),
                    installed: Some(local.installed.clone()),
                });
            }
        }
        if !listed
            .iter()
            .any(|other| other.route.name == self.no_tools.name)
        {
            listed.push(to_list_entry(&self.no_tools));
        }
        listed
    }

    /// Builds the route for an installed model, with the tools of a pattern that matches `name`, or
    /// else those of the default route.
    fn build_local_route(&self, name: &str, model: Arc<Model>) -> Route {
        let rules = match self.find_pattern(name) {
            Some(pattern) => pattern.clone(),
            None => Route {
                system_prompt: String::new(),
                ..self.get_default_route().clone()
            },
        };
        Route {
            name: name.trim_end_matches(":latest").into(),
            model: Ok(model),
            ..rules
        }
    }

    fn find_pattern(&self, name: &str) -> Option<&Route> {
        let name = name.to_lowercase();
        let mut patterns = self.configured.iter().filter(|route| is_pattern(route));
        patterns.find(|route| {
            let pattern = route.name.to_lowercase();
            glob::matches(&pattern, &name)
                || glob::matches(&pattern, name.trim_end_matches(":latest"))
        })
    }

    fn build_unknown_model_error(&self, name: &str) -> Error {
        let names: Vec<_> = self
            .list_models()
            .iter()
            .map(|listed| listed.get_name().to_string())
            .collect();
        Error::new(ErrorKind::ModelNotFound, format!("unknown model {name:?}"))
            .with_hint(format!("available models: {}", names.join(", ")))
    }
}

impl ListedModel<'_> {
    pub fn get_name(&self) -> &str {
        self.installed
            .as_ref()
            .map_or(&self.route.name, |installed| &installed.name)
    }
}

fn is_pattern(route: &Route) -> bool {
    route.name.contains('*')
}
