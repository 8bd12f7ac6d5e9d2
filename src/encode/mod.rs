//! Raw BSON to JSON bytes or Arrow arrays. Pure functions, with one definition of each value's text.

pub mod arrow;
pub mod decimal;
mod extended;
pub mod identity;
pub mod json;
pub mod lines;
pub mod text;

use std::fmt;

use crate::config::{DatetimeConversion, DatetimeFormat, Settings, ValueFormat};
use crate::raw::Malformed;

/// The settings that decide how values are written.
#[derive(Debug, Clone, Copy)]
pub struct Form {
    pub dates: DatetimeConversion,
    pub naive: bool,
    pub extended: bool,
    pub sanitize: bool,
}

impl Form {
    /// For keys and bookmarks, which no setting may change.
    pub const CANONICAL: Self =
        Self { dates: DatetimeConversion::Datetime, naive: false, extended: true, sanitize: false };

    pub fn new(settings: &Settings) -> Self {
        Self {
            dates: settings.datetime_conversion,
            naive: settings.datetime_format == DatetimeFormat::Naive,
            extended: settings.value_format == ValueFormat::Extended,
            sanitize: settings.sanitize_text,
        }
    }

    /// The form of the envelope, which the settings for documents leave alone.
    pub fn of_envelope(self) -> Self {
        Self { dates: DatetimeConversion::Datetime, extended: false, ..self }
    }
}

/// Values that were changed on their way out.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    pub non_finite: u64,
    pub sanitized: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.non_finite += other.non_finite;
        self.sanitized += other.sanitized;
    }
}

/// Writes values in one form. It keeps what it learns, so use one for many values.
pub struct Encoder {
    pub form: Form,
    pub tally: Tally,
    duplicates: json::DuplicateKeys,
    scratch: Vec<u8>,
}

impl Encoder {
    pub fn new(form: Form) -> Self {
        Self { form, tally: Tally::default(), duplicates: Default::default(), scratch: Vec::new() }
    }
}

/// A value that has no form under the current settings. It is boxed to keep results small on the hot path.
#[derive(Debug)]
pub struct Unwritable(Box<(Cause, Vec<String>)>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    InvalidText,
    FarDate,
    InexactNumber,
    Malformed,
}

impl Unwritable {
    /// Adds the name of the field that holds the value, from the inside out.
    #[cold]
    pub fn within(mut self, key: &[u8]) -> Self {
        self.0.1.insert(0, String::from_utf8_lossy(key).into_owned());
        self
    }
}

impl From<Cause> for Unwritable {
    #[cold]
    fn from(cause: Cause) -> Self {
        Self(Box::new((cause, Vec::new())))
    }
}

impl From<Malformed> for Unwritable {
    #[cold]
    fn from(_: Malformed) -> Self {
        Cause::Malformed.into()
    }
}

impl fmt::Display for Unwritable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cause, path) = &*self.0;
        write!(f, "field `{}` ", path.join("."))?;
        match cause {
            Cause::InvalidText => f.write_str("is not valid UTF-8; set `sanitize_text` to replace the bad bytes"),
            Cause::FarDate => f.write_str(
                "is a date outside the years 1 to 9999; set `datetime_conversion` to `datetime_clamp` or `datetime_auto`",
            ),
            Cause::InexactNumber => f.write_str("is an integer that a `number` column would round; declare it `integer`"),
            Cause::Malformed => write!(f, "cannot be read: {Malformed}"),
        }
    }
}

impl std::error::Error for Unwritable {}

pub type Written<T = ()> = Result<T, Unwritable>;
