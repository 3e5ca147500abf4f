//! Lines of the kernel log, raw from `/dev/kmsg` or behind any prefix that dmesg or syslog gives them.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::patterns::patterns;
use crate::model::kernel_messages::{KERNEL_MESSAGES, LINK_DETECTION_FAILED};
use crate::model::{EventClass, EventSource, NODE, is_address};

/// The Xids of NVLink 5, each of which can be fatal or not.
const NVLINK5_XIDS: RangeInclusive<u32> = 144..=150;
/// The Xid that tells of a job's channels being torn down.
const XID_JOB_ENDED: u32 = 45;
/// The lines of one event are no further apart than this.
const SAME_EVENT_SECONDS: f64 = 10.0;
const MAX_REMEMBERED_DEVICES: usize = 1024;

patterns! {
    SAVED_STAMP = concat!(
        r"^(?:kern +:|<\d>)?\[(?: *\d+\.\d{6}|[A-Z][a-z]{2} [A-Z][a-z]{2} +\d+ [\d:]{8} \d{4}| *\+\d+\.\d{6})\] ",
        r"|^kern +:|\bkernel: |^(?:,\d{6}[+-][\d:]+ )",
    );
}

/// An error that a driver has logged about one device.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Event {
    pub source: EventSource,
    pub device: String,
    pub code: String,
    pub class: EventClass,
}

/// A raw record's sequence number and its seconds since boot. `None` for any other line.
pub(crate) fn stamp(line: &str) -> Option<(u64, f64)> {
    let (prefix, _message) = line.split_once(';')?;
    let mut fields = prefix.split(',');
    let _priority: u64 = fields.next()?.parse().ok()?;
    let sequence: u64 = fields.next()?.parse().ok()?;
    let microseconds: u64 = fields.next()?.parse().ok()?;
    Some((sequence, microseconds as f64 / 1e6))
}

/// Whether the line begins as dmesg, syslog or the journal begin the kernel's.
pub(crate) fn is_stamped(line: &str) -> bool {
    stamp(line).is_some() || SAVED_STAMP.is_match(line)
}

/// Finds the events in a log, whose lines it must be given in order.
#[derive(Default)]
pub(crate) struct Parser {
    /// By device.
    last_events: HashMap<String, LastEvent>,
    /// The code that the firmware's current report gives a PCIe error.
    firmware_code: Option<&'static str>,
    /// The GPU that the first line of a message of several lines has named.
    named_gpu: Option<String>,
}

/// An event, and the words that it was known by.
struct Match {
    event: Event,
    phrase: &'static str,
}

struct LastEvent {
    code: String,
    /// Those of its lines so far.
    phrases: Vec<&'static str>,
    seconds: f64,
}

impl Parser {
    /// The event that a line tells of. One event can fill several lines; only the first yields it.
    pub fn event(&mut self, line: &str) -> Option<Event> {
        let found = self.recognise(line)?;
        let seconds = stamp(line).map_or(0.0, |(_, seconds)| seconds);
        if self.continues_last_event(&found, seconds) {
            return None;
        }
        if self.last_events.len() >= MAX_REMEMBERED_DEVICES {
            self.last_events.clear();
        }
        let last = LastEvent {
            code: found.event.code.clone(),
            phrases: vec![found.phrase],
            seconds,
        };
        self.last_events.insert(found.event.device.clone(), last);
        Some(found.event)
    }

    /// Whether it tells of its device's last event in other words, which are then noted.
    fn continues_last_event(&mut self, found: &Match, seconds: f64) -> bool {
        let Some(last) = self.last_events.get_mut(&found.event.device) else {
            return false;
        };
        let continues = last.code == found.event.code
            && !last.phrases.contains(&found.phrase)
            && (seconds - last.seconds).abs() <= SAME_EVENT_SECONDS;
        if continues {
            last.phrases.push(found.phrase);
        }
        continues
    }

    fn recognise(&mut self, line: &str) -> Option<Match> {
        if let Some((_, rest)) = line.split_once("NVRM: Xid (") {
            return xid(rest);
        }
        if let Some((_, rest)) = line.split_once("SXid (") {
            return sxid(rest);
        }
        if let Some((_, message)) = line.split_once("NVRM: ") {
            return self.nvidia(message);
        }
        // Without a number in braces, it is a report from before the reboot.
        if let Some((_, field)) = line.split_once("}[Hardware Error]:")
            && !line.contains("amdgpu ")
        {
            return self.firmware_report(field.trim());
        }
        aer(line).or_else(|| mlx5(line)).or_else(|| amdgpu(line))
    }

    /// A message of the NVIDIA driver that has no Xid.
    fn nvidia(&mut self, message: &str) -> Option<Match> {
        let address = addresses(message).next();
        if message.starts_with("The NVIDIA GPU ") {
            self.named_gpu.clone_from(&address);
        }
        let mut found = by_phrase(EventSource::Xid, message, NODE)?;
        if found.event.code != LINK_DETECTION_FAILED {
            found.event.device = address.or(self.named_gpu.take())?;
        }
        Some(found)
    }

