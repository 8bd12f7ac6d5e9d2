//! One stream's catalog entry, from what was found out about it and from its entry in an earlier catalog.

use std::collections::HashSet;

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::{Map, Value as Json, json};

use super::facts::{Definitions, SIZES, Statistics};
use super::inventory::ADDED_BY_QUERY;
use super::layout;
use super::target::{CollectionKind, Target};
use crate::config::Settings;
use crate::config::projection::Projection;
use crate::schema::describe::children;
use crate::schema::infer::Shape;
use crate::schema::kind::Envelope;
use crate::singer::catalog::{CatalogEntry, DEFAULT_KEY_PROPERTY, DEFAULT_REPLICATION_KEY, Metadata, Method};

/// What discovery learned of a stream.
#[derive(Debug, Default)]
pub struct Findings {
    pub statistics: Statistics,
    pub shape: Shape,
    pub sampled: Option<u64>,
    /// The stream's own rows, which a filter or pipeline makes differ from the collection's.
    pub rows: Option<u64>,
    pub is_unreadable: bool,
    pub has_key: bool,
}

pub fn build(
    target: &Target,
    findings: Findings,
    definitions: &Definitions,
    settings: &Settings,
    earlier: Option<&CatalogEntry>,
) -> Result<CatalogEntry> {
    let mut entry = earlier.cloned().unwrap_or_else(|| defaults(target));
    entry.table_name = Some(target.collection.clone());
    let default_key = vec![DEFAULT_KEY_PROPERTY.to_owned()];
    if !findings.has_key && entry.key_properties.as_ref() == Some(&default_key) {
        entry.key_properties = Some(Vec::new());
    }

    let mut root = Map::new();
    for earlier in entry.metadata.extract_if(.., |metadata| metadata.breadcrumb.is_empty()) {
        root.extend(earlier.metadata);
    }
    let key = entry.key_properties.as_ref().map(|key| ("table-key-properties", Some(json!(key))));
    for (name, fact) in facts(target, &findings, definitions).into_iter().chain(key) {
        match fact {
            Some(fact) => root.insert(name.to_owned(), fact),
            None => root.shift_remove(name),
        };
    }

    entry.schema = layout::schema(findings.shape, &Projection::new(&target.query)?, settings, &entry.schema)?;
    let properties = property_metadata(&entry.schema, entry.metadata);
    entry.metadata = [Metadata { breadcrumb: Vec::new(), metadata: root }].into_iter().chain(properties).collect();
    Ok(entry)
}

/// An ordinary collection gets no method, so that each place where a user may set one counts.
fn defaults(target: &Target) -> CatalogEntry {
    let selected = Map::from_iter([("selected-by-default".to_owned(), true.into())]);
    CatalogEntry {
        tap_stream_id: target.name.clone(),
        stream: Some(target.name.clone()),
        replication_method: (!target.is_stored()).then(|| Method::FullTable.to_string()),
        replication_key: target.is_stored().then(|| DEFAULT_REPLICATION_KEY.to_owned()),
        key_properties: Some(vec![DEFAULT_KEY_PROPERTY.to_owned()]),
        metadata: vec![Metadata { breadcrumb: Vec::new(), metadata: selected }],
        ..CatalogEntry::default()
    }
}

/// The stream metadata that each discovery writes anew. `None` removes what an earlier one wrote.
fn facts(target: &Target, findings: &Findings, definitions: &Definitions) -> Vec<(&'static str, Option<Json>)> {
    let flag = |set: bool| set.then_some(Json::Bool(true));
    let has_option = |name| definitions.option(&target.collection, name).is_some_and(|set| *set != false.into());
    let mut facts = vec![
        ("inclusion", Some(json!(if findings.is_unreadable { "unsupported" } else { "available" }))),
        ("database-name", Some(json!(target.database))),
        ("collection-type", Some(json!(target.kind.name()))),
        ("is-view", Some(json!(target.kind == CollectionKind::View))),
        ("is-capped", flag(has_option("capped"))),
        ("is-clustered", flag(has_option("clusteredIndex"))),
        ("is-filtered", flag(target.query.filter.is_some())),
        ("is-pipeline", flag(target.has_pipeline())),
        (ADDED_BY_QUERY, flag(target.query.name.is_some())),
        ("row-count", findings.rows.map(Json::from)),
        ("sampled-documents", findings.sampled.map(Json::from)),
    ];
    facts.extend(SIZES.map(|(name, _)| (name, findings.statistics.sizes.get(name).cloned())));
    facts.push(("indexes", findings.statistics.indexes.clone().map(Json::from)));
    facts
}

type ByPath = IndexMap<Vec<String>, Metadata>;

/// Metadata for every property. The user's deselections stay, even of paths that the schema lacks.
fn property_metadata(schema: &Json, earlier: Vec<Metadata>) -> Vec<Metadata> {
    let path_of = |metadata: &Metadata| metadata.path().into_iter().map(str::to_owned).collect();
    let mut earlier: ByPath = earlier.into_iter().map(|metadata| (path_of(&metadata), metadata)).collect();
    // A sync withholds unlisted fields beside a deselected one, and listing them must not release them.
    let deselected = earlier.iter().filter(|(_, metadata)| !metadata.is_selected()).map(|(path, _)| path);
    let guarded = deselected.filter(|path| !matches!(path.as_slice(), [name] if layout::is_added(name)));
    let guarded: HashSet<_> = guarded.filter_map(|path| Some(path.split_last()?.1.to_vec())).collect();

    let mut all = ByPath::new();
    visit(schema, &mut Vec::new(), &mut |path| {
        if !all.contains_key(path) {
            let is_guarded = guarded.contains(&path[..path.len() - 1]);
            all.insert(path.to_vec(), earlier.swap_remove(path).unwrap_or_else(|| new_metadata(path, is_guarded)));
        }
    });
    all.into_values().chain(earlier.into_values().filter(|metadata| !metadata.is_selected())).collect()
}

/// Visits the path of every property. Arrays add no step, as Meltano's `select` patterns have none for them.
fn visit(schema: &Json, path: &mut Vec<String>, each: &mut impl FnMut(&[String])) {
    for (name, property) in children(schema) {
        path.push(name.clone());
        each(path);
        visit(property, path, each);
        path.pop();
    }
    if let Some(items) = schema.get("items") {
        visit(items, path, each);
    }
}

fn new_metadata(path: &[String], is_guarded: bool) -> Metadata {
    let top_level = if let [name] = path { Some(name.as_str()) } else { None };
    let is_key = matches!(top_level.and_then(Envelope::named), Some(Envelope::ObjectId | Envelope::ReplicationKey));
    let mut metadata =
        Map::from_iter([("inclusion".to_owned(), json!(if is_key { "automatic" } else { "available" }))]);
    if is_guarded && !top_level.is_some_and(layout::is_added) {
        metadata.insert("selected".to_owned(), false.into());
    } else if !is_key {
        metadata.insert("selected-by-default".to_owned(), true.into());
    }
    let breadcrumb = path.iter().flat_map(|name| ["properties".to_owned(), name.clone()]).collect();
    Metadata { breadcrumb, metadata }
}
