//! Infers the kind of a tool that has no annotations, from its name, parameters and description.
//!
//! Invariant: it fails closed. One word that implies an effect outweighs any that imply a read, and
//! a tool without evidence of either is not a read.

use super::kind::Kind;
use crate::codec::json::Raw;
use crate::util::text::split_words;

/// Verbs that overwrite, delete, run code or cannot be undone.
#[rustfmt::skip]
const DESTRUCTIVE_VERBS: &[&str] = &[
    "abort", "apply", "ban", "buy", "cancel", "charge", "clean", "clear", "click", "del", "delete",
    "deploy", "destroy", "disable", "disarm", "discard", "drag", "drop", "edit", "encrypt", "erase",
    "flush", "forget", "grant", "install", "kill", "manage", "merge", "modify", "move", "mv",
    "overwrite", "patch", "pay", "populate", "press", "protect", "prune", "publish", "purchase",
    "purge", "push", "put", "reboot", "refund", "remove", "rename", "replace", "reset", "restart",
    "restore", "revert", "revoke", "rm", "rmdir", "rollback", "rotate", "sell", "send", "shutdown",
    "stop", "submit", "terminate", "trash", "trim", "truncate", "uninstall", "unlink", "unlock",
    "unprotect", "update", "upload", "upsert", "wipe", "withdraw", "write",
];

/// Words that show that a tool runs commands or code.
#[rustfmt::skip]
const EXECUTION_VERBS: &[&str] = &[
    "bash", "eval", "evaluate", "exec", "execute", "powershell", "repl", "shell", "spawn", "ssh",
    "sudo",
];

/// Destructive as verbs, but also nouns in the name of a read, such as `get_order` or `list_runs`.
#[rustfmt::skip]
const DESTRUCTIVE_NOUNS: &[&str] = &[
    "book", "call", "change", "close", "email", "format", "forward", "invoke", "order", "post",
    "reply", "run", "set", "trade", "transfer", "tweet",
];

#[rustfmt::skip]
const ADDITIVE_VERBS: &[&str] = &[
    "add", "append", "approve", "archive", "assign", "attach", "clone", "copy", "create",
    "download", "enable", "export", "fill", "import", "insert", "mark", "register", "save",
    "subscribe", "switch", "toggle",
];

/// Words after which a name lists a second action, or turns `check` into one.
const CONJUNCTIONS: [&str; 3] = ["and", "or", "then"];
const PARTICLES: [&str; 3] = ["in", "off", "out"];

#[rustfmt::skip]
const READ_VERBS: &[&str] = &[
    "analyze", "calculate", "check", "compare", "compute", "count", "describe", "explain", "fetch",
    "find", "geocode", "get", "getter", "inspect", "list", "lookup", "read", "recommend",
    "retrieve", "search", "searcher", "show", "suggest", "summarize", "validate", "view",
];

/// Nouns that make a name without any verb a read, such as `git_log`.
#[rustfmt::skip]
const READ_NOUNS: &[&str] = &[
    "details", "diff", "history", "info", "log", "logs", "random", "stats", "status",
];

/// `convert` reads only if it converts one of these, and `generate` only if it draws one.
#[rustfmt::skip]
const VALUE_NOUNS: &[&str] = &[
    "chart", "currency", "date", "diagram", "map", "temperature", "time", "timezone", "unit",
    "units",
];

/// Parameters that take a command, code or SQL.
#[rustfmt::skip]
const CODE_PARAMETERS: &[&str] = &[
    "cmd", "command", "commands", "javascript", "script", "sql", "statement",
];

/// With one of these words in its name, a tool's `query` or `code` parameter is a program.
#[rustfmt::skip]
const INTERPRETER_NOUNS: &[&str] = &[
    "cypher", "database", "db", "graphql", "javascript", "js", "mysql", "postgres", "python", "run",
    "sql", "sqlite",
];

