//! Programs written against linkpulse-core 0.2.0, and what their manifests rely on.

#![allow(dead_code, reason = "most of this only has to compile")]
#![allow(clippy::all, reason = "a later lint is no reason to edit it")]

#[path = "examples/embed.rs"]
mod embed;
mod library;
#[path = "examples/one_probe.rs"]
mod one_probe;

use crate::release::toml;

#[test]
fn the_feature_rdma_is_there() {
    assert!(toml("core/Cargo.toml")["features"]["rdma"].is_array());
}

#[test]
fn the_reexported_prometheus_is_0_14() {
    let lock = toml("Cargo.lock");
    let packages = lock["package"].as_array().unwrap();
    assert!(packages.iter().any(|package| {
        package["name"] == "prometheus" && package["version"].as_str().unwrap().starts_with("0.14.")
    }));
}
