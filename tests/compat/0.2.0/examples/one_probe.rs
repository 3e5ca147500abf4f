//! Runs one probe and reads its typed result: `cargo run --example one_probe -- pcie`.

use linkpulse_core::{Probe, Settings};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let workers = linkpulse_core::init();
    let probe = std::env::args()
        .nth(1)
        .map_or(Ok(Probe::HostCopy), |name| name.parse())?;

    for target in linkpulse_core::run_probe(&workers, &Settings::default(), probe)?.targets {
        println!("{}: {} {}", target.target, target.reason, target.detail);
        for sample in target.samples {
            println!(
                "  {} {}",
                sample.measure,
                sample.measure.unit().format(sample.value)
            );
        }
    }
    Ok(())
}
