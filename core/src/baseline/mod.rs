//! Learning what is normal, and judging readings against it. Pure: time is an argument.

mod edit;
mod expectations;
mod ledger;
mod series;
mod target;

pub(crate) use edit::Edit;
pub use edit::{BaselineEntry, Selection};
pub(crate) use ledger::Ledger;
#[cfg(test)]
pub(crate) use series::Series;
pub(crate) use target::{Need, TargetRecord};
