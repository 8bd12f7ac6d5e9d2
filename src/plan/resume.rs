//! What a stream's stored bookmark means for this run: carry on, take over from the Python tap, or start afresh.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::key;
use super::position::Position;
use crate::encode::identity::PlainType;
use crate::raw::{self, OwnedValue, Value};
use crate::singer::catalog::{DEFAULT_REPLICATION_KEY, Method};
use crate::singer::state::{Bookmark, FORMAT_VERSION};

/// What the Python tap stores when it has no position.
const PYTHON_START: &str = "1970-01-01";

pub const SNAPSHOT_PENDING: &str = "pending";

/// The bookmark to go on from. `source` is what the stream reads now: see [`Bookmark::source`].
pub fn resume(
    stream: &str,
    stored: Bookmark,
    source: Vec<String>,
    method: Method,
    replication_key: &str,
) -> Result<Bookmark> {
    let is_foreign = stored.format_version.is_empty();
    let has_value = !stored.replication_key_value.is_empty() && stored.replication_key_value != PYTHON_START;
    let mut fresh = Bookmark {
        replication_key: replication_key.to_owned(),
        format_version: FORMAT_VERSION.to_owned(),
        // These describe the target's table, which is still there.
        key_properties: stored.key_properties.clone(),
        columns: stored.columns.clone(),
        plain_id_type: if stored.source.get(..2) == source.get(..2) {
            stored.plain_id_type.clone()
        } else {
            String::new()
        },
        source,
        ..Bookmark::default()
    };
    let bookmark = match is_foreign {
        false if stored.source == fresh.source => stored,
        false => {
            tracing::info!(
                "{stream}: its collection, replication method, key or filter has changed, so it starts afresh"
            );
            fresh
        }
        true if !has_value => fresh,
        true => {
            let written_by = python_method(&stored)?;
            if written_by.is_some() {
                fresh.key_properties = vec![DEFAULT_REPLICATION_KEY.to_owned()];
            }
            if written_by == Some(method) && [DEFAULT_REPLICATION_KEY, "_id"].contains(&replication_key) {
                fresh.replication_key_value = stored.replication_key_value;
                if method == Method::Incremental {
                    "objectId".clone_into(&mut fresh.key_type);
                    "objectId".clone_into(&mut fresh.plain_id_type);
                }
            } else {
                tracing::info!(
                    "{stream}: its bookmark is of another tap, replication method or key, so it starts afresh"
                );
            }
            fresh
        }
    };
    match method {
        Method::LogBased => drop(Position::read(&bookmark)?),
        Method::Incremental => drop(last_key(&bookmark)?),
        Method::FullTable => {}
    }
    scan_position(&bookmark)?;
    table_version(&bookmark)?;
    plain_type(&bookmark)?;
    Ok(bookmark)
}

/// The method under which the Python tap wrote a bookmark; none if another tap did.
fn python_method(stored: &Bookmark) -> Result<Option<Method>> {
    if !["", DEFAULT_REPLICATION_KEY].contains(&stored.replication_key.as_str()) {
        return Ok(None);
    }
    // A cut token such as `8200` would pass for a year.
    if !stored.replication_key_value.starts_with("82") && key::parse("objectId", &stored.replication_key_value).is_ok()
    {
        return Ok(Some(Method::Incremental));
    }
    ensure!(
        Position::read(stored).is_ok(),
        "`replication_key_value` is neither `<date>|<ObjectId>` nor a resume token"
    );
    Ok(Some(Method::LogBased))
}

pub fn last_key(bookmark: &Bookmark) -> Result<Option<OwnedValue>> {
    let key_type = if bookmark.key_type.is_empty() { "objectId" } else { &bookmark.key_type };
    let parse =
        |text: &String| key::parse(key_type, text).with_context(|| format!("`replication_key_value` is no {key_type}"));
    Some(&bookmark.replication_key_value).filter(|text| !text.is_empty()).map(parse).transpose()
}

pub fn scan_position(bookmark: &Bookmark) -> Result<Option<OwnedValue>> {
    if bookmark.scan_position.is_empty() {
        return Ok(None);
    }
    let bytes = const_hex::decode(&bookmark.scan_position).unwrap_or_default();
    Ok(Some(Value::document(&bytes).first("_id").context("`scan_position` holds no `_id`")?.to_owned()))
}

pub fn set_scan_position(bookmark: &mut Bookmark, id: Value<'_>) {
    bookmark.scan_position = const_hex::encode(raw::document([("_id", id)]).bytes);
}

pub fn table_version(bookmark: &Bookmark) -> Result<Option<i64>> {
    Some(&bookmark.table_version)
        .filter(|text| !text.is_empty())
        .map(|text| text.parse().context("`table_version` is no integer"))
        .transpose()
}

pub fn plain_type(bookmark: &Bookmark) -> Result<Option<PlainType>> {
    let name = Some(bookmark.plain_id_type.as_str()).filter(|name| !name.is_empty());
    Option::deserialize(serde_json::json!(name)).context("`plain_id_type` is unknown")
}

pub fn set_plain_type(bookmark: &mut Bookmark, plain: PlainType) {
    serde_json::json!(plain).as_str().unwrap_or_default().clone_into(&mut bookmark.plain_id_type);
}
