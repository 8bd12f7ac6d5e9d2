//! The shapes of documents and of output columns. Nothing here does I/O.

pub mod column;
pub mod describe;
pub mod earlier;
pub mod infer;
mod keys;
pub mod kind;
pub mod validator;
