//! Reading the JSON files that the command line names.

use std::{fmt, fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::{Deserializer, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Config,
    Catalog,
    State,
}

impl Input {
    fn limit_mib(self) -> u64 {
        match self {
            Self::Config => 16,
            Self::Catalog => 256,
            Self::State => 64,
        }
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Config => "config",
            Self::Catalog => "catalog",
            Self::State => "state",
        })
    }
}

/// Reads a file, or stdin for `-`. A state file without content gives `null`.
pub fn read_json(input: Input, path: &Path) -> Result<Value> {
    let read = || match path.to_str() {
        Some("-") => parse(input, std::io::stdin()),
        _ => parse(input, File::open(path)?),
    };
    read().with_context(|| format!("cannot read the {input} file {}", quotable(&path.to_string_lossy())))
}

/// An argument as an error may quote it. People pass a connection string or inline JSON where a file belongs, and
/// either may hold a password.
pub fn quotable(argument: &str) -> &str {
    if argument.contains('{') || argument.contains("://") { "<JSON or a URL, in place of a path>" } else { argument }
}

fn parse(input: Input, source: impl Read) -> Result<Value> {
    let limit = input.limit_mib() << 20;
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= limit, "it is larger than the limit of {} MiB", input.limit_mib());
    // A byte-order mark selects UTF-16, which is what PowerShell's `>` writes.
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "it is not UTF-8 text; save it as UTF-8");
    let json = match input {
        // A target prints one state a line, and the last one counts.
        Input::State => Deserializer::from_str(&text).into_iter().try_fold(Value::Null, |_, state| state),
        Input::Config | Input::Catalog => {
            ensure!(!text.trim().is_empty(), "it is empty");
            serde_json::from_str(&text)
        }
    };
    json.context("it is not valid JSON")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_byte_order_mark_selects_the_encoding() {
        let text = "\u{feff}{\r\n\"a\": \"é\"\r\n}\r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            assert_eq!(parse(Input::Config, bytes).unwrap(), json!({ "a": "é" }));
        }
        assert!(parse(Input::Config, &b"{\"a\": \"\xe9\"}"[..]).unwrap_err().to_string().contains("UTF-8"));
    }

    #[test]
    fn the_last_whole_state_counts_and_a_torn_one_is_an_error() {
        assert_eq!(parse(Input::State, &b"{\"n\":1}\n{\"n\":2}\n"[..]).unwrap(), json!({ "n": 2 }));
        assert_eq!(parse(Input::State, &b" \n"[..]).unwrap(), Value::Null);
        assert!(parse(Input::State, &b"{\"n\":1}\n{\"n\":"[..]).is_err());
    }

    #[test]
    fn endless_input_is_refused_at_the_limit() {
        assert!(parse(Input::Config, std::io::repeat(b' ')).unwrap_err().to_string().contains("16 MiB"));
    }
}
