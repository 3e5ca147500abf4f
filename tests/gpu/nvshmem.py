"""The nvshmem probe, with two processing elements on the one GPU."""

import os
import shutil
import signal
import time
from pathlib import Path
from statistics import median

from gpu_node import probe, reading, smi, wait_for, wait_until_idle

LIBRARY = "libnvshmem_host.so.3"
CHECK = ["check", "--probe", "nvshmem"]


def installation():
    if "NVSHMEM_HOME" in os.environ:
        return Path(os.environ["NVSHMEM_HOME"]) / "lib"
    import nvidia.nvshmem  # PyTorch brings it.

    return Path(nvidia.nvshmem.__path__[0]) / "lib"


def prepare(node, directory):
    node.set({"libraries.nvshmem": directory / LIBRARY, "probes.nvshmem.elements_per_gpu": 2})
    wait_until_idle()


def processes(node):
    """Those that run the binary, with their parents."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "exe").readlink() == node.linkpulse:
                found[int(process.name)] = int((process / "stat").read_text().rsplit(")", 1)[1].split()[1])
        except OSError:
            pass
    return found


def assert_nothing_is_left(node):
    assert not processes(node)
    assert not list(Path("/tmp").glob("nvshmem-socket-*"))
    wait_for("the memory to be free", lambda: int(smi("memory.used")) < 100, seconds=5)


def nvshmem_put_is_quick_and_small(node):
    prepare(node, installation())
    seconds = []
    for _ in range(7):
        wait_until_idle()
        status, _ = node.json(*CHECK)
        seconds.append(probe(status, "nvshmem")["device_seconds"])
        put, barrier = (reading(status, "nvshmem", measure)["value"] for measure in ("put_bandwidth", "latency"))
        print(f"{seconds[-1]:.2f} s: put {put / 1e9:.1f} GB/s, barrier {barrier * 1e6:.0f} us")

    each = max(node.peak_mebibytes(lambda: reading(node.json(*CHECK)[0], "nvshmem", "latency")) for _ in range(3)) / 2
    print(f"median {median(seconds):.2f} s, {each:.0f} MiB each")
    print(
        *(line for line in node.timed([node.linkpulse, "doctor"])[0].stdout.splitlines() if "nvshmem" in line), sep="\n"
    )
    assert_nothing_is_left(node)
    assert median(seconds) < 1
    assert 100 < each < 800


def nvshmem_without_its_plugin(node):
    shutil.copy(installation() / LIBRARY, node.directory)
    prepare(node, node.directory)
    [target] = probe(node.json(*CHECK)[0], "nvshmem")["targets"]
    print(target)
    assert target["reason"] == "library_missing" and "nvshmem_bootstrap_uid" in target["detail"]
    assert_nothing_is_left(node)


def nvshmem_with_a_killed_element(node):
    prepare(node, installation())
    others = ("allreduce", "pcie", "host_copy", "topology", "gpu_links")
    node.set({f"probes.{name}.enabled": "false" for name in others})
    # A run ends with its release, after it has answered, so the kills fall in its first half.
    seconds = probe(node.json(*CHECK)[0], "nvshmem")["device_seconds"]
    for delay in (seconds * share for share in (0, 0.1, 0.2, 0.3, 0.4)):
        node.set({"state.dir": node.directory / f"state-{delay}"})
        wait_until_idle()
        exporter = node.serve()

        def elements(root=exporter.process.pid):
            parents = processes(node)
            return [pid for pid, parent in parents.items() if parents.get(parent) == root]

        victim = max(wait_for("the elements", elements))
        time.sleep(delay)
        os.kill(victim, signal.SIGKILL)
        wait_for("the failure", lambda own=exporter: own.metric('probe_runs_total{outcome="failed",probe="nvshmem"}'))
        [target] = probe(node.json("status")[0], "nvshmem")["targets"]
        assert list(processes(node)) == [exporter.process.pid]
        exporter.stop()
        print(target)
        assert target["reason"] == "crashed" and "was killed" in target["detail"]
        assert_nothing_is_left(node)


CHECKS = [nvshmem_put_is_quick_and_small, nvshmem_without_its_plugin, nvshmem_with_a_killed_element]
