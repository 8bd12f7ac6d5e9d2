//! Reads a connection string as leniently as pymongo does, and rewrites it for the stricter driver. No I/O.
//!
//! A badly escaped password can end up in any part of the string, so no message repeats a part of it.

use anyhow::{Result, anyhow, bail, ensure};
use mongodb::options::ConnectionString;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::diagnosis::driver_message;
use super::options::{self, Rule};

const MAX_LENGTH: usize = 64 * 1024;
const ESCAPE_ADVICE: &str = "percent-encode the user name and password, or give them as username and password";

/// A connection string taken apart, with nothing escaped. It holds secrets, so it is not `Debug`.
#[derive(Default)]
pub struct Uri {
    srv: bool,
    hosts: String,
    database: String,
    options: Vec<(&'static str, String)>,
    pub username: Option<String>,
    pub password: Option<String>,
    /// One line for each option that was dropped.
    pub warnings: Vec<String>,
}

impl Uri {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(text.len() <= MAX_LENGTH, "the connection string is longer than 64 KiB");
        let (srv, rest) = split_scheme(text.trim())?;
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = location.split_once('/').unwrap_or((location, ""));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let pairs: Vec<_> = query
            .split(if query.contains('&') { '&' } else { ';' })
            .filter(|pair| !pair.trim().is_empty())
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
            .collect();

        // A raw `/` or `?` in a password cuts the string short, and the password's start would pass for a host.
        let starts_with_option = pairs.first().is_some_and(|(key, _)| options::find(key).is_some());
        if path.contains('@') || (query.contains('@') && !starts_with_option) {
            bail!("the connection string has an `@` after its host; {ESCAPE_ADVICE}");
        }
        ensure!(!hosts.is_empty(), "the connection string names no host");

        let (username, password) = match login.split_once(':') {
            Some((username, password)) => (username, Some(password)),
            None => (login, None),
        };
        let mut uri = Self {
            srv,
            hosts: hosts.split(',').map(str::trim).collect::<Vec<_>>().join(","),
            // pymongo allows `database.collection`.
            database: decode(path).split('.').next().unwrap_or_default().to_owned(),
            username: (!username.is_empty()).then(|| decode(username)),
            password: password.map(decode),
            ..Self::default()
        };
        for (index, (key, value)) in pairs.into_iter().enumerate() {
            // A session token holds literal plus signs.
            let is_token = key.eq_ignore_ascii_case("authMechanismProperties");
            let value = if is_token { decode(&value.replace('+', "%2B")) } else { decode(value) };
            uri.set(key, &value, &format!("option {} of the connection string", index + 1))?;
        }
        Ok(uri)
    }

    /// Sets an option over any earlier value, or drops it. A warning calls an unknown option `place`.
    pub fn set(&mut self, key: &str, value: &str, place: &str) -> Result<()> {
        let Some((name, rule)) = options::find(key) else {
            let hint = options::nearest(key).map(|name| format!("; did you mean {name}?")).unwrap_or_default();
            self.warnings.push(format!("Ignoring {place}, which is unknown{hint}"));
            return Ok(());
        };
        let name = if name == "ssl" { "tls" } else { name };
        match rule {
            Rule::Irrelevant => {}
            Rule::Unsupported(advice) => self.warnings.push(format!("Ignoring the connection option {name}: {advice}")),
            Rule::Keep(normalize) => match normalize(value) {
                Some(value) => {
                    // Tag sets are a list, in order of preference.
                    if name != "readPreferenceTags" {
                        self.take(name);
                    }
                    self.options.push((name, value));
                }
                // Ignoring it could send in the clear what was meant to be encrypted.
                None if name == "tls" => bail!("the connection option tls (or ssl) must be true or false"),
                None if name == "authMechanism" && value == "DEFAULT" => {}
                None => self.warnings.push(format!("Ignoring the connection option {name}: its value is not valid")),
            },
        }
        Ok(())
    }

    /// Removes an option, named in its usual spelling, and returns its last value.
    pub fn take(&mut self, name: &str) -> Option<String> {
        self.options.extract_if(.., |(key, _)| *key == name).last().map(|(_, value)| value)
    }

    pub fn is_srv(&self) -> bool {
        self.srv
    }

    pub fn for_driver(&self) -> Result<ConnectionString> {
        let mut text = String::from(if self.srv { "mongodb+srv://" } else { "mongodb://" });
        match (&self.username, &self.password) {
            (Some(username), Some(password)) => text += &format!("{}:{}@", encode(username), encode(password)),
            (Some(username), None) => text += &format!("{}@", encode(username)),
            (None, Some(_)) => bail!("there is a password but no user name; set username"),
            (None, None) => {}
        }
        let options: Vec<_> = self.options.iter().map(|(name, value)| format!("{name}={}", encode(value))).collect();
        text += &format!("{}/{}?{}", self.hosts, encode(&self.database), options.join("&"));
        ConnectionString::parse(text)
            .map_err(|error| anyhow!("the connection string is not valid: {}", driver_message(&error)))
    }
}

