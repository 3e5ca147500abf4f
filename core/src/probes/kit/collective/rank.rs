//! One participant of a collective: its buffers, how they are filled and how they are checked.

use super::LATENCY_WORDS;
use crate::model::{Gpu, ProbeError};
use crate::probes::kit::pattern::Mismatches;
use crate::probes::kit::sequence::Sequence;
use crate::probes::kit::staging::Staging;
use crate::sys::gpu::{Buffer, Device, Runtime};

pub(in crate::probes) struct Rank {
    /// Its number among all ranks, with those of other processes.
    pub index: u32,
    /// The PCI address of its GPU.
    pub address: String,
    pub device: Device,
    pub input: Buffer,
    pub output: Buffer,
    /// The output of the sums that measure latency.
    pub small_output: Buffer,
    /// The output of the sum that lines the ranks up.
    pub barrier_output: Buffer,
    staging: Staging,
}

impl Rank {
    /// Opens a GPU for a rank. An error is blamed on the GPU.
    pub fn open_device(runtime: Runtime, gpu: &Gpu) -> Result<Device, ProbeError> {
        runtime
            .open(&gpu.address)
            .map_err(|error| blame(error, gpu))
    }

    /// A rank whose input and output each hold `words`. An error is blamed on the GPU.
    pub fn new(device: Device, gpu: &Gpu, index: u32, words: usize) -> Result<Self, ProbeError> {
        Self::allocate(device, gpu, index, words).map_err(|error| blame(error, gpu))
    }

    fn allocate(device: Device, gpu: &Gpu, index: u32, words: usize) -> Result<Self, ProbeError> {
        let words = words.max(LATENCY_WORDS);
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
    }

    pub fn write_input(&self, value: Sequence) -> Result<(), ProbeError> {
        self.staging.write(&self.device, self.input, value)
    }

    /// Fails unless every word of `output` is as `expected`.
    pub fn verify(&self, output: Buffer, expected: Sequence) -> Result<(), ProbeError> {
        self.staging
            .verify(&self.device, &self.address, output, expected)
    }

    /// Compares every word of `output` with `expected` from position `first` on.
    pub fn compare(
        &self,
        output: Buffer,
        first: usize,
        expected: Sequence,
        mismatches: &mut Mismatches,
    ) -> Result<(), ProbeError> {
        self.staging
            .compare(&self.device, output, first, expected, mismatches)
    }
}

fn blame(error: ProbeError, gpu: &Gpu) -> ProbeError {
    error
        .context(format_args!("GPU {}", gpu.address))
        .blaming(&gpu.address)
}
