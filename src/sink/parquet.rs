//! A Parquet file whose row groups are encoded on the workers, and written in order.

use std::collections::VecDeque;
use std::fs::File;
use std::io::BufWriter;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::Fields;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriter, compute_leaves};
use parquet::basic::{Compression as Codec, GzipLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use super::files::GZIP_LEVEL;
use super::workers::{Pending, Workers};
use crate::config::Compression;

/// A row group is encoded as one job, from this much Arrow data.
const ROW_GROUP_BYTES: usize = 8 << 20;

/// Past this size a row is large. A group then has too few for dictionaries to pay, and each would still take 70 KB.
const LARGE_ROW_BYTES: usize = 2 << 10;

/// The writer copies large values several times, so fewer such groups are encoded at once.
const GROUPS_IN_FLIGHT: usize = 3;
const GROUPS_OF_LARGE_ROWS_IN_FLIGHT: usize = 2;

/// A column of mostly different values gives up on its dictionary early.
const DICTIONARY_BYTES: usize = 64 << 10;

pub struct ParquetFile {
    file: SerializedFileWriter<BufWriter<File>>,
    factory: Arc<ArrowRowGroupWriterFactory>,
    workers: Workers,
    gathered: Vec<RecordBatch>,
    gathered_bytes: usize,
    encoding: VecDeque<Pending<Vec<ArrowColumnChunk>>>,
}

impl ParquetFile {
    /// Starts a file for batches like `first`.
    pub fn new(
        out: BufWriter<File>,
        first: &RecordBatch,
        compression: Option<Compression>,
        workers: &Workers,
    ) -> Result<Self> {
        let writer = ArrowWriter::try_new(out, first.schema(), Some(properties(first, compression)))?;
        let (file, factory) = writer.into_serialized_writer()?;
        Ok(Self {
            file,
            factory: Arc::new(factory),
            workers: workers.clone(),
            gathered: Vec::new(),
            gathered_bytes: 0,
            encoding: VecDeque::new(),
        })
    }

    pub fn append(&mut self, batch: RecordBatch) -> Result<()> {
        let in_flight = if has_large_rows(&batch) { GROUPS_OF_LARGE_ROWS_IN_FLIGHT } else { GROUPS_IN_FLIGHT };
        self.gathered_bytes += batch.get_array_memory_size();
        self.gathered.push(batch);
        if self.gathered_bytes >= ROW_GROUP_BYTES {
            self.write_encoded(self.workers.thread_count.min(in_flight) - 1)?;
            self.encode_gathered();
        }
        Ok(())
    }

    /// Writes the last rows and the footer.
    pub fn into_inner(mut self) -> Result<BufWriter<File>> {
        self.encode_gathered();
        self.write_encoded(0)?;
        Ok(self.file.into_inner()?)
    }

    fn encode_gathered(&mut self) {
        let (batches, factory) = (std::mem::take(&mut self.gathered), self.factory.clone());
        if batches.is_empty() {
            return;
        }
        self.gathered_bytes = 0;
        let index = self.file.flushed_row_groups().len() + self.encoding.len();
        self.encoding.push_back(self.workers.spawn(move || {
            let mut writers = factory.create_column_writers(index)?;
            for batch in batches {
                let mut writers = writers.iter_mut();
                for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
                    for (leaf, writer) in compute_leaves(field, array)?.iter().zip(&mut writers) {
                        writer.write(leaf)?;
                    }
                }
            }
            writers.into_iter().map(|writer| Ok(writer.close()?)).collect()
        }));
    }

    /// Writes row groups until at most `in_flight` are left. It runs on a blocking thread.
    fn write_encoded(&mut self, in_flight: usize) -> Result<()> {
        while self.encoding.len() > in_flight
            && let Some(group) = self.encoding.pop_front()
        {
            let mut writer = self.file.next_row_group()?;
            for chunk in tokio::runtime::Handle::current().block_on(group)?? {
                chunk.append_to_row_group(&mut writer)?;
            }
            writer.close()?;
        }
        Ok(())
    }
}

fn has_large_rows(batch: &RecordBatch) -> bool {
    batch.get_array_memory_size() > batch.num_rows() * LARGE_ROW_BYTES
}

fn properties(first: &RecordBatch, compression: Option<Compression>) -> WriterProperties {
    let builder = WriterProperties::builder()
        .set_compression(match compression {
            Some(Compression::Gzip) => Codec::GZIP(GzipLevel::try_new(GZIP_LEVEL).unwrap_or_default()),
            Some(Compression::Zstd) => Codec::ZSTD(Default::default()),
            Some(Compression::Lz4) => Codec::LZ4_RAW,
            Some(Compression::Snappy) => Codec::SNAPPY,
            Some(Compression::None) | None => Codec::UNCOMPRESSED,
        })
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_dictionary_enabled(!has_large_rows(first))
        .set_dictionary_page_size_limit(DICTIONARY_BYTES);
    // Nobody filters by long texts, and the writer would copy the least and the greatest whole.
    let long_texts = long_texts(first.schema_ref().fields(), first.columns(), &[]).into_iter();
    long_texts
        .fold(builder, |builder, path| builder.set_column_statistics_enabled(path.into(), EnabledStatistics::None))
        .build()
}

/// The paths of the text columns whose values are long on average.
fn long_texts(fields: &Fields, arrays: &[ArrayRef], parent: &[String]) -> Vec<Vec<String>> {
    let mut paths = Vec::new();
    for (field, array) in fields.iter().zip(arrays) {
        let path = || [parent, std::slice::from_ref(field.name())].concat();
        if let Some(inner) = array.as_struct_opt() {
            paths.extend(long_texts(inner.fields(), inner.columns(), &path()));
        } else if let Some(texts) = array.as_string_opt::<i32>()
            && texts.values().len() > array.len() * LARGE_ROW_BYTES
        {
            paths.push(path());
        }
    }
    paths
}
