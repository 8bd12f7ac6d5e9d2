//! Any state is used or refused without a panic, and a key or position that is read is written back unchanged.
#![no_main]

use serde::Deserialize;
use tap_mongodb::plan::position::Position;
use tap_mongodb::plan::{key, resume};
use tap_mongodb::shape::Learned;
use tap_mongodb::singer::catalog::Method;
use tap_mongodb::singer::state::State;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let state = serde_json::from_str(text).ok().and_then(|json| State::parse(json).ok());
    let Some(stored) = state.and_then(|state| state.bookmark("s").ok()) else { return };
    stored.columns.0.iter().for_each(|columns| drop(Learned::deserialize(columns)));
    for method in [Method::FullTable, Method::Incremental, Method::LogBased] {
        let Ok(mut bookmark) = resume::resume("s", stored.clone(), stored.source.clone(), method, "_id") else {
            continue;
        };
        if let Ok(Some(last)) = resume::last_key(&bookmark) {
            let written = key::text(last.as_value());
            assert_eq!(key::text(key::parse(written.0, &written.1).unwrap().as_value()), written);
        }
        if let Ok(Some(position)) = Position::read(&bookmark) {
            position.covers(&stored.replication_key_value);
            position.time();
            position.write(&mut bookmark);
            assert_eq!(Position::read(&bookmark).unwrap(), Some(position));
        }
    }
});
