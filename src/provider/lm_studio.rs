//! Reads a model's limits from LM Studio's own model list, `/api/v1/models`.

use super::info::ModelInfo;
use crate::codec::json::Raw;

/// The `owned_by` of each entry in its OpenAI-compatible list.
pub const OWNER: &str = "organization_owner";

/// The context length with which it loads a model on demand, unless its user has set another.
const DEFAULT_CONTEXT: usize = 4096;

pub fn apply_model_list(listing: Raw, info: &mut ModelInfo) {
    let is_named = |value: Raw, field| value.get(field).equals_str(&info.name);
    for model in listing.get("models").iter_items() {
        let instances = model.get("loaded_instances");
        let instance = instances
            .iter_items()
            .find(|instance| is_named(*instance, "id"));
        if instance.is_some() || is_named(model, "key") {
            let config = instance.unwrap_or(instances.first()).get("config");
            let loaded_length = config.get("context_length").as_number();
            let limits = [info.context_length, loaded_length].into_iter().flatten();
            info.context_length = limits.min().or(Some(DEFAULT_CONTEXT));
            info.has_vision = model.get("capabilities").get("vision").as_bool();
            info.runs_locally = true;
            return;
        }
    }
}
