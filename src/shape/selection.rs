//! Which fields of a document leave the tap: the catalog, Meltano's rules and a stream's own exclusions, as one verdict.
//!
//! Paths start inside the document. The catalog names exact keys, so its paths are joined with [`STEP`]. Rules and
//! exclusions are dotted, and so drop a key that holds a dot along with the nested field that it looks like.

use std::collections::BTreeSet;

use bson::{Bson, Document};
use foldhash::{HashMap, HashSet};

use super::select_rules::SelectRules;
use crate::config::projection::Projection;
use crate::schema::describe;
use crate::schema::kind::{Envelope, RESCUED};
use crate::singer::catalog::CatalogEntry;

/// What no key holds.
pub const STEP: &str = "\0";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Keep,
    Drop,
    /// Dropped because the catalog does not list it, in an object of which something is deselected.
    Withhold,
    /// It depends on the fields inside.
    Descend {
        keep_scalar: bool,
    },
}

#[derive(Debug, Clone, Default)]
pub struct Selection {
    listed: HashMap<String, bool>,
    /// Objects with a deselected field.
    guarded: HashSet<String>,
    /// Objects that were selected as a whole, which Meltano writes by deselecting all their fields.
    whole: HashSet<String>,
    /// Every object on the way to a deselected or excluded field.
    above_dropped: HashSet<String>,
    excluded: HashSet<String>,
    /// The paths of a projection that names what to keep.
    projected: Option<Vec<String>>,
    rules: SelectRules,
    /// Dropped paths whose every name is safe to send to the server.
    sendable: BTreeSet<String>,
    deselected_envelope: Vec<String>,
}

/// The document field behind a top-level property of the catalog, which may have had to take another name.
pub fn field_of<'a>(entry: &'a CatalogEntry, property: &'a str) -> &'a str {
    describe::field_of(property, &entry.schema["properties"][property])
}

fn ancestors<'a>(path: &'a str, step: &'a str) -> impl Iterator<Item = &'a str> {
    std::iter::once("").chain(path.match_indices(step).map(|(at, _)| &path[..at]))
}

fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl Selection {
    /// With `as_columns`, the document's fields are also the catalog's top-level properties.
    pub fn new(entry: &CatalogEntry, projection: &Projection, rules: SelectRules, as_columns: bool) -> Self {
        let mut selection = Self { rules, ..Self::default() };
        selection.read_catalog(entry, as_columns);
        for path in &projection.excluded {
            selection.excluded.insert(path.join("."));
            selection.note_dropped(&Vec::from_iter(path.iter().map(String::as_str)));
        }
        if !projection.included.is_empty() {
            selection.projected = Some(projection.included.iter().map(|path| path.join(".")).collect());
        }
        selection
    }

    fn read_catalog(&mut self, entry: &CatalogEntry, as_columns: bool) {
        let properties: Vec<(Vec<&str>, bool)> =
            entry.metadata.iter().map(|metadata| (metadata.path(), metadata.is_selected())).collect();
        let document_selected = !properties.iter().any(|(path, selected)| path[..] == ["document"] && !selected);
        let (mut with_selected, mut document_fields_listed) = (HashSet::default(), false);
        for (path, selected) in properties {
            let path = match path[..] {
                ["document", _, ..] if document_selected => {
                    document_fields_listed = true;
                    path[1..].to_vec()
                }
                [] | ["document", _, ..] => continue,
                [name, ..] if name == RESCUED || Envelope::named(name).is_some() => {
                    self.deselected_envelope.extend((!selected).then(|| path.join(".")));
                    continue;
                }
                [name, ..] if as_columns => [&[field_of(entry, name)], &path[1..]].concat(),
                _ => continue,
            };
            *self.listed.entry(path.join(STEP)).or_insert(true) &= selected;
            let parent = path[..path.len() - 1].join(STEP);
            if selected {
                with_selected.insert(parent);
            } else {
                self.guarded.insert(parent);
                self.note_dropped(&path);
            }
        }
        let is_whole = |path: &&String| match self.rules.includes.is_empty() {
            true => path.is_empty() && document_fields_listed,
            false => self.rules.includes.name(&path.replace(STEP, ".")),
        };
        self.whole = self.guarded.difference(&with_selected).filter(is_whole).cloned().collect();
        if !document_selected {
            self.guarded.insert(String::new());
            self.above_dropped.insert(String::new());
        }
    }

    fn note_dropped(&mut self, path: &[&str]) {
        let dotted = path.join(".");
        self.above_dropped.extend(ancestors(&dotted, ".").map(str::to_owned));
        let is_plain_name =
            |name: &&str| !name.contains(['.', '$', '\0', '\u{fffd}']) && !name.bytes().all(|c| c.is_ascii_digit());
        if path.iter().all(is_plain_name) {
            self.sendable.insert(dotted);
        }
    }

    /// Whether a dotted property of the envelope, or `_rescued`, is selected.
    pub fn keeps_envelope(&self, path: &str) -> bool {
        !self.deselected_envelope.iter().any(|deselected| deselected == path)
    }

    /// Whether documents pass as they are.
    pub fn keeps_all(&self) -> bool {
        self.projected.is_none() && self.is_included("") && !self.drops_below("")
    }

    /// The verdict on a field of the object at `parent`, none of whose ancestors was dropped.
    pub fn verdict(&self, parent: &str, exact: &str) -> Verdict {
        let (includes, path) = (&self.rules.includes, &exact.replace(STEP, ".")[..]);
        if self.excluded.contains(path) || self.rules.excludes.name(path) {
            return Verdict::Drop;
        }
        let mut keep_scalar = true;
        if let Some(projected) = &self.projected {
            keep_scalar = projected.iter().any(|kept| is_within(path, kept));
            if !keep_scalar && !projected.iter().any(|kept| is_within(kept, path)) {
                return Verdict::Drop;
            }
        }
        let in_whole = ancestors(exact, STEP).any(|ancestor| self.whole.contains(ancestor));
        let included = self.is_included(path);
        match self.listed.get(exact) {
            // A field that a rule selects and that is deselected all the same was deselected on purpose.
            Some(false) if !in_whole || includes.name(path) => return Verdict::Drop,
            None if includes.is_empty() && !in_whole && self.guarded.contains(parent) => return Verdict::Withhold,
            None if !included && !includes.reach_below(path) => return Verdict::Drop,
            None => keep_scalar &= included,
            Some(_) => {}
        }
        if keep_scalar && included && !self.drops_below(path) {
            Verdict::Keep
        } else {
            Verdict::Descend { keep_scalar }
        }
    }

    fn is_included(&self, path: &str) -> bool {
        let includes = &self.rules.includes;
        includes.is_empty() || ancestors(path, ".").chain([path]).any(|named| includes.name(named))
    }

    fn drops_below(&self, path: &str) -> bool {
        self.above_dropped.contains(path) || self.rules.excludes.reach_below(path)
    }

    /// Whether anything of this field can leave.
    pub fn keeps(&self, path: &[impl AsRef<str>]) -> bool {
        let mut parent = String::new();
        for (depth, name) in path.iter().enumerate() {
            let exact = if depth == 0 { name.as_ref().to_owned() } else { [&parent, name.as_ref()].join(STEP) };
            match self.verdict(&parent, &exact) {
                Verdict::Keep => break,
                Verdict::Drop | Verdict::Withhold => return false,
                Verdict::Descend { .. } => parent = exact,
            }
        }
        true
    }

    /// A projection that spares the server's network what would be dropped anyway. It keeps `_id` and the `key` path.
    pub fn pushdown(&self, key: &str) -> Option<Document> {
        let key = key.split('.').next().unwrap_or(key);
        let mut paths: BTreeSet<&str> = match &self.projected {
            Some(projected) => projected.iter().map(String::as_str).collect(),
            None => {
                let dropped = self.sendable.iter().filter(|path| !self.keeps(&path.split('.').collect::<Vec<_>>()));
                dropped.map(String::as_str).collect()
            }
        };
        paths.retain(|path| !is_within(path, "_id") && !is_within(path, key));
        if self.projected.is_some() {
            paths.extend(["_id", key]);
        }
        // The server refuses a path beside one that it lies within.
        let outermost = paths.iter().filter(|path| !ancestors(path, ".").any(|ancestor| paths.contains(ancestor)));
        let keep = Bson::Int32(self.projected.is_some().into());
        Some(outermost.map(|path| ((*path).to_owned(), keep.clone())).collect())
            .filter(|all: &Document| !all.is_empty())
    }
}
