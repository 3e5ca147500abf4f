//! Logs in which one run must not be taken for another, or for a part of it.

use super::Runs;
use crate::model::{Reason, Run};

const ARGUMENTS: &str = "# nThread 1 nGpus 1 minBytes 1024 maxBytes 2048 step: 2(factor)\n";
const HEADER: &str =
    "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n";
const END: &str = "# Out of bounds values : 0 OK\n";

fn read(log: &str) -> Vec<Run> {
    Runs::new(log.as_bytes()).map(Result::unwrap).collect()
}

fn reasons(log: &str) -> Vec<Reason> {
    read(log).iter().map(|run| run.reason).collect()
}

fn row(size: u64, redop: &str, wrong: u32) -> String {
    format!(
        "{size} {} float {redop} -1 1.0 1.00 1.50 {wrong} 1.0 1.00 1.50 {wrong}\n",
        size / 4
    )
}

fn perftest_table(gigabits: u32) -> String {
    format!(
        " #bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]\n 65536 5000 {gigabits}.00 {gigabits}.00 0.7\n"
    )
}

fn perftest(gigabits: u32) -> String {
    format!(
        " RDMA_Write BW Test\n Dual-port : OFF  Device : mlx5_0\n{}",
        perftest_table(gigabits)
    )
}

fn variants(log: &str) -> Vec<String> {
    read(log)
        .iter()
        .map(|run| {
            format!(
                "{} {}",
                run.test.as_deref().unwrap_or("-"),
                run.variant.join("/")
            )
        })
        .collect()
}

#[test]
fn the_final_count_of_wrong_values_blames_no_sweep_whose_rows_are_right() {
    let failed = "# Out of bounds values : 2 FAILED\n";
    let log = [HEADER, &row(1024, "sum", 8), &row(1024, "max", 0), failed].concat();
    assert_eq!(reasons(&log), [Reason::WrongData, Reason::Measured]);
    assert_eq!(
        reasons(&[HEADER, &row(1024, "sum", 0), failed].concat()),
        [Reason::WrongData]
    );
}

#[test]
fn two_programs_at_once_are_unreadable_and_one_after_a_dead_one_is_not() {
    let [small, large] = [1024, 2048].map(|size| row(size, "sum", 0));
    let in_step = [
        ARGUMENTS, ARGUMENTS, HEADER, HEADER, &small, &small, &large, &large, END, END,
    ]
    .concat();
    let staggered = [
        ARGUMENTS, HEADER, &small, ARGUMENTS, HEADER, &large, END, &small, &large, END,
    ]
    .concat();
    for log in [in_step, staggered] {
        let reasons = reasons(&log);
        assert!(
            reasons.len() > 1 && reasons.iter().all(|reason| *reason == Reason::Unreadable),
            "{log}"
        );
    }
    let whole = [ARGUMENTS, HEADER, &small, &large, END].concat();
    let after_a_death = [ARGUMENTS, HEADER, &small, &whole, &whole].concat();
    assert_eq!(
        reasons(&after_a_death),
        [Reason::Crashed, Reason::Measured, Reason::Measured]
    );
}

#[test]
fn somebodys_own_table_is_no_run() {
    for table in [
        "| Size | Latency (us) |\n| 1024 | 9.0 |\n",
        "Size  Ring time (us)\n1024  9.0\n",
    ] {
        assert_eq!(read(table), []);
        let after_osu = format!("# OSU MPI Latency Test v7.1\n# Size Latency (us)\n8 2.0\n{table}");
        assert_eq!(read(&after_osu)[0].rows.len(), 1);
    }
}

#[test]
fn a_gpu_buffer_counts_for_its_own_run_alone() {
    let log = format!(
        "allocated GPU buffer at 0x1\n{}deallocating GPU buffer 0x1\n{}",
        perftest(100),
        perftest(200)
    );
    assert_eq!(variants(&log), ["write_bw mlx5_0/gpu", "write_bw mlx5_0"]);
}

#[test]
fn a_run_that_fails_before_its_banner_has_crashed() {
    let log = format!(
        "{}Couldn't allocate MR with error=14\n Couldn't create IB resources\n{}",
        perftest(100),
        perftest(200)
    );
    assert_eq!(
        reasons(&log),
        [Reason::Measured, Reason::Crashed, Reason::Measured]
    );
}

#[test]
fn each_sides_table_is_a_variant_of_its_run() {
    let log = format!(
        "{} Local results: \n{} Remote results: \n{}",
        perftest(700),
        perftest_table(350),
        perftest_table(350)
    );
    assert_eq!(
        variants(&log),
        [
            "write_bw mlx5_0",
            "write_bw mlx5_0/local_side",
            "write_bw mlx5_0/remote_side"
        ]
    );
}

#[test]
fn perftests_json_shows_its_unit_by_its_rate_of_messages() {
    let json = |results: &str| {
        let log = format!(
            r#"{{"test_info": {{"test": "RDMA_Write_BW_Test", "Device": "mlx5_0"}}, "results": {{"MsgSize": 1048576, {results}}}}}"#
        );
        read(&log).remove(0)
    };
    let bandwidth = |results| json(results).rows[0].bandwidth_bytes_per_second;
    assert_eq!(
        bandwidth(r#""BW_average": 400.00, "MsgRate": 0.047684"#),
        Some(50e9)
    );
    assert_eq!(
        bandwidth(r#""BW_average": 400.00, "MsgRate": 0.000400"#),
        Some(400.0 * 1048576.0)
    );
    assert_eq!(json(r#""BW_average": 400.00"#).reason, Reason::Unreadable);
    assert_eq!(json(r#""t_typical": 2.0"#).rows[0].seconds, Some(2e-6));
    assert_eq!(json(r#""t_typical": 2.0"#).test, read(&perftest(1))[0].test);
}

#[test]
fn an_osu_collective_has_a_second_series_at_its_largest_size() {
    let log =
        "# OSU MPI Allreduce Latency Test v7.1\n# Size Avg Latency(us)\n4 20.0\n1048576 100.0\n";
    let mut imports = crate::import::Imports::default();
    imports.add(&read(log)[0]).unwrap();
    let series: Vec<_> = imports
        .series()
        .into_iter()
        .map(|series| (series.target, series.reading.unwrap().1.round()))
        .collect();
    assert_eq!(
        series[0],
        (
            "osu/mpi_allreduce_latency/1MiB".to_owned(),
            10_485_760_000.0
        )
    );
    assert_eq!(series[1].0, "osu/mpi_allreduce_latency/4B");
}

#[test]
fn a_label_names_the_host_of_a_run_that_does_not() {
    let labelled = |label: &str| -> String {
        perftest(100)
            .lines()
            .map(|line| format!("{label}: {line}\n"))
            .collect()
    };
    assert_eq!(read(&labelled("gpu-7"))[0].hosts, ["gpu-7"]);
    assert_eq!(read(&labelled("3"))[0].hosts, [""; 0]);
}
