//! Keeps what is remembered of a part with that part, when its address, name or model name changes.

use std::collections::BTreeMap;

use super::NodeState;
use super::record::{TargetRecord, WrongData};
use super::records::{Records, TargetRecords};
use crate::baseline::Track;
use crate::model::{Conditions, CpuSocket, Participant, Probe, Reason, Setup, Suspect, Target};
use crate::topology::{DeviceKind, KnownParts, Part, PartChanges, Respelling};

/// What parts are called now, by what they were called.
#[derive(Default)]
pub(super) struct NewNames {
    /// As targets and culprits name them: GPUs by address, adapters by the kernel's name.
    devices: BTreeMap<String, String>,
    gpu_addresses: BTreeMap<String, String>,
    adapter_places: BTreeMap<String, String>,
}

impl NewNames {
    fn of(changes: &PartChanges) -> Self {
        let mut of_targets = changes.clone();
        of_targets
            .moves
            .retain(|moved| moved.from.kind != DeviceKind::Nvswitch);
        Self {
            devices: of_targets.new_names(),
            gpu_addresses: changes.new_places(DeviceKind::is_gpu),
            adapter_places: changes.new_places(DeviceKind::is_adapter),
        }
    }

    /// For a record in which one GPU takes another's part.
    pub fn of_one_gpu(from: &str, to: &str) -> Self {
        Self {
            gpu_addresses: [(from.to_owned(), to.to_owned())].into(),
            ..Self::default()
        }
    }
}

impl NodeState {
    /// Brings the records up to what the known parts have just learned.
    pub(super) fn follow_parts(&mut self, changes: &PartChanges) {
        if !changes.moves.is_empty() {
            self.note_moves(&NewNames::of(changes));
        }
        for respelling in &changes.respellings {
            for participant in participants_mut(&mut self.records) {
                respell(participant, respelling, &self.known_parts);
            }
            for port in self.fabric.ports_mut() {
                respell_model(
                    &port.id.place,
                    &mut port.model,
                    respelling,
                    &self.known_parts,
                );
            }
        }
        for part in &changes.replacements {
            self.note_replacement(part);
        }
    }

    /// All parts move at once, since one's new name may be another's old one.
    fn note_moves(&mut self, names: &NewNames) {
        for (probe, records) in self.records.by_probe_mut() {
            move_records(probe, records, names);
        }
        self.fabric.readdress(&names.adapter_places);
    }

    /// Called once when `new` has taken the slot of a part that is gone, and never for a move.
    ///
    /// The records already go by the new part's name. It inherits their baselines and verdicts, which
    /// it can measure away, but not the old part's wrong data.
    fn note_replacement(&mut self, new: &Part) {
        for (probe, records) in self.records.by_probe_mut() {
            for (target, record) in records {
                if goes_through(probe, target, new) {
                    record.forget_wrong_data_of(&new.name);
                    record.clear_failure_of(&[Reason::WrongData]);
                }
            }
        }
    }

    /// A CPU has no id, so it is the same one if only the trimmings of its name differ.
    pub(super) fn follow_cpu_model(&mut self, socket: &CpuSocket) {
        for participant in participants_mut(&mut self.records) {
            if let Participant::Cpu { model } = participant
                && *model != socket.model
                && cpu_model_words(model) == cpu_model_words(&socket.model)
            {
                model.clone_from(&socket.model);
            }
        }
    }
}

fn participants_mut(records: &mut Records) -> impl Iterator<Item = &mut Participant> {
    let tracks = records.all_mut().flat_map(|(_, record)| &mut record.tracks);
    let samples = tracks.filter_map(|track| track.last.as_mut());
    samples.flat_map(|sample| &mut sample.setup.participants)
}

fn goes_through(probe: Probe, target: &Target, part: &Part) -> bool {
    target.has_device(&part.name) || (is_of_all_gpus(probe, target) && part.kind.is_gpu())
}

/// Whether the transfer goes through every GPU, though its target names none.
pub(super) fn is_of_all_gpus(probe: Probe, target: &Target) -> bool {
    *target == Target::All && probe.spec().path.is_among_gpus()
}

