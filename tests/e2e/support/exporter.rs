//! Starts the exporter, and reads its metrics, status and log.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;

use super::{LINKPULSE, Node, Process, Reply, Value, own_host, request, wait_for, wait_until};

/// A running exporter on a free loopback port. Dropping it kills it.
pub struct Exporter {
    pub process: Process,
    /// Its host and port.
    pub address: String,
    log: PathBuf,
}

impl Exporter {
    /// Starts it with the node's present settings, and waits until it listens.
    pub fn start(node: &Node) -> Self {
        Self::launch(node, &mut node.command(LINKPULSE))
    }

    /// As [`Self::start`], by a command that hands its last arguments on to linkpulse.
    pub fn launch(node: &Node, command: &mut Command) -> Self {
        let log = node.path("exporter.log");
        command
            .arg(format!("--web.listen-address={}:0", own_host()))
            .arg("--log.format=json")
            .stderr(File::create(&log).unwrap());
        let mut exporter = Self {
            process: Process(command.spawn().unwrap()),
            address: String::new(),
            log,
        };
        exporter.address = wait_for("the exporter to listen", || {
            let exit = exporter.process.0.try_wait().unwrap();
            assert_eq!(exit, None, "{:?}", fs::read_to_string(&exporter.log));
            exporter
                .log()
                .iter()
                .find_map(|line| line["address"].as_str().map(str::to_owned))
        });
        exporter
    }

    /// Every whole line that it has logged so far.
    pub fn log(&self) -> Vec<Value> {
        let log = fs::read_to_string(&self.log).unwrap();
        log.split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str(line).expect(line))
            .collect()
    }

    /// Its answer to a GET request.
    pub fn get(&self, path: &str) -> Reply {
        request("GET", &format!("http://{}{path}", self.address), &[]).unwrap()
    }

    /// Its status as JSON.
    pub fn status(&self) -> Value {
        self.get("/api/v1/status").json()
    }

    /// The value of a series, which is written as in a scrape but without the `linkpulse_`.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let prefix = format!("linkpulse_{series} ");
        self.get("/metrics")
            .text()
            .lines()
            .find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    }

    /// Waits until the series exists, and returns its value.
    #[track_caller]
    pub fn wait_for_metric(&self, series: &str) -> f64 {
        wait_for(series, || self.metric(series))
    }

    /// Waits until the series has this value.
    #[track_caller]
    pub fn wait_for_value(&self, series: &str, value: f64) {
        wait_until(&format!("{series} to be {value}"), || {
            self.metric(series) == Some(value)
        });
    }

    /// Waits until the first probe's first target has ended for this reason, and returns its entry.
    #[track_caller]
    pub fn wait_for_reason(&self, reason: &str) -> Value {
        wait_for(reason, || {
            let target = self.status()["probes"][0]["targets"][0].take();
            (target["reason"] == reason).then_some(target)
        })
    }

    /// How many runs of the probe have had this outcome since the exporter started.
    pub fn runs(&self, probe: &str, outcome: &str) -> f64 {
        let series = format!(r#"probe_runs_total{{outcome="{outcome}",probe="{probe}"}}"#);
        self.metric(&series).unwrap()
    }

    /// Waits until `more` further runs have had this outcome. The first may be under way already.
    #[track_caller]
    pub fn wait_for_more_runs(&self, probe: &str, outcome: &str, more: u32) {
        let goal = self.runs(probe, outcome) + f64::from(more);
        wait_until(&format!("{more} more {outcome} runs of {probe}"), || {
            self.runs(probe, outcome) >= goal
        });
    }

    /// Ends it with SIGTERM, as a supervisor would, and expects a clean exit.
    #[track_caller]
    pub fn stop(mut self) {
        self.process.signal(Signal::TERM);
        let exit = self.process.wait_for_exit();
        assert!(exit.success(), "the exporter ended with {exit}");
    }
}
