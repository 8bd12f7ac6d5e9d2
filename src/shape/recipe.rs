//! How one output is made from a stream: the catalog, the layout and one stream map, resolved once.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;
use serde_json::Value as Json;

use super::edits::Edits;
use super::flatten::Flattening;
use super::learned::{Learned, Sightings};
use super::maps::StreamMap;
use super::selection::{Selection, field_of};
use crate::config::{DocumentLayout, Settings};
use crate::encode::Form;
use crate::expr::{Expression, ResultType};
use crate::raw::{self, OwnedValue, Value};
use crate::schema::describe::{KEYED_BY_DATA, is_inferred};
use crate::schema::kind::{ColumnNames, Envelope, Kind, KindCounts, RESCUED};
use crate::singer::catalog::CatalogEntry;

/// What all outputs of a stream have in common.
pub struct StreamFacts {
    /// `database.collection`, for messages.
    pub label: String,
    pub namespace: OwnedValue,
    pub selection: Selection,
    pub key_properties: Vec<String>,
    pub log_based: bool,
    /// Whether the stream goes on from a bookmark.
    pub bookmarked: bool,
    /// Rows may share an `_id`, so their number makes `replication_key` unique.
    pub ids_repeat: bool,
    pub form: Form,
    pub layout: DocumentLayout,
    pub flattening: Option<Flattening>,
    pub record_metadata: bool,
}

pub fn namespace(database: &str, collection: &str) -> OwnedValue {
    raw::document([("database", Value::string(database)), ("collection", Value::string(collection))])
}

pub struct Recipe {
    pub name: String,
    pub key_properties: Vec<String>,
    pub facts: Arc<StreamFacts>,
    pub(super) filter: Option<Expression>,
    /// The envelope of the record that the map reads.
    pub(super) input_envelope: Vec<Envelope>,
    /// The fields of that record in the flat layout.
    pub(super) declared_inputs: Vec<String>,
    pub(super) properties: Vec<Property>,
    pub(super) edits: Edits,
    pub(super) declared: Vec<Declared>,
    /// The fields of columns that could not take their field's name.
    pub(super) renamed: HashMap<String, String>,
}

/// A top-level property of the mapped record, before the document is spread into columns.
pub(super) struct Property {
    pub name: String,
    pub origin: Origin,
    /// For one that a map made: its type, if anything but its values tells.
    pub kind: Option<Kind>,
}

pub(super) enum Origin {
    Envelope(Envelope),
    Computed(Expression),
    /// A copy of an object in which the map edits fields. It is taken after the edits, or it would undo them.
    Edited(Vec<String>),
}

/// A column that the user wrote into the catalog.
pub(super) struct Declared {
    pub name: String,
    pub path: Vec<String>,
    pub schema: Json,
}

