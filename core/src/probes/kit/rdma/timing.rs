//! The timed writes: many large ones in flight for bandwidth, and single small ones for latency.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::model::ProbeError;
use crate::model::units::median;
use crate::probes::kit::rail::WriteTiming;
use crate::probes::kit::sweep::Step;
use crate::sys::verbs::{DEPTH, MAX_CHAIN};

/// The size of the pilot: a trial write that shows roughly how fast the path is.
pub(in crate::probes) const PILOT_BYTES: usize = 64 << 10;
/// With the queue's draining, host, GPU and pair together stay under 100 ms a port.
const BANDWIDTH_SECONDS: f64 = 0.012;
const LATENCY_SECONDS: f64 = 0.002;
/// A slow device gets longer, within its deadline, to have this many messages to average over.
const MIN_MESSAGES: f64 = 16.0;
/// The share of the probe's timeout that those messages may take.
const SHARE_OF_TIMEOUT: f64 = 1.0 / 8.0;
/// The queue is cut into at least this many chains, if it holds as many messages.
const MIN_CHAINS_IN_QUEUE: u32 = 4;

pub(in crate::probes) const SMALL_BYTES: usize = 8;
const MIN_SMALL_WRITES: usize = 9;
pub(in crate::probes) const MAX_SMALL_WRITES: usize = 512;

/// The sending end of a connection, whose source is written to the same place of the destination.
pub(in crate::probes) trait Writer {
    /// Posts a chain of `count` writes of these bytes, which has one completion.
    fn post(&mut self, bytes: Range<usize>, count: u32) -> Result<(), ProbeError>;

    /// Waits for the next completion.
    fn wait(&mut self) -> Result<(), ProbeError>;

    /// Seconds from posting one write to its completion.
    fn time_write(&mut self, bytes: Range<usize>) -> Result<f64, ProbeError> {
        let started = Instant::now();
        self.post(bytes, 1)?;
        self.wait()?;
        Ok(started.elapsed().as_secs_f64())
    }
}

/// Rounds a size down to a multiple of a small write.
pub(in crate::probes) fn aligned(bytes: usize) -> usize {
    bytes - bytes % SMALL_BYTES
}

/// The writes that measure bandwidth. They are posted in chains, each with one completion.
#[derive(Debug, PartialEq)]
pub(in crate::probes) struct Load {
    pub message_bytes: usize,
    /// The messages in one chain.
    pub chain_length: u32,
    pub chains_in_flight: u32,
    /// So many are posted even if the time is up.
    pub min_chains: u32,
}

impl Load {
    /// As deep a queue as drains within the budget at `rate` bytes a second, and no more work than
    /// fits the deadline.
    pub fn fitting(size: usize, rate: f64, timeout: Duration) -> Self {
        let affordable_bytes = rate * timeout.as_secs_f64() * SHARE_OF_TIMEOUT;
        let message_bytes = size.min(aligned(affordable_bytes as usize).max(SMALL_BYTES));
        let min_messages = (affordable_bytes / message_bytes as f64).clamp(1.0, MIN_MESSAGES);
        let messages_in_half_budget = rate * BANDWIDTH_SECONDS / 2.0 / message_bytes as f64;
        let depth = messages_in_half_budget.max(min_messages).min(DEPTH.into()) as u32;
        let chain_length = (depth / MIN_CHAINS_IN_QUEUE).clamp(1, MAX_CHAIN);
        Self {
            message_bytes,
            chain_length,
            chains_in_flight: depth / chain_length,
            min_chains: min_messages as u32 / chain_length,
        }
    }
}

