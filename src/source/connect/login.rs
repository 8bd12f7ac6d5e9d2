//! Says why a login was refused. The server's own answer is the same for a wrong password and a wrong database.

use std::error::Error as _;
use std::time::Duration;

use bson::doc;
use mongodb::Client;
use mongodb::error::{Error, ErrorKind};
use mongodb::options::{AuthMechanism, ClientOptions};

use super::diagnosis::driver_message;
use super::reach::probe;
use crate::config::Settings;

const AUTHENTICATION_FAILED: i32 = 18;
const USER_NOT_FOUND: i32 = 11;
const MECHANISM_UNAVAILABLE: i32 = 334;
/// HostUnreachable, HostNotFound, NetworkTimeout, ShutdownInProgress, InterruptedAtShutdown, and a change of role.
const PASSING: [i32; 6] = [6, 7, 89, 91, 11600, 11602];
const QUESTION_TIMEOUT: Duration = Duration::from_secs(3);

/// Whether the login itself was refused. Trying again would only risk a lock-out.
pub fn is_refusal(error: &Error) -> bool {
    match &*error.kind {
        ErrorKind::Authentication { .. } => {
            let cause = error.source().and_then(|cause| cause.downcast_ref::<Box<Error>>());
            !cause.is_some_and(|cause| matches!(&*cause.kind, ErrorKind::Command(c) if PASSING.contains(&c.code)))
        }
        ErrorKind::Command(failure) => {
            [AUTHENTICATION_FAILED, USER_NOT_FOUND, MECHANISM_UNAVAILABLE].contains(&failure.code)
        }
        _ => false,
    }
}

pub async fn explain(error: &Error, options: &ClientOptions, settings: &Settings) -> String {
    let credential = options.credential.clone().unwrap_or_default();
    let cause = driver_message(error);
    let remedy = match credential.mechanism {
        None | Some(AuthMechanism::ScramSha1 | AuthMechanism::ScramSha256) if credential.password.is_none() => {
            return "the login has a user name but no password; set password".to_owned();
        }
        None | Some(AuthMechanism::ScramSha1 | AuthMechanism::ScramSha256) => {
            let (user, source) = (credential.username.unwrap_or_default(), credential.source.unwrap_or_default());
            let known =
                [Some(&*source), Some("admin"), options.default_database.as_deref(), settings.database.as_deref()];
            match home_of(&user, known.into_iter().flatten().collect(), options).await {
                Some(home) if home != source => {
                    return format!(
                        "wrong authentication database: the user is defined in {home:?}, not in {source:?}; \
                         add authSource={home} to the connection string"
                    );
                }
                Some(_) if cause.contains("Authentication failed") => {
                    return "wrong password for this user; if it has special characters, \
                            give it in the password setting, which needs no escaping"
                        .to_owned();
                }
                Some(_) => "check the password, and remove authMechanism".to_owned(),
                None => {
                    format!("check the user name and password, and that authSource ({source:?}) is the user's database")
                }
            }
        }
        Some(AuthMechanism::MongoDbX509) => {
            "set tls_client_cert, and create a user named after its subject in the $external database".to_owned()
        }
        #[cfg(feature = "aws-auth")]
        Some(AuthMechanism::MongoDbAws) => {
            "check the AWS credentials, and that their ARN is a user in the $external database".to_owned()
        }
        Some(_) => "check authMechanism and the credentials that it needs".to_owned(),
    };
    format!("the login failed ({}); {remedy}", cause.trim_end_matches('.'))
}

/// The first of these databases in which the server offers the user a login mechanism, as it does to any driver.
async fn home_of(user: &str, databases: Vec<&str>, options: &ClientOptions) -> Option<String> {
    let client = probe(options.clone()).await?;
    for database in databases {
        let question = tokio::spawn(offers_mechanisms(client.clone(), format!("{database}.{user}")));
        if tokio::time::timeout(QUESTION_TIMEOUT, question).await.ok()?.ok()? {
            return Some(database.to_owned());
        }
    }
    None
}

async fn offers_mechanisms(client: Client, qualified_user: String) -> bool {
    let reply =
        client.database("admin").run_command(doc! { "isMaster": 1, "saslSupportedMechs": qualified_user }).await;
    reply.is_ok_and(|reply| reply.get_array("saslSupportedMechs").is_ok_and(|offered| !offered.is_empty()))
}
