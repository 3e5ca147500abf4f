//! Finds this process's place among several, from its flags and from whatever launched it.

use anyhow::{Context, bail};
use linkpulse_core::bench::Group;

use crate::cli::bench::Placement;

const DEFAULT_PORT: u16 = 19401;

/// The names of the variables in which a launcher gives a process's rank, and the number of processes.
struct Launcher {
    rank: &'static str,
    size: &'static str,
}

/// A launcher that can run within another's job comes before that one.
const LAUNCHERS: [Launcher; 7] = [
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
    },
    Launcher {
        rank: "RANK",
        size: "WORLD_SIZE",
    },
    Launcher {
        rank: "NODE_RANK",
        size: "NNODES",
    },
    Launcher {
        rank: "PET_NODE_RANK",
        size: "PET_NNODES",
    },
    Launcher {
        rank: "PMI_RANK",
        size: "PMI_SIZE",
    },
    // A batch script has the job's counts too, but only `srun` makes a step.
    Launcher {
        rank: "SLURM_PROCID",
        size: "SLURM_STEP_NUM_TASKS",
    },
    Launcher {
        rank: "JOB_COMPLETION_INDEX",
        size: "NNODES",
    },
];

/// The environment's variables, of which an empty one counts as unset.
struct Environment<'a> {
    lookup: &'a dyn Fn(&str) -> Option<String>,
}

impl Environment<'_> {
    fn get(&self, name: &str) -> Option<String> {
        (self.lookup)(name).filter(|value| !value.is_empty())
    }

    fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    fn number(&self, name: &str) -> anyhow::Result<Option<u32>> {
        let Some(value) = self.get(name) else {
            return Ok(None);
        };
        let number = value
            .trim()
            .parse()
            .with_context(|| format!("{name} is {value:?}, not a number"))?;
        Ok(Some(number))
    }
}

/// `None` for a process that runs alone. Flags override variables.
pub fn group(
    flags: &Placement,
    variable: impl Fn(&str) -> Option<String>,
) -> anyhow::Result<Option<Group>> {
    let environment = Environment { lookup: &variable };
    let mut rank = flags.node_rank;
    let mut size = flags.nnodes;
    let is_incomplete = rank.is_none() || size.is_none();
    if is_incomplete && let Some(launcher) = find_launcher(flags, &environment) {
        rank = rank.or(environment.number(launcher.rank)?);
        size = size.or(environment.number(launcher.size)?);
    }

    match (rank, size) {
        (None, None) | (None | Some(0), Some(1)) => Ok(None),
        (None, Some(_)) => bail!("say which node this is, with --node-rank"),
        (Some(_), None) => bail!("say how many nodes there are, with --nnodes"),
        (Some(rank), Some(size)) => {
            let host = master_host(flags, &environment, size)
                .context("say where node rank 0 is, with --master-addr")?;
            let port = master_port(flags, &environment)?;
            Ok(Some(Group::new(size, rank, &host, port)))
        }
    }
}

/// As [`group`], for what takes two processes. Where a launcher has started any other number, and no
/// flag says otherwise, each runs alone.
pub fn pair(
    flags: &Placement,
    variable: impl Fn(&str) -> Option<String>,
) -> anyhow::Result<Option<Group>> {
    let environment = Environment { lookup: &variable };
    if flags.nnodes.is_none()
        && flags.node_rank.is_none()
        && let Some(launcher) = find_launcher(flags, &environment)
        && environment.number(launcher.size)? != Some(2)
    {
        return Ok(None);
    }
    group(flags, variable)
}

/// Whether a launcher shows the output of all processes in one place.
pub fn gathers_output(variable: impl Fn(&str) -> Option<String>) -> bool {
    let environment = Environment { lookup: &variable };
    ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_STEP_NUM_TASKS"]
        .iter()
        .any(|name| environment.has(name))
}

