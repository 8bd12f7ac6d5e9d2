//! Any bytes become one line of valid JSON or an error, and a well-formed document keeps each of its keys once.
#![no_main]

use std::collections::BTreeSet;

use serde::de::IgnoredAny;
use tap_mongodb::encode::Encoder;
use tap_mongodb_fuzz::{Input, writes_everything};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut input = Input(data);
    let mut encoder = Encoder::new(input.form());
    let (sound, damaged) = (input.document(), input.damaged_document());

    let mut json = Vec::new();
    match encoder.json(sound.as_value(), &mut json) {
        Ok(()) => {
            let written: serde_json::Map<_, _> = serde_json::from_slice(&json).unwrap();
            let keys = sound.as_value().elements().map(|element| String::from_utf8_lossy(element.unwrap().0).into());
            assert_eq!(written.keys().cloned().collect::<BTreeSet<String>>(), keys.collect());
            assert!(!json.contains(&b'\n'));
        }
        Err(error) => assert!(!writes_everything(encoder.form), "{error}"),
    }

    json.clear();
    if encoder.json(damaged.as_value(), &mut json).is_ok() {
        serde_json::from_str::<IgnoredAny>(str::from_utf8(&json).unwrap()).unwrap();
    }
});
