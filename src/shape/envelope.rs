//! The values around a document, and the record that stream maps read.

use bumpalo::Bump;

use super::recipe::Recipe;
use crate::config::DocumentLayout;
use crate::encode::identity::{IdWriter, PlainType, write_timed_object_id};
use crate::encode::text::write_integer;
use crate::expr;
use crate::raw::{Type, Value};
use crate::rows::Row;
use crate::schema::kind::Envelope;

/// What the rows of one piece share.
#[derive(Debug, Clone, Copy)]
pub struct Stamp {
    pub plain_type: Option<PlainType>,
    /// The number of the piece's first row in this run, and the run's start: the key of rows that have no other.
    pub first_row: u64,
    pub run_millis: i64,
    pub now_millis: i64,
}

/// The envelope of one row, by [`Envelope`].
#[derive(Clone, Copy)]
pub(super) struct Enveloped<'a> {
    recipe: &'a Recipe,
    values: [Value<'a>; Envelope::ALL.len()],
}

pub(super) struct Enveloper<'a> {
    recipe: &'a Recipe,
    arena: &'a Bump,
    stamp: Stamp,
    ids: IdWriter,
    now: Value<'a>,
    /// The last row's cluster time, so that rows of one time share its bytes.
    time: Value<'a>,
    text: Vec<u8>,
}

impl<'a> Enveloper<'a> {
    pub fn new(recipe: &'a Recipe, arena: &'a Bump, stamp: Stamp) -> Self {
        let now = Value { kind: Type::DateTime, bytes: arena.alloc(stamp.now_millis.to_le_bytes()) };
        Self { recipe, arena, stamp, ids: IdWriter::new(stamp.plain_type), now, time: Value::NULL, text: Vec::new() }
    }

    pub fn row_number(&self, index: usize) -> u64 {
        self.stamp.first_row + index as u64
    }

    /// The envelope of the piece's `index`th row. The documents are the caller's to set, once pruned.
    #[inline]
    pub fn wrap(&mut self, row: &Row<'a>, index: usize) -> Enveloped<'a> {
        let facts = &self.recipe.facts;
        let mut record = Enveloped { recipe: self.recipe, values: [Value::NULL; _] };
        record.set(Envelope::Namespace, facts.namespace.as_value());
        self.write_keys(row, index, &mut record);
        if let Some(time) = row.time {
            if self.time.is_null() || self.time.timestamp() != time {
                let bits = u64::from(time.time) << 32 | u64::from(time.increment);
                self.time = Value { kind: Type::Timestamp, bytes: self.arena.alloc(bits.to_le_bytes()) };
            }
            record.set(Envelope::ClusterTime, self.time);
        }
        let happened_at = if row.change.is_some() && row.time.is_some() { self.time } else { self.now };
        if let Some(change) = row.change {
            record.set(Envelope::OperationType, Value::string(&change.operation));
        }
        if row.is_delete() {
            record.set(Envelope::DeletedAt, happened_at);
        }
        if facts.record_metadata {
            record.set(Envelope::ExtractedAt, happened_at);
            record.set(Envelope::BatchedAt, self.now);
        }
        record
    }

    /// Every form of `replication_key` but a token ends in the `object_id`, so the two share their bytes.
    #[inline]
    fn write_keys(&mut self, row: &Row<'a>, index: usize, record: &mut Enveloped<'a>) {
        let number = self.row_number(index);
        let text = &mut self.text;
        text.clear();
        match (row.change, row.id, row.time) {
            (Some(_), ..) => {}
            (_, id, _) if id.is_none() || self.recipe.facts.ids_repeat => {
                for part in [self.stamp.run_millis, number as i64] {
                    write_integer(part, text);
                    text.push(b'|');
                }
            }
            // Shaped as a resume token starts, so that a snapshot sorts among the events of an event log.
            (_, _, Some(time)) => {
                text.extend_from_slice(b"82");
                for part in [time.time, time.increment] {
                    text.extend_from_slice(const_hex::Buffer::<4>::new().format_upper(&part.to_be_bytes()).as_bytes());
                }
                text.push(b'|');
            }
            (_, Some(id), _) if id.kind == Type::ObjectId => write_timed_object_id(id.fixed(), text),
            _ => {}
        }
        let timed = !text.is_empty() && !text.ends_with(b"|");
        let (key_end, id_start) = match row.id {
            Some(_) if timed && self.stamp.plain_type == Some(PlainType::ObjectId) => (text.len(), text.len() - 24),
            Some(id) => {
                let start = text.len();
                self.ids.write(id, text);
                (if timed { start } else { text.len() }, start)
            }
            None => (text.len(), text.len()),
        };
        let text: &[u8] = self.arena.alloc_slice_copy(text);
        let key = row.change.map_or(&text[..key_end], |change| change.token.as_bytes());
        record.set(Envelope::ReplicationKey, Value::string(key));
        if row.id.is_some() {
            record.set(Envelope::ObjectId, Value::string(&text[id_start..]));
        }
    }
}

impl<'a> Enveloped<'a> {
    #[inline]
    pub fn get(&self, property: Envelope) -> Value<'a> {
        self.values[property as usize]
    }

    #[inline]
    pub fn set(&mut self, property: Envelope, value: Value<'a>) {
        self.values[property as usize] = value;
    }
}

impl<'a> expr::Record<'a> for Enveloped<'a> {
    fn field(&self, name: &str) -> Option<Value<'a>> {
        match Envelope::named(name) {
            Some(property) => Some(self.get(property)),
            // A column of a field that this document lacks is null.
            None => self.recipe.has_columns().then(|| {
                let field = self.recipe.renamed.get(name).map_or(name, String::as_str);
                self.get(Envelope::Document).get(field).unwrap_or(Value::NULL)
            }),
        }
    }

    fn names(&self) -> Vec<String> {
        let mut names: Vec<String> =
            self.recipe.input_envelope.iter().map(|property| property.name().to_owned()).collect();
        if self.recipe.has_columns() {
            names.retain(|name| name != "document");
        }
        if self.recipe.facts.layout == DocumentLayout::Flat {
            names.extend(self.recipe.declared_inputs.iter().cloned());
        } else if self.recipe.has_columns() {
            let fields = self.get(Envelope::Document).elements().flatten();
            names.extend(
                fields
                    .map(|(key, _)| String::from_utf8_lossy(key).into_owned())
                    .filter(|name| Envelope::named(name).is_none()),
            );
        }
        names
    }
}