fn move_records(probe: Probe, records: &mut TargetRecords, names: &NewNames) {
    // They go back in last, to take the place of any record that is left under a new name.
    let mut moved = Vec::new();
    for (target, mut record) in std::mem::take(records) {
        move_record(probe, &mut record, names);
        let new_target = target.renamed(&names.devices);
        if new_target == target {
            records.insert(target, record);
        } else {
            moved.push((new_target, record));
        }
    }
    records.extend(moved);
}

/// Rewrites every field of a record that names a part. A new such field belongs here.
fn move_record(probe: Probe, record: &mut TargetRecord, names: &NewNames) {
    let failure = record.failure.iter_mut().map(|failure| &mut failure.latest);
    let wrong_data = record.wrong_data.iter_mut().flat_map(WrongData::errors_mut);
    let culprits = failure
        .chain(wrong_data)
        .chain(&mut record.cleared_wrong_data)
        .filter_map(|error| error.culprit.as_mut());
    for culprit in culprits.chain(&mut record.culprit) {
        rename(culprit, &names.devices);
    }
    for track in &mut record.tracks {
        move_track(probe, track, names);
    }
}

pub(super) fn move_track(probe: Probe, track: &mut Track, names: &NewNames) {
    if let Some(last) = &mut track.last {
        move_setup(probe, &mut last.setup, names);
        move_conditions(&mut last.conditions, names);
    }
    if let Some(conditions) = &mut track.healthy_conditions {
        move_conditions(conditions, names);
    }
    for blame in &mut track.review.blames {
        match &mut blame.suspect {
            Suspect::Part(name) => rename(name, &names.devices),
            Suspect::Target(target) => *target = target.renamed(&names.devices),
            Suspect::Node => {}
        }
    }
}

fn move_setup(probe: Probe, setup: &mut Setup, names: &NewNames) {
    for participant in &mut setup.participants {
        match participant {
            Participant::Gpu { address, .. } => rename(address, &names.gpu_addresses),
            Participant::Port { id, .. } => rename(&mut id.place, &names.adapter_places),
            Participant::Cpu { .. } | Participant::Unknown => {}
        }
    }
    // Ranks are dealt out in order of address.
    if probe.spec().path.is_among_gpus() {
        setup.participants.sort();
    }
}

fn move_conditions(conditions: &mut Conditions, names: &NewNames) {
    for gpu in &mut conditions.gpus {
        rename(&mut gpu.device, &names.gpu_addresses);
    }
    for link in &mut conditions.pcie_links {
        if names.gpu_addresses.contains_key(&link.address) {
            rename(&mut link.address, &names.gpu_addresses);
        } else {
            rename(&mut link.address, &names.adapter_places);
        }
    }
}

fn rename(name: &mut String, new_names: &BTreeMap<String, String>) {
    if let Some(new_name) = new_names.get(name) {
        name.clone_from(new_name);
    }
}

fn respell(participant: &mut Participant, respelling: &Respelling, known_parts: &KnownParts) {
    let (place, model) = match participant {
        Participant::Gpu { address, model } => (address, model),
        Participant::Port { id, model } => (&mut id.place, model),
        Participant::Cpu { .. } | Participant::Unknown => return,
    };
    respell_model(place, model, respelling, known_parts);
}

/// What shows that two names mean one model holds also for a part that was replaced meanwhile.
fn respell_model(
    place: &str,
    model: &mut String,
    respelling: &Respelling,
    known_parts: &KnownParts,
) {
    if *model == respelling.before && known_parts.has_model(place, &respelling.after) {
        model.clone_from(&respelling.after);
    }
}

/// The words that tell CPU models apart: `intel xeon 8480c` of `Intel(R) Xeon(R) 8480C CPU @ 2.00GHz`.
fn cpu_model_words(model: &str) -> Vec<String> {
    const TRIMMINGS: [&str; 5] = ["", "r", "tm", "cpu", "processor"];
    let name = model.split_once('@').map_or(model, |(name, _)| name);
    let words = name.split([' ', '(', ')']).map(str::to_lowercase);
    words
        .filter(|word| !TRIMMINGS.contains(&word.as_str()))
        .collect()
}
