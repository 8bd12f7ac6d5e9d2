//! The settings: their one definition, the schema derived from it, and how a config becomes them.

mod choices;
mod date;
mod input;
mod load;
mod meltano;
pub mod projection;
mod query;
mod schema;
mod settings;
mod tidy;

pub use choices::{
    BatchFormat, ChangeStreamImages, Compression, DatetimeConversion, DatetimeFormat, DocumentLayout, OnLostHistory,
    ScanOrder, ValueFormat,
};
pub use date::parse_date;
pub use input::{Input, quotable, read_json};
pub use load::{ENV_SOURCE, load, load_dotenv};
pub use schema::{Setting, reference, schema};
pub use settings::{BatchConfig, BatchEncoding, BatchStorage, FakerConfig, Settings, StreamQuery};
