//! `flybridge login` and `flybridge logout`.

use super::invocation::{Invocation, Outcome};
use super::terminal;
use crate::config::servers::{Remote, TransportConfig};
use crate::config::settings::Settings;
use crate::gateway::ConfigFile;
use crate::memory::threads;
use crate::net::HttpClient;
use crate::oauth;
use crate::oauth::{Account, Login, Logout};
use crate::supervisor::begin_login;
use crate::telemetry::log::Level;
use crate::util::error::{Error, Result};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(600);

/// A URL that may be the OAuth redirect.
enum RedirectSource {
    FromBrowser(tiny_http::Request),
    Pasted(String),
}

pub fn run_login_command(invocation: &Invocation) -> Result<Outcome> {
    let settings = invocation.load_settings(Level::Error)?;
    let (account, remote, http) = find_server(&invocation.arguments[0], &settings)?;
    if let Some(login) = begin_login(account, remote, http, None)? {
        run_interactive_login(login)?;
    }
    terminal::print("Logged in. A running bridge loads the new tokens automatically.\n");
    Ok(Outcome::Success)
}

pub fn run_logout_command(invocation: &Invocation) -> Result<Outcome> {
    let settings = invocation.load_settings(Level::Error)?;
    let accounts = find_accounts(&invocation.arguments[0], &settings)?;
    let logouts = log_out_accounts(&accounts)?;
    if logouts
        .iter()
        .all(|logout| matches!(logout, Logout::NoLogin))
    {
        terminal::print("No login is stored.\n");
    }
    let has_failed = |logout: &Logout| matches!(logout, Logout::RevocationFailed(_));
    Ok(Outcome::from_success(!logouts.iter().any(has_failed)))
}

/// Returns the account of the server `name`. If the config has none, or one for each user,
/// returns the accounts stored for `name` in `DATA_DIR`.
pub fn find_accounts(name: &str, settings: &Settings) -> Result<Vec<Account>> {
    let error = match find_server(name, settings) {
        Ok((account, _, http)) if account.is_per_user() => {
            return Account::find_unconfigured(name, settings, &http);
        }
        Ok((account, ..)) => return Ok(vec![account]),
        Err(error) => error,
    };
    let http = Arc::new(HttpClient::new(&settings.vars)?);
    let accounts = Account::find_unconfigured(name, settings, &http)?;
    if accounts.is_empty() {
        Err(error)
    } else {
        Ok(accounts)
    }
}

/// Logs out of each account, and prints the result.
pub fn log_out_accounts(accounts: &[Account]) -> Result<Vec<Logout>> {
    let logouts = accounts
        .iter()
        .map(oauth::log_out)
        .collect::<Result<Vec<_>>>()?;
    for logout in &logouts {
        match logout {
            Logout::NoLogin => {}
            Logout::Deleted => {
                terminal::print("Logged out. The issuer does not support token revocation.\n");
            }
            Logout::Revoked => terminal::print("Logged out, and the tokens are revoked.\n"),
            Logout::RevocationFailed(error) => terminal::print_error(
                &error
                    .clone()
                    .with_context("the tokens are deleted, but their revocation failed")
                    .with_hint("revoke flybridge's access in your account at the issuer"),
            ),
        }
    }
    Ok(logouts)
}

fn find_server(name: &str, settings: &Settings) -> Result<(Account, Remote, Arc<HttpClient>)> {
    let servers = ConfigFile::new(settings).load_config(settings)?.servers;
    let mut configs: Vec<_> = servers.into_iter().map(|entry| entry.config).collect();
    configs.sort_by_key(|config| config.key != name);
    let config = configs
        .into_iter()
        .find(|config| config.key == name || config.display_name == name)
        .ok_or_else(|| {
            Error::invalid(format!("no active server is named {name:?}"))
                .with_hint("add it with `flybridge add NAME URL`")
        })?;
    let TransportConfig::Remote(remote) = config.transport? else {
        return Err(Error::invalid(format!(
            "{name:?} is a stdio server, which does not use OAuth"
        )));
    };
    settings.data_dir()?;
    let http = Arc::new(HttpClient::new(&settings.vars)?);
    let account = Account::new(&config.key, &remote, None, settings, &http).ok_or_else(|| {
        Error::invalid(format!(
            "{name:?} has OAuth disabled, or an `Authorization` header"
        ))
        .with_hint("remove that setting from the server entry")
    })?;
    Ok((account, *remote, http))
}

fn run_interactive_login(mut login: Login) -> Result<()> {
    let url = login.build_authorization_url()?;
    terminal::print(&format!(
        "Open this URL in a browser:\n\n{url}\n\n\
         If the browser is on another machine, it is redirected to a page that fails to load.\n\
         Paste that page's URL here.\n"
    ));
    let (sender, receiver) = mpsc::channel();
    if let Some(listener) = login.listener.take() {
        spawn_redirect_listener(listener, sender.clone())?;
    }
    threads::spawn("paste", move || {
        for line in std::io::stdin()
            .lines()
            .map_while(Result::ok)
            .filter(|line| !line.trim().is_empty())
        {
            drop(sender.send(RedirectSource::Pasted(line)));
        }
    })?;
    open_browser(&url);

    loop {
        let redirect = receiver.recv_timeout(LOGIN_TIMEOUT);
        match redirect.map_err(|_| {
            Error::invalid("timed out waiting for the OAuth redirect").with_hint("try again")
        })? {
            RedirectSource::Pasted(pasted_url) if login.matches_redirect(&pasted_url) => {
                return login.finish(&pasted_url);
            }
            RedirectSource::Pasted(_) => {
                return Err(
                    Error::invalid("the pasted URL is not the redirect URL of this login")
                        .with_hint(
                            "try again, and paste the full URL, including `code` and `state`",
                        ),
                );
            }
            RedirectSource::FromBrowser(request) if login.matches_redirect(request.url()) => {
                let result = login.finish(request.url());
                let text = if result.is_ok() {
                    "Logged in. You can close this page."
                } else {
                    "The login failed. See the terminal."
                };
                drop(request.respond(tiny_http::Response::from_string(text)));
                return result;
            }
            RedirectSource::FromBrowser(request) => {
                drop(request.respond(tiny_http::Response::empty(404)));
            }
        }
    }
}

fn spawn_redirect_listener(listener: TcpListener, sender: Sender<RedirectSource>) -> Result<()> {
    let server = tiny_http::Server::from_listener(listener, None).map_err(|error| {
        Error::invalid(format!("cannot listen for the OAuth redirect: {error}"))
    })?;
    let serve = move || {
        for request in server.incoming_requests() {
            drop(sender.send(RedirectSource::FromBrowser(request)));
        }
    };
    threads::spawn("redirect", serve).map(drop)
}

/// Opens `url` in a browser. Errors are ignored, because `url` is also printed.
fn open_browser(url: &str) {
    let has_desktop = ["DISPLAY", "WAYLAND_DISPLAY"]
        .iter()
        .any(|name| std::env::var_os(name).is_some());
    let opener = if cfg!(target_os = "macos") {
        Some("open")
    } else {
        has_desktop.then_some("xdg-open")
    };
    if let Some(program) = std::env::var_os("BROWSER").or(opener.map(Into::into)) {
        drop(
            Command::new(program)
                .arg(url)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn(),
        );
    }
}
