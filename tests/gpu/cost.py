"""What the probes take from a GPU and its host."""

import json
import resource
import sys
import time
from pathlib import Path
from statistics import median

from gpu_node import probe, reading, wait_until_idle
from nvshmem import LIBRARY, installation

SWEEP = ["-b", "512M", "-e", "8G", "-f", "2"]
DEFAULT_PERIODS = {"allreduce": 300, "pcie": 300, "nvshmem": 3600}


def allreduce_beside_the_usual_sweep(node):
    runs = (
        lambda: node.json("check", "--probe", "allreduce"),
        lambda: node.nccl_tests(*SWEEP),
    )
    rounds = []
    for _ in range(3):
        rounds.append([])
        for run in runs:
            wait_until_idle()
            rounds[-1].append(run()[1])
    seconds = [median(times) for times in zip(*rounds)]
    memory = [node.peak_mebibytes(run) for run in runs]
    print(f"start to exit {seconds[0]:.2f} s, nccl-tests {seconds[1]:.2f} s: {seconds[0] / seconds[1]:.3f}")
    print(f"GPU memory {memory[0]} MiB, nccl-tests {memory[1]} MiB: {memory[0] / memory[1]:.3f}")
    assert seconds[0] <= seconds[1] / 5
    assert 0 < memory[0] <= memory[1] / 10


def a_round_beside_its_allreduce_alone(node):
    """One GPU has no peer, so the default round is `allreduce` and `pcie`. Sharing must not change their readings."""
    rounds = {"round": ["allreduce", "pcie", "peer_copy"], "allreduce": ["allreduce"], "pcie": ["pcie"]}
    runs = {name: [] for name in rounds}
    for _ in range(11):
        for name, probes in rounds.items():
            wait_until_idle()
            runs[name].append(node.json("check", *(f"--probe={one}" for one in probes)))

    seconds = {name: median(seconds for _, seconds in of_one) for name, of_one in runs.items()}
    ratio = seconds["round"] / seconds["allreduce"]
    print(f"a round {seconds['round']:.3f} s, its allreduce alone {seconds['allreduce']:.3f} s: {ratio:.3f}")
    print(f"pcie alone {seconds['pcie']:.3f} s")
    print(f"GPU memory of a round: {node.peak_mebibytes(lambda: node.json('check'))} MiB")
    shifts = []
    for name, measure in [("allreduce", "bus_bandwidth"), ("pcie", "device_to_host_bandwidth")]:
        shared, alone = (
            median(reading(status, name, measure)["value"] for status, _ in runs[kind]) for kind in ("round", name)
        )
        print(f"{measure} in a round {shared / 1e9:.1f} GB/s, alone {alone / 1e9:.1f}: {shared / alone:.3f}")
        shifts.append(abs(shared / alone - 1))
    assert ratio <= 1.10
    assert max(shifts) < 0.03


def share_of_an_idle_gpus_time(node):
    node.set({"libraries.nvshmem": installation() / LIBRARY, "probes.nvshmem.elements_per_gpu": 2})
    rounds = []
    for _ in range(7):
        wait_until_idle()
        rounds.append(node.json("check")[0])
        reading(rounds[-1], "nvshmem", "put_bandwidth")
    share = 0
    for name, period in DEFAULT_PERIODS.items():
        seconds = median(probe(status, name)["device_seconds"] for status in rounds)
        print(f"{name}: {seconds:.2f} s in {period}")
        share += seconds / period
    print(f"held {share:.3%} of the time")
    assert 0 < share <= 0.006


def allreduce_beside_the_vendors_start_up(node):
    variables = {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_SOCKET_IFNAME": "=lo", "NCCL_RAS_ENABLE": "0"}
    floors, ours = [], []
    for _ in range(7):
        wait_until_idle()
        command = [sys.executable, Path(__file__).with_name("floor.py")]
        result, _ = node.timed(command, CUDA_DEVICE_MAX_CONNECTIONS="2", **variables)
        ended = time.monotonic()
        assert result.returncode == 0, result
        steps, done = json.loads(result.stdout.splitlines()[-1])
        floors.append(steps | {"release": ended - done})
        wait_until_idle()
        status, _ = node.json("check", "--probe", "allreduce")
        reading(status, "allreduce", "bus_bandwidth")
        ours.append(probe(status, "allreduce")["device_seconds"])
    print(", ".join(f"{step} {median(floor[step] for floor in floors):.2f} s" for step in floors[0]))
    floor = median(sum(floor.values()) for floor in floors)
    print(f"the vendors alone {floor:.2f} s, the probe {median(ours):.2f} s: {median(ours) / floor:.2f}")
    assert median(ours) <= 1.5 * floor


def passive_share_of_a_core(node):
    """Each run also pays for starting the command, which the exporter does once."""

    def cpu_seconds(name):
        wait_until_idle()
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        assert probe(node.json("check", "--probe", name)[0], name)["outcome"] == "ok"
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    shares = {}
    for name, period in {"gpu_links": 30, "topology": 60, "allreduce": 300, "pcie": 300, "host_copy": 300}.items():
        seconds = median(cpu_seconds(name) for _ in range(5))
        shares[name] = seconds / period
        print(f"{name}: {seconds:.3f} s in {period}")
    beside_a_job = shares["gpu_links"] + shares["topology"]
    print(f"{sum(shares.values()):.2%} of a core on an idle node, {beside_a_job:.2%} of that passive")
    assert 0 < beside_a_job <= 0.005


CHECKS = [
    allreduce_beside_the_usual_sweep,
    allreduce_beside_the_vendors_start_up,
    a_round_beside_its_allreduce_alone,
    share_of_an_idle_gpus_time,
    passive_share_of_a_core,
]
