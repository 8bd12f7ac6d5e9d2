//! Telling keys that are data (ids, dates, addresses) from keys that name fields.

/// Whether a key looks like a value rather than a name that a programmer chose.
pub fn looks_like_data(key: &str) -> bool {
    is_numeric(key) || is_hex_id(key) || is_email(key) || key.contains("://")
}

/// Numbers, dates, times, weeks, quarters, versions and IPv4 addresses.
fn is_numeric(key: &str) -> bool {
    let key = key.strip_prefix(['-', '+']).unwrap_or(key);
    key.starts_with(|first: char| first.is_ascii_digit())
        && key.bytes().all(|byte| byte.is_ascii_digit() || b"-+_.,:/ TZWQ".contains(&byte))
}

/// ObjectIds, UUIDs and hashes, also behind a label such as `user_`.
fn is_hex_id(key: &str) -> bool {
    let id = key.rsplit(['_', ':']).next().unwrap_or(key);
    id.len() >= 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

fn is_email(key: &str) -> bool {
    // `@type` and `price@odata.type` are annotations in JSON-LD and OData.
    key.split_once('@').is_some_and(|(user, host)| !user.is_empty() && !host.is_empty() && !host.starts_with("odata"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_dates_and_addresses_are_data() {
        let ids = ["650000000000000000000001", "user_65ab00000000000000000001", "f81d4fae-7dec-11d0-a765-00a0c91e6bf6"];
        let others = ["42", "-1", "2024-01-02", "2024-01-02T03:04:05Z", "2024-W07", "ann@example.com", "https://a/b"];
        for key in ids.iter().chain(&others) {
            assert!(looks_like_data(key), "{key}");
        }
    }

    #[test]
    fn ordinary_names_are_not() {
        for key in ["", "_id", "address1", "2fa", "3d_model", "facade", "@type", "a@odata.type", "en-US", "$ref"] {
            assert!(!looks_like_data(key), "{key}");
        }
    }
}
