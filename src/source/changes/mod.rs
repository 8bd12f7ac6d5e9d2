//! Change streams as raw batches. Resuming is ours, not the driver's, so that a position is never skipped.

pub mod events;
pub mod lookup;

use std::time::Duration;

use anyhow::Result;
use bson::{Document, RawDocumentBuf, doc};

use super::retry::{UNAUTHORIZED, Verdict, verdict};
use super::server::{Clock, Cursor, Fetch};
use super::{Server, error_code};
use crate::config::{ChangeStreamImages, Settings};
use crate::plan::position::{Position, token_text};

const STANDALONE: i32 = 40573;
const TOKEN_NOT_IN_STREAM: i32 = 280;

const BATCH_EVENTS: u32 = 4096;

const DOCUMENT_OPERATIONS: [&str; 4] = ["insert", "update", "replace", "delete"];

/// Events after which a collection is no longer the one that was synced, and the end of a stream.
const ENDING_OPERATIONS: [&str; 4] = ["drop", "rename", "dropDatabase", "invalidate"];

/// The kind of change stream that a server has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// Tokens that sort, a position with every batch, and streams of a whole database.
    MongoDb,
    /// Streams of one collection, resumed by token.
    DocumentDb,
    /// As DocumentDB, in one fixed form, with no deletes and no times.
    Cosmos,
}

/// The change stream of some collections of one database.
#[derive(Clone)]
pub struct Watch<'a> {
    pub server: &'a Server,
    pub settings: &'a Settings,
    pub dialect: Dialect,
    pub database: &'a str,
    /// Asks for events such as `create`, which servers before 6.0 refuse to.
    pub expanded: bool,
    /// Lets an event over 16 MB come in parts, which only some servers can.
    pub split: bool,
}

impl<'a> Watch<'a> {
    /// Finds the server's dialect, if need be by trying the stream of `collection`.
    pub async fn new(
        server: &'a Server,
        settings: &'a Settings,
        clock: Clock,
        database: &'a str,
        collection: &str,
    ) -> Self {
        let dialect = if clock.causal { Dialect::MongoDb } else { Dialect::DocumentDb };
        let mut watch = Self { server, settings, dialect, database, expanded: false, split: false };
        if !clock.causal && watch.is_cosmos(collection).await {
            watch.dialect = Dialect::Cosmos;
        }
        watch
    }

    /// Whether updates come without their document, which is then fetched for many at once. A user's pipeline may need
    /// it on the server, and only MongoDB can make a read wait for an event's time.
    pub fn looks_up_in_batches(&self) -> bool {
        self.dialect == Dialect::MongoDb
            && self.settings.change_stream_images == ChangeStreamImages::Lookup
            && self.settings.change_stream_pipeline.is_empty()
    }

    /// A cursor from `position`, or from now. With several collections it is the database's stream.
    pub fn open(&self, collections: &[&str], position: Option<&Position>, max_wait: Duration) -> Result<Cursor> {
        // By time, any set of collections can go on from any token; the events that it covers are then left out.
        let mut options = match position {
            Some(position)
                if self.dialect == Dialect::MongoDb
                    && position.is_sortable()
                    && let Some(time) = position.time() =>
            {
                doc! {"startAtOperationTime": time}
            }
            Some(position) => position.resume_option()?,
            None => Document::new(),
        };
        match self.settings.change_stream_images {
            _ if self.looks_up_in_batches() => {}
            ChangeStreamImages::Lookup => options.extend(doc! {"fullDocument": "updateLookup"}),
            // `required` would let one collection without images fail all that share the stream.
            ChangeStreamImages::Post => options.extend(doc! {"fullDocument": "whenAvailable"}),
            ChangeStreamImages::PreAndPost => {
                options.extend(doc! {"fullDocument": "whenAvailable", "fullDocumentBeforeChange": "whenAvailable"});
            }
        }
        if self.expanded {
            options.insert("showExpandedEvents", true);
        }
        let mut stages = vec![doc! {"$changeStream": options}];
        stages.extend(self.stages(collections));
        let fetch = Fetch { batch_size: Some(BATCH_EVENTS), max_wait: Some(max_wait) };
        self.cursor(collections, stages, fetch)
    }

    fn stages(&self, collections: &[&str]) -> Vec<Document> {
        let own = &self.settings.change_stream_pipeline;
        if self.dialect == Dialect::Cosmos {
            return cosmos_stages().into_iter().chain(own.iter().cloned()).collect();
        }
        let mut stages = Vec::new();
        if collections.len() > 1 {
            let concerns = [doc! {"ns.coll": {"$in": collections}}, doc! {"to.coll": {"$in": collections}}];
            let database_ends = doc! {"operationType": {"$in": ["dropDatabase", "invalidate"]}};
            stages.push(doc! {"$match": {"$or": [&concerns[0], &concerns[1], database_ends]}});
        }
        let is_unwanted = |operation: &&str| !self.settings.operation_types.iter().any(|wanted| wanted == operation);
        let unwanted: Vec<&str> = DOCUMENT_OPERATIONS.into_iter().filter(is_unwanted).collect();
        // Elsewhere a token only resumes a stream that still has its event, and a quiet stream's token grows old.
        if !unwanted.is_empty() && self.dialect == Dialect::MongoDb {
            stages.push(doc! {"$match": {"operationType": {"$nin": unwanted}}});
        }
        // A user's filter must not hide that the collection is gone.
        stages.extend(own.iter().map(|stage| match stage.get_document("$match") {
            Ok(filter) => doc! {"$match": {"$or": [filter, {"operationType": {"$in": ENDING_OPERATIONS.to_vec()}}]}},
            Err(_) => stage.clone(),
        }));
        // It is never used, and with it a large update passes 16 MB.
        stages.push(doc! {"$project": {"updateDescription": 0}});
        stages.extend(self.split.then(|| doc! {"$changeStreamSplitLargeEvent": {}}));
        stages
    }

