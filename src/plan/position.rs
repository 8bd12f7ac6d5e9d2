//! Where a change stream stands: everything up to here has been delivered.

use anyhow::{Context, Result, ensure};
use bson::{Bson, Document, Timestamp, doc};

use super::key::{parse_timestamp, timestamp_text};
use crate::encode::{Encoder, Form};
use crate::raw::{Type, Value};
use crate::singer::state::Bookmark;

/// A token starts with a marker byte, seconds and an increment.
const TIME_DIGITS: usize = 18;

/// What follows the time in a MongoDB token that marks a moment and no event.
const MOMENT_SUFFIX: &str = "2B0229296E04";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Position {
    /// A token's `_data` if that is all it has and is text; else the whole token as Extended JSON.
    Token(String),
    /// On a server that has given no token yet. Events at this very time are read again.
    Time(Timestamp),
}

impl Position {
    /// Just after a cluster time of MongoDB, as the token that the server itself would give.
    pub fn after(time: Timestamp) -> Self {
        let Timestamp { time, increment } = successor(time);
        Self::Token(format!("82{time:08X}{increment:08X}{MOMENT_SUFFIX}"))
    }

    pub fn read(bookmark: &Bookmark) -> Result<Option<Self>> {
        let token = bookmark.replication_key_value.trim();
        if token.is_empty() {
            return Ok(Some(&bookmark.cluster_time)
                .filter(|time| !time.is_empty())
                .map(|time| parse_timestamp(time))
                .transpose()?
                .map(Self::Time));
        }
        let is_hex = token.len() >= TIME_DIGITS
            && token.len().is_multiple_of(2)
            && token.bytes().all(|byte| byte.is_ascii_hexdigit());
        // The server never sees a MongoDB token again, so a cut one has to show here: each ends in this byte.
        let is_cut = token.starts_with("82") && !token.ends_with("04");
        ensure!(
            (is_hex && !is_cut) || token.starts_with('{'),
            "`replication_key_value` is not a change stream's resume token"
        );
        let position = Self::Token(if token.starts_with("82") { token.to_ascii_uppercase() } else { token.to_owned() });
        position.resume_option()?;
        Ok(Some(position))
    }

    pub fn write(&self, bookmark: &mut Bookmark) {
        (bookmark.replication_key_value, bookmark.cluster_time) = match self {
            Self::Token(token) => (token.clone(), String::new()),
            Self::Time(time) => (String::new(), timestamp_text(*time)),
        };
    }

    /// The time that it stands at, if its token shows one. MongoDB's start with `82`, DocumentDB's with `01`.
    pub fn time(&self) -> Option<Timestamp> {
        match self {
            Self::Time(time) => Some(*time),
            Self::Token(token) => {
                let bits =
                    u64::from_str_radix(token.strip_prefix("82").or(token.strip_prefix("01"))?.get(..16)?, 16).ok()?;
                Some(Timestamp { time: (bits >> 32) as u32, increment: bits as u32 })
            }
        }
    }

    /// Whether it marks only a time. An event's token, which is longer, may have more events of its time after it.
    pub fn is_moment(&self) -> bool {
        matches!(self, Self::Token(token) if token.len() <= TIME_DIGITS + MOMENT_SUFFIX.len())
    }

    /// Whether it is a MongoDB token, which sorts as text in the order of the stream.
    pub fn is_sortable(&self) -> bool {
        matches!(self, Self::Token(token) if token.starts_with("82") && token.len() >= 22)
    }

    /// Whether a MongoDB token lies at or before this position. Tokens of one time compare only within one version.
    pub fn covers(&self, token: &str) -> bool {
        let Self::Token(own) = self else { return false };
        own.get(..18) > token.get(..18) || (own.get(..22) == token.get(..22) && own.as_str() >= token)
    }

    /// The `$changeStream` option that goes on from here.
    pub fn resume_option(&self) -> Result<Document> {
        Ok(match self {
            Self::Time(time) => doc! {"startAtOperationTime": time},
            Self::Token(token) if token.starts_with('{') => {
                let json: serde_json::Value = serde_json::from_str(token).context("the resume token is not JSON")?;
                doc! {"resumeAfter": Bson::try_from(json)?}
            }
            Self::Token(token) => doc! {"resumeAfter": {"_data": token}},
        })
    }
}

/// The text of a token that the server sent.
pub fn token_text(token: Value<'_>) -> Result<String> {
    let mut fields = token.elements();
    if let (Some(Ok((b"_data", data))), None | Some(Ok((b"_typeBits", _)))) = (fields.next(), fields.next())
        && data.kind == Type::String
    {
        return Ok(str::from_utf8(data.bytes)?.to_owned());
    }
    let mut text = Vec::new();
    Encoder::new(Form::CANONICAL).json(token, &mut text)?;
    Ok(String::from_utf8(text)?)
}

pub fn successor(time: Timestamp) -> Timestamp {
    Timestamp { increment: time.increment.saturating_add(1), ..time }
}
