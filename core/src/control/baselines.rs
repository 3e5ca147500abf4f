//! Commands that read or edit what the node remembers: its baselines and accepted topology.

use std::time::Duration;

use super::{Control, inventory};
use crate::model::{Difference, Measure, Probe, Timestamp, Topology};
use crate::monitor::inbox::Request;
use crate::probes::import::Imports;
use crate::state::{BaselineEntry, Edit, NodeState, Reference, Selection};
use crate::worker::Workers;
use crate::{Error, history};

/// How long the inventory that is to be accepted may take.
const INVENTORY_TIMEOUT: Duration = Duration::from_secs(30);

impl Control {
    /// This node's topology and baselines, for judging others of its class.
    ///
    /// # Errors
    /// If the node is still learning, is not healthy, or cannot be seen whole.
    pub fn export_reference(&self, workers: &Workers) -> Result<Reference, Error> {
        let state = self.read_state()?;
        let topology = inventory(workers, &self.settings)?;
        make_reference(&state, topology)
            .map_err(|why| Error::Refused(format!("this node cannot be a reference: {why}")))
    }

    /// The selected series and their baselines.
    ///
    /// # Errors
    /// If the state cannot be read.
    pub fn baselines(&self, selection: &Selection) -> Result<Vec<BaselineEntry>, Error> {
        if let Some(response) = self.ask_if_permitted(&Request::Baselines(selection.clone()))? {
            return self.expect_baselines(response);
        }
        let state = self.read_state()?;
        Ok(state.entries(selection, &self.settings.baseline))
    }

    /// Pins a baseline, in the measure's base unit, on one target or on all that the probe has.
    ///
    /// # Errors
    /// If the probe has no such measure or target, or the state cannot be written.
    pub fn set_baseline(
        &self,
        probe: Probe,
        measure: Measure,
        target: Option<&str>,
        value: f64,
    ) -> Result<Vec<BaselineEntry>, Error> {
        self.edit(Edit::Set {
            probe,
            measure,
            target: target.map(str::to_owned),
            value,
        })
    }

    /// Forgets the selected baselines and their verdicts, so that they are learned anew, and
    /// returns them.
    ///
    /// # Errors
    /// If a selection other than everything matches nothing, or the state cannot be written.
    pub fn reset_baselines(&self, selection: &Selection) -> Result<Vec<BaselineEntry>, Error> {
        self.edit(Edit::Reset(selection.clone()))
    }

    /// Takes the node as it is now for how it should be, and forgets the baselines of what is
    /// gone. Returns the drift that this has accepted.
    ///
    /// # Errors
    /// If the state cannot be written.
    pub fn accept_topology(&self, workers: &Workers) -> Result<Vec<Difference>, Error> {
        let snapshot =
            self.check_by_history(workers, &[Probe::Topology], INVENTORY_TIMEOUT, None)?;
        let mut topology = snapshot.topology.as_deref().cloned();
        // Without the probe, the state file may not know yet what is absent.
        if !self.settings.probes.topology.enabled {
            topology = inventory(workers, &self.settings).ok();
        }
        self.edit_with_inventory(Edit::Accept, topology.as_ref())?;
        Ok(snapshot.drift)
    }

    /// Adds one sample to each of the series, and returns those that have ever had a value.
    ///
    /// # Errors
    /// If that would make more series than the settings allow, or the state cannot be written.
    pub fn import(&self, imports: &Imports) -> Result<Vec<BaselineEntry>, Error> {
        self.edit(Edit::Import(imports.series()))
    }

    /// Those of the series whose very runs have been imported before. [`Self::import`] leaves them out.
    ///
    /// # Errors
    /// If the state cannot be read.
    pub fn repeated_imports(&self, imports: &Imports) -> Result<Vec<String>, Error> {
        let state = self.read_state()?;
        let repeated = imports
            .series()
            .into_iter()
            .filter(|series| state.has_imported(series));
        Ok(repeated.map(|series| series.target).collect())
    }

    fn edit(&self, edit: Edit) -> Result<Vec<BaselineEntry>, Error> {
        self.edit_with_inventory(edit, None)
    }

    /// Has the running monitor make an edit, or else makes it in the state file.
    ///
    /// A monitor has stored the `inventory` that it took. Without one, it is entered here first.
    fn edit_with_inventory(
        &self,
        edit: Edit,
        inventory: Option<&Topology>,
    ) -> Result<Vec<BaselineEntry>, Error> {
        let request = Request::Edit(edit.clone());
        if let Some(response) = self.ask(&request)? {
            return self.expect_baselines(response);
        }
        let Some(mut store) = self.dir.own() else {
            // A monitor was just starting.
            return match self.ask(&request)? {
                Some(response) => self.expect_baselines(response),
                None => Err(Error::StateInUse(self.dir.path().into())),
            };
        };
        // With no good copy, a damaged file is refused here, where loading would start afresh.
        self.read_state()?;
        let mut state = store.load();
        if let Some(topology) = inventory {
            state.note_inventory(topology, &self.settings.rdma, Timestamp::now());
        }
        let now = Timestamp::now();
        let event = history::of_edit(&edit, now);
        let entries = state
            .edit(edit, now, &self.settings)
            .map_err(Error::Refused)?;
        store.save(&state).map_err(Error::Storage)?;
        store.update_copy(&state);
        if let Some(event) = event {
            // The edit stands, whether or not the history has it.
            let _ = self.dir.history().add_in_time(event);
        }
        Ok(entries)
    }

    fn read_state(&self) -> Result<NodeState, Error> {
        self.dir
            .read()
            .map_err(|error| Error::Storage(error.to_string()))
    }
}

/// The node as a reference, or why it cannot be one.
fn make_reference(state: &NodeState, topology: Topology) -> Result<Reference, String> {
    if let Some(gpu) = topology.gpus.iter().find(|gpu| gpu.uuid.is_none()) {
        return Err(format!("the driver does not show GPU {}", gpu.device()));
    }
    let reference = state.to_reference(topology)?;
    // No linkpulse would read a larger file.
    let json = serde_json::to_vec_pretty(&reference).map_err(|error| error.to_string())?;
    if json.len() as u64 >= Reference::MAX_BYTES {
        let limit = Reference::MAX_BYTES >> 20;
        return Err(format!("its file would be over the limit of {limit} MiB"));
    }
    Ok(reference)
}
