//! From `--config` arguments to valid settings: merge, tidy, validate against the schema, then across settings.

use std::{env, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jsonschema::{ValidationError, error::ValidationErrorKind, paths::LocationSegment};
use serde_json::{Map, Value};

use super::{
    Input, Settings, meltano, read_json, schema,
    tidy::{Findings, child},
};

/// The `--config` argument that stands for the environment.
pub const ENV_SOURCE: &str = "ENV";

const MAX_REPORTED_ERRORS: usize = 10;

/// Lays the nearest `.env` file over the environment, as the SDK does. Call it before any thread starts.
pub fn load_dotenv() -> Result<()> {
    match dotenvy::dotenv_override() {
        Err(error) if error.not_found() => Ok(()),
        // This error quotes its line, which may hold a secret.
        Err(dotenvy::Error::LineParse(..)) => bail!("a line of .env is malformed; write each as NAME='value'"),
        Err(error) => Err(anyhow!(error).context("cannot read .env")),
        Ok(_) => Ok(()),
    }
}

/// Merges the sources by top-level key. A later file beats an earlier one, and the environment beats all.
pub fn load(sources: &[PathBuf]) -> Result<Settings> {
    ensure!(!sources.is_empty(), "there are no settings; pass --config FILE, or --config ENV to read the environment");
    let (environment, files): (Vec<_>, Vec<_>) = sources.iter().partition(|path| path.as_os_str() == ENV_SOURCE);
    let mut config = Map::new();
    for path in files {
        let Value::Object(settings) = read_json(Input::Config, path)? else {
            bail!("the config file {} must hold a JSON object of settings", path.display());
        };
        config.extend(settings);
    }
    if !environment.is_empty() {
        config.extend(from_environment()?);
    }
    let mut settings = resolve(config).context("invalid config")?;
    meltano::restore_stream_maps(&mut settings.stream_maps);
    Ok(settings)
}

/// `TAP_MONGODB_<SETTING>`, with a setting inside an object as in `TAP_MONGODB_BATCH_CONFIG_BATCH_SIZE`.
fn from_environment() -> Result<Map<String, Value>> {
    let whole = schema()["properties"].as_object().into_iter().flatten().map(|(name, _)| name.clone());
    let parts = schema::reference().into_iter().map(|setting| setting.name).filter(|name| name.contains('.'));
    let mut config = Map::new();
    for name in whole.chain(parts) {
        let variable = format!("TAP_MONGODB_{}", name.replace('.', "_").to_ascii_uppercase());
        match env::var(&variable) {
            Ok(text) => drop(config.insert(name, text.into())),
            Err(env::VarError::NotPresent) => {}
            Err(env::VarError::NotUnicode(_)) => bail!("{variable} is not UTF-8 text"),
        }
    }
    Ok(config)
}

fn resolve(config: Map<String, Value>) -> Result<Settings> {
    let mut findings = Findings::default();
    let config = findings.tidy(config.into(), schema(), "");
    let Findings { mut errors, warnings } = findings;
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    // Dates have more spellings here than the `date-time` format allows.
    let validator = jsonschema::draft7::options().should_validate_formats(false).build(schema())?;
    errors.extend(validator.iter_errors(&config).map(|error| describe(&error)));
    refuse(errors)?;
    let settings: Settings =
        serde_path_to_error::deserialize(config).map_err(|error| anyhow!("`{}`: {}", error.path(), error.inner()))?;
    refuse(conflicts(&settings))?;
    if settings.batch_config.as_ref().is_some_and(|batch| batch.encoding.is_none()) {
        tracing::warn!("`batch_config` has no `encoding.format`, so the tap sends RECORD messages, not files.");
    }
    Ok(settings)
}

fn refuse(mut errors: Vec<String>) -> Result<()> {
    errors.dedup();
    errors.truncate(MAX_REPORTED_ERRORS);
    ensure!(errors.is_empty(), "{}", errors.join("; "));
    Ok(())
}

/// Says what is wrong without the value.
fn describe(error: &ValidationError<'_>) -> String {
    let path = error.instance_path().iter().fold(String::new(), |path, step| match step {
        LocationSegment::Property(key) => child(&path, &key),
        LocationSegment::Index(index) => format!("{path}[{index}]"),
    });
    match error.kind() {
        ValidationErrorKind::Enum { options } => {
            let choices: Vec<_> = options.as_array().into_iter().flatten().filter_map(Value::as_str).collect();
            format!("`{path}` must be one of {}", choices.join(", "))
        }
        ValidationErrorKind::Required { property } => {
            format!("`{}` is required", child(&path, property.as_str().unwrap_or_default()))
        }
        _ => error.masked_with(format!("`{path}`")).to_string(),
    }
}

/// What no single setting shows.
fn conflicts(settings: &Settings) -> Vec<String> {
    let rules = [
        (
            settings.mongodb_connection_string.is_none() && settings.documentdb_credential_json_string.is_none(),
            "set `mongodb_connection_string` or `documentdb_credential_json_string` (there is no default host)",
        ),
        (
            settings.database.is_none() && settings.include_filter.is_none(),
            "set `database`, or `include_filter` to read several databases",
        ),
        (
            settings.flattening_enabled && settings.flattening_max_depth.is_none(),
            "`flattening_enabled` needs `flattening_max_depth`, the number of levels to flatten",
        ),
    ];
    rules.into_iter().filter(|(broken, _)| *broken).map(|(_, message)| message.to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use bson::doc;
    use secrecy::ExposeSecret;
    use serde_json::json;

    use super::*;
    use crate::config::{BatchFormat, ChangeStreamImages, reference};

    fn with(extra: Value) -> Result<Settings> {
        let base = json!({ "mongodb_connection_string": "mongodb://127.0.0.1", "database": "shop" });
        resolve([base, extra].iter().flat_map(|part| part.as_object().unwrap().clone()).collect())
    }

    #[test]
    fn any_setting_may_be_text() {
        let settings = with(json!({
            "sanitize_text": " Yes", "sample_size": "25", "max_retries": 3.0, "database": 2024,
            "change_stream_images": "Pre-And-Post ", "operation_types": "INSERT, dropdatabase",
            "filter_collections": "[a-z]{1,2}", "stream_maps": r#"{"users": {"email": null}}"#,
            "password": " kept ", "username": " trimmed ", "start_date": "", "prefix": null,
        }))
        .unwrap();
        assert_eq!((settings.sanitize_text, settings.sample_size, settings.max_retries), (true, 25, 3));
        assert_eq!(settings.database.unwrap(), "2024");
        assert_eq!(settings.change_stream_images, ChangeStreamImages::PreAndPost);
        assert_eq!(settings.operation_types, ["insert", "dropDatabase"]);
        assert_eq!(settings.filter_collections, ["[a-z]{1,2}"]);
        assert_eq!(settings.stream_maps["users"], json!({ "email": null }));
        assert_eq!(settings.password.unwrap().expose_secret(), " kept ");
        assert_eq!((settings.username.unwrap().as_str(), settings.start_date), ("trimmed", None));
    }

    #[test]
    fn dots_mean_the_same_split_or_joined() {
        let settings = with(json!({
            "include_filter": { "shop": { "*": ["a"] }, "": { "+": [] }, "crm": ["b"] },
            "batch_config.encoding.format": "parquet", "batch_config": { "batch_size": 5 },
        }))
        .unwrap();
        assert_eq!(settings.include_filter.unwrap().keys().collect::<Vec<_>>(), ["shop.*", ".+", "crm"]);
        let batch = settings.batch_config.unwrap();
        assert_eq!((batch.encoding.unwrap().format, batch.batch_size), (BatchFormat::Parquet, Some(5)));
    }

    #[test]
    fn queries_are_extended_json_and_keep_their_nulls_and_operators() {
        let filter = r#"{"at": {"$gt": {"$date": "2024-01-01"}}, "a.b": null, "s": {"$regex": " x", "$options": "i"}}"#;
        let settings = with(json!({ "streams": [{ "collection": "users", "filter": filter }] })).unwrap();
        let at = bson::DateTime::from_millis(1_704_067_200_000);
        let expected = doc! { "at": { "$gt": at }, "a.b": null, "s": { "$regex": " x", "$options": "i" } };
        assert_eq!(settings.streams[0].filter, Some(expected));
    }

    #[test]
    fn each_mistake_is_named() {
        for (extra, message) in [
            (json!({ "startDate": "2024-01-01" }), "did you mean `start_date`"),
            (json!({ "stream_map": {} }), "did you mean `stream_maps`"),
            (json!({ "streams": [{ "collection": "a", "query": {} }] }), "`streams[0].query` is not a setting"),
            (json!({ "streams": [{ "name": "a" }] }), "`streams[0].collection` is required"),
            (json!({ "streams": [{ "collection": "a", "filter": { "_id": { "$oid": "1" } } }] }), "streams[0].filter"),
            (json!({ "batch_config": { "encoding": { "format": "csv" } } }), "one of arrow, parquet, jsonl"),
            (json!({ "max_parallel_reads": 0 }), "`max_parallel_reads` is less than the minimum of 1"),
            (json!({ "start_date": "01/02/2024" }), "`start_date`: not a date with the year first"),
            (json!({ "filter_collections": "['a']" }), "not valid JSON"),
            (json!({ "flattening_enabled": true }), "needs `flattening_max_depth`"),
            (json!({ "database": " ", "include_filter": {} }), "set `database`"),
            (json!({ "mongodb_connection_string": null }), "no default host"),
        ] {
            let error = with(extra).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }

    #[test]
    fn no_value_in_any_setting_is_echoed_or_panics() {
        let values = json!(["hunter2", ["hunter2"], { "a": "hunter2" }, [{ "$oid": "hunter2" }], "{hunter2", 4242.5, -4242, 4242e30]);
        for setting in reference() {
            for value in values.as_array().unwrap() {
                let extra = match setting.name.strip_prefix("streams[].") {
                    Some(key) => json!({ "streams": [{ "collection": "a", key: value }] }),
                    None => json!({ &setting.name: value }),
                };
                let error = with(extra).err().map(|error| format!("{error:#}")).unwrap_or_default();
                assert!(!error.contains("hunter2") && !error.contains("4242"), "{error}");
            }
        }
    }
}
