//! Puts values into their cells. What has no cell, or does not fit it, is rescued and sighted.

use anyhow::{Result, anyhow};
use bumpalo::Bump;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use super::layout::{Cell, Fit, Placement, Shape, Slot, Spread, Target, Unknown};
use super::learned::Sightings;
use super::recipe::Property;
use crate::config::DatetimeConversion;
use crate::encode::json::last_of_each_key;
use crate::encode::{Cause, Unwritable};
use crate::raw::{self, Malformed, Type, Value};
use crate::schema::kind::{Kind, KindCounts, MAX_COLUMNS};

pub(super) struct Spreader<'a> {
    shape: &'a Shape,
    arena: &'a Bump,
    dates: DatetimeConversion,
    pub cells: Vec<Value<'a>>,
    /// The elements of this row's `_rescued`.
    rescued: Vec<u8>,
    /// The pass over an object that last filled each slot. The same pass again means a duplicated key.
    filled_in: Vec<u64>,
    passes: u64,
    /// The keys on the way to the object being spread.
    path: Vec<&'a [u8]>,
    new_columns: IndexMap<Vec<&'a [u8]>, KindCounts, RandomState>,
    new_fields: IndexMap<&'a [u8], KindCounts, RandomState>,
    undecided: IndexMap<&'a str, (&'a Property, KindCounts), RandomState>,
    undeclared: IndexSet<&'a [u8], RandomState>,
    lacks_fields: bool,
}

impl<'a> Spreader<'a> {
    pub fn new(shape: &'a Shape, arena: &'a Bump) -> Self {
        Self {
            shape,
            arena,
            dates: shape.recipe.facts.form.dates,
            cells: vec![Value::NULL; shape.columns.len()],
            rescued: Vec::new(),
            filled_in: vec![0; shape.slot_count],
            passes: 0,
            path: Vec::new(),
            new_columns: IndexMap::default(),
            new_fields: IndexMap::default(),
            undecided: IndexMap::default(),
            undeclared: IndexSet::default(),
            lacks_fields: false,
        }
    }

    #[inline]
    pub fn start_row(&mut self) {
        self.cells.fill(Value::NULL);
        self.rescued.clear();
    }

    #[inline]
    pub fn finish_row(&mut self) {
        if let Some(column) = self.shape.rescued.filter(|_| !self.rescued.is_empty()) {
            let length = self.rescued.len() + raw::EMPTY_DOCUMENT.len();
            let document = self.arena.alloc_slice_fill_copy(length, 0);
            document[..4].copy_from_slice(&(length as u32).to_le_bytes());
            document[4..length - 1].copy_from_slice(&self.rescued);
            self.cells[column] = Value::document(document);
        }
    }

    #[inline]
    pub fn place(&mut self, property: &'a Property, placement: &'a Placement, value: Value<'a>) -> Result<()> {
        if placement.undecided {
            let (_, kinds) = self.undecided.entry(&property.name).or_insert((property, KindCounts::default()));
            count_first(kinds, value, self.dates);
        }
        match placement.cell {
            Some(cell) if cell.fit == Fit::Always => self.cells[cell.column] = value,
            Some(cell) => self.put(cell, property.name.as_bytes(), value)?,
            None => {}
        }
        if let Some(spread) = &placement.spread {
            self.lacks_fields |= spread.unknown == Unknown::Widen && spread.slots.is_empty();
            self.spread(spread, value)?;
        }
        Ok(())
    }

    #[inline]
    fn put(&mut self, cell: Cell, key: &'a [u8], value: Value<'a>) -> Result<()> {
        if cell.takes(value) {
            self.cells[cell.column] = value;
            return Ok(());
        }
        match cell.fit {
            Fit::Declared => return Err(self.mismatch(cell, key, value)),
            Fit::Widening => self.sight_field(key, value)?,
            Fit::Inferred | Fit::Always => raw::append(&mut self.rescued, key, value),
        }
        Ok(())
    }

    fn spread(&mut self, spread: &'a Spread, object: Value<'a>) -> Result<()> {
        self.passes += 1;
        let (pass, rescued_from) = (self.passes, self.rescued.len());
        let mut expected = 0;
        for element in object.elements() {
            let (key, value) = element?;
            let Some(slot) = self.find(spread, key, &mut expected) else {
                self.unknown(spread.unknown, key, value, self.rescued.len() > rescued_from)?;
                continue;
            };
            if std::mem::replace(&mut self.filled_in[slot.number], pass) == pass {
                return self.spread_without_duplicates(spread, object, rescued_from);
            }
            match &slot.target {
                Target::Cell(cell) => self.put(*cell, key, value)?,
                Target::Nested(inner) if value.is_document() => self.spread_nested(inner, key, value)?,
                Target::Nested(_) if value.is_null() => {}
                Target::Nested(_) => raw::append(&mut self.rescued, key, value),
            }
        }
        Ok(())
    }

