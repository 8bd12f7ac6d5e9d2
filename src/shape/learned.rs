//! The columns that an output has come to have. State keeps them, and they only ever grow.

use foldhash::HashSet;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::recipe::Recipe;
use crate::schema::kind::{ColumnNames, Kind, KindCounts, MAX_COLUMNS};

/// Stored as nested arrays, because Meltano merges objects from one state into the next.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Learned {
    pub output: String,
    /// The settings that the columns were made under. Other settings make other columns.
    pub layout: String,
    /// The name, kind and document path of each inferred column.
    pub columns: Vec<(String, Kind, Vec<String>)>,
    /// The name, kind and expression digest of each computed column whose expression does not tell its type.
    pub computed: Vec<(String, Kind, String)>,
    /// The fields of the `document` struct in Arrow and Parquet. Past the limit the whole document is JSON.
    pub fields: Vec<(String, Kind)>,
    pub document_is_json: bool,
}

type Columns = Vec<(String, Kind, Vec<String>)>;

#[derive(Serialize, Deserialize)]
struct Stored(String, String, Columns, Vec<(String, Kind, String)>, Vec<(String, Kind)>, DocumentForm);

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum DocumentForm {
    Struct,
    Json,
}

impl From<Stored> for Learned {
    fn from(Stored(output, layout, columns, computed, fields, form): Stored) -> Self {
        Self { output, layout, columns, computed, fields, document_is_json: form == DocumentForm::Json }
    }
}

impl From<Learned> for Stored {
    fn from(Learned { output, layout, columns, computed, fields, document_is_json }: Learned) -> Self {
        let form = if document_is_json { DocumentForm::Json } else { DocumentForm::Struct };
        Self(output, layout, columns, computed, fields, form)
    }
}

/// What a sample or some rows showed that the columns do not cover yet.
#[derive(Debug, Default)]
pub struct Sightings {
    /// By document path; a catalog may also have named the column.
    pub columns: Vec<(Vec<String>, Option<String>, KindCounts)>,
    /// By name and expression digest.
    pub computed: Vec<(String, String, KindCounts)>,
    pub fields: Vec<(String, KindCounts)>,
    /// Documents came, but no field that a struct could have.
    pub fieldless: bool,
    /// Fields that the flat layout left out.
    pub undeclared: Vec<String>,
    /// Fields that the selection left out because the catalog lacks them.
    pub withheld: Vec<String>,
}

impl Sightings {
    pub fn could_grow(&self) -> bool {
        !self.columns.is_empty() || !self.computed.is_empty() || !self.fields.is_empty() || self.fieldless
    }
}

impl Learned {
    pub fn is_empty(&self) -> bool {
        self.columns.is_empty() && self.computed.is_empty() && self.fields.is_empty() && !self.document_is_json
    }

    pub fn learn(&mut self, sightings: &Sightings, recipe: &Recipe) {
        self.learn_columns(sightings, recipe);
        for (name, digest, kinds) in &sightings.computed {
            if !self.computed.iter().any(|known| known.0 == *name && known.2 == *digest) {
                self.computed.retain(|known| known.0 != *name);
                // As the SDK declares it, if all that came was null.
                self.computed.push((name.clone(), kinds.most_common().unwrap_or(Kind::String), digest.clone()));
            }
        }
        let mut fields: IndexMap<String, Kind> = self.fields.drain(..).collect();
        for (name, kinds) in &sightings.fields {
            if let Some(kind) = kinds.widest() {
                fields
                    .entry(name.clone())
                    .and_modify(|known| *known = if *known == kind { kind } else { Kind::Any })
                    .or_insert(kind);
            }
        }
        // Parquet has no struct without fields.
        self.document_is_json |= fields.len() > MAX_COLUMNS || sightings.fieldless;
        if !self.document_is_json {
            self.fields.extend(fields);
        }
    }

    fn learn_columns(&mut self, sightings: &Sightings, recipe: &Recipe) {
        if sightings.columns.is_empty() {
            return;
        }
        let mut names = ColumnNames::default();
        let mut paths = Paths::default();
        let declared = recipe.declared.iter().map(|declared| (&declared.name, &declared.path));
        for (name, path) in declared.chain(self.columns.iter().map(|(name, _, path)| (name, path))) {
            names.reserve(name);
            paths.claim(path);
        }
        for property in &recipe.properties {
            names.reserve(&property.name);
        }
        for (path, name, kinds) in &sightings.columns {
            if let Some(kind) = kinds.most_common()
                && self.columns.len() < MAX_COLUMNS
                && paths.claim(path)
            {
                let name = recipe.assign_name(name.as_deref(), path, &mut names);
                self.columns.push((name, kind, path.clone()));
            }
        }
    }
}

/// A path is one column or the parent of others, never both.
#[derive(Default)]
struct Paths {
    columns: HashSet<Vec<String>>,
    parents: HashSet<Vec<String>>,
}

impl Paths {
    fn claim(&mut self, path: &[String]) -> bool {
        let free = !self.parents.contains(path) && !(1..=path.len()).any(|end| self.columns.contains(&path[..end]));
        if free {
            self.columns.insert(path.to_vec());
            self.parents.extend((1..path.len()).map(|end| path[..end].to_vec()));
        }
        free
    }
}
