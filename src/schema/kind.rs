//! What a column holds and is called: its kind, the envelope around every document, and names that cannot clash.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use crate::config::{DatetimeConversion, Settings};
use crate::raw::{self, Type, Value};

/// The most columns that are inferred for one stream.
pub const MAX_COLUMNS: usize = 1000;

/// The column for values that fit no other.
pub const RESCUED: &str = "_rescued";

/// Epoch milliseconds of the years 1 to 9999, which are all that RFC 3339 and Python can write.
pub const WRITABLE_DATES: RangeInclusive<i64> = -62_135_596_800_000..=253_402_300_799_999;

/// PostgreSQL refuses longer column names.
const MAX_NAME_BYTES: usize = 63;

/// The type of a column. State stores these names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    String,
    Decimal,
    Integer,
    Number,
    Boolean,
    DateTime,
    Date,
    Object,
    Array,
    /// An object or array inside a string, as flattening leaves them.
    JsonText,
    Any,
}

impl Kind {
    /// The kind that values of a BSON type are written as; none for null.
    #[inline]
    pub fn of_type(kind: Type, dates: DatetimeConversion) -> Option<Self> {
        Some(match kind {
            Type::Null | Type::Undefined => return None,
            Type::String
            | Type::Symbol
            | Type::JavaScriptCode
            | Type::ObjectId
            | Type::Binary
            | Type::RegularExpression => Self::String,
            Type::Int32 | Type::Int64 => Self::Integer,
            Type::Double => Self::Number,
            Type::Boolean => Self::Boolean,
            Type::DateTime if dates == DatetimeConversion::DatetimeMs => Self::Integer,
            Type::DateTime | Type::Timestamp => Self::DateTime,
            Type::Decimal128 => Self::Decimal,
            Type::EmbeddedDocument => Self::Object,
            Type::Array => Self::Array,
            Type::MinKey | Type::MaxKey | Type::DbPointer | Type::JavaScriptCodeWithScope => Self::Any,
        })
    }

    /// As [`Self::of_type`], but knows that `datetime_auto` writes a far date as an integer.
    #[inline]
    pub fn of(value: Value<'_>, dates: DatetimeConversion) -> Option<Self> {
        if value.kind == Type::DateTime
            && dates == DatetimeConversion::DatetimeAuto
            && !WRITABLE_DATES.contains(&value.integer())
        {
            return Some(Self::Integer);
        }
        Self::of_type(value.kind, dates)
    }

    /// The kinds that a catalog property's `x-bson-types` counts; none if the property was declared by hand.
    pub fn sampled(property: &Json, dates: DatetimeConversion) -> Option<KindCounts> {
        let mut counts = KindCounts::default();
        for (name, count) in property.get(super::describe::BSON_TYPES)?.as_object()? {
            if let Some(kind) = raw::type_named(name).and_then(|kind| Self::of_type(kind, dates)) {
                counts.add(kind, count.as_u64().unwrap_or(0));
            }
        }
        Some(counts)
    }

    /// The kind that a hand-written property declares. Anything but one plain type takes any value.
    pub fn declared(property: &Json) -> Self {
        let types = match &property["type"] {
            Json::Array(types) => types.as_slice(),
            single => std::slice::from_ref(single),
        };
        let types: Vec<&str> = types.iter().filter_map(Json::as_str).filter(|name| *name != "null").collect();
        match (types.as_slice(), property["format"].as_str()) {
            (["string"], Some("date-time")) => Self::DateTime,
            (["string"], _) => Self::String,
            (["integer"], _) => Self::Integer,
            (["number"], _) => Self::Number,
            (["boolean"], _) => Self::Boolean,
            (["object"], _) => Self::Object,
            (["array"], _) => Self::Array,
            _ => Self::Any,
        }
    }

    /// The nullable JSON Schema of a column of this kind.
    pub fn json_schema(self) -> Json {
        let formatted = |format: &str| json!({"type": ["string", "null"], "format": format});
        match self {
            Self::String | Self::JsonText => json!({"type": ["string", "null"]}),
            Self::Decimal => formatted("singer.decimal"),
            Self::DateTime => formatted("date-time"),
            Self::Date => formatted("date"),
            Self::Integer => json!({"type": ["integer", "null"]}),
            Self::Number => json!({"type": ["number", "null"]}),
            Self::Boolean => json!({"type": ["boolean", "null"]}),
            Self::Object => json!({"type": ["object", "null"], "additionalProperties": true}),
            Self::Array => json!({"type": ["array", "null"]}),
            Self::Any => json!({"type": ["object", "array", "string", "number", "boolean", "null"]}),
        }
    }

    /// One kind for each Arrow type: kinds that are stored alike cannot conflict in a file.
    #[inline]
    pub fn stored(self) -> Self {
        match self {
            Self::Decimal | Self::Date | Self::JsonText => Self::String,
            Self::Object | Self::Array => Self::Any,
            other => other,
        }
    }
}

/// How often each kind was seen in one field.
#[derive(Debug, Clone, Default)]
pub struct KindCounts(Vec<(Kind, u64)>);

impl KindCounts {
    pub fn add(&mut self, kind: Kind, count: u64) {
        match self.0.iter_mut().find(|(seen, _)| *seen == kind) {
            Some((_, total)) => *total = total.saturating_add(count),
            None => self.0.push((kind, count)),
        }
    }

