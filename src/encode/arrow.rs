//! Rows as Arrow arrays, appended to plain buffers straight from BSON.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, RecordBatchOptions, StringArray, StructArray,
    TimestampMillisecondArray,
};
use arrow_buffer::{BooleanBufferBuilder, NullBufferBuilder, OffsetBuffer};
use arrow_schema::{Field, Schema};

use super::text::Moment;
use super::{Cause, Encoder, Form, Tally, Written};
use crate::raw::{Type, Value};
use crate::schema::column::{Column, Source};
use crate::schema::kind::{Kind, is_exact_double};

pub struct ArrowWriter<'a> {
    columns: &'a [Column],
    builders: Vec<Builder>,
    /// For the document and for the envelope.
    encoders: [Encoder; 2],
    rows: usize,
}

struct Builder {
    values: Values,
    nulls: NullBufferBuilder,
}

enum Values {
    Text(Strings),
    Json(Strings),
    Integers(Vec<i64>),
    Dates(Vec<i64>),
    Doubles(Vec<f64>),
    Booleans(BooleanBufferBuilder),
    /// Its fields are columns of their own.
    Struct,
}

struct Strings {
    ends: Vec<i32>,
    bytes: Vec<u8>,
}

impl<'a> ArrowWriter<'a> {
    pub fn new(columns: &'a [Column], form: Form, rows: usize) -> Self {
        let strings = || {
            let mut ends = Vec::with_capacity(rows + 1);
            ends.push(0);
            Strings { ends, bytes: Vec::new() }
        };
        let builder = |column: &Column| Builder {
            nulls: NullBufferBuilder::new(rows),
            values: match column.kind.stored() {
                Kind::Integer => Values::Integers(Vec::with_capacity(rows)),
                Kind::DateTime => Values::Dates(Vec::with_capacity(rows)),
                Kind::Number => Values::Doubles(Vec::with_capacity(rows)),
                Kind::Boolean => Values::Booleans(BooleanBufferBuilder::new(rows)),
                Kind::String => Values::Text(strings()),
                _ => Values::Json(strings()),
            },
        };
        let mut builders: Vec<Builder> = columns.iter().map(builder).collect();
        for parent in columns.iter().filter_map(|column| column.parent) {
            builders[parent].values = Values::Struct;
        }
        Self { columns, builders, encoders: [Encoder::new(form), Encoder::new(form.of_envelope())], rows: 0 }
    }

    /// Appends one row, whose cells fit their columns.
    #[inline]
    pub fn write(&mut self, cells: &[Value<'_>]) -> Written {
        for ((column, builder), &cell) in self.columns.iter().zip(&mut self.builders).zip(cells) {
            let encoder = &mut self.encoders[usize::from(column.source == Source::Envelope)];
            builder.append(cell, encoder).map_err(|error| {
                let error = error.within(column.name.as_bytes());
                column
                    .parent
                    .into_iter()
                    .fold(error, |error, parent| error.within(self.columns[parent].name.as_bytes()))
            })?;
        }
        self.rows += 1;
        Ok(())
    }

    pub fn finish(self) -> Result<(RecordBatch, Tally)> {
        let [Encoder { mut tally, form, .. }, envelope] = self.encoders;
        tally += envelope.tally;
        // Backwards, so that a struct's fields are done before it. The last list is the batch's own.
        let mut members: Vec<Vec<(Field, ArrayRef)>> = vec![Vec::new(); self.columns.len() + 1];
        let take_members = |owner: usize, members: &mut Vec<Vec<(Field, ArrayRef)>>| -> (Vec<_>, Vec<_>) {
            std::mem::take(&mut members[owner]).into_iter().rev().unzip()
        };
        for (index, (column, mut builder)) in self.columns.iter().zip(self.builders).enumerate().rev() {
            let nulls = builder.nulls.finish();
            let is_json = matches!(builder.values, Values::Json(_));
            let array: ArrayRef = match builder.values {
                Values::Text(strings) | Values::Json(strings) => {
                    Arc::new(StringArray::try_new(OffsetBuffer::new(strings.ends.into()), strings.bytes.into(), nulls)?)
                }
                Values::Integers(values) => Arc::new(Int64Array::try_new(values.into(), nulls)?),
                Values::Doubles(values) => Arc::new(Float64Array::try_new(values.into(), nulls)?),
                Values::Booleans(mut values) => Arc::new(BooleanArray::new(values.finish(), nulls)),
                Values::Dates(values) => Arc::new(
                    TimestampMillisecondArray::try_new(values.into(), nulls)?
                        .with_timezone_opt((!form.naive).then_some("UTC")),
                ),
                Values::Struct => {
                    let (fields, arrays) = take_members(index, &mut members);
                    Arc::new(StructArray::try_new(fields.into(), arrays, nulls)?)
                }
            };
            let mut field = Field::new(&column.name, array.data_type().clone(), true);
            if is_json {
                let extension = [("ARROW:extension:name", "arrow.json"), ("ARROW:extension:metadata", "")];
                field.set_metadata(HashMap::from(extension.map(|(key, text)| (key.to_owned(), text.to_owned()))));
            }
            members[column.parent.unwrap_or(self.columns.len())].push((field, array));
        }
        let (fields, arrays) = take_members(self.columns.len(), &mut members);
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        Ok((RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?, tally))
    }
}

impl Builder {
    #[inline]
    fn append(&mut self, cell: Value<'_>, encoder: &mut Encoder) -> Written {
        let present = !encoder.is_null(cell);
        self.nulls.append(present);
        match &mut self.values {
            Values::Text(strings) => strings.append(|out| if present { encoder.text(cell, out) } else { Ok(()) })?,
            Values::Json(strings) => strings.append(|out| if present { encoder.json(cell, out) } else { Ok(()) })?,
            Values::Integers(values) | Values::Dates(values) => values.push(match cell.kind {
                Type::DateTime | Type::Timestamp => {
                    let (Moment::Date(millis) | Moment::Millis(millis)) = encoder.moment(cell)?;
                    millis
                }
                _ => cell.integer(),
            }),
            Values::Doubles(values) => values.push(match cell.kind {
                _ if !present => 0.0,
                Type::Double => cell.double(),
                _ if is_exact_double(cell.integer()) => cell.integer() as f64,
                _ => return Err(Cause::InexactNumber.into()),
            }),
            Values::Booleans(values) => values.append(present && cell.boolean()),
            Values::Struct => {}
        }
        Ok(())
    }
}

impl Strings {
    #[inline]
    fn append(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Written) -> Written {
        write(&mut self.bytes)?;
        self.ends.push(i32::try_from(self.bytes.len()).map_err(|_| Cause::Malformed)?);
        Ok(())
    }
}
