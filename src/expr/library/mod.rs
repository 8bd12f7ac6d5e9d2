//! Every function and method that an expression may call. A name that is in none of these tables fails at start-up.

pub mod attributes;
pub mod calendar;
pub mod collections;
pub mod dates;
pub mod faker;
pub mod functions;
pub mod json;
mod strings;

use anyhow::{anyhow, bail};

use self::faker::{Faker, FakerState};
use super::arena::Arena;
use super::value::Value;
use super::{Error, Result, ResultType};

const FUNCTIONS: [&[Builtin]; 6] = [
    functions::FUNCTIONS,
    collections::FUNCTIONS,
    dates::FUNCTIONS,
    calendar::FUNCTIONS,
    json::FUNCTIONS,
    faker::FUNCTIONS,
];

const METHODS: [&[Builtin]; 5] =
    [strings::METHODS, collections::METHODS, functions::METHODS, dates::METHODS, calendar::METHODS];

const STRING: Option<ResultType> = Some(ResultType::String);
const INTEGER: Option<ResultType> = Some(ResultType::Integer);
const NUMBER: Option<ResultType> = Some(ResultType::Number);
const BOOLEAN: Option<ResultType> = Some(ResultType::Boolean);
const DATE: Option<ResultType> = Some(ResultType::Date);
const DATETIME: Option<ResultType> = Some(ResultType::DateTime);
const OBJECT: Option<ResultType> = Some(ResultType::Object);
const ARRAY: Option<ResultType> = Some(ResultType::Array);
const ANY: Option<ResultType> = None;

type Body = for<'a> fn(&mut Call<'a, '_>) -> Result<Value<'a>>;

#[derive(Debug)]
pub struct Builtin {
    /// `name(required, optional?, *rest, **keywords)`.
    signature: &'static str,
    pub returns: Option<ResultType>,
    body: Body,
}

const fn builtin(signature: &'static str, returns: Option<ResultType>, body: Body) -> Builtin {
    Builtin { signature, returns, body }
}

impl Builtin {
    pub fn name(&self) -> &'static str {
        self.signature.split('(').next().unwrap_or_default()
    }

    pub fn parameters(&self) -> impl Iterator<Item = &'static str> {
        self.signature.split(['(', ',', ' ', ')']).skip(1).filter(|parameter| !parameter.is_empty())
    }

    #[inline]
    pub fn call<'a>(&self, call: &mut Call<'a, '_>) -> Result<Value<'a>> {
        (self.body)(call).map_err(|error| Error::new(format!("{}(): {error}", self.name())))
    }
}

/// The arguments of one call, in the order of the parameters. A method's receiver comes first.
pub struct Call<'a, 'state> {
    pub arguments: &'a [Option<Value<'a>>],
    pub arena: &'a Arena,
    pub faker: &'a Faker,
    pub faker_state: &'state mut FakerState,
}

impl<'a> Call<'a, '_> {
    #[inline]
    fn value(&self, index: usize) -> Value<'a> {
        self.arguments[index].unwrap_or(Value::None)
    }

    /// An argument that is there and not `None`.
    fn given(&self, index: usize) -> Option<Value<'a>> {
        self.arguments[index].filter(|value| !matches!(value, Value::None))
    }

    /// Text, with one pass over it paid for.
    #[inline]
    fn str(&self, index: usize) -> Result<&'a str> {
        let text = self.value(index).str()?;
        self.arena.spend_bytes(text.len()).map(|()| text)
    }

    fn optional_str(&self, index: usize) -> Result<Option<&'a str>> {
        self.given(index).map(|_| self.str(index)).transpose()
    }

    fn int_or(&self, index: usize, default: i64) -> Result<i64> {
        self.given(index).map_or(Ok(default), Value::int)
    }

    fn items(&self, index: usize) -> Result<&'a [Value<'a>]> {
        self.arguments[index].map_or(Ok(&[]), |value| value.items(self.arena))
    }
}

pub fn functions() -> impl Iterator<Item = &'static Builtin> + Clone {
    FUNCTIONS.into_iter().flatten()
}

pub fn methods() -> impl Iterator<Item = &'static Builtin> + Clone {
    METHODS.into_iter().flatten()
}

pub fn function(name: &str) -> anyhow::Result<&'static Builtin> {
    // Older versions of the SDK documented this spelling.
    let name = if name == "Faker.seed" { "fake.seed_instance" } else { name };
    find(if name.starts_with("fake.") { "Faker provider" } else { "function" }, name, functions())
}

pub fn method(name: &str) -> anyhow::Result<&'static Builtin> {
    match name {
        "pop" | "update" | "append" | "extend" | "remove" | "clear" | "setdefault" | "sort" => {
            bail!(
                "{name}() would change its value, which is not supported; to change a nested field, map `document.field`"
            )
        }
        "format" => bail!("format() is not supported; write an f-string"),
        _ => find("method", name, methods()),
    }
}

/// Whether a dotted name belongs to a module, and not to a field that is named like one.
pub fn is_in_module(name: &str) -> bool {
    match name.split('.').collect::<Vec<_>>()[..] {
        ["fake" | "Faker", _, ..] => true,
        ["datetime", "datetime" | "date" | "time" | "timedelta" | "timezone", ..] => true,
        _ => functions().any(|builtin| builtin.name() == name),
    }
}

fn find(
    kind: &str,
    name: &str,
    known: impl Iterator<Item = &'static Builtin> + Clone,
) -> anyhow::Result<&'static Builtin> {
    known.clone().find(|builtin| builtin.name() == name).ok_or_else(|| {
        let distances = known.map(|builtin| (strsim::damerau_levenshtein(builtin.name(), name), builtin.name()));
        match distances.min().filter(|(distance, _)| *distance <= name.len().min(6) / 3) {
            Some((_, nearest)) => anyhow!("unknown {kind} {name}(); did you mean {nearest}()?"),
            None => anyhow!("unknown {kind} {name}(); docs/stream-maps.md lists those that exist"),
        }
    })
}
