"""Stand-ins for other people's programs."""

import ctypes
import statistics
import sys
import time
from ctypes import byref, c_size_t, c_uint64, c_void_p

CUDA = ctypes.CDLL("libcuda.so.1")
# What a greedy job leaves, for its own context among the rest. A share would leave a large card room for a probe too.
BYTES_LEFT = 1600 << 20


def call(name, *arguments):
    if status := getattr(CUDA, name)(*arguments):
        sys.exit(f"{name} failed with {status}")


def start():
    context = c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(context), 0)
    call("cuCtxSetCurrent", context)


def allocate(size):
    address = c_uint64()
    call("cuMemAlloc_v2", byref(address), c_size_t(size))
    return address


def hold():
    """Keeps a gigabyte until standard input closes."""
    start()
    allocate(1 << 30)
    print("holding", flush=True)
    sys.stdin.read()


def pinned_copy():
    """Prints the bytes a second of a 512 MiB pinned copy, to the device and from it, by the host's clock."""
    start()
    size, host = 512 << 20, c_void_p()
    device = allocate(size)
    call("cuMemHostAlloc", byref(host), c_size_t(size), 0)
    for name, to, source in (("cuMemcpyHtoD_v2", device, host), ("cuMemcpyDtoH_v2", host, device)):
        seconds = []
        for _ in range(7):
            started = time.perf_counter()
            call(name, to, source, c_size_t(size))
            call("cuCtxSynchronize")
            seconds.append(time.perf_counter() - started)
        print(size / statistics.median(seconds))


def greedy():
    """At a line on standard input, starts CUDA and at once takes nearly all of the card."""
    print("loaded", flush=True)
    sys.stdin.readline()
    start()
    total = c_size_t()
    call("cuDeviceTotalMem_v2", byref(total), 0)
    allocate(total.value - BYTES_LEFT)


def greedy_torch():
    import torch

    print("loaded", flush=True)
    sys.stdin.readline()
    torch.empty(torch.cuda.get_device_properties(0).total_memory - BYTES_LEFT, dtype=torch.uint8, device="cuda")


def multiply():
    """At each line on standard input, prints the matrix products a second of the next five seconds."""
    import torch

    matrix = torch.ones(4096, 4096, dtype=torch.bfloat16, device="cuda")

    def rate():
        started, count = time.perf_counter(), 0
        while time.perf_counter() - started < 5:
            for _ in range(20):
                torch.mm(matrix, matrix)
            torch.cuda.synchronize()
            count += 20
        return count / (time.perf_counter() - started)

    rate()
    print("warm", flush=True)
    for _ in sys.stdin:
        print(rate(), flush=True)


def copy_host_memory():
    """Copies a buffer that no cache holds, until it is killed. It never starts CUDA."""
    size = 256 << 20
    source, destination = ctypes.create_string_buffer(size), ctypes.create_string_buffer(size)
    ctypes.memset(source, 1, size)
    print("copying", flush=True)
    while True:
        ctypes.memmove(destination, source, size)


if __name__ == "__main__":
    JOBS = (hold, pinned_copy, greedy, greedy_torch, multiply, copy_host_memory)
    {job.__name__.replace("_", "-"): job for job in JOBS}[sys.argv[1]]()
