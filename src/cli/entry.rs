//! Dispatches the command line to a command, and maps its outcome to an exit code.

use super::invocation::{Invocation, Outcome};
use super::{help, terminal};
use crate::os::reaper;
use crate::telemetry::log;
use crate::util::error::{Error, Result};
use std::ops::RangeInclusive;
use std::process::ExitCode;

const EXIT_FAILURE: u8 = 1;
const EXIT_USAGE: u8 = 2;

type CommandHandler = fn(&Invocation) -> Result<Outcome>;

struct Command {
    name: &'static str,
    run: CommandHandler,
    argument_count: RangeInclusive<usize>,
}

const COMMANDS: &[Command] = &[
    define_command("mcp", super::mcp::run_mcp_command, 0..=0),
    define_command("see", super::see::run_see_command, 1..=usize::MAX),
    define_command("serve", super::serve::run_serve_command, 0..=0),
    define_command("check", super::check::run_check_command, 0..=0),
    define_command("tools", super::tools::run_tools_command, 0..=0),
    define_command("call", super::call::run_call_command, 1..=2),
    define_command("add", super::edit::run_add_command, 2..=usize::MAX),
    define_command("remove", super::edit::run_remove_command, 1..=1),
    define_command("login", super::login::run_login_command, 1..=1),
    define_command("logout", super::login::run_logout_command, 1..=1),
    define_command("key", super::keys::run_key_command, 1..=2),
    define_command(
        "completions",
        super::completions::run_completions_command,
        1..=1,
    ),
    define_command("trust", super::trust::run_trust_command, 1..=1),
    define_command("state", super::state::run_state_command, 1..=1),
    define_command("chat", super::chat::run_chat_command, 0..=usize::MAX),
];

const fn define_command(
    name: &'static str,
    run: CommandHandler,
    argument_count: RangeInclusive<usize>,
) -> Command {
    Command {
        name,
        run,
        argument_count,
    }
}

pub fn run_flybridge() -> ExitCode {
    run_cli(None, select_command)
}

/// References only the `mcp` command, so that the linker omits the others from this binary.
pub fn run_vision_mcp() -> ExitCode {
    run_cli(Some("mcp"), |invocation| {
        if !invocation.arguments.is_empty() {
            return Err(Error::invalid("vision-mcp takes no arguments"));
        }
        Ok(super::mcp::run_mcp_command)
    })
}

fn run_cli(
    only_command: Option<&str>,
    select_handler: fn(&mut Invocation) -> Result<CommandHandler>,
) -> ExitCode {
    reaper::run_if_requested();
    let mut invocation = match Invocation::parse(std::env::args_os().skip(1).collect()) {
        Ok(invocation) => invocation,
        Err(error) => return report_usage_error(error),
    };
    if invocation.is_help_requested {
        let topic = invocation
            .arguments
            .iter()
            .find(|argument| *argument != "help");
        terminal::print(&help::format_help(
            only_command.or(topic.map(String::as_str)),
        ));
        return ExitCode::SUCCESS;
    }
    if invocation.is_version_requested {
        terminal::print(&format!("flybridge {}\n", crate::VERSION));
        return ExitCode::SUCCESS;
    }
    let run = match select_handler(&mut invocation) {
        Ok(run) => run,
        Err(error) => return report_usage_error(error),
    };
    let result = run(&invocation);
    log::flush();
    match result {
        Ok(Outcome::Success) => ExitCode::SUCCESS,
        Ok(Outcome::Failure) => EXIT_FAILURE.into(),
        Err(error) => {
            terminal::print_error(&error);
            EXIT_FAILURE.into()
        }
    }
}

/// Removes the command name from `invocation.arguments`, and returns its handler.
fn select_command(invocation: &mut Invocation) -> Result<CommandHandler> {
    let arguments = &mut invocation.arguments;
    let name = if arguments.is_empty() {
        "serve".into()
    } else {
        arguments.remove(0)
    };
    let Some(command) = COMMANDS.iter().find(|command| command.name == name) else {
        return Err(Error::invalid(format!("unknown command {name:?}")));
    };
    if invocation.key.is_some() && name != "state" {
        return Err(Error::invalid("--key applies only to `state`")
            .with_hint("to set the API key, use --api-key"));
    }
    if !invocation.key_fields.is_empty()
        && (name != "key" || arguments.first().is_none_or(|action| action != "add"))
    {
        return Err(Error::invalid(
            "an option of `key add` is given to another command",
        ));
    }
    if !command.argument_count.contains(&arguments.len()) {
        return Err(Error::invalid(format!(
            "usage: {}",
            help::format_usage(&name)
        )));
    }
    Ok(command.run)
}

fn report_usage_error(error: Error) -> ExitCode {
    terminal::print_error(&error.with_hint("see --help"));
    EXIT_USAGE.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn help_lists_every_command() {
        assert_eq!(COMMANDS.len(), help::COMMANDS.len());
        for command in COMMANDS {
            assert!(help::COMMANDS.iter().any(|help| help.name == command.name));
        }
    }
}
