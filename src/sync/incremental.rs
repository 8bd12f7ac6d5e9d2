//! INCREMENTAL: the keys of one class past the bookmark, and every document that no bookmark can speak for.

use std::ops::Bound;

use anyhow::Result;

use super::Run;
use super::stream::{Stream, advance_by_id};
use super::window::{self, Digest, Window};
use crate::config::ScanOrder;
use crate::plan::{key, resume};
use crate::raw::{self, OwnedValue, Type, Value};
use crate::source::scan::class::{Class, Range};
use crate::source::scan::probe::Extent;
use crate::source::scan::query::{Key, Read, int};
use crate::source::scan::{Part, Scan};

/// The classes that a bookmark can have, in the order in which one is picked.
const DEFAULT_CLASSES: &[Class] = &[Class::ObjectId];
const ID_CLASSES: &[Class] = &[Class::ObjectId, Class::Date, Class::Number];
const FIELD_CLASSES: &[Class] = &[Class::Date, Class::Timestamp, Class::ObjectId, Class::Number, Class::String];
/// For a field that is masked: a time says when the stream stood, where a number or string could be the secret.
const TIME_CLASSES: &[Class] = &[Class::Date, Class::Timestamp, Class::ObjectId];

/// How far this run moves the bookmark.
struct Advance {
    /// What to send; none if nothing has changed.
    range: Option<Range>,
    window: Window,
}

struct Incremental<'a> {
    run: &'a Run,
    stream: &'a mut Stream,
    key: Key,
    extent: Extent,
    /// The bookmark that the run started with.
    last: Option<OwnedValue>,
}

pub async fn read(run: &Run, stream: &mut Stream, path: Option<&str>) -> Result<()> {
    let key = stream.collection.key(path.unwrap_or("_id")).await?;
    let extent = stream.survey_unwatched().await?;
    if !key.indexed && extent.ends.is_some() {
        tracing::warn!(
            "{}: no index starts with `{}`, so the server reads the whole collection each run; create one",
            stream.name,
            key.path
        );
    }
    let classes = match path {
        None => DEFAULT_CLASSES,
        Some("_id") => ID_CLASSES,
        Some(_) if stream.hides_key => TIME_CLASSES,
        Some(_) => FIELD_CLASSES,
    };
    let last = usable_bookmark(run, stream, classes)?;
    Incremental { run, stream, key, extent, last }.read(classes).await
}

fn usable_bookmark(run: &Run, stream: &mut Stream, classes: &[Class]) -> Result<Option<OwnedValue>> {
    let Some(last) = resume::last_key(&stream.bookmark)? else { return Ok(None) };
    let tolerated = run.clock.wall_millis + 1000 * run.settings.incremental_lookback_seconds.max(1) as i64;
    // The Python tap follows a document from the future with its bookmark, and then misses all before that time.
    let fault = if key::millis(last.as_value()).is_some_and(|millis| millis > tolerated) {
        "lies in the future and may have passed documents"
    } else if !classes.contains(&Class::of(last.as_value())) {
        "is of a type that this key cannot be followed by"
    } else {
        return Ok(Some(last));
    };
    tracing::warn!("{}: its bookmark {fault}, so it starts afresh", stream.name);
    stream.bookmark.replication_key_value.clear();
    Ok(None)
}

