use proptest::prelude::*;

use super::*;
use crate::properties::damaged;

const HEAD: &str = "\
# nThread 1 nGpus 2 minBytes 1048576 maxBytes 4194304 step: 4(factor) warmup iters: 5 iters: 20 validation: 1
#  Rank  0 Group  0 Pid  11 on  left device  0 [0x10] NVIDIA H100
#  Rank  1 Group  0 Pid  11 on  left device  1 [0x20] NVIDIA H100
#  Rank  2 Group  0 Pid  12 on right device  0 [0x10] NVIDIA H100
#  Rank  3 Group  0 Pid  12 on right device  1 [0x20] NVIDIA H100
";
const HEADER: &str =
    "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n";
/// Each row in the three pieces that it is written in.
const ROWS: [[&str; 3]; 2] = [
    [
        "  1048576  262144  float  sum  -1",
        "  52.43  20.00  30.00  0",
        "  52.43  20.00  30.00  0",
    ],
    [
        "  4194304  1048576  float  sum  -1",
        "  1.0e+02  40.00  60.00  0",
        "  104.9  39.98  59.97  0",
    ],
];
const END: &str = "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 45\n";

fn table(between_pieces: &str) -> String {
    ROWS.map(|pieces| pieces.join(between_pieces) + "\n")
        .concat()
}

fn log() -> String {
    [HEAD, HEADER, &table(""), END].concat()
}

fn read(log: impl AsRef<[u8]>) -> Vec<Run> {
    Runs::new(log.as_ref())
        .map(|run| Run {
            line: None,
            ..run.unwrap()
        })
        .collect()
}

#[track_caller]
fn only(log: &str) -> Run {
    let [run] = read(log).try_into().unwrap();
    run
}

fn prefixed(prefix: &str, text: &str) -> String {
    text.lines()
        .map(|line| format!("{prefix}{line}\n"))
        .collect()
}

#[test]
fn a_clean_log_gives_its_out_of_place_half() {
    let run = only(&log());
    assert_eq!(
        (run.test.as_deref(), run.ranks, run.nodes, run.reason),
        (Some("all_reduce"), Some(4), Some(2), Reason::Measured)
    );
    let rows: Vec<_> = run
        .rows
        .iter()
        .map(|row| {
            (
                row.size_bytes,
                row.bus_bandwidth_bytes_per_second,
                row.wrong,
            )
        })
        .collect();
    assert_eq!(
        rows,
        [
            (1 << 20, Some(30e9), Some(0)),
            (4 << 20, Some(60e9), Some(0))
        ]
    );
}

