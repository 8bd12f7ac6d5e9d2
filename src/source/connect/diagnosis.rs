//! Says why a connection failed, and what to do about it.
//!
//! The driver reports most failures as a time-out with a dump of its topology; the cause is in each member's last error.

use std::io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, Other, TimedOut, UnexpectedEof};

use mongodb::ServerType;
use mongodb::error::{Error, ErrorKind};
use mongodb::event::sdam::TopologyDescription;
use mongodb::options::{ClientOptions, ServerAddress, Tls};

/// The wire version of MongoDB 4.4, the driver's floor.
const OLDEST_WIRE_VERSION: i32 = 9;

/// What the driver has learnt about the servers.
#[derive(Clone, Default)]
pub struct Sightings {
    members: Vec<Member>,
    /// The replica set of the last member that answered, even if the driver has since discarded that member.
    answered_set: Option<String>,
    answered: bool,
}

#[derive(Clone)]
struct Member {
    address: ServerAddress,
    error: Option<Error>,
    wire_version: Option<i32>,
}

impl Sightings {
    pub fn note_answer(&mut self, reply: &bson::Document) {
        self.answered = true;
        self.answered_set = reply.get_str("setName").ok().map(str::to_owned);
    }

    pub fn note_topology(&mut self, topology: &TopologyDescription) {
        let members = topology.servers().into_iter().map(|(address, server)| Member {
            address: address.clone(),
            error: server.error().cloned(),
            wire_version: server.max_wire_version().filter(|_| server.server_type() != ServerType::Unknown),
        });
        self.members = members.collect();
        self.members.sort_by_key(|member| member.address.to_string());
    }

    /// Whether every member has failed or been discarded, as against being slow or busy with an election.
    pub fn is_hopeless(&self) -> bool {
        (self.answered || !self.members.is_empty()) && self.members.iter().all(|member| member.error.is_some())
    }

    pub fn has_answered(&self) -> bool {
        self.answered
    }

    /// A host of the connection string whose certificate failed, when no member is left to try. Waiting cannot mend it.
    pub fn bad_certificate(&self, options: &ClientOptions) -> Option<ServerAddress> {
        let mut named = self.members.iter().filter(|member| options.hosts.contains(&member.address));
        let member = named.find(|member| member.error.as_ref().is_some_and(is_bad_certificate))?;
        self.is_hopeless().then(|| member.address.clone())
    }

    /// Why no member can be used.
    pub fn explain(&self, options: &ClientOptions) -> String {
        let old = |member: &&Member| member.wire_version.is_some_and(|version| version < OLDEST_WIRE_VERSION);
        if let Some(member) = self.members.iter().find(old) {
            return format!(
                "the server at {} is older than MongoDB 4.4 (DocumentDB 5.0), the oldest that this tap can read; \
                 upgrade it, or stay with meltanolabs-tap-mongodb",
                member.address
            );
        }
        if let Some(wanted) = &options.repl_set_name
            && self.answered
            && self.answered_set.as_ref() != Some(wanted)
        {
            return match &self.answered_set {
                Some(set) => format!("the server is in replica set {set:?}, not {wanted:?}; correct replicaSet"),
                None => format!("the server is not in a replica set, so not in {wanted:?}; remove replicaSet"),
            };
        }
        let failed: Vec<_> =
            self.members.iter().filter_map(|member| Some((&member.address, member.error.as_ref()?))).collect();
        let advertised = self.members.iter().filter(|member| !options.hosts.contains(&member.address));
        let advertised: Vec<_> = advertised.map(|member| member.address.to_string()).collect();
        if !advertised.is_empty() && self.members.iter().all(|member| member.wire_version.is_none()) {
            return format!(
                "the server answered, but its replica set advertises members that cannot be reached from here: {} ({}); \
                 behind a tunnel or Docker add directConnection=true, or reach every member through SOCKS5 (proxyHost)",
                advertised.join(", "),
                failed.first().map_or("no answer".to_owned(), |(_, error)| driver_message(error))
            );
        }
        match failed.first() {
            Some((address, error)) if self.is_hopeless() || !self.answered => explain_failure(address, error, options),
            _ if self.answered => {
                let addresses: Vec<_> =
                    failed.iter().map(|(address, _)| format!("; {address} is unreachable")).collect();
                format!(
                    "no member fits the read preference (by default, the primary){}; wait for the election, \
                     or change readPreference, or add directConnection=true",
                    addresses.concat()
                )
            }
            _ => silent(&options.hosts[0]),
        }
    }
}

/// Why talking to one server failed.
pub fn explain_failure(address: &ServerAddress, error: &Error, options: &ClientOptions) -> String {
    let cause = driver_message(error);
    let tls = matches!(options.tls, Some(Tls::Enabled(_)));
    let kind = match &*error.kind {
        ErrorKind::Io(error) => error.kind(),
        ErrorKind::ProxyConnect { .. } => {
            return format!(
                "cannot reach {address} through the SOCKS5 proxy ({cause}); \
                 check that the tunnel is up on proxyHost and proxyPort, and that its far end can reach the server"
            );
        }
        _ => return format!("cannot connect to {address}: {cause}"),
    };
    let is_certificate_alert =
        cause.contains("alert") && (cause.contains("certificate") || cause.contains("unknown ca"));
    match kind {
        ConnectionRefused => {
            format!(
                "{address} refused the connection; check the host and port, and that the server or tunnel is running"
            )
        }
        TimedOut => silent(address),
        _ if cause.contains("lookup address") => {
            format!(
                "the name of {address} cannot be resolved; check its spelling, and the VPN or private DNS that it needs"
            )
        }
        _ if is_certificate_alert => format!("{address} refused the client certificate; check tls_client_cert"),
        UnexpectedEof | ConnectionReset | BrokenPipe if !tls => {
            format!(
                "{address} closed the connection at once, as a server that requires TLS does; add tls=true or set tls_ca"
            )
        }
        UnexpectedEof | BrokenPipe => format!(
            "{address} closed the connection after the TLS handshake; it may demand a client certificate: check tls_client_cert"
        ),
        ConnectionReset | Other if tls => format!(
            "the TLS handshake with {address} failed; if the server does not use TLS, set tls=false and remove the tls_ settings; \
             if it does, it may demand tls_client_cert"
        ),
        _ => format!("cannot connect to {address}: {cause}"),
    }
}

fn silent(address: &ServerAddress) -> String {
    format!(
        "{address} does not answer; check the port, the firewall or security group, and on Atlas the IP access list"
    )
}

pub fn is_bad_certificate(error: &Error) -> bool {
    driver_message(error).contains("certificate verify failed")
}

/// The error's cause alone. Its `Display` adds labels, and the server's whole reply.
pub fn driver_message(error: &Error) -> String {
    match &*error.kind {
        ErrorKind::InvalidArgument { message, .. } | ErrorKind::ProxyConnect { message, .. } => message.clone(),
        ErrorKind::Io(error) => error.to_string(),
        kind => kind.to_string(),
    }
}
