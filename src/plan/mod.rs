//! Resolves config, catalog and state into a typed plan for each stream, before anything is read. No I/O.

pub mod key;
pub mod position;
pub mod resume;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bson::Document;
use serde::Deserialize;

use crate::config::projection::Projection;
use crate::config::{DocumentLayout, Settings, StreamQuery};
use crate::discover::Target;
use crate::encode::Form;
use crate::shape::maps::StreamMap;
use crate::shape::select_rules::{Rule, SelectRules};
use crate::shape::selection::{Selection, field_of};
use crate::shape::{Flattening, Learned, Recipe, StreamFacts, namespace};
use crate::singer::catalog::{CatalogEntry, DEFAULT_KEY_PROPERTY, DEFAULT_REPLICATION_KEY, Method};
use crate::singer::state::{Bookmark, State};

pub struct StreamPlan {
    pub name: String,
    pub target: Target,
    pub reading: Reading,
    /// What the server is asked to leave out.
    pub projection: Option<Document>,
    /// Each change is a row of its own, where otherwise each document is.
    pub is_event_log: bool,
    /// No output shows the replication key, so the state must not either.
    pub hides_key: bool,
    pub bookmark: Bookmark,
    pub outputs: Vec<(Arc<Recipe>, Learned)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reading {
    /// A view, time series or pipeline: all of it, in the server's order.
    Unsorted,
    FullTable,
    /// By the field at this path, or by the ObjectIds among the `_id`s.
    Incremental(Option<String>),
    LogBased,
}

pub struct Planner<'a> {
    pub settings: &'a Settings,
    pub state: &'a State,
    pub select_rules: Vec<Rule>,
    /// Without a catalog the Python tap keyed its tables on `object_id`, as we do.
    pub catalog_was_given: bool,
}

impl Planner<'_> {
    pub fn plan(&self, entry: &CatalogEntry, target: Target, maps: Vec<StreamMap>) -> Result<StreamPlan> {
        let (settings, name) = (self.settings, &entry.tap_stream_id);
        let reading = reading(entry, &target)?;
        let (method, key) = match &reading {
            Reading::Unsorted | Reading::FullTable => (Method::FullTable, None),
            Reading::Incremental(key) => (Method::Incremental, key.as_deref()),
            Reading::LogBased => (Method::LogBased, None),
        };
        let query = &target.query;
        ensure!(
            method != Method::LogBased || query.filter.is_none(),
            "a `filter` in `streams` cannot go with LOG_BASED, since a document that leaves the filter would stay in the \
             target; remove it, or use INCREMENTAL or FULL_TABLE"
        );

        let replication_key = key.unwrap_or(DEFAULT_REPLICATION_KEY);
        let source = [&target.database, &target.collection, method.name(), replication_key, &filter_digest(query)?];
        let (bookmark, remembered) =
            self.bookmark(name, source.map(str::to_owned).into(), method, replication_key).context(
                "its bookmark in the state cannot be used; correct it, or remove it (`--full-refresh`) to start afresh",
            )?;

        let key_properties = self.key_properties(entry, &bookmark);
        let as_columns = settings.document_layout != DocumentLayout::Object;
        let rules = SelectRules::of_stream(&self.select_rules, name, as_columns);
        let selection = Selection::new(entry, &Projection::new(query)?, rules, as_columns);
        let projection = selection.pushdown(key.unwrap_or("_id"));
        let is_event_log = key_properties.is_empty() || key_properties.iter().any(|key| key == DEFAULT_REPLICATION_KEY);
        let facts = Arc::new(StreamFacts {
            label: target.namespace(),
            namespace: namespace(&target.database, &target.collection),
            selection,
            ids_repeat: reading == Reading::Unsorted && key_properties.is_empty(),
            key_properties,
            log_based: method == Method::LogBased,
            bookmarked: method != Method::FullTable,
            form: Form::new(settings),
            layout: settings.document_layout,
            flattening: Flattening::new(settings),
            record_metadata: settings.add_record_metadata,
        });
        let output = |map| {
            Recipe::new(facts.clone(), entry, map, settings, &remembered)
                .map(|(recipe, learned)| (Arc::new(recipe), learned))
        };
        let outputs: Vec<_> = maps.into_iter().map(output).collect::<Result<_>>()?;
        let hides_key = key.is_some_and(|key| !outputs.iter().any(|(recipe, _)| recipe.shows(key)));
        Ok(StreamPlan { name: name.clone(), target, reading, projection, is_event_log, hides_key, bookmark, outputs })
    }

    fn bookmark(
        &self,
        stream: &str,
        source: Vec<String>,
        method: Method,
        key: &str,
    ) -> Result<(Bookmark, Vec<Learned>)> {
        let mut bookmark = resume::resume(stream, self.state.bookmark(stream)?, source, method, key)?;
        if !self.catalog_was_given && self.state.bookmark(stream)?.format_version.is_empty() {
            bookmark.key_properties.clear();
        }
        let learned =
            bookmark.columns.0.iter().map(Learned::deserialize).collect::<Result<_, _>>().context("bad `columns`")?;
        Ok((bookmark, learned))
    }

    /// The catalog's key, unless that is only our default and the target's table has the Python tap's.
    fn key_properties(&self, entry: &CatalogEntry, bookmark: &Bookmark) -> Vec<String> {
        let own = entry.key_properties();
        let is_python_catalog =
            entry.stream_metadata("table-key-properties") == Some(&serde_json::json!([DEFAULT_REPLICATION_KEY]));
        let is_default =
            !entry.has_key_override() && !is_python_catalog && own.iter().all(|key| key == DEFAULT_KEY_PROPERTY);
        if is_default && !bookmark.key_properties.is_empty() { bookmark.key_properties.clone() } else { own }
    }
}

fn reading(entry: &CatalogEntry, target: &Target) -> Result<Reading> {
    let method = entry.method()?;
    if !target.is_stored() {
        if method != Method::FullTable {
            let (stream, method) = (&entry.tap_stream_id, method.name());
            tracing::info!(
                "{stream}: a view, time series or pipeline cannot serve {method}, so it is read as FULL_TABLE"
            );
        }
        return Ok(Reading::Unsorted);
    }
    Ok(match method {
        Method::FullTable => Reading::FullTable,
        Method::LogBased => Reading::LogBased,
        Method::Incremental => Reading::Incremental(key_path(entry)?),
    })
}

/// The path of the replication key inside the document; none for the default.
pub fn key_path(entry: &CatalogEntry) -> Result<Option<String>> {
    let key = entry.replication_key().map(str::trim).unwrap_or_default();
    if ["", DEFAULT_REPLICATION_KEY, DEFAULT_KEY_PROPERTY].contains(&key) {
        return Ok(None);
    }
    // The catalog shows fields under `document`, so people write the key that way too.
    let has_document_field = entry.schema["properties"]["document"]["properties"].get("document").is_some();
    let path = key.strip_prefix("document.").filter(|_| !has_document_field).unwrap_or(field_of(entry, key));
    ensure!(
        path.split('.').all(|name| !name.is_empty() && !name.starts_with('$') && !name.contains('\0')),
        "the replication key `{key}` is not the path of a field"
    );
    Ok(Some(path.to_owned()))
}

fn filter_digest(query: &StreamQuery) -> Result<String> {
    let Some(filter) = &query.filter else { return Ok(String::new()) };
    Ok(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&filter.to_vec()?)))
}
