//! Discovery: which streams the settings describe, and what each one holds.
//!
//! An [`Inventory`] lists names, which is all that a sync with a catalog needs. [`catalog`] goes on to read
//! statistics and samples, and [`report`] shows the result to people.

mod ask;
mod entry;
mod facts;
mod inventory;
mod layout;
mod names;
mod report;
mod sample;
mod scope;
mod stages;
mod survey;
mod target;
mod validate;

pub use inventory::{Inventory, Resolution};
pub use report::{ReportFormat, report};
pub use survey::{catalog, catalog_without_fields};
pub use target::{CollectionKind, Target};
pub use validate::validate;
