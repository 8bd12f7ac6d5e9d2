//! Everything that talks to the server.

pub mod connect;
