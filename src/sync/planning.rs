//! Matches the catalog with what the server holds, and plans each selected stream.

use anyhow::{Result, anyhow};
use foldhash::HashSet;

use crate::config::{BatchFormat, DocumentLayout, Settings};
use crate::discover::{self, Inventory, Resolution, Target};
use crate::plan::{Planner, Reading, StreamPlan};
use crate::shape::maps::StreamMaps;
use crate::shape::select_rules;
use crate::singer::catalog::Catalog;
use crate::singer::state::State;
use crate::source::Server;

/// The most names that one warning lists.
const MAX_NAMED: usize = 50;

/// Each stream's name, with its plan or why it has none.
pub async fn plan(
    server: &Server,
    settings: &Settings,
    catalog: Option<Catalog>,
    state: &State,
) -> Result<Vec<(String, Result<StreamPlan>)>> {
    let maps = StreamMaps::compile(settings)?;
    let select_rules =
        std::env::var(select_rules::VARIABLE).map_or(Ok(Vec::new()), |rules| select_rules::parse(&rules))?;
    let planner = Planner { settings, state, select_rules, catalog_was_given: catalog.is_some() };
    let inventory = Inventory::list(server, settings).await?;
    let catalog = match catalog {
        Some(catalog) => catalog,
        None if needs_field_types(settings) => discover::catalog(server, settings, &inventory, None).await?,
        None => discover::catalog_without_fields(server, settings, &inventory).await?,
    };
    let names: Vec<&str> = catalog.streams.iter().map(|entry| entry.tap_stream_id.as_str()).collect();
    warn("these stream maps match no stream", maps.unmatched(&names));

    let (mut planned, mut excluded, mut listed) = (Vec::new(), Vec::new(), HashSet::default());
    for entry in &catalog.streams {
        let (name, resolution) = (&entry.tap_stream_id, inventory.resolve(entry));
        if let Resolution::Found(target) = &resolution {
            listed.insert(target.name.clone());
        }
        let outputs = if entry.is_selected() { maps.outputs(name)? } else { Vec::new() };
        let plan = match resolution {
            _ if outputs.is_empty() => continue,
            Resolution::Excluded => {
                excluded.push(name.clone());
                continue;
            }
            Resolution::Found(target) => planner.plan(entry, target, outputs),
            // Its change stream will tell what became of it, and `on_lost_history` what to do.
            Resolution::Missing { target, message } => planner.plan(entry, target, outputs).and_then(|plan| {
                let has_position =
                    !plan.bookmark.replication_key_value.is_empty() || !plan.bookmark.cluster_time.is_empty();
                if plan.reading == Reading::LogBased && has_position { Ok(plan) } else { Err(anyhow!(message)) }
            }),
        };
        planned.push((name.clone(), plan));
    }
    warn("these selected streams are left out by `include_filter` or `exclude_filter`", excluded);
    let unlisted = inventory.targets().iter().filter(|target| !listed.contains(&target.name));
    warn(
        "the catalog lacks these collections, so they are not synced; discover again (`--refresh-catalog` in Meltano)",
        unlisted.map(Target::namespace).collect(),
    );
    if planned.is_empty() {
        tracing::warn!("no stream is selected");
    }
    Ok(planned)
}

/// Whether a sample decides any column.
fn needs_field_types(settings: &Settings) -> bool {
    let encoding = settings.batch_config.as_ref().and_then(|batch| batch.encoding);
    settings.document_layout == DocumentLayout::Columns
        || settings.flattening_enabled
        || !settings.stream_maps.is_empty()
        || encoding.is_some_and(|encoding| encoding.format != BatchFormat::Jsonl)
}

fn warn(what: &str, names: Vec<String>) {
    if !names.is_empty() {
        let more =
            names.len().checked_sub(MAX_NAMED + 1).map_or(String::new(), |more| format!(" and {} more", more + 1));
        tracing::warn!("{what}: {}{more}", names[..names.len().min(MAX_NAMED)].join(", "));
    }
}
