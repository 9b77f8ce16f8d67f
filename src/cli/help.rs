//! The `--help` text.

use crate::config::setting_names::{SETTINGS, Setting};

pub struct CommandHelp {
    pub name: &'static str,
    arguments: &'static str,
    /// The one-line description in the command list.
    summary: &'static str,
    details: &'static str,
    examples: &'static [&'static str],
}

pub const COMMANDS: [CommandHelp; 15] = [
    CommandHelp {
        name: "serve",
        arguments: "",
        summary: "Run the bridge (the default)",
        details: "Reads .env and servers_config.json if they exist.",
        examples: &["flybridge", "flybridge --port 8080 --model qwen3:8b"],
    },
    CommandHelp {
        name: "check",
        arguments: "[--json]",
        summary: "Test the settings, models and servers, and show how to fix each problem",
        details: "Sends one short request to each model.",
        examples: &["flybridge check"],
    },
    CommandHelp {
        name: "add",
        arguments: "NAME (URL [--header 'Name: value']… | [--env NAME=VALUE]… -- COMMAND…)",
        summary: "Test an MCP server, and add it to the config",
        details: "If the server fails, the config is not modified.",
        examples: &[
            "flybridge add time -- uvx mcp-server-time",
            "flybridge add notion https://mcp.notion.com/mcp",
        ],
    },
    CommandHelp {
        name: "remove",
        arguments: "NAME",
        summary: "Remove an MCP server from the config",
        details: "Also deletes and revokes the server's OAuth tokens.",
        examples: &["flybridge remove time"],
    },
    CommandHelp {
        name: "key",
        arguments: "(add NAME [OPTIONS] | list [--json] | remove NAME)",
        summary: "Add, list or remove API keys for other people",
        details: "`add` prints the new secret, and stores only its hash. Its options are:\n  \
            --server NAME            a server whose tools the key gets; repeatable\n  \
            --allow-model NAME       a further model or pattern; repeatable\n  \
            --default-model NAME     an entry of `models` that replaces the default model\n  \
            --read-only              only tools that are declared to read\n  \
            --tokens-per-day N       a budget for each UTC day\n  \
            --requests-per-minute N  a rate limit\n  \
            --expires DATE           the last valid day, such as 2027-06-30\n  \
            --approver KEY           the key that decides approval requests, such as owner",
        examples: &[
            "flybridge key add kid --server files --tokens-per-day 50000 --approver owner",
            "flybridge key list",
        ],
    },
    CommandHelp {
        name: "trust",
        arguments: "NAME",
        summary: "Show how an MCP server's tools have changed, and accept the changes",
        details: "To see the changes without accepting them, run `flybridge check`.",
        examples: &["flybridge trust files"],
    },
    CommandHelp {
        name: "state",
        arguments: "(show | purge) [--key NAME] [--json]",
        summary: "Show the size of each key's stored conversations, or delete them",
        details: "`purge` also deletes open approval requests, activity records and counters.",
        examples: &["flybridge state show", "flybridge state purge --key kid"],
    },
    CommandHelp {
        name: "login",
        arguments: "NAME",
        summary: "Log in to a remote MCP server",
        details: "Over SSH, open the URL in a local browser, and paste the redirect URL.",
        examples: &["flybridge login notion"],
    },
    CommandHelp {
        name: "logout",
        arguments: "NAME",
        summary: "Delete a remote MCP server's tokens",
        details: "You can also revoke the tokens on the server's settings page.",
        examples: &["flybridge logout notion"],
    },
    CommandHelp {
        name: "tools",
        arguments: "[--json]",
        summary: "List the tools",
        details: "A question mark follows each optional argument.",
        examples: &["flybridge tools", "flybridge tools --json | jq '.[].name'"],
    },
    CommandHelp {
        name: "call",
        arguments: "TOOL [JSON] [--json]",
        summary: "Call one tool",
        details: "If JSON is -, the arguments are read from stdin.",
        examples: &[r#"flybridge call get_current_time '{"timezone": "Asia/Tokyo"}'"#],
    },
    CommandHelp {
        name: "chat",
        arguments: "[PROMPT] [--json]",
        summary: "Chat with the model and its tools, as a client would",
        details: "Each line is one message. With PROMPT, sends one request; - reads stdin.",
        examples: &[
            "flybridge chat",
            "flybridge chat 'What time is it in Tokyo?'",
            "flybridge chat 'Sum this up:' - < notes.txt",
        ],
    },
    CommandHelp {
        name: "see",
        arguments: "SOURCE… [QUESTION] [--crop X,Y,W,H] [--page N] [--detail low|high] [--json]",
        summary: "Query a vision model about images or a PDF page",
        details: "SOURCE is a file, a URL or a data URL. --crop takes fractions of the image size.",
        examples: &[
            "flybridge see photo.jpg",
            "flybridge see before.png after.png 'What has changed?'",
            "flybridge see scan.pdf --page 2",
            "flybridge see screen.png 'What is the error?' --crop 0.5,0,0.5,0.5",
        ],
    },
    CommandHelp {
        name: "mcp",
        arguments: "",
        summary: "Serve the tool `see` to an MCP host on stdio",
        details: "Equivalent to vision-mcp. Does not read .env.",
        examples: &["VISION_API_BASE_URL=http://127.0.0.1:11434 vision-mcp"],
    },
    CommandHelp {
        name: "completions",
        arguments: "(bash | zsh | fish)",
        summary: "Print a shell completion script",
        details: "Add the example for your shell to its startup file.",
        examples: &[
            "source <(flybridge completions bash)",
            "source <(flybridge completions zsh)",
            "flybridge completions fish | source",
        ],
    },
];

pub fn format_help(topic: Option<&str>) -> String {
    match topic.and_then(find_command) {
        Some(command) => format_command_help(command),
        None => format_overview(),
    }
}

pub fn format_usage(name: &str) -> String {
    let arguments = find_command(name).map_or("", |command| command.arguments);
    format!("flybridge {name} {arguments}").trim_end().into()
}

fn find_command(name: &str) -> Option<&'static CommandHelp> {
    COMMANDS.iter().find(|command| command.name == name)
}

