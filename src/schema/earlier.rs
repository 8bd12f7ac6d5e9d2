//! Carrying an earlier catalog's schema into a new one: the fields that the new sample missed, and the user's edits.

use serde_json::Value as Json;

use super::describe::{
    BSON_TYPES, Describer, KEYED_BY_DATA, Role, TYPING, children, counted_types, field_of, is_inferred,
};
use super::infer::Shape;

/// Adds the inferred fields of an object's schema, with their types but not their counts.
pub fn recall_fields(shape: &mut Shape, schema: &Json) {
    for (name, property) in children(schema).filter(|(_, property)| is_inferred(property)) {
        recall(shape.fields.entry(field_of(name, property).to_owned()).or_default(), property);
    }
}

fn recall(shape: &mut Shape, property: &Json) {
    counted_types(property).for_each(|kind| shape.allow(kind));
    recall_fields(shape, property);
    if is_inferred(&property["items"]) {
        recall(shape.items.get_or_insert_default(), &property["items"]);
    }
}

/// Lays over a new property whatever in the earlier one did not come from inference.
pub fn keep_edits(new: &mut Json, earlier: &Json, describer: Describer, role: Role) {
    if !is_inferred(earlier) {
        return new.clone_from(earlier);
    }
    // Nothing to edit: the settings now withhold this field.
    let Some(keywords) = new.as_object_mut() else { return };
    let inferred = describer.typing(earlier, role);
    if TYPING.iter().any(|keyword| earlier.get(keyword) != inferred.get(*keyword)) {
        for keyword in TYPING {
            match earlier.get(keyword) {
                Some(edited) => keywords.insert(keyword.to_owned(), edited.clone()),
                None => keywords.shift_remove(keyword),
            };
        }
    }
    keep_inner_edits(new, earlier, describer);
}

/// As [`keep_edits`], but leaves the object's own type alone.
pub fn keep_inner_edits(new: &mut Json, earlier: &Json, describer: Describer) {
    for (keyword, value) in earlier.as_object().into_iter().flatten() {
        match keyword.as_str() {
            "type" | "format" | BSON_TYPES | KEYED_BY_DATA => {}
            "items" => keep_edits(&mut new["items"], value, describer, Role::Field),
            "properties" => {
                for (name, property) in children(earlier) {
                    if !is_inferred(property) || new["properties"].get(name).is_some() {
                        keep_edits(&mut new["properties"][name], property, describer, Role::Field);
                    }
                }
            }
            _ => new[keyword] = value.clone(),
        }
    }
}
