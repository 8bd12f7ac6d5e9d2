//! Merges the connection string, the DocumentDB secret and the settings that beat both. No I/O.

use anyhow::{Context, Result, bail, ensure};
use mongodb::options::ConnectionString;
use secrecy::ExposeSecret;
use serde_json::{Map, Value};

use super::tls::TlsSettings;
use super::uri::{Uri, is_host_list};
use crate::config::Settings;

const SECRET: &str = "documentdb_credential_json_string";
const EXTRA_OPTIONS: &str = "documentdb_credential_json_extra_options";

/// Where to connect, and as whom.
pub struct Endpoint {
    pub connection_string: ConnectionString,
    /// `None` when TLS is off.
    pub tls: Option<TlsSettings>,
    pub warnings: Vec<String>,
}

impl Endpoint {
    pub fn new(settings: &Settings) -> Result<Self> {
        let secret: Map<String, Value> = match &settings.documentdb_credential_json_string {
            // The parser's own message may quote the text.
            Some(text) => serde_json::from_str(text.expose_secret())
                .ok()
                .with_context(|| format!("{SECRET} must be a JSON object with host, port, username and password"))?,
            None => Map::new(),
        };
        let field = |name| secret.get(name).filter(|value| !value.is_null()).map(option_text);

        let mut uri = match (field("host"), &settings.mongodb_connection_string) {
            (Some(host), _) => {
                let address = field("port").iter().fold(host.trim().to_owned(), |host, port| format!("{host}:{port}"));
                ensure!(is_host_list(&address), "{SECRET} must hold a bare host name in host and a number in port");
                Uri::parse(&address).context(SECRET)?
            }
            (None, Some(text)) => Uri::parse(text.expose_secret())?,
            (None, None) => bail!("no server is named; set mongodb_connection_string, or {SECRET} with a host"),
        };
        uri.username = field("username").or(uri.username);
        uri.password = field("password").or(uri.password);
        add_extra_options(&mut uri, &settings.documentdb_credential_json_extra_options)?;
        uri.username = settings.username.clone().or(uri.username);
        uri.password = settings.password.as_ref().map(|secret| secret.expose_secret().to_owned()).or(uri.password);

        let tls = TlsSettings::take_from(&mut uri, settings)?;
        Ok(Self { connection_string: uri.for_driver()?, tls, warnings: uri.warnings })
    }
}

/// The Python tap hands these to `MongoClient` as keywords, so they beat any connection string.
fn add_extra_options(uri: &mut Uri, options: &Map<String, Value>) -> Result<()> {
    for (key, value) in options.iter().filter(|(_, value)| !value.is_null()) {
        let place = format!("{key:?} in {EXTRA_OPTIONS}");
        match key.to_lowercase().as_str() {
            "username" => uri.username = Some(option_text(value)),
            "password" => uri.password = Some(option_text(value)),
            "readpreferencetags" => {
                uri.take("readPreferenceTags");
                for tag_set in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                    uri.set(key, &option_text(tag_set), &place)?;
                }
            }
            _ => uri.set(key, &option_text(value), &place)?,
        }
    }
    Ok(())
}

/// A JSON value as a connection string would spell it.
fn option_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(option_text).collect::<Vec<_>>().join(","),
        Value::Object(pairs) => {
            pairs.iter().map(|(key, value)| format!("{key}:{}", option_text(value))).collect::<Vec<_>>().join(",")
        }
        other => other.to_string(),
    }
}
