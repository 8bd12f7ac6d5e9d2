//! Encodes one piece of rows for each of a stream's outputs.

use std::sync::Arc;

use anyhow::Result;

use super::files::{Encoded, Files};
use super::stdout::SchemaLine;
use crate::encode::Tally;
use crate::encode::arrow::ArrowWriter;
use crate::encode::lines::LineWriter;
use crate::rows::{PieceLimit, Rows};
use crate::shape::{Learned, Recipe, Shape, Sightings, Stamp};
use crate::singer::messages::{self, RecordFrame};

/// The BSON of a piece: for lines, little enough that their text stays in a core's cache; for columns, a record batch
/// of a useful size.
const LINES_PIECE_BYTES: usize = 512 << 10;
const COLUMNS_PIECE_BYTES: usize = 2 << 20;

/// The shapes of a stream's outputs at one moment, for one destination.
pub struct Shapes {
    pub outputs: Vec<(Shape, Arc<SchemaLine>)>,
    /// None for RECORD messages.
    pub files: Option<Arc<Files>>,
}

#[derive(Clone)]
pub struct Piece {
    pub rows: Arc<Rows>,
    pub stamp: Stamp,
    pub version: Option<i64>,
}

/// A piece, as one output has it.
pub struct Part {
    pub encoded: Encoded,
    pub rows: u64,
    pub tally: Tally,
    pub sightings: Sightings,
}

impl Shapes {
    pub fn new<'a>(
        outputs: impl Iterator<Item = (&'a Arc<Recipe>, &'a Learned)>,
        files: Option<Arc<Files>>,
    ) -> Result<Self> {
        let columnar = files.as_deref().is_some_and(Files::is_columnar);
        let outputs = outputs.map(|(recipe, learned)| {
            let shape = Shape::new(recipe, learned, columnar)?;
            let bookmarked = recipe.facts.bookmarked && shape.schema["properties"].get("replication_key").is_some();
            let bookmarks: &[&str] = if bookmarked { &["replication_key"] } else { &[] };
            let line = messages::schema(&recipe.name, shape.schema.clone(), &recipe.key_properties, bookmarks);
            Ok((shape, Arc::new(SchemaLine { stream: recipe.name.clone(), line })))
        });
        Ok(Self { outputs: outputs.collect::<Result<_>>()?, files })
    }

    /// What a row takes in the output beyond its document: the envelope, and a place in every column.
    fn row_overhead(&self) -> usize {
        self.outputs.iter().map(|(shape, _)| 200 + 16 * shape.columns.len()).sum::<usize>().max(1)
    }

    pub fn limit(&self) -> PieceLimit {
        let bytes =
            if self.files.as_deref().is_some_and(Files::is_columnar) { COLUMNS_PIECE_BYTES } else { LINES_PIECE_BYTES };
        PieceLimit { rows: (2 * bytes / self.row_overhead()).max(1), bytes }
    }

    /// About the size of these rows once encoded.
    pub fn encoded_size(&self, rows: &Rows) -> usize {
        rows.count() * self.row_overhead() + rows.size() * self.outputs.len() * 5 / 4
    }

    pub fn encode(&self, piece: &Piece) -> Result<Vec<Part>> {
        self.outputs.iter().map(|(shape, _)| self.encode_output(shape, piece)).collect()
    }

    fn encode_output(&self, shape: &Shape, piece: &Piece) -> Result<Part> {
        let form = shape.recipe.facts.form;
        let mut rows = 0;
        if self.files.as_deref().is_some_and(Files::is_columnar) {
            let mut writer = ArrowWriter::new(&shape.columns, form, piece.rows.count());
            let sightings = shape.fill(&piece.rows, piece.stamp, |cells, _| writer.write(cells).map(|()| rows += 1))?;
            let (batch, tally) = writer.finish()?;
            return Ok(Part { encoded: Encoded::Columns(batch), rows, tally, sightings });
        }
        let frame = self.files.is_none().then(|| RecordFrame::new(&shape.recipe.name, piece.version));
        let mut writer =
            LineWriter::new(&shape.columns, form, frame, self.encoded_size(&piece.rows) / self.outputs.len());
        let sightings =
            shape.fill(&piece.rows, piece.stamp, |cells, at| writer.write(cells, at).map(|()| rows += 1))?;
        let (lines, tally) = writer.finish();
        let bytes = match &self.files {
            Some(files) => files.pack(lines)?,
            None => lines,
        };
        Ok(Part { encoded: Encoded::Bytes(bytes), rows, tally, sightings })
    }
}