    /// Documents mostly list their fields in one order, so the slot after the last one is tried first.
    #[inline]
    fn find(&self, spread: &'a Spread, key: &[u8], expected: &mut usize) -> Option<&'a Slot> {
        let (index, slot) = match spread.slots.get_index(*expected) {
            Some((name, slot)) if **name == *key => (*expected, slot),
            _ => {
                let sanitized = || self.shape.recipe.facts.form.sanitize.then(|| String::from_utf8_lossy(key));
                let (index, _, slot) =
                    spread.slots.get_full(key).or_else(|| spread.slots.get_full(sanitized()?.as_bytes()))?;
                (index, slot)
            }
        };
        *expected = index + 1;
        Some(slot)
    }

    /// What is rescued from a nested object keeps its place inside `_rescued`.
    fn spread_nested(&mut self, spread: &'a Spread, key: &'a [u8], object: Value<'a>) -> Result<()> {
        let start = self.rescued.len();
        self.path.push(key);
        self.spread(spread, object)?;
        self.path.pop();
        if self.rescued.len() > start {
            let elements = self.rescued.split_off(start);
            raw::append_key(&mut self.rescued, key, Type::EmbeddedDocument);
            raw::write_document(&mut self.rescued, |out| out.extend_from_slice(&elements));
        }
        Ok(())
    }

    #[cold]
    fn spread_without_duplicates(&mut self, spread: &'a Spread, object: Value<'a>, rescued_from: usize) -> Result<()> {
        self.rescued.truncate(rescued_from);
        self.clear(spread);
        let object = self.arena.alloc_slice_copy(&without_duplicates(object, 0)?.bytes);
        self.spread(spread, Value::document(object))
    }

    fn clear(&mut self, spread: &Spread) {
        for slot in spread.slots.values() {
            match &slot.target {
                Target::Cell(cell) => self.cells[cell.column] = Value::NULL,
                Target::Nested(inner) => self.clear(inner),
            }
        }
    }

    fn unknown(&mut self, rule: Unknown, key: &'a [u8], value: Value<'a>, has_rescued: bool) -> Result<()> {
        match rule {
            Unknown::Ignore => {}
            Unknown::Undeclared => {
                if key != b"_id" && self.undeclared.len() < MAX_COLUMNS {
                    self.undeclared.insert(key);
                }
            }
            Unknown::Widen => self.sight_field(key, value)?,
            // Null is the same as missing, but it does win over an earlier value of a duplicated key.
            _ if value.is_null() && !(has_rescued && self.is_rescued(key)) => {}
            Unknown::Rescue => raw::append(&mut self.rescued, key, value),
            Unknown::Learn => {
                raw::append(&mut self.rescued, key, value);
                self.sight_column(key, value)?;
            }
        }
        Ok(())
    }

    fn is_rescued(&self, key: &[u8]) -> bool {
        memchr::memmem::find(&self.rescued, key).is_some()
            && raw::Elements::new(&self.rescued).flatten().any(|(rescued, _)| rescued == key)
    }

    fn sight_column(&mut self, key: &'a [u8], value: Value<'a>) -> Result<()> {
        self.check_name(key)?;
        self.path.push(key);
        if value.is_document() && self.path.len() < self.shape.recipe.document_depth() {
            for element in value.elements() {
                let (key, value) = element?;
                self.sight_column(key, value)?;
            }
        } else if let Some(kinds) = self.new_columns.get_mut(&self.path[..]) {
            count_first(kinds, value, self.dates);
        } else if self.new_columns.len() < MAX_COLUMNS && !value.is_null() {
            count(self.new_columns.entry(self.path.clone()).or_default(), value, self.dates);
        }
        self.path.pop();
        Ok(())
    }

    fn sight_field(&mut self, key: &'a [u8], value: Value<'a>) -> Result<()> {
        if !value.is_null() && self.new_fields.len() <= MAX_COLUMNS {
            self.check_name(key)?;
            count(self.new_fields.entry(key).or_default(), value, self.dates);
        }
        Ok(())
    }

    fn check_name(&self, key: &[u8]) -> Result<(), Unwritable> {
        match self.shape.recipe.facts.form.sanitize || str::from_utf8(key).is_ok() {
            true => Ok(()),
            false => Err(Unwritable::from(Cause::InvalidText).within(key)),
        }
    }

    #[cold]
    fn mismatch(&self, cell: Cell, key: &[u8], value: Value<'_>) -> anyhow::Error {
        let path: Vec<_> = self.path.iter().chain([&key]).map(|key| String::from_utf8_lossy(key)).collect();
        anyhow!(
            "field `{}` is of type {}, but is declared as {}; change its declared type, or leave it to be inferred with \
             `document_layout: columns`",
            path.join("."),
            raw::type_name(value.kind),
            serde_json::json!(cell.kind),
        )
    }

    pub fn into_sightings(self) -> Sightings {
        let text = |key: &[u8]| String::from_utf8_lossy(key).into_owned();
        Sightings {
            fieldless: self.lacks_fields && self.new_fields.is_empty(),
            columns: self
                .new_columns
                .into_iter()
                .map(|(path, kinds)| (path.into_iter().map(text).collect(), None, kinds))
                .collect(),
            computed: self
                .undecided
                .into_values()
                .map(|(property, kinds)| (property.name.clone(), property.digest(), kinds))
                .collect(),
            fields: self.new_fields.into_iter().map(|(key, kinds)| (text(key), kinds)).collect(),
            undeclared: self.undeclared.into_iter().map(text).collect(),
            withheld: Vec::new(),
        }
    }
}

fn count(kinds: &mut KindCounts, value: Value<'_>, dates: DatetimeConversion) {
    if let Some(kind) = Kind::of(value, dates) {
        kinds.add(kind, 1);
    }
}

/// A new column takes the type of its first value, so that it does not depend on how rows were cut into pieces.
fn count_first(kinds: &mut KindCounts, value: Value<'_>, dates: DatetimeConversion) {
    if kinds.widest().is_none() {
        count(kinds, value, dates);
    }
}

fn without_duplicates(value: Value<'_>, depth: usize) -> Result<raw::OwnedValue, Malformed> {
    if !value.is_document() || depth >= raw::MAX_DEPTH {
        return Ok(value.to_owned());
    }
    let fields =
        last_of_each_key(value)?.into_values().map(|(key, field)| Ok((key, without_duplicates(field, depth + 1)?)));
    let fields: Vec<_> = fields.collect::<Result<_, _>>()?;
    Ok(raw::document(fields.iter().map(|(key, field)| (key, field.as_value()))))
}
