//! What one stream reads.

use bson::{Document, doc};

use crate::config::StreamQuery;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CollectionKind {
    /// Capped and clustered ones too.
    Collection,
    View,
    TimeSeries,
}

impl CollectionKind {
    /// As `listCollections` calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Collection => "collection",
            Self::View => "view",
            Self::TimeSeries => "timeseries",
        }
    }

    pub(super) fn named(name: &[u8]) -> Self {
        [Self::View, Self::TimeSeries]
            .into_iter()
            .find(|kind| kind.name().as_bytes() == name)
            .unwrap_or(Self::Collection)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Target {
    /// The stream's name.
    pub name: String,
    pub database: String,
    pub collection: String,
    pub kind: CollectionKind,
    /// The default when no `streams` entry applies.
    pub query: StreamQuery,
}

impl Target {
    pub fn namespace(&self) -> String {
        format!("{}.{}", self.database, self.collection)
    }

    pub fn has_pipeline(&self) -> bool {
        self.query.pipeline.as_ref().is_some_and(|stages| !stages.is_empty())
    }

    /// Whether rows are stored documents, which have an `_id` index and a change stream.
    pub fn is_stored(&self) -> bool {
        self.kind == CollectionKind::Collection && !self.has_pipeline()
    }

    /// The entry's `filter`, then its `pipeline`.
    pub fn stages(&self) -> Vec<Document> {
        let filter = self.query.filter.iter().filter(|filter| !filter.is_empty()).map(|filter| doc! {"$match": filter});
        filter.chain(self.query.pipeline.iter().flatten().cloned()).collect()
    }
}
