//! The connection options that pymongo knows, and what becomes of each one here.

use mongodb::options::{AuthMechanism, Compressor};

/// What to do with an option.
#[derive(Clone, Copy)]
pub enum Rule {
    /// Keep it, in the spelling that the driver demands. `None` means that the value is not valid.
    Keep(fn(&str) -> Option<String>),
    /// Drop it silently: it cannot matter to a program that only reads.
    Irrelevant,
    /// Drop it with a warning that ends in this advice.
    Unsupported(&'static str),
}

use Rule::{Irrelevant, Keep, Unsupported};

const USE_READ_TIMEOUT: Rule = Unsupported("set read_timeout_seconds instead");

pub const OPTIONS: &[(&str, Rule)] = &[
    ("appName", Keep(text)),
    ("authMechanism", Keep(mechanism)),
    ("authMechanismProperties", Keep(text)),
    ("authSource", Keep(text)),
    ("compressors", Keep(compressors)),
    ("connectTimeoutMS", Keep(number::<0>)),
    ("directConnection", Keep(boolean)),
    ("enableOverloadRetargeting", Keep(boolean)),
    ("heartbeatFrequencyMS", Keep(number::<500>)),
    ("loadBalanced", Keep(boolean)),
    ("localThresholdMS", Keep(number::<0>)),
    ("maxAdaptiveRetries", Keep(number::<0>)),
    ("maxConnecting", Keep(number::<1>)),
    ("maxIdleTimeMS", Keep(number::<0>)),
    ("maxPoolSize", Keep(pool_size)),
    ("maxStalenessSeconds", Keep(staleness)),
    ("minPoolSize", Keep(number::<0>)),
    ("proxyHost", Keep(text)),
    ("proxyPassword", Keep(text)),
    ("proxyPort", Keep(number::<1>)),
    ("proxyUsername", Keep(text)),
    ("readConcernLevel", Keep(text)),
    ("readPreference", Keep(read_preference)),
    ("readPreferenceTags", Keep(tags)),
    ("replicaSet", Keep(text)),
    ("serverMonitoringMode", Keep(monitoring_mode)),
    ("serverSelectionTimeoutMS", Keep(number::<0>)),
    ("srvMaxHosts", Keep(number::<0>)),
    ("srvServiceName", Keep(text)),
    ("ssl", Keep(boolean)),
    ("tls", Keep(boolean)),
    ("tlsAllowInvalidCertificates", Keep(boolean)),
    ("tlsAllowInvalidHostnames", Keep(boolean)),
    ("tlsCAFile", Keep(text)),
    ("tlsCertificateKeyFile", Keep(text)),
    ("tlsCertificateKeyFilePassword", Keep(text)),
    ("tlsInsecure", Keep(boolean)),
    ("zlibCompressionLevel", Keep(zlib_level)),
    ("connect", Irrelevant),
    ("fsync", Irrelevant),
    ("journal", Irrelevant),
    ("retryWrites", Irrelevant),
    ("tlsDisableOCSPEndpointCheck", Irrelevant),
    ("w", Irrelevant),
    ("waitQueueMultiple", Irrelevant),
    ("wTimeoutMS", Irrelevant),
    ("retryReads", Unsupported("set max_retries instead")),
    ("socketTimeoutMS", USE_READ_TIMEOUT),
    ("timeoutMS", USE_READ_TIMEOUT),
    ("waitQueueTimeoutMS", USE_READ_TIMEOUT),
    ("datetime_conversion", Unsupported("use the setting of that name")),
    ("tz_aware", Unsupported("datetime_format decides whether dates have an offset")),
    ("unicode_decode_error_handler", Unsupported("set sanitize_text instead")),
    ("uuidRepresentation", Unsupported("binary subtype 4 is always a dashed UUID, and subtype 3 is base64")),
    ("srvAllowedHostsSuffix", Unsupported("SRV records must stay within the domain of the host")),
    ("tlsCRLFile", Unsupported("revocation lists are not checked")),
    ("ssl_ca_certs", Unsupported("set tls_ca instead")),
    ("ssl_cert_reqs", Unsupported("set tls_ca to the server's authority instead")),
    ("ssl_certfile", Unsupported("set tls_client_cert instead")),
    ("ssl_keyfile", Unsupported("put the key in tls_client_cert instead")),
    ("ssl_match_hostname", Unsupported("set tls_skip_hostname_verification instead")),
    ("ssl_pem_passphrase", Unsupported("set tls_client_key_password instead")),
];

/// The option's usual spelling and its rule.
pub fn find(key: &str) -> Option<(&'static str, Rule)> {
    OPTIONS.iter().copied().find(|(name, _)| name.eq_ignore_ascii_case(key.trim()))
}

/// The option that `key` is probably a misspelling of.
pub fn nearest(key: &str) -> Option<&'static str> {
    let key = key.to_lowercase();
    OPTIONS
        .iter()
        .map(|(name, _)| *name)
        .filter(|name| name.len() > 4 && name.len().abs_diff(key.len()) <= 2)
        .find(|name| strsim::damerau_levenshtein(&name.to_lowercase(), &key) <= 2)
}

fn text(value: &str) -> Option<String> {
    (!value.is_empty()).then(|| value.to_owned())
}

fn one_of(value: &str, choices: &[&str]) -> Option<String> {
    choices.iter().find(|choice| choice.eq_ignore_ascii_case(value.trim())).map(|choice| (*choice).to_owned())
}

fn boolean(value: &str) -> Option<String> {
    one_of(value, &["true", "false"])
}

fn read_preference(value: &str) -> Option<String> {
    one_of(value, &["primary", "primaryPreferred", "secondary", "secondaryPreferred", "nearest"])
}

fn monitoring_mode(value: &str) -> Option<String> {
    one_of(value, &["auto", "poll", "stream"])
}

/// pymongo takes fractions of a millisecond; the driver does not.
fn number<const LEAST: u32>(value: &str) -> Option<String> {
    let number: f64 = value.trim().parse().ok()?;
    (number >= f64::from(LEAST)).then(|| (number.ceil() as u32).to_string())
}

/// Zero means no limit to pymongo, and is an error to the driver.
fn pool_size(value: &str) -> Option<String> {
    number::<0>(value).map(|size| if size == "0" { i32::MAX.to_string() } else { size })
}

fn staleness(value: &str) -> Option<String> {
    one_of(value, &["-1"]).or_else(|| number::<1>(value))
}

fn zlib_level(value: &str) -> Option<String> {
    value.trim().parse::<i32>().ok().filter(|level| (-1..=9).contains(level)).map(|level| level.to_string())
}

/// An empty tag set matches any member.
fn tags(value: &str) -> Option<String> {
    (value.is_empty() || value.split(',').all(|tag| tag.contains(':'))).then(|| value.to_owned())
}

fn compressors(value: &str) -> Option<String> {
    let known: Vec<_> = value.split(',').map(str::trim).filter(|name| name.parse::<Compressor>().is_ok()).collect();
    text(&known.join(","))
}

/// Mechanisms that this build lacks are kept, so that the driver refuses them by name.
fn mechanism(value: &str) -> Option<String> {
    let name = value.trim().to_uppercase();
    (name.parse::<AuthMechanism>().is_ok() || ["GSSAPI", "MONGODB-AWS"].contains(&name.as_str())).then_some(name)
}