/// The first launcher that has set both of its variables. Failing that, with `--nnodes`, the first that has set a rank.
fn find_launcher(flags: &Placement, environment: &Environment) -> Option<&'static Launcher> {
    let with_rank: Vec<_> = LAUNCHERS
        .iter()
        .filter(|launcher| environment.has(launcher.rank))
        .collect();
    if let Some(launcher) = with_rank
        .iter()
        .find(|launcher| environment.has(launcher.size))
    {
        return Some(launcher);
    }
    if flags.nnodes.is_some() {
        return with_rank.first().copied();
    }
    None
}

fn master_host(flags: &Placement, environment: &Environment, size: u32) -> Option<String> {
    if let Some(host) = &flags.master_addr {
        return Some(host.clone());
    }
    for name in ["MASTER_ADDR", "PET_MASTER_ADDR"] {
        if let Some(host) = environment.get(name) {
            return Some(host);
        }
    }
    let is_one_host = environment.get("OMPI_COMM_WORLD_LOCAL_SIZE") == Some(size.to_string());
    if is_one_host {
        return Some("127.0.0.1".to_owned());
    }
    // Under mpirun, Slurm's list does not say where rank 0 is.
    if environment.has("OMPI_COMM_WORLD_RANK") {
        return None;
    }
    let hosts = environment.get("SLURM_STEP_NODELIST")?;
    Some(first_host(&hosts))
}

fn master_port(flags: &Placement, environment: &Environment) -> anyhow::Result<u16> {
    if let Some(port) = flags.master_port {
        return Ok(port);
    }
    // torchrun listens on MASTER_PORT itself.
    if environment.has("TORCHELASTIC_RUN_ID") {
        return Ok(DEFAULT_PORT);
    }
    match environment.number("MASTER_PORT")? {
        Some(port) => u16::try_from(port).context("MASTER_PORT is no port"),
        None => Ok(DEFAULT_PORT),
    }
}

/// The first host of one of Slurm's lists: `rack2-gpu007` of `rack[2-3]-gpu[007,012],login`.
fn first_host(list: &str) -> String {
    let mut host = String::new();
    let mut rest = list;
    while let Some((plain, bracketed)) = rest.split_once('[') {
        // After a comma, the bracket belongs to a later host.
        if plain.contains(',') {
            break;
        }
        let (ranges, after) = bracketed.split_once(']').unwrap_or((bracketed, ""));
        host += plain;
        host += ranges.split([',', '-']).next().unwrap_or_default();
        rest = after;
    }
    host + rest.split(',').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(flags: &Placement, variables: &str) -> String {
        let variable = |name: &str| {
            variables
                .split(' ')
                .find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        match group(flags, variable) {
            Ok(Some(group)) => format!(
                "{}/{} {}:{}",
                group.rank, group.size, group.host, group.port
            ),
            Ok(None) => "alone".to_owned(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn each_launcher_is_understood() {
        let slurm = "SLURM_PROCID=1 SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_NODELIST=r[2-3]-gpu[007,012],login";
        let torch = "RANK=2 WORLD_SIZE=3 MASTER_ADDR=head MASTER_PORT=29500";
        for (variables, expected) in [
            ("", "alone"),
            ("SLURM_PROCID=0 SLURM_NTASKS=4", "alone"),
            (slurm, "1/4 r2-gpu007:19401"),
            (torch, "2/3 head:29500"),
            (
                &format!("{slurm} {torch} TORCHELASTIC_RUN_ID=x"),
                "2/3 head:19401",
            ),
            (
                "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2",
                "1/2 127.0.0.1:19401",
            ),
            (
                "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2",
                "say where node rank 0 is, with --master-addr",
            ),
            ("RANK=x WORLD_SIZE=2", "RANK is \"x\", not a number"),
        ] {
            assert_eq!(found(&Placement::default(), variables), expected);
        }
    }

    #[test]
    fn flags_fill_in_what_an_indexed_job_lacks() {
        let flags = Placement {
            nnodes: Some(4),
            master_addr: Some("job-0.job".to_owned()),
            ..Placement::default()
        };
        assert_eq!(
            found(&flags, "JOB_COMPLETION_INDEX=3"),
            "3/4 job-0.job:19401"
        );
        assert_eq!(
            found(&flags, ""),
            "say which node this is, with --node-rank"
        );
        assert_eq!(first_host("a,b[1-2]"), "a");
    }
}