impl Incremental<'_> {
    async fn read(mut self, classes: &[Class]) -> Result<()> {
        let (class, greatest) = self.pick_class(classes).await?;
        self.wait_for_secondaries().await?;
        let advance = match class {
            Some(class) => self.advance(class, greatest).await?,
            None => None,
        };
        let position = resume::scan_position(&self.stream.bookmark)?;
        let is_first_read = self.last.is_none() && position.is_none();
        if is_first_read && self.stream.collection.filter.is_none() && self.run.settings.start_date.is_none() {
            self.run.sinks.progress.expect(self.extent.count);
        }
        if is_first_read && self.run.settings.scan_order == ScanOrder::Natural {
            self.send_in_storage_order(class, advance).await?;
        } else if self.key.is_id() {
            let others = self.extent.ranges(position.as_ref()).into_iter().filter(|range| Some(range.class) != class);
            let (before, after): (Vec<_>, Vec<_>) =
                others.partition(|range| class.is_none_or(|class| range.class < class));
            let unbookmarked = self.send_ids(before).await?;
            self.send_advance(advance).await?;
            if self.send_ids(after).await? || unbookmarked {
                self.explain_unbookmarked();
            }
        } else {
            self.send_advance(advance).await?;
            let condition = class.map(|class| self.key.outside(&Range::all(class)));
            let scan = Scan::new(
                &self.stream.collection,
                vec![Part::Unsorted { condition, natural: false, limit: None }],
                Some(&self.extent),
            );
            let mut any = false;
            self.stream.send_scan(scan, |_, _| any = true).await?;
            if any {
                self.explain_unbookmarked();
            }
        }
        Ok(())
    }

    fn explain_unbookmarked(&self) {
        let (stream, key) = (&self.stream.name, &self.key.path);
        if self.stream.hides_key && !self.key.is_id() {
            tracing::warn!("{stream}: `{key}` is masked, so only its dates can be bookmarked in the state; select it");
        }
        tracing::info!(
            "{stream}: documents whose `{key}` is missing or of a type that no bookmark follows are read in full each run; \
             LOG_BASED or another `replication-key` would read only changes"
        );
    }

    /// The class to bookmark, and its greatest key past the bookmark.
    async fn pick_class(&self, classes: &[Class]) -> Result<(Option<Class>, Option<OwnedValue>)> {
        let collection = &self.stream.collection;
        if let Some(last) = &self.last {
            let class = Class::of(last.as_value());
            let past = Range { class, lower: Bound::Excluded(last.clone()), upper: Bound::Unbounded };
            return Ok((Some(class), collection.greatest(&self.key, &past).await?));
        }
        let ids = self.extent.ranges(None);
        for &class in classes {
            let greatest = match ids.iter().find(|range| range.class == class).map(|range| &range.upper) {
                None if self.key.is_id() || ids.is_empty() => None,
                Some(Bound::Included(id)) if self.key.is_id() => Some(id.clone()),
                _ => collection.greatest(&self.key, &Range::all(class)).await?,
            };
            if greatest.is_some() {
                return Ok((Some(class), greatest));
            }
        }
        Ok((None, None))
    }

    /// The bound may have come from a member that is ahead of the one that serves a range.
    async fn wait_for_secondaries(&mut self) -> Result<()> {
        if self.run.clock.causal
            && !self.run.server.reads_primary()
            && let Some(now) = self.run.server.clock().await?.operation_time
        {
            self.stream.collection.read_after(now);
        }
        Ok(())
    }

    /// The least key that `start_date` lets a first read have.
    fn start(&self, class: Class) -> Option<OwnedValue> {
        let kind = match class {
            Class::ObjectId => Type::ObjectId,
            Class::Date => Type::DateTime,
            Class::Timestamp => Type::Timestamp,
            _ => return None,
        };
        key::least_at(kind, self.run.settings.start_date?.timestamp_millis())
    }

    async fn advance(&self, class: Class, greatest: Option<OwnedValue>) -> Result<Option<Advance>> {
        let (settings, bookmark) = (&self.run.settings, &self.stream.bookmark);
        let range = |lower, upper| Range { class, lower, upper };
        let mut lower = match (&self.last, self.start(class)) {
            (Some(last), _) => Bound::Excluded(last.clone()),
            (None, start) => start.map_or(Bound::Unbounded, Bound::Included),
        };
        let is_before_start = |key: &OwnedValue| {
            self.last.is_none()
                && key::rank(key.as_value()) < self.start(class).and_then(|start| key::rank(start.as_value()))
        };
        let mut greatest = greatest.filter(|key| !is_before_start(key));

        // Keys past the bookmark are not new if they are just the future ones that were sent before.
        let mut future = Digest::default();
        let sent =
            Digest::read(&bookmark.future_digest, bookmark).filter(|digest| *digest != future && greatest.is_some());
        if let Some(sent) = sent.filter(|_| self.last.is_some())
            && self.digest(&range(lower.clone(), Bound::Unbounded), None).await?.0 == sent
        {
            (greatest, future) = (None, sent);
        }
        let end = match greatest.as_ref().and_then(|greatest| window::ceiling(greatest, self.run.clock.wall_millis)) {
            None => greatest.clone().or(self.last.clone()),
            Some(ceiling) => {
                let below = self.stream.collection.greatest(&self.key, &range(lower.clone(), ceiling.clone())).await?;
                below.or(self.last.clone()).or(if let Bound::Included(now) = ceiling { Some(now) } else { None })
            }
        };
        // Only infinities: the bookmark is the other one, which every number follows.
        let lowest = || OwnedValue::new(Type::Double, f64::NEG_INFINITY.to_le_bytes());
        let Some(end) = end.or(greatest.as_ref().map(|_| lowest())) else { return Ok(None) };
        let start_date = settings.start_date.map(|date| date.timestamp_millis());
        let mut window = Window::ending_at(&self.key, end, settings.incremental_lookback_seconds, start_date);
        window.future = future;

        if let Some(last) = &self.last {
            let sent = Digest::read(&bookmark.window_digest, bookmark);
            // What the Python tap or a hand-set bookmark has passed counts as delivered.
            let start = if sent.is_some() { window::stored_start(bookmark, last) } else { window.start_or(last) };
            let behind = range(Bound::Included(start), Bound::Included(last.clone()));
            let (found, filled) = self.digest(&behind, Some(&window)).await?;
            if sent.is_some_and(|sent| sent != found) {
                (lower, greatest) = (behind.lower, greatest.or(Some(last.clone())));
            } else if let Some(filled) = filled {
                window = filled;
            }
        }
        Ok(Some(Advance { range: greatest.map(|greatest| range(lower, Bound::Included(greatest))), window }))
    }

    /// The digest of the keys in a range, and the window with those keys counted. For `_id` only the index is read.
    async fn digest(&self, range: &Range, window: Option<&Window>) -> Result<(Digest, Option<Window>)> {
        let (collection, key, keep) = (&self.stream.collection, &self.key, int(1));
        let top_level = key.path.split('.').next().filter(|name| *name != "_id");
        let projection = raw::document(
            ["_id"].into_iter().chain(top_level.map(|_| key.path.as_str())).map(|path| (path, keep.as_value())),
        );
        let read = Read {
            condition: Some(key.within(range)),
            order: key.is_id().then_some((key, 1)),
            projection: Some(projection),
            batch_size: Some(100_000),
            ..Read::default()
        };
        let add = |(digest, window): &mut (Digest, Option<Window>), document: Value<'_>| {
            digest.add(key.of(document).unwrap_or(Value::NULL), document);
            if let Some(window) = window {
                window.add(document);
            }
        };
        collection
            .server
            .fold_raw(&collection.database, collection.command(read)?, || (Digest::default(), window.cloned()), add)
            .await
    }

    async fn send_advance(&mut self, advance: Option<Advance>) -> Result<()> {
        let Some(Advance { range, mut window }) = advance else { return Ok(()) };
        let scan = Scan::sorted(&self.stream.collection, &self.key, range.into_iter().collect(), &self.extent).await?;
        self.stream.send_scan(scan, |rows, bookmark| window.advance(rows, bookmark)).await?;
        window.finish(&mut self.stream.bookmark);
        Ok(())
    }

    /// Tells whether there were any.
    async fn send_ids(&mut self, ranges: Vec<Range>) -> Result<bool> {
        let scan = Scan::sorted(&self.stream.collection, &self.key, ranges, &self.extent).await?;
        let mut any = false;
        self.stream
            .send_scan(scan, |rows, bookmark| {
                any = true;
                advance_by_id(rows, bookmark);
            })
            .await?;
        Ok(any)
    }

    async fn send_in_storage_order(&mut self, class: Option<Class>, advance: Option<Advance>) -> Result<()> {
        let condition = class.and_then(|class| self.start(class)).map(|start| self.key.not_below(&start));
        let scan = Scan::new(
            &self.stream.collection,
            vec![Part::Unsorted { condition, natural: true, limit: None }],
            Some(&self.extent),
        );
        let mut window = advance.map(|advance| advance.window);
        self.stream.send_scan(scan, |rows, _| window.iter_mut().for_each(|window| window.add_all(rows))).await?;
        if let Some(window) = window {
            window.finish(&mut self.stream.bookmark);
        }
        Ok(())
    }
}
