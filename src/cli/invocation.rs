//! Parses the command line. Every setting is also a flag: `API_PORT` is `--api-port`.

use super::process_setup::set_up_process;
use crate::codec::json::Json;
use crate::config::setting_names::SETTINGS;
use crate::config::settings;
use crate::config::settings::Settings;
use crate::config::values;
use crate::config::vars::Vars;
use crate::object;
use crate::telemetry::log;
use crate::telemetry::log::Level;
use crate::util::error::{Error, Result};
use pico_args::Arguments;
use serde_json::Value;
use std::ffi::OsString;

pub const SHORT_FLAGS: [(&str, &str); 3] = [
    ("--host", "API_HOST"),
    ("--port", "API_PORT"),
    ("--config", "CONFIG_FILE"),
];

/// The options of `key add` that take a value, each with the field that it sets.
pub const KEY_OPTIONS: [(&str, &str); 7] = [
    ("--server", "servers"),
    ("--allow-model", "models"),
    ("--default-model", "defaultModel"),
    ("--tokens-per-day", "tokensPerDay"),
    ("--requests-per-minute", "requestsPerMinute"),
    ("--expires", "expires"),
    ("--approver", "approver"),
];

pub struct Invocation {
    /// The positional arguments.
    pub arguments: Vec<String>,
    /// The variables, with flags overriding the environment.
    pub vars: Vars,
    pub format: OutputFormat,
    pub crop: Option<Json<'static>>,
    pub detail: Option<String>,
    pub page: Option<String>,
    /// The `--key` value of `state`.
    pub key: Option<String>,
    /// The `--env` values of `add`.
    pub env: Vec<String>,
    pub headers: Vec<String>,
    /// The field and the values of each option of `key add` that is present.
    pub key_fields: Vec<(&'static str, Vec<String>)>,
    pub is_help_requested: bool,
    pub is_version_requested: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OutputFormat {
    Text,
    Json,
}

/// The result of a command that completed. For `Failure`, the command has printed the cause.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Success,
    Failure,
}

impl Outcome {
    #[expect(
        clippy::fn_params_excessive_bools,
        reason = "the function name describes the parameter"
    )]
    pub fn from_success(succeeded: bool) -> Outcome {
        if succeeded {
            Outcome::Success
        } else {
            Outcome::Failure
        }
    }
}

impl Invocation {
    pub fn parse(mut args: Vec<OsString>) -> Result<Invocation> {
        let separator_index = args.iter().position(|arg| arg == "--");
        let trailing_args = args.split_off(separator_index.unwrap_or(args.len()));
        add_boolean_flag_values(&mut args);

        let mut parser = Arguments::from_vec(args);
        let has_help_flag = parser.contains(["-h", "--help"]);
        let has_version_flag = parser.contains(["-V", "--version"]);
        let format = if parser.contains("--json") {
            OutputFormat::Json
        } else {
            OutputFormat::Text
        };
        let crop = take_last_value(&mut parser, "--crop")?;
        let detail = take_last_value(&mut parser, "--detail")?;
        let page = take_last_value(&mut parser, "--page")?;
        let key = take_last_value(&mut parser, "--key")?;
        let env = take_all_values(&mut parser, "--env")?;
        let headers = take_all_values(&mut parser, "--header")?;
        let mut key_fields = Vec::new();
        for (flag, field) in KEY_OPTIONS {
            let values = take_all_values(&mut parser, flag)?;
            key_fields.extend((!values.is_empty()).then_some((field, values)));
        }
        key_fields.extend(
            parser
                .contains("--read-only")
                .then(|| ("readOnly", vec!["true".into()])),
        );
        let vars = parse_settings(&mut parser)?;

        let mut arguments = take_positional_arguments(parser)?;
        arguments.extend(
            trailing_args
                .iter()
                .skip(1)
                .map(|arg| arg.to_string_lossy().into()),
        );
        Ok(Invocation {
            is_help_requested: has_help_flag || arguments.first().is_some_and(|arg| arg == "help"),
            is_version_requested: has_version_flag,
            arguments,
            vars,
            format,
            crop: crop.as_deref().map(parse_crop).transpose()?,
            detail,
            page,
            key,
            env,
            headers,
            key_fields,
        })
    }

