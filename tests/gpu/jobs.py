"""Real jobs beside the running exporter: none may fail, and none may be slowed."""

import random
import statistics
import subprocess
import threading
import time
from pathlib import Path

from exporter import runs
from gpu_node import wait_for, wait_until_idle

BACK_TO_BACK = {
    "probes.allreduce.period": "1ms",
    "probes.pcie.period": "1ms",
    "probes.host_copy.enabled": False,
    "baseline.learn_interval": "1ms",
    "baseline.confirm_interval": "1ms",
    "guard.retry_interval": "100ms",
}


def gpu_workers(exporter):
    """The exporter's children that have started CUDA."""
    workers = set()
    for children in Path(f"/proc/{exporter.process.pid}/task").glob("*/children"):
        try:
            for pid in children.read_text().split():
                if "linkpulse-probe" in Path(f"/proc/{pid}/comm").read_text() and gpu_files(pid) >= 4:
                    workers.add(pid)
        except OSError:
            continue
    return workers


def gpu_files(pid):
    try:
        return sum(
            str(file.readlink()).removeprefix("/dev/nvidia").isdigit() for file in Path(f"/proc/{pid}/fd").iterdir()
        )
    except OSError:
        return 0


def proceed(job):
    job.stdin.write("\n")
    job.stdin.flush()


def start_greedy_job(node, exporter, kind, chance):
    """Whether it got its memory, and the seconds from its first open file to the end of the worker it met."""
    job = node.job(kind)
    assert job.stdout.readline() == "loaded\n"
    wait_for("probing to resume", lambda: gpu_workers(exporter))
    time.sleep(chance.uniform(0, 1.5))
    proceed(job)
    while job.poll() is None and not gpu_files(job.pid):
        time.sleep(0.001)
    first_sign, met = time.monotonic(), gpu_workers(exporter)
    # The exporter reaps a worker once the driver has taken its memory back.
    while any(Path(f"/proc/{pid}").exists() for pid in met):
        time.sleep(0.001)
    seconds = time.monotonic() - first_sign if met else None
    return job.wait(timeout=60) == 0, seconds


def race(node, count):
    exporter, chance = node.serve(), random.Random(1)
    kinds = ["greedy-torch" if index % 10 == 9 else "greedy" for index in range(count)]
    results = [start_greedy_job(node, exporter, kind, chance) for kind in kinds]
    failed = sum(not worked for worked, _ in results)
    times = [seconds * 1e3 for _, seconds in results if seconds is not None]
    print(f"{failed} of {count} jobs failed; {count // 10} were PyTorch; {len(times)} met a worker")
    print(f"first sign to our memory being free: median {statistics.median(times):.0f} ms, worst {max(times):.0f}")
    assert len(times) >= count / 3, "too few jobs met a probe for this to show anything"
    return failed, exporter


def no_greedy_job_fails(node):
    node.set(BACK_TO_BACK)
    failed, exporter = race(node, 100)
    assert failed == 0
    assert runs(exporter, "allreduce", "failed") == runs(exporter, "pcie", "failed") == 0


def greedy_jobs_fail_without_yielding(node):
    node.set(BACK_TO_BACK | {"guard.yielding": False})
    assert race(node, 20)[0] > 0


def use_eight_contexts(node):
    library = node.directory / "libeight_contexts.so"
    source = Path(__file__).with_name("eight_contexts.c")
    real = next(line.split()[-1] for line in ldconfig_lines() if "libcuda.so.1 " in line)
    subprocess.run(["cc", "-Wall", "-Werror", "-shared", "-fPIC", "-o", library, source, real], check=True)
    node.set(BACK_TO_BACK | {"libraries.cuda": library})


def ldconfig_lines():
    return subprocess.check_output(["/sbin/ldconfig", "-p"], text=True).splitlines()


def with_eight_contexts_only_a_pause_is_sure(node):
    """The race without a pause is measured and printed. It may be lost, as the safety page says."""
    use_eight_contexts(node)
    _, exporter = race(node, 20)
    times = []
    for delay in (0.3, 0.6, 0.9, 1.2, 1.5):
        job = node.job("greedy")
        assert job.stdout.readline() == "loaded\n"
        wait_for("a probe", lambda: gpu_workers(exporter))
        time.sleep(delay)
        result, seconds = node.timed([node.linkpulse, "pause"])
        proceed(job)
        assert (result.returncode, job.wait(timeout=60)) == (0, 0), result
        times.append(round(seconds * 1e3))
        node.timed([node.linkpulse, "resume"])
    print(f"pause took {times} ms")
    assert runs(exporter, "allreduce", "failed") == 0


def polling_monitors_do_not_starve_the_probes(node):
    node.set(BACK_TO_BACK | {"guard.monitors": "none"})
    done = threading.Event()

    def poll():
        while not done.is_set():
            subprocess.run(["nvidia-smi"], stdout=subprocess.DEVNULL, check=True)

    wait_until_idle()
    poller = threading.Thread(target=poll)
    poller.start()
    node.callback(poller.join)
    node.callback(done.set)
    exporter = node.serve()
    wait_for("five allreduces", lambda: runs(exporter, "allreduce", "ok") >= 5)
    assert runs(exporter, "allreduce", "skipped") == runs(exporter, "pcie", "skipped") == 0


def a_pause_frees_the_gpu(node):
    node.set(BACK_TO_BACK)
    exporter, times = node.serve(), []
    for delay in (0.0, 0.2, 0.4, 0.6):
        wait_for("a probe", lambda: gpu_workers(exporter))
        time.sleep(delay)
        result, seconds = node.timed([node.linkpulse, "pause", "--gpus=0"])
        assert result.returncode == 0 and not gpu_workers(exporter), result
        times.append(round(seconds * 1e3))
        node.timed([node.linkpulse, "resume"])
    print(f"pause took {times} ms")


def a_running_job_is_not_slowed(node):
    """The exporter starts anew for each span, so each has its first round of every probe."""
    job = node.job("multiply")
    assert job.stdout.readline() == "warm\n"

    rates = {False: [], True: []}
    for has_exporter in [False, True, True, False] * 3:
        proceed(job)
        exporter = node.serve() if has_exporter else None
        rates[has_exporter].append(round(float(job.stdout.readline()), 1))
        if exporter:
            assert runs(exporter, "allreduce", "skipped") >= 1 and runs(exporter, "topology", "ok") >= 1
            exporter.stop()
    ratio = statistics.mean(rates[True]) / statistics.mean(rates[False])
    print(f"products a second: {rates}; with the exporter {ratio:.4f} of without")
    assert ratio >= 0.995


CHECKS = [
    no_greedy_job_fails,
    greedy_jobs_fail_without_yielding,
    with_eight_contexts_only_a_pause_is_sure,
    polling_monitors_do_not_starve_the_probes,
    a_pause_frees_the_gpu,
    a_running_job_is_not_slowed,
]
