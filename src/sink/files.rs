//! Batch files: their format, their names, and writing one.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use arrow_array::RecordBatch;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriter, compute_leaves};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use tempfile::NamedTempFile;

use super::store::Store;
use super::workers::{Pending, Workers};
use crate::config::{BatchEncoding, BatchFormat, Compression, Settings};

const DEFAULT_FILE_ROWS: usize = 100_000;

/// A file ends once this much BSON went into it, however few rows that is.
pub const MAX_FILE_BYTES: usize = 256 << 20;

/// A Parquet row group is encoded as one job, from this much Arrow data.
const ROW_GROUP_BYTES: usize = 8 << 20;
const MAX_ROW_GROUPS_IN_FLIGHT: usize = 4;

/// The fastest level that still compresses documents well.
const GZIP_LEVEL: u32 = 1;

/// The format and compression that files really have; none for RECORD messages.
pub fn encoding(settings: &Settings) -> Result<Option<BatchEncoding>> {
    use {BatchFormat::*, Compression::*};
    let Some(BatchEncoding { format, compression }) = settings.batch_config.as_ref().and_then(|batch| batch.encoding)
    else {
        return Ok(Option::None);
    };
    let compression = match (format, compression) {
        (Jsonl, Option::None) => Gzip,
        (Parquet, Option::None) => Snappy,
        // The Python tap accepts gzip for Arrow, which the format does not have.
        (Arrow, Option::None | Some(Gzip)) => None,
        (Jsonl, Some(Zstd | Lz4 | Snappy)) => bail!("`jsonl` batch files take the compression `gzip` or `none`"),
        (Arrow, Some(Snappy)) => bail!("`arrow` batch files take the compression `zstd`, `lz4` or `none`"),
        (_, Some(compression)) => compression,
    };
    Ok(Some(BatchEncoding { format, compression: Some(compression) }))
}

pub struct Files {
    store: Store,
    pub encoding: BatchEncoding,
    pub rows_per_file: usize,
}

/// The rows of one piece, in the form that their destination takes.
pub enum Encoded {
    Bytes(Vec<u8>),
    Columns(RecordBatch),
}

impl Files {
    pub async fn open(settings: &Settings) -> Result<Option<Self>> {
        let (Some(batch), Some(encoding)) = (&settings.batch_config, encoding(settings)?) else { return Ok(None) };
        if batch.encoding.and_then(|asked| asked.compression).is_some_and(|asked| Some(asked) != encoding.compression) {
            tracing::warn!(
                "Arrow files have no gzip, so they are written uncompressed; `zstd` or `lz4` would compress them"
            );
        }
        let store = Store::open(&batch.storage).await?;
        Ok(Some(Self { store, encoding, rows_per_file: batch.batch_size.unwrap_or(DEFAULT_FILE_ROWS) }))
    }

    pub fn is_columnar(&self) -> bool {
        self.encoding.format != BatchFormat::Jsonl
    }

    fn is_gzipped(&self) -> bool {
        self.encoding.compression == Some(Compression::Gzip)
    }

    /// JSON lines as they go into a file. Gzip members may follow one another, so each piece is compressed on its own.
    pub fn pack(&self, lines: Vec<u8>) -> Result<Vec<u8>> {
        if !self.is_gzipped() {
            return Ok(lines);
        }
        let mut packed =
            flate2::write::GzEncoder::new(Vec::with_capacity(lines.len() / 4), flate2::Compression::new(GZIP_LEVEL));
        packed.write_all(&lines)?;
        Ok(packed.finish()?)
    }

    /// The Python tap's name for a stream's file. Whatever could mean something in a path or URL is replaced.
    pub fn name(&self, stream: &str, run: uuid::Uuid, number: u64) -> String {
        let stream = stream.replace(|c: char| !c.is_alphanumeric() && !"-_.".contains(c), "_").replace("..", "__");
        let stream = &stream[..stream.floor_char_boundary(120)];
        let (joint, extension) = match self.encoding.format {
            BatchFormat::Arrow => ('=', "arrow"),
            BatchFormat::Parquet => ('=', "parquet"),
            BatchFormat::Jsonl => ('-', "json"),
        };
        format!("tap-mongodb--{stream}-{run}{joint}{number}.{extension}{}", if self.is_gzipped() { ".gz" } else { "" })
    }

