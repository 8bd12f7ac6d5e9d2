//! The Singer catalog: streams, their schemas, and what the user chose for each.
//!
//! Catalogs come from discovery, from the Python tap, from Meltano and from editors, so reading is lenient and keys
//! that mean nothing here are kept. Meltano writes a stream's settings both into its metadata and onto its entry;
//! the metadata wins, and discovery therefore puts its defaults on the entry only.

use std::collections::HashSet;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The envelope's own bookmark property. As a replication key it stands for "no field chosen".
pub const DEFAULT_REPLICATION_KEY: &str = "replication_key";

/// The key of a stream with one row per document.
pub const DEFAULT_KEY_PROPERTY: &str = "object_id";

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Catalog {
    pub streams: Vec<CatalogEntry>,
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

/// One stream.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CatalogEntry {
    pub tap_stream_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replication_method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replication_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_properties: Option<Vec<String>>,
    pub schema: Value,
    pub metadata: Vec<Metadata>,
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

/// What is said about a stream (an empty breadcrumb) or about one property.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    pub breadcrumb: Vec<String>,
    #[serde(default)]
    pub metadata: Map<String, Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    FullTable,
    Incremental,
    LogBased,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::FullTable => "FULL_TABLE",
            Self::Incremental => "INCREMENTAL",
            Self::LogBased => "LOG_BASED",
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Catalog {
    pub fn parse(json: Value) -> Result<Self> {
        const NO_STREAMS: &str = "a catalog is a JSON object with a `streams` array; `--discover` writes one";
        let Value::Object(mut extra) = json else { bail!(NO_STREAMS) };
        let Some(Value::Array(entries)) = extra.shift_remove("streams") else { bail!(NO_STREAMS) };
        let mut names = HashSet::new();
        let mut streams = Vec::with_capacity(entries.len());
        for (index, entry) in entries.into_iter().enumerate() {
            let label = entry["tap_stream_id"].as_str().map_or_else(|| (index + 1).to_string(), |id| format!("{id:?}"));
            let entry = CatalogEntry::parse(entry).with_context(|| format!("stream {label} of the catalog"))?;
            ensure!(names.insert(entry.tap_stream_id.clone()), "the catalog lists stream {label} twice; remove one");
            streams.push(entry);
        }
        Ok(Self { streams, extra })
    }
}

impl CatalogEntry {
    fn parse(json: Value) -> Result<Self> {
        ensure!(json.is_object(), "it must be a JSON object");
        let mut entry: Self = serde_json::from_value(json)?;
        if entry.tap_stream_id.is_empty() {
            entry.tap_stream_id = entry.stream.clone().context("it has no `tap_stream_id`")?;
        }
        if entry.schema.is_null() {
            entry.schema = Value::Object(Map::new());
        }
        ensure!(entry.schema.is_object(), "its `schema` must be a JSON object");
        // A quoted "false" that counted as silence would send a field that the user meant to withhold.
        for Metadata { breadcrumb, metadata } in &entry.metadata {
            let valid = metadata.get("selected").is_none_or(|selected| selected.is_boolean() || selected.is_null());
            ensure!(valid, "`selected` at breadcrumb {breadcrumb:?} must be true or false, without quotes");
        }
        let valid = entry.key_override().is_none_or(|key| names(key).is_some());
        ensure!(valid, "its `key-properties` must be an array of property names");
        Ok(entry)
    }

    /// A value of the stream's own metadata.
    pub fn stream_metadata(&self, key: &str) -> Option<&Value> {
        self.roots().find_map(|root| root.metadata.get(key).filter(|value| !value.is_null()))
    }

    fn roots(&self) -> impl Iterator<Item = &Metadata> {
        self.metadata.iter().filter(|entry| entry.breadcrumb.is_empty())
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.stream_metadata(key)?.as_str().filter(|text| !text.is_empty())
    }

    /// The database that discovery found the collection in.
    pub fn database(&self) -> Option<&str> {
        self.text("database-name")
    }

    /// Whether discovery could list the collection but not read it.
    pub fn is_unsupported(&self) -> bool {
        self.roots().any(|root| root.has_inclusion("unsupported"))
    }

    /// Unlike a property, a stream about which nothing is said is not selected.
    pub fn is_selected(&self) -> bool {
        // Catalogs from before metadata say it on the entry or in the schema.
        let places = [
            self.stream_metadata("selected"),
            self.extra.get("selected"),
            self.schema.get("selected"),
            self.stream_metadata("selected-by-default"),
        ];
        let said = places.into_iter().flatten().find_map(Value::as_bool);
        !self.is_unsupported() && said.unwrap_or_else(|| self.roots().any(|root| root.has_inclusion("automatic")))
    }

    pub fn method(&self) -> Result<Method> {
        let on_entry = self.replication_method.as_deref().filter(|name| !name.is_empty());
        let Some(name) = self.text("replication-method").or(on_entry).or(self.text("forced-replication-method")) else {
            return Ok(Method::Incremental);
        };
        let methods = [Method::FullTable, Method::Incremental, Method::LogBased];
        methods.into_iter().find(|method| method.name().eq_ignore_ascii_case(name)).with_context(|| {
            let stream = &self.tap_stream_id;
            format!("stream {stream:?} has replication method {name:?}; use FULL_TABLE, INCREMENTAL or LOG_BASED")
        })
    }

    /// The Python tap writes the default in both places, so a field chosen in either one beats it.
    pub fn replication_key(&self) -> Option<&str> {
        let places = [self.text("replication-key"), self.replication_key.as_deref().filter(|key| !key.is_empty())];
        places.into_iter().flatten().min_by_key(|key| *key == DEFAULT_REPLICATION_KEY)
    }

    pub fn key_properties(&self) -> Vec<String> {
        self.key_override()
            .and_then(names)
            .or_else(|| self.key_properties.clone())
            .or_else(|| names(self.stream_metadata("table-key-properties")?))
            .unwrap_or_else(|| vec![DEFAULT_KEY_PROPERTY.to_owned()])
    }

    /// Whether the user chose the key in metadata, which discovery never does.
    pub fn has_key_override(&self) -> bool {
        self.key_override().is_some()
    }

    fn key_override(&self) -> Option<&Value> {
        self.stream_metadata("key-properties").or_else(|| self.stream_metadata("key_properties"))
    }
}

fn names(json: &Value) -> Option<Vec<String>> {
    json.as_array()?.iter().map(|name| name.as_str().map(str::to_owned)).collect()
}

impl Metadata {
    fn has_inclusion(&self, inclusion: &str) -> bool {
        self.metadata.get("inclusion").and_then(Value::as_str).is_some_and(|own| own.eq_ignore_ascii_case(inclusion))
    }

    /// Whether this property is wanted, whatever is said of its parents.
    pub fn is_selected(&self) -> bool {
        let flag = |key| self.metadata.get(key).and_then(Value::as_bool);
        !self.has_inclusion("unsupported")
            && (self.has_inclusion("automatic") || flag("selected").or(flag("selected-by-default")).unwrap_or(true))
    }

    /// The property names of the breadcrumb. Steps into an array's `items` name no property.
    pub fn path(&self) -> Vec<&str> {
        let mut steps = self.breadcrumb.iter().map(String::as_str);
        let mut path = Vec::new();
        while let Some(step) = steps.next() {
            match step {
                "properties" => path.extend(steps.next()),
                "items" => {}
                name => path.push(name),
            }
        }
        path
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn entry(mut fields: Value, root: Value) -> CatalogEntry {
        fields["tap_stream_id"] = json!("users");
        fields["metadata"] = json!([{"breadcrumb": [], "metadata": root}]);
        CatalogEntry::parse(fields).unwrap()
    }

    #[test]
    fn the_method_comes_from_metadata_then_the_entry_then_the_forced_one() {
        let forced = json!({"forced-replication-method": "FULL_TABLE"});
        let on_entry = json!({"replication_method": "log_based"});
        let method = |fields: &Value, root: &Value| entry(fields.clone(), root.clone()).method();
        assert_eq!(method(&json!({}), &json!({})).unwrap(), Method::Incremental);
        assert_eq!(method(&json!({}), &forced).unwrap(), Method::FullTable);
        assert_eq!(method(&on_entry, &forced).unwrap(), Method::LogBased);
        assert_eq!(method(&on_entry, &json!({"replication-method": "Full_Table"})).unwrap(), Method::FullTable);
        assert!(method(&json!({}), &json!({"replication-method": "CDC"})).unwrap_err().to_string().contains("CDC"));
    }

    #[test]
    fn a_chosen_replication_key_beats_the_default_wherever_it_stands() {
        for (on_entry, in_metadata) in [("at", "replication_key"), ("replication_key", "at"), ("other", "at")] {
            let entry = entry(json!({"replication_key": on_entry}), json!({"replication-key": in_metadata}));
            assert_eq!(entry.replication_key(), Some("at"));
        }
    }

    #[test]
    fn a_stream_is_selected_only_when_something_says_so() {
        for (root, selected) in [
            (json!({"inclusion": "available"}), false),
            (json!({"selected-by-default": true}), true),
            (json!({"selected-by-default": true, "selected": false}), false),
            (json!({"inclusion": "automatic", "selected": false}), false),
            (json!({"inclusion": "unsupported", "selected": true}), false),
        ] {
            assert_eq!(entry(json!({}), root.clone()).is_selected(), selected, "{root}");
        }
    }

    #[test]
    fn an_empty_key_in_metadata_overrides_the_entry() {
        let entry = entry(json!({"key_properties": ["object_id"]}), json!({"key-properties": []}));
        assert!(entry.has_key_override() && entry.key_properties().is_empty());
    }

    #[test]
    fn paths_keep_properties_named_like_keywords() {
        let breadcrumb = ["properties", "items", "items", "properties", "properties"].map(String::from).to_vec();
        assert_eq!(Metadata { breadcrumb, ..Metadata::default() }.path(), ["items", "properties"]);
    }

    #[test]
    fn unknown_keys_survive_a_round_trip() {
        let json = json!({"streams": [{"tap_stream_id": "a", "schema": {}, "metadata": [], "owner": "x"}], "v": 1});
        assert_eq!(serde_json::to_value(Catalog::parse(json.clone()).unwrap()).unwrap(), json);
    }

    #[test]
    fn a_malformed_catalog_is_refused_with_its_cause() {
        let quoted = json!([{"breadcrumb": ["properties", "ssn"], "metadata": {"selected": "false"}}]);
        for (json, cause) in [
            (json!([]), "`streams` array"),
            (json!({"streams": [{}]}), "tap_stream_id"),
            (json!({"streams": [{"stream": "a"}, {"stream": "a"}]}), "twice"),
            (json!({"streams": [{"stream": "a", "metadata": quoted}]}), "without quotes"),
        ] {
            assert!(format!("{:#}", Catalog::parse(json).unwrap_err()).contains(cause), "{cause}");
        }
    }
}
