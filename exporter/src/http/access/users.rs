//! Basic authentication against bcrypt hashes.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::ensure;
use base64::Engine;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};
use tokio::sync::Semaphore;

const MAX_REMEMBERED: usize = 100;

pub struct Users {
    hashes: BTreeMap<String, String>,
    /// Headers that were right. They skip the queue, so guessing cannot delay a scrape.
    remembered: Mutex<HashSet<HeaderValue>>,
    /// One hash at a time, since the node's cores are the job's.
    hashing: Arc<Semaphore>,
}

impl Users {
    pub fn new(hashes: &BTreeMap<String, String>) -> anyhow::Result<Self> {
        for (user, hash) in hashes {
            ensure!(hash.parse::<bcrypt::HashParts>().is_ok(), "the password of {user:?} is not a bcrypt hash");
        }
        Ok(Self { hashes: hashes.clone(), remembered: Mutex::default(), hashing: Arc::new(Semaphore::new(1)) })
    }

    pub async fn admit(&self, request: &HeaderMap) -> bool {
        let remembered = || self.remembered.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(any_hash) = self.hashes.values().next() else { return true };
        let Some(header) = request.get(AUTHORIZATION) else { return false };
        if remembered().contains(header) {
            return true;
        }
        let Some((user, password)) = credentials(header) else { return false };
        // An unknown user takes as long as a known one.
        let hash = self.hashes.get(&user).unwrap_or(any_hash).clone();
        let turn = self.hashing.clone().acquire_owned().await;
        let verify = move || turn.is_ok() && bcrypt::verify(password, &hash).unwrap_or(false);
        let is_right = tokio::task::spawn_blocking(verify).await.unwrap_or(false) && self.hashes.contains_key(&user);
        if is_right && remembered().len() < MAX_REMEMBERED {
            remembered().insert(header.clone());
        }
        is_right
    }
}

fn credentials(header: &HeaderValue) -> Option<(String, Vec<u8>)> {
    let (_, encoded) =
        header.to_str().ok()?.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let decoded = base64::prelude::BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let mut parts = decoded.splitn(2, |byte| *byte == b':');
    Some((String::from_utf8(parts.next()?.to_vec()).ok()?, parts.next()?.to_vec()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn credentials_come_back_as_they_were_sent(user in "[^:]*", password: Vec<u8>, noise in "[ -~]*") {
            let encoded = base64::prelude::BASE64_STANDARD.encode([user.as_bytes(), b":", &password].concat());
            prop_assert_eq!(credentials(&format!("bAsIc {encoded}").parse().unwrap()), Some((user, password)));
            credentials(&format!("Basic {noise}").parse().unwrap());
        }
    }
}
