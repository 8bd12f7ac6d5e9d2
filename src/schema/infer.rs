//! What sampled documents hold: the types at each path, and how often each occurred.
//!
//! Work is linear in the bytes read. Memory is bounded whatever the documents are, and an odd document costs at most
//! some of its own fields.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::keys::looks_like_data;
use crate::raw::{Type, Value};

/// The most fields that one object is described with.
pub const MAX_FIELDS: usize = super::kind::MAX_COLUMNS;
/// Top-level fields that are counted, so that the most common ones can be chosen.
const MAX_TOP_LEVEL_FIELDS: usize = 10_000;
/// Nested fields in one stream. Meltano's work grows with the square of this.
const MAX_NESTED_FIELDS: usize = 10_000;
/// Longer keys are content, not names.
const MAX_KEY_BYTES: usize = 1_024;
/// Arrays in arrays that are described, along one path. JSON readers refuse schemas that nest without end.
const MAX_ARRAY_DEPTH: usize = 8;
/// An object with fewer keys than this is never judged by how rarely they repeat.
const MANY_KEYS: usize = 64;

/// The values seen at one path.
#[derive(Debug, Clone, Default)]
pub struct Shape {
    /// A count of zero stands for a type that is known from elsewhere than the sample.
    types: Vec<(Type, u64)>,
    /// The fields of the objects among them.
    pub fields: IndexMap<String, Shape, foldhash::fast::RandomState>,
    /// The items of the arrays among them.
    pub items: Option<Box<Shape>>,
    /// Whether the objects are keyed by data, and so have no fields to describe.
    pub keyed_by_data: bool,
    pub description: Option<String>,
    /// The object that held this field last, and the type that it had there.
    last: Option<(u64, Type)>,
}

impl Shape {
    /// The types and their counts, most common first.
    pub fn types(&self) -> Vec<(Type, u64)> {
        let mut types = self.types.clone();
        types.sort_by_key(|(_, count)| Reverse(*count));
        types
    }

    /// Adds a type that no sampled value need have.
    pub fn allow(&mut self, kind: Type) {
        self.count_of(kind);
    }

    fn count_of(&mut self, kind: Type) -> &mut u64 {
        let index = self.types.iter().position(|(known, _)| *known == kind).unwrap_or_else(|| {
            self.types.push((kind, 0));
            self.types.len() - 1
        });
        &mut self.types[index].1
    }

    fn occurrences(&self) -> u64 {
        self.types.iter().map(|(_, count)| count).sum()
    }

    fn field_count(&self) -> usize {
        self.fields.len() + self.fields.values().chain(self.items.as_deref()).map(Self::field_count).sum::<usize>()
    }

    /// Removes the fields whose path `shows` refuses. Arrays add nothing to a path.
    pub fn retain(&mut self, shows: &impl Fn(&[String]) -> bool) {
        self.retain_below(&mut Vec::new(), shows);
    }

    fn retain_below(&mut self, path: &mut Vec<String>, shows: &impl Fn(&[String]) -> bool) {
        self.fields.retain(|name, field| {
            path.push(name.clone());
            let keep = shows(path);
            field.retain_below(path, shows);
            path.pop();
            keep
        });
        if let Some(items) = &mut self.items {
            items.retain_below(path, shows);
        }
    }

    fn has_data_keys(&self) -> bool {
        let keys = self.fields.len();
        let data = self.fields.keys().filter(|key| looks_like_data(key)).count();
        // Names, such as those of users, show only in that each object brings keys that no other has.
        let unique = self.fields.values().filter(|field| field.occurrences() == 1).count();
        let uses: u64 = self.fields.values().map(Self::occurrences).sum();
        let objects = self.types.iter().find(|(kind, _)| *kind == Type::EmbeddedDocument).map_or(0, |(_, n)| *n);
        let scattered = keys >= MANY_KEYS && unique * 2 > keys && keys as u64 * objects > uses * 4;
        data * 2 > keys || scattered
    }

    fn open(&mut self) {
        self.keyed_by_data = true;
        self.fields = IndexMap::default();
    }