    /// The kind of an inferred column: the most common one, where integers with doubles count as numbers.
    pub fn most_common(&self) -> Option<Kind> {
        let has_doubles = self.0.iter().any(|(kind, _)| *kind == Kind::Number);
        let mut merged = Self::default();
        for &(kind, count) in &self.0 {
            merged.add(if has_doubles && kind == Kind::Integer { Kind::Number } else { kind }, count);
        }
        // Ties go by the order of the kinds, so that the order of the sample does not matter.
        merged.0.into_iter().max_by_key(|&(kind, count)| (count, std::cmp::Reverse(kind as u8))).map(|(kind, _)| kind)
    }

    /// The stored kind that holds every value seen.
    pub fn widest(&self) -> Option<Kind> {
        self.0.iter().map(|(kind, _)| kind.stored()).reduce(|one, other| if one == other { one } else { Kind::Any })
    }
}

/// A property that the tap puts around the document.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Envelope {
    ReplicationKey,
    ObjectId,
    Document,
    DocumentBefore,
    OperationType,
    ClusterTime,
    Namespace,
    ExtractedAt,
    BatchedAt,
    DeletedAt,
}

impl Envelope {
    /// In the order of a record.
    pub const ALL: [Self; 10] = [
        Self::ReplicationKey,
        Self::ObjectId,
        Self::Document,
        Self::DocumentBefore,
        Self::OperationType,
        Self::ClusterTime,
        Self::Namespace,
        Self::ExtractedAt,
        Self::BatchedAt,
        Self::DeletedAt,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::ReplicationKey => "replication_key",
            Self::ObjectId => "object_id",
            Self::Document => "document",
            Self::DocumentBefore => "document_before",
            Self::OperationType => "operation_type",
            Self::ClusterTime => "cluster_time",
            Self::Namespace => "namespace",
            Self::ExtractedAt => "_sdc_extracted_at",
            Self::BatchedAt => "_sdc_batched_at",
            Self::DeletedAt => "_sdc_deleted_at",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|property| property.name() == name)
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::ReplicationKey | Self::ObjectId | Self::OperationType => Kind::String,
            Self::Document | Self::DocumentBefore | Self::Namespace => Kind::Object,
            Self::ClusterTime | Self::ExtractedAt | Self::BatchedAt | Self::DeletedAt => Kind::DateTime,
        }
    }

    pub fn json_schema(self) -> Json {
        let text = Kind::String.json_schema();
        match self {
            Self::Namespace => json!({
                "type": ["object", "null"],
                "additionalProperties": false,
                "properties": {"database": text, "collection": text},
            }),
            other => other.kind().json_schema(),
        }
    }

    /// Whether the records of a stream have this property.
    pub fn is_written(self, settings: &Settings, log_based: bool) -> bool {
        match self {
            Self::DocumentBefore => {
                log_based && settings.change_stream_images == crate::config::ChangeStreamImages::PreAndPost
            }
            Self::ExtractedAt | Self::BatchedAt => settings.add_record_metadata,
            Self::DeletedAt => log_based,
            _ => true,
        }
    }

    /// The properties that a catalog lists, with `document` as an open object. Those of LOG_BASED alone are added to
    /// the SCHEMA message when a stream is synced that way.
    pub fn catalog_properties(settings: &Settings) -> Map<String, Json> {
        let written = Self::ALL.into_iter().filter(|property| property.is_written(settings, false));
        written.map(|property| (property.name().to_owned(), property.json_schema())).collect()
    }
}

/// Hands out column names that differ from the envelope's, and from each other, once case is folded.
#[derive(Debug, Clone)]
pub struct ColumnNames(foldhash::HashSet<String>);

impl Default for ColumnNames {
    fn default() -> Self {
        Self(Envelope::ALL.map(Envelope::name).into_iter().chain([RESCUED]).map(str::to_owned).collect())
    }
}

impl ColumnNames {
    /// Marks a name as taken, and tells whether it was free.
    pub fn reserve(&mut self, name: &str) -> bool {
        self.0.insert(name.to_lowercase())
    }

    /// The column of a top-level field: its own name if that is free, else the name with a digest of it.
    pub fn assign(&mut self, field: &str) -> String {
        self.assign_within(field, field, MAX_NAME_BYTES)
    }

    /// As [`Self::assign`], for a `wanted` name that stands for the field at `path`.
    pub fn assign_within(&mut self, wanted: &str, path: &str, max_bytes: usize) -> String {
        // Targets own the names that start with `_sdc_`.
        let reserved = wanted.to_lowercase().starts_with("_sdc_");
        if !wanted.is_empty() && !reserved && wanted.len() <= max_bytes && self.reserve(wanted) {
            return wanted.to_owned();
        }
        let stem = if reserved { &wanted[1..] } else { wanted };
        let stem = &stem[..stem.floor_char_boundary(max_bytes.saturating_sub(7))];
        let mut digest = xxhash_rust::xxh3::xxh3_64(path.as_bytes());
        loop {
            let name = format!("{stem}_{:06x}", digest & 0xff_ffff);
            if self.reserve(&name) {
                return name;
            }
            digest = digest.wrapping_add(1);
        }
    }
}

/// Whether a double holds this integer without rounding.
#[inline]
pub fn is_exact_double(integer: i64) -> bool {
    integer as f64 as i128 == i128::from(integer)
}
