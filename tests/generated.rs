//! The files that are derived from the settings match them. `UPDATE_GENERATED=1 cargo test --test generated`
//! rewrites them.

use std::{env, fmt::Write, fs, path::Path};

use serde_json::json;
use tap_mongodb::{
    config::{self, Setting},
    singer::about,
};

const BEGIN: &str = "BEGIN generated from src/config/settings.rs";
const END: &str = "END generated";

fn assert_current(file: &str, expected: impl FnOnce(&str) -> String) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    let actual = fs::read_to_string(&path).unwrap_or_default();
    let expected = expected(&actual);
    if env::var_os("UPDATE_GENERATED").is_some() {
        fs::write(path, expected).unwrap();
    } else {
        assert!(actual == expected, "{file} is stale: run UPDATE_GENERATED=1 cargo test --test generated");
    }
}

/// Checks the lines between the two markers, indented as the first marker is.
fn assert_region_current(file: &str, region: &str) {
    assert_current(file, |text| {
        let lines: Vec<_> = text.lines().collect();
        let [begin, end] = [BEGIN, END].map(|mark| lines.iter().position(|line| line.contains(mark)).expect(mark));
        let indent = " ".repeat(lines[begin].len() - lines[begin].trim_start().len());
        let region: String = region.lines().map(|line| format!("{indent}{line}\n")).collect();
        format!("{}\n{region}{}\n", lines[..=begin].join("\n"), lines[end..].join("\n"))
    });
}

/// The capabilities and settings of a Meltano plugin. JSON is valid YAML, so it quotes the values.
fn plugin_yaml() -> String {
    let mut yaml = String::from("capabilities:\n");
    for capability in about::CAPABILITIES {
        writeln!(yaml, "- {capability}").unwrap();
    }
    yaml += "settings_group_validation:\n";
    for connection in ["mongodb_connection_string", "documentdb_credential_json_string"] {
        for scope in ["database", "include_filter"] {
            writeln!(yaml, "- [{connection}, {scope}]").unwrap();
        }
    }
    yaml += "settings:\n";
    for setting in config::reference().iter().filter(|setting| !setting.name.contains("[]")) {
        let kind = meltano_kind(setting);
        writeln!(yaml, "- name: {}\n  label: {}\n  kind: {kind}", setting.name, label(&setting.name)).unwrap();
        writeln!(yaml, "  description: {}", json!(setting.description())).unwrap();
        if setting.is_secret() {
            yaml += "  sensitive: true\n";
        }
        if let Some(default) = setting.default() {
            writeln!(yaml, "  value: {default}").unwrap();
        }
        if kind == "options" {
            yaml += "  options:\n";
            for choice in setting.choices() {
                writeln!(yaml, "  - {{label: {}, value: {choice}}}", label(choice)).unwrap();
            }
        }
    }
    yaml
}

fn meltano_kind(setting: &Setting) -> &'static str {
    match setting.json_type() {
        "string" if !setting.choices().is_empty() => "options",
        "string" if setting.schema["format"] == "date-time" => "date_iso8601",
        // Meltano drops the dotted keys of a JSON string given for an object. As a string, both forms arrive whole.
        "object" if setting.schema["additionalProperties"]["type"] == "array" => "string",
        other => other,
    }
}

fn label(name: &str) -> String {
    let words = name.split(['_', '.']).map(|word| match word {
        "mongodb" => "MongoDB".to_owned(),
        "documentdb" => "DocumentDB".to_owned(),
        "ca" | "id" | "json" | "jsonl" | "lz4" | "ms" | "rfc3339" | "tls" => word.to_uppercase(),
        _ => word[..1].to_uppercase() + &word[1..],
    });
    words.collect::<Vec<_>>().join(" ")
}

#[test]
fn the_config_schema_matches_the_settings() {
    assert_current("schemas/config.schema.json", |_| format!("{:#}\n", config::schema()));
}

#[test]
fn the_meltano_project_and_hub_definition_match_the_settings() {
    for file in ["meltano.yml", "hub/tap-mongodb.yml"] {
        assert_region_current(file, &plugin_yaml());
    }
}

#[test]
fn the_reference_page_matches_the_settings() {
    assert_region_current("docs/settings.md", &(about::settings_tables() + "\n"));
}

#[test]
fn every_setting_has_a_description_and_every_number_a_limit() {
    for setting in config::reference() {
        assert!(setting.description().ends_with('.'), "{}", setting.name);
        assert!(setting.json_type() != "integer" || setting.schema["maximum"].is_u64(), "{}", setting.name);
    }
}
