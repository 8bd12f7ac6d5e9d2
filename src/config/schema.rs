//! The JSON Schema of the settings, and the flat list of them that references are written from.

use std::sync::LazyLock;

use schemars::{Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

use super::Settings;

/// The schema of a config in its canonical form, which `tidy` makes of every accepted spelling.
pub fn schema() -> &'static Value {
    static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
        let options = SchemaSettings::draft07().with(|options| options.inline_subschemas = true);
        let generator = options.with_transform(RecursiveTransform(simplify)).into_generator();
        let mut schema = generator.into_root_schema_for::<Settings>();
        schema.insert("title".into(), json!("tap-mongodb config"));
        schema.into()
    });
    &SCHEMA
}

/// Removes what only reflects the Rust types: an unset setting is absent, never null.
fn simplify(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    if let Some(Value::Array(types)) = keywords.get_mut("type") {
        types.retain(|name| name != "null");
        if let [only] = &types[..] {
            keywords["type"] = only.clone();
        }
    }
    if let Some(Value::Array(choices)) = keywords.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(description)) = keywords.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    let is_integer = keywords.get("type").is_some_and(|name| name == "integer");
    keywords.retain(|keyword, value| match keyword.as_str() {
        "default" => ![Value::Null, json!(""), json!([]), json!({})].contains(value),
        "format" => !is_integer,
        _ => true,
    });
    if keywords.contains_key("secret") {
        keywords.insert("writeOnly".into(), json!(true));
    }
}

/// The first of the types that a schema allows.
pub(super) fn main_type(schema: &Value) -> &str {
    schema["type"].as_str().or(schema["type"][0].as_str()).unwrap_or_default()
}

/// One line of a settings reference.
pub struct Setting {
    /// Dotted inside an object, as in `batch_config.batch_size`; `streams[].name` inside a list.
    pub name: String,
    pub section: &'static str,
    pub schema: &'static Value,
}

impl Setting {
    pub fn description(&self) -> &'static str {
        self.schema["description"].as_str().unwrap_or_default()
    }

    pub fn json_type(&self) -> &'static str {
        main_type(self.schema)
    }

    pub fn default(&self) -> Option<&'static Value> {
        self.schema.get("default")
    }

    pub fn is_secret(&self) -> bool {
        self.schema["secret"] == true
    }

    /// The words that the setting, or each of its items, may be.
    pub fn choices(&self) -> Vec<&'static str> {
        let choices = self.schema["enum"].as_array().or(self.schema["items"]["enum"].as_array());
        choices.into_iter().flatten().filter_map(Value::as_str).collect()
    }
}

/// Every setting in the order of its definition. An object of known keys gives way to those keys.
pub fn reference() -> Vec<Setting> {
    let mut settings = Vec::new();
    collect(schema(), "", "", &mut settings);
    settings
}

fn collect(parent: &'static Value, prefix: &str, mut section: &'static str, settings: &mut Vec<Setting>) {
    for (key, schema) in parent["properties"].as_object().into_iter().flatten() {
        let name = format!("{prefix}{key}");
        section = schema["x-section"].as_str().unwrap_or(section);
        if schema.get("properties").is_none() {
            settings.push(Setting { name: name.clone(), section, schema });
        }
        collect(schema, &format!("{name}."), section, settings);
        collect(&schema["items"], &format!("{name}[]."), section, settings);
    }
}
