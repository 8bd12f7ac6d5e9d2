//! Dates as people and their tools write them.

use anyhow::{Context, Result};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use serde::{Deserialize, Deserializer, de::Error};

/// Calendar, ordinal and week dates, extended and basic. All put the year first, so none is ambiguous.
const DATES: [&str; 6] = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%G-W%V-%u", "%GW%V%u", "%Y%m%d"];
const TIMES: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%H%M%S%.f", "%H%M"];

/// Reads any ISO 8601 spelling of a date or an instant. No zone means UTC.
pub fn parse_date(text: &str) -> Result<DateTime<Utc>> {
    instant(&text.trim().to_ascii_uppercase().replace(',', "."))
        .context("not a date with the year first; write it as 2024-01-31 or 2024-01-31T08:30:00Z")
}

fn instant(text: &str) -> Option<DateTime<Utc>> {
    let text = text.strip_suffix("UTC").or_else(|| text.strip_suffix("GMT")).unwrap_or(text).trim_end();
    let Some((day, clock)) = text.split_once(['T', ' ']) else {
        return Some(date(text.trim_end_matches('Z'))?.and_time(NaiveTime::MIN).and_utc());
    };
    let (clock, zone) = clock.split_at(clock.find(['Z', '+', '-']).unwrap_or(clock.len()));
    let local = NaiveDateTime::new(date(day)?, time(clock.trim())?);
    let zone = DateTime::parse_from_str(&format!("0 {}", if zone.is_empty() { "Z" } else { zone }), "%s %#z").ok()?;
    Some(local.and_local_timezone(*zone.offset()).single()?.to_utc())
}

fn date(text: &str) -> Option<NaiveDate> {
    // chrono would read "01/02/03" as the year 1.
    if !text.get(..4)?.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let parse = |text: &str, format| NaiveDate::parse_from_str(text, format).ok();
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    match (text.len(), digits) {
        (4, _) => parse(&format!("{text}-01-01"), DATES[0]),
        (7, 6) if !text.contains('W') => parse(&format!("{text}-01"), DATES[0]),
        (7, 7) => parse(text, "%Y%j"),
        (8, 7) if text.matches('-').count() == 1 => parse(text, "%Y-%j"),
        (..8, _) => None,
        _ => DATES.iter().find_map(|format| parse(text, format)),
    }
}

fn time(text: &str) -> Option<NaiveTime> {
    if text.len() == 2 {
        return NaiveTime::from_hms_opt(text.parse().ok()?, 0, 0);
    }
    TIMES.iter().find_map(|format| NaiveTime::parse_from_str(text, format).ok())
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Option<DateTime<Utc>>, D::Error> {
    parse_date(&String::deserialize(input)?).map(Some).map_err(D::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::parse_date;

    fn assert_all_are(expected: &str, spellings: &[&str]) {
        for text in spellings {
            assert_eq!(parse_date(text).expect(text).to_rfc3339(), expected, "{text}");
        }
    }

    #[test]
    fn every_spelling_of_an_instant_reads_the_same() {
        assert_all_are(
            "2024-02-01T08:00:00+00:00",
            &[
                "2024-02-01T08:00:00Z",
                "2024-02-01t08:00:00z",
                "2024-02-01T08:00:00",
                " 2024-02-01 08:00:00 UTC ",
                "2024-02-01 08:00",
                "2024-02-01T08",
                "2024-02-01T08:00:00.000000+00:00",
                "2024-02-01T08:00:00,000Z",
                "2024-02-01T13:30:00+05:30",
                "2024-02-01 03:00:00 -0500",
                "2024-02-01T09:00+01",
                "20240201T080000Z",
                "20240201T0800",
                "2024/02/01 8:00:00",
            ],
        );
    }

    #[test]
    fn a_day_starts_at_midnight_utc() {
        let days = ["2024-02-01", "2024-2-1", "20240201", "2024/02/01", "2024-02", "2024-032", "2024032", "2024-W05-4"];
        assert_all_are("2024-02-01T00:00:00+00:00", &days);
    }

    #[test]
    fn ambiguous_and_impossible_dates_are_refused() {
        for text in
            ["01/02/2024", "01/02/03", "1.2.2024", "2024-02-30", "202402", "1706774400", "yesterday", "", "20é4"]
        {
            assert!(parse_date(text).is_err(), "{text}");
        }
    }
}
