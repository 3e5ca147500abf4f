//! The lines of a review, and the list that collects them.

use serde::{Deserialize, Serialize};

use crate::diagnosis::advice;
use crate::model::{Cause, Level, codes};

/// One line of the review.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Remark {
    /// What it is about, as a stable snake_case code.
    pub topic: String,
    /// How that stands.
    pub standing: Standing,
    /// What was found.
    pub found: String,
    /// The next thing to do; empty if there is nothing to mend.
    pub action: String,
}

codes! {
    /// How one topic of the review stands.
    #[non_exhaustive]
    pub enum Standing {
        /// As it should be.
        Ok,
        /// It could not be seen from here.
        Unseen,
        /// Likely to cost performance.
        Warning,
        /// Jobs will fail, or be much slower.
        Fault,
    }
}

/// The remarks so far. Each method adds one, with the standing that it is named after.
#[derive(Default)]
pub(super) struct Review {
    pub remarks: Vec<Remark>,
}

impl Review {
    pub fn ok(&mut self, topic: &str, found: impl ToString) {
        self.add(topic, Standing::Ok, found, "");
    }

    pub fn unseen(&mut self, topic: &str, found: impl ToString, action: &str) {
        self.add(topic, Standing::Unseen, found, action);
    }

    pub fn warning(&mut self, topic: &str, found: impl ToString, action: &str) {
        self.add(topic, Standing::Warning, found, action);
    }

    /// A warning with the action that a finding of this cause has.
    pub fn warning_for(&mut self, topic: &str, found: impl ToString, cause: Cause) {
        self.warning(topic, found, advice::action(cause));
    }

    /// A remark in the words of a finding, with its cause as the topic.
    pub fn finding(&mut self, cause: Cause, level: Level, device: &str, evidence: &str) {
        let found = format!("{device}: {evidence}");
        match level {
            Level::Fault => self.fault(cause.code(), found, advice::action(cause)),
            Level::Info => self.ok(cause.code(), found),
            _ => self.warning_for(cause.code(), found, cause),
        }
    }

    pub fn fault(&mut self, topic: &str, found: impl ToString, action: &str) {
        self.add(topic, Standing::Fault, found, action);
    }

    fn add(&mut self, topic: &str, standing: Standing, found: impl ToString, action: &str) {
        self.remarks.push(Remark {
            topic: topic.to_owned(),
            standing,
            found: found.to_string(),
            action: action.to_owned(),
        });
    }
}
