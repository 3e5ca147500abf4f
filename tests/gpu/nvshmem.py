"""The nvshmem probe, with two processing elements on the one GPU."""

import os
import shutil
import signal
import time
from pathlib import Path
from statistics import median

from rig import probe, reading, smi, wait_for, wait_until_idle

LIBRARY = "libnvshmem_host.so.3"
CHECK = ["check", "--probe", "nvshmem"]


def installation():
    if "NVSHMEM_HOME" in os.environ:
        return Path(os.environ["NVSHMEM_HOME"]) / "lib"
    import nvidia.nvshmem  # PyTorch brings it.

    return Path(nvidia.nvshmem.__path__[0]) / "lib"


def prepare(rig, directory):
    rig.set({"libraries.nvshmem": directory / LIBRARY, "probes.nvshmem.elements_per_gpu": 2})
    wait_until_idle()


def processes(rig):
    """Those that run the binary, with their parents."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "exe").readlink() == rig.linkpulse:
                found[int(process.name)] = int((process / "stat").read_text().rsplit(")", 1)[1].split()[1])
        except OSError:
            pass
    return found


def assert_nothing_is_left(rig):
    assert not processes(rig)
    assert not list(Path("/tmp").glob("nvshmem-socket-*"))
    wait_for("the memory to be free", lambda: int(smi("memory.used")) < 100, seconds=5)


def nvshmem_put_is_quick_and_small(rig):
    prepare(rig, installation())
    seconds = []
    for _ in range(7):
        wait_until_idle()
        status, _ = rig.json(*CHECK)
        seconds.append(probe(status, "nvshmem")["device_seconds"])
        put, barrier = (reading(status, "nvshmem", measure)["value"] for measure in ("put_bandwidth", "latency"))
        print(f"{seconds[-1]:.2f} s: put {put / 1e9:.1f} GB/s, barrier {barrier * 1e6:.0f} us")

    each = max(rig.peak_mebibytes(lambda: reading(rig.json(*CHECK)[0], "nvshmem", "latency")) for _ in range(3)) / 2
    print(f"median {median(seconds):.2f} s, {each:.0f} MiB each")
    print(
        *(line for line in rig.timed([rig.linkpulse, "doctor"])[0].stdout.splitlines() if "nvshmem" in line), sep="\n"
    )
    assert_nothing_is_left(rig)
    assert median(seconds) < 1
    assert 100 < each < 800


def nvshmem_without_its_plugin(rig):
    shutil.copy(installation() / LIBRARY, rig.directory)
    prepare(rig, rig.directory)
    [target] = probe(rig.json(*CHECK)[0], "nvshmem")["targets"]
    print(target)
    assert target["reason"] == "library_missing" and "nvshmem_bootstrap_uid" in target["detail"]
    assert_nothing_is_left(rig)


def nvshmem_with_a_killed_element(rig):
    prepare(rig, installation())
    others = ("allreduce", "pcie", "host_copy", "topology", "gpu_links")
    rig.set({f"probes.{name}.enabled": "false" for name in others})
    for delay in (0, 0.1, 0.2, 0.3, 0.4):
        rig.set({"state.dir": rig.directory / f"state-{delay}"})
        wait_until_idle()
        exporter = rig.serve()

        def elements(root=exporter.process.pid):
            parents = processes(rig)
            return [pid for pid, parent in parents.items() if parents.get(parent) == root]

        victim = max(wait_for("the elements", elements))
        time.sleep(delay)
        os.kill(victim, signal.SIGKILL)
        wait_for("the failure", lambda own=exporter: own.metric('probe_runs_total{outcome="failed",probe="nvshmem"}'))
        [target] = probe(rig.json("status")[0], "nvshmem")["targets"]
        assert list(processes(rig)) == [exporter.process.pid]
        exporter.stop()
        print(target)
        assert target["reason"] == "crashed" and "was killed" in target["detail"]
        assert_nothing_is_left(rig)


CHECKS = [nvshmem_put_is_quick_and_small, nvshmem_without_its_plugin, nvshmem_with_a_killed_element]