/// Starts of Chinese descriptions: get, query, search and list.
const CHINESE_READ_VERBS: [&str; 4] = ["获取", "查询", "搜索", "列出"];

/// What a tool's definition shows about its effects.
pub struct Evidence {
    name_words: Vec<String>,
    /// The first word of the description, without the `s` of the third person.
    description_verb: String,
    /// True if the description begins with the name's first word, which is then no namespace.
    starts_with_verb: bool,
    is_chinese_read: bool,
    parameter_names: Vec<String>,
}

impl Evidence {
    /// `definition` is an MCP `Tool`.
    pub fn from_definition(definition: Raw) -> Evidence {
        let [name, description, schema] =
            definition.get_fields(["name", "description", "inputSchema"]);
        let description = description.decode_prefix(80);
        let first_word = description
            .split_whitespace()
            .next()
            .unwrap_or("")
            .to_lowercase();
        let forms = ["", "s", "es"]
            .into_iter()
            .filter_map(|suffix| first_word.strip_suffix(suffix));
        let known_verbs = [
            DESTRUCTIVE_VERBS,
            EXECUTION_VERBS,
            DESTRUCTIVE_NOUNS,
            READ_VERBS,
        ]
        .concat();
        let parameters = schema.get("properties").iter_members();
        let name_words = split_name(&name.as_string_or_empty());
        Evidence {
            starts_with_verb: forms
                .clone()
                .any(|form| name_words.first().is_some_and(|word| word == form)),
            name_words,
            description_verb: forms
                .into_iter()
                .find(|form| known_verbs.contains(form))
                .unwrap_or("")
                .into(),
            is_chinese_read: CHINESE_READ_VERBS
                .iter()
                .any(|verb| first_word.starts_with(verb)),
            parameter_names: parameters.map(|(name, _)| name.to_lowercase()).collect(),
        }
    }

    /// Returns true if the tool takes a command, code or SQL, so that one call can do anything.
    pub fn runs_code(&self) -> bool {
        let is_query =
            self.name_words.iter().any(|word| word == "query") && !self.has_word(READ_VERBS);
        self.has_word(EXECUTION_VERBS)
            || self.has_parameter(CODE_PARAMETERS)
            || (self.has_word(INTERPRETER_NOUNS) && self.has_parameter(&["code", "query"]))
            || is_query
            || self.name_words == ["read", "query"]
    }

    pub fn infer_kind(&self) -> Kind {
        let words = &self.name_words;
        let is_in = |word: &String, list: &[&str]| list.contains(&word.as_str());
        let read_index = words.iter().position(|word| is_in(word, READ_VERBS));
        let joins_actions = self.has_word(&CONJUNCTIONS);
        // After a verb that reads, such a word is its object.
        let verb_count = read_index.filter(|_| !joins_actions).unwrap_or(words.len());
        let verb = self.description_verb.as_str();
        let describes_destruction = [DESTRUCTIVE_VERBS, EXECUTION_VERBS]
            .iter()
            .any(|list| list.contains(&verb));
        let is_named_as_read = words
            .last()
            .is_some_and(|word| is_in(word, READ_NOUNS) || is_in(word, READ_VERBS));
        let describes_read = READ_VERBS.contains(&verb) || self.is_chinese_read;
        if self.has_word(DESTRUCTIVE_VERBS)
            || (!describes_read
                && words
                    .first()
                    .is_some_and(|word| is_in(word, DESTRUCTIVE_NOUNS)))
            || self.runs_code()
            || (describes_destruction && read_index.is_none())
            || (!is_named_as_read
                && words[..verb_count]
                    .iter()
                    .any(|word| is_in(word, DESTRUCTIVE_NOUNS)))
            || (self.has_word(&["save"])
                && self
                    .parameter_names
                    .iter()
                    .any(|name| name.contains("path") || name.contains("file")))
            || (self.has_word(&["container", "process"])
                && self.has_word(&["create", "launch", "start"]))
        {
            return Kind::Destructive;
        }
        let has_effect = self.has_word(ADDITIVE_VERBS)
            || joins_actions
            || describes_destruction
            || (self.starts_with_verb
                && !describes_read
                && !self.has_word(&["convert", "generate"]))
            || words[..verb_count]
                .iter()
                .any(|word| is_in(word, DESTRUCTIVE_NOUNS))
            || words
                .array_windows()
                .any(|[verb, next]| verb == "check" && is_in(next, &PARTICLES));
        // `list` and `view` are also objects, as in `share_list`, so they need the description.
        let starts_with_read = read_index.is_some_and(|index| {
            index == 0 || !is_in(&words[index], &["check", "count", "list", "read", "view"])
        });
        let reads = starts_with_read
            || describes_read
            || (words.len() <= 2 && self.has_word(READ_NOUNS) && !is_in(&words[0], &["log"]))
            || (self.has_word(&["convert", "generate"]) && self.has_word(VALUE_NOUNS));
        if reads && !has_effect {
            Kind::ReadOnly
        } else {
            Kind::Additive
        }
    }

