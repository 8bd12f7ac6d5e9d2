//! Small questions to the server that shape a scan.

use std::ops::Bound;

use anyhow::Result;
use bson::{Bson, RawDocumentBuf, doc};

use super::class::{Class, Range};
use super::query::{Collection, Key, Read, field, int};
use crate::encode::identity::PlainType;
use crate::encode::text::UUID_SUBTYPE;
use crate::raw::{self, OwnedValue, Type, Value};
use crate::source::error_code;

const ONE_REPLY_BYTES: u64 = 256 << 10;

/// What a collection held when a scan began.
#[derive(Debug, Clone, Default)]
pub struct Extent {
    /// The least and the greatest `_id`; none if it is empty.
    pub ends: Option<(OwnedValue, OwnedValue)>,
    /// Estimates, which only size the reads.
    pub count: u64,
    pub document_bytes: usize,
}

impl Extent {
    pub fn fits_one_reply(&self) -> bool {
        self.count * (self.document_bytes as u64) < ONE_REPLY_BYTES && self.ranges(None).len() <= 1
    }

    /// Ranges that hold every `_id` past `position`, in order.
    pub fn ranges(&self, position: Option<&OwnedValue>) -> Vec<Range> {
        let Some((first, last)) = &self.ends else { return Vec::new() };
        let class_of = |id: &OwnedValue| Class::of(id.as_value());
        let start = position.map_or(Class::MinKey, class_of).max(class_of(first));
        let ranges =
            Class::OF_IDS.into_iter().filter(|class| (start..=class_of(last)).contains(class)).map(|class| Range {
                class,
                lower: position.filter(|id| class_of(id) == class).cloned().map_or(Bound::Unbounded, Bound::Excluded),
                upper: if class_of(last) == class { Bound::Included(last.clone()) } else { Bound::Unbounded },
            });
        ranges.filter(|range| !(range.class.has_one_value() && range.lower != Bound::Unbounded)).collect()
    }
}

impl Collection {
    pub async fn extent(&self) -> Result<Extent> {
        let id = Key::id();
        let end = |direction| self.one(Read { order: Some((&id, direction)), unfiltered: true, ..Read::default() });
        let (first, last, count) = tokio::try_join!(end(1), end(-1), self.count(None, 0))?;
        let id_of = |document: &OwnedValue| id.of(document.as_value()).map(Value::to_owned);
        // One of the two is missing only if the collection was empty a moment before or after.
        let Some((first, last)) = first.zip(last) else { return Ok(Extent::default()) };
        let ends = id_of(&first).zip(id_of(&last));
        anyhow::ensure!(
            ends.is_some(),
            "{} has documents without `_id`; read it through a `streams` pipeline",
            self.label()
        );
        Ok(Extent { ends, count, document_bytes: first.bytes.len().midpoint(last.bytes.len()) })
    }

