//! Queries in settings, from Extended JSON to BSON.

use bson::{Bson, Document};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Map, Value, json};

use super::parse_date;

/// A query document, as serde reads it.
struct Query(Document);

impl<'de> Deserialize<'de> for Query {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut query = Value::Object(Map::deserialize(input)?);
        respell_dates(&mut query).map_err(D::Error::custom)?;
        // The parser's own message may quote a value from the query.
        match Bson::try_from(query) {
            Ok(Bson::Document(document)) => Ok(Self(document)),
            _ => Err(D::Error::custom("not valid Extended JSON; check values such as $oid, $date and $numberLong")),
        }
    }
}

/// Lets `$date` take every spelling that `start_date` does, and epoch milliseconds.
fn respell_dates(value: &mut Value) -> anyhow::Result<()> {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(respell_dates),
        Value::Object(fields) => fields.iter_mut().try_for_each(|(name, field)| {
            let millis = match (name.as_str(), &*field) {
                ("$date", Value::String(text)) => parse_date(text)
                    .map_err(|error| anyhow::anyhow!("a $date is {error}"))?
                    .timestamp_millis()
                    .to_string(),
                ("$date", Value::Number(millis)) => millis.to_string(),
                _ => return respell_dates(field),
            };
            *field = json!({ "$numberLong": millis });
            Ok(())
        }),
        _ => Ok(()),
    }
}

pub(super) fn document<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Document>, D::Error> {
    Ok(Some(Query::deserialize(input)?.0))
}

pub(super) fn stages<'de, D: Deserializer<'de>, T: From<Vec<Document>>>(input: D) -> Result<T, D::Error> {
    Ok(Vec::<Query>::deserialize(input)?.into_iter().map(|stage| stage.0).collect::<Vec<_>>().into())
}
