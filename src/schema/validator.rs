//! A collection's `$jsonSchema` validator as a further source of fields.

use bson::{Bson, Document};

use super::infer::{MAX_FIELDS, Shape};
use crate::raw::{self, Type};

/// Adds what a validator says of fields, down to `levels`. It never narrows: older documents need not obey it.
pub fn add(shape: &mut Shape, validator: &Document, levels: usize) {
    if let Ok(schema) = validator.get_document("$jsonSchema") {
        add_schema(shape, schema, levels);
    }
    for clause in ["$and", "$or"].iter().flat_map(|key| documents(validator, key)) {
        add(shape, clause, levels);
    }
}

fn add_schema(shape: &mut Shape, schema: &Document, levels: usize) {
    let named = ["bsonType", "type"].iter().flat_map(|key| values(schema, key)).filter_map(Bson::as_str);
    let listed = values(schema, "enum").iter().map(Bson::element_type);
    for kind in named.filter_map(type_named).chain(listed) {
        shape.allow(kind);
    }
    if let Ok(description) = schema.get_str("description") {
        shape.description = Some(description.to_owned());
    }
    if let (Ok(properties), Some(levels)) = (schema.get_document("properties"), levels.checked_sub(1)) {
        for (name, property) in properties {
            if let Some(property) = property.as_document()
                && (shape.fields.len() < MAX_FIELDS || shape.fields.contains_key(name))
            {
                add_schema(shape.fields.entry(name.clone()).or_default(), property, levels);
            }
        }
    }
    for items in documents(schema, "items") {
        add_schema(shape.items.get_or_insert_default(), items, levels);
    }
    for branch in ["allOf", "anyOf", "oneOf"].iter().flat_map(|key| documents(schema, key)) {
        add_schema(shape, branch, levels);
    }
}

fn type_named(name: &str) -> Option<Type> {
    match name {
        "number" => Some(Type::Double),
        "boolean" => Some(Type::Boolean),
        _ => raw::type_named(name),
    }
}

/// The values of a keyword that takes one or several.
fn values<'a>(schema: &'a Document, key: &str) -> &'a [Bson] {
    match schema.get(key) {
        Some(Bson::Array(several)) => several,
        one => one.map_or(&[], std::slice::from_ref),
    }
}

fn documents<'a>(schema: &'a Document, key: &str) -> impl Iterator<Item = &'a Document> + use<'a> {
    values(schema, key).iter().filter_map(Bson::as_document)
}

#[cfg(test)]
mod tests {
    use bson::doc;

    use super::*;
    use crate::schema::infer::tests::shape_of;

    #[test]
    fn a_validator_adds_fields_and_types_but_no_counts() {
        let mut shape = shape_of(2, [doc! {"age": "old"}]);
        let pets = doc! {"items": {"properties": {"kind": {"enum": ["dog"], "properties": {"too_deep": {}}}}}};
        let schema =
            doc! {"properties": {"age": {"bsonType": ["int", "null"]}}, "anyOf": [{"properties": {"pets": pets}}]};
        add(&mut shape, &doc! {"$and": [{"$jsonSchema": schema}]}, 2);
        assert_eq!(shape.fields["age"].types(), [(Type::String, 1), (Type::Int32, 0), (Type::Null, 0)]);
        let kind = &shape.fields["pets"].items.as_ref().unwrap().fields["kind"];
        assert_eq!((kind.types(), kind.fields.len()), (vec![(Type::String, 0)], 0));
    }
}
