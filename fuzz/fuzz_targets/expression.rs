//! Any text is refused or evaluated, on any row, without a panic or a hang; its result is well-formed BSON.
//!
//! The input is the expression, a NUL, then what makes `document`.
#![no_main]

use std::sync::LazyLock;

use tap_mongodb::config::DatetimeConversion;
use tap_mongodb::encode::{Encoder, Form};
use tap_mongodb::expr::{Context, Environment, Expression};
use tap_mongodb::raw::{self, Value};
use tap_mongodb_fuzz::Input;

static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| {
    let config = serde_json::json!({"salt": "pepper", "limit": 30, "rate": 0.25, "admins": ["ann"]});
    Environment::new(config.as_object().unwrap(), Some(&1.into()), &["en_US".into(), "ja_JP".into()]).unwrap()
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut parts = data.splitn(2, |byte| *byte == 0);
    let text = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let Ok(expression) = Expression::compile(&text, &ENVIRONMENT) else { return };
    let document = Input(parts.next().unwrap_or_default()).document();
    let row = raw::document([("document", document.as_value()), ("object_id", Value::string("65"))]);
    let own = document.as_value().elements().next().map(|element| element.unwrap().1);

    let mut bytes = Vec::new();
    if let Ok(kind) = expression.evaluate(&row.as_value(), own, &mut Context::default(), &mut bytes) {
        let form = Form { dates: DatetimeConversion::DatetimeAuto, naive: false, extended: false, sanitize: true };
        Encoder::new(form).json(Value { kind, bytes: &bytes }, &mut Vec::new()).unwrap();
    }
});
