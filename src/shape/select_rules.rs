//! The `select` rules that Meltano exports. They reach the fields that the catalog's sample never saw.

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobMatcher};

use crate::schema::kind::Envelope;

pub const VARIABLE: &str = "MELTANO_EXTRACT__SELECT";

/// The rules of one stream. Paths are dotted, and start inside the document.
#[derive(Debug, Clone, Default)]
pub struct SelectRules {
    pub includes: Patterns,
    pub excludes: Patterns,
}

#[derive(Debug, Clone, Default)]
pub struct Patterns {
    patterns: Vec<Pattern>,
    /// Whether fields are columns, so that a rule may name them without `document.`.
    bare_names: bool,
}

#[derive(Debug, Clone)]
struct Pattern {
    matcher: GlobMatcher,
    /// The text before the first wildcard.
    literal: String,
    has_wildcard: bool,
}

/// A rule for any stream, parsed once.
#[derive(Debug, Clone)]
pub struct Rule {
    negated: bool,
    stream: GlobMatcher,
    property: Pattern,
}

pub fn parse(exported: &str) -> Result<Vec<Rule>> {
    let rules: Vec<String> =
        serde_json::from_str(exported).with_context(|| format!("{VARIABLE} is no list of rules"))?;
    rules.iter().map(|rule| Rule::parse(rule).with_context(|| format!("bad select rule `{rule}`"))).collect()
}

impl Rule {
    fn parse(rule: &str) -> Result<Self> {
        let (negated, rule) = rule.strip_prefix('!').map_or((false, rule), |rest| (true, rest));
        let dot = rule.match_indices('.').map(|(at, _)| at).find(|at| !rule[..*at].ends_with('\\'));
        let (stream, property) = dot.map_or((rule, "*"), |at| (&rule[..at], &rule[at + 1..]));
        let property = property.replace("\\.", ".");
        // Meltano also takes a breadcrumb as it stands in the catalog.
        let property =
            property.strip_prefix("properties.").map_or(property.clone(), |rest| rest.replace(".properties.", "."));
        let wildcard = property.find(['*', '?', '[']);
        Ok(Self {
            negated,
            stream: fnmatch(&stream.replace("\\.", "."))?,
            property: Pattern {
                matcher: fnmatch(&property)?,
                literal: property[..wildcard.unwrap_or(property.len())].to_owned(),
                has_wildcard: wildcard.is_some(),
            },
        })
    }
}

/// A pattern as Python's `fnmatch` reads it: braces and backslashes are plain text, and `*` spans anything.
pub fn fnmatch(pattern: &str) -> Result<GlobMatcher> {
    let pattern = pattern.replace('{', "[{]").replace('}', "[}]");
    Ok(GlobBuilder::new(&pattern).backslash_escape(false).allow_unclosed_class(true).build()?.compile_matcher())
}

impl SelectRules {
    pub fn of_stream(rules: &[Rule], stream: &str, bare_names: bool) -> Self {
        let patterns = |negated: bool| {
            let matching = rules.iter().filter(|rule| rule.negated == negated && rule.stream.is_match(stream));
            Patterns { patterns: matching.map(|rule| rule.property.clone()).collect(), bare_names }
        };
        Self { includes: patterns(false), excludes: patterns(true) }
    }
}

impl Patterns {
    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Whether a rule names this path; the empty path is the document itself.
    pub fn name(&self, path: &str) -> bool {
        self.spellings(path).any(|spelling| self.patterns.iter().any(|pattern| pattern.matcher.is_match(&spelling)))
    }

    /// Whether a rule could name something inside this path.
    pub fn reach_below(&self, path: &str) -> bool {
        self.spellings(path).any(|spelling| {
            let below = if spelling.is_empty() { spelling } else { spelling + "." };
            self.patterns.iter().any(|pattern| {
                pattern.literal.starts_with(&below) || (pattern.has_wildcard && below.starts_with(&pattern.literal))
            })
        })
    }

    fn spellings(&self, path: &str) -> impl Iterator<Item = String> {
        let nested = if path.is_empty() { "document".to_owned() } else { format!("document.{path}") };
        let is_envelope = path.split('.').next().and_then(Envelope::named).is_some();
        std::iter::once(nested).chain((self.bare_names && !is_envelope).then(|| path.to_owned()))
    }
}
