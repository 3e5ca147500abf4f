//! Which targets a process measures.

use wildmatch::WildMatch;

use super::members::LocalRank;
use super::{Request, all_pairs};
use crate::model::settings::Settings;
use crate::model::{Depth, Hardware, PlannedTarget, ProbeError, Reason, Survey, Target};
use crate::probes;

/// For a collective, the GPUs of this process. Otherwise the probe's targets that are asked for.
pub(super) fn select(
    request: &Request,
    on_node: LocalRank,
    survey: &Survey,
    settings: &Settings,
) -> Result<Vec<PlannedTarget>, ProbeError> {
    if request.is_collective() {
        let gpus = request.gpus.for_process(on_node, survey)?;
        return Ok(vec![PlannedTarget::new(Target::All, Hardware::Gpus(gpus))]);
    }

    if request.is_of_gpus() {
        let chosen = Survey {
            gpus: request.gpus.for_process(on_node, survey),
            ..survey.clone()
        };
        let depth = if request.all_pairs {
            Depth::Thorough
        } else {
            Depth::Routine
        };
        return probes::plan(request.probe(), &chosen, settings, depth);
    }

    let mut targets = probes::plan(request.probe(), survey, settings, Depth::Routine)?;
    if request.is_rail_by_rail() || request.all_pairs {
        targets.retain(|planned| matches!(planned.target, Target::Port(_)));
    }
    let patterns = &request.targets;
    if patterns.is_empty() {
        targets.retain(is_selected_by_default);
    } else {
        check_each_matches(patterns, &targets)?;
        targets.retain(|planned| {
            patterns
                .iter()
                .any(|pattern| matches(pattern, &planned.target))
        });
    }
    if targets.is_empty() {
        return Err(Reason::PortInactive.because("no port is active"));
    }
    if request.all_pairs {
        return all_pairs::among(&targets);
    }
    Ok(targets)
}

fn is_selected_by_default(planned: &PlannedTarget) -> bool {
    planned.gpus().is_empty() && !matches!(planned.hardware, Hardware::Unusable(_))
}

fn check_each_matches(patterns: &[String], targets: &[PlannedTarget]) -> Result<(), ProbeError> {
    for pattern in patterns {
        if targets
            .iter()
            .any(|planned| matches(pattern, &planned.target))
        {
            continue;
        }
        let known: Vec<_> = targets
            .iter()
            .map(|planned| planned.target.to_string())
            .collect();
        return Err(Reason::NoAdapter.because(format_args!(
            "there is no target {pattern}; there are {}",
            known.join(", ")
        )));
    }
    Ok(())
}

/// A pattern may leave out the port's number: `mlx5_0` matches `mlx5_0:1`.
fn matches(pattern: &str, target: &Target) -> bool {
    let spelling = target.to_string();
    let with_any_port = format!("{pattern}:?");
    WildMatch::new(pattern).matches(&spelling) || WildMatch::new(&with_any_port).matches(&spelling)
}
