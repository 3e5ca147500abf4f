//! What each release promised still holds. Its listings are in the folder of its name, and are never edited.
//! `docs/compatibility.md` says how to add a release.

#[macro_use]
mod macros;

mod commands;
mod hooks;
mod json;
mod metrics;
mod nodes;
mod release;
mod routes;
mod settings;
#[allow(dead_code, unused_imports, reason = "shared with the e2e tests")]
#[path = "../e2e/support/mod.rs"]
mod support;

#[path = "0.1.0/mod.rs"]
mod v0_1_0;
#[path = "0.2.0/mod.rs"]
mod v0_2_0;

const RELEASES: &[release::Release] = &[release::Release("0.1.0"), release::Release("0.2.0")];
