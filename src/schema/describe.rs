//! A shape as JSON Schema, true to how the settings have values written.
//!
//! Every type allows null, and no object is closed, since a sample always misses something.

use serde_json::{Map, Value as Json, json};

use super::infer::Shape;
use super::kind::Kind;
use crate::config::{DatetimeConversion, Settings, ValueFormat};
use crate::raw::{self, Type};

/// Counts by BSON type. A property that has it was inferred; one without was declared by the user.
pub const BSON_TYPES: &str = "x-bson-types";
/// The field of a column that has another name.
pub const FIELD: &str = "x-field";
pub const KEYED_BY_DATA: &str = "x-keyed-by-data";

/// The keywords that follow from `x-bson-types`.
pub const TYPING: [&str; 2] = ["type", "format"];

/// What a property's type has to cover.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Every value seen.
    Field,
    /// The most common kind of value; the others are rescued.
    Column,
}

#[derive(Debug, Clone, Copy)]
pub struct Describer {
    dates: DatetimeConversion,
    values: ValueFormat,
}

impl Describer {
    pub fn new(settings: &Settings) -> Self {
        Self { dates: settings.datetime_conversion, values: settings.value_format }
    }

    pub fn properties(self, shape: &Shape) -> Map<String, Json> {
        shape.fields.iter().map(|(name, field)| (name.clone(), self.property(field, Role::Field))).collect()
    }

    pub fn property(self, shape: &Shape, role: Role) -> Json {
        let counts = shape.types().into_iter().map(|(kind, count)| (raw::type_name(kind).to_owned(), count.into()));
        let counted = json!({BSON_TYPES: Map::from_iter(counts)});
        let mut property = Json::Object(self.typing(&counted, role));
        if let Some(description) = &shape.description {
            property["description"] = json!(description);
        }
        property[BSON_TYPES] = counted[BSON_TYPES].clone();
        if shape.keyed_by_data {
            property[KEYED_BY_DATA] = true.into();
        }
        if !shape.fields.is_empty() {
            property["properties"] = self.properties(shape).into();
        }
        if let Some(items) = &shape.items {
            property["items"] = self.property(items, Role::Field);
        }
        property
    }

    /// The [`TYPING`] of an inferred property. It is empty when nothing but null was seen.
    pub fn typing(self, property: &Json, role: Role) -> Map<String, Json> {
        let kinds: Vec<Kind> = match role {
            Role::Field => counted_types(property).flat_map(|kind| self.written_as(kind)).flatten().collect(),
            Role::Column => {
                Kind::sampled(property, self.dates).and_then(|seen| seen.most_common()).into_iter().collect()
            }
        };
        let schemas: Vec<_> = kinds.into_iter().map(Kind::json_schema).collect();
        let allows =
            |schema: &Json, name: &str| schema["type"].as_array().is_some_and(|all| all.iter().any(|it| it == name));
        let is_seen = |name: &str| schemas.iter().any(|schema| allows(schema, name));
        let types: Vec<_> = ["object", "array", "string", "number", "integer", "boolean", "null"]
            .into_iter()
            .filter(|name| is_seen(name) && !(*name == "integer" && is_seen("number")))
            .collect();
        let mut typing = Map::new();
        if !types.is_empty() {
            typing.insert("type".to_owned(), json!(types));
        }
        let mut formats = schemas.iter().filter(|schema| allows(schema, "string")).map(|schema| &schema["format"]);
        if let Some(format) = formats.next().filter(|first| first.is_string() && formats.all(|other| other == *first)) {
            typing.insert("format".to_owned(), format.clone());
        }
        typing
    }

    /// The kinds of JSON that values of one BSON type become inside a document.
    fn written_as(self, kind: Type) -> [Option<Kind>; 2] {
        let portable = Kind::of_type(kind, self.dates);
        match (self.values, kind) {
            (ValueFormat::Extended, Type::String | Type::Boolean | Type::Null | Type::Array) => [portable, None],
            (ValueFormat::Extended, _) => [Some(Kind::Object), None],
            (_, Type::DateTime) if self.dates == DatetimeConversion::DatetimeAuto => [portable, Some(Kind::Integer)],
            _ if portable == Some(Kind::Any) => [Some(Kind::Object), None],
            _ => [portable, None],
        }
    }
}

pub fn is_inferred(property: &Json) -> bool {
    property[BSON_TYPES].is_object()
}

/// The types that a property's `x-bson-types` names.
pub fn counted_types(property: &Json) -> impl Iterator<Item = Type> {
    property[BSON_TYPES].as_object().into_iter().flat_map(Map::keys).filter_map(|name| raw::type_named(name))
}

/// The properties of an object's schema, by name.
pub fn children(schema: &Json) -> impl Iterator<Item = (&String, &Json)> {
    schema["properties"].as_object().into_iter().flatten()
}

/// The field that a property stands for.
pub fn field_of<'a>(name: &'a str, property: &'a Json) -> &'a str {
    property[FIELD].as_str().unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use bson::{Bson, DateTime, doc};

    use super::*;
    use crate::schema::infer::tests::shape_of;

    fn typing(values: &[Bson], role: Role, settings: &Settings) -> Json {
        let shape = shape_of(1, values.iter().map(|value| doc! {"a": value}));
        let describer = Describer::new(settings);
        describer.typing(&describer.property(&shape.fields["a"], role), role).into()
    }

    #[test]
    fn a_field_allows_every_type_seen_and_a_column_the_most_common() {
        let (values, settings) = ([1.into(), 2.5.into(), true.into(), Bson::Null], Settings::default());
        assert_eq!(typing(&values, Role::Field, &settings), json!({"type": ["number", "boolean", "null"]}));
        assert_eq!(typing(&values, Role::Column, &settings), json!({"type": ["number", "null"]}));
        assert_eq!(typing(&[Bson::Null], Role::Field, &settings), json!({}));
    }

    #[test]
    fn a_format_stands_only_if_every_string_has_it() {
        let (date, settings) = (Bson::from(DateTime::from_millis(0)), Settings::default());
        assert_eq!(typing(&[date.clone(), 1.into()], Role::Field, &settings)["format"], "date-time");
        assert_eq!(typing(&[date, "soon".into()], Role::Field, &settings), json!({"type": ["string", "null"]}));
    }

    #[test]
    fn extended_json_wraps_numbers_in_objects() {
        let settings = Settings { value_format: ValueFormat::Extended, ..Settings::default() };
        assert_eq!(
            typing(&[1.into(), "a".into()], Role::Field, &settings),
            json!({"type": ["object", "string", "null"]})
        );
    }
}
