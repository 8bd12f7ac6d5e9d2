//! What a row looks like on its way out: selection, layout, stream maps and flattening, compiled into one list of columns.
//!
//! A [`Recipe`] and what it has [`Learned`] make a [`Shape`], which turns each row into cells of raw BSON. Every output
//! format encodes those same cells.

mod edits;
mod envelope;
mod fill;
mod flatten;
mod layout;
mod learned;
pub mod maps;
mod prune;
mod recipe;
pub mod select_rules;
pub mod selection;
mod spread;

pub use envelope::Stamp;
pub use flatten::Flattening;
pub use layout::Shape;
pub use learned::{Learned, Sightings};
pub use recipe::{Recipe, StreamFacts, namespace};