impl Recipe {
    /// The recipe, and its columns from the state and the catalog's sample.
    pub fn new(
        facts: Arc<StreamFacts>,
        entry: &CatalogEntry,
        map: StreamMap,
        settings: &Settings,
        remembered: &[Learned],
    ) -> Result<(Self, Learned)> {
        let layout = format!("{:?} {:?}", facts.layout, facts.form.dates).to_lowercase()
            + &facts
                .flattening
                .as_ref()
                .map_or(String::new(), |f| format!(" {} {} {}", f.depth, f.max_key_length, f.separator));
        let known = remembered.iter().find(|learned| learned.output == map.name && learned.layout == layout);
        let mut learned = known.cloned().unwrap_or(Learned { output: map.name.clone(), layout, ..Learned::default() });

        let top_level = || entry.schema["properties"].as_object().into_iter().flatten();
        let in_catalog = top_level().map(|(name, _)| (name.as_str(), field_of(entry, name)));
        let in_state =
            learned.columns.iter().filter(|column| column.2.len() == 1).map(|(name, _, path)| (&**name, &*path[0]));
        let renamed = in_catalog.chain(in_state).filter(|(name, field)| name != field);
        let is_written = |property: &Envelope| {
            property.is_written(settings, facts.log_based)
                && match property {
                    Envelope::Document if facts.layout != DocumentLayout::Object => true,
                    Envelope::DocumentBefore if facts.layout == DocumentLayout::Object => {
                        facts.selection.keeps_envelope("document") && facts.selection.keeps_envelope(property.name())
                    }
                    _ => {
                        facts.selection.keeps_envelope(property.name())
                            || facts.key_properties.iter().any(|key| key == property.name())
                    }
                }
        };
        let envelope = |property: Envelope| Property {
            name: property.name().to_owned(),
            origin: Origin::Envelope(property),
            kind: None,
        };
        let mut recipe = Self {
            name: map.name.clone(),
            key_properties: map.key_properties.clone().unwrap_or_else(|| facts.key_properties.clone()),
            filter: map.filter.clone(),
            properties: Envelope::ALL.into_iter().filter(is_written).map(envelope).collect(),
            input_envelope: Envelope::ALL.into_iter().filter(is_written).collect(),
            declared_inputs: Vec::new(),
            edits: Edits::new(map.drop_unmapped),
            declared: Vec::new(),
            renamed: renamed.map(|(name, field)| (name.to_owned(), field.to_owned())).collect(),
            facts,
        };
        recipe.apply_map(&map, entry)?;

        let mut sample = Sightings::default();
        if recipe.has_columns() {
            for (name, schema) in top_level()
                .filter(|(name, _)| Envelope::named(name).is_none() && !name.starts_with("_sdc_") && *name != RESCUED)
            {
                if !is_inferred(schema) && recipe.facts.selection.keeps(&[field_of(entry, name)]) {
                    recipe.declared_inputs.push(name.clone());
                }
                recipe.read_property(vec![field_of(entry, name).to_owned()], Some(name), schema, &mut sample);
            }
        }
        if recipe.facts.layout != DocumentLayout::Flat {
            for (name, schema) in entry.schema["properties"]["document"]["properties"].as_object().into_iter().flatten()
            {
                recipe.read_property(vec![name.clone()], None, schema, &mut sample);
            }
        }
        sample.computed.extend(recipe.properties.iter().filter_map(|property| recipe.sampled_copy(property, entry)));
        ensure!(
            recipe.facts.layout != DocumentLayout::Flat
                || !recipe.declared.is_empty()
                || recipe.properties.iter().any(|p| p.is_mapped()),
            "the flat layout writes only declared fields, and none is declared and selected; declare them with Meltano's \
             `schema` extra, or set `document_layout` to `columns`, which needs none"
        );
        if settings.batch_config.is_none() {
            sample.fields.clear();
        }
        learned.learn(&sample, &recipe);
        Ok((recipe, learned))
    }

    /// Whether the document's fields stand in the place of `document`.
    pub(super) fn has_columns(&self) -> bool {
        self.facts.layout != DocumentLayout::Object
    }

    /// How many levels of the document become columns.
    pub(super) fn document_depth(&self) -> usize {
        usize::from(self.has_columns()) + self.facts.flattening.as_ref().map_or(0, |flattening| flattening.depth)
    }

    pub(super) fn keeps(&self, path: &[impl AsRef<str>]) -> bool {
        self.facts.selection.keeps(path) && !self.edits.drops(path) || self.edits.rewrites(path)
    }

    /// Whether the field at this dotted path is neither deselected, dropped nor rewritten.
    pub fn shows(&self, path: &str) -> bool {
        let path: Vec<&str> = path.split('.').collect();
        let has_document = self.properties.iter().any(|it| matches!(it.origin, Origin::Envelope(Envelope::Document)));
        has_document && self.keeps(&path) && !self.edits.rewrites(&path)
    }

    /// The name that the column of a document path would like.
    fn wanted_name(&self, top_level_name: Option<&str>, path: &[String]) -> String {
        let first = top_level_name.unwrap_or(&path[0]);
        let Some(flattening) = &self.facts.flattening else { return first.to_owned() };
        let outer = (!self.has_columns()).then_some("document");
        flattening.key(outer.into_iter().chain([first]).chain(path[1..].iter().map(String::as_str)))
    }

