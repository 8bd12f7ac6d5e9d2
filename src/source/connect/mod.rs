//! From settings to a client that is known to work, or to the reason why there is none.

mod diagnosis;
mod endpoint;
mod login;
mod options;
mod pem;
mod reach;
mod tls;
pub mod uri;

use anyhow::{Result, anyhow, bail};
use mongodb::Client;
use mongodb::error::ErrorKind;
use mongodb::options::{ClientOptions, ServerAddress, Tls};
use tracing::warn;

use self::diagnosis::driver_message;
pub use self::endpoint::Endpoint;
use self::reach::{Failure, probe, reach};
use crate::config::Settings;

const APP_NAME: &str = "tap-mongodb";
/// Each waiting change stream holds a connection, and the driver's own limit is 10.
const POOL_SIZE: u32 = 128;

pub struct Connection {
    pub client: Client,
}

/// Checks the connection settings without any I/O, and warns of the options that will be ignored.
pub fn validate(settings: &Settings) -> Result<()> {
    for warning in Endpoint::new(settings)?.warnings {
        warn!("{warning}");
    }
    Ok(())
}

/// Reaches a member that fits the read preference, and logs in.
pub async fn connect(settings: &Settings) -> Result<Connection> {
    let endpoint = Endpoint::new(settings)?;
    let mut options = ClientOptions::parse(endpoint.connection_string).await.map_err(|error| {
        let cause = driver_message(&error);
        match *error.kind {
            ErrorKind::DnsResolve { .. } => {
                anyhow!("the SRV look-up failed ({cause}); check the host name, or list the members after mongodb://")
            }
            _ => anyhow!("the connection string is not valid: {cause}"),
        }
    })?;
    options.app_name.get_or_insert_with(|| APP_NAME.to_owned());
    options.max_pool_size.get_or_insert(POOL_SIZE);
    let mut certificate_files = Vec::new();
    if let Some(tls) = &endpoint.tls {
        options.tls = Some(Tls::Enabled(tls.load(&mut certificate_files).await?));
    }

    match reach(&options).await {
        Ok(client) => Ok(Connection { client }),
        Err(Failure::Login(error)) => bail!(login::explain(&error, &options, settings).await),
        Err(Failure::Certificate(address)) if only_the_host_name_is_wrong(&address, &options).await => bail!(
            "the TLS certificate of {address} is trusted, but made out to another name; \
             connect by that name or, through a tunnel, set tls_skip_hostname_verification"
        ),
        Err(Failure::Certificate(address)) => bail!(
            "the TLS certificate of {address} is not trusted, or has expired; \
             set tls_ca to the bundle of the authority that signed it"
        ),
        Err(Failure::Other(explanation)) => bail!(explanation),
    }
}

/// The driver does not say which check of a certificate failed, so try without this one.
async fn only_the_host_name_is_wrong(address: &ServerAddress, options: &ClientOptions) -> bool {
    let mut options = options.clone();
    options.hosts = vec![address.clone()];
    options.direct_connection = Some(options.load_balanced != Some(true));
    if let Some(Tls::Enabled(tls)) = &mut options.tls {
        tls.allow_invalid_hostnames = Some(true);
    }
    probe(options).await.is_some()
}
