//! What each rank puts into a collective, and what it should get out.

use super::rank::Rank;
use crate::model::{Collective, ProbeError};
use crate::probes::kit::pattern::{Mismatches, Pattern, Summands};
use crate::sys::gpu::Buffer;

/// Where one operation's data lies in the ranks' buffers, in words.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub first: usize,
    pub words: usize,
}

impl Window {
    pub fn of(self, buffer: Buffer) -> Buffer {
        buffer.part(self.first, self.words)
    }
}

/// A collective and its test data.
#[derive(Clone, Copy)]
pub(super) struct Workload {
    pub collective: Collective,
    pub pattern: Pattern,
    /// With those of other processes.
    pub total_ranks: u32,
}

impl Workload {
    /// Inputs depend on rank and position alone, so they are written once for all sizes.
    pub fn write_input(self, rank: &Rank) -> Result<(), ProbeError> {
        if self.collective.sums() {
            rank.write_input(self.summands().input(rank.index))
        } else {
            let pattern = self.pattern.of_rank(rank.index);
            rank.write_input(pattern.words())
        }
    }

    /// The part of `window` that the rank reads.
    pub fn input_window(self, rank: &Rank, window: Window) -> Window {
        match self.collective {
            Collective::AllGather => self.share(window, rank.index),
            _ => window,
        }
    }

    /// The part of `window` that the rank writes.
    pub fn output_window(self, rank: &Rank, window: Window) -> Window {
        match self.collective {
            Collective::ReduceScatter => self.share(window, rank.index),
            _ => window,
        }
    }

    /// Compares the rank's output with what an operation on `window` should have left there.
    pub fn compare(
        self,
        rank: &Rank,
        window: Window,
        mismatches: &mut Mismatches,
    ) -> Result<(), ProbeError> {
        // The rank's output at `to` should hold the input that rank `source` has at `from`.
        let mut compare_copy = |source: u32, from: Window, to: Window| {
            let pattern = self.pattern.of_rank(source);
            let expected = pattern.words();
            rank.compare(to.of(rank.output), from.first, expected, mismatches)
        };
        match self.collective {
            Collective::AllGather => {
                for source in 0..self.total_ranks {
                    let share = self.share(window, source);
                    compare_copy(source, share, share)?;
                }
                Ok(())
            }
            Collective::Alltoall => {
                let own_share = self.share(window, rank.index);
                for source in 0..self.total_ranks {
                    compare_copy(source, own_share, self.share(window, source))?;
                }
                Ok(())
            }
            Collective::Sendrecv => {
                let previous = (rank.index + self.total_ranks - 1) % self.total_ranks;
                compare_copy(previous, window, window)
            }
            Collective::AllReduce | Collective::ReduceScatter => {
                let written = self.output_window(rank, window);
                let sum = self.summands().sum();
                rank.compare(written.of(rank.output), written.first, sum, mismatches)
            }
        }
    }

    fn summands(self) -> Summands {
        Summands::new(self.pattern, self.total_ranks)
    }

    /// One rank's part of a window that is cut into equal parts for all.
    fn share(self, window: Window, rank: u32) -> Window {
        let words = window.words / self.total_ranks as usize;
        Window {
            first: window.first + rank as usize * words,
            words,
        }
    }
}
