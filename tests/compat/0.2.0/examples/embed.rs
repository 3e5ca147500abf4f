//! Runs the monitor inside another program, with its metrics in that program's own registry.

use linkpulse_core::prometheus::{Registry, TextEncoder};
use linkpulse_core::{Monitor, Settings};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let workers = linkpulse_core::init();
    let monitor = Monitor::start(workers, Settings::default())?;

    let registry = Registry::new();
    registry.register(Box::new(monitor.collector()))?;
    loop {
        std::thread::sleep(std::time::Duration::from_secs(5));
        print!(
            "{}",
            TextEncoder::new().encode_to_string(&registry.gather())?
        );
    }
}
