//! RECORD lines or batch files, then the STATE that they earn. Nothing here knows MongoDB.

pub mod files;
mod ordered;
mod parquet;
mod piece;
pub mod stdout;
pub mod store;
mod stream;
pub mod workers;

use std::sync::Arc;

pub use stream::StreamSink;

use crate::singer::progress::Progress;

/// What the streams of a run share on their way out.
#[derive(Clone)]
pub struct Sinks {
    pub stdout: stdout::Stdout,
    /// None for RECORD messages.
    pub files: Option<Arc<files::Files>>,
    pub workers: workers::Workers,
    /// The tasks that write a stream or publish a file.
    pub writers: tokio_util::task::TaskTracker,
    pub progress: Arc<Progress>,
    pub run_millis: i64,
}
