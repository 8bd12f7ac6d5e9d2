//! The settings: their one definition, the schema derived from it, and how a config becomes them.

mod choices;
mod date;
mod query;
mod settings;

pub use choices::{
    BatchFormat, ChangeStreamImages, Compression, DatetimeConversion, DatetimeFormat, DocumentLayout, OnLostHistory,
    ScanOrder, ValueFormat,
};
pub use date::parse_date;
pub use settings::{BatchConfig, BatchEncoding, BatchStorage, FakerConfig, Settings, StreamQuery};