#[test]
fn how_it_was_saved_makes_no_difference() {
    let utf16: Vec<_> = format!("\u{feff}{}", log().replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(read(utf16), read(log()));
    for saved in [
        log().replace('\n', "\r\n"),
        log().replace('\n', "\r"),
        log().replace(' ', "\u{a0}"),
        log().replace("  ", "\t"),
        log().replace("float", "\x1b[1mfloat\x1b[0m"),
        format!("\u{feff}It is slow:\n\n```text\n{}```\nWhy?", log()),
        prefixed("> ", &log()),
        prefixed("I1225 wrapper.py:7] ", &log()),
    ] {
        assert_eq!(read(&saved), read(log()), "{saved}");
    }
}

#[test]
fn a_launchers_prefix_may_also_land_within_a_row() {
    for prefix in [
        "[1,0]<stdout>:",
        "[prterun-left-77@1,0]<stdout>: ",
        "Fri Dec 25 12:00:00 2026[1,0]<stdout>:",
        "0: ",
        " 0: ",
        "[0] ",
        "[pod/launcher-x7/main] 2026-12-25T12:00:00.123456789Z ",
        "2026-12-25T12:00:00.5+01:00 stdout F ",
        "left: ",
    ] {
        for between in ["", prefix, &format!("\n{prefix}")] {
            let rows = ROWS
                .map(|pieces| format!("{prefix}{}\n", pieces.join(between)))
                .concat();
            let saved = [
                prefixed(prefix, HEAD),
                prefixed(prefix, HEADER),
                rows,
                prefixed(prefix, END),
            ]
            .concat();
            assert_eq!(read(&saved), read(log()), "{saved}");
        }
    }
}

#[test]
fn nccls_messages_may_come_between_and_within_rows() {
    for message in [
        "left:11:12 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/IPC\n",
        "3f2a9c01b7de:11:12 [0] NCCL INFO Launch mode Parallel\n",
        " 3f2a9c01b7de:11:12 [0] NCCL INFO Launch mode Parallel\n",
        "summit7:11:12 [1] NCCL INFO 4 coll channels\nNCCL version 2.28.9+cuda13.0\n",
        "\n[2026-12-25 12:00:00] left:11:12 [0] misc/ibvwrap.cc:12 NCCL WARN 3 4 float\n",
        "[1,3]<stdout>:10-0-0-7:11:12 [0] NCCL INFO Connected all rings\n",
    ] {
        let saved = [
            HEAD,
            message,
            HEADER,
            message,
            &table(message),
            message,
            END,
        ]
        .concat();
        assert_eq!(read(&saved), read(log()), "{saved}");
    }
}

#[test]
fn every_layout_is_read_and_shows_its_collective() {
    let (old, new) = (
        "time algbw busbw error time algbw busbw error",
        "time algbw busbw #wrong time algbw busbw #wrong",
    );
    let per_iteration = "time algbw busbw #wrong i_min i_max i_p99 i_cv%";
    for (columns, row, test, ranks) in [
        (
            format!("redop {old}"),
            "250000 float sum 10 100.00 175.00 5e-07 10 100.00 175.00 5e-07",
            Some("all_reduce"),
            Some(8),
        ),
        (
            old.to_owned(),
            "62500 float 10 100.00 175.00 0e+00 10 100.00 175.00 0e+00",
            Some("all_gather"),
            Some(4),
        ),
        (
            format!("root {old}"),
            "250000 float 0 10 100.00 175.00 N/A 10 100.00 175.00 N/A",
            Some("broadcast"),
            None,
        ),
        (
            format!("redop {old}"),
            "62500 float 10 100.00 175.00 0e+00 10 100.00 175.00 N/A",
            Some("alltoall"),
            Some(4),
        ),
        (
            format!("redop root {new}"),
            "62500 float sum -1 10 100.00 175.00 0 10 100.00 175.00 0",
            Some("reduce_scatter"),
            Some(4),
        ),
        (
            format!("redop root {new}"),
            "62500 float none -1 10 100.00 175.00 N/A 10 100.00 175.00 N/A",
            None,
            Some(4),
        ),
        (
            format!("redop root {new} timestamp"),
            "250000 float sum 0 10 175.00 175.00 0 10 1.00 1.00 0 2026-12-25 12:00:00",
            Some("reduce"),
            None,
        ),
        (
            format!("redop root {new}"),
            "250000 float sum -1 10 175.00 175.00 0 10 175.00 175.00 N/A",
            Some("sendrecv"),
            None,
        ),
        (
            format!("redop root {new}"),
            "250000 float sum -1 10 175.00 175.00 N/A 10 175.00 175.00 N/A",
            None,
            None,
        ),
        (
            "redop root time algbw busbw #wrong".to_owned(),
            "250000 float sum -1 10 100.00 175.00 0",
            Some("all_reduce"),
            Some(8),
        ),
        (
            format!("redop root {per_iteration} {per_iteration}"),
            "250000 float sum -1 10 100.00 175.00 0 9 11 11 1.5 10 1.00 1.75 0 9 11 11 1.5",
            Some("all_reduce"),
            Some(8),
        ),
    ] {
        let run = only(&format!("# size count type {columns}\n 1000000 {row}\n"));
        assert_eq!(
            (run.test.as_deref(), run.ranks, run.nodes, run.reason),
            (test, ranks, None, Reason::Measured),
            "{row}"
        );
        assert_eq!(run.rows[0].bus_bandwidth_bytes_per_second, Some(175e9));
    }
}

#[test]
fn rows_alone_are_read_but_ranks_are_not_guessed_from_too_few_digits() {
    assert_eq!(
        only(&table("")),
        Run {
            nodes: None,
            hosts: Vec::new(),
            gpu_model: None,
            identity: 0,
            ..only(&log())
        }
    );
    assert_eq!(
        only("1048576 262144 float sum -1 1048 1.00 1.98 0 1048 1.00 1.98 0").ranks,
        None
    );
}

#[test]
fn wrong_values_fail_a_run_wherever_they_are_told() {
    let old = log().replace("#wrong", "error");
    for (saved, line) in [
        (
            log().replace("59.97  0", "59.97  1.2e+06"),
            "line 8: 1200000 wrong",
        ),
        (
            log().replace(": 0 OK", ": 2 FAILED"),
            "line 9: 2 out of bounds",
        ),
        (old.replace("60.00  0", "60.00  5e-01"), "line 8"),
        (old.replace("60.00  0", "60.00  nan"), "line 8"),
        (old.replace("60.00  0", "60.00  1e-07*"), "line 8"),
    ] {
        let run = only(&saved);
        assert!(
            run.reason == Reason::WrongData && run.detail.starts_with(line),
            "{run:?}"
        );
    }
}

#[test]
fn a_run_that_died_does_not_cost_the_next() {
    let first_row = ROWS[0].concat() + "\n";
    let failure = "left: Test NCCL failure common.cu:401 'remote process exited'\n";
    for (dead, detail) in [
        (
            [HEAD, HEADER, ROWS[0][0], failure].concat(),
            "line 7: Test NCCL failure",
        ),
        (
            [HEAD, HEADER, &first_row].concat(),
            "line 1: the run that begins here stops after 1048576 bytes",
        ),
        (
            HEAD.to_owned(),
            "line 1: the run that begins here has no result",
        ),
    ] {
        let runs = read(dead + &log());
        assert!(
            runs[0].reason == Reason::Crashed && runs[0].detail.starts_with(detail),
            "{runs:?}"
        );
        assert_eq!(runs[1..], read(log()));
    }
    assert_eq!(
        read([HEAD, HEADER, &table("")].concat()),
        read(log()),
        "only the last lines were left out"
    );
}

#[test]
fn what_is_ambiguous_names_its_line() {
    for saved in [
        log().replace("  30.00  0  52.43", "  0  52.43"),
        log().replace("  -1  52.43", "  -1  7  52.43"),
        log().replace("20.00", "20,00"),
        log().replace("  1048576  262144  float", "  1048576  float"),
        log().replace("  -1  52.43  20.00", "  -1\n  52.43  2000.00"),
    ] {
        let run = only(&saved);
        assert!(
            run.reason == Reason::Unreadable && run.detail.starts_with("line 7: "),
            "{run:?}"
        );
    }
}

#[test]
fn cycles_types_and_interleaved_hosts_are_runs_of_their_own() {
    let runs = read(
        [
            HEAD,
            HEADER,
            &table(""),
            &table(""),
            &table("").replace("float", "int32"),
            END,
        ]
        .concat(),
    );
    assert_eq!(
        runs.iter()
            .map(|run| (run.rows.len(), run.variant.join("")))
            .collect::<Vec<_>>(),
        [
            (2, String::new()),
            (2, String::new()),
            (2, "int32".to_owned())
        ]
    );
    let shared: String = log()
        .lines()
        .map(|line| format!("a: {line}\nb: {line}\n"))
        .collect();
    assert_eq!(read(shared), read(log().repeat(2)));
}

const NCCL_JSON: &str = r#"{"args": ["build/all_reduce_perf"], "config": {"ngpus": 4, "devices": [{"hostname": "a"}, {"hostname": "b"}]},
"results": [{"size": 8, "count": 2, "type": "float", "redop": "sum", "root": "    -1",
  "out_of_place": {"time": 8.0, "alg_bw": 0.001, "bus_bw": 0.001, "nwrong": 0.0}, "in_place": {"nwrong": 3.0}}],
"out_of_bounds": {"count": 1}}"#;

