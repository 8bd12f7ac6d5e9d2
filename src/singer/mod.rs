//! The Singer protocol: catalog, state, messages and logs. Nothing here knows MongoDB.

pub mod about;
pub mod catalog;
pub mod log;
pub mod messages;
pub mod progress;
pub mod state;