    /// Its UUID, which changes when it is replaced. None if it is gone, or if the server does not tell.
    pub async fn identity(&self) -> Result<Option<OwnedValue>> {
        let list = doc! {"listCollections": 1, "filter": {"name": &self.name}};
        let uuid = |found: &mut Option<_>, entry: Value<'_>| {
            *found = entry.first("info").and_then(|info| info.first("uuid")).map(Value::to_owned);
        };
        unless_refused(self.server.fold(&self.database, list, || None, uuid).await)
    }

    /// The greatest key in the range, whatever the stream's filter.
    pub async fn greatest(&self, key: &Key, range: &Range) -> Result<Option<OwnedValue>> {
        let projection = Some(field(&key.path, &int(1)));
        let read = Read {
            condition: Some(key.within(range)),
            order: Some((key, -1)),
            projection,
            unfiltered: true,
            ..Read::default()
        };
        Ok(self.one(read).await?.and_then(|document| key.of(document.as_value()).map(Value::to_owned)))
    }

    /// The first type with a plain text among those of the collection's `_id`s.
    pub async fn plain_type(&self, extent: &Extent) -> Result<Option<PlainType>> {
        let uuid =
            |byte: u8| Bound::Included(OwnedValue::new(Type::Binary, [&[UUID_SUBTYPE], &[byte; 16][..]].concat()));
        let present = extent.ranges(None);
        if let (Some((first, _)), [only]) = (&extent.ends, &present[..])
            && only.class != Class::Binary
        {
            return Ok(PlainType::of(first.as_value()));
        }
        for (plain, range) in [
            (PlainType::ObjectId, Range::all(Class::ObjectId)),
            (PlainType::String, Range::all(Class::String)),
            (PlainType::Number, Range::all(Class::Number)),
            (PlainType::Uuid, Range { class: Class::Binary, lower: uuid(0), upper: uuid(0xff) }),
            (PlainType::Date, Range::all(Class::Date)),
        ] {
            if present.iter().any(|known| known.class == range.class)
                && self.greatest(&Key::id(), &range).await?.is_some()
            {
                return Ok(Some(plain));
            }
        }
        Ok(None)
    }

    /// Asks the query planner how it would sort by a field. A server that does not tell gets the careful answer.
    pub async fn key(&self, path: &str) -> Result<Key> {
        if path == "_id" {
            return Ok(Key::id());
        }
        let find = doc! {"find": &self.name, "filter": {path: {"$gte": 0}}, "sort": {path: 1}, "limit": 1};
        let explain = doc! {"explain": find, "verbosity": "queryPlanner"};
        let plan = unless_refused(self.server.command(&self.database, explain).await)?;
        let plan = Bson::Document(plan);
        let says = |name: &str, value: Bson| mentions(&plan, name, &value);
        let indexed =
            says("stage", "IXSCAN".into()) && !says("stage", "SORT".into()) && !says("stage", "COLLSCAN".into());
        let single_valued = indexed && says("isMultiKey", false.into()) && !says("isMultiKey", true.into());
        Ok(Key { path: path.to_owned(), indexed, single_valued })
    }

    /// The documents that match, counted up to `limit`; with no condition, the server's estimate of all.
    pub async fn count(&self, condition: Option<OwnedValue>, limit: i32) -> Result<u64> {
        let limit = int(limit);
        let query =
            condition.iter().flat_map(|condition| [("query", condition.as_value()), ("limit", limit.as_value())]);
        let command = raw::document([("count", Value::string(&self.name))].into_iter().chain(query));
        let reply = self.server.raw_command(&self.database, RawDocumentBuf::from_bytes(command.bytes)?).await?;
        Ok(match Value::document(reply.as_bytes()).first("n") {
            Some(count) if count.kind == Type::Double => count.double() as u64,
            count => count.map_or(0, |count| count.integer().max(0) as u64),
        })
    }

    /// Up to `size` random keys that lie in the range, in order. None if the server cannot sample.
    pub async fn sample_keys(&self, key: &Key, range: &Range, size: i32) -> Result<Vec<OwnedValue>> {
        let stages = [
            field("$sample", &field("size", &int(size))),
            field("$project", &field(&key.path, &int(1))),
            field("$match", &key.within(range)),
            field("$sort", &field(&key.path, &int(1))),
        ];
        let collect = |keys: &mut Vec<_>, document: Value<'_>| keys.extend(key.of(document).map(Value::to_owned));
        let sample = self.aggregate(&stages, Some(int(size + 1)))?;
        unless_refused(self.server.fold_raw(&self.database, sample, Vec::new, collect).await)
    }

    /// The first document of a read. It leaves no cursor open, so it needs no lane.
    async fn one(&self, read: Read<'_>) -> Result<Option<OwnedValue>> {
        let command = self.command(Read { limit: Some(1), ..read })?;
        self.server
            .retrying(&self.label(), || async {
                let mut cursor = self.server.cursor(&self.database, command.clone(), Default::default());
                while let Some(batch) = cursor.next().await? {
                    if let Some(element) = raw::Elements::new(&batch.documents).next() {
                        return Ok(Some(element?.1.to_owned()));
                    }
                }
                Ok(None)
            })
            .await
    }
}

/// For questions that a scan can do without. Faults that pass have been retried by now.
fn unless_refused<T: Default>(answer: Result<T>) -> Result<T> {
    answer.or_else(|error| if error_code(&error).is_some() { Ok(T::default()) } else { Err(error) })
}

/// Whether a plan that would be used has this field with this value, at any depth.
fn mentions(plan: &Bson, name: &str, value: &Bson) -> bool {
    match plan {
        Bson::Document(fields) => fields.iter().any(|(key, field)| {
            (key == name && field == value) || (key != "rejectedPlans" && mentions(field, name, value))
        }),
        Bson::Array(items) => items.iter().any(|item| mentions(item, name, value)),
        _ => false,
    }
}