fn format_overview() -> String {
    let mut text = String::from(
        "flybridge adds MCP tools and vision support to any chat client.\n\n\
         Usage: flybridge [COMMAND] [FLAGS]\n\n\
         Commands (COMMAND --help has examples):\n",
    );
    for CommandHelp { name, summary, .. } in &COMMANDS {
        text += &format!("  {name:<13}{summary}\n");
    }
    text += &format!(
        "\n{}\n\
         --host, --port and --config are short for --api-host, --api-port and --config-file.\n\
         The exit code is 0 on success, 1 on failure and 2 on a usage error.\n",
        format_settings("")
    );
    text
}

fn format_command_help(command: &CommandHelp) -> String {
    let CommandHelp {
        summary, details, ..
    } = command;
    let usage = format_usage(command.name);
    let examples = command.examples.join("\n  ");
    let settings = match command.name {
        "see" | "mcp" => format_settings("VISION_API"),
        _ => "`flybridge --help` lists the settings.\n".into(),
    };
    format!("{summary}.\n{details}\n\nUsage: {usage}\n\nExamples:\n  {examples}\n\n{settings}")
}

fn format_settings(prefix: &str) -> String {
    let mut text = String::from(
        "Settings, from flags (API_PORT is --api-port), the environment or .env, in that order:\n",
    );
    for Setting {
        name,
        default,
        help,
    } in SETTINGS
        .iter()
        .filter(|setting| setting.name.starts_with(prefix))
    {
        text += &format!("  {name:<23}{help}");
        if !default.is_empty() {
            text += &format!(" [{default}]");
        }
        text.push('\n');
    }
    text
}
