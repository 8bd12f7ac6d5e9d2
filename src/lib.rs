//! A Singer tap for MongoDB and Amazon DocumentDB. `docs/architecture.md` is the map.

pub mod check;
pub mod cli;
pub mod config;
pub mod discover;
pub mod encode;
pub mod expr;
pub mod plan;
pub mod raw;
pub mod rows;
pub mod schema;
pub mod shape;
pub mod singer;
pub mod sink;
pub mod source;
pub mod sync;