/// Whether the string asks for an SRV look-up, and what follows the scheme. pymongo also takes a bare `host:port`.
fn split_scheme(text: &str) -> Result<(bool, &str)> {
    match text.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("mongodb") => Ok((false, rest)),
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("mongodb+srv") => Ok((true, rest)),
        None if is_host_list(text) => Ok((false, text)),
        _ => bail!("the connection string must start with mongodb:// or mongodb+srv://"),
    }
}

pub fn is_host_list(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:,[]".contains(c))
}

/// As Python's `unquote_plus`.
fn decode(text: &str) -> String {
    percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned()
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn translate(text: &str) -> (ConnectionString, Vec<String>) {
        let uri = Uri::parse(text).unwrap();
        (uri.for_driver().unwrap(), uri.warnings)
    }

    /// Everything that a user would be shown about this string.
    fn messages(text: &str) -> String {
        let shown = Uri::parse(text).and_then(|uri| {
            let parsed = uri.for_driver()?;
            Ok(format!("{:?} {:?} {:?}", uri.warnings, parsed.host_info, parsed.default_database))
        });
        shown.unwrap_or_else(|error| format!("{error:#}"))
    }

    #[test]
    fn passwords_are_read_as_pymongo_reads_them() {
        let (parsed, _) = translate(" mongodb://a%40b:p+q#[%2B@localhost/shop.orders\r\n");
        let credential = parsed.credential.unwrap();
        assert_eq!(credential.username.as_deref(), Some("a@b"));
        assert_eq!(credential.password.as_deref(), Some("p q#[+"));
        assert_eq!(parsed.default_database.as_deref(), Some("shop"));
    }

    #[test]
    fn the_last_of_a_repeated_option_wins_but_tag_sets_add_up() {
        let (parsed, warnings) = translate(
            "mongodb://localhost?appname=a;APPNAME=b;connectTimeoutMS=1.5;readPreference=Nearest;\
             readPreferenceTags=dc:a;readPreferenceTags=",
        );
        assert_eq!(parsed.app_name.as_deref(), Some("b"));
        assert_eq!(parsed.connect_timeout, Some(Duration::from_millis(2)));
        assert_eq!(format!("{:?}", parsed.read_preference).matches(r#"[{"dc": "a"}, {}]"#).count(), 1);
        assert!(warnings.is_empty());
    }

    #[test]
    fn options_that_the_driver_refuses_are_dropped_with_a_warning() {
        let (_, warnings) =
            translate("mongodb://localhost/?socketTimeoutMS=5&replicaSett=x&maxPoolSize=many&w=majority&maxPoolSize=0");
        assert_eq!(
            warnings,
            [
                "Ignoring the connection option socketTimeoutMS: set read_timeout_seconds instead",
                "Ignoring option 2 of the connection string, which is unknown; did you mean replicaSet?",
                "Ignoring the connection option maxPoolSize: its value is not valid",
            ]
        );
    }

    #[test]
    fn the_strings_of_hosted_services_parse() {
        for text in [
            "mongodb+srv://u:p@cluster0.example.net/?retryWrites=true&w=majority&appName=Cluster0",
            "mongodb://u:a2V5==@example.net:10255/?ssl=true&replicaSet=globaldb&maxIdleTimeMS=120000&appName=@u@",
            "mongodb://example.net/?tls=true&replicaSet=rs0&readPreference=secondaryPreferred&retryWrites=false",
            "mongodb://[::1]:27017,localhost/?compressors=zstd,zlib,snappy&zlibCompressionLevel=-1",
            "localhost:27017",
        ] {
            assert!(translate(text).1.is_empty(), "{text}");
        }
    }

    #[test]
    fn a_session_token_keeps_its_plus_signs() {
        let mut uri = Uri::parse("mongodb://localhost/?authMechanismProperties=AWS_SESSION_TOKEN:a+b%2Fc=").unwrap();
        assert_eq!(uri.take("authMechanismProperties").as_deref(), Some("AWS_SESSION_TOKEN:a+b/c="));
    }

    #[test]
    fn an_unclear_tls_option_is_an_error() {
        assert!(messages("mongodb://localhost/?ssl=yes").contains("must be true or false"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn an_escaped_password_arrives_unchanged(password in "\\PC{1,20}") {
            let (parsed, _) = translate(&format!("mongodb://user:{}@localhost", encode(&password)));
            prop_assert_eq!(parsed.credential.unwrap().password, Some(password));
        }

        #[test]
        fn no_part_of_an_unescaped_password_is_shown(password in "(zq|77|[:/?@#&=;,%+\\[\\]é]){1,10}") {
            let shown = messages(&format!("mongodb://user:{password}@localhost/shop?appName=a"));
            prop_assert!(!shown.contains("zq") && !shown.contains("77"), "{}", shown);
        }
    }
}
