//! `--about`: what the tap is and which settings it takes.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::config::{self, Setting};

pub const NAME: &str = env!("CARGO_PKG_NAME");
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const DESCRIPTION: &str = env!("CARGO_PKG_DESCRIPTION");

pub const CAPABILITIES: [&str; 11] = [
    "about",
    "activate-version",
    "batch",
    "catalog",
    "discover",
    "log-based",
    "schema-flattening",
    "state",
    "stream-maps",
    "structured-logging",
    "test",
];

pub fn json() -> Value {
    json!({
        "name": NAME,
        "description": DESCRIPTION,
        "version": VERSION,
        "capabilities": CAPABILITIES,
        "settings": config::schema(),
    })
}

pub fn text() -> String {
    let mut text = format!(
        "Name: {NAME}\nDescription: {DESCRIPTION}\nVersion: {VERSION}\nCapabilities: {}\n",
        CAPABILITIES.join(", ")
    );
    for section in sections(&config::reference()) {
        let _ = writeln!(text, "\n{}:", section[0].section);
        for setting in section {
            let default = setting.default().map(|value| format!("; default {value}")).unwrap_or_default();
            let _ =
                writeln!(text, "  {} ({}{default})\n      {}", setting.name, kind(setting, ""), setting.description());
        }
    }
    text
}

pub fn markdown() -> String {
    let capabilities: String = CAPABILITIES.iter().map(|name| format!("- `{name}`\n")).collect();
    format!("# {NAME} {VERSION}\n\n{DESCRIPTION}.\n\n## Capabilities\n\n{capabilities}{}", settings_tables())
}

/// A Markdown heading and table for each section of the settings.
pub fn settings_tables() -> String {
    let mut text = String::new();
    for section in sections(&config::reference()) {
        let _ =
            writeln!(text, "\n## {}\n\n| Setting | Type | Default | Meaning |\n|---|---|---|---|", section[0].section);
        for setting in section {
            let default = match setting.default() {
                Some(Value::String(word)) => format!("`{word}`"),
                Some(value) => format!("`{}`", value.to_string().replace(',', ", ")),
                None => String::new(),
            };
            let _ = writeln!(
                text,
                "| `{}` | {} | {default} | {} |",
                setting.name,
                kind(setting, "`"),
                setting.description()
            );
        }
    }
    text
}

fn sections(settings: &[Setting]) -> impl Iterator<Item = &[Setting]> {
    settings.chunk_by(|one, next| one.section == next.section)
}

/// What a setting takes, in words, with `quote` around each choice.
fn kind(setting: &Setting, quote: &str) -> String {
    let choices: Vec<_> = setting.choices().iter().map(|choice| format!("{quote}{choice}{quote}")).collect();
    match setting.json_type() {
        "integer" => format!("integer, {} to {}", setting.schema["minimum"], setting.schema["maximum"]),
        "array" if !choices.is_empty() => format!("array of {}", choices.join(", ")),
        _ if !choices.is_empty() => choices.join(", "),
        name if setting.is_secret() => format!("{name}, secret"),
        name => name.to_owned(),
    }
}
