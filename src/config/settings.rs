//! Every setting, defined once.
//!
//! The doc comments here are the descriptions that users read: the config schema, `--about`, `meltano.yml` and
//! `docs/settings.md` are generated from this file. `x-section` starts a section of the reference page, and
//! `x-verbatim` keeps the spaces around a value.

use std::collections::BTreeMap;

use bson::Document;
use chrono::{DateTime, Utc};
use indexmap::IndexMap;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{choices::*, date, query};

type JsonObject = Map<String, Value>;

const OPERATION_TYPES: [&str; 13] = [
    "create",
    "createIndexes",
    "delete",
    "drop",
    "dropDatabase",
    "dropIndexes",
    "insert",
    "invalidate",
    "modify",
    "rename",
    "replace",
    "shardCollection",
    "update",
];

/// The settings of tap-mongodb.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Settings {
    /// A `mongodb://` or `mongodb+srv://` connection string. Required, unless `documentdb_credential_json_string` is
    /// set.
    #[schemars(with = "Option<String>", extend("secret" = true, "x-section" = "Connection"))]
    pub mongodb_connection_string: Option<SecretString>,
    /// The user to log in as, not URL-escaped. Beats the one in the connection string.
    pub username: Option<String>,
    /// That user's password, not URL-escaped. Beats the one in the connection string.
    #[schemars(with = "Option<String>", extend("secret" = true, "x-verbatim" = true))]
    pub password: Option<SecretString>,
    /// A DocumentDB secret from AWS Secrets Manager: JSON with `username`, `password`, `host` and `port`. Used in
    /// place of `mongodb_connection_string`.
    #[schemars(with = "Option<String>", extend("secret" = true, "contentMediaType" = "application/json"))]
    pub documentdb_credential_json_string: Option<SecretString>,
    /// More connection string options, as JSON, such as `{"tls": "true", "tlsCAFile": "global-bundle.pem"}`.
    #[schemars(extend("type" = ["object", "string"]))]
    pub documentdb_credential_json_extra_options: JsonObject,
    /// The certificate authorities to trust: a path, an object-store URL, PEM text, or base64 of PEM text.
    pub tls_ca: Option<String>,
    /// The client's certificate and private key together, in any form that `tls_ca` takes.
    #[schemars(with = "Option<String>", extend("secret" = true))]
    pub tls_client_cert: Option<SecretString>,
    /// The password of the private key in `tls_client_cert`.
    #[schemars(with = "Option<String>", extend("secret" = true, "x-verbatim" = true))]
    pub tls_client_key_password: Option<SecretString>,
    /// Accept a server certificate issued for another host name, as through a tunnel. The chain is still verified.
    pub tls_skip_hostname_verification: bool,
    /// How long to wait for one reply from the server before trying again.
    #[schemars(range(min = 1, max = 86_400))]
    pub read_timeout_seconds: u64,
    /// How many times in a row to retry a read that makes no progress.
    #[schemars(range(max = 1_000))]
    pub max_retries: u32,

    /// The database to read. Required, unless `include_filter` is set.
    #[schemars(extend("x-section" = "What to read"))]
    pub database: Option<String>,
    /// Read only these collections. Each item is a regular expression that must match a whole name, in any letter
    /// case.
    pub filter_collections: Vec<String>,
    /// The databases and collections to read, as `{"database regex": ["collection regex"]}`. An empty list means
    /// every collection.
    #[schemars(with = "Option<BTreeMap<String, Vec<String>>>")]
    pub include_filter: Option<IndexMap<String, Vec<String>>>,
    /// The databases and collections never to query, in the form of `include_filter`, which it beats.
    #[schemars(with = "Option<BTreeMap<String, Vec<String>>>")]
    pub exclude_filter: Option<IndexMap<String, Vec<String>>>,
    /// Filters, projections and pipelines that run on the server, one entry for each stream.
    pub streams: Vec<StreamQuery>,
    /// Text to put before each stream's name, joined with `_`.
    pub prefix: String,

    /// Where an INCREMENTAL stream without a bookmark starts, in any ISO 8601 spelling. No zone means UTC.
    #[serde(deserialize_with = "date::deserialize")]
    #[schemars(with = "Option<String>", extend("format" = "date-time", "x-section" = "Replication"))]
    pub start_date: Option<DateTime<Utc>>,
    /// How far behind a time bookmark a late document may land and still be delivered by the next INCREMENTAL run.
    #[schemars(range(max = 315_360_000))]
    pub incremental_lookback_seconds: u64,
    /// Send ACTIVATE_VERSION after a complete FULL_TABLE read or resnapshot, so that the target can retire the rows
    /// that are gone.
    pub emit_activate_version_messages: bool,
    /// Send every document first when a LOG_BASED stream has no bookmark.
    #[schemars(extend("x-section" = "Change streams"))]
    pub initial_snapshot: bool,
    /// What a LOG_BASED stream does when the server no longer has its changes, or its collection was dropped or
    /// renamed: `fail` stops it, `resnapshot` loads it again.
    pub on_lost_history: OnLostHistory,
    /// The document that an update carries. `lookup`: as it is now. `post`: as that change left it. `pre_and_post`:
    /// also as it was before, in `document_before`. The last two need `changeStreamPreAndPostImages` on the
    /// collection.
    pub change_stream_images: ChangeStreamImages,
    /// The change events that become records.
    #[schemars(extend("items" = { "type": "string", "enum": OPERATION_TYPES }))]
    pub operation_types: Vec<String>,
    /// Aggregation stages, in Extended JSON, that the server runs on change events.
    #[serde(deserialize_with = "query::stages")]
    #[schemars(with = "Vec<JsonObject>")]
    pub change_stream_pipeline: Vec<Document>,
    /// Keep streaming changes until a signal arrives, then exit 0.
    pub change_stream_follow: bool,
    /// On a server that reports no stream position, such as DocumentDB, end the run after this long without a change.
    #[schemars(range(min = 1, max = 86_400))]
    pub change_stream_idle_seconds: u64,
    /// Let the tap enable change streams on a DocumentDB collection. This needs the `modifyChangeStreams` privilege,
    /// and AWS charges for the change log.
    pub allow_modify_change_streams: bool,

    /// `object`: each document in one `document` property. `columns`: a column for each top-level field. `flat`: a
    /// column for each field that you declare in the catalog.
    #[schemars(extend("x-section" = "Records and schemas"))]
    pub document_layout: DocumentLayout,
    /// `portable`: plain JSON values. `extended`: `document` as canonical Extended JSON, which loses no type.
    pub value_format: ValueFormat,
    /// `rfc3339`: dates end in `+00:00`. `naive`: dates are UTC with no offset, which target-duckdb needs.
    pub datetime_format: DatetimeFormat,
    /// For a date outside the years 1 to 9999: `datetime` fails the stream, `datetime_clamp` writes the nearest date
    /// in range, and `datetime_auto` writes epoch milliseconds. `datetime_ms` writes every document date as epoch
    /// milliseconds.
    pub datetime_conversion: DatetimeConversion,
    /// Replace invalid UTF-8 and NUL characters with U+FFFD, at any depth.
    pub sanitize_text: bool,
    /// Add `_sdc_extracted_at` and `_sdc_batched_at` to records.
    pub add_record_metadata: bool,
    /// How many documents of each collection discovery samples. 0 reads them all.
    #[schemars(range(max = 10_000_000))]
    pub sample_size: usize,
    /// How many levels of a document the catalog describes. Deeper data is still synced.
    #[schemars(range(max = 32))]
    pub max_schema_depth: usize,

    /// Rename, drop, filter and compute streams and properties, as in the Meltano SDK.
    #[schemars(extend("x-section" = "Stream maps and flattening"))]
    pub stream_maps: JsonObject,
    /// Values that stream map expressions read as `config`.
    pub stream_map_config: JsonObject,
    /// Options of `fake` in stream map expressions.
    pub faker_config: Option<FakerConfig>,
    /// Turn nested properties into columns. Needs `flattening_max_depth`.
    pub flattening_enabled: bool,
    /// How many levels to flatten.
    #[schemars(range(max = 100))]
    pub flattening_max_depth: Option<usize>,
    /// Shorten a flattened name once it has this many characters.
    #[schemars(range(min = 1, max = 65_535))]
    pub flattening_max_key_length: usize,
    /// The text between the parts of a flattened name.
    #[schemars(extend("x-verbatim" = true))]
    pub flattening_separator: String,

    /// Write files and send BATCH messages in place of RECORD messages.
    #[schemars(extend("x-section" = "Batch files"))]
    pub batch_config: Option<BatchConfig>,

    /// `id`: scan in `_id` order, which can resume. `natural`: scan in storage order, which costs the server less, but
    /// starts again when interrupted.
    #[schemars(extend("x-section" = "Speed"))]
    pub scan_order: ScanOrder,
    /// How many cursors are open at once, across all streams.
    #[schemars(range(min = 1, max = 256))]
    pub max_parallel_reads: usize,
    /// How many threads turn BSON into output. By default, one for each core, up to 8.
    #[schemars(range(min = 1, max = 256))]
    pub encode_threads: Option<usize>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mongodb_connection_string: None,
            username: None,
            password: None,
            documentdb_credential_json_string: None,
            documentdb_credential_json_extra_options: Map::new(),
            tls_ca: None,
            tls_client_cert: None,
            tls_client_key_password: None,
            tls_skip_hostname_verification: false,
            read_timeout_seconds: 300,
            max_retries: 8,
            database: None,
            filter_collections: Vec::new(),
            include_filter: None,
            exclude_filter: None,
            streams: Vec::new(),
            prefix: String::new(),
            start_date: None,
            incremental_lookback_seconds: 300,
            emit_activate_version_messages: false,
            initial_snapshot: true,
            on_lost_history: OnLostHistory::Fail,
            change_stream_images: ChangeStreamImages::Lookup,
            operation_types: ["create", "delete", "insert", "replace", "update"].map(String::from).into(),
            change_stream_pipeline: Vec::new(),
            change_stream_follow: false,
            change_stream_idle_seconds: 10,
            allow_modify_change_streams: false,
            document_layout: DocumentLayout::Object,
            value_format: ValueFormat::Portable,
            datetime_format: DatetimeFormat::Rfc3339,
            datetime_conversion: DatetimeConversion::Datetime,
            sanitize_text: false,
            add_record_metadata: false,
            sample_size: 1000,
            max_schema_depth: 3,
            stream_maps: Map::new(),
            stream_map_config: Map::new(),
            faker_config: None,
            flattening_enabled: false,
            flattening_max_depth: None,
            flattening_max_key_length: 255,
            flattening_separator: "__".into(),
            batch_config: None,
            scan_order: ScanOrder::Id,
            max_parallel_reads: 4,
            encode_threads: None,
        }
    }
}

