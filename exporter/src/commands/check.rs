use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use linkpulse_core::{Control, Reference, Workers};

use crate::cli::Check;
use crate::config::Config;

const PATIENCE: Duration = Duration::from_secs(20);

pub fn run(config: Config, workers: &Workers, arguments: &Check) -> anyhow::Result<ExitCode> {
    if std::io::stderr().is_terminal() {
        let timeout = humantime::format_duration(arguments.timeout);
        std::thread::Builder::new().spawn(move || {
            std::thread::sleep(PATIENCE);
            eprintln!(
                "Still probing: a low reading or a failure is repeated until it is certain, for up to {timeout}."
            );
        })?;
    }
    let control = Control::new(config.core)?;
    let snapshot = match &arguments.reference {
        Some(path) => {
            let reference = crate::input::parse(path, Reference::parse)?;
            control.check_against(workers, &reference, &arguments.probes, arguments.timeout)?
        }
        None => control.check(workers, &arguments.probes, arguments.timeout)?,
    };
    super::report(&snapshot, &arguments.output)
}
