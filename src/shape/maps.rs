//! The `stream_maps` setting: which streams come out of each stream, and what happens to their properties.
//!
//! Meltano splits a dotted key into nested objects, so `{"a": {"b": …}}` may be the property `b` of the stream `a`, or
//! the stream `a.b`. Both readings are kept, since a map that is silently not applied leaks what it should mask.

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use globset::GlobMatcher;
use serde_json::{Map, Value};
use tracing::warn;

use super::select_rules::fnmatch;
use crate::config::Settings;
use crate::expr::{Context, Environment, Expression};
use crate::raw;

const ALIAS: &str = "__alias__";
const ELSE: &str = "__else__";
const FILTER: &str = "__filter__";
const KEY_PROPERTIES: &str = "__key_properties__";
const SOURCE: &str = "__source__";
const OPTIONS: [&str; 5] = [ALIAS, ELSE, FILTER, KEY_PROPERTIES, SOURCE];

/// Stands for null where Meltano would drop one.
const NULL: &str = "__NULL__";

/// How much of an expression an error quotes.
const QUOTED_BYTES: usize = 200;

/// One output stream.
#[derive(Debug, Clone, Default)]
pub struct StreamMap {
    /// After `__alias__`.
    pub name: String,
    pub filter: Option<Expression>,
    /// Replaces the stream's key; empty for no key.
    pub key_properties: Option<Vec<String>>,
    pub drop_unmapped: bool,
    /// Each property's path, and its new value or `None` to drop it.
    pub properties: Vec<(Vec<String>, Option<Expression>)>,
}

#[derive(Debug, Clone)]
pub struct StreamMaps {
    rules: Vec<Rule>,
    drop_unmapped: bool,
}

/// One reading of an entry of `stream_maps`.
#[derive(Debug, Clone)]
struct Rule {
    /// The entry's key, as written.
    entry: String,
    /// The name or glob of the streams that it reads.
    source: String,
    glob: GlobMatcher,
    /// Whether the same text is also a property of a stream with a shorter name.
    is_ambiguous: bool,
    action: Action,
}

#[derive(Debug, Clone)]
enum Action {
    Drop,
    /// Takes the stream's place, under its name or an alias.
    Replace(StreamMap, Option<Alias>),
    /// Adds a stream, whose name is set.
    Copy(StreamMap),
}

#[derive(Debug, Clone)]
enum Alias {
    Name(String),
    Computed(Expression),
}

impl StreamMaps {
    /// Finds every mistake that can be found without the streams.
    pub fn compile(settings: &Settings) -> Result<Self> {
        let faker = settings.faker_config.as_ref();
        let environment = Environment::new(
            &settings.stream_map_config,
            faker.and_then(|faker| faker.seed.as_ref()),
            faker.map_or(&[], |faker| &faker.locale),
        )?;
        let mut maps = Self { rules: Vec::new(), drop_unmapped: false };
        for (entry, definition) in &settings.stream_maps {
            if entry == ELSE {
                ensure!(is_null(definition), "stream_maps: {ELSE} can only be null or {NULL}");
                maps.drop_unmapped = true;
                continue;
            }
            ensure!(!is_option(entry), "stream_maps: {entry} is not a stream; put it inside a stream's map");
            maps.add(entry, entry, definition, &environment)?;
        }
        Ok(maps)
    }

    /// The streams that `stream` is sent as: none if it is dropped, and itself unchanged if nothing maps it.
    pub fn outputs(&self, stream: &str) -> Result<Vec<StreamMap>> {
        let mut primary = (!self.drop_unmapped).then(|| StreamMap { name: stream.to_owned(), ..StreamMap::default() });
        let mut copies = Vec::new();
        let mut replaced: Option<&Rule> = None;
        for rule in self.rules.iter().filter(|rule| rule.matches(stream)) {
            primary = match &rule.action {
                Action::Copy(map) => {
                    copies.push(map.bound(&map.name, stream));
                    continue;
                }
                Action::Drop if rule.is_ambiguous => {
                    warn!("stream_maps: the entry {:?} is read as dropping the stream {stream:?}", rule.entry);
                    None
                }
                Action::Drop => None,
                Action::Replace(map, None) => {
                    if map.changes_nothing() && !self.drop_unmapped {
                        warn!("stream_maps: the map of {stream:?} is empty; Meltano removes a null, so write {NULL}");
                    }
                    Some(map.bound(stream, stream))
                }
                Action::Replace(map, Some(alias)) => Some(map.bound(&alias.of(stream)?, stream)),
            };
            if let Some(earlier) = replaced.replace(rule).filter(|earlier| earlier.source == stream) {
                warn!(
                    "stream_maps: the map of {:?} is not applied, as {:?} comes later and matches too; put globs first",
                    earlier.source, rule.source
                );
            }
        }
        Ok(primary.into_iter().chain(copies).collect())
    }

