//! What holds for every stream: the connection, the topology and the oplog.

use anyhow::{Context, Result};
use bson::{Document, doc};
use mongodb::options::HostInfo;

use super::report::{Level, Section};
use crate::config::Settings;
use crate::source::Server;
use crate::source::connect::Endpoint;

pub async fn examine(server: &Server, settings: &Settings, section: &mut Section) {
    let Some(hello) = section.unless_failed(server.admin_command(doc! {"isMaster": 1}).await) else { return };
    let Some(endpoint) = section.unless_failed(Endpoint::new(settings)) else { return };
    let hosts = match &endpoint.connection_string.host_info {
        HostInfo::HostIdentifiers(hosts) => hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(","),
        HostInfo::DnsRecord(name) => name.clone(),
        _ => "the server".to_owned(),
    };
    // Newer servers refuse this without a login, and the listing of collections then says so.
    let build = server.admin_command(doc! {"buildInfo": 1}).await.unwrap_or_default();
    let version = build.get_str("version").map(|version| format!(", version {version}")).unwrap_or_default();
    section.add(Level::Ok, format!("reached {hosts}{version}"));

    let (level, text) = encryption(&endpoint);
    section.add(level, text);
    match endpoint.connection_string.credential {
        Some(_) => section.add(Level::Ok, "logged in"),
        None => section.add(Level::Note, "no login is configured"),
    }

    if let Ok(name) = hello.get_str("setName") {
        let members = hello.get_array("hosts").map_or(1, Vec::len);
        section.add(Level::Ok, format!("replica set {name:?}, members: {members}"));
        match oplog_seconds(server, &hello).await {
            Ok(seconds) => section.add(
                Level::Ok,
                format!("the oplog reaches back {}; LOG_BASED runs must come more often than that", span(seconds)),
            ),
            Err(_) => {
                section.add(Level::Note, "the oplog window is unknown; it takes `find` on local.oplog.rs to see it")
            }
        }
    } else if hello.get_str("msg").is_ok_and(|message| message == "isdbgrid") {
        section.add(Level::Ok, "sharded cluster");
        section.add(Level::Note, "the oplog window is unknown; each shard has its own");
    } else {
        section.add(Level::Note, "not a replica set");
    }
}

fn encryption(endpoint: &Endpoint) -> (Level, &'static str) {
    match &endpoint.tls {
        Some(tls) if tls.skip_verification => {
            (Level::Warning, "TLS accepts any certificate; set tls_ca in place of the option that allows it")
        }
        Some(tls) if tls.skip_hostname => (Level::Ok, "TLS, with the certificate verified but not its host name"),
        Some(_) => (Level::Ok, "TLS, with the certificate and its host name verified"),
        None => (Level::Note, "TLS is off"),
    }
}

async fn oplog_seconds(server: &Server, hello: &Document) -> Result<u32> {
    let find = doc! {"find": "oplog.rs", "projection": {"ts": 1}, "sort": {"$natural": 1}, "limit": 1};
    let oldest =
        server.fold("local", find, || None, |oldest, entry| *oldest = entry.get("ts").map(|ts| ts.timestamp()));
    let oldest = oldest.await?.context("no oplog")?;
    Ok(hello.get_timestamp("operationTime")?.time.saturating_sub(oldest.time))
}

fn span(seconds: u32) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7_200 => format!("{} minutes", seconds / 60),
        7_200..172_800 => format!("{} hours", seconds / 3_600),
        _ => format!("{} days", seconds / 86_400),
    }
}
