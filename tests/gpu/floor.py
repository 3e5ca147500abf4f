"""The least that any allreduce of two ranks must do: no data, no timing, no checking. Prints each step's seconds."""

import ctypes
import json
import os
import time

RANKS = 2
FLOAT, SUM = 7, 0
steps = {}


def step(name, action):
    started = time.monotonic()
    result = action()
    steps[name] = time.monotonic() - started
    return result


def succeed(status):
    assert status == 0, status


def first_sum():
    buffers = [ctypes.c_void_p() for _ in range(RANKS)]
    for buffer in buffers:
        succeed(cuda.cuMemAlloc_v2(ctypes.byref(buffer), ctypes.c_size_t(4)))
    succeed(nccl.ncclGroupStart())
    for buffer, communicator in zip(buffers, communicators):
        stream = ctypes.c_void_p()
        succeed(cuda.cuStreamCreate(ctypes.byref(stream), 1))
        communicator = ctypes.c_void_p(communicator)
        succeed(nccl.ncclAllReduce(buffer, buffer, ctypes.c_size_t(1), FLOAT, SUM, communicator, stream))
    succeed(nccl.ncclGroupEnd())
    succeed(cuda.cuCtxSynchronize())


cuda, nccl = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnccl.so.2")
context, communicators = ctypes.c_void_p(), (ctypes.c_void_p * RANKS)()
step("cuInit", lambda: succeed(cuda.cuInit(0)))
step("context", lambda: succeed(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)))
succeed(cuda.cuCtxSetCurrent(context))
step("communicator", lambda: succeed(nccl.ncclCommInitAll(communicators, RANKS, (ctypes.c_int * RANKS)())))
step("first sum", first_sum)
print(json.dumps([steps, time.monotonic()]), flush=True)
os._exit(0)
