//! What the server says about databases and collections, as far as this user may ask.

use std::collections::HashMap;

use anyhow::Result;
use bson::{Bson, Document, RawDocumentBuf, doc, rawdoc};
use serde_json::{Map, Value, json};

use super::ask::{answer, list};
use super::stages;
use super::target::{CollectionKind, Target};
use crate::config::projection::Projection;
use crate::raw::{self, Type};
use crate::source::Server;

/// Statistics as the catalog names them, and as `collStats` does.
pub const SIZES: [(&str, &str); 4] = [
    ("data-size-bytes", "size"),
    ("storage-size-bytes", "storageSize"),
    ("index-size-bytes", "totalIndexSize"),
    ("average-document-bytes", "avgObjSize"),
];

/// The same for `dbStats`.
const DATABASE_SIZES: [(&str, &str); 6] = [
    ("collections", "collections"),
    ("views", "views"),
    ("row-count", "objects"),
    ("data-size-bytes", "dataSize"),
    ("storage-size-bytes", "storageSize"),
    ("index-size-bytes", "indexSize"),
];

/// The server's own limit on views of views.
const MAX_VIEW_DEPTH: usize = 20;

/// A reply of statistics, empty if the server refused. It is read in place, as nearly all of it is of no interest.
struct Figures(RawDocumentBuf);

impl Figures {
    async fn ask(server: &Server, database: &str, command: RawDocumentBuf) -> Result<Self> {
        Ok(Self(answer(server.raw_command(database, command).await)?.unwrap_or_default()))
    }

    fn get(&self, key: &str) -> Option<raw::Value<'_>> {
        raw::Value::document(self.0.as_bytes()).first(key)
    }

    fn number(&self, key: &str) -> Option<u64> {
        let value = self.get(key)?;
        match value.kind {
            Type::Int32 | Type::Int64 => value.integer().try_into().ok(),
            Type::Double => Some(value.double() as u64),
            _ => None,
        }
    }

    fn numbers(&self, names: &[(&str, &str)]) -> Map<String, Value> {
        names.iter().filter_map(|(ours, theirs)| Some((ours.to_string(), self.number(theirs)?.into()))).collect()
    }
}

/// A database's name and statistics.
pub async fn database(server: &Server, name: &str) -> Result<Value> {
    let mut facts = Map::from_iter([("name".to_owned(), name.into())]);
    facts.extend(Figures::ask(server, name, rawdoc! {"dbStats": 1}).await?.numbers(&DATABASE_SIZES));
    Ok(facts.into())
}

/// The options that one database's collections were created with.
#[derive(Debug, Default)]
pub struct Definitions(HashMap<String, Document>);

impl Definitions {
    pub async fn read(server: &Server, database: &str) -> Result<Self> {
        let entries = answer(list(server, database, doc! {"listCollections": 1}).await)?.unwrap_or_default();
        let options = |entry: &Document| {
            Some((entry.get_str("name").ok()?.to_owned(), entry.get_document("options").ok()?.clone()))
        };
        Ok(Self(entries.iter().filter_map(options).collect()))
    }

    pub fn option(&self, collection: &str, name: &str) -> Option<&Bson> {
        self.0.get(collection)?.get(name)
    }

    /// Every stage between stored documents and the stream's rows, and whether those documents have unique ids.
    /// `None` when that cannot be seen.
    pub fn lineage(&self, target: &Target) -> Option<(Vec<Document>, bool)> {
        let mut all = target.stages();
        if target.kind != CollectionKind::View {
            return Some((all, target.kind == CollectionKind::Collection));
        }
        let mut options = self.0.get(&target.collection)?;
        for _ in 0..MAX_VIEW_DEPTH {
            let Ok(source) = options.get_str("viewOn") else { break };
            all.splice(..0, options.get_array("pipeline").ok()?.iter().filter_map(Bson::as_document).cloned());
            let Some(next) = self.0.get(source) else { break };
            options = next;
        }
        Some((all, !options.contains_key("timeseries")))
    }

    /// Whether nothing in its definition lets two rows share an `_id`.
    pub fn allow_key(&self, target: &Target) -> bool {
        let (all, unique) = self.lineage(target).unwrap_or_else(|| (target.stages(), true));
        stages::keep_ids_unique(&all, unique)
    }
}

/// One collection's size and indexes.
#[derive(Debug, Default)]
pub struct Statistics {
    pub rows: Option<u64>,
    pub average_bytes: Option<u64>,
    pub sizes: Map<String, Value>,
    pub indexes: Option<Vec<Value>>,
}

impl Statistics {
    pub async fn read(server: &Server, target: &Target, projection: &Projection) -> Result<Self> {
        let Target { database, collection, .. } = target;
        if target.kind == CollectionKind::View {
            return Ok(Self::default());
        }
        let figures = Figures::ask(server, database, rawdoc! {"collStats": collection.as_str()}).await?;
        let mut rows = figures.number("count");
        if rows.is_none() && target.kind == CollectionKind::Collection {
            // Without a query this reads a counter, and needs only `find`.
            rows = Figures::ask(server, database, rawdoc! {"count": collection.as_str()}).await?.number("n");
        }
        // Most collections have no other index, which saves a round trip.
        let has_id_index = figures.get("indexSizes").is_some_and(|sizes| sizes.first("_id_").is_some());
        let indexes = if has_id_index && figures.number("nindexes") == Some(1) {
            Some(vec![doc! {"name": "_id_", "key": {"_id": 1}}])
        } else {
            answer(list(server, database, doc! {"listIndexes": collection}).await)?.ok()
        };
        Ok(Self {
            rows,
            average_bytes: figures.number("avgObjSize"),
            sizes: figures.numbers(&SIZES),
            indexes: indexes.map(|all| all.iter().filter_map(|index| describe_index(index, projection)).collect()),
        })
    }
}

/// `None` for an index whose name or keys would give a withheld field away.
fn describe_index(index: &Document, projection: &Projection) -> Option<Value> {
    let mut keys = Vec::new();
    for (field, order) in index.get_document("key").ok()? {
        match (field.as_str(), index.get_document("weights")) {
            // A text index lists its fields apart, and has two stand-ins among its keys.
            ("_fts", Ok(weights)) => keys.extend(weights.keys().map(|field| (field, json!("text")))),
            ("_ftsx", Ok(_)) => {}
            _ => keys.push((field, order.clone().into_relaxed_extjson())),
        }
    }
    if !keys.iter().all(|(field, _)| projection.shows(&field.split('.').map(str::to_owned).collect::<Vec<_>>())) {
        return None;
    }
    let name = index.get_str("name").ok()?;
    let key: Map<_, _> = keys.into_iter().map(|(field, order)| (field.clone(), order)).collect();
    let mut described = json!({"name": name, "key": key});
    let flags = [
        ("unique", name == "_id_" || index.get_bool("unique").unwrap_or(false)),
        ("sparse", index.get_bool("sparse").unwrap_or(false)),
        // Its filter holds values.
        ("partial", index.contains_key("partialFilterExpression")),
    ];
    for (flag, _) in flags.into_iter().filter(|(_, set)| *set) {
        described[flag] = true.into();
    }
    if let Some(seconds) = index.get("expireAfterSeconds") {
        described["expire-after-seconds"] = seconds.clone().into_relaxed_extjson();
    }
    Some(described)
}
