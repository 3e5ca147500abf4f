//! Readers of other programs' output. They take text and do no I/O.

pub(crate) mod knem;
pub(crate) mod nccl_log;
