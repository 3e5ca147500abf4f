//! Fills and checks device memory through a small host buffer, which stays in the CPU's cache and
//! is quick to pin.

use parking_lot::Mutex;

use super::pattern::Mismatches;
use super::sequence::Sequence;
use crate::model::ProbeError;
use crate::sys::gpu::{Buffer, Device, Pinned};

/// The most that one copy between host and device moves.
const CHUNK_WORDS: usize = 256 << 10;

pub(in crate::probes) struct Staging(Mutex<Pinned>);

impl Staging {
    pub fn new(device: &Device, largest_buffer_words: usize) -> Result<Self, ProbeError> {
        let pinned = device.allocate_pinned(largest_buffer_words.min(CHUNK_WORDS))?;
        Ok(Self(Mutex::new(pinned)))
    }

    /// Fills `buffer` with `values`.
    pub fn write(
        &self,
        device: &Device,
        buffer: Buffer,
        values: Sequence,
    ) -> Result<(), ProbeError> {
        let mut pinned = self.0.lock();
        for first in (0..buffer.words()).step_by(CHUNK_WORDS) {
            values.fill(pinned.words(), first);
            device.upload(&pinned, buffer.part(first, CHUNK_WORDS), 1)?;
        }
        Ok(())
    }

    /// Fails, blaming the GPU at `address`, unless every word of `buffer` is as `expected`.
    pub fn verify(
        &self,
        device: &Device,
        address: &str,
        buffer: Buffer,
        expected: Sequence,
    ) -> Result<(), ProbeError> {
        let mut mismatches = Mismatches::default();
        self.compare(device, buffer, 0, expected, &mut mismatches)?;
        mismatches.into_result_on_gpu(address)
    }

    /// Compares every word with `expected` from position `offset` on.
    pub fn compare(
        &self,
        device: &Device,
        buffer: Buffer,
        offset: usize,
        expected: Sequence,
        mismatches: &mut Mismatches,
    ) -> Result<(), ProbeError> {
        let mut pinned = self.0.lock();
        for first in (0..buffer.words()).step_by(CHUNK_WORDS) {
            let chunk = buffer.part(first, CHUNK_WORDS);
            device.download(chunk, &mut pinned, 1)?;
            mismatches.compare(&pinned.words()[..chunk.words()], offset + first, expected);
        }
        Ok(())
    }
}
