//! The collections in reach, and which stream reads which.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use bson::doc;
use futures::{StreamExt, stream};
use tracing::warn;

use super::ask::{AT_ONCE, Refused, answer, demands_login};
use super::names;
use super::scope::Scope;
use super::target::{CollectionKind, Target};
use super::validate::{database_of, label};
use crate::config::{Settings, StreamQuery};
use crate::raw::Value;
use crate::singer::catalog::CatalogEntry;
use crate::source::Server;

/// Marks, in stream metadata, a stream that a named `streams` entry added.
pub const ADDED_BY_QUERY: &str = "is-named-query";

/// How many names an error lists.
const LISTED_NAMES: usize = 30;

type Collections = BTreeMap<String, CollectionKind>;

#[derive(Debug)]
pub struct Inventory {
    scope: Scope,
    /// The database of every catalog entry, when the settings name just one.
    only_database: Option<String>,
    default_database: Option<String>,
    /// The databases that were listed, each with its collections in reach.
    databases: BTreeMap<String, Collections>,
    /// The databases that the user can see. Asked for only when it is needed.
    visible_databases: BTreeSet<String>,
    refinements: HashMap<(String, String), StreamQuery>,
    targets: Vec<Target>,
    by_name: HashMap<String, usize>,
}

#[derive(Debug, Clone)]
pub enum Resolution {
    Found(Target),
    /// `include_filter` or `exclude_filter` puts it out of reach.
    Excluded,
    Missing {
        target: Target,
        message: String,
    },
}

impl Inventory {
    /// Lists names and kinds, and has the server check the queries of `streams`. It reads no document.
    pub async fn list(server: &Server, settings: &Settings) -> Result<Self> {
        let mut inventory = Self {
            scope: Scope::new(settings)?,
            only_database: settings.database.clone().filter(|_| settings.include_filter.is_none()),
            default_database: settings.database.clone(),
            databases: BTreeMap::new(),
            visible_databases: BTreeSet::new(),
            refinements: HashMap::new(),
            targets: Vec::new(),
            by_name: HashMap::new(),
        };
        if let Err(error) = inventory.list_collections(server, settings).await {
            ensure!(!demands_login(&error), "the server demands a login; set `username` and `password`");
            return Err(error);
        }
        let queries = inventory.queries(settings)?;
        for target in &queries {
            check_query(server, target).await.with_context(|| label(&target.query))?;
        }
        inventory.name_streams(settings, queries)?;
        Ok(inventory)
    }

    /// What discovery lists, by name.
    pub fn targets(&self) -> &[Target] {
        &self.targets
    }

    /// What a catalog's stream reads. The target has the entry's name, even if discovery would now give another.
    pub fn resolve(&self, entry: &CatalogEntry) -> Resolution {
        let listed = self.by_name.get(&entry.tap_stream_id).map(|index| &self.targets[*index]);
        if let Some(target) = listed.filter(|target| target.query.name.is_some() || entry.table_name.is_none()) {
            return Resolution::Found(target.clone());
        }
        let database = self.only_database.as_deref().or(entry.database()).or(self.default_database.as_deref());
        let collection = entry.table_name.as_ref().unwrap_or(&entry.tap_stream_id);
        let target = self.target(entry.tap_stream_id.clone(), database.unwrap_or_default(), collection);
        let was_added = entry.stream_metadata(ADDED_BY_QUERY).is_some_and(|flag| *flag == true);
        let message = match database.map(|database| self.scope.reaches(database, collection)) {
            None => "its catalog entry has no `database-name`; set `database`, or discover again".to_owned(),
            Some(Err(error)) => format!("{error:#}"),
            Some(Ok(false)) => return Resolution::Excluded,
            // Its collection, read without the query, could hold what the query withheld.
            Some(Ok(true)) if was_added => {
                "no `streams` entry has its name; restore that, or discover again".to_owned()
            }
            Some(Ok(true)) if self.kind(&target.database, collection).is_some() => return Resolution::Found(target),
            Some(Ok(true)) => self.describe_missing(&target.database, collection),
        };
        Resolution::Missing { target, message }
    }

