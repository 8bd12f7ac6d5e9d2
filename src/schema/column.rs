//! One column of a stream's output, as every format sees it.

use super::kind::Kind;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    pub source: Source,
    /// In Arrow and Parquet: the column, further up the list, of which this is a struct field.
    pub parent: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Envelope,
    Document,
    Rescued,
}