    /// Loads the settings, including `.env`, and initializes the process from them.
    pub fn load_settings(&self, default_log_level: Level) -> Result<Settings> {
        let vars = self.vars.with_env_file()?;
        log::set_level(match vars.get("LOG_LEVEL") {
            Some(_) => settings::parse_log_level(&vars)?,
            None => default_log_level,
        });
        set_up_process(&vars)?;
        Settings::from_vars(vars)
    }
}

pub fn format_flag(setting: &str) -> String {
    format!("--{}", setting.to_lowercase().replace('_', "-"))
}

/// Rewrites a boolean flag without a value, such as `--offline`, to `--offline=on`.
fn add_boolean_flag_values(args: &mut [OsString]) {
    let boolean_settings = SETTINGS
        .iter()
        .filter(|setting| values::parse_bool(setting.default).is_ok());
    let flags: Vec<_> = boolean_settings
        .map(|setting| format_flag(setting.name))
        .collect();
    for index in 0..args.len() {
        let next = args.get(index + 1).map(|arg| arg.to_string_lossy());
        let has_value = next.is_some_and(|arg| values::parse_bool(&arg).is_ok());
        if !has_value && flags.iter().any(|flag| args[index] == **flag) {
            args[index].push("=on");
        }
    }
}

fn parse_settings(parser: &mut Arguments) -> Result<Vars> {
    // pico-args requires `'static` flag names.
    let long_flags = SETTINGS
        .iter()
        .map(|setting| (&*format_flag(setting.name).leak(), setting.name));
    let mut assignments = Vec::new();
    for (flag, name) in long_flags.chain(SHORT_FLAGS) {
        if let Some(value) = take_last_value(parser, flag)? {
            assignments.push((name.into(), value));
        }
    }
    Ok(Vars::from_flags(assignments))
}

fn take_last_value(parser: &mut Arguments, flag: &'static str) -> Result<Option<String>> {
    Ok(take_all_values(parser, flag)?.pop())
}

fn take_all_values(parser: &mut Arguments, flag: &'static str) -> Result<Vec<String>> {
    parser
        .values_from_str(flag)
        .map_err(|error| Error::invalid(error.to_string()))
}

/// Returns the positional arguments that remain in `parser`, or an error for an unknown flag.
fn take_positional_arguments(parser: Arguments) -> Result<Vec<String>> {
    let mut args = Vec::new();
    for arg in parser.finish() {
        let arg = arg.to_string_lossy();
        // A lone dash means stdin, and a prompt may start with a dash.
        if arg.starts_with('-') && arg.len() > 1 && !arg.contains(' ') {
            // Omits the value, which may be an API key.
            let flag = arg.split('=').next().unwrap_or("");
            let error = Error::invalid(format!("unknown option {flag}"));
            let is_add_command = args.first().is_some_and(|command| command == "add");
            return Err(if is_add_command {
                error.with_hint("put -- before the server's command")
            } else {
                error
            });
        }
        args.push(arg.into());
    }
    Ok(args)
}

fn parse_crop(text: &str) -> Result<Json<'static>> {
    let parse = |number: &str| number.trim().parse::<f64>().ok().map(Value::from);
    let numbers: Option<Vec<_>> = text.split(',').map(parse).collect();
    let Some([x, y, width, height]) = numbers.as_deref() else {
        return Err(Error::invalid(
            "--crop takes four fractions, X,Y,WIDTH,HEIGHT, \
             such as 0.5,0,0.5,0.5 for the top right quarter",
        ));
    };
    Ok(object! {"x": x, "y": y, "width": width, "height": height})
}
