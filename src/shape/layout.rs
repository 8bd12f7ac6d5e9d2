//! A recipe and its learned columns, compiled into one list of columns and the tree that fills them.

use std::sync::Arc;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use serde_json::{Map, Value as Json, json};

use super::learned::Learned;
use super::recipe::{Origin, Property, Recipe};
use crate::config::{DatetimeConversion, DocumentLayout};
use crate::raw::{Type, Value};
use crate::schema::column::{Column, Source};
use crate::schema::kind::{ColumnNames, Envelope, Kind, MAX_COLUMNS, RESCUED, is_exact_double};

pub struct Shape {
    pub recipe: Arc<Recipe>,
    pub columns: Vec<Column>,
    /// The JSON Schema of a record.
    pub schema: Json,
    /// Where each of the recipe's properties goes.
    pub(super) placements: Vec<Placement>,
    pub(super) rescued: Option<usize>,
    pub(super) slot_count: usize,
}

/// A value goes into a column, is spread over several, or both, as a struct is.
#[derive(Default)]
pub(super) struct Placement {
    pub cell: Option<Cell>,
    pub spread: Option<Spread>,
    /// A computed property whose first values will decide its type.
    pub undecided: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub column: usize,
    pub kind: Kind,
    pub fit: Fit,
    dates: DatetimeConversion,
}

/// What a column takes, and what becomes of any other value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    Always,
    /// A misfit is rescued.
    Inferred,
    /// A misfit fails the stream.
    Declared,
    /// A misfit widens the struct field.
    Widening,
}

/// The fields of one object, each with its place.
pub(super) struct Spread {
    pub slots: IndexMap<Box<[u8]>, Slot, foldhash::fast::RandomState>,
    pub unknown: Unknown,
}

pub(super) struct Slot {
    /// Its number among all slots of the shape.
    pub number: usize,
    pub target: Target,
}

pub(super) enum Target {
    Cell(Cell),
    Nested(Spread),
}

/// What becomes of a field that has no slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unknown {
    /// Rescued for now, and sighted so that it gets a column.
    Learn,
    Rescue,
    /// Dropped and sighted: the flat layout.
    Undeclared,
    /// Sighted, for a wider struct.
    Widen,
    Ignore,
}

impl Cell {
    #[inline]
    pub fn takes(self, value: Value<'_>) -> bool {
        let Some(actual) = Kind::of(value, self.dates) else { return true };
        if actual == self.kind {
            return true;
        }
        match (self.fit, self.kind, actual) {
            (Fit::Always, ..) | (_, Kind::Any, _) => true,
            (Fit::Widening, ..) => actual.stored() == self.kind,
            (_, Kind::JsonText, Kind::Object | Kind::Array) | (_, Kind::Date, Kind::String) => true,
            (Fit::Declared, Kind::Number, Kind::Integer) => true,
            (Fit::Inferred, Kind::Number, Kind::Integer) => is_exact_double(value.integer()),
            (Fit::Inferred, Kind::String, _) => !matches!(actual, Kind::Object | Kind::Array | Kind::Any),
            (Fit::Declared, Kind::String, _) => {
                !value.is_container() && !matches!(value.kind, Type::Int32 | Type::Int64 | Type::Double | Type::Boolean)
            }
            _ => false,
        }
    }
}

struct Builder<'a> {
    recipe: &'a Recipe,
    learned: &'a Learned,
    columnar: bool,
    columns: Vec<Column>,
    schemas: Map<String, Json>,
    names: ColumnNames,
    slot_count: usize,
    needs_rescued: bool,
}

impl Shape {
    /// With `columnar`, for Arrow and Parquet, `document` and `namespace` are structs.
    pub fn new(recipe: &Arc<Recipe>, learned: &Learned, columnar: bool) -> Result<Self> {
        let mut builder = Builder {
            recipe,
            learned,
            columnar,
            columns: Vec::new(),
            schemas: Map::new(),
            names: ColumnNames::default(),
            slot_count: 0,
            needs_rescued: false,
        };
        for property in &recipe.properties {
            builder.names.reserve(&property.name);
        }
        let placements: Vec<_> = recipe.properties.iter().map(|property| builder.place(property)).collect();
        let rescued = (builder.needs_rescued && recipe.facts.selection.keeps_envelope(RESCUED))
            .then(|| builder.column(RESCUED, Kind::Object, Source::Rescued, None));
        let may_grow =
            placements.iter().flat_map(|placement| &placement.spread).any(|spread| spread.unknown == Unknown::Learn);
        for key in &recipe.key_properties {
            let may_come = may_grow && Envelope::named(key).is_none() && recipe.keeps(&[key]);
            ensure!(
                builder.schemas.contains_key(key) || may_come,
                "the key property `{key}` is not in the records of `{}`; a stream map may not remove a key, unless \
                 `__key_properties__` names another",
                recipe.name
            );
        }
        Ok(Self {
            schema: json!({"type": "object", "properties": builder.schemas}),
            columns: builder.columns,
            slot_count: builder.slot_count,
            recipe: recipe.clone(),
            placements,
            rescued,
        })
    }
}

