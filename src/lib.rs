//! A Singer tap for MongoDB and Amazon DocumentDB. `docs/architecture.md` is the map.

pub mod cli;
pub mod config;
pub mod raw;
pub mod singer;
pub mod source;
