//! Everything that talks to the server.

pub mod changes;
pub mod connect;
pub mod retry;
pub mod scan;
pub mod server;

pub use retry::error_code;
pub use server::Server;
