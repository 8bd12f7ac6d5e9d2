//! The threads that encode, and the memory that their input and output may take.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

const MEMORY_PER_THREAD: usize = 8 << 20;
const MEMORY_RANGE: (usize, usize) = (16 << 20, 48 << 20);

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
    pub fn new(threads: Option<usize>) -> Self {
        let thread_count = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        let memory_bytes = (thread_count * MEMORY_PER_THREAD).clamp(MEMORY_RANGE.0, MEMORY_RANGE.1);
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
