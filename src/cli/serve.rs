//! `flybridge serve`.

use super::invocation::{Invocation, Outcome};
use crate::config::settings::Settings;
use crate::http::server::load_tls_config;
use crate::memory::threads;

use crate::gateway::{Bridge, FileWatcher, start_housekeeping};
use crate::http;
use crate::http::Server;
use crate::http::auth::{ApiKey, Auth};
use crate::log;
use crate::os::signals::{Signal, Signals};
use crate::supervisor::RunMode;
use crate::telemetry::log::Level;
use crate::util::cancel::Cancel;
use crate::util::error::Result;
use std::io::{self, IsTerminal};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

/// The grace period for in-flight requests after SIGTERM.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);

pub fn run_serve_command(invocation: &Invocation) -> Result<Outcome> {
    let settings = invocation.load_settings(Level::Info)?;
    let mut signals = Signals::install_handler()?;
    crate::telemetry::log::start_writer()?;
    let key = ApiKey::load(settings.api_key.as_deref(), &settings)?;
    let auth = Arc::new(Auth::new(&key));
    let tls = settings.tls.as_ref().map(load_tls_config).transpose()?;
    let (listener, address) = http::bind_listener(&settings)?;
    let watcher = FileWatcher::new(&settings);
    let bridge = Arc::new(Bridge::start(settings, RunMode::Service)?);
    let server = Server::start(listener, tls, bridge.clone(), auth.clone())?;
    print_startup_banner(address, &bridge.initial_settings, &key);

    let reloaded = bridge.clone();
    let reload =
        move || reloaded.reload_config(|vars| auth.reload_key(vars, &reloaded.initial_settings));
    start_housekeeping(&bridge, watcher, reload.clone())?;
    while let Signal::Reload = signals.wait() {
        reload();
    }
    drain_requests(&server, signals);
    bridge.stop();
    Ok(Outcome::Success)
}

fn drain_requests(server: &Server, mut signals: Signals) {
    let request_count = server.stop_accepting();
    log!(
        Info,
        "stopping; draining {request_count} requests for up to {SHUTDOWN_TIMEOUT:?}, \
         or until a second signal"
    );
    let timeout = Cancel::from_timeout(SHUTDOWN_TIMEOUT);
    let on_second_signal = timeout.clone();
    // If the thread cannot be spawned, draining still ends at the timeout.
    let _ = threads::spawn("signals", move || {
        while let Signal::Reload = signals.wait() {}
        on_second_signal.cancel();
    });
    server.drain_requests(&timeout);
}

/// Prints the base URL, model name and API key for configuring a client.
fn print_startup_banner(address: SocketAddr, settings: &Settings, key: &ApiKey) {
    let scheme = if settings.tls.is_some() {
        "https"
    } else {
        "http"
    };
    let mut client_address = address;
    if address.ip().is_unspecified() {
        client_address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    // Prints only a generated key, and only to a terminal, so that it is never logged.
    let key = match key {
        ApiKey::Generated { key, .. } if io::stderr().is_terminal() => key.clone(),
        ApiKey::Generated { file, .. } => format!("in {}", file.display()),
        ApiKey::Configured(_) => "as set in API_KEY".into(),
        ApiKey::None => "not required".into(),
    };
    let lines = [
        format!(
            "flybridge {} is listening on {scheme}://{address}\n",
            crate::VERSION
        ),
        format!("  base URL  {scheme}://{client_address}/v1\n"),
        format!("  model     {}\n", settings.public_model_name),
        format!("  key       {key}\n"),
    ];
    crate::telemetry::log::write_unformatted(&lines.concat());
}
