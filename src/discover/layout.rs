//! A stream's schema: the envelope, with the document's fields where `document_layout` puts them.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use serde_json::{Map, Value as Json, json};

use crate::config::projection::Projection;
use crate::config::{DocumentLayout, Settings};
use crate::schema::describe::{Describer, FIELD, Role, children, field_of, is_inferred};
use crate::schema::earlier::{keep_edits, keep_inner_edits, recall_fields};
use crate::schema::infer::Shape;
use crate::schema::kind::{ColumnNames, Envelope, Kind, RESCUED};

/// Whether a top-level property is one that the tap adds to the document's fields.
pub fn is_added(name: &str) -> bool {
    Envelope::named(name).is_some() || name == RESCUED
}

/// `earlier` is the stream's schema in an earlier catalog, or null.
pub fn schema(mut shape: Shape, projection: &Projection, settings: &Settings, earlier: &Json) -> Result<Json> {
    let describer = Describer::new(settings);
    let document = Envelope::Document.name();
    let in_columns = settings.document_layout == DocumentLayout::Columns;
    let inside = &earlier["properties"][document];
    let (same_layout, other_layout) = if in_columns { (earlier, inside) } else { (inside, earlier) };
    // Its selections would silently stop applying.
    ensure!(
        !children(other_layout).any(|(_, property)| is_inferred(property)),
        "the given catalog was discovered with another `document_layout`; discover without `--catalog`"
    );
    recall_fields(&mut shape, same_layout);
    shape.retain(&|path| projection.shows(path));

    let mut properties = Map::new();
    for (name, mut property) in Envelope::catalog_properties(settings) {
        if name == document && in_columns {
            properties.extend(columns(&shape, describer, earlier));
            properties.insert(RESCUED.to_owned(), Kind::Object.json_schema());
            continue;
        }
        if name == document && !shape.fields.is_empty() {
            property["properties"] = describer.properties(&shape).into();
        }
        keep_inner_edits(&mut property, &earlier["properties"][&name], describer);
        properties.insert(name, property);
    }
    for (name, property) in children(earlier).filter(|(name, _)| !is_added(name)) {
        if !is_inferred(property) || properties.contains_key(name) {
            keep_edits(properties.entry(name).or_insert(Json::Null), property, describer, Role::Column);
        }
    }
    let mut schema = if earlier.is_object() { earlier.clone() } else { json!({"type": "object"}) };
    schema["properties"] = properties.into();
    Ok(schema)
}

fn columns(shape: &Shape, describer: Describer, earlier: &Json) -> Vec<(String, Json)> {
    let mut names = ColumnNames::default();
    let mut name_of = HashMap::new();
    for (name, property) in children(earlier).filter(|(name, _)| !is_added(name)) {
        names.reserve(name);
        name_of.insert(field_of(name, property), name.clone());
    }
    // Of `name` and `Name`, the same one keeps its name whichever the sample met first.
    let mut fields: Vec<_> = shape.fields.keys().collect();
    fields.sort_unstable_by(|a, b| b.cmp(a));
    for field in fields {
        name_of.entry(field).or_insert_with(|| names.assign(field));
    }
    let column = |(field, values): (&String, _)| {
        let (name, mut property) = (name_of[field.as_str()].clone(), describer.property(values, Role::Column));
        if name != *field {
            property[FIELD] = json!(field);
        }
        (name, property)
    };
    shape.fields.iter().map(column).collect()
}
