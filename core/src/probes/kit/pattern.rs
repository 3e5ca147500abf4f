//! Test data that depends on run, rank and position, and is checked word for word.

use serde::{Deserialize, Serialize};

use super::sequence::{Sequence, Terms};
use crate::model::{ProbeError, Reason};

/// Written to a destination before the timed transfer. As a float it is a NaN, which no sum gives.
pub(in crate::probes) const POISON: u32 = 0xffff_dead;
/// So many words are compared at once. The right ones stay in the CPU's first cache.
const BLOCK_WORDS: usize = 1024;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(in crate::probes) struct Pattern {
    seed: u32,
}

impl Pattern {
    pub fn random() -> Self {
        Self::from_seed(fastrand::u32(..))
    }

    pub fn from_seed(seed: u32) -> Self {
        Self { seed }
    }

    /// A rank's own pattern. At any one position, it differs from every other rank's.
    pub fn of_rank(self, rank: u32) -> Self {
        Self {
            seed: self.seed.wrapping_add(rank.wrapping_mul(0x85eb_ca6b)),
        }
    }

    pub fn words(self) -> Sequence {
        Sequence::Words { seed: self.seed }
    }

    pub fn fill(self, words: &mut [u32]) {
        self.words().fill(words, 0);
    }

    /// Fails unless `words` hold this pattern. `place` says where they are, for the message.
    pub fn verify(self, words: &[u32], place: &str) -> Result<(), ProbeError> {
        let mut mismatches = Mismatches::default();
        mismatches.compare(words, 0, self.words());
        mismatches.into_result(place)
    }
}

/// Floats whose sum over all ranks is exact in any order, and known without adding them up.
///
/// Rank r contributes `common + weight(r) × step`, both drawn from the position. The integers are
/// as wide as keeps the total under 2^24, so that the whole mantissa is exercised.
#[derive(Clone, Copy, Debug)]
pub(in crate::probes) struct Summands {
    pattern: Pattern,
    ranks: u32,
    total_weight: u32,
    common_bits: u32,
}

impl Summands {
    const MANTISSA_BITS: u32 = 23;
    const WEIGHT_BITS: u32 = 6;
    pub const MAX_RANKS: u32 = 1 << 16;

    pub fn new(pattern: Pattern, ranks: u32) -> Self {
        let ranks = ranks.clamp(1, Self::MAX_RANKS);
        Self {
            pattern,
            ranks,
            total_weight: (0..ranks).map(Self::weight).sum(),
            common_bits: Self::MANTISSA_BITS - ranks.next_power_of_two().ilog2(),
        }
    }

    fn weight(rank: u32) -> u32 {
        1 + rank % ((1 << Self::WEIGHT_BITS) - 1)
    }

    fn floats(self, commons: u32, steps: u32) -> Sequence {
        let terms = Terms {
            commons,
            common_bits: self.common_bits,
            steps,
            step_bits: self.common_bits - Self::WEIGHT_BITS,
        };
        Sequence::Floats {
            seed: self.pattern.seed,
            terms,
        }
    }

    /// A rank's input.
    pub fn input(self, rank: u32) -> Sequence {
        self.floats(1, Self::weight(rank))
    }

    /// The sum of all ranks' inputs.
    pub fn sum(self) -> Sequence {
        self.floats(self.ranks, self.total_weight)
    }
}

/// The wrong words seen so far in one buffer.
#[derive(Default)]
pub(in crate::probes) struct Mismatches {
    compared: usize,
    pub count: usize,
    first: Option<Mismatch>,
}

struct Mismatch {
    position: usize,
    found: u32,
    expected: u32,
}

impl Mismatches {
    /// Compares `words`, which begin at position `first` of a longer buffer, with `expected`.
    pub fn compare(&mut self, words: &[u32], first: usize, expected: Sequence) {
        self.compared += words.len();
        let mut block = [0; BLOCK_WORDS];
        for (first, found) in (first..)
            .step_by(BLOCK_WORDS)
            .zip(words.chunks(BLOCK_WORDS))
        {
            let right = &mut block[..found.len()];
            expected.fill(right, first);
            if found != right {
                self.count_wrong(found, first, right);
            }
        }
    }

    fn count_wrong(&mut self, found: &[u32], first: usize, right: &[u32]) {
        for (position, (&found, &expected)) in (first..).zip(found.iter().zip(right)) {
            if found != expected {
                self.count += 1;
                self.first.get_or_insert(Mismatch {
                    position,
                    found,
                    expected,
                });
            }
        }
    }

    /// Fails if any word was wrong, and blames the GPU that holds the buffer.
    pub fn into_result_on_gpu(self, address: &str) -> Result<(), ProbeError> {
        self.into_result(&format!("on GPU {address}"))
            .map_err(|error| error.blaming(address))
    }

    /// Fails if any word was wrong. `place` says where the buffer is, for the message.
    pub fn into_result(self, place: &str) -> Result<(), ProbeError> {
        let Some(first) = self.first else {
            return Ok(());
        };
        let found = if first.found == POISON {
            "never written".to_owned()
        } else {
            format!("{:#010x}, not {:#010x}", first.found, first.expected)
        };
        Err(Reason::WrongData.because(format_args!(
            "{} of {} elements wrong {place}; element {} was {found}",
            self.count, self.compared, first.position
        )))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_float_sum_is_exact_in_either_order(
            seed: u32,
            ranks in prop_oneof![1..80u32, 1..=Summands::MAX_RANKS],
            position: u32,
        ) {
            let summands = Summands::new(Pattern { seed }, ranks);
            let inputs = || (0..ranks).map(|rank| f32::from_bits(summands.input(rank).at(position)));
            prop_assert_eq!(inputs().sum::<f32>().to_bits(), summands.sum().at(position));
            prop_assert_eq!(inputs().rev().sum::<f32>().to_bits(), summands.sum().at(position));
        }

        #[test]
        fn any_flipped_bit_is_found_and_located(
            seed: u32,
            position in 0..3000usize,
            bit in 0..32u32,
        ) {
            let pattern = Pattern { seed };
            let mut words = [0; 3000];
            pattern.fill(&mut words);
            prop_assert_eq!(pattern.verify(&words, "here"), Ok(()));
            words[position] ^= 1 << bit;
            let detail = pattern.verify(&words, "here").unwrap_err().detail;
            let expected = format!("1 of 3000 elements wrong here; element {position} was");
            prop_assert!(detail.starts_with(&expected));
        }

        #[test]
        fn no_two_ranks_of_a_node_contribute_the_same(seed: u32, position in 0..1u32 << 26) {
            let summands = Summands::new(Pattern { seed }, 16);
            let inputs: BTreeSet<_> = (0..16).map(|rank| summands.input(rank).at(position)).collect();
            prop_assert_eq!(inputs.len(), 16);
        }
    }

    #[test]
    fn data_of_another_run_or_place_is_wrong() {
        let mut words = [0; 64];
        Pattern { seed: 1 }.fill(&mut words);
        assert!(Pattern { seed: 2 }.verify(&words, "").is_err());
        words.rotate_left(32);
        assert!(Pattern { seed: 1 }.verify(&words, "").is_err());
    }

    #[test]
    fn an_untouched_destination_is_named_as_such() {
        let error = Pattern { seed: 1 }
            .verify(&[POISON; 4], "on GPU 3")
            .unwrap_err();
        assert_eq!(
            error.detail,
            "4 of 4 elements wrong on GPU 3; element 0 was never written"
        );
    }
}
