//! Stands in for the client's TLS in a build without that feature.

use anyhow::bail;
use tokio::net::TcpStream;

use crate::cli::Credentials;
use crate::http::Stream;

pub struct Tls;

impl Tls {
    pub fn new(_: &Credentials) -> anyhow::Result<Self> {
        Ok(Self)
    }

    pub async fn connect(&self, _: &str, _: TcpStream) -> anyhow::Result<Box<dyn Stream>> {
        bail!("HTTPS needs a build with the tls feature")
    }
}
