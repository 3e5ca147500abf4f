//! The address that the exporter listens on.

use std::fmt;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use serde::{Deserialize, Serialize};

pub const DEFAULT_PORT: u16 = 19400;
const EXPECTED: &str = "expected an address such as :19400, 127.0.0.1:19400 or [::1]:19400";

/// `host:port` as Prometheus exporters take it, where no host means every interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ListenAddress {
    host: String,
    port: u16,
}

impl Default for ListenAddress {
    fn default() -> Self {
        Self {
            host: String::new(),
            port: DEFAULT_PORT,
        }
    }
}

impl TryFrom<String> for ListenAddress {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (host, port) = text.rsplit_once(':').ok_or(EXPECTED)?;
        let port = port.parse().map_err(|_| EXPECTED)?;
        if !host.chars().all(is_host_character) {
            return Err(EXPECTED);
        }
        Ok(Self {
            host: host.to_owned(),
            port,
        })
    }
}

fn is_host_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || ".-_:[]%".contains(c)
}

impl From<ListenAddress> for String {
    fn from(address: ListenAddress) -> Self {
        address.to_string()
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

impl ListenAddress {
    pub fn bind(&self) -> io::Result<TcpListener> {
        if !self.host.is_empty() {
            return TcpListener::bind(self.to_string());
        }
        // An IPv6 socket takes IPv4 too.
        match TcpListener::bind((Ipv6Addr::UNSPECIFIED, self.port)) {
            Ok(listener) => Ok(listener),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
            // The kernel may have no IPv6.
            Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, self.port)),
        }
    }

    /// Where a client on this machine finds a server that listens here.
    pub fn to_dial(&self) -> io::Result<Vec<SocketAddr>> {
        match self.host.as_str() {
            "" | "0.0.0.0" | "[::]" => Ok(vec![
                (Ipv4Addr::LOCALHOST, self.port).into(),
                (Ipv6Addr::LOCALHOST, self.port).into(),
            ]),
            _ => Ok(self.to_string().to_socket_addrs()?.collect()),
        }
    }
}
