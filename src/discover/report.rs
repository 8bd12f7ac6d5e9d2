//! The catalog for people: databases, streams, and each stream's fields and indexes.
//!
//! Names come from the server and may hold anything, so every piece of text is escaped for its format.

use indicatif::{BinaryBytes, HumanCount};
use serde_json::Value;

use crate::schema::describe::{BSON_TYPES, KEYED_BY_DATA, children, field_of};
use crate::singer::catalog::{Catalog, CatalogEntry};
use crate::singer::log::printable;

/// A cell wider than this does not widen its column.
const MAX_COLUMN_WIDTH: usize = 60;
const UNKNOWN: &str = "-";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReportFormat {
    Table,
    Markdown,
}

pub fn report(catalog: &Catalog, format: ReportFormat) -> String {
    let mut page = Page { format, blocks: Vec::new() };
    let databases = catalog.extra.get("databases").and_then(Value::as_array).into_iter().flatten();
    page.section(
        "Databases",
        ["Database", "Collections", "Views", "Documents", "Data", "Storage", "Indexes"],
        databases.map(database_row).collect(),
    );
    page.section(
        "Streams",
        ["Stream", "Source", "Kind", "Documents", "Data", "Storage", "Indexes", "Sampled"],
        catalog.streams.iter().map(stream_row).collect(),
    );
    for entry in &catalog.streams {
        let sampled = entry.stream_metadata("sampled-documents").and_then(Value::as_u64).unwrap_or_default();
        let mut fields = Vec::new();
        add_fields(&mut fields, &entry.schema["properties"]["document"], "", sampled);
        add_fields(&mut fields, &entry.schema, "", sampled);
        page.section(&format!("Fields of {}", entry.tap_stream_id), ["Field", "Types", "Frequency"], fields);
        let indexes = entry.stream_metadata("indexes").and_then(Value::as_array).into_iter().flatten();
        let title = format!("Indexes of {}", entry.tap_stream_id);
        page.section(&title, ["Index", "Keys", "Options"], indexes.map(index_row).collect());
    }
    if page.blocks.is_empty() { "No streams.\n".to_owned() } else { page.blocks.join("\n") }
}

fn count(number: Option<&Value>) -> String {
    number.and_then(Value::as_u64).map_or(UNKNOWN.to_owned(), |number| HumanCount(number).to_string())
}

