//! Puts back the stream map rules that Meltano drops.
//!
//! The config file that Meltano writes lacks every nested null, such as `users: {email: null}`, and the dotted keys of
//! a JSON string. Those rules withhold fields, so losing them leaks data. The copy of the setting that Meltano exports
//! to the environment is whole.

use serde_json::{Map, Value};

type Object = Map<String, Value>;

/// Adds the exported rules that `stream_maps` lacks.
pub(super) fn restore_stream_maps(stream_maps: &mut Object) {
    let exported = std::env::var("MELTANO_EXTRACT_STREAM_MAPS").ok();
    if let Some(exported) = exported.and_then(|json| serde_json::from_str(&json).ok()) {
        add_missing(stream_maps, exported);
    }
}

/// Rules written as YAML are exported flat, as `{"users.email": null}`, and those of a JSON string as they are.
fn add_missing(rules: &mut Object, exported: Object) {
    for (key, value) in exported {
        match (split(&key), value) {
            (_, Value::Object(below)) => merge_below(rules, key.replace("\\.", "."), below),
            ((head, Some(rest)), value) => merge_below(rules, head, Object::from_iter([(rest.to_owned(), value)])),
            ((head, None), value) => drop(rules.entry(head).or_insert(value)),
        }
    }
}

fn merge_below(rules: &mut Object, key: String, below: Object) {
    if let Value::Object(rules) = rules.entry(key).or_insert_with(|| Object::new().into()) {
        add_missing(rules, below);
    }
}

/// The first step of a dotted key, in which `\.` is a literal dot, and the rest.
fn split(key: &str) -> (String, Option<&str>) {
    let dot = key.match_indices('.').map(|(at, _)| at).find(|&at| !key[..at].ends_with('\\'));
    (key[..dot.unwrap_or(key.len())].replace("\\.", "."), dot.map(|at| &key[at + 1..]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn dropped_rules_come_back_from_either_exported_form() {
        let whole =
            json!({ "a.b": { "email": null }, "users": { "document": { "ssn": null, "x": "1" } }, "old": null });
        let flat = json!({ "a\\.b.email": null, "users.document.ssn": null, "users.document.x": "1", "old": null });
        let nested = json!({ "a.b": { "email": null }, "users": { "document.ssn": null }, "old": null });
        for exported in [flat, nested] {
            let mut rules = json!({ "users": { "document": { "x": "1" } } });
            add_missing(rules.as_object_mut().unwrap(), serde_json::from_value(exported).unwrap());
            assert_eq!(rules, whole);
        }
    }
}
