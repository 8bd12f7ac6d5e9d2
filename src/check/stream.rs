//! What one stream needs: the right to read, an index on its key, and a change stream.

use std::time::Duration;

use bson::doc;

use super::report::{Level, Section};
use crate::config::{ChangeStreamImages, Settings};
use crate::discover::Target;
use crate::plan::key_path;
use crate::raw::{Type, Value};
use crate::singer::catalog::{CatalogEntry, Method};
use crate::source::changes::{Dialect, Watch, how_to_enable};
use crate::source::retry::{UNAUTHORIZED, Verdict, verdict};
use crate::source::server::Clock;
use crate::source::{Server, error_code};

type Finding = (Level, String);

pub struct Subject<'a> {
    pub target: Target,
    pub entry: &'a CatalogEntry,
    pub clock: Clock,
    /// No catalog was given, so the user has yet to choose a method.
    pub is_discovered: bool,
}

impl Subject<'_> {
    pub async fn examine(&self, server: &Server, settings: &Settings) -> Section {
        let target = &self.target;
        let mut section = Section::new(format!("Stream {} ({})", target.name, target.namespace()));
        let Some(mut method) = section.unless_failed(self.entry.method()) else { return section };
        if !target.is_stored() && method != Method::FullTable {
            section.add(Level::Note, format!("a view, time series or pipeline cannot be read as {}", method.name()));
            method = Method::FullTable;
        }

        let find = doc! {"find": &target.collection, "limit": 1, "batchSize": 0, "singleBatch": true};
        match server.command(&target.database, find).await {
            Ok(_) => section.add(Level::Ok, format!("can be read; its method is {}", method.name())),
            Err(error) => {
                section.add(Level::Failed, self.refusal(&error, "find"));
                return section;
            }
        }

        if method == Method::Incremental {
            let (level, text) = self.key_index(server).await;
            section.add(level, text);
        }
        if method == Method::LogBased {
            let (level, text) = self.change_stream(server, settings).await;
            section.add(level, text);
            if level != Level::Failed && settings.change_stream_images != ChangeStreamImages::Lookup {
                let (level, text) = self.images(server).await;
                section.add(level, text);
            }
        } else if self.is_discovered && target.is_stored() {
            match self.change_stream(server, settings).await {
                (Level::Ok, text) => section.add(Level::Ok, text),
                (_, text) => section.add(Level::Note, format!("for LOG_BASED: {text}")),
            }
        }
        section
    }

    fn refusal(&self, error: &anyhow::Error, action: &str) -> String {
        if error_code(error) == Some(UNAUTHORIZED) {
            format!("the user lacks `{action}` on {}; grant that, or the `read` role", self.target.namespace())
        } else {
            format!("{error:#}")
        }
    }

    async fn key_index(&self, server: &Server) -> Finding {
        let key = &match key_path(self.entry) {
            Ok(Some(key)) if key != "_id" => key,
            Ok(_) => return (Level::Ok, "the replication key _id has an index".to_owned()),
            Err(error) => return (Level::Failed, error.to_string()),
        };
        let Target { database, collection, .. } = &self.target;
        let list = doc! {"listIndexes": collection};
        match server.fold(database, list, || false, |found, index| *found |= orders_by(index, key)).await {
            Ok(true) => (Level::Ok, format!("the replication key {key} has an index")),
            Ok(false) => (
                Level::Warning,
                format!(
                    "the replication key {key} has no index, so each run scans and sorts the collection; \
                     run db.getCollection({collection:?}).createIndex({{{key:?}: 1, _id: 1}})"
                ),
            ),
            Err(error) => (Level::Note, format!("its indexes are unknown: {}", self.refusal(&error, "listIndexes"))),
        }
    }

    async fn change_stream(&self, server: &Server, settings: &Settings) -> Finding {
        let Target { database, collection, .. } = &self.target;
        let watch = Watch::new(server, settings, self.clock, database, collection).await;
        let open = || async { watch.open(&[collection], None, Duration::ZERO)?.next().await };
        let error = match server.retrying(&self.target.name, open).await {
            Ok(_) if watch.dialect == Dialect::Cosmos => {
                return (Level::Warning, "its change stream opens, but this server reports no deletes".to_owned());
            }
            Ok(_) => return (Level::Ok, "its change stream opens".to_owned()),
            Err(error) => error,
        };
        let problem = match verdict(&error) {
            Verdict::ChangeStreamsOff if settings.allow_modify_change_streams => {
                return (Level::Note, "change streams are off; the first run will try to enable them".to_owned());
            }
            Verdict::ChangeStreamsOff => format!("change streams are off; {}", how_to_enable(database, collection)),
            _ => self.refusal(&watch.explain(error), "changeStream"),
        };
        (Level::Failed, problem)
    }

    async fn images(&self, server: &Server) -> Finding {
        let Target { database, collection, .. } = &self.target;
        let list = doc! {"listCollections": 1, "filter": {"name": collection}};
        match server.fold(database, list, || false, |kept, entry| *kept = keeps_images(entry)).await {
            Ok(true) => (Level::Ok, "the server keeps its pre- and post-images".to_owned()),
            Ok(false) => (
                Level::Failed,
                format!(
                    "change_stream_images needs images that the server does not keep; on MongoDB 6.0 or later, run \
                     db.runCommand({{collMod: {collection:?}, changeStreamPreAndPostImages: {{enabled: true}}}})"
                ),
            ),
            Err(error) => (Level::Note, format!("its images are unknown: {}", self.refusal(&error, "listCollections"))),
        }
    }
}

/// Whether the index holds every document, in the order of `key`.
fn orders_by(index: Value<'_>, key: &str) -> bool {
    let first = index.get("key").and_then(|fields| fields.elements().next()?.ok());
    // Hashed, text and geospatial indexes name their kind where others give a direction.
    first.is_some_and(|(name, direction)| name == key.as_bytes() && direction.kind != Type::String)
        && index.get("partialFilterExpression").is_none()
        && !index.get("hidden").is_some_and(Value::boolean)
}

fn keeps_images(entry: Value<'_>) -> bool {
    let path = ["options", "changeStreamPreAndPostImages", "enabled"];
    path.into_iter().try_fold(entry, Value::get).is_some_and(Value::boolean)
}
