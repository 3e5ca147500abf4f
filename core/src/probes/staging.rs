//! Fills and checks device memory through a host buffer that stays in the CPU's cache and is quick to pin.

use std::sync::{Mutex, PoisonError};

use super::pattern::{self, Errors};
use crate::model::Obstacle;
use crate::sys::gpu::{Buffer, Device, Pinned};

const WORDS: usize = 256 << 10;

pub(super) struct Staging(Mutex<Pinned>);

impl Staging {
    pub fn new(device: &Device, largest_buffer: usize) -> Result<Self, Obstacle> {
        Ok(Self(Mutex::new(device.allocate_pinned(largest_buffer.min(WORDS))?)))
    }

    pub fn write(&self, device: &Device, buffer: Buffer, value: impl Fn(u32) -> u32 + Copy) -> Result<(), Obstacle> {
        let mut pinned = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for first in (0..buffer.words()).step_by(WORDS) {
            pattern::fill(pinned.words(), first, value);
            device.upload(&pinned, buffer.part(first, WORDS), 1)?;
        }
        Ok(())
    }

    /// Compares every word. Wrong data is blamed on the GPU at `address`, which holds it.
    pub fn verify(
        &self,
        device: &Device,
        address: &str,
        buffer: Buffer,
        expected: impl Fn(u32) -> u32 + Copy,
    ) -> Result<(), Obstacle> {
        let (mut pinned, mut errors) = (self.0.lock().unwrap_or_else(PoisonError::into_inner), Errors::default());
        for first in (0..buffer.words()).step_by(WORDS) {
            let part = buffer.part(first, WORDS);
            device.download(part, &mut pinned, 1)?;
            errors.compare(&pinned.words()[..part.words()], first, expected);
        }
        errors.into_result(&format!("on GPU {address}")).map_err(|wrong| wrong.blaming(address))
    }
}
