//! `object_id`: a text for each `_id`, shared by values that the server holds equal and by no others.
//!
//! One type per stream is written plain. Every other is Extended JSON, which no plain text can be mistaken for.

use serde::{Deserialize, Serialize};

use super::decimal::Decimal;
use super::text::{UUID_SUBTYPE, write_date, write_integer, write_object_id};
use super::{Encoder, Form, Written};
use crate::raw::{self, OwnedValue, Type, Value};
use crate::schema::kind::WRITABLE_DATES;

/// The types that have a plain text, in the order in which one is picked. State stores these names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PlainType {
    ObjectId,
    String,
    Number,
    Uuid,
    Date,
}

impl PlainType {
    #[inline]
    pub fn of(id: Value<'_>) -> Option<Self> {
        match id.kind {
            Type::ObjectId => Some(Self::ObjectId),
            Type::String | Type::Symbol => Some(Self::String),
            Type::Int32 | Type::Int64 | Type::Double | Type::Decimal128 => Some(Self::Number),
            Type::Binary if matches!(id.binary(), (UUID_SUBTYPE, data) if data.len() == 16) => Some(Self::Uuid),
            Type::DateTime if WRITABLE_DATES.contains(&id.integer()) => Some(Self::Date),
            _ => None,
        }
    }
}

pub struct IdWriter {
    plain: Option<PlainType>,
    encoder: Encoder,
}

impl IdWriter {
    pub fn new(plain: Option<PlainType>) -> Self {
        Self { plain, encoder: Encoder::new(Form::CANONICAL) }
    }