#[test]
fn json_of_both_vendors_is_read() {
    let summary = |run: Run| {
        (
            run.tool,
            run.test,
            run.ranks,
            run.nodes,
            run.rows[0].bus_bandwidth_bytes_per_second,
            run.rows[0].wrong,
        )
    };
    let all_reduce = Some("all_reduce".to_owned());
    let nccl = only(&format!("```json\n{NCCL_JSON}\n```"));
    assert_eq!(
        summary(nccl),
        (
            "nccl-tests".to_owned(),
            all_reduce.clone(),
            Some(8),
            Some(2),
            Some(1e6),
            Some(3)
        )
    );
    let half = |in_place, bus| {
        format!(
            r#"{{"name":"AllReduce", "nodes":2, "ranks":4, "gpusPerRank":4, "size":8, "inPlace":{in_place}, "algBw":1, "busBw":{bus}, "wrong":"0"}}"#
        )
    };
    let rccl = only(&format!("[\n{},\n{}\n]", half(0, 2), half(1, 3)));
    assert_eq!(
        summary(rccl),
        (
            "rccl-tests".to_owned(),
            all_reduce,
            Some(16),
            Some(2),
            Some(2e9),
            Some(0)
        )
    );
    assert!(
        only(&NCCL_JSON[..170])
            .detail
            .starts_with("line 2: the JSON ends early")
    );
}

