//! Making the catalog: every stream is examined, many at once, and one that cannot be read stops no other.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result};
use bson::{Bson, doc};
use futures::{StreamExt, TryStreamExt, stream};
use tracing::{info, warn};

use super::ask::{AT_ONCE, Refused, answer};
use super::entry::{self, Findings};
use super::facts::{self, Definitions, Statistics};
use super::inventory::{Inventory, Resolution};
use super::names;
use super::sample::Sampler;
use super::target::{CollectionKind, Target};
use crate::config::projection::Projection;
use crate::config::{DocumentLayout, Settings};
use crate::schema::validator;
use crate::singer::catalog::{Catalog, CatalogEntry};
use crate::source::Server;

/// Discovers every stream. A `previous` catalog is added to, and keeps the user's edits.
pub async fn catalog(
    server: &Server,
    settings: &Settings,
    inventory: &Inventory,
    previous: Option<Catalog>,
) -> Result<Catalog> {
    inventory.check_found()?;
    let Catalog { streams: earlier, mut extra } = previous.unwrap_or_default();
    let subjects = subjects(inventory, &earlier);
    let mut databases = Vec::new();
    for name in databases_of(subjects.iter()) {
        databases.push(facts::database(server, name));
    }
    let databases = stream::iter(databases).buffered(AT_ONCE).try_collect::<Vec<_>>();
    let survey = Survey { server, settings, detail: Detail::Fields };
    let (streams, databases) = tokio::try_join!(survey.entries(&subjects), databases)?;
    info!("discovered {} {}", streams.len(), if streams.len() == 1 { "stream" } else { "streams" });
    extra.insert("databases".to_owned(), databases.into());
    Ok(Catalog { streams, extra })
}

/// A catalog for a sync that needs no field types. It samples only views and pipelines, to learn if they have a key.
pub async fn catalog_without_fields(server: &Server, settings: &Settings, inventory: &Inventory) -> Result<Catalog> {
    inventory.check_found()?;
    let status = answer(server.command("admin", doc! {"connectionStatus": 1}).await)?.unwrap_or_default();
    let users = status.get_document("authInfo").and_then(|info| info.get_array("authenticatedUsers"));
    let detail = if users.is_ok_and(Vec::is_empty) { Detail::Keys } else { Detail::KeysAndAccess };
    let streams = Survey { server, settings, detail }.entries(&subjects(inventory, &[])).await?;
    Ok(Catalog { streams, ..Catalog::default() })
}

/// A stream to examine, and its entry in the previous catalog.
type Subject<'a> = (Target, Option<&'a CatalogEntry>);

/// The streams of the previous catalog, under the names that they have there, and those that it lacks.
fn subjects<'a>(inventory: &Inventory, earlier: &'a [CatalogEntry]) -> Vec<Subject<'a>> {
    let mut subjects = Vec::new();
    for entry in earlier {
        let name = &entry.tap_stream_id;
        match inventory.resolve(entry) {
            Resolution::Found(target) => subjects.push((target, Some(entry))),
            Resolution::Excluded => warn!("stream {name:?} leaves the catalog, as the filters now exclude it"),
            Resolution::Missing { message, .. } => warn!("stream {name:?} leaves the catalog: {message}"),
        }
    }
    let source = |target: &Target| (target.namespace(), target.query.name.clone());
    let sources: HashSet<_> = subjects.iter().map(|(target, _)| source(target)).collect();
    let taken: HashSet<_> = subjects.iter().map(|(target, _)| target.name.clone()).collect();
    for mut target in inventory.targets().iter().filter(|target| !sources.contains(&source(target))).cloned() {
        if taken.contains(&target.name) {
            target.name = names::with_suffix(&target.name, &target.database, &target.collection);
        }
        subjects.push((target, None));
    }
    subjects.sort_by(|(a, _), (b, _)| a.name.cmp(&b.name));
    subjects
}

