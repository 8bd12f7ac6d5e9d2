//! The state: a bookmark for each stream.
//!
//! Meltano deep-merges one state into the last, so a bookmark always has every key, as a string or an array.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

pub const FORMAT_VERSION: &str = "1";

#[derive(Debug, Clone, Default, Serialize)]
pub struct State {
    bookmarks: IndexMap<String, Entry>,
    #[serde(flatten)]
    other: Map<String, Json>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
enum Entry {
    /// As it came, whoever wrote it.
    Given(Json),
    Earned(Box<Bookmark>),
}

/// An empty string is a value that is not set.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bookmark {
    pub replication_key: String,
    /// The greatest key that was delivered, or a change stream's resume token.
    pub replication_key_value: String,
    /// Empty in a bookmark of the Python tap.
    pub format_version: String,
    /// Database, collection, method, key and a digest of the filter. If any changes, the stream starts afresh.
    pub source: Vec<String>,
    /// The BSON type of `replication_key_value`.
    pub key_type: String,
    /// The key at which the look-back window starts.
    pub window_start: String,
    /// A digest of what was delivered from `window_start` up to the bookmark.
    pub window_digest: String,
    /// A digest of what was delivered past the bookmark: keys that lay in the future.
    pub future_digest: String,
    /// The last `_id` of an unfinished read of everything, as hex of a BSON document.
    pub scan_position: String,
    /// `pending` until a LOG_BASED snapshot is complete.
    pub snapshot: String,
    /// Where a change stream starts, as `seconds:increment`, while the server has given no token.
    pub cluster_time: String,
    /// The version that an unfinished read will activate.
    pub table_version: String,
    /// The `_id` type whose `object_id` is plain text.
    pub plain_id_type: String,
    /// The key that was taken over from the Python tap.
    pub key_properties: Vec<String>,
    /// The columns of each output.
    pub columns: Columns,
}

/// Shared, since a bookmark is copied for every piece of rows.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<Json>", into = "Vec<Json>")]
pub struct Columns(pub Arc<Vec<Json>>);

impl From<Vec<Json>> for Columns {
    fn from(columns: Vec<Json>) -> Self {
        Self(Arc::new(columns))
    }
}

impl From<Columns> for Vec<Json> {
    fn from(columns: Columns) -> Self {
        columns.0.to_vec()
    }
}

impl State {
    /// Also takes a whole STATE message, and what `meltano state get` prints.
    pub fn parse(state: Option<Json>) -> Result<Self> {
        let mut other = match state {
            None | Some(Json::Null) => Map::new(),
            Some(Json::Object(state)) => state,
            Some(_) => bail!("the state must be a JSON object"),
        };
        let wrapper = if other.get("type").is_some_and(|kind| kind == "STATE") { "value" } else { "singer_state" };
        if !other.contains_key("bookmarks") && other.contains_key(wrapper) {
            return Self::parse(other.remove(wrapper));
        }
        let bookmarks = match other.shift_remove("bookmarks") {
            None | Some(Json::Null) => Map::new(),
            Some(Json::Object(bookmarks)) => bookmarks,
            Some(_) => bail!("`bookmarks` in the state must be an object, with a bookmark for each stream"),
        };
        Ok(Self {
            bookmarks: bookmarks.into_iter().map(|(stream, given)| (stream, Entry::Given(given))).collect(),
            other,
        })
    }

    /// The stream's bookmark; an empty one if it has none.
    pub fn bookmark(&self, stream: &str) -> Result<Bookmark> {
        let given = match self.bookmarks.get(stream) {
            None | Some(Entry::Given(Json::Null)) => return Ok(Bookmark::default()),
            Some(Entry::Earned(bookmark)) => return Ok(*bookmark.clone()),
            Some(Entry::Given(given)) => given.as_object().context("it is not an object")?,
        };
        // People who set a bookmark by hand write numbers as numbers, and clear one with null.
        let values = given.iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| match value {
            Json::Number(number) => (key.clone(), number.to_string().into()),
            other => (key.clone(), other.clone()),
        });
        let bookmark = Bookmark::deserialize(values.collect::<Json>())?;
        ensure!(
            ["", FORMAT_VERSION].contains(&bookmark.format_version.as_str()),
            "it has format version {}, which only a later release of the tap can read; upgrade the tap",
            bookmark.format_version
        );
        Ok(bookmark)
    }

    /// Tells whether that changed the state.
    pub fn set(&mut self, stream: &str, bookmark: Box<Bookmark>) -> bool {
        match self.bookmarks.get_mut(stream) {
            Some(Entry::Earned(known)) if *known == bookmark => return false,
            Some(entry) => *entry = Entry::Earned(bookmark),
            None => drop(self.bookmarks.insert(stream.to_owned(), Entry::Earned(bookmark))),
        }
        true
    }
}