    /// Starts a file for pieces like this one.
    pub fn create(&self, first: &Encoded, workers: &Workers) -> Result<BatchFile> {
        let draft = self.store.draft().with_context(|| self.store.refusal())?;
        let out = BufWriter::with_capacity(64 << 10, draft.as_file().try_clone()?);
        let writer = match (first, self.encoding.format) {
            (Encoded::Bytes(_), _) => Writer::Lines(out),
            (Encoded::Columns(batch), BatchFormat::Parquet) => {
                let writer = ArrowWriter::try_new(out, batch.schema(), Some(self.parquet_properties()))?;
                let (file, factory) = writer.into_serialized_writer()?;
                Writer::Parquet(Box::new(ParquetFile {
                    file,
                    factory: Arc::new(factory),
                    workers: workers.clone(),
                    gathered: Vec::new(),
                    gathered_bytes: 0,
                    encoding: VecDeque::new(),
                }))
            }
            (Encoded::Columns(batch), _) => {
                // The Singer SDK's reader expects the stream right after the 8 magic bytes.
                let options = IpcWriteOptions::try_new(8, false, arrow_ipc::MetadataVersion::V5)?
                    .try_with_compression(match self.encoding.compression {
                        Some(Compression::Zstd) => Some(arrow_ipc::CompressionType::ZSTD),
                        Some(Compression::Lz4) => Some(arrow_ipc::CompressionType::LZ4_FRAME),
                        _ => None,
                    })?;
                Writer::Arrow(Box::new(FileWriter::try_new_with_options(out, batch.schema_ref(), options)?))
            }
        };
        Ok(BatchFile { draft, writer })
    }

    fn parquet_properties(&self) -> WriterProperties {
        use parquet::basic::{Compression as Codec, GzipLevel};
        WriterProperties::builder()
            .set_compression(match self.encoding.compression {
                Some(Compression::Gzip) => Codec::GZIP(GzipLevel::try_new(GZIP_LEVEL).unwrap_or_default()),
                Some(Compression::Zstd) => Codec::ZSTD(Default::default()),
                Some(Compression::Lz4) => Codec::LZ4_RAW,
                Some(Compression::Snappy) => Codec::SNAPPY,
                Some(Compression::None) | None => Codec::UNCOMPRESSED,
            })
            .set_statistics_enabled(EnabledStatistics::Chunk)
            // A column of mostly different values gives up on its dictionary early.
            .set_dictionary_page_size_limit(64 << 10)
            .build()
    }

    pub async fn append(&self, mut file: BatchFile, piece: Encoded) -> Result<BatchFile> {
        let appended = tokio::task::spawn_blocking(move || file.writer.append(piece).map(|()| file));
        appended.await?.with_context(|| self.store.refusal())
    }

    /// Completes the file, makes it durable under `name`, and returns its URL.
    pub async fn publish(&self, file: BatchFile, name: &str) -> Result<String> {
        let BatchFile { draft, writer } = file;
        tokio::task::spawn_blocking(|| writer.finish()).await?.with_context(|| self.store.refusal())?;
        self.store.publish(draft, name).await.with_context(|| self.store.refusal())
    }
}

pub struct BatchFile {
    draft: NamedTempFile,
    writer: Writer,
}

enum Writer {
    Lines(BufWriter<File>),
    Arrow(Box<FileWriter<BufWriter<File>>>),
    Parquet(Box<ParquetFile>),
}

impl Writer {
    fn append(&mut self, piece: Encoded) -> Result<()> {
        match (self, piece) {
            (Self::Lines(out), Encoded::Bytes(bytes)) => out.write_all(&bytes)?,
            (Self::Arrow(file), Encoded::Columns(batch)) => file.write(&batch)?,
            (Self::Parquet(file), Encoded::Columns(batch)) => file.append(batch)?,
            _ => bail!("a piece is not in its file's format"),
        }
        Ok(())
    }

    fn finish(self) -> Result<()> {
        let mut out = match self {
            Self::Lines(out) => out,
            Self::Arrow(file) => file.into_inner()?,
            Self::Parquet(mut parquet) => {
                parquet.encode_gathered();
                parquet.write_encoded(0)?;
                parquet.file.into_inner()?
            }
        };
        Ok(out.flush()?)
    }
}

/// Encodes row groups on the workers, and writes them in order.
struct ParquetFile {
    file: SerializedFileWriter<BufWriter<File>>,
    factory: Arc<ArrowRowGroupWriterFactory>,
    workers: Workers,
    gathered: Vec<RecordBatch>,
    gathered_bytes: usize,
    encoding: VecDeque<Pending<Vec<ArrowColumnChunk>>>,
}

impl ParquetFile {
    fn append(&mut self, batch: RecordBatch) -> Result<()> {
        self.gathered_bytes += batch.get_array_memory_size();
        self.gathered.push(batch);
        if self.gathered_bytes >= ROW_GROUP_BYTES {
            self.write_encoded(self.workers.thread_count.min(MAX_ROW_GROUPS_IN_FLIGHT) - 1)?;
            self.encode_gathered();
        }
        Ok(())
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
