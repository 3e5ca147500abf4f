//! The read-only HTTP interface, and its client.

#[cfg(feature = "tls")]
mod access;
#[cfg(not(feature = "tls"))]
#[path = "open_access.rs"]
mod access;
mod client;
mod condition_health;
mod connection_limit;
mod response;
mod routes;
mod scrape;
mod server;

pub use access::Access;
pub use client::{Client, MAX_STATUS_BYTES, fetch_status};
pub use condition_health::ConditionHealth;
pub use routes::{Routes, STATUS_PATH};
pub use server::serve;
use tokio::io::{AsyncRead, AsyncWrite};

/// A connection, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}
