//! A saved kernel log.

use std::collections::BTreeMap;

use super::Review;
use crate::formats::kernel_log::{self, Parser};
use crate::model::kernel_messages::concern_of;
use crate::model::{EventClass, EventSource};

const TOPIC: &str = "kernel_log";
const MAX_KINDS: usize = 1024;

pub(super) fn review(pasted: &str, review: &mut Review) {
    let mut parser = Parser::default();
    let mut counts = BTreeMap::<_, u64>::new();
    let mut is_kernel_log = false;
    for line in pasted.lines() {
        is_kernel_log = is_kernel_log || kernel_log::is_stamped(line);
        let Some(event) = parser.event(line) else {
            continue;
        };
        let kind = (event.device, event.source, event.code, event.class);
        if counts.len() < MAX_KINDS || counts.contains_key(&kind) {
            *counts.entry(kind).or_default() += 1;
        }
    }
    if counts.is_empty() && is_kernel_log {
        review.ok(TOPIC, "no known error of a GPU, an adapter or PCIe");
    }
    for ((device, source, code, class), count) in counts {
        let times = if count == 1 {
            "once".to_owned()
        } else {
            format!("{count} times")
        };
        let logged = format!("the kernel logged {source} {code} {times}");
        match concern_of(source, &code, class) {
            Some(concern) => {
                let evidence = format!("{logged}: {}", concern.meaning);
                review.finding(concern.cause, concern.level, &device, &evidence);
            }
            None => review_counted(source, class, &format!("{device}: {logged}"), review),
        }
    }
}

/// An event that a live node only counts.
fn review_counted(source: EventSource, class: EventClass, logged: &str, review: &mut Review) {
    match class {
        EventClass::Application => {
            review.ok(TOPIC, format!("{logged}, which is a program's doing"))
        }
        EventClass::Corrected => review.ok(TOPIC, format!("{logged}, and the link mended it")),
        EventClass::Link => review.ok(
            TOPIC,
            format!("{logged}, as a port without a cable does too"),
        ),
        _ => {
            let action = if source == EventSource::Xid {
                "Look the number up in NVIDIA's Xid catalogue. Most call for a reset of the GPU."
            } else {
                "Reset the GPU when it is free. If the error returns, report it to the vendor."
            };
            review.warning(
                TOPIC,
                format!("{logged}: an error of the device, not of its links"),
                action,
            );
        }
    }
}