/// A query that refines a collection's stream, or adds a stream.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
// An ignored key here could be a filter or an exclusion that the user relies on.
#[serde(deny_unknown_fields)]
pub struct StreamQuery {
    /// The collection or view to read.
    #[schemars(extend("x-verbatim" = true))]
    pub collection: String,
    /// Its database. By default, `database`.
    pub database: Option<String>,
    /// Adds a stream of this name. Without it, the entry refines the collection's own stream.
    pub name: Option<String>,
    /// A query, in Extended JSON, that documents must match. Not for LOG_BASED streams.
    #[serde(default, deserialize_with = "query::document")]
    #[schemars(with = "Option<JsonObject>")]
    pub filter: Option<Document>,
    /// A projection, in Extended JSON. It holds in samples, scans and changes.
    #[serde(default, deserialize_with = "query::document")]
    #[schemars(with = "Option<JsonObject>")]
    pub projection: Option<Document>,
    /// Dotted paths of fields that never leave the server.
    #[serde(default)]
    pub exclude_fields: Vec<String>,
    /// Aggregation stages, in Extended JSON, whose result is the stream. It is read in full on each run.
    #[serde(default, deserialize_with = "query::stages")]
    #[schemars(with = "Option<Vec<JsonObject>>")]
    pub pipeline: Option<Vec<Document>>,
}

/// Options of `fake` in stream map expressions.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FakerConfig {
    /// Makes fake values repeat from run to run.
    #[schemars(extend("type" = ["string", "number", "boolean"]))]
    pub seed: Option<Value>,
    /// The locales of fake values, such as `en_US`.
    pub locale: Vec<String>,
}

/// How batch files are written.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BatchConfig {
    /// The kind of file. Without it, the tap sends RECORD messages.
    pub encoding: Option<BatchEncoding>,
    /// Where the files go.
    pub storage: BatchStorage,
    /// The most rows in one file. By default 100,000, and fewer when rows are large.
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub batch_size: Option<usize>,
}

/// The kind of batch file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BatchEncoding {
    /// The file format. Setting it turns batch files on.
    pub format: BatchFormat,
    /// How each file is compressed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compression: Option<Compression>,
}

/// Where batch files go.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BatchStorage {
    /// A folder, or a `file://`, `s3://`, `gs://` or `az://` URL. By default, a folder in the temporary directory.
    pub root: Option<String>,
    /// Text to put before each file's name.
    pub prefix: String,
}
