//! A simulated node for one test. Its methods panic on failure, as a test should.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{
    JobPlan, NodeDirectory, RunningJob, Scenario, TRACE_FILE, find_library, setting_variable,
};

/// A temporary directory with a scenario, the vendors' libraries, a sysfs tree and a state directory.
pub struct Node {
    directory: NodeDirectory,
    scenario: Scenario,
    /// What [`Node::command`] puts in the environment, by name.
    variables: BTreeMap<String, String>,
    /// Removes the directory when the node is dropped.
    _temporary: TempDir,
}

impl Node {
    /// The node's settings make transfers small, and leave every interval at its default.
    pub fn new(scenario: Scenario) -> Self {
        let temporary = TempDir::new().unwrap();
        let directory = NodeDirectory::at(temporary.path());
        let library = find_library().unwrap();
        directory.populate(&scenario, &library).unwrap();
        let variables = directory
            .hardware_variables()
            .into_iter()
            .chain(directory.default_settings())
            .map(|variable| (variable.name, variable.value))
            .collect();
        Self {
            directory,
            scenario,
            variables,
            _temporary: temporary,
        }
    }

    /// Replaces the vendors' libraries with another build of the simulated one.
    pub fn use_library(&self, library: &Path) {
        fs::remove_dir_all(self.path("lib")).unwrap();
        self.directory.populate(&self.scenario, library).unwrap();
    }

    pub fn install_nvshmem(&self) {
        let library = find_library().unwrap();
        self.directory.install_nvshmem(&library).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path(name)
    }

    pub fn scenario(&self) -> &Scenario {
        &self.scenario
    }

    /// Changes the scenario, from the next worker on.
    pub fn change(&mut self, change: impl FnOnce(&mut Scenario)) {
        change(&mut self.scenario);
        self.directory.apply(&self.scenario).unwrap();
    }

    /// Gives the commands made from now on a linkpulse setting. An empty value restores the default.
    pub fn set(&mut self, key: &str, value: impl ToString) -> &mut Self {
        self.variables
            .insert(setting_variable(key), value.to_string());
        self
    }

    /// Gives the commands made from now on any other variable.
    pub fn set_variable(&mut self, name: &str, value: &str) {
        self.variables.insert(name.to_owned(), value.to_owned());
    }

    /// A command that runs on this node, whatever hardware the real one has.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .envs(&self.variables);
        // Only verbs and knem need the library preloaded. Without it, a test can see who loads a GPU library.
        if !self.scenario.adapters.is_empty() || self.path("dev/knem").exists() {
            for variable in self.directory.preload_variables() {
                command.env(variable.name, variable.value);
            }
        }
        let has_kubelet = self.path("kubelet").exists();
        command.env(setting_variable("kubelet.enabled"), has_kubelet.to_string());
        command
    }

    /// Starts a job with linkpulse's plugin.
    pub fn start_job(&self, plan: JobPlan) -> RunningJob {
        RunningJob::start(&self.directory, &self.scenario, plan, &[]).unwrap()
    }

    /// Appends a record to the kernel log, as logged this many seconds ago.
    pub fn log(&self, seconds_ago: u64, message: &str) {
        self.directory.log(seconds_ago, message).unwrap();
    }

    /// The index of each GPU on which a context was made, sorted, since a worker makes them at once.
    pub fn opened_gpus(&self) -> Vec<String> {
        let mut gpus = self.traced("opened");
        gpus.sort();
        gpus
    }

    /// The rest of each line that the library has traced with this first word.
    pub fn traced(&self, event: &str) -> Vec<String> {
        let trace = fs::read_to_string(self.path(TRACE_FILE)).unwrap_or_default();
        let prefix = format!("{event} ");
        trace
            .lines()
            .filter_map(|line| line.strip_prefix(&prefix))
            .map(str::to_owned)
            .collect()
    }
}
