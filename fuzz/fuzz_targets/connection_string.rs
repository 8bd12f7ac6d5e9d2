//! Any text is accepted or refused without a panic, and no message repeats the password. Nothing connects.
#![no_main]

use tap_mongodb::source::connect::uri::Uri;

/// The fuzzer can learn a constant, so input that holds it is left out.
const PASSWORD: &str = "Zq9Xv7";

fn messages(text: &str) -> String {
    match Uri::parse(text).and_then(|uri| uri.for_driver().map(|_| uri.warnings)) {
        Ok(warnings) => warnings.concat(),
        Err(error) => format!("{error:#}"),
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    messages(text);
    if !text.contains(PASSWORD) {
        for scheme in ["mongodb", "mongodb+srv"] {
            let said = messages(&format!("{scheme}://user:{PASSWORD}@{text}"));
            assert!(!said.contains(PASSWORD), "{said}");
        }
    }
});
