//! Stream names.

use xxhash_rust::xxh3::xxh3_64;

use crate::config::Settings;

fn join(settings: &Settings, parts: &[&str]) -> String {
    let prefix = Some(settings.prefix.as_str()).filter(|prefix| !prefix.is_empty());
    prefix.iter().chain(parts).copied().collect::<Vec<_>>().join("_").to_lowercase()
}

/// The name of a collection's own stream, collisions aside.
pub fn of_collection(settings: &Settings, database: &str, collection: &str) -> String {
    if settings.database.as_deref() == Some(database) {
        join(settings, &[collection])
    } else {
        join(settings, &[database, collection])
    }
}

/// The name of the stream that a `streams` entry adds.
pub fn of_query(settings: &Settings, name: &str) -> String {
    join(settings, &[name])
}

/// The name with a suffix that depends on nothing but the collection, and so stays when others come and go.
pub fn with_suffix(name: &str, database: &str, collection: &str) -> String {
    format!("{name}_{:08x}", xxh3_64(format!("{database}.{collection}").as_bytes()) as u32)
}