    /// Appends the `object_id` of an `_id`.
    #[inline]
    pub fn write(&mut self, id: Value<'_>, out: &mut Vec<u8>) {
        if id.kind == Type::ObjectId && self.plain == Some(PlainType::ObjectId) {
            return write_object_id(id.fixed(), out);
        }
        let start = out.len();
        if self.write_other(id, out).is_err() {
            // Text that is not UTF-8. Replacing its bad bytes would merge different keys.
            out.truncate(start);
            let hex = const_hex::encode(raw::document([("_id", id)]).bytes);
            out.extend_from_slice(format!(r#"{{"$bson":"{hex}"}}"#).as_bytes());
        }
    }

    fn write_other(&mut self, id: Value<'_>, out: &mut Vec<u8>) -> Written {
        match PlainType::of(id).filter(|kind| Some(*kind) == self.plain) {
            Some(PlainType::Number) if matches!(id.kind, Type::Int32 | Type::Int64) => write_integer(id.integer(), out),
            Some(PlainType::Number) => {
                let number = normalized(id, 0);
                match number.kind {
                    Type::Decimal128 => self.encoder.json(number.as_value(), out)?,
                    _ => self.encoder.text(number.as_value(), out)?,
                }
            }
            Some(PlainType::Date) => write_date(id.integer(), false, out),
            Some(PlainType::String) if could_be_taken_for_json(id.bytes) => self.encoder.string(id.bytes, out)?,
            Some(_) => self.encoder.text(id, out)?,
            // `true`, `null` and `[]` are also ordinary strings.
            None if self.plain == Some(PlainType::String)
                && matches!(id.kind, Type::Boolean | Type::Null | Type::Array) =>
            {
                self.encoder.json(raw::document([("$literal", normalized(id, 0).as_value())]).as_value(), out)?;
            }
            None => self.encoder.json(normalized(id, 0).as_value(), out)?,
        }
        Ok(())
    }
}

/// The text of an `_id` for a message.
pub fn describe(id: Value<'_>) -> String {
    let mut text = Vec::new();
    IdWriter::new(PlainType::of(id)).write(id, &mut text);
    String::from_utf8_lossy(&text).chars().take(200).collect()
}

/// Appends the Python tap's `replication_key` of an ObjectId: its time, a bar, and its digits.
#[inline]
pub fn write_timed_object_id(id: [u8; 12], out: &mut Vec<u8>) {
    write_date(object_id_millis(id), false, out);
    out.push(b'|');
    write_object_id(id, out);
}

#[inline]
pub fn object_id_millis([a, b, c, d, ..]: [u8; 12]) -> i64 {
    i64::from(u32::from_be_bytes([a, b, c, d])) * 1000
}

/// Such strings are quoted, as is any that looks like a quoted one. NUL is escaped so that `sanitize_text` merges none.
fn could_be_taken_for_json(text: &[u8]) -> bool {
    matches!(text, [b'{', b'"', ..] | b"{}" | [b'"', .., b'"']) || text.contains(&0)
}

/// The one value that stands for all that the server holds equal to this one, collation aside.
pub fn normalized(value: Value<'_>, depth: usize) -> OwnedValue {
    match value.kind {
        Type::Int64 => integer(value.integer()),
        Type::Double => double(value.double()),
        Type::Decimal128 => decimal(Decimal::from_bytes(value.fixed())),
        Type::Symbol => OwnedValue::new(Type::String, value.bytes),
        Type::EmbeddedDocument | Type::Array if depth < raw::MAX_DEPTH => {
            let fields = value.elements().map_while(Result::ok);
            let fields: Vec<_> = fields.map(|(key, field)| (key, normalized(field, depth + 1))).collect();
            OwnedValue { kind: value.kind, ..raw::document(fields.iter().map(|(key, field)| (key, field.as_value()))) }
        }
        _ => value.to_owned(),
    }
}

fn integer(number: i64) -> OwnedValue {
    match i32::try_from(number) {
        Ok(small) => OwnedValue::new(Type::Int32, small.to_le_bytes()),
        Err(_) => OwnedValue::new(Type::Int64, number.to_le_bytes()),
    }
}

fn double(number: f64) -> OwnedValue {
    const LONGS: std::ops::Range<f64> = i64::MIN as f64..-(i64::MIN as f64);
    if number.fract() == 0.0 && LONGS.contains(&number) {
        return integer(number as i64);
    }
    OwnedValue::new(Type::Double, if number.is_nan() { f64::NAN } else { number }.to_le_bytes())
}

fn decimal(decimal: Decimal) -> OwnedValue {
    let (sign, mut coefficient, mut exponent) = match decimal {
        Decimal::NotANumber => return double(f64::NAN),
        Decimal::Infinite { negative } => return double(if negative { f64::NEG_INFINITY } else { f64::INFINITY }),
        Decimal::Finite { coefficient: 0, .. } => return integer(0),
        Decimal::Finite { negative, coefficient, exponent } => (if negative { "-" } else { "" }, coefficient, exponent),
    };
    while coefficient.is_multiple_of(10) {
        (coefficient, exponent) = (coefficient / 10, exponent + 1);
    }
    if let Ok(zeros @ ..19) = usize::try_from(exponent)
        && let Ok(long) = format!("{sign}{coefficient}{}", "0".repeat(zeros)).parse()
    {
        return integer(long);
    }
    let text = format!("{sign}{coefficient}E{exponent}");
    // A double has at most 767 significant digits, so this prints it exactly.
    let nearest: f64 = text.parse().unwrap_or(f64::NAN);
    let exact = format!("{:.770e}", nearest.abs());
    let digits = exact.split('e').next().unwrap_or_default().replace('.', "");
    if digits.trim_end_matches('0') == coefficient.to_string() {
        return double(nearest);
    }
    let bytes = text.parse::<bson::Decimal128>().map_or([0; 16], |shortest| shortest.bytes());
    OwnedValue::new(Type::Decimal128, bytes)
}

#[cfg(test)]
mod tests {
    use bson::{Bson, Decimal128, doc, oid::ObjectId};

    use super::*;

    fn object_id(id: &Bson, plain: PlainType) -> String {
        let document = doc! {"_id": id}.to_vec().unwrap();
        let mut out = Vec::new();
        IdWriter::new(Some(plain)).write(Value::document(&document).first("_id").unwrap(), &mut out);
        String::from_utf8(out).unwrap()
    }

    fn decimal(text: &str) -> Bson {
        text.parse::<Decimal128>().unwrap().into()
    }

    #[test]
    fn equal_ids_share_a_text_and_different_ones_never_do() {
        let hex = "650000000000000000000001";
        let groups: Vec<Vec<Bson>> = vec![
            vec![1.into(), 1i64.into(), 1.0.into(), decimal("1.00")],
            vec![0.into(), (-0.0).into(), decimal("-0E5")],
            vec![0.5.into(), decimal("0.50")],
            vec![0.1.into()],
            vec![decimal("0.1"), decimal("0.100")],
            vec![1e20.into(), decimal("1E20")],
            vec![f64::NAN.into(), decimal("NaN")],
            vec![i64::MAX.into(), decimal("9223372036854775807")],
            vec![(i64::MAX as f64).into()],
            vec![doc! {"a": 1}.into(), doc! {"a": 1.0}.into()],
            vec!["1".into(), Bson::Symbol("1".into())],
            vec![ObjectId::parse_str(hex).unwrap().into()],
            vec![hex.into()],
            vec![format!(r#"{{"$oid":"{hex}"}}"#).into()],
            vec![r#"{"$numberInt":"1"}"#.into()],
            vec![r#""{\"$numberInt\":\"1\"}""#.into()],
            vec![true.into()],
            vec!["true".into()],
            vec![Bson::Null],
            vec!["null".into()],
        ];
        for plain in [PlainType::ObjectId, PlainType::String, PlainType::Number] {
            let mut seen = std::collections::HashSet::new();
            for group in &groups {
                let text = object_id(&group[0], plain);
                assert!(group.iter().all(|id| object_id(id, plain) == text), "{group:?}");
                assert!(seen.insert(text), "{group:?} with plain {plain:?}");
            }
        }
    }
}
