//! RECORD lines or batch files, then the STATE that they earn.

pub mod store;