    /// The entries that apply to none of these streams.
    pub fn unmatched(&self, streams: &[&str]) -> Vec<String> {
        let is_used = |rule: &Rule| streams.iter().any(|stream| rule.matches(stream));
        let is_explained = |rule: &Rule| {
            let is_dotted_form = |other: &Rule| other.is_ambiguous && other.entry == rule.entry && is_used(other);
            rule.is_ambiguous || is_used(rule) || self.rules.iter().any(is_dotted_form)
        };
        self.rules.iter().filter(|rule| !is_explained(rule)).map(|rule| rule.source.clone()).collect()
    }

    /// Adds the rule for the stream `name`, and those for the dotted names that its keys may continue.
    fn add(&mut self, entry: &str, name: &str, definition: &Value, environment: &Environment) -> Result<()> {
        let is_ambiguous = name != entry && !holds_option(definition);
        let mut push = |source: &str, action| {
            let glob = fnmatch(source).with_context(|| format!("stream_maps: {source:?} is not a valid glob"))?;
            self.rules.push(Rule { entry: entry.to_owned(), source: source.to_owned(), glob, is_ambiguous, action });
            anyhow::Ok(())
        };
        if is_null(definition) {
            return push(name, Action::Drop);
        }
        let Value::Object(keys) = definition else {
            bail!("stream_maps: the map of {name:?} must be an object, null or {NULL}");
        };
        if keys.is_empty() || !keys.values().all(holds_option) {
            let (source, action) =
                action(name, keys, environment).with_context(|| format!("stream_maps: stream {name:?}"))?;
            push(source.unwrap_or(name), action)?;
        }
        for (key, inner) in keys.iter().filter(|(key, _)| !is_option(key)) {
            ensure!(
                !(holds_option(inner) && key.split('.').next() == Some("document")),
                "stream_maps: stream {name:?}: options such as {ELSE} and {FILTER} apply to a stream, not to {key:?}"
            );
            let may_be_stream = (inner.is_object() || is_null(inner)) && !entry.contains(['*', '?', '[']);
            if may_be_stream || holds_option(inner) {
                self.add(entry, &format!("{name}.{key}"), inner, environment)?;
            }
        }
        Ok(())
    }
}

impl Rule {
    fn matches(&self, stream: &str) -> bool {
        self.source == stream || self.glob.is_match(stream)
    }
}

impl StreamMap {
    fn changes_nothing(&self) -> bool {
        self.properties.is_empty() && self.filter.is_none() && self.key_properties.is_none() && !self.drop_unmapped
    }

    fn bound(&self, name: &str, original: &str) -> Self {
        let bind = |expression: &Option<Expression>| expression.as_ref().map(|one| one.in_stream(name, original));
        Self {
            name: name.to_owned(),
            filter: bind(&self.filter),
            key_properties: self.key_properties.clone(),
            drop_unmapped: self.drop_unmapped,
            properties: self.properties.iter().map(|(path, value)| (path.clone(), bind(value))).collect(),
        }
    }

    fn add_property(
        &mut self,
        mut path: Vec<String>,
        key: &str,
        value: &Value,
        environment: &Environment,
    ) -> Result<()> {
        path.extend(key.split('.').map(str::to_owned));
        let name = path.join(".");
        ensure!(path.iter().all(|part| !part.is_empty() && !part.contains('\0')), "{name:?} is not a property name");
        ensure!(!path.iter().any(|part| is_option(part)), "{name:?} is not an option; they are {}", OPTIONS.join(", "));
        let expression = match value {
            _ if is_null(value) => None,
            Value::Object(inner) if inner.is_empty() => {
                bail!("property {name:?} is mapped to nothing; Meltano removes a null, so write {NULL}")
            }
            Value::Object(inner) => {
                return inner
                    .iter()
                    .try_for_each(|(key, value)| self.add_property(path.clone(), key, value, environment));
            }
            _ => Some(expression(value, environment).with_context(|| format!("property {name:?}"))?),
        };
        self.properties.push((path, expression));
        Ok(())
    }
}

impl Alias {
    /// Text without quotes that does not use the stream's name is the name itself, as in `public-users`.
    fn compile(value: &Value, environment: &Environment) -> Result<Self> {
        let text = value.as_str().filter(|text| !text.is_empty()).context("it must be a name or an expression")?;
        if text.contains(['\'', '"']) || text.contains("stream_name__") {
            return expression(value, environment).map(Self::Computed);
        }
        Ok(Self::Name(text.to_owned()))
    }

    fn of(&self, stream: &str) -> Result<String> {
        let expression = match self {
            Self::Name(name) => return Ok(name.clone()),
            Self::Computed(expression) => expression.in_stream(stream, stream),
        };
        let mut name = Vec::new();
        let no_fields = raw::Value::document(raw::EMPTY_DOCUMENT);
        match expression.evaluate(&no_fields, None, &mut Context::default(), &mut name) {
            Ok(raw::Type::String) if !name.is_empty() => Ok(String::from_utf8_lossy(&name).into_owned()),
            Ok(_) => Err(anyhow!("its value is not a name")),
            Err(error) => Err(error.into()),
        }
        .with_context(|| format!("stream_maps: stream {stream:?}: {ALIAS}: {}", quote(expression.text())))
    }
}

