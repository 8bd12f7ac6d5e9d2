//! Turns each row into the cells of a shape: select, map, then spread.

use anyhow::{Context, Result, anyhow, bail, ensure};
use bumpalo::Bump;

use super::edits::Rewrite;
use super::envelope::{Enveloped, Enveloper, Stamp};
use super::layout::Shape;
use super::learned::Sightings;
use super::prune::Pruner;
use super::recipe::Origin;
use super::spread::Spreader;
use crate::encode::{Written, identity};
use crate::expr::{self, Expression, Record};
use crate::raw::{OwnedValue, Type, Value};
use crate::rows::{Row, Rows};
use crate::schema::kind::Envelope;

struct Filler<'a> {
    shape: &'a Shape,
    /// Holds whatever is computed, until the piece is done.
    arena: &'a Bump,
    enveloper: Enveloper<'a>,
    pruner: Option<Pruner<'a>>,
    spreader: Spreader<'a>,
    context: expr::Context,
    buffer: Vec<u8>,
    result: OwnedValue,
    needs_object_id: bool,
    has_expressions: bool,
    filter_reads_document: bool,
}

impl Shape {
    /// Hands `write` the cells of each row that passes the filter, with the time to report as `time_extracted`.
    /// Cells stay in place until this returns.
    pub fn fill(
        &self,
        rows: &Rows,
        stamp: Stamp,
        mut write: impl FnMut(&[Value<'_>], i64) -> Written,
    ) -> Result<Sightings> {
        let (recipe, arena) = (&*self.recipe, Bump::new());
        let reads_document = |filter: &Expression| {
            let is_document = |name: &String| {
                matches!(Envelope::named(name), None | Some(Envelope::Document | Envelope::DocumentBefore))
            };
            filter.reads_whole_record() || filter.names().iter().any(is_document)
        };
        let mut filler = Filler {
            shape: self,
            arena: &arena,
            enveloper: Enveloper::new(recipe, &arena, stamp),
            pruner: Pruner::new(&recipe.facts.selection),
            spreader: Spreader::new(self, &arena),
            context: expr::Context::default(),
            buffer: Vec::new(),
            result: Value::NULL.to_owned(),
            needs_object_id: recipe.key_properties.iter().any(|key| key == "object_id"),
            has_expressions: recipe.filter.is_some()
                || !recipe.edits.is_empty()
                || recipe.properties.iter().any(|property| property.is_mapped()),
            filter_reads_document: recipe.filter.as_ref().is_some_and(reads_document),
        };
        for (index, row) in rows.iter().enumerate() {
            let extracted_at = match (row.change, row.time) {
                (Some(_), Some(time)) if recipe.facts.record_metadata => i64::from(time.time) * 1000,
                _ => stamp.now_millis,
            };
            let written = match filler.fill(&row, index) {
                Ok(true) => write(&filler.spreader.cells, extracted_at).map_err(Into::into),
                other => other.map(drop),
            };
            written.with_context(|| match row.id {
                Some(id) => format!("collection {}, document with _id {}", recipe.facts.label, identity::describe(id)),
                None => format!("collection {}, a row without _id", recipe.facts.label),
            })?;
        }
        let mut sightings = filler.spreader.into_sightings();
        sightings.withheld = filler.pruner.map(|pruner| pruner.withheld).unwrap_or_default();
        Ok(sightings)
    }
}

impl<'a> Filler<'a> {
    /// False if the filter leaves the row out.
    #[inline]
    fn fill(&mut self, row: &Row<'a>, index: usize) -> Result<bool> {
        let recipe = &*self.shape.recipe;
        ensure!(
            row.id.is_some() || !self.needs_object_id,
            "it has no `object_id` to key on; set the stream's `key-properties` to `[]`"
        );
        let mut input = self.enveloper.wrap(row, index);
        if let Some(document) = row.document {
            input.set(Envelope::Document, self.pruned(document)?);
        }
        if let Some(before) = row.change.and_then(|change| change.before.as_deref()) {
            input.set(Envelope::DocumentBefore, self.pruned(Value::document(before))?);
        }
        // A delete has only its key, and must get through whatever the map would have liked to read.
        let lenient = row.is_delete() || row.document.is_none();
        let mut edited;
        let output = if self.has_expressions {
            self.context.start_row(
                xxhash_rust::xxh3::xxh3_64(input.get(Envelope::ObjectId).bytes)
                    ^ if row.id.is_some() { 0 } else { self.enveloper.row_number(index) },
            );
            if let Some(filter) = recipe.filter.as_ref().filter(|_| !(lenient && self.filter_reads_document)) {
                match filter.is_true(&input, &mut self.context) {
                    Ok(false) => return Ok(false),
                    Err(error) if !lenient => return Err(failure("__filter__", filter, &error)),
                    _ => {}
                }
            }
            edited = input;
            edited.set(Envelope::Document, self.edited(&input, lenient)?);
            let mut before = input;
            before.set(Envelope::Document, input.get(Envelope::DocumentBefore));
            edited.set(Envelope::DocumentBefore, self.edited(&before, true)?);
            &edited
        } else {
            &input
        };
        self.spreader.start_row();
        for (property, placement) in recipe.properties.iter().zip(&self.shape.placements) {
            let value = match &property.origin {
                Origin::Envelope(envelope) => output.get(*envelope),
                Origin::Edited(path) => path
                    .iter()
                    .try_fold(output.get(Envelope::Document), |value, name| value.get(name))
                    .unwrap_or(Value::NULL),
                Origin::Computed(expression) => {
                    self.buffer.clear();
                    match expression.evaluate(&input, input.field(&property.name), &mut self.context, &mut self.buffer)
                    {
                        Ok(kind) => Value { kind, bytes: self.arena.alloc_slice_copy(&self.buffer) },
                        Err(_) if lenient => Value::NULL,
                        Err(error) => bail!(failure(&property.name, expression, &error)),
                    }
                }
            };
            self.spreader.place(property, placement, value)?;
        }
        self.spreader.finish_row();
        Ok(true)
    }

    #[inline]
    fn pruned(&mut self, document: Value<'a>) -> Result<Value<'a>> {
        let Some(pruner) = &mut self.pruner else { return Ok(document) };
        self.buffer.clear();
        pruner.prune(document, &mut self.buffer)?;
        Ok(Value::document(self.arena.alloc_slice_copy(&self.buffer)))
    }

    /// The record's document after the map's edits.
    fn edited(&mut self, record: &Enveloped<'a>, lenient: bool) -> Result<Value<'a>> {
        let (edits, document) = (&self.shape.recipe.edits, record.get(Envelope::Document));
        if edits.is_empty() || document.is_null() {
            return Ok(document);
        }
        let mut evaluate = |rewrite: &Rewrite, own: Option<Value<'a>>, result: &mut OwnedValue| {
            result.bytes.clear();
            match rewrite.expression.evaluate(record, own, &mut self.context, &mut result.bytes) {
                Ok(kind) => result.kind = kind,
                Err(_) if lenient || (rewrite.reads_itself && own.is_none_or(Value::is_null)) => {
                    result.kind = Type::Null;
                    result.bytes.clear();
                }
                Err(error) => bail!(failure(&format!("document.{}", rewrite.path), &rewrite.expression, &error)),
            }
            Ok(())
        };
        self.buffer.clear();
        edits.apply(document, 0, &mut self.result, &mut evaluate, &mut self.buffer)?;
        Ok(Value::document(self.arena.alloc_slice_copy(&self.buffer)))
    }
}

#[cold]
fn failure(property: &str, expression: &Expression, error: &expr::Error) -> anyhow::Error {
    anyhow!("the stream map's `{property}`, `{}`, failed: {error}", expression.text())
}
