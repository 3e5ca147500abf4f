//! From who holds a device to what may run. When in doubt, nothing may.

use crate::model::settings::Guard;
use crate::model::{Gpu, Obstacle, Part, Reason, Subject, Survey};

/// Whether one of our own workers has just been on the GPUs.
///
/// NVML averages utilisation over up to a second, so for that long it still shows our own work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OwnWork {
    Recent,
    None,
}

/// May `subject` be measured on the node as `survey` shows it?
pub(crate) fn admit(subject: &Subject, survey: &Survey, rules: &Guard, own: OwnWork) -> Result<(), Obstacle> {
    match (&subject.part, &survey.gpus) {
        (Part::Gpus(_), Err(obstacle)) => Err(obstacle.clone()),
        (Part::Gpus(wanted), Ok(seen)) => {
            let objections =
                wanted.iter().filter_map(|gpu| match seen.iter().find(|seen| seen.address == gpu.address) {
                    Some(gpu) => openable(gpu).and_then(|()| idle(gpu, rules, own)).err(),
                    None => Some(about(gpu, Reason::GpuStateUnknown, "the driver no longer lists it")),
                });
            // A lost GPU must not hide behind a busy one.
            objections.rev().max_by_key(|objection| objection.reason.outcome()).map_or(Ok(()), Err)
        }
        // Host copies would take memory bandwidth from any job, and a job would skew them.
        (Part::Sockets { .. }, Ok(gpus)) => gpus.iter().try_for_each(|gpu| match &gpu.usage {
            Err(obstacle) if obstacle.reason == Reason::GpuLost => Ok(()),
            Ok(usage) if usage.mig => openable(gpu),
            _ => idle(gpu, rules, own),
        }),
        (Part::Sockets { .. }, Err(obstacle)) => match obstacle.reason {
            Reason::NoGpu => Ok(()),
            _ => Err(Reason::GpuStateUnknown.because(format_args!("cannot tell if a job runs: {}", obstacle.detail))),
        },
    }
}

/// Whether a GPU shows utilisation and nothing else, which passes by itself unless a job is there.
pub(crate) fn shows_only_utilisation(survey: &Survey, rules: &Guard) -> bool {
    let mut gpus = survey.gpus.iter().flatten();
    gpus.any(|gpu| idle(gpu, rules, OwnWork::None).is_err() && idle(gpu, rules, OwnWork::Recent).is_ok())
}

fn openable(gpu: &Gpu) -> Result<(), Obstacle> {
    match &gpu.usage {
        Ok(usage) if usage.mig => Err(about(gpu, Reason::MigEnabled, "MIG is enabled")),
        Ok(usage) if usage.exclusive => {
            Err(about(gpu, Reason::ExclusiveMode, "in its compute mode a probe could lock a job out"))
        }
        _ => Ok(()),
    }
}

fn idle(gpu: &Gpu, rules: &Guard, own: OwnWork) -> Result<(), Obstacle> {
    let usage = gpu.usage.as_ref().map_err(|obstacle| about(gpu, obstacle.reason, &obstacle.detail))?;
    let sign = if usage.processes > 0 {
        "a process is using it"
    } else if usage.used_bytes > rules.idle_memory {
        // All that shows of a process in another PID namespace.
        "its memory is in use"
    } else if own == OwnWork::None && usage.utilisation_percent.is_some_and(|percent| percent > 0) {
        "it is computing"
    } else {
        return Ok(());
    };
    Err(about(gpu, Reason::GpuBusy, sign))
}

fn about(gpu: &Gpu, reason: Reason, detail: &str) -> Obstacle {
    reason.because(format_args!("GPU {}: {detail}", gpu.address))
}

#[cfg(test)]
mod tests {
    use super::Reason::*;
    use super::*;
    use crate::model::{CpuSocket, GpuUsage};

    /// The objections to the first GPU alone, to both GPUs, and to a host copy, when the second is as given.
    fn objections(second: Result<GpuUsage, Obstacle>, own: OwnWork) -> [Option<Reason>; 3] {
        let mut survey = Survey::idle(2);
        let gpus = survey.gpus.clone().unwrap();
        survey.gpus.as_mut().unwrap()[1].usage = second;
        [Part::Gpus(gpus[..1].to_vec()), Part::Gpus(gpus), host()].map(|part| objection(part, &survey, own))
    }

    fn objection(part: Part, survey: &Survey, own: OwnWork) -> Option<Reason> {
        let subject = Subject { target: String::new(), part };
        admit(&subject, survey, &Guard::default(), own).err().map(|obstacle| obstacle.reason)
    }

    fn host() -> Part {
        let socket = CpuSocket { id: 0, model: String::new(), cpus: vec![0] };
        Part::Sockets { from: socket.clone(), to: socket }
    }

    #[test]
    fn each_sign_of_a_job_blocks_its_gpu_and_the_host() {
        let idle = GpuUsage::default();
        for usage in [
            GpuUsage { processes: 1, ..idle.clone() },
            GpuUsage { used_bytes: 300 << 20, ..idle.clone() },
            GpuUsage { utilisation_percent: Some(1), ..idle.clone() },
        ] {
            assert_eq!(objections(Ok(usage), OwnWork::None), [None, Some(GpuBusy), Some(GpuBusy)]);
        }
        let drivers_own = GpuUsage { used_bytes: 4 << 20, ..idle };
        assert_eq!(objections(Ok(drivers_own), OwnWork::None), [None; 3]);
    }

    #[test]
    fn our_own_work_excuses_utilisation_and_nothing_else() {
        let warm = GpuUsage { utilisation_percent: Some(40), ..GpuUsage::default() };
        assert_eq!(objections(Ok(warm.clone()), OwnWork::Recent), [None; 3]);
        assert_eq!(objections(Ok(GpuUsage { processes: 1, ..warm }), OwnWork::Recent)[1], Some(GpuBusy));
    }

    #[test]
    fn mig_and_exclusive_gpus_are_never_opened() {
        let mig = GpuUsage { mig: true, ..GpuUsage::default() };
        assert_eq!(objections(Ok(mig), OwnWork::None), [None, Some(MigEnabled), Some(MigEnabled)]);
        let exclusive = GpuUsage { exclusive: true, ..GpuUsage::default() };
        assert_eq!(objections(Ok(exclusive), OwnWork::None), [None, Some(ExclusiveMode), None]);
    }

    #[test]
    fn what_cannot_be_told_is_not_free() {
        let unknown = Err(GpuStateUnknown.because("no permission"));
        assert_eq!(objections(unknown, OwnWork::None), [None, Some(GpuStateUnknown), Some(GpuStateUnknown)]);

        let mut survey = Survey::idle(1);
        survey.gpus = Err(DriverMissing.because("no NVML in this container"));
        assert_eq!(objection(host(), &survey, OwnWork::None), Some(GpuStateUnknown));
        survey.gpus = Err(NoGpu.because(""));
        assert_eq!(objection(host(), &survey, OwnWork::None), None);
    }

    #[test]
    fn a_lost_gpu_is_named_before_a_busy_one() {
        let mut survey = Survey::idle(2);
        let gpus = survey.gpus.as_mut().unwrap();
        gpus[0].usage = Ok(GpuUsage { processes: 1, ..GpuUsage::default() });
        gpus[1].usage = Err(GpuLost.because("off the bus"));
        assert_eq!(objection(Part::Gpus(gpus.clone()), &survey, OwnWork::None), Some(GpuLost));
    }
}