/// What the keys of one stream's map ask for, and the `__source__` among them.
fn action<'a>(
    name: &str,
    keys: &'a Map<String, Value>,
    environment: &Environment,
) -> Result<(Option<&'a str>, Action)> {
    let mut map = StreamMap { name: name.to_owned(), ..StreamMap::default() };
    let (mut source, mut alias) = (None, None);
    for (key, value) in keys {
        match key.as_str() {
            ALIAS => alias = Some(Alias::compile(value, environment).context(ALIAS)?),
            SOURCE => source = Some(value.as_str().with_context(|| format!("{SOURCE} must be a stream's name"))?),
            ELSE if is_null(value) => map.drop_unmapped = true,
            ELSE => bail!("{ELSE} can only be null or {NULL}"),
            FILTER if is_null(value) => {}
            FILTER => map.filter = Some(expression(value, environment).context(FILTER)?),
            KEY_PROPERTIES if is_null(value) => map.key_properties = Some(Vec::new()),
            KEY_PROPERTIES => {
                let names = serde_json::from_value(value.clone()).ok();
                map.key_properties = Some(names.with_context(|| format!("{KEY_PROPERTIES} must be a list of names"))?);
            }
            // That is the map of a stream with a dotted name.
            _ if holds_option(value) => {}
            _ => map.add_property(Vec::new(), key, value, environment)?,
        }
    }
    match (source, alias) {
        (Some(_), Some(_)) => bail!("{SOURCE} and {ALIAS} cannot be combined; the entry's key names the new stream"),
        (Some(_), None) => Ok((source, Action::Copy(map))),
        (None, alias) => Ok((None, Action::Replace(map, alias))),
    }
}

fn expression(value: &Value, environment: &Environment) -> Result<Expression> {
    let text = value.as_str().context("an expression must be a string; put it in quotes")?;
    Expression::compile(text, environment).with_context(|| quote(text))
}

fn quote(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(QUOTED_BYTES)];
    format!("expression `{}{}`", start.replace(char::is_control, " "), if start == text { "" } else { "..." })
}

fn is_null(value: &Value) -> bool {
    value.is_null() || value == NULL
}

/// Misspelt options count too, so that they fail and do not become properties.
fn is_option(key: &str) -> bool {
    key.len() > 4 && key.starts_with("__") && key.ends_with("__")
}

/// Whether this is, or leads to, the map of a stream; the value of a property holds no options.
fn holds_option(value: &Value) -> bool {
    value
        .as_object()
        .is_some_and(|keys| keys.iter().any(|(key, inner)| OPTIONS.contains(&&**key) || holds_option(inner)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn compile(stream_maps: Value) -> StreamMaps {
        let stream_maps = serde_json::from_value(stream_maps).unwrap();
        StreamMaps::compile(&Settings { stream_maps, ..Settings::default() }).unwrap()
    }

    /// Each output as its name and the paths that it maps.
    fn outputs(maps: &StreamMaps, stream: &str) -> Vec<String> {
        let paths =
            |map: &StreamMap| map.properties.iter().map(|(path, _)| format!(" {}", path.join("/"))).collect::<String>();
        maps.outputs(stream).unwrap().iter().map(|map| map.name.clone() + &paths(map)).collect()
    }

    #[test]
    fn a_dotted_stream_name_that_meltano_split_still_matches() {
        let maps = compile(json!({
            "fs": {"files": {"document": {"owner": NULL}}, "chunks": NULL},
            "log": {"*": {ALIAS: "logs", "a.b": NULL}},
        }));
        assert_eq!(outputs(&maps, "fs.files"), ["fs.files document/owner"]);
        assert!(outputs(&maps, "fs.chunks").is_empty());
        assert_eq!(outputs(&maps, "log.web"), ["logs a/b"]);
        assert_eq!(outputs(&maps, "log"), ["log"]);
        assert_eq!(maps.unmatched(&["fs.files"]), ["log.*"]);
        assert_eq!(maps.unmatched(&["log.web"]), ["fs"]);
    }

    #[test]
    fn the_properties_of_a_glob_are_not_taken_for_streams() {
        let maps = compile(json!({"*": {"files": NULL}}));
        assert_eq!(outputs(&maps, "fs.files"), ["fs.files files"]);
    }

    #[test]
    fn globs_are_those_of_fnmatch() {
        for (pattern, stream, matches) in [
            ("u?er[!a]", "users", true),
            ("*", "a/b", true),
            ("{a,b}", "a", false),
            ("{a*", "{ab", true),
            ("[a*", "[ab", true),
        ] {
            assert_eq!(fnmatch(pattern).unwrap().is_match(stream), matches, "{pattern}");
        }
    }
}
