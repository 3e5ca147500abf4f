//! Short digests. Some are stored, so they must be the same in every release, which the standard hasher's are not.

use blake2::Blake2b;
use blake2::digest::Digest as _;
use blake2::digest::consts::U8;

#[derive(Default)]
pub(crate) struct Digest(Blake2b<U8>);

impl Digest {
    pub fn add_number(&mut self, number: u64) {
        self.0.update(number.to_le_bytes());
    }

    pub fn add_text(&mut self, text: &str) {
        self.0.update(text);
        self.0.update([0]);
    }

    pub fn finish(self) -> u64 {
        u64::from_le_bytes(self.0.finalize().into())
    }
}
