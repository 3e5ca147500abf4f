"""`linkpulse bench` beside nccl-tests, and across processes that act as nodes."""

import json
import os
import socket
import subprocess
import time
from statistics import median

from gpu_node import reading, smi, wait_for, wait_until_idle
from nvshmem import installation, prepare

SWEEP = ["-b", "64M", "-e", "1G", "-f", "4", "-n", "20", "-w", "5"]
COLLECTIVES = ["all_reduce", "all_gather", "reduce_scatter", "alltoall", "sendrecv"]


def bandwidths(table):
    """Each size's bus bandwidth out of place and in place, read as a script for nccl-tests would."""
    rows = [line.split() for line in table.splitlines() if line.strip() and not line.startswith("#")]
    return {int(row[0]): (float(row[7]), float(row[11])) for row in rows if row[2] == "float"}


def collectives_beside_nccl_tests(node):
    ratios = []
    for collective in COLLECTIVES:
        peer, ours = [], []
        for _ in range(5):
            wait_until_idle()
            peer.append(bandwidths(node.run_peer(f"{collective}_perf", *SWEEP)[0].stdout))
            wait_until_idle()
            result, _ = node.timed([node.linkpulse, "bench", collective, *SWEEP])
            assert result.returncode == 0, result
            ours.append(bandwidths(result.stdout))
        assert list(ours[0]) == list(peer[0]) == [64 << 20, 256 << 20, 1 << 30]
        # Those two have no in-place form. nccl-tests times one unchecked, and we do not.
        for half in [0] if collective in ("alltoall", "sendrecv") else [0, 1]:
            pairs = [[median(run[size][half] for run in runs) for runs in (ours, peer)] for size in ours[0]]
            ratios += [own / other for own, other in pairs]
            figures = ", ".join(f"{own:.1f} / {other:.1f} = {own / other:.3f}" for own, other in pairs)
            print(f"{collective} {['out of', 'in'][half]} place: {figures}")

        (node.directory / "table").write_text(result.stdout)
        [run] = node.json("import", node.directory / "table", "--dry-run")[0]["runs"]
        read = {row["size_bytes"]: round(row["bus_bandwidth_bytes_per_second"] / 1e9, 2) for row in run["rows"]}
        assert (run["test"], run["ranks"], run["reason"]) == (collective, 2, "measured"), run
        assert read == {size: halves[0] for size, halves in ours[-1].items()}
    assert all(abs(ratio - 1) < 0.03 for ratio in ratios)


def sweep_from_the_smallest_size_to_the_memory_limit(node):
    wait_until_idle()
    report, seconds = node.json("bench", "allreduce", "-b", "8", "-e", "512G", "-f", "8", "-n", "3", "-w", "0")
    print(f"{len(report['sizes'])} sizes in {seconds:.1f} s; {report['notes']}")
    assert report["status"] == "healthy", report["findings"]
    assert report["sizes"][-1] <= report["size_limit"] < int(smi("memory.total")) * 2**20 / 4
    wait_until_idle()
    report, _ = node.json("bench", "allreduce", "--size", "256M", "--time", "2s")
    [row] = report["runs"][0]["rows"]
    print(row)
    assert row["wrong"] == 0
    assert row["spread"]["min_seconds"] <= row["spread"]["p50_seconds"] <= row["spread"]["max_seconds"]


