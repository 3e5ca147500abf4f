//! One participant of a collective: its buffers, how they are filled and how they are checked.

use super::LATENCY_WORDS;
use crate::model::{Gpu, Obstacle};
use crate::probes::pattern::Summands;
use crate::probes::staging::Staging;
use crate::sys::gpu::{Buffer, Device, Runtime};

pub(super) struct Rank {
    index: u32,
    address: String,
    pub device: Device,
    pub input: Buffer,
    pub output: Buffer,
    pub small_output: Buffer,
    pub barrier_output: Buffer,
    staging: Staging,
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
                staging: Staging::new(&device, words)?,
                device,
            })
        };
        open().map_err(|error: Obstacle| {
            error.reason.because(format_args!("GPU {}: {}", gpu.address, error.detail)).blaming(&gpu.address)
        })
    }

    pub fn write_input(&self, summands: Summands) -> Result<(), Obstacle> {
        self.staging.write(&self.device, self.input, summands.input(self.index))
    }

    /// Compares every element of both timed outputs with the exact sum.
    pub fn verify(&self, summands: Summands) -> Result<(), Obstacle> {
        let verify = |output| self.staging.verify(&self.device, &self.address, output, summands.sum());
        verify(self.output).and_then(|()| verify(self.small_output))
    }
}