impl Builder<'_> {
    /// Adds a top-level column, with the schema of its kind unless it has its own.
    fn column(&mut self, name: &str, kind: Kind, source: Source, schema: Option<Json>) -> usize {
        self.schemas.insert(name.to_owned(), schema.unwrap_or_else(|| kind.json_schema()));
        self.columns.push(Column { name: name.to_owned(), kind, source, parent: None });
        self.columns.len() - 1
    }

    fn cell(&mut self, name: &str, kind: Kind, fit: Fit, source: Source, schema: Option<Json>) -> Cell {
        // Flattening leaves no object or array, only their text.
        let (kind, fit, schema) = match kind {
            _ if self.recipe.facts.flattening.is_none() => (kind, fit, schema),
            Kind::Object | Kind::Array => (Kind::JsonText, fit, None),
            Kind::Any => (Kind::String, Fit::Always, None),
            _ => (kind, fit, schema),
        };
        self.needs_rescued |= fit == Fit::Inferred;
        let form = self.recipe.facts.form;
        let dates = if source == Source::Envelope { form.of_envelope().dates } else { form.dates };
        Cell { column: self.column(name, kind, source, schema), kind, fit, dates }
    }

    fn struct_field(&mut self, parent: Cell, name: &str, kind: Kind) -> Cell {
        let source = self.columns[parent.column].source;
        self.columns.push(Column { name: name.to_owned(), kind, source, parent: Some(parent.column) });
        Cell { column: self.columns.len() - 1, kind, fit: Fit::Widening, dates: parent.dates }
    }

    fn place(&mut self, property: &Property) -> Placement {
        let only_cell = |cell| Placement { cell: Some(cell), ..Placement::default() };
        let name = &property.name;
        match (&property.origin, property.kind) {
            (Origin::Envelope(Envelope::Document), _) if self.recipe.document_depth() > 0 => self.document_columns(),
            (Origin::Envelope(Envelope::Document), _) => self.document(),
            (Origin::Envelope(Envelope::Namespace), _) => self.namespace(),
            (Origin::Envelope(envelope), _) => {
                let source = if *envelope == Envelope::DocumentBefore { Source::Document } else { Source::Envelope };
                only_cell(self.cell(name, envelope.kind(), Fit::Always, source, None))
            }
            // A computed date stays a date under `datetime_ms`, as its column says.
            (_, Some(Kind::DateTime)) => {
                only_cell(self.cell(name, Kind::DateTime, Fit::Declared, Source::Envelope, None))
            }
            (_, known) => {
                let digest = property.digest();
                let learned = self.learned.computed.iter().find(|learned| learned.0 == *name && learned.2 == digest);
                let decided = known.or(learned.map(|learned| learned.1));
                let (kind, fit) = match decided {
                    None | Some(Kind::String) => (Kind::String, Fit::Always),
                    Some(kind) => (kind, if known.is_some() { Fit::Declared } else { Fit::Inferred }),
                };
                Placement {
                    undecided: decided.is_none(),
                    ..only_cell(self.cell(name, kind, fit, Source::Document, None))
                }
            }
        }
    }

    fn namespace(&mut self) -> Placement {
        let facts = &self.recipe.facts;
        let mut spread = Spread { slots: IndexMap::default(), unknown: Unknown::Ignore };
        let schema = Some(Envelope::Namespace.json_schema());
        let cell = facts
            .flattening
            .is_none()
            .then(|| self.cell("namespace", Kind::Object, Fit::Always, Source::Envelope, schema));
        for (name, _) in facts.namespace.as_value().elements().flatten() {
            let name = String::from_utf8_lossy(name).into_owned();
            let field = match (&facts.flattening, cell) {
                (Some(flattening), _) => {
                    let column = flattening.key(["namespace", &name]);
                    self.names.reserve(&column);
                    self.cell(&column, Kind::String, Fit::Always, Source::Envelope, None)
                }
                (None, Some(parent)) if self.columnar => self.struct_field(parent, &name, Kind::String),
                _ => continue,
            };
            self.add_slot(&mut spread, &[name], Unknown::Ignore, |_| field);
        }
        Placement { cell, spread: Some(spread).filter(|spread| !spread.slots.is_empty()), undecided: false }
    }

    fn document(&mut self) -> Placement {
        let cell = self.cell("document", Kind::Object, Fit::Always, Source::Document, None);
        let is_struct = self.columnar && !self.learned.document_is_json && !self.recipe.facts.form.extended;
        let spread = is_struct.then(|| {
            let mut spread = Spread { slots: IndexMap::default(), unknown: Unknown::Widen };
            for (name, kind) in self.learned.fields.iter().filter(|(name, _)| self.recipe.keeps(&[name])) {
                self.add_slot(&mut spread, std::slice::from_ref(name), Unknown::Widen, |builder| {
                    builder.struct_field(cell, name, *kind)
                });
            }
            spread
        });
        Placement { cell: Some(cell), spread, undecided: false }
    }

    fn document_columns(&mut self) -> Placement {
        let (recipe, learned) = (self.recipe, self.learned);
        let nested = if learned.columns.len() < MAX_COLUMNS { Unknown::Learn } else { Unknown::Rescue };
        let is_flat = recipe.facts.layout == DocumentLayout::Flat;
        let mut spread =
            Spread { slots: IndexMap::default(), unknown: if is_flat { Unknown::Undeclared } else { nested } };
        self.needs_rescued |= !is_flat || recipe.declared.iter().any(|declared| declared.path.len() > 1);
        for declared in &recipe.declared {
            self.add_slot(&mut spread, &declared.path, nested, |builder| {
                // The user's name stands, also where it differs from another only in case.
                let taken = builder.schemas.contains_key(&declared.name)
                    || Envelope::named(&declared.name).is_some()
                    || recipe.properties.iter().any(|property| property.name == declared.name);
                let name =
                    if taken { builder.free_name(&declared.name, &declared.path) } else { declared.name.clone() };
                builder.names.reserve(&name);
                let (kind, schema) = (Kind::declared(&declared.schema), nullable(&declared.schema));
                builder.cell(&name, kind, Fit::Declared, Source::Document, Some(schema))
            });
        }
        for (name, kind, path) in learned.columns.iter().filter(|(_, _, path)| !path.is_empty() && recipe.keeps(path)) {
            if !is_flat || spread.slots.contains_key(path[0].as_bytes()) {
                self.add_slot(&mut spread, path, nested, |builder| {
                    let name = builder.free_name(name, path);
                    builder.cell(&name, *kind, Fit::Inferred, Source::Document, None)
                });
            }
        }
        Placement { spread: Some(spread), ..Placement::default() }
    }

    fn free_name(&mut self, wanted: &str, path: &[String]) -> String {
        self.names.assign_within(wanted, &path.join("."), usize::MAX)
    }

    /// Gives a path the cell that `make` adds, unless the path or a part of it has one already.
    fn add_slot(
        &mut self,
        spread: &mut Spread,
        path: &[String],
        nested: Unknown,
        make: impl FnOnce(&mut Self) -> Cell,
    ) {
        let Some((name, rest)) = path.split_first() else { return };
        let number = self.slot_count;
        self.slot_count += 1;
        let entry = spread.slots.entry(name.as_bytes().into());
        if rest.is_empty() {
            entry.or_insert_with(|| Slot { number, target: Target::Cell(make(self)) });
            return;
        }
        let target = Target::Nested(Spread { slots: IndexMap::default(), unknown: nested });
        if let Target::Nested(inner) = &mut entry.or_insert(Slot { number, target }).target {
            self.add_slot(inner, rest, nested, make);
        }
    }
}

/// A missing field is null, so a declared type has to allow it.
fn nullable(schema: &Json) -> Json {
    let mut schema = schema.clone();
    match schema.get_mut("type") {
        Some(Json::Array(types)) if !types.contains(&json!("null")) => types.push(json!("null")),
        Some(single @ Json::String(_)) if single != "null" => *single = json!([single, "null"]),
        _ => {}
    }
    schema
}
