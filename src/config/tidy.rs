//! Turns a config as people and Meltano write it into the one form that the schema describes.
//!
//! The schema drives it, so no setting is named here. What cannot be converted is left for validation to refuse.
//! Messages name keys and never values, as any value may be a secret in the wrong place.

use serde_json::{Map, Value};

use super::schema::main_type;

type Object = Map<String, Value>;

#[derive(Default)]
pub(super) struct Findings {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

impl Findings {
    /// The canonical form of `value`, which is null when it stands for "not set".
    pub fn tidy(&mut self, value: Value, schema: &Value, path: &str) -> Value {
        let value = match value {
            Value::String(text) => self.read_text(text, schema, path),
            value => value,
        };
        match (value, main_type(schema)) {
            (Value::Object(fields), "object") => self.tidy_object(fields, schema, path).into(),
            (Value::Array(items), "array") => {
                let items = items.into_iter().enumerate();
                items.map(|(index, item)| self.tidy(item, &schema["items"], &format!("{path}[{index}]"))).collect()
            }
            (Value::Number(flag), "boolean") if matches!(flag.as_u64(), Some(0 | 1)) => (flag == 1.into()).into(),
            (Value::Number(number), "integer") => match number.as_f64() {
                Some(whole) if number.is_f64() && whole.fract() == 0.0 => (whole as i64).into(),
                _ => number.into(),
            },
            // YAML makes a number of a database named 2024, and of the date 20240131.
            (Value::Number(digits), _) if schema["type"] == "string" && !digits.is_f64() => digits.to_string().into(),
            (object @ Value::Object(_), "string") if schema["contentMediaType"] == "application/json" => {
                object.to_string().into()
            }
            (value, _) => value,
        }
    }

    /// Any setting may come as text, as all do from the environment.
    fn read_text(&mut self, text: String, schema: &Value, path: &str) -> Value {
        let text = if schema["x-verbatim"] == true { &text } else { text.trim() };
        let is_text_list = main_type(&schema["items"]) == "string";
        match main_type(schema) {
            _ if text.is_empty() => Value::Null,
            "boolean" => match text.to_ascii_lowercase().as_str() {
                "true" | "1" | "yes" | "on" => true.into(),
                "false" | "0" | "no" | "off" => false.into(),
                _ => text.into(),
            },
            "integer" => text.parse::<i64>().map_or_else(|_| text.into(), Value::from),
            // The comma of a regular expression such as `a{1,2}` separates nothing.
            "array" if is_text_list && !is_json_list(text) && text.contains('{') => vec![text].into(),
            "array" if is_text_list && !is_json_list(text) => text.split_terminator(',').collect(),
            "array" | "object" => serde_json::from_str(text).unwrap_or_else(|error| {
                self.errors.push(format!("`{path}` is text that is not valid JSON ({error})"));
                Value::Null
            }),
            _ => {
                let mut choices = schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str);
                choices.find(|choice| fold(choice) == fold(text)).unwrap_or(text).into()
            }
        }
    }

    fn tidy_object(&mut self, fields: Object, schema: &Value, path: &str) -> Object {
        let Some(known) = schema["properties"].as_object() else {
            let lists = &schema["additionalProperties"];
            if main_type(lists) != "array" {
                return fields;
            }
            let entries = join_dotted_keys(fields).into_iter();
            return entries.map(|(key, list)| (key.clone(), self.tidy(list, lists, &child(path, &key)))).collect();
        };
        let mut tidied = Object::new();
        for (key, value) in self.nest_dotted_keys(fields, known, path) {
            match known.get(&key).map(|schema| self.tidy(value, schema, &child(path, &key))) {
                Some(value) if value.is_null() || value.as_object().is_some_and(Object::is_empty) => {}
                Some(value) => drop(tidied.insert(key, value)),
                None => self.report_unknown(&key, known, schema["additionalProperties"] == false, path),
            }
        }
        tidied
    }

    /// `"batch_config.batch_size": 5`, as Meltano's references spell it, is `"batch_config": {"batch_size": 5}`.
    fn nest_dotted_keys(&mut self, fields: Object, known: &Object, path: &str) -> Object {
        let parent_of = |key: &str| {
            let (parent, rest) = key.split_once('.')?;
            known.get(parent)?.get("properties").map(|_| (parent.to_owned(), rest.to_owned()))
        };
        let (dotted, mut plain): (Object, Object) = fields.into_iter().partition(|(key, _)| parent_of(key).is_some());
        for ((parent, rest), value) in dotted.into_iter().filter_map(|(key, value)| Some((parent_of(&key)?, value))) {
            let whole = plain.entry(&parent).or_insert_with(|| Object::new().into());
            if let Some(Ok(parsed)) = whole.as_str().map(serde_json::from_str) {
                *whole = parsed;
            }
            match whole {
                Value::Object(siblings) => drop(siblings.insert(rest, value)),
                _ => self.errors.push(format!("`{}` is set both whole and in parts", child(path, &parent))),
            }
        }
        plain
    }

    fn report_unknown(&mut self, key: &str, known: &Object, is_closed: bool, path: &str) {
        let name = child(path, key);
        let distances = known.keys().map(|real| (strsim::osa_distance(&fold(key), &fold(real)), real));
        match distances.filter(|(distance, real)| *distance <= (real.len() / 6).max(1)).min() {
            Some((_, real)) => self.errors.push(format!("`{name}` is not a setting (did you mean `{real}`?)")),
            None if is_closed => {
                let keys: Vec<_> = known.keys().map(String::as_str).collect();
                self.errors.push(format!("`{name}` is not a setting (the keys are {})", keys.join(", ")));
            }
            // Editors find the config's schema through this key.
            None if key == "$schema" => {}
            None => self.warnings.push(format!("Ignoring the unknown setting `{name}`.")),
        }
    }
}

/// Tells `["users"]`, or a broken attempt at it, from the regular expression `[a-z]+`.
fn is_json_list(text: &str) -> bool {
    text.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(['"', '\'', ']']))
}

/// Meltano splits keys at dots, so that `{"shop.*": []}` arrives as `{"shop": {"*": []}}`.
fn join_dotted_keys(fields: Object) -> Object {
    let mut joined = Object::new();
    for (key, value) in fields {
        match value {
            Value::Object(inner) if !inner.is_empty() => {
                joined.extend(join_dotted_keys(inner).into_iter().map(|(rest, list)| (format!("{key}.{rest}"), list)));
            }
            value => drop(joined.insert(key, value)),
        }
    }
    joined
}

/// A name without its letter case and separators.
fn fold(name: &str) -> String {
    name.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

pub(super) fn child(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}