    /// Refuses settings that leave nothing to discover, and warns of patterns that match nothing.
    pub(super) fn check_found(&self) -> Result<()> {
        if let Some(database) = &self.only_database
            && self.databases.get(database).is_some_and(Collections::is_empty)
            && !self.visible_databases.contains(database)
        {
            bail!(self.describe_missing_database(database));
        }
        let collections: BTreeSet<_> = self.databases.values().flat_map(Collections::keys).collect();
        if self.targets.is_empty() && self.only_database.is_none() && collections.is_empty() {
            bail!("`include_filter` matches no collection; the databases are: {}", listing(&self.visible_databases));
        }
        if self.targets.is_empty() && !self.scope.wanted.is_empty() {
            bail!("`filter_collections` matches no collection; there are: {}", listing(collections));
        }
        for pattern in &self.scope.wanted {
            if !collections.iter().any(|name| pattern.matches(name).is_ok_and(|found| found)) {
                warn!(
                    "`filter_collections`: {:?} matches none of: {}",
                    pattern.text,
                    listing(collections.iter().copied())
                );
            }
        }
        Ok(())
    }

    async fn list_collections(&mut self, server: &Server, settings: &Settings) -> Result<()> {
        let mut candidates: BTreeSet<_> = settings.database.iter().cloned().collect();
        candidates.extend(settings.streams.iter().filter_map(|query| query.database.clone()));
        if let Some(patterns) = &settings.include_filter {
            self.visible_databases = list_databases(server).await?.unwrap_or_else(|| {
                warn!("this user may not list databases, so only those that the settings name in full are read");
                let is_plain = |name: &&String| name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
                patterns.keys().filter(is_plain).cloned().collect()
            });
            candidates.extend(self.visible_databases.iter().cloned());
        }
        let mut requests = Vec::new();
        for database in candidates {
            if self.scope.reaches_database(&database)? {
                requests.push(async move { (list_names(server, &database).await, database) });
            }
        }
        let replies: Vec<_> = stream::iter(requests).buffered(AT_ONCE).collect().await;
        for (reply, database) in replies {
            let found = match reply {
                Err(error) if Refused::of(&error) == Some(Refused::Privilege) => {
                    let problem =
                        format!("this user may not list database {database:?}; grant it the `read` role there");
                    if self.only_database.is_some() {
                        bail!(problem);
                    }
                    warn!("{problem}");
                    continue;
                }
                reply => reply.with_context(|| format!("listing the collections of database {database:?}"))?,
            };
            let mut collections = Collections::new();
            for (collection, kind) in found {
                if self.scope.reaches(&database, &collection)? {
                    collections.insert(collection, kind);
                }
            }
            self.databases.insert(database, collections);
        }
        if self.only_database.is_some() && self.databases.values().any(Collections::is_empty) {
            self.visible_databases = list_databases(server).await?.unwrap_or_default();
        }
        Ok(())
    }

    /// The `streams` entries in reach. One with a mistyped collection must fail, or the real one would go unrefined.
    fn queries(&self, settings: &Settings) -> Result<Vec<Target>> {
        let mut targets = Vec::new();
        for query in &settings.streams {
            let (database, collection) = (database_of(settings, query)?, &query.collection);
            if !self.scope.reaches(database, collection)? {
                warn!("{} is not used: `include_filter` or `exclude_filter` leaves its collection out", label(query));
                continue;
            }
            if self.kind(database, collection).is_none() {
                bail!("{}: {}", label(query), self.describe_missing(database, collection));
            }
            let name = query.name.as_ref().map(|name| names::of_query(settings, name)).unwrap_or_default();
            targets.push(Target { query: query.clone(), ..self.target(name, database, collection) });
        }
        Ok(targets)
    }

