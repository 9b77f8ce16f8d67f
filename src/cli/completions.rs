//! `flybridge completions`: scripts that complete commands, their actions and flags.

use super::help::COMMANDS;
use super::invocation::{Invocation, KEY_OPTIONS, Outcome, SHORT_FLAGS, format_flag};
use super::terminal;
use crate::config::setting_names::SETTINGS;
use crate::util::error::{Error, Result};

const ACTIONS: [(&str, &str); 3] = [
    ("key", "add list remove"),
    ("state", "show purge"),
    ("completions", "bash zsh fish"),
];

#[rustfmt::skip]
const OTHER_FLAGS: [&str; 10] = [
    "--help", "--version", "--json", "--crop", "--detail", "--page", "--key", "--env", "--header",
    "--read-only",
];

pub fn run_completions_command(invocation: &Invocation) -> Result<Outcome> {
    let commands = Vec::from_iter(COMMANDS.iter().map(|command| command.name)).join(" ");
    let options = SHORT_FLAGS
        .iter()
        .chain(&KEY_OPTIONS)
        .map(|(flag, _)| *flag)
        .chain(OTHER_FLAGS)
        .map(String::from);
    let flags =
        Vec::from_iter(options.chain(SETTINGS.iter().map(|setting| format_flag(setting.name))));
    let build_case = |word: &str| {
        let actions = ACTIONS
            .map(|(command, actions)| format!("    2:{command}:*) list='{actions}' ;;\n"))
            .concat();
        format!(
            "  local list=\n  case {word} in\n    *:*:-*) list='{}' ;;\n    1:*) \
             list='{commands}' ;;\n{actions}  esac\n",
            flags.join(" ")
        )
    };
    let script = match invocation.arguments[0].as_str() {
        "bash" => format!(
            "_flybridge() {{\n{}  COMPREPLY=($(compgen -W \"$list\" -- \"$2\"))\n}}\ncomplete -o \
             default -F _flybridge flybridge\n",
            build_case("\"$COMP_CWORD:${COMP_WORDS[1]}:$2\"")
        ),
        "zsh" => format!(
            "_flybridge() {{\n{}  if [[ -n $list ]]; then compadd -- ${{=list}}; else _files; \
             fi\n}}\ncompdef _flybridge flybridge\n",
            build_case("\"$((CURRENT - 1)):$words[2]:$PREFIX\"")
        ),
        "fish" => {
            let actions = ACTIONS.map(|(command, actions)| {
                format!("-f -n '__fish_seen_subcommand_from {command}' -a '{actions}'")
            });
            let flags = flags
                .iter()
                .map(|flag| format!("-l {}", flag.trim_start_matches('-')));
            let rules = [format!("-f -n __fish_use_subcommand -a '{commands}'")]
                .into_iter()
                .chain(actions)
                .chain(flags);
            rules
                .map(|rule| format!("complete -c flybridge {rule}\n"))
                .collect()
        }
        other => {
            return Err(Error::invalid(format!("unknown shell {other:?}"))
                .with_hint("use bash, zsh or fish"));
        }
    };
    terminal::print(&script);
    Ok(Outcome::Success)
}