    fn open_objects_keyed_by_data(&mut self) {
        for child in self.fields.values_mut().chain(self.items.as_deref_mut()) {
            if child.has_data_keys() {
                child.open();
            }
            child.open_objects_keyed_by_data();
        }
    }
}

/// Builds the [`Shape`] of documents, one at a time.
#[derive(Debug, Clone)]
pub struct Inference {
    root: Shape,
    levels: usize,
    walk: Walk,
}

#[derive(Debug, Clone, Default)]
struct Walk {
    objects: u64,
    nested_fields: usize,
}

/// How much deeper a walk may go.
#[derive(Clone, Copy)]
struct Room {
    levels: usize,
    arrays: usize,
}

impl Inference {
    /// Top-level fields are level 1. An array's items are on the level of the array.
    pub fn new(levels: usize) -> Self {
        Self { root: Shape::default(), levels, walk: Walk::default() }
    }

    pub fn add(&mut self, document: Value<'_>) {
        *self.root.count_of(document.kind) += 1;
        self.walk.object(&mut self.root, document, Room { levels: self.levels, arrays: MAX_ARRAY_DEPTH }, true);
    }

    pub fn documents(&self) -> u64 {
        self.root.occurrences()
    }

    pub fn finish(self) -> Shape {
        let mut root = self.root;
        root.open_objects_keyed_by_data();
        if root.fields.len() > MAX_FIELDS {
            root.fields.sort_by(|_, a, _, b| b.occurrences().cmp(&a.occurrences()));
            root.fields.truncate(MAX_FIELDS);
        }
        root
    }
}

impl Walk {
    /// Looks inside a value that has been counted.
    fn descend(&mut self, shape: &mut Shape, value: Value<'_>, room: Room) {
        match value.kind {
            Type::EmbeddedDocument => self.object(shape, value, room, false),
            Type::Array if room.arrays > 0 => {
                for (_, item) in value.elements().map_while(Result::ok) {
                    let items = shape.items.get_or_insert_default();
                    *items.count_of(item.kind) += 1;
                    self.descend(items, item, Room { arrays: room.arrays - 1, ..room });
                }
            }
            _ => {}
        }
    }

    fn object(&mut self, shape: &mut Shape, object: Value<'_>, room: Room, top_level: bool) {
        let Some(levels) = room.levels.checked_sub(1) else { return };
        self.objects += 1;
        let serial = self.objects;
        let mut next = 0;
        for (key, value) in object.elements().map_while(Result::ok) {
            if shape.keyed_by_data {
                return;
            }
            // Documents mostly repeat their order of fields, which saves the hash.
            let expected = shape.fields.get_index(next).is_some_and(|(name, _)| name.as_bytes() == key);
            let Some(index) = expected.then_some(next).or_else(|| self.place(shape, key, top_level)) else { continue };
            next = index + 1;
            let field = &mut shape.fields[index];
            if let Some((holder, overridden)) = field.last.replace((serial, value.kind))
                && holder == serial
            {
                *field.count_of(overridden) -= 1;
            }
            *field.count_of(value.kind) += 1;
            self.descend(field, value, Room { levels, ..room });
        }
    }

