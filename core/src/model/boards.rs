//! The GPUs whose name alone says how they are joined. A log or a paste gives no more than the name.

/// A model that is sold only on a board that joins its GPUs.
pub(crate) struct Board {
    /// The words that the driver's name for the model has.
    words: &'static [&'static str],
    /// The links of each GPU.
    pub links: u32,
    /// One way, in bytes a second.
    link_rate: f64,
    pub wiring: Wiring,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wiring {
    /// Every link goes to an NVSwitch, or on a board of four to the other three GPUs.
    Switches,
    /// Each GPU has one link to each other.
    FullMesh,
    /// Some GPUs are not neighbours, so only the whole board has a known rate.
    CubeMesh,
}

/// Cards have the same chips, and may lack a bridge. H20 NVL16 and the like are cards too.
const WORDS_OF_CARDS: [&str; 2] = ["PCIE", "NVL"];
const SMALLEST_BOARD: u32 = 4;
const WHOLE_BOARD: u32 = 8;

#[rustfmt::skip]
const BOARDS: &[Board] = &[
    board(&["V100", "SXM2"], 6, 25e9, Wiring::CubeMesh),
    board(&["V100", "SXM3"], 6, 25e9, Wiring::Switches),
    board(&["A100", "SXM4"], 12, 25e9, Wiring::Switches),
    board(&["A800", "SXM4"], 8, 25e9, Wiring::Switches),
    board(&["H100"], 18, 25e9, Wiring::Switches),
    board(&["H800"], 8, 25e9, Wiring::Switches),
    board(&["H200"], 18, 25e9, Wiring::Switches),
    board(&["H20"], 18, 25e9, Wiring::Switches),
    board(&["B200"], 18, 50e9, Wiring::Switches),
    board(&["B300"], 18, 50e9, Wiring::Switches),
    board(&["GB200"], 18, 50e9, Wiring::Switches),
    board(&["GB300"], 18, 50e9, Wiring::Switches),
    board(&["MI300X"], 7, 64e9, Wiring::FullMesh),
    board(&["MI325X"], 7, 64e9, Wiring::FullMesh),
];

const fn board(
    words: &'static [&'static str],
    links: u32,
    link_rate: f64,
    wiring: Wiring,
) -> Board {
    Board {
        words,
        links,
        link_rate,
        wiring,
    }
}

impl Board {
    /// From a name such as `NVIDIA A100-SXM4-80GB`. `None` for a card, and for a model that is not known.
    pub fn of_model(model: &str) -> Option<&'static Self> {
        let model = model.to_ascii_uppercase();
        let words: Vec<_> = model.split([' ', '-']).collect();
        let is_card = |word: &&str| WORDS_OF_CARDS.iter().any(|card| word.starts_with(card));
        if words.iter().any(is_card) {
            return None;
        }
        BOARDS
            .iter()
            .find(|board| board.words.iter().all(|word| words.contains(word)))
    }

    /// The least that each of so many GPUs can send to the others, in bytes a second.
    pub fn rate_among(&self, gpus: u32) -> Option<f64> {
        if !(2..=WHOLE_BOARD).contains(&gpus) {
            return None;
        }
        let links = match self.wiring {
            Wiring::Switches if gpus < SMALLEST_BOARD => {
                self.links * (gpus - 1) / (SMALLEST_BOARD - 1)
            }
            Wiring::Switches => self.links,
            Wiring::FullMesh => gpus - 1,
            Wiring::CubeMesh if gpus == WHOLE_BOARD => self.links,
            Wiring::CubeMesh => return None,
        };
        Some(f64::from(links) * self.link_rate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_a_rate_only_where_it_shows_the_board() {
        for (model, gpus, rate) in [
            ("NVIDIA H100 80GB HBM3", 8, Some(450e9)),
            ("A100-SXM4-40GB", 8, Some(300e9)),
            ("NVIDIA A100-SXM4-80GB", 2, Some(100e9)),
            ("AMD Instinct MI300X", 4, Some(192e9)),
            ("Tesla V100-SXM2-32GB", 4, None),
            ("NVIDIA H100 PCIe", 8, None),
            ("NVIDIA H200 NVL", 4, None),
            ("NVIDIA GH200 480GB", 2, None),
            ("NVIDIA GeForce RTX 3090", 8, None),
        ] {
            let board = Board::of_model(model);
            assert_eq!(
                board.and_then(|board| board.rate_among(gpus)),
                rate,
                "{model}"
            );
        }
    }
}
