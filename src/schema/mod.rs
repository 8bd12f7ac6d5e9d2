//! The shapes of documents and of output columns. Nothing here does I/O.

pub mod column;
pub mod kind;
