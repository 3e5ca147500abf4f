//! The examples at the foot of `--help`. A test holds each to the command line.

pub const MORE: &str = "--help adds examples and the settings.";

pub const ALL: &str = "\
Examples:
  linkpulse check                     probe this node now, and judge it
  linkpulse status                    ask the running exporter
  linkpulse history --since 2d        see what has happened
  linkpulse report > ticket.md        write it up for a vendor
  linkpulse fleet 'gpu[001-128]'      find the nodes that stand out
  linkpulse --config.file lp.yaml     run the exporter";

pub const CHECK: &str = "\
Examples:
  linkpulse check
  linkpulse check --probe pcie --verbose
  linkpulse check --json > node.json      for `linkpulse fleet`";

pub const STATUS: &str = "\
Examples:
  linkpulse status
  linkpulse status --quiet
  linkpulse status --web.listen-address gpu-7:19400";

pub const HISTORY: &str = "\
Examples:
  linkpulse history
  linkpulse history --since 2026-03-03 --until 2026-03-04
  linkpulse history --since 12h --probe allreduce      hour by hour";

pub const REPORT: &str = "\
Examples:
  linkpulse report > ticket.md
  linkpulse report --since 3d";

pub const FLEET: &str = "\
Examples:
  linkpulse fleet rack/*.json
  linkpulse fleet 'gpu[001-128]'
  linkpulse fleet 'https://gpu[001-128]' --ca-file ca.pem --user ops --password-file secret
  linkpulse fleet --prometheus http://prometheus:9090 --selector 'cluster=\"east\"'";

pub const BASELINE: &str = "\
Examples:
  linkpulse baseline show --probe allreduce
  linkpulse baseline set --probe allreduce 430GB/s
  linkpulse baseline reset --all";

pub const PAUSE: &str = "\
Examples:
  linkpulse pause --for 2h
  linkpulse pause --name job-7 --gpus 0,1
  linkpulse pause --maintenance       before a driver upgrade";

pub const TOPO: &str = "\
Examples:
  linkpulse topo
  linkpulse topo --from nvidia-smi-topo.txt
  linkpulse topo diff good-node.json";

pub const DOCTOR: &str = "\
Examples:
  linkpulse doctor
  linkpulse doctor --from dmesg.txt ibstat.txt job.log.gz";

pub const BENCH: &str = "\
Examples:
  linkpulse bench all_reduce_perf -b 8 -e 8G -f 2 -g 8
  linkpulse bench allreduce --size 1G --time 1m
  linkpulse bench allreduce --isolate      under srun or mpirun: names the slow nodes
  linkpulse bench pcie --gpus 0,1
  linkpulse bench rdma -d mlx5_0";

pub const IMPORT: &str = "\
Examples:
  linkpulse import nightly.log
  linkpulse import --dry-run logs/*.gz      names the slow host, and records nothing";

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use crate::cli::Cli;

    use crate::cli::nccl_tests::without_program_path;

    #[test]
    fn every_example_is_a_valid_command() {
        let root = Cli::command();
        let commands = root.get_subcommands().chain([&root]);
        let texts: Vec<_> = commands
            .filter_map(|command| command.get_after_long_help())
            .collect();
        assert!(texts.len() > 10);
        for text in texts {
            for example in text.to_string().lines().skip(1) {
                let command = example
                    .trim()
                    .split("  ")
                    .next()
                    .unwrap()
                    .split(" > ")
                    .next()
                    .unwrap();
                let words = command.split(' ').map(|word| word.trim_matches('\''));
                let words = without_program_path(words.map(Into::into).collect());
                assert!(Cli::try_parse_from(words).is_ok(), "{example}");
            }
        }
    }
}
