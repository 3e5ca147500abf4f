"""Stand-ins for other people's programs, on the CUDA driver alone."""

import ctypes
import statistics
import sys
import time
from ctypes import byref, c_size_t, c_uint64, c_void_p

CUDA = ctypes.CDLL("libcuda.so.1")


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


if __name__ == "__main__":
    {"hold": hold, "pinned-copy": pinned_copy}[sys.argv[1]]()
