//! The commands of a scan. They are built as raw BSON, because a key to go on from need not be valid UTF-8.

use anyhow::Result;
use bson::{Document, RawDocumentBuf, Timestamp, doc};

use super::class::Range;
use crate::raw::{self, OwnedValue, Type, Value};
use crate::source::Server;

/// What a stream reads.
#[derive(Clone)]
pub struct Collection {
    pub server: Server,
    pub database: String,
    pub name: String,
    pub filter: Option<OwnedValue>,
    pub pipeline: Option<Vec<OwnedValue>>,
    pub projection: Option<OwnedValue>,
    pub read_concern: Option<Document>,
}

/// The field that orders a scan.
#[derive(Debug, Clone)]
pub struct Key {
    pub path: String,
    pub indexed: bool,
    /// Whether it is known that no document has an array there. An array matches a range by any of its items.
    pub single_valued: bool,
}

impl Key {
    pub fn id() -> Self {
        Self { path: "_id".to_owned(), indexed: true, single_valued: true }
    }

    pub fn is_id(&self) -> bool {
        self.path == "_id"
    }

    #[inline]
    pub fn of<'a>(&self, document: Value<'a>) -> Option<Value<'a>> {
        self.path.split('.').try_fold(document, |value, name| value.first(name).filter(|_| value.is_document()))
    }

    /// Matches the documents whose key is one value in the range.
    pub fn within(&self, range: &Range) -> OwnedValue {
        let within = field(&self.path, &range.condition());
        if self.single_valued { within } else { joined("$and", vec![within, operator("$nor", &self.arrays())]) }
    }

    /// Matches all other documents, in a form that an index on the key can serve.
    pub fn outside(&self, range: &Range) -> OwnedValue {
        let outside = field(&self.path, &field("$not", &range.condition()));
        if self.single_valued { outside } else { joined("$or", [vec![outside], self.arrays()].concat()) }
    }

    /// Matches the documents whose key is not below `start`, or of another class.
    pub fn not_below(&self, start: &OwnedValue) -> OwnedValue {
        let mut any = vec![field(&self.path, &field("$not", &field("$lt", start)))];
        any.extend(self.arrays().into_iter().filter(|_| !self.single_valued));
        joined("$or", any)
    }

    fn arrays(&self) -> Vec<OwnedValue> {
        let ends = self.path.match_indices('.').map(|(at, _)| at).chain([self.path.len()]);
        ends.map(|end| field(&self.path[..end], &field("$type", &int(Type::Array as i32)))).collect()
    }
}

pub fn field(name: &str, value: &OwnedValue) -> OwnedValue {
    raw::document([(name, value.as_value())])
}

pub fn int(number: i32) -> OwnedValue {
    OwnedValue::new(Type::Int32, number.to_le_bytes())
}

pub fn list(items: &[OwnedValue]) -> OwnedValue {
    raw::array(items.iter().map(OwnedValue::as_value))
}

fn operator(name: &str, operands: &[OwnedValue]) -> OwnedValue {
    field(name, &list(operands))
}

fn joined(name: &str, mut conditions: Vec<OwnedValue>) -> OwnedValue {
    match conditions.len() {
        0 => Value::document(raw::EMPTY_DOCUMENT).to_owned(),
        1 => conditions.remove(0),
        _ => operator(name, &conditions),
    }
}

/// One read, which becomes a `find` where that can express it.
#[derive(Default)]
pub struct Read<'a> {
    pub condition: Option<OwnedValue>,
    /// The key and direction to sort by.
    pub order: Option<(&'a Key, i32)>,
    /// Storage order, even where the condition could use an index.
    pub natural: bool,
    /// In place of the stream's own.
    pub projection: Option<OwnedValue>,
    /// Whether to leave out the stream's filter.
    pub unfiltered: bool,
    pub limit: Option<i32>,
    pub batch_size: Option<u32>,
}

impl Collection {
    pub fn label(&self) -> String {
        format!("{}.{}", self.database, self.name)
    }

    /// Makes every read wait until its member has the writes up to `time`.
    pub fn read_after(&mut self, time: Timestamp) {
        self.read_concern.get_or_insert_default().insert("afterClusterTime", time);
    }

    /// As [`Self::read_after`], and sees only what a majority has.
    pub fn read_majority_after(&mut self, time: Timestamp) {
        self.read_concern = Some(doc! {"level": "majority"});
        self.read_after(time);
    }

    pub fn command(&self, read: Read<'_>) -> Result<RawDocumentBuf> {
        let filter = self.filter.clone().filter(|_| !read.unfiltered);
        // With a filter the server might pick another index, and then sort in memory.
        let hint = match read.order {
            Some((key, _)) if key.is_id() && filter.is_some() => Some(field("_id", &int(1))),
            None if read.natural && read.condition.is_some() && filter.is_none() => Some(field("$natural", &int(1))),
            _ => None,
        };
        let condition = joined("$and", read.condition.into_iter().chain(filter).collect());
        let sort = read.order.map(|(key, direction)| field(&key.path, &int(direction)));
        let projection = read.projection.or_else(|| self.projection.clone());
        let (limit, batch_size) = (read.limit.map(int), read.batch_size.map(|size| int(size as i32)));
        if self.pipeline.is_none() && read.order.is_none_or(|(key, _)| key.indexed) {
            let options = [
                ("filter", Some(condition)),
                ("sort", sort),
                ("projection", projection),
                ("hint", hint),
                ("limit", limit),
                ("batchSize", batch_size),
            ];
            return self.finish("find", options);
        }
        // Some stages, such as `$geoNear`, have to come first.
        let condition = Some(condition).filter(|condition| condition.bytes != raw::EMPTY_DOCUMENT);
        let stage = |(name, operand): (&str, Option<OwnedValue>)| operand.map(|operand| field(name, &operand));
        let stages = stage(("$match", condition)).into_iter().chain(self.pipeline.iter().flatten().cloned());
        let stages =
            stages.chain([("$sort", sort), ("$limit", limit), ("$project", projection)].into_iter().filter_map(stage));
        self.aggregate(&stages.collect::<Vec<_>>(), batch_size)
    }

    pub fn aggregate(&self, stages: &[OwnedValue], batch_size: Option<OwnedValue>) -> Result<RawDocumentBuf> {
        let cursor = raw::document(batch_size.iter().map(|size| ("batchSize", size.as_value())));
        let on_disk = OwnedValue::new(Type::Boolean, [1]);
        self.finish(
            "aggregate",
            [("pipeline", Some(list(stages))), ("cursor", Some(cursor)), ("allowDiskUse", Some(on_disk))],
        )
    }

    fn finish<const N: usize>(&self, verb: &str, options: [(&str, Option<OwnedValue>); N]) -> Result<RawDocumentBuf> {
        let read_concern = self.read_concern.as_ref().map(OwnedValue::of).transpose()?;
        let options = options.iter().map(|(name, value)| (*name, value)).chain([("readConcern", &read_concern)]);
        let options = options.filter_map(|(name, value)| Some((name, value.as_ref()?.as_value())));
        Ok(RawDocumentBuf::from_bytes(
            raw::document([(verb, Value::string(&self.name))].into_iter().chain(options)).bytes,
        )?)
    }
}