fn sizes<'a>(get: impl Fn(&str) -> Option<&'a Value>) -> [String; 3] {
    let size =
        |key| get(key).and_then(Value::as_u64).map_or(UNKNOWN.to_owned(), |bytes| BinaryBytes(bytes).to_string());
    ["data-size-bytes", "storage-size-bytes", "index-size-bytes"].map(size)
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn database_row(database: &Value) -> [String; 7] {
    let [collections, views, rows] = ["collections", "views", "row-count"].map(|key| count(database.get(key)));
    let [data, storage, indexes] = sizes(|key| database.get(key));
    [text(&database["name"]), collections, views, rows, data, storage, indexes]
}

fn stream_row(entry: &CatalogEntry) -> [String; 8] {
    let get = |key: &str| entry.stream_metadata(key);
    let source = [entry.database(), entry.table_name.as_deref()].into_iter().flatten().collect::<Vec<_>>().join(".");
    let mut kind: Vec<_> = get("collection-type").and_then(Value::as_str).into_iter().collect();
    let traits =
        ["is-capped", "is-clustered", "is-filtered", "is-pipeline"].into_iter().filter(|key| get(key).is_some());
    kind.extend(traits.filter_map(|key| key.strip_prefix("is-")));
    kind.extend(entry.is_unsupported().then_some("not readable"));
    let [rows, sampled] = ["row-count", "sampled-documents"].map(|key| count(get(key)));
    let [data, storage, indexes] = sizes(get);
    [entry.tap_stream_id.clone(), source, kind.join(", "), rows, data, storage, indexes, sampled]
}

fn index_row(index: &Value) -> [String; 3] {
    let keys = index["key"].as_object().into_iter().flatten().map(|(field, order)| format!("{field}: {}", text(order)));
    let flags = ["unique", "sparse", "partial"].into_iter().filter(|flag| index[flag] == true).map(str::to_owned);
    let expiry = index.get("expire-after-seconds").map(|seconds| format!("expires after {seconds} s"));
    [text(&index["name"]), keys.collect::<Vec<_>>().join(", "), flags.chain(expiry).collect::<Vec<_>>().join(", ")]
}

/// `out_of` is the number of documents sampled or, inside an array, of its items.
fn add_fields(rows: &mut Vec<[String; 3]>, schema: &Value, parent: &str, out_of: u64) {
    for (name, property) in children(schema) {
        add_value(rows, property, &format!("{parent}{}", field_of(name, property)), Some(out_of));
    }
}

/// Items have no frequency of their own.
fn add_value(rows: &mut Vec<[String; 3]>, schema: &Value, path: &str, out_of: Option<u64>) {
    let Some(types) = schema[BSON_TYPES].as_object() else { return };
    let seen = types.values().filter_map(Value::as_u64).fold(0, u64::saturating_add);
    let describe = |(name, count): (&String, &Value)| {
        let name = if name == "object" && schema[KEYED_BY_DATA] == true { "object keyed by data" } else { name };
        match count.as_u64() {
            Some(count) if types.len() > 1 && seen > 0 => format!("{name} {}", percent(count, seen)),
            _ => name.to_owned(),
        }
    };
    let frequency = out_of.map(|total| percent(seen, total)).unwrap_or_default();
    rows.push([path.to_owned(), types.iter().map(describe).collect::<Vec<_>>().join(", "), frequency]);
    add_fields(rows, schema, &format!("{path}."), out_of.unwrap_or(seen));
    add_value(rows, &schema["items"], &format!("{path}[]"), None);
}

/// Rounding never turns "some" into 0% or "nearly all" into 100%.
fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole as f64 {
        _ if part == 0 => "0%".to_owned(),
        _ if part >= whole => "100%".to_owned(),
        ..1.0 => "<1%".to_owned(),
        share => format!("{:.0}%", share.min(99.0)),
    }
}

struct Page {
    format: ReportFormat,
    blocks: Vec<String>,
}

impl Page {
    fn escape(&self, text: &str) -> String {
        let text = printable(text);
        match self.format {
            ReportFormat::Table => text,
            ReportFormat::Markdown => escape_markdown(&text),
        }
    }

    fn section<const N: usize>(&mut self, title: &str, header: [&str; N], rows: Vec<[String; N]>) {
        if rows.is_empty() {
            return;
        }
        let mut rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|cell| self.escape(cell))).collect();
        rows.insert(0, header.map(str::to_owned));
        let width = |column: usize| {
            rows.iter().map(|row| row[column].chars().count()).filter(|width| *width <= MAX_COLUMN_WIDTH).max()
        };
        let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or_default());
        rows.insert(1, widths.map(|width| "-".repeat(width)));
        let (heading, start, between, end) = match self.format {
            ReportFormat::Table => ("", "  ", "  ", ""),
            ReportFormat::Markdown => ("## ", "| ", " | ", " |"),
        };
        let mut block = format!("{heading}{}\n\n", self.escape(title));
        for row in rows {
            let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
            block += format!("{start}{}{end}", cells.join(between)).trim_end();
            block.push('\n');
        }
        self.blocks.push(block);
    }
}

/// Escapes what starts inline markup, HTML or an automatic link, and no more, so that the source stays readable.
fn escape_markdown(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + character.len_utf8()..]);
        let is_markup = match character {
            '_' => !(before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric)),
            ':' => after.starts_with("//"),
            '.' => before.ends_with("www"),
            _ => "\\`*[]<>|&#~$@".contains(character),
        };
        escaped.extend(is_markup.then_some('\\'));
        escaped.push(character);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_keeps_rare_and_nearly_complete_fields_apart_from_absent_and_complete_ones() {
        assert_eq!([0, 1, 500, 999, 1000].map(|part| percent(part, 1000)), ["0%", "<1%", "50%", "99%", "100%"]);
    }

    #[test]
    fn markdown_in_a_name_stays_text() {
        assert_eq!(escape_markdown("first_name"), "first_name");
        assert_eq!(escape_markdown("_a_|<b>[c](http://d)"), r"\_a\_\|\<b\>\[c\](http\://d)");
    }
}