    pub(super) fn assign_name(&self, top_level_name: Option<&str>, path: &[String], names: &mut ColumnNames) -> String {
        let wanted = self.wanted_name(top_level_name, path);
        match self.facts.flattening {
            // `flattening_max_key_length` is the user's word on length.
            Some(_) => names.assign_within(&wanted, &path.join("."), usize::MAX),
            None => names.assign(&wanted),
        }
    }

    /// Takes the columns that a catalog property declares, or that its sample suggests.
    fn read_property(&mut self, path: Vec<String>, name: Option<&str>, schema: &Json, sample: &mut Sightings) {
        if !self.keeps(&path) || self.edits.rewrites(&path) {
            return;
        }
        let sampled = Kind::sampled(schema, self.facts.form.dates);
        if self.document_depth() == 0 {
            sample.fields.extend(sampled.map(|kinds| (path.concat(), kinds)));
            return;
        }
        let is_object = sampled.as_ref().is_none_or(|kinds| kinds.most_common() == Some(Kind::Object));
        match (schema["properties"].as_object().filter(|fields| !fields.is_empty()), sampled) {
            (Some(fields), _) if is_object && path.len() < self.document_depth() => {
                for (field, schema) in fields {
                    self.read_property([&path[..], std::slice::from_ref(field)].concat(), name, schema, sample);
                }
            }
            // An object that the sample was too shallow to describe is spread when its first rows come.
            (None, Some(_)) if is_object && path.len() < self.document_depth() && schema[KEYED_BY_DATA] != true => {}
            (_, Some(_)) if self.facts.layout == DocumentLayout::Flat && path.len() == 1 => {}
            (_, Some(kinds)) => sample.columns.push((path, name.map(str::to_owned), kinds)),
            (_, None) => {
                self.declared.push(Declared { name: self.wanted_name(name, &path), path, schema: schema.clone() })
            }
        }
    }

    /// The sample's types for a computed property that only copies a field.
    fn sampled_copy(&self, property: &Property, entry: &CatalogEntry) -> Option<(String, String, KindCounts)> {
        let (Origin::Computed(expression), None) = (&property.origin, property.kind) else { return None };
        let schema = expression.copied_path()?.iter().fold(&entry.schema, |schema, name| &schema["properties"][name]);
        let kinds = Kind::sampled(schema, self.facts.form.dates).filter(|kinds| kinds.most_common().is_some())?;
        Some((property.name.clone(), property.digest(), kinds))
    }

    /// The path inside the document that a map's key or expression stands for.
    fn document_path(&self, path: &[String]) -> Option<Vec<String>> {
        let (name, rest) = path.split_first()?;
        match Envelope::named(name) {
            Some(Envelope::Document) => Some(rest.to_vec()),
            Some(_) => None,
            None => Some([std::slice::from_ref(self.renamed.get(name).unwrap_or(name)), rest].concat()),
        }
    }

