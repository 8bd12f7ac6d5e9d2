//! The lines that a tap prints.

use serde_json::{Value as Json, json};

use crate::encode::text::write_date;

fn line(message: &Json) -> Vec<u8> {
    format!("{message}\n").into_bytes()
}

pub fn schema(stream: &str, schema: Json, key_properties: &[String], bookmark_properties: &[&str]) -> Vec<u8> {
    let mut message = json!({"type": "SCHEMA", "stream": stream, "schema": schema, "key_properties": key_properties});
    if !bookmark_properties.is_empty() {
        message["bookmark_properties"] = json!(bookmark_properties);
    }
    line(&message)
}

pub fn batch(stream: &str, encoding: Json, url: &str) -> Vec<u8> {
    line(&json!({"type": "BATCH", "stream": stream, "encoding": encoding, "manifest": [url]}))
}

pub fn activate_version(stream: &str, version: i64) -> Vec<u8> {
    line(&json!({"type": "ACTIVATE_VERSION", "stream": stream, "version": version}))
}

pub fn state(value: &impl serde::Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = br#"{"type":"STATE","value":"#.to_vec();
    serde_json::to_writer(&mut line, value)?;
    line.extend_from_slice(b"}\n");
    Ok(line)
}

/// The text around each record of a RECORD message.
pub struct RecordFrame {
    start: Vec<u8>,
    version: Option<i64>,
    end: Vec<u8>,
    end_millis: Option<i64>,
}

impl RecordFrame {
    pub fn new(stream: &str, version: Option<i64>) -> Self {
        let start = format!(r#"{{"type":"RECORD","stream":{},"record":"#, Json::from(stream)).into_bytes();
        Self { start, version, end: Vec::new(), end_millis: None }
    }

    #[inline]
    pub fn start(&self) -> &[u8] {
        &self.start
    }

    #[inline]
    pub fn end(&mut self, extracted_at_millis: i64) -> &[u8] {
        if self.end_millis != Some(extracted_at_millis) {
            self.end_millis = Some(extracted_at_millis);
            self.end.clear();
            if let Some(version) = self.version {
                self.end.extend_from_slice(format!(r#","version":{version}"#).as_bytes());
            }
            self.end.extend_from_slice(br#","time_extracted":""#);
            // Singer's own libraries refuse this one date without a zone.
            write_date(extracted_at_millis, false, &mut self.end);
            self.end.extend_from_slice(b"\"}\n");
        }
        &self.end
    }
}