fn databases_of<'a>(subjects: impl Iterator<Item = &'a Subject<'a>>) -> BTreeSet<&'a str> {
    subjects.map(|(target, _)| target.database.as_str()).collect()
}

/// How much is found out about each stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Detail {
    Keys,
    /// A user who is logged in may be denied some collections.
    KeysAndAccess,
    Fields,
}

struct Survey<'a> {
    server: &'a Server,
    settings: &'a Settings,
    detail: Detail,
}

impl Survey<'_> {
    async fn entries(&self, subjects: &[Subject<'_>]) -> Result<Vec<CatalogEntry>> {
        let needs_definition =
            |(target, _): &&Subject| self.detail == Detail::Fields || target.kind == CollectionKind::View;
        let mut reads = Vec::new();
        for database in databases_of(subjects.iter().filter(needs_definition)) {
            reads.push(async move { anyhow::Ok((database, Definitions::read(self.server, database).await?)) });
        }
        let definitions: HashMap<_, _> = stream::iter(reads).buffered(AT_ONCE).try_collect().await?;
        let none = Definitions::default();
        let mut entries = Vec::new();
        for (target, earlier) in subjects {
            let definitions = definitions.get(target.database.as_str()).unwrap_or(&none);
            entries.push(async move {
                // Boxed, so that only the streams under way take up its room.
                let findings = Box::pin(self.examine(target, definitions)).await;
                let entry = findings.and_then(|it| entry::build(target, it, definitions, self.settings, *earlier));
                entry.with_context(|| format!("discovering stream {:?}", target.name))
            });
        }
        let mut entries: Vec<_> = stream::iter(entries).buffer_unordered(AT_ONCE).try_collect().await?;
        entries.sort_by(|a, b| a.tap_stream_id.cmp(&b.tap_stream_id));
        Ok(entries)
    }

    async fn examine(&self, target: &Target, definitions: &Definitions) -> Result<Findings> {
        let Self { server, settings, detail } = *self;
        let may_have_key = definitions.allow_key(target);
        let key_is_certain = target.is_stored() || !may_have_key;
        let mut findings = Findings { has_key: target.is_stored(), ..Findings::default() };
        let configured = settings.sample_size as u64;
        let (size, levels) = match detail {
            Detail::Keys if key_is_certain => return Ok(findings),
            Detail::KeysAndAccess if key_is_certain => (1, 0),
            Detail::Keys | Detail::KeysAndAccess => (configured, 0),
            Detail::Fields => {
                let needs_fields = settings.document_layout == DocumentLayout::Columns;
                (configured, settings.max_schema_depth.max(needs_fields.into()))
            }
        };
        let projection = &Projection::new(&target.query)?;
        if detail == Detail::Fields && !target.has_pipeline() {
            findings.statistics = Statistics::read(server, target, projection).await?;
            findings.rows = findings.statistics.rows.filter(|_| target.query.filter.is_none());
        }

        let (name, sampler) = (&target.name, Sampler { server, target, projection, size, levels });
        match sampler.read(&findings.statistics, definitions).await? {
            Ok(sample) => {
                let sampled = sample.inference.documents();
                findings.sampled = Some(sampled);
                findings.rows = sample.is_whole.then_some(sampled).or(findings.rows);
                findings.has_key |= may_have_key && sample.has_unique_ids;
                findings.shape = sample.inference.finish();
            }
            Err(Refused::Privilege) => {
                warn!(
                    "stream {name:?} cannot be synced: this user lacks `find` on {:?} or on what it joins",
                    target.namespace()
                );
                return Ok(Findings { is_unreadable: true, ..findings });
            }
            Err(Refused::Other(code)) => {
                warn!(
                    "stream {name:?} is listed without fields: reading it gave server error {code}; see the server's log"
                );
            }
        }
        if let Some(Bson::Document(rules)) = definitions.option(&target.collection, "validator")
            && target.is_stored()
        {
            validator::add(&mut findings.shape, rules, levels);
        }
        Ok(findings)
    }
}
