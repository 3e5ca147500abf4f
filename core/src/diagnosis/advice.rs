//! For each cause, how much it matters and the next thing to do.

use crate::model::Cause::{self, *};
use crate::model::Level::{self, *};

pub(super) fn of(cause: Cause) -> (Level, &'static str) {
    match cause {
        WrongData => (Fault, "Drain the node: jobs on it may compute wrong results."),
        GpuLost => {
            (Fault, "Drain and power-cycle the node. If the GPU was removed on purpose, run `linkpulse topo accept`.")
        }
        AdapterMissing => (
            Fault,
            "Check the kernel log, then reseat the adapter. If it was removed on purpose, run `linkpulse topo accept`.",
        ),
        PortDown => {
            (Fault, "Check the cable and the switch port. If it is no longer used, run `linkpulse topo accept`.")
        }
        PortFlapping => (Warning, "Clean or replace the cable or transceiver."),
        GpudirectLost => {
            (Fault, "Load nvidia_peermem, rebuilt for this kernel, or use the open driver, which has dma-buf.")
        }
        MemlockTooLow => {
            (Warning, "Raise the limit: `ulimit -l unlimited`, LimitMEMLOCK=infinity, or the IPC_LOCK capability.")
        }
        AdapterInaccessible => {
            (Warning, "Give the process /dev/infiniband. A job without it falls back to sockets silently.")
        }
        KnemMissing => (Warning, "Rebuild knem for the running kernel and load it, or run `linkpulse topo accept`."),
        ProbeFailing => (Fault, "Expect jobs to fail alike. Read the kernel log."),
        UnexplainedSlowdown => (Fault, "Look for a recent change. If it was meant, run `linkpulse baseline reset`."),
    }
}
