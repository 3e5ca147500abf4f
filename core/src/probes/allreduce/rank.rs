//! One participant of a collective: its buffers, how they are filled and how they are checked.

use std::sync::{Mutex, PoisonError};

use super::LATENCY_WORDS;
use crate::model::{Gpu, Obstacle};
use crate::probes::pattern::{self, Errors, Summands};
use crate::sys::gpu::{Buffer, Device, Pinned, Runtime};

/// Data passes through a host buffer that stays in the CPU's cache and is quick to pin.
const STAGING_WORDS: usize = 256 << 10;

pub(super) struct Rank {
    index: u32,
    address: String,
    pub device: Device,
    pub input: Buffer,
    pub output: Buffer,
    pub small_output: Buffer,
    pub barrier_output: Buffer,
    staging: Mutex<Pinned>,
}

impl Rank {
    pub fn open(runtime: Runtime, gpu: &Gpu, index: u32, words: usize) -> Result<Self, Obstacle> {
        let open = || {
            let device = runtime.open(&gpu.address)?;
            Ok(Self {
                index,
                address: gpu.address.clone(),
                input: device.allocate(words)?,
                output: device.allocate(words)?,
                small_output: device.allocate(LATENCY_WORDS)?,
                barrier_output: device.allocate(LATENCY_WORDS)?,
                staging: Mutex::new(device.allocate_pinned(words.min(STAGING_WORDS))?),
                device,
            })
        };
        open().map_err(|error: Obstacle| error.reason.because(format_args!("GPU {}: {}", gpu.address, error.detail)))
    }

    pub fn write_input(&self, summands: Summands) -> Result<(), Obstacle> {
        let mut staging = self.staging.lock().unwrap_or_else(PoisonError::into_inner);
        for first in (0..self.input.words()).step_by(STAGING_WORDS) {
            pattern::fill(staging.words(), first, summands.input(self.index));
            self.device.upload(&staging, self.input.part(first, STAGING_WORDS), 1)?;
        }
        Ok(())
    }

    /// Compares every element of both timed outputs with the exact sum.
    pub fn verify(&self, summands: Summands) -> Result<(), Obstacle> {
        let mut staging = self.staging.lock().unwrap_or_else(PoisonError::into_inner);
        for output in [self.output, self.small_output] {
            let mut errors = Errors::default();
            for first in (0..output.words()).step_by(STAGING_WORDS) {
                let part = output.part(first, STAGING_WORDS);
                self.device.download(part, &mut staging, 1)?;
                errors.compare(&staging.words()[..part.words()], first, summands.sum());
            }
            errors.into_result(&format!("on GPU {}", self.address))?;
        }
        Ok(())
    }
}
