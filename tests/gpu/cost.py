"""What the probes take from a GPU."""

from statistics import median

from nvshmem import LIBRARY, installation
from rig import probe, reading, wait_until_idle

SWEEP = ["-b", "512M", "-e", "8G", "-f", "2"]
DEFAULT_PERIODS = {"allreduce": 300, "pcie": 300, "nvshmem": 3600}


def allreduce_beside_the_usual_sweep(rig):
    runs = (
        lambda: rig.json("check", "--probe", "allreduce"),
        lambda: rig.nccl_tests(*SWEEP),
    )
    rounds = []
    for _ in range(3):
        rounds.append([])
        for run in runs:
            wait_until_idle()
            rounds[-1].append(run()[1])
    seconds = [median(times) for times in zip(*rounds)]
    memory = [rig.peak_mebibytes(run) for run in runs]
    print(f"start to exit {seconds[0]:.2f} s, nccl-tests {seconds[1]:.2f} s: {seconds[0] / seconds[1]:.3f}")
    print(f"GPU memory {memory[0]} MiB, nccl-tests {memory[1]} MiB: {memory[0] / memory[1]:.3f}")
    assert seconds[0] <= seconds[1] / 5
    assert 0 < memory[0] <= memory[1] / 10


def share_of_an_idle_gpus_time(rig):
    rig.set({"libraries.nvshmem": installation() / LIBRARY, "probes.nvshmem.elements_per_gpu": 2})
    rounds = []
    for _ in range(7):
        wait_until_idle()
        rounds.append(rig.json("check")[0])
        reading(rounds[-1], "nvshmem", "put_bandwidth")
    share = 0
    for name, period in DEFAULT_PERIODS.items():
        seconds = median(probe(status, name)["device_seconds"] for status in rounds)
        print(f"{name}: {seconds:.2f} s in {period}")
        share += seconds / period
    print(f"held {share:.3%} of the time")
    assert 0 < share <= 0.006


CHECKS = [allreduce_beside_the_usual_sweep, share_of_an_idle_gpus_time]
