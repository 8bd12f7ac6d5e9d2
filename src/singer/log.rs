//! Log and METRIC lines on stderr, in the two forms of the Meltano SDK: plain, and structured when Meltano asks.
//!
//! Only this crate's events are written. A library's may hold a command, a document or a credential.

use std::{
    fmt::{self, Write as _},
    io::Write as _,
    time::Duration,
};

use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use tracing::{Event, Level, Metadata, Subscriber, field::Field, level_filters::LevelFilter};
use tracing_subscriber::{Layer, layer::Context, prelude::*};

use super::progress;

const METRICS_TARGET: &str = "tap_mongodb::metrics";

/// Starts logging, at the level and in the form that the environment asks for.
pub fn init() {
    let variable = |name| std::env::var(name).ok();
    // Meltano writes this file for Python's logging; the level and the formatter's name are all that apply here.
    let meltano = variable("SINGER_SDK_LOG_CONFIG").and_then(|path| std::fs::read_to_string(path).ok());
    let meltano = meltano.unwrap_or_default();
    let meltano_level = || Some(serde_json::from_str::<Value>(&meltano).ok()?["root"]["level"].as_str()?.to_owned());
    let name = variable("TAP_MONGODB_LOGLEVEL").or_else(|| variable("LOGLEVEL")).or_else(meltano_level);
    let level = name.as_deref().map_or(Some(LevelFilter::INFO), parse_level);
    let structured = meltano.contains("StructuredFormatter");
    tracing_subscriber::registry().with(Lines { level: level.unwrap_or(LevelFilter::INFO), structured }).init();
    if level.is_none() {
        tracing::warn!("Unknown log level {:?}; use debug, info, warning or error.", name.unwrap_or_default());
    }
}

/// Reports a count, such as `record_count` or `batch_count`, since the last report of it.
pub fn counter(metric: &str, stream: &str, value: u64) {
    report(json!({ "type": "counter", "metric": metric, "value": value, "tags": tags(stream) }));
}

/// Reports how long a stream took.
pub fn sync_duration(stream: &str, elapsed: Duration, succeeded: bool) {
    let mut tags = tags(stream);
    tags["status"] = json!(if succeeded { "succeeded" } else { "failed" });
    report(json!({ "type": "timer", "metric": "sync_duration", "value": elapsed.as_secs_f64(), "tags": tags }));
}

fn tags(stream: &str) -> Value {
    json!({ "stream": stream, "pid": std::process::id(), "context": {} })
}

fn report(metric: Value) {
    tracing::info!(target: METRICS_TARGET, "{metric}");
}

/// Python's level names. Errors always show: a failed run must say why.
fn parse_level(name: &str) -> Option<LevelFilter> {
    match name.trim().to_ascii_lowercase().as_str() {
        "debug" | "trace" | "notset" => Some(LevelFilter::DEBUG),
        "info" | "" => Some(LevelFilter::INFO),
        "warning" | "warn" => Some(LevelFilter::WARN),
        "error" | "critical" | "fatal" => Some(LevelFilter::ERROR),
        _ => None,
    }
}

/// Writes each event as one line.
struct Lines {
    level: LevelFilter,
    structured: bool,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.is_event() && *metadata.level() <= self.level && metadata.target().starts_with("tap_mongodb")
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        let entry = Entry {
            time: Utc::now(),
            level: *event.metadata().level(),
            is_metric: event.metadata().target() == METRICS_TARGET,
            message: &message,
        };
        let line = if self.structured { entry.structured() } else { entry.plain() } + "\n";
        // With stderr closed there is nobody left to tell.
        progress::above_bar(|| drop(std::io::stderr().write_all(line.as_bytes())));
    }
}

struct Entry<'a> {
    time: DateTime<Utc>,
    level: Level,
    is_metric: bool,
    message: &'a str,
}

impl Entry<'_> {
    fn level_name(&self) -> &'static str {
        if self.level == Level::WARN { "WARNING" } else { self.level.as_str() }
    }

    fn logger(&self) -> &'static str {
        if self.is_metric { "singer_sdk.metrics" } else { "tap-mongodb" }
    }

    fn plain(&self) -> String {
        let time = self.time.format("%Y-%m-%d %H:%M:%S,%3f");
        let label = if self.is_metric { "METRIC: " } else { "" };
        format!("{time} | {:<8} | {} | {label}{}", self.level_name(), self.logger(), printable(self.message))
    }

    fn structured(&self) -> String {
        let mut line = json!({
            "level": self.level_name().to_ascii_lowercase(),
            "pid": std::process::id(),
            "logger_name": self.logger(),
            "ts": self.time.timestamp_micros() as f64 / 1e6,
            "thread_name": std::thread::current().name().unwrap_or("worker"),
            "app_name": "tap-mongodb",
            "stream_name": null,
            "message": if self.is_metric { "METRIC".into() } else { printable(self.message) },
            "extra": {},
        });
        if self.is_metric {
            line["metric_info"] = serde_json::from_str(self.message).unwrap_or_default();
        }
        line.to_string()
    }
}

/// Escapes control characters, so that a name from the server can neither forge a line nor drive the terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => safe.push_str("\\n"),
            _ if character.is_control() || reorders_text(character) => {
                safe.push_str(&format!("\\u{:04x}", u32::from(character)))
            }
            _ => safe.push(character),
        }
    }
    safe
}

/// Unicode's line separators and bidirectional overrides.
fn reorders_text(character: char) -> bool {
    matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(level: Level, is_metric: bool, message: &str) -> Entry<'_> {
        Entry { time: DateTime::from_timestamp_millis(1_700_000_000_113).unwrap(), level, is_metric, message }
    }

    #[test]
    fn a_plain_line_has_the_sdk_form_and_no_control_characters() {
        assert_eq!(
            entry(Level::WARN, false, "a\nb\x1b[2J\u{202e} é").plain(),
            r"2023-11-14 22:13:20,113 | WARNING  | tap-mongodb | a\nb\u001b[2J\u202e é"
        );
    }

    #[test]
    fn a_structured_metric_carries_its_point_as_an_object() {
        let line: Value = serde_json::from_str(&entry(Level::INFO, true, r#"{"value":3}"#).structured()).unwrap();
        assert_eq!((&line["message"], &line["metric_info"]), (&json!("METRIC"), &json!({ "value": 3 })));
        assert_eq!((&line["level"], &line["ts"]), (&json!("info"), &json!(1_700_000_000.113)));
    }
}
