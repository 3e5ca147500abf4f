//! A review of what people paste when they ask for help, by the rules that judge a live node.

mod gpus;
mod kernel;
mod nccl;
mod nvlinks;
mod ports;
#[cfg(test)]
mod tests;

use super::{Remark, Review};
use crate::formats::saved;
use crate::model::{InvalidInput, text};

const UNKNOWN_FORMAT: &str = "this is not a kernel log, NCCL's debug log, or the output of `ibstat`, \
    `nvidia-smi -q` or `nvidia-smi nvlink -s`";
/// How many of a long list a remark names.
const MAX_LISTED: usize = 4;

/// Reviews a saved kernel log, a debug log of NCCL, and the output of `ibstat`, `nvidia-smi -q` and `nvidia-smi nvlink -s`.
///
/// The text may hold several of those, and the output of several hosts.
///
/// # Errors
/// If it holds none.
pub fn review_saved(pasted: &str) -> Result<Vec<Remark>, InvalidInput> {
    let sections = saved::sections(pasted);
    let mut review = Review::default();
    for section in &sections {
        let first_new = review.remarks.len();
        kernel::review(&section.text, &mut review);
        gpus::review(&section.text, &mut review);
        nvlinks::review(&section.text, &mut review);
        ports::review(&section.text, &mut review);
        if let Some(writer) = &section.writer {
            for remark in &mut review.remarks[first_new..] {
                remark.found = format!("{writer}: {}", remark.found);
            }
        }
    }
    // A job's ranks are compared with each other, and each of NCCL's lines names its own host.
    nccl::review(
        sections.iter().flat_map(|section| section.text.lines()),
        &mut review,
    );
    if review.remarks.is_empty() {
        return Err(InvalidInput::new(UNKNOWN_FORMAT));
    }
    for remark in &mut review.remarks {
        remark.found = text::one_line(&remark.found);
    }
    Ok(review.remarks)
}

/// Such as `a, b, c, d and 3 more`.
fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.into_iter().collect();
    text::first_few(&names, MAX_LISTED, ", ")
}
