//! Asking the server for things that it may refuse.

use anyhow::Result;
use bson::Document;

use crate::raw::Value;
use crate::source::Server;
use crate::source::retry::{Refusal, UNAUTHORIZED};

/// Requests that discovery has under way at once. `max_parallel_reads` limits the cursors among them.
pub const AT_ONCE: usize = 16;

/// The server's final no. Its message is left behind, as that may quote a document.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refused {
    Privilege,
    Other(i32),
}

impl Refused {
    /// A fault that may pass has been retried, and is no refusal even when the retries ran out.
    pub fn of(error: &anyhow::Error) -> Option<Self> {
        /// Atlas has one code for all that its shared tiers refuse.
        const ATLAS: i32 = 8000;
        let Refusal { code, message, .. } = error.downcast_ref().filter(|_| !demands_login(error))?;
        let lacks_privilege = *code == UNAUTHORIZED || (*code == ATLAS && message.contains("not allowed to do action"));
        Some(if lacks_privilege { Self::Privilege } else { Self::Other(*code) })
    }
}

/// Such a server answers a ping, so this shows only at the first real command.
pub fn demands_login(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.message.contains("requires authentication"))
}

/// Separates a refusal, which discovery works around, from a failure, which ends it.
pub fn answer<T>(result: Result<T>) -> Result<Result<T, Refused>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(error) => Refused::of(&error).map(Err).ok_or(error),
    }
}

/// The documents of a cursor command that lists definitions, less those that are not valid BSON.
pub async fn list(server: &Server, database: &str, command: Document) -> Result<Vec<Document>> {
    let collect = |all: &mut Vec<_>, value: Value<'_>| all.extend(Document::from_reader(value.bytes).ok());
    server.fold(database, command, Vec::new, collect).await
}
