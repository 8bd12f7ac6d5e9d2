//! Batch files: their format, their names, and writing one.

use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::{Context, Result, bail};
use arrow_array::RecordBatch;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions};
use tempfile::NamedTempFile;

use super::parquet::ParquetFile;
use super::store::Store;
use super::workers::Workers;
use crate::config::{BatchEncoding, BatchFormat, Compression, Settings};

const DEFAULT_FILE_ROWS: usize = 100_000;

/// A file ends once this much BSON went into it, however few rows that is.
pub const MAX_FILE_BYTES: usize = 256 << 20;

/// The fastest level that still compresses documents well.
pub(super) const GZIP_LEVEL: u32 = 1;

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
                Writer::Parquet(Box::new(ParquetFile::new(out, batch, self.encoding.compression, workers)?))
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
            Self::Parquet(file) => file.into_inner()?,
        };
        Ok(out.flush()?)
    }
}
