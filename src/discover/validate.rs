//! What can be refused in the filters and in `streams` without a server.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use bson::{Bson, Document};

use super::scope::Scope;
use super::{names, stages};
use crate::config::projection::{Projection, is_operator};
use crate::config::{Settings, StreamQuery};

pub fn validate(settings: &Settings) -> Result<()> {
    let scope = Scope::new(settings)?;
    let mut refined = HashSet::new();
    let mut added = HashSet::new();
    for query in &settings.streams {
        let mut check = || {
            let database = database_of(settings, query)?;
            ensure!(!query.collection.is_empty(), "`collection` is empty");
            if let Some(name) = &query.name {
                ensure!(!name.trim().is_empty(), "`name` is empty; name the stream, or leave `name` out");
                ensure!(added.insert(names::of_query(settings, name)), "another entry has this `name`; rename one");
            } else {
                ensure!(
                    settings.include_filter.is_some() || settings.database.as_deref() == Some(database),
                    "it refines a stream of database {database:?}, which is not read; give the entry a `name`, or \
                     list the database in `include_filter`"
                );
                ensure!(
                    refined.insert((database, &query.collection)),
                    "another entry refines this collection; merge them, or give one a `name`"
                );
            }
            check_query(query, database, &scope)
        };
        check().with_context(|| label(query))?;
    }
    Ok(())
}

/// How errors refer to an entry.
pub fn label(query: &StreamQuery) -> String {
    format!("`streams` entry {:?}", query.name.as_ref().unwrap_or(&query.collection))
}

pub fn database_of<'a>(settings: &'a Settings, query: &'a StreamQuery) -> Result<&'a str> {
    let database = query.database.as_deref().or(settings.database.as_deref());
    database.context("it needs a `database`, as the setting of that name is unset")
}

fn check_query(query: &StreamQuery, database: &str, scope: &Scope) -> Result<()> {
    Projection::new(query)?;
    if let Some(filter) = &query.filter {
        check_filter(filter).context("`filter`")?;
    }
    check_pipeline(query.pipeline.iter().flatten(), database, scope).context("`pipeline`")
}

/// Only the outline. The server, which knows its own operators, checks the rest before anything is read.
fn check_filter(filter: &Document) -> Result<()> {
    for (key, value) in filter {
        match key.as_str() {
            "$and" | "$or" | "$nor" => {
                let clauses = documents(value).filter(|clauses| !clauses.is_empty());
                clauses
                    .with_context(|| format!("{key} takes an array of queries"))?
                    .into_iter()
                    .try_for_each(check_filter)?;
            }
            "$where" => bail!("$where is not supported; use $expr"),
            "$alwaysFalse" | "$alwaysTrue" | "$comment" | "$expr" | "$jsonSchema" | "$sampleRate" | "$text" => {}
            _ => ensure!(!is_operator(key), "{key:?} cannot stand at the top of a query; begin with a field name"),
        }
    }
    Ok(())
}

fn check_pipeline<'a>(pipeline: impl IntoIterator<Item = &'a Document>, database: &str, scope: &Scope) -> Result<()> {
    for (index, stage) in pipeline.into_iter().enumerate() {
        check_stage(stage, database, scope).with_context(|| format!("stage {}", index + 1))?;
    }
    Ok(())
}

fn check_stage(stage: &Document, database: &str, scope: &Scope) -> Result<()> {
    let name = stages::name(stage);
    ensure!(stage.len() == 1 && name.starts_with('$'), "a stage has exactly one key, its name, such as \"$match\"");
    ensure!(!matches!(name, "$out" | "$merge"), "{name} writes to the server, which the tap never does; remove it");
    ensure!(name != "$changeStream", "$changeStream never ends; use the LOG_BASED replication method");
    if let Some((other, collection)) = stages::joined(stage) {
        let excluded = scope.excludes(other.unwrap_or(database), collection)?;
        ensure!(!excluded, "{name} reads {collection:?}, which `exclude_filter` excludes; change one of them");
    }
    for pipeline in stages::nested(stage) {
        let pipeline =
            documents(pipeline).with_context(|| format!("a pipeline in {name} must be an array of stages"))?;
        check_pipeline(pipeline, database, scope).with_context(|| name.to_owned())?;
    }
    Ok(())
}

fn documents(array: &Bson) -> Option<Vec<&Document>> {
    array.as_array()?.iter().map(Bson::as_document).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn check(streams: Value) -> Result<()> {
        validate(&Settings {
            database: Some("shop".to_owned()),
            exclude_filter: from_value(json!({"shop": ["secrets"]})).unwrap(),
            streams: from_value(streams).unwrap(),
            ..Settings::default()
        })
    }

    #[test]
    fn a_bad_entry_is_named_with_its_cause() {
        let writes = json!({"$facet": {"a": [{"$lookup": {"from": "b", "pipeline": [{"$merge": "c"}]}}]}});
        for (key, value, cause) in [
            ("pipeline", json!([{"$match": {}}, {"$out": "copy"}]), "stage 2: $out writes"),
            ("pipeline", json!([writes]), "$merge writes"),
            ("pipeline", json!([{"$match": {}, "$out": "copy"}]), "exactly one key"),
            ("pipeline", json!([{"$unionWith": "secrets"}]), "exclude_filter"),
            ("filter", json!({"$or": [{"$gt": 1}]}), "\"$gt\" cannot stand"),
            ("filter", json!({"$and": {}}), "array of queries"),
            ("exclude_fields", json!(["a."]), "not a field path"),
            ("database", json!("other"), "is not read"),
        ] {
            let error = format!("{:#}", check(json!([{"collection": "users", key: value}])).unwrap_err());
            assert!(error.contains("entry \"users\"") && error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_collection_is_refined_once_and_a_name_is_used_once() {
        let (plain, named) = (json!({"collection": "a"}), |name| json!({"collection": "a", "name": name}));
        assert!(check(json!([plain, named("b"), named("c")])).is_ok());
        assert!(check(json!([plain, plain])).is_err());
        assert!(check(json!([named("b"), named("B")])).is_err());
    }

    #[test]
    fn a_stage_name_inside_a_value_is_no_stage() {
        let stage = json!({"$set": {"text": {"$literal": {"pipeline": [{"$out": "x"}]}}}});
        assert!(check(json!([{"collection": "a", "pipeline": [stage]}])).is_ok());
    }
}