    fn name_streams(&mut self, settings: &Settings, queries: Vec<Target>) -> Result<()> {
        let (mut targets, refinements): (Vec<_>, Vec<_>) = queries.into_iter().partition(|it| it.query.name.is_some());
        self.refinements = refinements.into_iter().map(|it| ((it.database, it.collection), it.query)).collect();
        let taken: HashSet<_> = targets.iter().map(|target| target.name.clone()).collect();
        // Unlisted collections claim their names too, so that a change of `filter_collections` renames nothing.
        let mut claims = BTreeMap::<_, Vec<_>>::new();
        for (database, collections) in &self.databases {
            if self.only_database.as_ref().is_none_or(|only| only == database) {
                for collection in collections.keys() {
                    let name = names::of_collection(settings, database, collection);
                    claims.entry(name).or_default().push((database, collection));
                }
            }
        }
        for (name, claimants) in claims {
            let is_lower = |(database, collection): &&(&String, &String)| {
                **collection == collection.to_lowercase() && Some(*database) == settings.database.as_ref()
            };
            let owner = if let [only] = claimants.as_slice() { Some(only) } else { claimants.iter().find(is_lower) };
            for claimant @ &(database, collection) in &claimants {
                // A query under its own collection's name takes that stream's place.
                let replaces = |it: &Target| (&it.name, &it.database, &it.collection) == (&name, database, collection);
                if !self.scope.lists(collection)? || (taken.contains(&name) && targets.iter().any(replaces)) {
                    continue;
                }
                let is_free = owner == Some(claimant) && !taken.contains(&name);
                let name = if is_free { name.clone() } else { names::with_suffix(&name, database, collection) };
                targets.push(self.target(name, database, collection));
            }
        }
        targets.sort_by(|a, b| a.name.cmp(&b.name));
        self.by_name = targets.iter().enumerate().map(|(index, target)| (target.name.clone(), index)).collect();
        self.targets = targets;
        Ok(())
    }

    fn kind(&self, database: &str, collection: &str) -> Option<CollectionKind> {
        self.databases.get(database)?.get(collection).copied()
    }

    fn target(&self, name: String, database: &str, collection: &str) -> Target {
        let kind = self.kind(database, collection).unwrap_or(CollectionKind::Collection);
        let namespace = (database.to_owned(), collection.to_owned());
        let query = self.refinements.get(&namespace).cloned().unwrap_or_default();
        Target { name, database: namespace.0, collection: namespace.1, kind, query }
    }

    fn describe_missing(&self, database: &str, collection: &str) -> String {
        match self.databases.get(database).filter(|collections| !collections.is_empty()) {
            Some(collections) => format!(
                "collection {collection:?} does not exist in database {database:?}, or this user cannot see it; \
                 the collections are: {}",
                listing(collections.keys())
            ),
            None => self.describe_missing_database(database),
        }
    }

    fn describe_missing_database(&self, database: &str) -> String {
        format!(
            "database {database:?} does not exist, or holds no collection that this user can see; the databases are: {}",
            listing(&self.visible_databases)
        )
    }
}

fn listing<'a>(names: impl IntoIterator<Item = &'a String, IntoIter: ExactSizeIterator>) -> String {
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(LISTED_NAMES).map(|name| format!("{name:?}")).collect();
    match names.len() {
        0 if shown.is_empty() => "(none)".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// `None` when the server refuses.
async fn list_databases(server: &Server) -> Result<Option<BTreeSet<String>>> {
    let command = doc! {"listDatabases": 1, "nameOnly": true, "authorizedDatabases": true};
    let Ok(reply) = answer(server.command("admin", command).await).context("listing databases")? else {
        return Ok(None);
    };
    let names = reply.get_array("databases")?.iter().filter_map(|entry| entry.as_document()?.get_str("name").ok());
    Ok(Some(names.map(str::to_owned).collect()))
}

/// In this form the command needs no `listCollections` privilege.
async fn list_names(server: &Server, database: &str) -> Result<Collections> {
    let command = doc! {"listCollections": 1, "nameOnly": true, "authorizedCollections": true};
    let add = |collections: &mut Collections, entry: Value<'_>| {
        let text = |key| entry.get(key).map_or(&[][..], |value| value.bytes);
        collections.insert(String::from_utf8_lossy(text("name")).into_owned(), CollectionKind::named(text("type")));
    };
    server.fold(database, command, Collections::new, add).await
}

/// Has the server parse a query without running it, so its complaint can quote no document.
async fn check_query(server: &Server, target: &Target) -> Result<()> {
    /// No such namespace, no such command, not supported, not on this Atlas tier: nothing was learned of the query.
    const NO_VERDICT: [i32; 5] = [26, 59, 115, 303, 8000];
    let pipeline = target.stages();
    if pipeline.is_empty() {
        return Ok(());
    }
    let aggregate = doc! {"aggregate": &target.collection, "pipeline": pipeline, "cursor": {}};
    match server.command(&target.database, doc! {"explain": aggregate, "verbosity": "queryPlanner"}).await {
        Ok(_) => Ok(()),
        Err(error) => match Refused::of(&error) {
            Some(Refused::Other(code)) if !NO_VERDICT.contains(&code) => {
                Err(error.context("the server refuses its `filter` or `pipeline`"))
            }
            Some(_) => Ok(()),
            None => Err(error),
        },
    }
}