const PERFTEST: &str = "\
   RDMA_Write BW Test
 Dual-port : OFF\t\tDevice : mlx5_3
 local address: LID 0x2a QPN 0x01
 remote address: LID 0x2a QPN 0x02
 #bytes  #iterations  BW peak[MB/sec]  BW average[MB/sec]  MsgRate[Mpps]
 65536  5000  1100.00  1000.00\t\t0.016
";

#[test]
fn perftests_megabytes_are_mebibytes_and_the_other_ends_copy_is_no_run() {
    let run = only(PERFTEST);
    assert_eq!(
        (run.test.as_deref(), run.nodes, &run.variant[..]),
        (Some("write_bw"), Some(1), &["mlx5_3".to_owned()][..])
    );
    assert_eq!(
        run.rows[0].bandwidth_bytes_per_second,
        Some(1_048_576_000.0)
    );
    assert_eq!(
        only(&PERFTEST.replace("MB/sec", "Gb/sec")).rows[0].bandwidth_bytes_per_second,
        Some(125e9)
    );
    assert_eq!(only(&PERFTEST.repeat(2)).rows, run.rows);
    assert_eq!(
        only(
            &PERFTEST
                .lines()
                .map(|line| format!("{line}\n{line}\n"))
                .collect::<String>()
        )
        .rows,
        run.rows
    );
    assert_eq!(
        only(&PERFTEST.replace("1100.00", "")).reason,
        Reason::Unreadable
    );
    assert_eq!(
        only(&format!("{PERFTEST} Completion with error at client")).reason,
        Reason::Crashed
    );
    let latency = "#bytes #iterations t_min[usec] t_max[usec] t_typical[usec] t_avg[usec] t_stdev[usec] \
                   99% percentile[usec] 99.9% percentile[usec]\n2 1000 1 9 2 3 1 8 9";
    assert_eq!(only(latency).rows[0].seconds, Some(2e-6));
}

const OSU: &str = "# OSU MPI-CUDA Bandwidth Test v7.4\n# Send Buffer on DEVICE (D) and Receive Buffer on HOST (H)\n\
                   # Size  Bandwidth (MB/s)  Validation\n1024  2000.00  Pass\n";

#[test]
fn osu_has_decimal_megabytes_and_may_validate() {
    let run = only(OSU);
    assert_eq!(
        (run.test.as_deref(), run.ranks, run.variant.join("")),
        (
            Some("mpi_cuda_bandwidth"),
            Some(2),
            "device_to_host".to_owned()
        )
    );
    assert_eq!(
        (run.rows[0].bandwidth_bytes_per_second, run.rows[0].wrong),
        (Some(2e9), Some(0))
    );
    assert_eq!(only(&OSU.replace("Pass", "Fail")).reason, Reason::WrongData);
    let barrier = only("# OSU MPI Barrier Latency Test\n# Avg Latency(us)\n   4.00\n");
    assert_eq!((barrier.ranks, barrier.rows[0].seconds), (None, Some(4e-6)));
}

