//! Computes test data from its positions. It uses the CPU's vector instructions by name, since a
//! build for size vectorises no loop.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16, i32x16, u32x16};

const LANES: usize = 16;

/// A word for each position of a buffer.
#[derive(Clone, Copy, Debug)]
pub(in crate::probes) enum Sequence {
    /// A bijection of the positions, so no misplaced word of a buffer under 16 GiB looks right.
    Words { seed: u32 },
    /// Whole numbers as floats, each made from that word.
    Floats { seed: u32, terms: Terms },
}

/// The number `commons × common + steps × step`, where `common` is a word's highest bits, and `step`
/// its lowest made odd.
#[derive(Clone, Copy, Debug)]
pub(in crate::probes) struct Terms {
    pub commons: u32,
    pub common_bits: u32,
    pub steps: u32,
    pub step_bits: u32,
}

impl Sequence {
    /// Fills `words`, which begin at position `first` of a longer buffer.
    pub fn fill(self, words: &mut [u32], first: usize) {
        dispatch!(Level::new(), simd => self.fill_with(simd, words, first as u32));
    }

    // These are inlined, or they would be compiled without the instructions that `dispatch!` chose.
    #[inline(always)]
    fn fill_with<S: Simd>(self, simd: S, words: &mut [u32], first: u32) {
        let mut positions = u32x16::from_fn(simd, |lane| lane as u32) + first;
        let (vectors, rest) = words.as_chunks_mut::<LANES>();
        for vector in vectors {
            *vector = *self.at_each(positions);
            positions += LANES as u32;
        }
        rest.copy_from_slice(&self.at_each(positions).as_slice()[..rest.len()]);
    }

    #[inline(always)]
    fn at_each<S: Simd>(self, positions: u32x16<S>) -> u32x16<S> {
        match self {
            Self::Words { seed } => scramble(positions, seed),
            Self::Floats { seed, terms } => terms.of(scramble(positions, seed)),
        }
    }

    #[cfg(test)]
    pub fn at(self, position: u32) -> u32 {
        let mut word = [0];
        self.fill(&mut word, position as usize);
        word[0]
    }
}

#[inline(always)]
fn scramble<S: Simd>(positions: u32x16<S>, seed: u32) -> u32x16<S> {
    let spread = positions * 0x9e37_79b1 + seed;
    spread ^ (spread >> 15)
}

impl Terms {
    /// The floats' bits.
    #[inline(always)]
    fn of<S: Simd>(self, words: u32x16<S>) -> u32x16<S> {
        let common = words >> (32 - self.common_bits);
        let step = (words & ((1 << self.step_bits) - 1)) | 1;
        // Signed, because only that conversion is a single vector instruction.
        let number: i32x16<S> = (common * self.commons + step * self.steps).bitcast();
        number.to_float::<f32x16<S>>().bitcast()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Peers on other CPUs and of other releases must compute the same words.
        #[test]
        fn every_word_follows_from_its_position(seed: u32, first: u32, length in 0..100usize) {
            let terms = Terms { commons: 8, common_bits: 20, steps: 36, step_bits: 14 };
            let mut words = vec![0; length];
            let mut floats = vec![0; length];
            Sequence::Words { seed }.fill(&mut words, first as usize);
            Sequence::Floats { seed, terms }.fill(&mut floats, first as usize);
            for index in 0..length {
                let position = first.wrapping_add(index as u32);
                let spread = position.wrapping_mul(0x9e37_79b1).wrapping_add(seed);
                let word = spread ^ (spread >> 15);
                let number = 8 * (word >> 12) + 36 * (word & 0x3fff | 1);
                prop_assert_eq!(words[index], word);
                prop_assert_eq!(f32::from_bits(floats[index]), number as f32);
            }
        }
    }
}
