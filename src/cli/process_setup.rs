//! Process-wide initialization that each command runs after loading its variables.

use crate::config::settings;
use crate::config::vars::Vars;
use crate::memory::Budget;
use crate::os::{allocator, memory_limit, privacy};
use crate::sandbox;
use crate::util::error::Result;

/// Must be called before any other thread starts.
pub fn set_up_process(vars: &Vars) -> Result<()> {
    vars.register_secrets();
    privacy::protect_process_secrets();
    sandbox::configure(settings::parse_sandbox_mode(vars)?, None);
    allocator::limit_system_allocator();
    memory_limit::set_stack_size();
    Budget::get_global().set_limit(memory_limit::detect_limit(settings::parse_memory_limit(
        vars,
    )?));
    Ok(())
}
