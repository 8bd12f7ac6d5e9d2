//! Turns a fuzzer's bytes into settings and BSON. Bytes taken as they are would rarely get a length right.

use tap_mongodb::config::DatetimeConversion::{Datetime, DatetimeAuto, DatetimeClamp, DatetimeMs};
use tap_mongodb::encode::Form;
use tap_mongodb::raw::{self, OwnedValue, Type, Value};

/// Within what `serde_json` reads back, although Extended JSON adds levels.
const MAX_DEPTH: usize = 40;

/// Reads zeros once it is used up.
pub struct Input<'a>(pub &'a [u8]);

impl Input<'_> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn form(&mut self) -> Form {
        let bits = self.byte();
        Form {
            dates: [Datetime, DatetimeClamp, DatetimeAuto, DatetimeMs][usize::from(bits & 3)],
            naive: bits & 4 != 0,
            extended: bits & 8 != 0,
            sanitize: bits & 16 != 0,
        }
    }

    /// A well-formed document. Its text need not be UTF-8, nor its keys distinct.
    pub fn document(&mut self) -> OwnedValue {
        self.container(Type::EmbeddedDocument, 0)
    }

    /// The rest, unchecked, as the elements of a document.
    pub fn damaged_document(&mut self) -> OwnedValue {
        let mut bytes = Vec::new();
        raw::write_document(&mut bytes, |out| out.extend_from_slice(std::mem::take(&mut self.0)));
        OwnedValue::new(Type::EmbeddedDocument, bytes)
    }

    fn take(&mut self, count: usize) -> Vec<u8> {
        (0..count).map(|_| self.byte()).collect()
    }

    fn text(&mut self) -> Vec<u8> {
        let length = usize::from(self.byte()).min(self.0.len());
        self.take(length)
    }

    fn name(&mut self) -> Vec<u8> {
        self.text().into_iter().filter(|byte| *byte != 0).collect()
    }

    /// Text as BSON stores it, with its length and a NUL.
    fn stored_text(&mut self) -> Vec<u8> {
        let text = self.text();
        [&(text.len() as u32 + 1).to_le_bytes()[..], &text, &[0]].concat()
    }

    /// It ends at a byte that is not a type.
    fn container(&mut self, kind: Type, depth: usize) -> OwnedValue {
        let mut bytes = Vec::new();
        raw::write_document(&mut bytes, |out| {
            while let Some(kind) = Type::from(self.byte()).filter(|_| depth < MAX_DEPTH) {
                let key = self.name();
                raw::append(out, key, Value { kind, bytes: &self.content(kind, depth + 1) });
            }
        });
        OwnedValue { kind, bytes }
    }

    fn content(&mut self, kind: Type, depth: usize) -> Vec<u8> {
        match kind {
            Type::Null | Type::Undefined | Type::MinKey | Type::MaxKey => Vec::new(),
            Type::Boolean => vec![self.byte() & 1],
            Type::Int32 => self.take(4),
            Type::Double | Type::Int64 | Type::DateTime | Type::Timestamp => self.take(8),
            Type::ObjectId => self.take(12),
            Type::Decimal128 => self.take(16),
            Type::String | Type::Symbol | Type::JavaScriptCode => self.text(),
            Type::Binary => [self.take(1), self.text()].concat(),
            Type::RegularExpression => [self.name(), vec![0], self.name(), vec![0]].concat(),
            Type::DbPointer => [self.stored_text(), self.take(12)].concat(),
            Type::EmbeddedDocument | Type::Array => self.container(kind, depth).bytes,
            Type::JavaScriptCodeWithScope => {
                let body = [self.stored_text(), self.container(kind, depth).bytes].concat();
                [&(body.len() as u32 + 4).to_le_bytes()[..], &body].concat()
            }
        }
    }
}

/// Whether the settings leave no well-formed value without a form.
pub fn writes_everything(form: Form) -> bool {
    form.sanitize && form.dates != Datetime
}