    /// One field of a report by firmware that handles errors first. Its severity comes before its device.
    fn firmware_report(&mut self, field: &str) -> Option<Match> {
        let (name, value) = field.rsplit_once(": ")?;
        let is_severity_of_section = name.starts_with("Error ") && name.ends_with(", type");
        if name == "event severity" || is_severity_of_section {
            self.firmware_code = match value {
                "corrected" => Some("correctable"),
                "recoverable" => Some("nonfatal"),
                "fatal" => Some("fatal"),
                _ => None,
            };
        }
        if name != "device_id" || !is_address(value) {
            return None;
        }
        let code = self.firmware_code?;
        let event = Event {
            source: EventSource::Aer,
            device: value.to_owned(),
            code: code.to_owned(),
            class: usual_class(EventSource::Aer, code)?,
        };
        let phrase = "device_id";
        Some(Match { event, phrase })
    }
}

/// The rest of an Xid or SXid message: `PCI:0000:91:00): 79, details`.
struct NumberedError<'a> {
    device: String,
    number: u32,
    details: &'a str,
}

impl<'a> NumberedError<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (place, rest) = text.split_once("): ")?;
        let (number, details) = rest.split_once(',').unwrap_or((rest, ""));
        // Under MIG the instance follows the address: `GPU-I:05 GPU-CI:00`.
        let address = place.split(' ').next()?;
        let mut device = address.trim_start_matches("PCI:").to_lowercase();
        if !device.contains('.') {
            device.push_str(".0");
        }
        if !is_address(&device) {
            return None;
        }
        Some(Self {
            device,
            number: number.trim().parse().ok()?,
            details,
        })
    }

    /// The last such word counts, since a process's name comes before it and can be anything.
    fn is_nonfatal(&self) -> bool {
        let mut words = self.details.split_whitespace();
        words.rfind(|word| matches!(*word, "Fatal" | "Nonfatal")) == Some("Nonfatal")
    }

    fn is_caused_by_nvlink5(&self) -> bool {
        let Some((_, cause)) = self.details.rsplit_once("caused by previous Xid ") else {
            return false;
        };
        let cause = cause.trim().parse::<u32>();
        cause.is_ok_and(|cause| NVLINK5_XIDS.contains(&cause))
    }

    fn into_match(self, source: EventSource, class: EventClass) -> Match {
        let event = Event {
            source,
            device: self.device,
            code: self.number.to_string(),
            class,
        };
        let phrase = "Xid";
        Match { event, phrase }
    }
}

fn xid(text: &str) -> Option<Match> {
    let error = NumberedError::parse(text)?;
    let class = if NVLINK5_XIDS.contains(&error.number) && error.is_nonfatal() {
        EventClass::Corrected
    } else if error.number == XID_JOB_ENDED && error.is_caused_by_nvlink5() {
        EventClass::Link
    } else {
        usual_class(EventSource::Xid, &error.number.to_string()).unwrap_or(EventClass::Device)
    };
    Some(error.into_match(EventSource::Xid, class))
}

fn sxid(text: &str) -> Option<Match> {
    let error = NumberedError::parse(text)?;
    let class = match error.details.split(',').next()?.trim() {
        "Fatal" => EventClass::Link,
        "Non-fatal" => EventClass::Corrected,
        _ => return None,
    };
    Some(error.into_match(EventSource::Sxid, class))
}

fn aer(line: &str) -> Option<Match> {
    let mut found = by_phrase(EventSource::Aer, line, NODE)?;
    let (before, _) = line.split_once(found.phrase)?;
    found.event.device = addresses(before).last()?;
    Some(found)
}

fn mlx5(line: &str) -> Option<Match> {
    let (_, message) = line.split_once("mlx5_core ")?;
    by_phrase(EventSource::Mlx5, message, &addresses(message).next()?)
}

fn amdgpu(line: &str) -> Option<Match> {
    let (_, message) = line.split_once("amdgpu ")?;
    // The running total follows each line of new errors.
    if message.contains(" in total") {
        return None;
    }
    by_phrase(EventSource::Amdgpu, message, &addresses(message).next()?)
}

fn by_phrase(source: EventSource, message: &str, device: &str) -> Option<Match> {
    for known in KERNEL_MESSAGES {
        if known.source != source {
            continue;
        }
        let mut phrases = known.phrases.iter().copied();
        if let Some(phrase) = phrases.find(|phrase| message.contains(phrase)) {
            let event = Event {
                source,
                device: device.to_owned(),
                code: known.code.to_owned(),
                class: known.class,
            };
            return Some(Match { event, phrase });
        }
    }
    None
}

fn usual_class(source: EventSource, code: &str) -> Option<EventClass> {
    let known = KERNEL_MESSAGES
        .iter()
        .find(|known| known.source == source && known.code == code)?;
    Some(known.class)
}

/// The words of `text` that are PCI addresses. In a raw record, a line break is `\x0a`.
fn addresses(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| c.is_whitespace() || c == '\\')
        .map(|word| word.trim_end_matches(':'))
        .filter(|word| is_address(word))
        .map(str::to_owned)
}
