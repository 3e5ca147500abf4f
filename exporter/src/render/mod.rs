//! Text for people, which the commands and the status page share.

mod baselines;
mod fabric;
mod gpu_names;
pub mod history;
mod jobs;
mod layout;
pub mod markdown;
mod screen;
mod snapshot;
pub mod ticket;
mod topology;
mod values;

pub use baselines::baselines;
pub use fabric::fabric_cells;
pub use gpu_names::GpuNames;
pub use jobs::{collective_cells, job_standing, jobs, main_collectives, rank_cells};
pub use layout::{one_line, sanitize, table, table_with_numbers, terminal_width, wrap};
pub use screen::{Screen, Tone};
pub use snapshot::{
    finding_subject, full_snapshot, is_low, own_troubles, pause, short_snapshot, under_jobs,
    unreported_failures, verdict, verdict_line, why_unknown,
};
pub use topology::{differences, topology};
pub use values::{age, count_of, format_rate, gigabits, or_dash, percent, span};
