//! Rows as JSON lines: bare records for JSONL files, or RECORD messages.

use std::ops::Range;

use super::json::close;
use super::{Encoder, Form, Tally, Written};
use crate::raw::Value;
use crate::schema::column::{Column, Source};
use crate::schema::kind::Kind;
use crate::singer::messages::RecordFrame;

pub struct LineWriter<'a> {
    columns: &'a [Column],
    /// `"name":` of each column.
    labels: Vec<Vec<u8>>,
    frame: Option<RecordFrame>,
    /// For the document and for the envelope.
    encoders: [Encoder; 2],
    /// Envelope values mostly repeat from row to row, so their text is copied from where it was last written.
    last_written: Vec<Remembered>,
    out: Vec<u8>,
}

/// A value, known by its address, and where its text stands in the output.
#[derive(Clone, Default)]
struct Remembered {
    address: (usize, usize),
    text: Range<usize>,
}

impl<'a> LineWriter<'a> {
    pub fn new(columns: &'a [Column], form: Form, frame: Option<RecordFrame>, capacity: usize) -> Self {
        let label = |column: &Column| format!("{}:", serde_json::Value::from(column.name.as_str())).into_bytes();
        Self {
            columns,
            labels: columns.iter().map(label).collect(),
            frame,
            encoders: [Encoder::new(form), Encoder::new(form.of_envelope())],
            last_written: vec![Remembered::default(); columns.len()],
            out: Vec::with_capacity(capacity),
        }
    }

    /// Writes one row. Cells must stay where they are in memory for as long as the writer is used.
    #[inline]
    pub fn write(&mut self, cells: &[Value<'_>], extracted_at_millis: i64) -> Written {
        let out = &mut self.out;
        if let Some(frame) = &self.frame {
            out.extend_from_slice(frame.start());
        }
        out.push(b'{');
        for (((column, label), last), &cell) in
            self.columns.iter().zip(&self.labels).zip(&mut self.last_written).zip(cells)
        {
            if cell.is_null() && column.source == Source::Rescued {
                continue;
            }
            out.extend_from_slice(label);
            let encoder = &mut self.encoders[usize::from(column.source == Source::Envelope)];
            let address = (cell.bytes.as_ptr().addr(), cell.bytes.len());
            if encoder.is_null(cell) {
                out.extend_from_slice(b"null");
            } else if column.source == Source::Envelope && last.address == address {
                out.extend_from_within(last.text.clone());
            } else {
                let start = out.len();
                match column.kind.stored() {
                    Kind::String => encoder.json_text(cell, out),
                    Kind::Any => encoder.json(cell, out),
                    _ => encoder.json_scalar(cell, out),
                }
                .map_err(|error| error.within(column.name.as_bytes()))?;
                *last = Remembered { address, text: start..out.len() };
            }
            out.push(b',');
        }
        close(b'}', out);
        match &mut self.frame {
            Some(frame) => out.extend_from_slice(frame.end(extracted_at_millis)),
            None => out.push(b'\n'),
        }
        Ok(())
    }

    pub fn finish(self) -> (Vec<u8>, Tally) {
        let [Encoder { mut tally, .. }, envelope] = self.encoders;
        tally += envelope.tally;
        (self.out, tally)
    }
}
