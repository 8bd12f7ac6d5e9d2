//! The fields that a `streams` entry lets through: its `projection`, less its `exclude_fields`.

use anyhow::{Context, Result, bail, ensure};
use bson::{Bson, Document, doc};

use super::StreamQuery;

type Path = Vec<String>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Projection {
    /// When there are any, only these fields are kept. `_id` is among them unless it is excluded.
    pub included: Vec<Path>,
    pub excluded: Vec<Path>,
}

impl Projection {
    pub fn new(query: &StreamQuery) -> Result<Self> {
        let mut projection = Self::default();
        if let Some(fields) = &query.projection {
            projection.add("", fields).context("`projection`")?;
        }
        let Self { included, excluded } = &mut projection;
        let is_id = |path: &Path| path == &["_id"];
        ensure!(
            included.iter().all(is_id) || excluded.iter().all(is_id),
            "`projection` both keeps (1) and drops (0) fields; move those to drop into `exclude_fields`"
        );
        if !excluded.iter().all(is_id) {
            included.clear();
        } else if !included.is_empty() && !included.iter().any(|path| path[0] == "_id") {
            included.push(vec!["_id".to_owned()]);
        }
        for field in &query.exclude_fields {
            excluded.push(split(field).context("`exclude_fields`")?);
        }
        Ok(projection)
    }

    fn add(&mut self, parent: &str, fields: &Document) -> Result<()> {
        for (key, value) in fields {
            let path = format!("{parent}{key}");
            match value {
                Bson::Document(nested) if !nested.is_empty() && !nested.keys().any(|key| is_operator(key)) => {
                    self.add(&format!("{path}."), nested)?;
                }
                _ => match flag(value) {
                    Some(true) => self.included.push(split(&path)?),
                    Some(false) => self.excluded.push(split(&path)?),
                    None => bail!("{path:?} must be 1 or 0; compute fields in a `pipeline` instead"),
                },
            }
        }
        Ok(())
    }

    /// Whether the field at this path, or something inside it, gets through.
    pub fn shows(&self, path: &[String]) -> bool {
        let related = |kept: &Path| kept.starts_with(path) || path.starts_with(kept);
        (self.included.is_empty() || self.included.iter().any(related))
            && !self.excluded.iter().any(|dropped| path.starts_with(dropped))
    }

    /// Stages that apply it on the server. They leave `_id` whole, as it is the key.
    pub fn stages(&self) -> Vec<Document> {
        let mut stages = Vec::new();
        if !self.included.is_empty() {
            let mut kept = outermost(&self.included, 1);
            kept.insert("_id", 1);
            stages.push(doc! {"$project": kept});
        }
        let dropped = outermost(&self.excluded, 0);
        if !dropped.is_empty() {
            stages.push(doc! {"$project": dropped});
        }
        stages
    }
}

/// The server refuses a projection that names both a field and a part of it.
fn outermost(paths: &[Path], flag: i32) -> Document {
    let is_inner = |path: &Path| paths.iter().any(|other| other.len() < path.len() && path.starts_with(other));
    paths.iter().filter(|path| path[0] != "_id" && !is_inner(path)).map(|path| (path.join("."), flag.into())).collect()
}

/// What a projection's value says, if it is a plain keep or drop.
pub fn flag(value: &Bson) -> Option<bool> {
    match value {
        Bson::Boolean(keep) => Some(*keep),
        Bson::Int32(number) => Some(*number != 0),
        Bson::Int64(number) => Some(*number != 0),
        Bson::Double(number) => Some(*number != 0.0),
        _ => None,
    }
}

/// The fields of a DBRef start with `$` too.
pub fn is_operator(key: &str) -> bool {
    key.starts_with('$') && !["$ref", "$id", "$db"].contains(&key)
}

fn split(path: &str) -> Result<Path> {
    let valid = |name: &str| !name.is_empty() && !is_operator(name) && !name.contains('\0');
    ensure!(path.split('.').all(valid), "{path:?} is not a field path such as \"address.zip\"");
    Ok(path.split('.').map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn projection(fields: Document, excluded: &[&str]) -> Result<Projection> {
        let exclude_fields = excluded.iter().map(|path| path.to_string()).collect();
        Projection::new(&StreamQuery { projection: Some(fields), exclude_fields, ..StreamQuery::default() })
    }

    #[test]
    fn kept_fields_show_with_their_parents_and_children_less_exclusions() {
        let projection = projection(doc! {"a": {"b": 1}, "c": true}, &["c.x", "c.x.y"]).unwrap();
        let shows = |path| projection.shows(&split(path).unwrap());
        assert!(["_id", "a", "a.b.z", "c.y"].into_iter().all(shows));
        assert!(!["a.c", "c.x", "c.x.z", "d"].into_iter().any(shows));
        assert_eq!(
            projection.stages(),
            [doc! {"$project": {"a.b": 1, "c": 1, "_id": 1}}, doc! {"$project": {"c.x": 0}}]
        );
    }

    #[test]
    fn the_id_may_go_against_the_rest() {
        let without = projection(doc! {"_id": 0, "a": 1}, &[]).unwrap();
        assert!(!without.shows(&["_id".into()]) && !without.shows(&["b".into()]));
        assert!(projection(doc! {"_id": 1, "a": 0}, &[]).unwrap().shows(&["b".into()]));
    }

    #[test]
    fn mixed_computed_and_malformed_projections_are_refused() {
        for fields in
            [doc! {"a": 1, "b": 0}, doc! {"a": "$b"}, doc! {"a": {"$slice": 1}}, doc! {"a..b": 1}, doc! {"a.$": 1}]
        {
            assert!(projection(fields.clone(), &[]).is_err(), "{fields}");
        }
    }
}
