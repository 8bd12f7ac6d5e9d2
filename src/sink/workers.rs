//! The threads that encode, and the memory that their input and output may take.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

/// This many outrun the default cursors, and each further one keeps memory in the allocator.
const MAX_DEFAULT_THREADS: usize = 8;

/// Room for a piece and its output.
const MEMORY_PER_THREAD: usize = 2 << 20;
const MEMORY_PER_THREAD_FOR_FILES: usize = 4 << 20;
const MIN_MEMORY: usize = 16 << 20;

/// A job's result, which is abandoned when dropped.
pub type Pending<T> = AbortOnDropHandle<Result<T>>;

#[derive(Clone)]
pub struct Workers {
    threads: Arc<Semaphore>,
    pub thread_count: usize,
    memory: Arc<Semaphore>,
    memory_bytes: usize,
}

impl Workers {
    pub fn new(threads: Option<usize>, writes_files: bool) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let thread_count = threads.unwrap_or(cores.min(MAX_DEFAULT_THREADS));
        let memory_per_thread = if writes_files { MEMORY_PER_THREAD_FOR_FILES } else { MEMORY_PER_THREAD };
        let memory_bytes = (thread_count * memory_per_thread).max(MIN_MEMORY);
        Self {
            threads: Arc::new(Semaphore::new(thread_count)),
            thread_count,
            memory: Arc::new(Semaphore::new(memory_bytes)),
            memory_bytes,
        }
    }

    /// Waits for room. More than the whole budget gets the whole budget.
    pub async fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        Ok(self.memory.clone().acquire_many_owned(bytes.min(self.memory_bytes) as u32).await?)
    }

    /// Runs a job once a thread is free.
    pub fn spawn<T: Send + 'static>(&self, job: impl FnOnce() -> Result<T> + Send + 'static) -> Pending<T> {
        let threads = self.threads.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            let thread = threads.acquire_owned().await?;
            tokio::task::spawn_blocking(move || {
                let _thread = thread;
                job()
            })
            .await?
        }))
    }
}
