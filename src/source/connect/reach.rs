//! The first contact: gives up soon when every member has failed, and waits when one may yet become usable.

use std::time::Duration;

use bson::doc;
use mongodb::Client;
use mongodb::error::{Error, ErrorKind};
use mongodb::event::EventHandler;
use mongodb::event::sdam::SdamEvent;
use mongodb::options::{ClientOptions, ReadPreference, ServerAddress};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::diagnosis::{Sightings, driver_message, explain_failure, is_bad_certificate};
use super::login::is_refusal;

/// How long every member may fail, as during a restart, unless `serverSelectionTimeoutMS` says otherwise.
const GRACE: Duration = Duration::from_secs(3);
/// The driver's default for `serverSelectionTimeoutMS`; elections take a third of it.
const SELECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// The driver has no deadline for a login or a reply.
const REPLY_TIMEOUT: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(100);

pub enum Failure {
    Login(Error),
    /// This server's certificate failed verification.
    Certificate(ServerAddress),
    Other(String),
}

/// A client that has had one answer from a member that fits its read preference.
pub async fn reach(options: &ClientOptions) -> Result<Client, Failure> {
    let (client, sightings) = watched_client(options.clone())?;
    let grace = options.server_selection_timeout.unwrap_or(GRACE);
    let limit = options.server_selection_timeout.unwrap_or(SELECTION_TIMEOUT) + REPLY_TIMEOUT;
    let started = Instant::now();
    let mut warned = false;
    // A task of its own, as the driver's futures must not be dropped half-way.
    let mut attempt = tokio::spawn(ping(client.clone()));
    loop {
        let error = match timeout(POLL, &mut attempt).await {
            Ok(Ok(Ok(()))) => return Ok(client),
            Ok(Ok(Err(error))) => Some(error),
            Ok(Err(panic)) => return Err(Failure::Other(format!("the driver failed: {panic}"))),
            Err(_still_waiting) => None,
        };
        let seen = sightings.borrow().clone();
        let waited = started.elapsed();
        if let Some(address) = seen.bad_certificate(options) {
            return Err(Failure::Certificate(address));
        }
        match error {
            Some(error) if is_refusal(&error) => return Err(Failure::Login(error)),
            Some(error) if matches!(*error.kind, ErrorKind::ServerSelection { .. }) => {
                return Err(Failure::Other(seen.explain(options)));
            }
            // Behind a load balancer nothing is monitored, so only the attempt tells.
            Some(error) if is_bad_certificate(&error) => return Err(Failure::Certificate(options.hosts[0].clone())),
            Some(error) if waited >= grace && (waited >= limit || !seen.has_answered()) => {
                return Err(Failure::Other(explain_failure(&options.hosts[0], &error, options)));
            }
            Some(_) => {
                sleep(POLL).await;
                attempt = tokio::spawn(ping(client.clone()));
            }
            None if waited >= limit || (waited >= grace && seen.is_hopeless()) => {
                return Err(Failure::Other(seen.explain(options)));
            }
            None => {}
        }
        if waited >= GRACE && !warned {
            warned = true;
            warn!("Still connecting: {}", seen.explain(options));
        }
    }
}

/// A client that has not logged in, for questions about a failure; `None` if it gets no answer at once.
pub async fn probe(mut options: ClientOptions) -> Option<Client> {
    options.credential = None;
    options.selection_criteria = Some(ReadPreference::Nearest { options: None }.into());
    options.server_selection_timeout = Some(GRACE / 2);
    reach(&options).await.ok()
}

async fn ping(client: Client) -> Result<(), Error> {
    let criteria = client.selection_criteria().cloned().unwrap_or(ReadPreference::Primary.into());
    client.database("admin").run_command(doc! { "ping": 1 }).selection_criteria(criteria).await.map(drop)
}

fn watched_client(mut options: ClientOptions) -> Result<(Client, watch::Receiver<Sightings>), Failure> {
    let (sender, receiver) = watch::channel(Sightings::default());
    options.sdam_event_handler = Some(EventHandler::callback(move |event| match event {
        _ if sender.is_closed() => {}
        SdamEvent::ServerHeartbeatSucceeded(event) => sender.send_modify(|seen| seen.note_answer(&event.reply)),
        SdamEvent::TopologyDescriptionChanged(event) => {
            sender.send_modify(|seen| seen.note_topology(&event.new_description));
        }
        _ => {}
    }));
    let client = Client::with_options(options).map_err(|error| {
        let cause = driver_message(&error);
        Failure::Other(match *error.kind {
            ErrorKind::InvalidTlsConfig { .. } => {
                format!(
                    "cannot set up TLS ({cause}); check tls_ca, and that the system's CA certificates are installed"
                )
            }
            _ => format!("the connection string is not valid: {cause}"),
        })
    })?;
    // Dropping the last handle starts a farewell to the server, which panics if the runtime stops first.
    std::mem::forget(client.clone());
    Ok((client, receiver))
}
