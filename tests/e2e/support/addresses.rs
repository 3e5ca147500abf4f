//! Loopback addresses that no other test has, so that none takes a port that one of ours has left.

use std::net::TcpListener;

fn own_subnet() -> String {
    format!("127.{}.{}", fastrand::u8(1..), fastrand::u8(..))
}

pub fn own_host() -> String {
    format!("{}.1", own_subnet())
}

/// Addresses with the same port, on which nothing listens.
pub fn free_addresses(count: usize) -> Vec<String> {
    let subnet = own_subnet();
    let listener = TcpListener::bind(format!("{subnet}.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    let hosts = 1..=count;
    hosts
        .map(|host| format!("{subnet}.{host}:{port}"))
        .collect()
}

pub fn free_address() -> String {
    free_addresses(1).remove(0)
}