    fn has_word(&self, list: &[&str]) -> bool {
        self.name_words
            .iter()
            .any(|word| list.contains(&word.as_str()))
    }

    fn has_parameter(&self, list: &[&str]) -> bool {
        self.parameter_names
            .iter()
            .any(|name| list.contains(&name.as_str()))
    }
}

/// Splits `name` into words, also after an acronym, as in `DBDrop`, and in a compound of a
/// destructive verb and its scope, as in `flushall`.
fn split_name(name: &str) -> Vec<String> {
    const SCOPES: [&str; 7] = ["all", "cache", "db", "file", "mail", "table", "user"];
    let mut spaced = String::new();
    let mut characters = name.chars().peekable();
    while let Some(c) = characters.next() {
        if c.is_ascii_uppercase() && characters.peek().is_some_and(char::is_ascii_lowercase) {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    let split_compound = |word: String| {
        let verbs = SCOPES.iter().filter_map(|scope| word.strip_suffix(scope));
        let verb = verbs
            .into_iter()
            .find(|verb| DESTRUCTIVE_VERBS.contains(verb));
        verb.map(String::from).unwrap_or(word)
    };
    split_words(&spaced)
        .into_iter()
        .map(split_compound)
        .collect()
}

#[test]
fn infer_kind_fails_closed() {
    #[rustfmt::skip]
    let table = [
        (Kind::Destructive, &[
            "run_command", "run_sql", "query", "run_python", "edit_file", "flushall", "DBDrop",
            "send_email", "pay_invoice", "unlock_door", "list_update", "fetch_then_send",
            "find-and-replace", "read_then_DELETE", "post_message", "place_order", "get_or_set",
            "clean_logs", "post_status", "lookup:sql",
            "start:command", "handle|Deletes a record", "save_deck:file_path",
        ][..]),
        (Kind::Additive, &[
            "view_create", "check_off_task", "convert_lead", "get_or_create_user", "check_in",
            "getaway", "share_list", "log_meal", "generate_invoice", "frobnicate",
            "file_read_emails", "compact_logs|Compacts the logs",
            "add_note|Get a note added", "get_page|Deletes a page",
        ]),
        (Kind::ReadOnly, &[
            "listTables", "get_dropbox_writers", "get_order", "convert_time", "git_log",
            "web_search:query", "tag_list|Lists the tags", "weather|获取天气", "get_country:code",
        ]),
    ];
    for (expected, cases) in table {
        for case in cases {
            let (signature, description) = case.split_once('|').unwrap_or((case, ""));
            let (name, parameter) = signature.split_once(':').unwrap_or((signature, "text"));
            let schema = serde_json::json!({"properties": {parameter: {}}});
            let tool =
                crate::object! {"name": name, "description": description, "inputSchema": schema};
            assert_eq!(
                Evidence::from_definition(tool.as_raw()).infer_kind(),
                expected,
                "{case}"
            );
        }
    }
}