    /// Finds or adds a field, if there is room for it.
    fn place(&mut self, shape: &mut Shape, key: &[u8], top_level: bool) -> Option<usize> {
        if key.len() > MAX_KEY_BYTES {
            return None;
        }
        let name = String::from_utf8_lossy(key);
        if let Some(index) = shape.fields.get_index_of(&*name) {
            return Some(index);
        }
        let keys = shape.fields.len();
        if top_level {
            if keys >= MAX_TOP_LEVEL_FIELDS {
                return None;
            }
        } else {
            let full = self.nested_fields >= MAX_NESTED_FIELDS;
            // An object that keeps growing gives its room back, so that it does not crowd out the other fields.
            if keys >= MAX_FIELDS || (full && keys >= MANY_KEYS) {
                self.nested_fields -= shape.field_count();
                shape.open();
                return None;
            }
            if full {
                return None;
            }
            self.nested_fields += 1;
        }
        Some(shape.fields.insert_full(name.into_owned(), Shape::default()).0)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use bson::{Bson, Document, doc};

    use super::*;
    use crate::raw;

    pub fn shape_of(levels: usize, documents: impl IntoIterator<Item = Document>) -> Shape {
        let mut inference = Inference::new(levels);
        for document in documents {
            inference.add(Value::document(&document.to_vec().unwrap()));
        }
        inference.finish()
    }

    fn names(shape: &Shape) -> Vec<&str> {
        shape.fields.keys().map(String::as_str).collect()
    }

    fn keyed(keys: impl Iterator<Item = String>, value: impl Into<Bson>) -> Document {
        let value = value.into();
        keys.map(|key| (key, value.clone())).collect()
    }

    #[test]
    fn types_are_counted_in_every_item_of_an_array() {
        let shape = shape_of(3, [doc! {"a": [1, {"x": "s"}, [{"y": 1}], {"x": null}]}, doc! {"b": 1, "a": 2.5}]);
        let a = &shape.fields["a"];
        assert_eq!(a.types(), [(Type::Array, 1), (Type::Double, 1)]);
        let items = a.items.as_ref().unwrap();
        assert_eq!(items.types(), [(Type::EmbeddedDocument, 2), (Type::Int32, 1), (Type::Array, 1)]);
        assert_eq!(items.fields["x"].types(), [(Type::String, 1), (Type::Null, 1)]);
        assert_eq!(names(items.items.as_ref().unwrap()), ["y"]);
    }

    #[test]
    fn arrays_do_not_use_up_a_level() {
        let shape = shape_of(2, [doc! {"a": [{"b": {"c": 1}}]}]);
        assert!(shape.fields["a"].items.as_ref().unwrap().fields["b"].fields.is_empty());
    }

    #[test]
    fn a_repeated_key_counts_once_and_a_bad_key_is_repaired() {
        let fields: [(&[u8], _); 3] = [(b"a", Value::NULL), (b"\xff", Value::NULL), (b"a", Value::string("last"))];
        let mut inference = Inference::new(1);
        inference.add(raw::document(fields).as_value());
        let shape = inference.finish();
        assert_eq!(names(&shape), ["a", "\u{fffd}"]);
        assert_eq!(shape.fields["a"].types(), [(Type::String, 1), (Type::Null, 0)]);
    }

    #[test]
    fn objects_keyed_by_data_stay_open_and_wide_or_sparse_ones_do_not() {
        let documents = (0..200).map(|n| {
            doc! {
                "by_day": {format!("2024-01-{:02}", n % 3 + 1): 1},
                "by_user": {format!("user{n}"): 1},
                "wide": keyed((0..300).map(|key| format!("f{key}")), 1),
                "sparse": {format!("f{}", n % 80): 1},
                "wide_once": if n == 0 { keyed((0..300).map(|key| format!("f{key}")), 1).into() } else { Bson::Null },
            }
        });
        let shape = shape_of(3, documents);
        let described: Vec<_> = shape.fields.values().map(|field| (field.keyed_by_data, field.fields.len())).collect();
        assert_eq!(described, [(true, 0), (true, 0), (false, 300), (false, 80), (false, 300)]);
    }

    #[test]
    fn a_huge_map_does_not_crowd_out_other_fields() {
        let entry = keyed((0..50).map(|key| format!("f{key}")), 1);
        let shape = shape_of(3, [doc! {"map": keyed((0..900).map(|key| format!("k{key}")), entry), "z": {"kept": 1}}]);
        assert!(shape.fields["map"].keyed_by_data);
        assert_eq!(names(&shape.fields["z"]), ["kept"]);
    }

    #[test]
    fn the_most_common_top_level_fields_are_kept() {
        let rare = (0..3_000).map(|n| doc! {format!("k{n}"): 1});
        let shape = shape_of(3, rare.chain([doc! {"late": 1}, doc! {"late": 2}]));
        assert_eq!((shape.fields.len(), names(&shape)[0]), (MAX_FIELDS, "late"));
    }
}
