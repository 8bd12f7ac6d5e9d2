//! The part of a stream map that drops or rewrites fields inside the document.

use anyhow::Result;
use indexmap::IndexMap;

use crate::expr::Expression;
use crate::raw::{self, MAX_DEPTH, Malformed, OwnedValue, Type, Value};

#[derive(Clone, Default)]
pub struct Edits {
    fields: IndexMap<Box<[u8]>, Edit, foldhash::fast::RandomState>,
    /// `__else__: null`: fields without an edit go too.
    only_listed: bool,
}

#[derive(Clone)]
enum Edit {
    Drop,
    Rewrite(Rewrite),
    Nested(Edits),
}

#[derive(Clone)]
pub struct Rewrite {
    pub path: String,
    pub expression: Expression,
    /// Whether it reads its own field, and so has nothing to do for a document that lacks it.
    pub reads_itself: bool,
    adds: bool,
}

/// Computes a field from its present value, if it has one. A null result leaves an absent field absent.
type Evaluate<'a, 'f> = dyn FnMut(&Rewrite, Option<Value<'a>>, &mut OwnedValue) -> Result<()> + 'f;

impl Edits {
    pub fn new(only_listed: bool) -> Self {
        Self { only_listed, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty() && !self.only_listed
    }

    /// Drops the field at `path`, or rewrites it with the expression.
    pub fn add(&mut self, path: &[String], expression: Option<&Expression>) {
        if expression.is_none() && self.only_listed {
            return;
        }
        let edit = |adds: bool| {
            expression.map_or(Edit::Drop, |expression| {
                let mentions = |word: &str| expression.text().contains(word);
                let reads_itself = mentions("self") || path.last().is_some_and(|name| mentions(name));
                Edit::Rewrite(Rewrite { path: path.join("."), expression: expression.clone(), reads_itself, adds })
            })
        };
        // `a.b` may as well be one key that holds a dot.
        for nested in 0..path.len() {
            self.insert(&path[..nested], &path[nested..].join("."), edit(nested + 1 == path.len()));
        }
    }

    fn insert(&mut self, parents: &[String], name: &str, edit: Edit) {
        let Some((parent, parents)) = parents.split_first() else {
            self.fields.insert(name.as_bytes().into(), edit);
            return;
        };
        let nested = Edit::Nested(Self::new(self.only_listed));
        if let Edit::Nested(edits) = self.fields.entry(parent.as_bytes().into()).or_insert(nested) {
            edits.insert(parents, name, edit);
        }
    }

    /// The edit at this path or above it; without one, the edits of the innermost object on the way.
    fn find(&self, path: &[impl AsRef<str>]) -> Result<&Edit, &Self> {
        let Some((name, rest)) = path.split_first() else { return Err(self) };
        match self.fields.get(name.as_ref().as_bytes()) {
            Some(Edit::Nested(edits)) if !rest.is_empty() => edits.find(rest),
            found => found.ok_or(self),
        }
    }

    pub fn edits_inside(&self, path: &[impl AsRef<str>]) -> bool {
        if path.is_empty() { !self.is_empty() } else { matches!(self.find(path), Ok(Edit::Nested(_))) }
    }

    pub fn drops(&self, path: &[impl AsRef<str>]) -> bool {
        self.find(path).map_or_else(|edits| edits.only_listed, |edit| matches!(edit, Edit::Drop))
    }

    pub fn rewrites(&self, path: &[impl AsRef<str>]) -> bool {
        matches!(self.find(path), Ok(Edit::Rewrite(_)))
    }

    /// Appends the edited copy of an object, or of an array of objects.
    pub fn apply<'a>(
        &self,
        value: Value<'a>,
        depth: usize,
        result: &mut OwnedValue,
        evaluate: &mut Evaluate<'a, '_>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        anyhow::ensure!(depth < MAX_DEPTH, Malformed);
        raw::write_document(out, |out| {
            let mut rewritten = 0;
            for element in value.elements() {
                let (key, field) = element?;
                let nested = match self.fields.get(key) {
                    _ if value.kind == Type::Array => Some(self),
                    Some(Edit::Nested(edits)) => Some(edits),
                    Some(Edit::Drop) => continue,
                    Some(Edit::Rewrite(rewrite)) => {
                        evaluate(rewrite, Some(field), result)?;
                        raw::append(out, key, result.as_value());
                        rewritten += 1;
                        continue;
                    }
                    None => None,
                };
                match nested {
                    Some(edits) if field.is_container() => {
                        raw::append_key(out, key, field.kind);
                        edits.apply(field, depth + 1, result, evaluate, out)?;
                    }
                    _ if self.only_listed => {}
                    _ => raw::append(out, key, field),
                }
            }
            let additions = || {
                self.fields.iter().filter_map(|(key, edit)| match edit {
                    Edit::Rewrite(rewrite) if rewrite.adds => Some((key, rewrite)),
                    _ => None,
                })
            };
            if value.is_document() && rewritten != additions().count() {
                for (key, rewrite) in additions().filter(|(key, _)| value.first(key).is_none() && !key.contains(&0)) {
                    evaluate(rewrite, None, result)?;
                    if !result.as_value().is_null() {
                        raw::append(out, key, result.as_value());
                    }
                }
            }
            Ok(())
        })
    }
}
