//! Settings that take one of a few words. What each word means is said at the setting, where users read it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! choices {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident),+ })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum $name { $($variant),+ }
    )+};
}

choices! {
    /// What becomes of a date outside the years 1 to 9999.
    DatetimeConversion { Datetime, DatetimeClamp, DatetimeAuto, DatetimeMs }
    /// Whether dates carry an offset.
    DatetimeFormat { Rfc3339, Naive }
    /// How the values in `document` are written.
    ValueFormat { Portable, Extended }
    /// Where a document's fields go in a record.
    DocumentLayout { Object, Flat, Columns }
    /// The order in which a scan reads.
    ScanOrder { Id, Natural }
    /// What happens when a change stream cannot resume.
    OnLostHistory { Fail, Resnapshot }
    /// Which version of a document a change carries.
    ChangeStreamImages { Lookup, Post, PreAndPost }
    /// The file format of batches.
    BatchFormat { Arrow, Parquet, Jsonl }
    /// How batch files are compressed.
    Compression { None, Gzip, Zstd, Lz4, Snappy }
}