    fn apply_map(&mut self, map: &StreamMap, entry: &CatalogEntry) -> Result<()> {
        let (mut computed, mut dropped) = (Vec::new(), Vec::new());
        let mut edits_document = false;
        for (path, expression) in &map.properties {
            match (&path[..], expression, self.document_path(path)) {
                ([name], Some(expression), field) => {
                    computed.push((name, expression));
                    if let Some(field) = field.filter(|field| self.has_columns() && !field.is_empty()) {
                        self.edits.add(&field, None);
                    }
                }
                ([name], None, _) if Envelope::named(name).is_some() => dropped.push(name.as_str()),
                (_, _, Some(field)) => {
                    edits_document |= expression.is_some();
                    self.edits.add(&field, expression.as_ref());
                    if let (None, Some(field)) = (expression, self.unflattened(path)) {
                        self.edits.add(&field, None);
                    }
                }
                _ => bail!(
                    "the stream map cannot reach `{}`; of nested fields, it reaches those of `document`",
                    path.join(".")
                ),
            }
        }
        let is_computed = |name: &str| computed.iter().any(|(computed, _)| *computed == name);
        let document_stays =
            !dropped.contains(&"document") && !is_computed("document") && (!map.drop_unmapped || edits_document);
        self.properties.retain(|property| match property.origin {
            _ if is_computed(&property.name) => true,
            _ if dropped.contains(&property.name.as_str()) => false,
            Origin::Envelope(Envelope::Document) => document_stays,
            Origin::Envelope(Envelope::DocumentBefore) => document_stays && !map.drop_unmapped,
            // Without it a delete would look like a row.
            Origin::Envelope(Envelope::DeletedAt) => true,
            _ => !map.drop_unmapped,
        });
        for (name, expression) in computed {
            let property = self.computed_property(name, expression, entry, map.drop_unmapped);
            match self.properties.iter_mut().find(|present| present.name == *name) {
                // `object_id: object_id` keeps a property under `__else__: null`.
                Some(_) if expression.copied_path().is_some_and(|path| path == [name.clone()]) => {
                    if name == "document" && !edits_document {
                        self.keep_unlisted_fields(map);
                    }
                }
                Some(present) => *present = property,
                None => self.properties.push(property),
            }
        }
        Ok(())
    }

    /// `document: document` under `__else__: null` keeps all of the document but what the map drops.
    fn keep_unlisted_fields(&mut self, map: &StreamMap) {
        self.edits = Edits::new(false);
        for (path, _) in map.properties.iter().filter(|(path, expression)| path.len() > 1 && expression.is_none()) {
            if let Some(field) = self.document_path(path) {
                self.edits.add(&field, None);
            }
        }
    }

    /// The document path behind a flattened column's name, which people also write in a map.
    fn unflattened(&self, path: &[String]) -> Option<Vec<String>> {
        let ([name], Some(flattening)) = (path, &self.facts.flattening) else { return None };
        let path: Vec<String> = name.split(&flattening.separator).map(str::to_owned).collect();
        self.document_path(&path).filter(|_| path.len() > 1)
    }

    fn computed_property(
        &self,
        name: &str,
        expression: &Expression,
        entry: &CatalogEntry,
        drop_unmapped: bool,
    ) -> Property {
        let copied = expression.copied_path();
        let copied_field = copied.as_ref().and_then(|path| self.document_path(path));
        let declared = &entry.schema["properties"][name];
        let kind = match (expression.result_type(), copied.as_deref()) {
            (Some(result), _) => Some(match result {
                ResultType::String => Kind::String,
                ResultType::Integer => Kind::Integer,
                ResultType::Number => Kind::Number,
                ResultType::Boolean => Kind::Boolean,
                ResultType::Date => Kind::Date,
                ResultType::DateTime => Kind::DateTime,
                ResultType::Object => Kind::Object,
                ResultType::Array => Kind::Array,
            }),
            (None, Some([copied])) if let Some(envelope) = Envelope::named(copied) => Some(envelope.kind()),
            _ => (declared.is_object() && !is_inferred(declared)).then(|| Kind::declared(declared)),
        };
        let origin = match copied_field.filter(|field| !drop_unmapped && self.edits.edits_inside(field)) {
            Some(field) => Origin::Edited(field),
            None => Origin::Computed(expression.clone()),
        };
        Property { name: name.to_owned(), origin, kind }
    }
}

impl Property {
    pub fn is_mapped(&self) -> bool {
        !matches!(self.origin, Origin::Envelope(_))
    }

    /// Tells a changed expression from the one whose type was learned.
    pub fn digest(&self) -> String {
        match &self.origin {
            Origin::Computed(expression) => {
                format!("{:08x}", xxhash_rust::xxh3::xxh3_64(expression.text().as_bytes()) as u32)
            }
            Origin::Envelope(_) | Origin::Edited(_) => String::new(),
        }
    }
}
