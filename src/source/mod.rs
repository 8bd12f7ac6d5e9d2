//! Everything that talks to the server.

pub mod connect;
pub mod retry;
pub mod server;

pub use retry::error_code;
pub use server::Server;