    fn cursor(&self, collections: &[&str], stages: Vec<Document>, fetch: Fetch) -> Result<Cursor> {
        let mut command = match collections {
            [only] => doc! {"aggregate": only},
            _ => doc! {"aggregate": 1},
        };
        let cursor = fetch.batch_size.map_or_else(Document::new, |size| doc! {"batchSize": size as i32});
        command.extend(doc! {"pipeline": stages, "cursor": cursor});
        Ok(self.server.cursor(self.database, RawDocumentBuf::try_from(&command)?, fetch))
    }

    /// Opens a collection's stream from now, in the plainest form of the dialect, and returns where it stands.
    pub async fn probe(&self, collection: &str) -> Result<Option<Position>> {
        let mut stages = vec![doc! {"$changeStream": {"fullDocument": "updateLookup"}}];
        stages.extend(cosmos_stages().into_iter().filter(|_| self.dialect == Dialect::Cosmos));
        let _lane = self.server.lane().await?;
        let open = || async {
            let mut cursor = self.cursor(&[collection], stages.clone(), Fetch::default())?;
            let batch = cursor.next().await?;
            cursor.close().await;
            let token = batch.as_ref().and_then(|batch| batch.post_batch_token());
            Ok(token.map(token_text).transpose()?.map(Position::Token))
        };
        self.server.retrying(collection, open).await
    }

    /// Tells Cosmos DB from DocumentDB by the one thing that matters: it refuses every stream but its own form.
    async fn is_cosmos(&self, collection: &str) -> bool {
        let refuses = |opened: Result<_>| {
            opened.is_err_and(|error| {
                verdict(&error) == Verdict::Fail
                    && error_code(&error).is_some_and(|code| ![UNAUTHORIZED, STANDALONE].contains(&code))
            })
        };
        let cosmos = Self { dialect: Dialect::Cosmos, ..self.clone() };
        refuses(self.probe(collection).await)
            && cosmos.probe(collection).await.is_ok()
            && refuses(self.probe(collection).await)
    }

    /// Adds the remedy to an error that no retry will cure.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let has_pipeline = !self.settings.change_stream_pipeline.is_empty();
        let remedy = match error_code(&error) {
            Some(STANDALONE) => {
                "LOG_BASED needs a replica set or a sharded cluster, and this server is standalone; start it with `--replSet`, or use INCREMENTAL"
            }
            Some(UNAUTHORIZED) => "LOG_BASED needs the privileges `changeStream` and `find`",
            Some(TOKEN_NOT_IN_STREAM) if has_pipeline => {
                "`change_stream_pipeline` must leave each event's `_id` as it is"
            }
            Some(9 | 260 | TOKEN_NOT_IN_STREAM | 50811 | 40647 | 40648 | 40649) if !has_pipeline => {
                "the server does not accept the bookmark's resume token; correct the state, or load the stream again with `--full-refresh`"
            }
            Some(_) if self.split => {
                "an event is over 16 MB, and this server cannot split it; shrink it with `change_stream_pipeline` or `change_stream_images`"
            }
            Some(_) if self.settings.change_stream_images != ChangeStreamImages::Lookup => {
                "the change stream failed; `change_stream_images` other than `lookup` needs MongoDB 6.0"
            }
            Some(_) if has_pipeline => {
                "the change stream failed; check `change_stream_pipeline` and the bookmark's resume token"
            }
            _ => return error,
        };
        error.context(remedy)
    }

    /// The one write that the tap ever makes.
    pub async fn enable(&self, collection: &str) -> Result<()> {
        let command =
            doc! {"modifyChangeStreams": 1, "database": self.database, "collection": collection, "enable": true};
        self.server.admin_command(command).await?;
        tracing::info!("enabled change streams for {}.{collection}", self.database);
        Ok(())
    }
}

/// What to tell a user whose DocumentDB keeps no change stream for a collection.
pub fn how_to_enable(database: &str, collection: &str) -> String {
    let (database, collection) = (serde_json::Value::from(database), serde_json::Value::from(collection));
    format!(
        "run `db.adminCommand({{modifyChangeStreams: 1, database: {database}, collection: {collection}, enable: true}})`, \
         or set `allow_modify_change_streams`"
    )
}

fn cosmos_stages() -> [Document; 2] {
    [
        doc! {"$match": {"operationType": {"$in": ["insert", "update", "replace"]}}},
        doc! {"$project": {"_id": 1, "fullDocument": 1, "ns": 1, "documentKey": 1}},
    ]
}

/// Whether an event log that wants these operations needs `showExpandedEvents`.
pub fn needs_expanded_events(operation_types: &[String]) -> bool {
    operation_types
        .iter()
        .any(|wanted| !DOCUMENT_OPERATIONS.contains(&&**wanted) && !ENDING_OPERATIONS.contains(&&**wanted))
}

/// The time of the oldest entry of the oplog, where the user may read it.
pub async fn oldest_oplog_seconds(server: &Server) -> Option<u32> {
    let find =
        doc! {"find": "oplog.rs", "projection": {"ts": 1}, "sort": {"$natural": 1}, "limit": 1, "singleBatch": true};
    let reply = server.command("local", find).await.ok()?;
    let entry = reply.get_document("cursor").ok()?.get_array("firstBatch").ok()?.first()?.as_document()?;
    Some(entry.get_timestamp("ts").ok()?.time)
}
