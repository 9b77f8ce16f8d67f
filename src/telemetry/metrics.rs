//! The process's counters and histograms, exported at `/metrics`.

use super::log;
use crate::memory::Budget;
use crate::util::sync::lock;
use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

/// The upper bounds of every histogram's buckets, in seconds.
const BUCKETS: [f64; 10] = [0.005, 0.025, 0.1, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0];

static METRICS: LazyLock<Mutex<Metrics>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Metrics {
    /// Request counts by route and status.
    requests: BTreeMap<(&'static str, u16), u64>,
    first_token: Histogram,
    /// Call durations by tool and outcome.
    tool_calls: BTreeMap<(String, &'static str), Histogram>,
    /// Restart counts by server name.
    restarts: BTreeMap<String, u64>,
    /// Usage by API key name.
    keys: BTreeMap<String, KeyUsage>,
}

#[derive(Clone, Default)]
pub struct KeyUsage {
    /// Request counts by HTTP status.
    pub requests: BTreeMap<u16, u64>,
    pub tool_calls: u64,
    pub tokens: TokenCounts,
}

#[derive(Clone, Copy, Default)]
pub struct TokenCounts {
    pub prompt: u64,
    /// The part of `prompt` that came from the prompt cache. `None` if no upstream reported it.
    pub cached: Option<u64>,
    pub completion: u64,
}

impl TokenCounts {
    pub fn add(&mut self, other: TokenCounts) {
        self.prompt = self.prompt.saturating_add(other.prompt);
        self.cached = self
            .cached
            .into_iter()
            .chain(other.cached)
            .reduce(u64::saturating_add);
        self.completion = self.completion.saturating_add(other.completion);
    }

    /// Returns each count with its `kind` label.
    fn list_by_kind(self) -> [(&'static str, u64); 3] {
        [
            ("prompt", self.prompt),
            ("cached", self.cached.unwrap_or(0)),
            ("completion", self.completion),
        ]
    }
}

impl Metrics {
    fn get_key_usage_mut(&mut self, name: &str) -> &mut KeyUsage {
        self.keys.entry(name.into()).or_default()
    }
}

/// Counts a request. `key` is the name of its API key, if it was authenticated.
pub fn record_request(route: &'static str, status: u16, key: Option<&str>) {
    let mut metrics = lock(&METRICS);
    *metrics.requests.entry((route, status)).or_default() += 1;
    if let Some(key) = key {
        *metrics
            .get_key_usage_mut(key)
            .requests
            .entry(status)
            .or_default() += 1;
    }
}

pub fn record_first_token(delay: Duration) {
    lock(&METRICS).first_token.observe(delay);
}

pub fn record_tokens(key: &str, counts: TokenCounts) {
    lock(&METRICS).get_key_usage_mut(key).tokens.add(counts);
}

pub fn record_restart(server: &str) {
    *lock(&METRICS).restarts.entry(server.into()).or_default() += 1;
}

pub fn record_tool_call(key: &str, tool: &str, outcome: &'static str, duration: Duration) {
    let series = (tool.into(), outcome);
    let mut metrics = lock(&METRICS);
    metrics
        .tool_calls
        .entry(series)
        .or_default()
        .observe(duration);
    metrics.get_key_usage_mut(key).tool_calls += 1;
}

/// Returns the usage of `only_key`, or of all keys if it is `None`.
pub fn get_key_usage(only_key: Option<&str>) -> BTreeMap<String, KeyUsage> {
    let mut keys = lock(&METRICS).keys.clone();
    keys.retain(|name, _| only_key.is_none_or(|filter_key| filter_key == name));
    keys
}

/// Renders the per-key series in the Prometheus text format.
pub fn render_key_metrics(only_key: Option<&str>) -> String {
    let keys = get_key_usage(only_key);
    let mut out = PrometheusText::default();
    out.write_family(
        "requests_by_key_total",
        "counter",
        "HTTP requests by key and status.",
    );
    for (key, usage) in &keys {
        for (status, count) in &usage.requests {
            out.write_sample("", &[("key", key), ("status", &status.to_string())], count);
        }
    }
    out.write_family("tokens_by_key_total", "counter", "Tokens by key.");
    for (key, usage) in &keys {
        for (kind, count) in usage.tokens.list_by_kind() {
            out.write_sample("", &[("key", key), ("kind", kind)], count);
        }
    }
    out.write_family("tool_calls_by_key_total", "counter", "Tool calls by key.");
    for (key, usage) in &keys {
        out.write_sample("", &[("key", key)], usage.tool_calls);
    }
    out.text
}

/// Renders all series except the per-key series in the Prometheus text format.
pub fn render_metrics(open_chats: usize, models_up: &[(&str, bool)]) -> String {
    let metrics = lock(&METRICS);
    let mut out = PrometheusText::default();

    out.write_family(
        "requests_total",
        "counter",
        "HTTP requests by route and status.",
    );
    for ((route, status), count) in &metrics.requests {
        out.write_sample(
            "",
            &[("route", route), ("status", &status.to_string())],
            count,
        );
    }

    out.write_family("open_chats", "gauge", "Chat requests in flight.");
    out.write_sample("", &[], open_chats);

    out.write_family(
        "first_token_seconds",
        "histogram",
        "Time from the start of a chat request to its first token.",
    );
    out.write_histogram(&[], &metrics.first_token);

    out.write_family("tokens_total", "counter", "Tokens that upstreams reported.");
    let mut tokens = TokenCounts::default();
    for usage in metrics.keys.values() {
        tokens.add(usage.tokens);
    }
    for (kind, count) in tokens.list_by_kind() {
        out.write_sample("", &[("kind", kind)], count);
    }

    out.write_family(
        "tool_calls_total",
        "counter",
        "Tool calls by tool and outcome.",
    );
    for ((tool, outcome), durations) in &metrics.tool_calls {
        out.write_sample("", &[("tool", tool), ("outcome", outcome)], durations.count);
    }

    out.write_family("tool_call_seconds", "histogram", "Duration of tool calls.");
    for ((tool, outcome), durations) in &metrics.tool_calls {
        out.write_histogram(&[("tool", tool), ("outcome", outcome)], durations);
    }

    out.write_family(
        "server_restarts_total",
        "counter",
        "MCP server restarts by server.",
    );
    for (server, count) in &metrics.restarts {
        out.write_sample("", &[("server", server)], count);
    }

    out.write_family(
        "model_up",
        "gauge",
        "Whether a model server responds and accepts the API key.",
    );
    for &(model, is_up) in models_up {
        out.write_sample("", &[("model", model)], u8::from(is_up));
    }

    render_process_metrics(&mut out);
    out.text
}

fn render_process_metrics(out: &mut PrometheusText) {
    let budget = Budget::get_global();
    out.write_family(
        "memory_limit_bytes",
        "gauge",
        "MEMORY_LIMIT, as configured or detected.",
    );
    out.write_sample("", &[], budget.get_limit_bytes());
    out.write_family(
        "memory_reserved_bytes",
        "gauge",
        "Bytes currently reserved from MEMORY_LIMIT.",
    );
    out.write_sample("", &[], budget.used());

    out.write_family(
        "log_lines_lost_total",
        "counter",
        "Log lines dropped because stderr was not read.",
    );
    out.write_sample("", &[], log::count_dropped_lines());
}

#[derive(Default)]
struct Histogram {
    /// The cumulative observation count for each upper bound in [`BUCKETS`].
    buckets: [u64; BUCKETS.len()],
    count: u64,
    sum: f64,
}

impl Histogram {
    fn observe(&mut self, duration: Duration) {
        let seconds = duration.as_secs_f64();
        for (count, bound) in self.buckets.iter_mut().zip(BUCKETS) {
            if seconds <= bound {
                *count += 1;
            }
        }
        self.count += 1;
        self.sum += seconds;
    }
}

/// Writes Prometheus's text exposition format.
#[derive(Default)]
struct PrometheusText {
    text: String,
    /// The family that the next samples belong to.
    current_family: &'static str,
}

impl PrometheusText {
    fn write_family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.current_family = name;
        let _ = writeln!(self.text, "# HELP flybridge_{name} {help}");
        let _ = writeln!(self.text, "# TYPE flybridge_{name} {kind}");
    }

    fn write_sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let _ = write!(self.text, "flybridge_{}{suffix}", self.current_family);
        if !labels.is_empty() {
            let labels: Vec<_> = labels
                .iter()
                .map(|(name, text)| format!("{name}=\"{}\"", escape_label(text)))
                .collect();
            let _ = write!(self.text, "{{{}}}", labels.join(","));
        }
        let _ = writeln!(self.text, " {value}");
    }

    fn write_histogram(&mut self, labels: &[(&str, &str)], histogram: &Histogram) {
        for (bound, count) in BUCKETS.iter().zip(histogram.buckets) {
            self.write_bucket(labels, &bound.to_string(), count);
        }
        self.write_bucket(labels, "+Inf", histogram.count);
        self.write_sample("_sum", labels, histogram.sum);
        self.write_sample("_count", labels, histogram.count);
    }

    fn write_bucket(&mut self, labels: &[(&str, &str)], bound: &str, count: u64) {
        self.write_sample("_bucket", &[labels, &[("le", bound)]].concat(), count);
    }
}

fn escape_label(text: &str) -> String {
    text.replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n")
}