/// Keeps the queue full for the budget, and returns bytes a second. Nothing in the loop allocates.
pub(in crate::probes) fn bandwidth(
    connection: &mut impl Writer,
    load: &Load,
) -> Result<f64, ProbeError> {
    let mut posted = 0;
    let mut completed = 0;
    let started = Instant::now();
    loop {
        let wants_more =
            posted < load.min_chains || started.elapsed().as_secs_f64() < BANDWIDTH_SECONDS;
        if wants_more && posted - completed < load.chains_in_flight {
            connection.post(0..load.message_bytes, load.chain_length)?;
            posted += 1;
        } else if completed < posted {
            connection.wait()?;
            completed += 1;
        } else {
            break;
        }
    }
    let seconds = started.elapsed().as_secs_f64();
    let messages = f64::from(posted) * f64::from(load.chain_length);
    Ok(messages * load.message_bytes as f64 / seconds)
}

/// Times one size of `bench`, in a buffer of twice that size.
///
/// The queued writes have the first half of the buffer and the single ones the second, so that
/// those cannot hide a queued write that did not arrive.
pub(in crate::probes) fn step(
    connection: &mut impl Writer,
    step: &Step,
) -> Result<WriteTiming, ProbeError> {
    let size = step.size_bytes as usize;
    for _ in 0..step.warmups {
        connection.time_write(size..2 * size)?;
    }
    let mut seconds = Vec::new();
    for _ in 0..step.iterations {
        seconds.push(connection.time_write(size..2 * size)?);
    }
    let latency = median(seconds);

    let mut load = Load::fitting(size, size as f64 / latency, Duration::MAX);
    load.min_chains = step.iterations.div_ceil(load.chain_length);
    Ok(WriteTiming {
        latency,
        bandwidth: bandwidth(connection, &load)?,
    })
}

pub(in crate::probes) struct SmallWrites {
    /// From post to completion.
    pub median_seconds: f64,
    /// The bytes of the buffer that they wrote.
    pub written: Range<usize>,
}

/// Times small writes one by one, each to a slot of its own from byte `first` on.
pub(in crate::probes) fn small_writes(
    connection: &mut impl Writer,
    first: usize,
) -> Result<SmallWrites, ProbeError> {
    let started = Instant::now();
    let mut seconds = Vec::with_capacity(MAX_SMALL_WRITES);
    let mut next = first;
    while seconds.len() < MAX_SMALL_WRITES {
        let has_enough = seconds.len() >= MIN_SMALL_WRITES;
        if has_enough && started.elapsed().as_secs_f64() >= LATENCY_SECONDS {
            break;
        }
        seconds.push(connection.time_write(next..next + SMALL_BYTES)?);
        next += SMALL_BYTES;
    }
    Ok(SmallWrites {
        median_seconds: median(seconds),
        written: first..next,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;
    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn a_400g_port_gets_large_messages_a_deep_queue_and_few_completions() {
        // The pilot, being small, sees about half of the port's rate.
        let load = Load::fitting(MIB, 25e9, MINUTE);
        assert_eq!(
            load,
            Load {
                message_bytes: MIB,
                chain_length: 16,
                chains_in_flight: 8,
                min_chains: 1
            }
        );
    }

    #[test]
    fn real_ports_carry_under_a_third_of_100_ms() {
        for gigabits in [10.0, 25.0, 100.0, 400.0, 800.0] {
            let rate = gigabits * 125e6;
            let load = Load::fitting(MIB, rate, MINUTE);
            let draining = f64::from(load.chain_length * load.chains_in_flight) * MIB as f64 / rate;
            assert!(
                BANDWIDTH_SECONDS + draining + LATENCY_SECONDS < 0.033,
                "{gigabits}"
            );
        }
    }

    #[test]
    fn a_slow_device_gets_fewer_and_then_smaller_messages() {
        let bytes = |rate| {
            let load = Load::fitting(MIB, rate, MINUTE);
            (
                load.message_bytes,
                load.chain_length * load.chains_in_flight.max(load.min_chains),
            )
        };
        assert_eq!(
            [bytes(15e6), bytes(5e5), bytes(1e4)],
            [(MIB, 16), (MIB, 3), (75_000, 1)]
        );
    }
}
