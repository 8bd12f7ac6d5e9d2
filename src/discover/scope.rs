//! Which databases and collections the settings put in reach.

use anyhow::{Context, Result, anyhow};
use fancy_regex::Regex;
use indexmap::IndexMap;

use crate::config::Settings;

const INTERNAL_DATABASES: [&str; 3] = ["admin", "local", "config"];

/// A regular expression that must match a whole name. The Python tap's ran on the server, so look-arounds work.
#[derive(Debug)]
pub struct Pattern {
    pub text: String,
    regex: Regex,
}

impl Pattern {
    fn new(setting: &str, text: &str, flags: &str) -> Result<Self> {
        // Alone first: wrapped, `a)(b` would pass.
        let regex = Regex::new(text)
            .and_then(|_| Regex::new(&format!("^(?{flags}:{text})$")))
            .map_err(|error| anyhow!("`{setting}`: {text:?} is not a valid regular expression: {error}"))?;
        Ok(Self { text: text.to_owned(), regex })
    }

    pub fn matches(&self, name: &str) -> Result<bool> {
        self.regex.is_match(name).with_context(|| format!("simplify the regular expression {:?}", self.text))
    }
}

fn any_matches(patterns: &[Pattern], name: &str) -> Result<bool> {
    patterns.iter().try_fold(false, |found, pattern| Ok(found || pattern.matches(name)?))
}

/// `include_filter` or `exclude_filter`: database patterns, each with its collection patterns.
#[derive(Debug)]
struct Filter(Vec<(Pattern, Vec<Pattern>)>);

impl Filter {
    fn new(setting: &str, rules: &IndexMap<String, Vec<String>>) -> Result<Self> {
        let pattern = |text: &String| Pattern::new(setting, text, "-i");
        let rule = |(database, names): (_, &Vec<_>)| {
            Ok((pattern(database)?, names.iter().map(pattern).collect::<Result<_>>()?))
        };
        rules.iter().map(rule).collect::<Result<_>>().map(Self)
    }

    /// The collection patterns of each rule for this database. An empty list stands for every collection.
    fn rules_for(&self, database: &str) -> Result<Vec<&[Pattern]>> {
        let mut rules = Vec::new();
        for (pattern, collections) in &self.0 {
            if pattern.matches(database)? {
                rules.push(collections.as_slice());
            }
        }
        Ok(rules)
    }

    fn matches(&self, database: &str, collection: &str) -> Result<bool> {
        let rules = self.rules_for(database)?;
        rules.into_iter().try_fold(false, |found, rule| Ok(found || rule.is_empty() || any_matches(rule, collection)?))
    }
}

#[derive(Debug)]
pub struct Scope {
    include: Option<Filter>,
    exclude: Filter,
    /// `filter_collections`, which narrows discovery but hides nothing from a catalog.
    pub wanted: Vec<Pattern>,
}

impl Scope {
    pub fn new(settings: &Settings) -> Result<Self> {
        let wanted = settings.filter_collections.iter().map(|text| Pattern::new("filter_collections", text, "i"));
        Ok(Self {
            include: settings.include_filter.as_ref().map(|rules| Filter::new("include_filter", rules)).transpose()?,
            exclude: Filter::new("exclude_filter", &settings.exclude_filter.clone().unwrap_or_default())?,
            wanted: wanted.collect::<Result<_>>()?,
        })
    }

    /// Whether any collection of the database may be queried.
    pub fn reaches_database(&self, database: &str) -> Result<bool> {
        let included = match &self.include {
            Some(include) => !INTERNAL_DATABASES.contains(&database) && !include.rules_for(database)?.is_empty(),
            None => true,
        };
        Ok(included && !self.exclude.rules_for(database)?.iter().any(|rule| rule.is_empty()))
    }

    /// Whether the collection may be queried.
    pub fn reaches(&self, database: &str, collection: &str) -> Result<bool> {
        let included = self.include.as_ref().map_or(Ok(true), |include| include.matches(database, collection))?;
        Ok(included && self.reaches_database(database)? && !self.excludes(database, collection)?)
    }

    pub fn excludes(&self, database: &str, collection: &str) -> Result<bool> {
        self.exclude.matches(database, collection)
    }

    /// Whether discovery lists a collection that is in reach.
    pub fn lists(&self, collection: &str) -> Result<bool> {
        Ok(!collection.starts_with("system.") && (self.wanted.is_empty() || any_matches(&self.wanted, collection)?))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn patterns_match_whole_names_and_exclusion_wins() {
        let scope = Scope::new(&Settings {
            include_filter: from_value(json!({"shop.*|admin": [], "crm": ["a|b"]})).unwrap(),
            exclude_filter: from_value(json!({"shop_test": [], ".*": ["tmp_.*"]})).unwrap(),
            ..Settings::default()
        })
        .unwrap();
        for (database, collection) in [("shop", "x"), ("shop_eu", "x"), ("crm", "b")] {
            assert!(scope.reaches(database, collection).unwrap(), "{database}.{collection}");
        }
        for (database, collection) in
            [("shop", "tmp_1"), ("shop_test", "x"), ("crm", "ab"), ("admin", "x"), ("Shop", "x")]
        {
            assert!(!scope.reaches(database, collection).unwrap(), "{database}.{collection}");
        }
    }

    #[test]
    fn filter_collections_ignores_case_and_takes_look_arounds() {
        let settings = |pattern: &str| Settings { filter_collections: vec![pattern.to_owned()], ..Settings::default() };
        let scope = Scope::new(&settings("(?!tmp).*")).unwrap();
        assert_eq!(["users", "TMP_1", "system.views"].map(|name| scope.lists(name).unwrap()), [true, false, false]);
        assert!(Scope::new(&settings("a)(b")).unwrap_err().to_string().contains("filter_collections"));
    }
}
