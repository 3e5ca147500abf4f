//! The list of ranks that nccl-tests prints above its table.
//!
//! ```text
//! #  Rank  0 Group  0 Pid   4100 on      node0 device  0 [0000:1a:00] NVIDIA B200
//! ```

use std::collections::BTreeSet;

use super::lines::Line;
use crate::model::{Run, text};

const MAX_HOSTS: usize = 1 << 16;

/// What the list has shown so far.
pub(super) struct RankList {
    /// `None` once one is missing from the list.
    listed: Option<u32>,
    groups: u32,
    hosts: BTreeSet<String>,
    /// The first two that differ.
    models: BTreeSet<String>,
}

impl RankList {
    pub fn new() -> Self {
        Self {
            listed: Some(0),
            groups: 1,
            hosts: BTreeSet::new(),
            models: BTreeSet::new(),
        }
    }

    /// Returns whether the line is a rank's.
    pub fn read(&mut self, line: &Line) -> bool {
        if !line.contains(" Pid ") {
            return false;
        }
        let (Some(rank), Some(host)) = (line.number_after::<u32>("Rank "), line.after(" on "))
        else {
            return false;
        };
        if self.listed == Some(rank) {
            self.listed = rank.checked_add(1);
        } else {
            self.listed = None;
        }
        let group: u32 = line.number_after("Group ").unwrap_or(0);
        self.groups = self.groups.max(group.saturating_add(1));
        if self.hosts.len() < MAX_HOSTS {
            self.hosts.insert(text::one_line(host));
        }
        if let Some((_, device)) = line.text.split_once(" device ")
            && let Some((_, model)) = device.split_once("] ")
            && self.models.len() < 2
        {
            self.models.insert(text::one_line(model));
        }
        true
    }

    pub fn note_gap(&mut self) {
        self.listed = None;
    }

    /// `None` unless the list is there and whole.
    pub fn count(&self) -> Option<u32> {
        self.listed.filter(|count| *count > 0)
    }

    /// Enters the ranks, hosts, GPUs and groups in `run`.
    pub fn describe(&self, run: &mut Run) {
        run.ranks = self.count();
        if run.ranks.is_some() {
            run.nodes = Some(self.hosts.len() as u32);
        }
        run.hosts = self.hosts.iter().cloned().collect();
        if self.models.len() == 1 {
            run.gpu_model = self.models.first().cloned();
        }
        if self.groups > 1 {
            run.variant.push(format!("{}groups", self.groups));
        }
    }
}
