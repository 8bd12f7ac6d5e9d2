//! The subset of Python in which stream maps are written.
//!
//! An expression is parsed and lowered once, with every call resolved. For each row it is evaluated over borrowed BSON,
//! and only what it reads is decoded. It can reach nothing but its row, its [`Environment`], the clock and chance.

mod arena;
mod arithmetic;
mod compare;
mod eval;
mod format;
mod library;
mod lower;
mod parse;
#[cfg(test)]
mod tests;
mod text;
mod tree;
mod value;
mod write;

use std::fmt;
use std::sync::Arc;

use anyhow::Context as _;

use self::arena::Arena;
use self::eval::Evaluator;
use self::library::faker::{Faker, FakerState};
use self::tree::Program;
use crate::raw;

/// The row that an expression reads.
pub trait Record<'a> {
    fn field(&self, name: &str) -> Option<raw::Value<'a>>;
    fn names(&self) -> Vec<String>;
}

/// A document is the record of its fields.
impl<'a> Record<'a> for raw::Value<'a> {
    fn field(&self, name: &str) -> Option<raw::Value<'a>> {
        self.get(name)
    }

    fn names(&self) -> Vec<String> {
        self.elements().map_while(Result::ok).map(|(name, _)| String::from_utf8_lossy(name).into_owned()).collect()
    }
}

/// The type of an expression's values, null aside.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ResultType {
    String,
    Integer,
    Number,
    Boolean,
    Date,
    DateTime,
    Object,
    Array,
}

/// Why an expression has no value for a row. It names types and the expression's own words, never a document's values.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(Box<str>);

impl Error {
    #[cold]
    fn new(message: impl Into<Box<str>>) -> Self {
        Self(message.into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

impl From<raw::Malformed> for Error {
    fn from(malformed: raw::Malformed) -> Self {
        Self::new(malformed.to_string())
    }
}

type Result<T, E = Error> = std::result::Result<T, E>;

/// What all the expressions of a run share: `config` and the settings of `fake`.
#[derive(Debug, Clone)]
pub struct Environment {
    config: Arc<raw::OwnedValue>,
    faker: Arc<Faker>,
}

impl Environment {
    pub fn new(
        config: &serde_json::Map<String, serde_json::Value>,
        faker_seed: Option<&serde_json::Value>,
        faker_locales: &[String],
    ) -> anyhow::Result<Self> {
        let config = bson::serialize_to_vec(config).context("stream_map_config")?;
        Ok(Self {
            config: Arc::new(raw::OwnedValue::new(raw::Type::EmbeddedDocument, config)),
            faker: Arc::new(Faker::new(faker_seed, faker_locales).context("faker_config")?),
        })
    }
}

/// The working memory of one thread's evaluations.
#[derive(Debug, Default)]
pub struct Context {
    arena: Arena,
    faker: FakerState,
}

impl Context {
    /// Seeded Faker values derive from `row_seed`, so they do not depend on which thread meets which row.
    #[inline]
    pub fn start_row(&mut self, row_seed: u64) {
        self.faker = FakerState::for_row(row_seed);
    }
}

/// The values of `__stream_name__` and `__original_stream_name__`.
#[derive(Debug, Clone, Default)]
struct StreamNames {
    alias: String,
    original: String,
}

/// A compiled expression.
#[derive(Debug, Clone)]
pub struct Expression {
    program: Arc<Program>,
    stream: StreamNames,
}

impl Expression {
    /// Refuses bad syntax, and every construct, function, method or argument outside the subset.
    pub fn compile(text: &str, environment: &Environment) -> anyhow::Result<Self> {
        let program = lower::lower(text, &parse::parse(text)?, environment)?;
        Ok(Self { program: Arc::new(program), stream: StreamNames::default() })
    }

    /// The same expression, in a stream that was named `original` and is sent as `alias`.
    pub fn in_stream(&self, alias: &str, original: &str) -> Self {
        Self { program: self.program.clone(), stream: StreamNames { alias: alias.into(), original: original.into() } }
    }

    pub fn text(&self) -> &str {
        &self.program.text
    }

    /// The record's fields that it reads by name.
    pub fn names(&self) -> &[String] {
        &self.program.names
    }

    /// Whether it uses `record` in a way that may read any field.
    pub fn reads_whole_record(&self) -> bool {
        self.program.reads_whole_record
    }

    /// The path that it copies, if it is only a reference such as `email` or `document["a"]["b"]`.
    pub fn copied_path(&self) -> Option<Vec<String>> {
        self.program.copied_path.clone()
    }

    /// The type of its values, where the text alone decides that.
    pub fn result_type(&self) -> Option<ResultType> {
        self.program.root.result_type()
    }

    /// Appends the result to `out`, in the form of [`raw::Value::bytes`], and returns its type. `own` is `self`.
    pub fn evaluate<'a>(
        &self,
        record: &dyn Record<'a>,
        own: Option<raw::Value<'a>>,
        context: &mut Context,
        out: &mut Vec<u8>,
    ) -> Result<raw::Type> {
        // A plain copy keeps its exact BSON type.
        if let Some(copied) = self.copied(record, own) {
            out.extend_from_slice(copied.bytes);
            return Ok(copied.kind);
        }
        let start = out.len();
        let mut evaluator = Evaluator::new(self, record, own, context);
        let value = evaluator.eval(&self.program.root)?;
        write::write(value, evaluator.arena, out).inspect_err(|_| out.truncate(start))
    }

    /// Whether the result is true by Python's rules.
    pub fn is_true<'a>(&self, record: &dyn Record<'a>, context: &mut Context) -> Result<bool> {
        Ok(Evaluator::new(self, record, None, context).eval(&self.program.root)?.is_true())
    }

    fn copied<'a>(&self, record: &dyn Record<'a>, own: Option<raw::Value<'a>>) -> Option<raw::Value<'a>> {
        if matches!(self.program.root, tree::Node::Own) {
            return own;
        }
        let (name, keys) = self.program.copied_path.as_ref()?.split_first()?;
        keys.iter().try_fold(record.field(name)?, |value, key| value.is_document().then(|| value.get(key))?)
    }
}
