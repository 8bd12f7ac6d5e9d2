//! FULL_TABLE: everything, each run.

use anyhow::Result;

use super::Run;
use super::stream::{Stream, advance_by_id};
use crate::config::ScanOrder;
use crate::plan::{Reading, resume};
use crate::source::scan::query::Key;
use crate::source::scan::{Part, Scan};

pub async fn read(run: &Run, stream: &mut Stream) -> Result<()> {
    let position = resume::scan_position(&stream.bookmark)?.filter(|_| stream.reading == Reading::FullTable);
    if position.is_none() {
        stream.bookmark.scan_position.clear();
    }
    stream.start_version(run);
    let everything = vec![Part::Unsorted { condition: None, natural: true, limit: None }];
    if stream.reading == Reading::Unsorted {
        return stream.send_scan(Scan::new(&stream.collection, everything, None), |_, _| {}).await;
    }
    let extent = stream.survey_unwatched().await?;
    if position.is_none() && stream.collection.filter.is_none() {
        run.sinks.progress.expect(extent.count);
    }
    if run.settings.scan_order == ScanOrder::Natural && position.is_none() {
        stream.send_scan(Scan::new(&stream.collection, everything, Some(&extent)), |_, _| {}).await
    } else {
        let scan = Scan::sorted(&stream.collection, &Key::id(), extent.ranges(position.as_ref()), &extent).await?;
        stream.send_scan(scan, advance_by_id).await
    }
}

/// `--test`: one document, and no bookmark moves.
pub async fn read_one(stream: &mut Stream) -> Result<()> {
    let first = vec![Part::Unsorted { condition: None, natural: false, limit: Some(1) }];
    stream.send_scan(Scan::new(&stream.collection, first, None), |_, _| {}).await
}