def start_nodes(node, order, *arguments, variables=None):
    """`variables` has further ones by node rank."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    node.set({"probes.allreduce.ranks_per_gpu": 1})
    wait_until_idle()
    processes = {}
    for rank in order:
        node.environment["NCCL_HOSTID"] = f"node{rank}"
        place = [f"--nnodes={len(order)}", f"--node-rank={rank}", "--master-addr=127.0.0.1", f"--master-port={port}"]
        command = [node.linkpulse, "bench", "allreduce", *arguments, *place]
        own_variables = (variables or {}).get(rank)
        processes[rank] = node.start(command, own_variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        # Its signal thread starts just before it waits for the others.
        wait_for("it to start", lambda rank=rank: len(os.listdir(f"/proc/{processes[rank].pid}/task")) > 1)
    return processes


def two_nodes_in_either_order(node):
    for order in ([0, 1], [1, 0]):
        processes = start_nodes(node, order, "-b", "1M", "-e", "16M", "-f", "4", "--network", "socket", "--json")
        outputs = [processes[rank].communicate(timeout=120) for rank in (0, 1)]
        assert [process.returncode for process in processes.values()] == [0, 0], outputs
        report = json.loads(outputs[0][0])
        [run] = report["runs"]
        print(order, report["path"]["detail"], f"{run['rows'][-1]['bus_bandwidth_bytes_per_second'] / 1e9:.2f} GB/s")
        assert (run["nodes"], run["ranks"], [row["wrong"] for row in run["rows"]]) == (2, 2, [0, 0, 0])


def a_node_that_is_killed(node):
    for victim in (0, 1):
        processes = start_nodes(node, [0, 1], "--size", "16M", "--time", "10m")
        assert any("Rank  1" in line for line in processes[0].stdout)
        wait_for("the transfer", lambda: smi("utilization.gpu") != "0")
        processes[victim].kill()
        _, message = processes[1 - victim].communicate(timeout=30)
        print(message.splitlines()[0])
        assert processes[1 - victim].returncode == 1
        assert f"node rank {victim} (node{victim}) has died" in message
        wait_for("the GPU's memory to be free", lambda: int(smi("memory.used")) < 32)


def a_broken_node_of_four_is_isolated(node):
    """The nodes take turns on one GPU, so their rates say little. Only failures are checked."""
    node.environment["NCCL_NET"] = "Socket"
    arguments = ["--isolate", "--size", "1M", "-n", "3", "-w", "1", "--timeout", "30s", "--json"]
    started = time.monotonic()
    processes = start_nodes(node, range(4), *arguments, variables={2: {"NCCL_NET": "Missing"}})
    outputs = [process.communicate(timeout=120) for process in processes.values()]
    assert [process.returncode for process in processes.values()] == [1] * 4, outputs
    report = json.loads(outputs[0][0])
    assert "isolation" in report, outputs
    rounds = report["isolation"]["rounds"]
    print(f"{len(rounds)} rounds in {time.monotonic() - started:.1f} s:", *report["isolation"]["verdict"])
    groups = [group for one in rounds for group in one["groups"]]
    for group in groups:
        print("+".join(group["hosts"]), group["error"] or group["bus_bandwidth_bytes_per_second"])

    assert [group["hosts"] for group in groups if group["error"]] == [["node2"]] * 2
    assert "node2" in report["suspects"]
    assert {len(group["hosts"]) for group in groups} == {1, 2, 3}
    assert "socket" in report["path"]["transports"]
    wait_for("the GPU's memory to be free", lambda: int(smi("memory.used")) < 32)


def a_path_that_nccl_ignores(node):
    wait_until_idle()
    result, _ = node.timed([node.linkpulse, "bench", "allreduce", "--size", "16M", "--network", "socket"])
    print(result.stderr.splitlines()[0])
    assert result.returncode == 1
    assert "the network socket was not honoured: NCCL used p2p" in result.stderr


def probe_and_sweep(node, name, index, measure):
    """The probe's bandwidth, and then that of a sweep at the same size."""
    wait_until_idle()
    probed = reading(node.json("check", "--probe", name)[0], name, measure)
    wait_until_idle()
    report, _ = node.json("bench", name, "-b", "1K", "-e", str(probed["size_bytes"]), "-f", "4")
    largest = report["runs"][index]["rows"][-1]
    assert largest["size_bytes"] == probed["size_bytes"]
    return probed["value"], largest["bandwidth_bytes_per_second"]


def pcie_and_nvshmem_sweeps_agree_with_their_probes(node):
    """Medians of alternating runs, since copies on a shared host vary from one run to the next."""
    prepare(node, installation())
    for name, index, measure in [("pcie", 1, "device_to_host_bandwidth"), ("nvshmem", 0, "put_bandwidth")]:
        pairs = [probe_and_sweep(node, name, index, measure) for _ in range(5)]
        probed, swept = zip(*pairs)
        ratio = median(swept) / median(probed)
        runs = " ".join(f"{sweep / 1e9:.1f}/{probe / 1e9:.1f}" for probe, sweep in pairs)
        print(f"{name}, sweep/probe: {runs} GB/s: {ratio:.3f}")
        assert abs(ratio - 1) < 0.15


def nccl_debug_gives_the_log(node):
    for level, expected in [("INFO", "NCCL INFO Channel 00"), ("VERSION", "NCCL version 2.")]:
        wait_until_idle()
        result, _ = node.timed([node.linkpulse, "bench", "all_reduce_perf", "-b", "1M", "-e", "1M"], NCCL_DEBUG=level)
        assert result.returncode == 0 and expected in result.stderr, result
        assert ("Channel 00" in result.stderr) == (level == "INFO")
        assert list(bandwidths(result.stdout)) == [1 << 20]


CHECKS = [
    pcie_and_nvshmem_sweeps_agree_with_their_probes,
    nccl_debug_gives_the_log,
    collectives_beside_nccl_tests,
    sweep_from_the_smallest_size_to_the_memory_limit,
    two_nodes_in_either_order,
    a_node_that_is_killed,
    a_broken_node_of_four_is_isolated,
    a_path_that_nccl_ignores,
]