const PINGPONG: &str =
    "  1024:\t2.000 us\t512.00 MB/s\t488.28 MiB/s\n  2048:\t2.000 us\t1024.00 MB/s\t976.56 MiB/s\n";

#[test]
fn knem_pingpong_needs_no_line_ends() {
    assert_eq!(
        only(PINGPONG).rows[1].bandwidth_bytes_per_second,
        Some(1.024e9)
    );
    assert_eq!(only(&PINGPONG.replace('\n', " ")), only(PINGPONG));
}

#[test]
fn any_tools_log_may_have_a_prefix_or_tell_of_a_death_or_of_wrong_data() {
    for (log, wrong) in [
        (PERFTEST, "VALIDATION: FAILED - 3 errors"),
        (OSU, "DATA VALIDATION ERROR: osu_bw exited"),
    ] {
        assert_eq!(
            read(prefixed("Dec 25 12:00:00 left bash[7]: ", log)),
            read(log)
        );
        assert_eq!(only(&format!("{log}{wrong}")).reason, Reason::WrongData);
    }
    for log in [PERFTEST, OSU, &table("")] {
        assert_eq!(
            only(&format!(
                "{log}srun: error: left: task 0: Segmentation fault"
            ))
            .reason,
            Reason::Crashed
        );
    }
    assert_eq!(
        read(log() + "left: Test CUDA failure common.cu:9 'no device'")[1].reason,
        Reason::Crashed
    );
}

#[test]
fn perftest_on_another_device_or_from_a_gpu_is_another_run() {
    let runs = read(
        [
            PERFTEST,
            &PERFTEST.replace("mlx5_3", "mlx5_4"),
            "cuMemAlloc() of a GPU buffer\n",
            PERFTEST,
        ]
        .concat(),
    );
    assert_eq!(
        runs.iter()
            .map(|run| run.variant.join(" "))
            .collect::<Vec<_>>(),
        ["mlx5_3", "mlx5_4", "mlx5_3 gpu"]
    );
}

#[test]
fn a_shortened_list_of_ranks_is_not_believed() {
    let short: String = log()
        .lines()
        .filter(|line| !line.contains("right"))
        .map(|line| format!("{line}\n"))
        .collect();
    assert_eq!(
        only(&short),
        Run {
            nodes: None,
            hosts: vec!["left".to_owned()],
            identity: only(&short).identity,
            ..only(&log())
        }
    );
    assert_eq!(only(&log().replace('\n', " ")).reason, Reason::Unreadable);
}

#[test]
fn json_and_text_may_follow_each_other() {
    for other in ["{\"level\": \"info\"}\n", "{\n", "[\n"] {
        assert_eq!(read(other.to_owned() + &log()), read(log()));
    }
    assert_eq!(read([&log(), NCCL_JSON, "\n", &log()].concat()).len(), 3);
}

#[test]
fn one_file_may_hold_several_tools() {
    let parts = [PERFTEST, &log(), OSU, PERFTEST, PINGPONG]
        .map(|part| part.replace("1000.00", &fastrand::u32(1..).to_string()));
    assert_eq!(
        read(parts.concat()),
        parts.iter().flat_map(read).collect::<Vec<_>>()
    );
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 1000, ..crate::seeded() })]

    #[test]
    fn a_damaged_log_gives_only_series_that_can_be_stored(
        saved in prop_oneof![damaged(&log()), damaged(NCCL_JSON), damaged(PERFTEST), damaged(OSU), damaged(PINGPONG)],
    ) {
        let mut imports = crate::import::Imports::default();
        read(saved).iter().for_each(|run| imports.add(run).unwrap());
        for series in imports.series() {
            prop_assert!(series.target.chars().all(|c| c.is_ascii_alphanumeric() || "._/".contains(c)));
            prop_assert!(series.reading.is_none_or(|(_, value)| value.is_normal() && value > 0.0));
        }
    }
}
