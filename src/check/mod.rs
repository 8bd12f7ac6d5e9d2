//! `--check`: tries what a sync would need, writes nothing, and reports each result with its remedy.

mod deployment;
mod report;
mod stream;

use std::io::Write;

use anyhow::{Context, Result};
use futures::StreamExt;

use self::report::{Level, Section};
use self::stream::Subject;
use crate::config::Settings;
use crate::discover::{self, Inventory, Resolution};
use crate::singer::catalog::{Catalog, CatalogEntry};
use crate::source::Server;

/// Prints the report, and says whether nothing failed.
pub async fn run(settings: &Settings, catalog: Option<Catalog>) -> Result<bool> {
    let sections = examine(settings, catalog).await;
    let mut stdout = std::io::stdout().lock();
    let text = report::render(&sections);
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).context("cannot write to stdout")?;
    Ok(report::count(&sections, Level::Failed) == 0)
}

async fn examine(settings: &Settings, given: Option<Catalog>) -> Vec<Section> {
    let mut general = Section::new("Server".to_owned());
    let Some(server) = general.unless_failed(Server::connect(settings).await) else { return vec![general] };
    deployment::examine(&server, settings, &mut general).await;
    let Some(clock) = general.unless_failed(server.clock().await) else { return vec![general] };
    let Some(inventory) = general.unless_failed(Inventory::list(&server, settings).await) else { return vec![general] };

    let is_discovered = given.is_none();
    let catalog = match given {
        Some(catalog) => Ok(catalog),
        None => discover::catalog_without_fields(&server, settings, &inventory).await,
    };
    let Some(catalog) = general.unless_failed(catalog) else { return vec![general] };
    if !catalog.streams.iter().any(CatalogEntry::is_selected) {
        general.add(Level::Warning, "no stream is selected, so a sync would send nothing");
    }

    let entries = catalog.streams.iter().filter(|entry| entry.is_selected() || entry.is_unsupported());
    let streams = futures::stream::iter(entries).map(async |entry| {
        let (level, text) = match inventory.resolve(entry) {
            _ if entry.is_unsupported() => {
                (Level::Warning, "skipped, as discovery could not read it; grant `find`, and discover again".to_owned())
            }
            Resolution::Found(target) => {
                return Subject { target, entry, clock, is_discovered }.examine(&server, settings).await;
            }
            Resolution::Excluded => (Level::Warning, "skipped by `include_filter` or `exclude_filter`".to_owned()),
            Resolution::Missing { message, .. } => (Level::Failed, message),
        };
        let mut section = Section::new(format!("Stream {}", entry.tap_stream_id));
        section.add(level, text);
        section
    });
    let mut sections = vec![general];
    sections.extend(streams.buffered(server.lane_count()).collect::<Vec<_>>().await);
    sections
}
