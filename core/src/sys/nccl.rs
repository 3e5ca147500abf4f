//! NCCL, as in `nccl.h` of 2.32. Every function here is as old as 2.13.

use std::ffi::{c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

use super::gpu::{Buffer, Device, Handle};
use super::library::{self, functions};
use crate::model::{Obstacle, Reason};

type Result<T> = std::result::Result<T, Obstacle>;

const NCCL_SUM: c_int = 0;
const NCCL_FLOAT32: c_int = 7;

#[derive(Clone, Copy)]
#[repr(C)]
struct UniqueId([u8; 128]);

functions! {
    Functions {
        fn ncclGetVersion(*mut c_int) -> c_int;
        fn ncclGetErrorString(c_int) -> *const c_char;
        fn ncclGetLastError(*mut c_void) -> *const c_char;
        fn ncclGetUniqueId(*mut UniqueId) -> c_int;
        fn ncclCommInitRank(*mut *mut c_void, c_int, UniqueId, c_int) -> c_int;
        fn ncclGroupStart() -> c_int;
        fn ncclGroupEnd() -> c_int;
        fn ncclAllReduce(*const c_void, *mut c_void, usize, c_int, c_int, *mut c_void, Handle) -> c_int;
    }
}

pub(crate) struct Nccl(Functions);

/// Calls a function and turns its status into an error that names it.
macro_rules! call {
    ($nccl:expr, $function:ident($($argument:expr),*)) => {
        // SAFETY: out-pointers outlive the group that fills them, handles came from NCCL or the
        // GPU runtime, and device buffers are never freed and hold the count given.
        $nccl.check(stringify!($function), unsafe { ($nccl.0.$function)($($argument),*) })
    };
}

impl Nccl {
    pub fn load(path: &Path) -> Result<Self> {
        Functions::load(path).map(Self)
    }

    /// Major, minor and patch.
    pub fn version(&self) -> Result<[c_int; 3]> {
        let mut code = 0;
        call!(self, ncclGetVersion(&mut code))?;
        Ok([code / 10_000, code / 100 % 100, code % 100])
    }

    /// Joins the devices, in order of rank, into one communicator driven by this thread.
    pub fn connect<'a>(&'a self, devices: &[&'a Device]) -> Result<Communicator<'a>> {
        let mut id = UniqueId([0; 128]);
        call!(self, ncclGetUniqueId(&mut id))?;
        let mut handles = vec![null_mut(); devices.len()];
        self.group(|| {
            for (rank, (device, handle)) in (0..).zip(devices.iter().zip(&mut handles)) {
                device.make_current()?;
                call!(self, ncclCommInitRank(handle, devices.len() as c_int, id, rank))?;
            }
            Ok(())
        })?;
        Ok(Communicator { nccl: self, ranks: devices.iter().copied().zip(handles).collect() })
    }

    /// One thread that drives several ranks deadlocks unless their calls are grouped.
    fn group(&self, calls: impl FnOnce() -> Result<()>) -> Result<()> {
        call!(self, ncclGroupStart())?;
        // A group that lacks a rank would wait for it, so after an error it is left open.
        calls()?;
        call!(self, ncclGroupEnd())
    }

    fn check(&self, function: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: both return a static string, and the second ignores its argument.
        let (name, last) = unsafe {
            (
                library::string((self.0.ncclGetErrorString)(status)),
                library::string((self.0.ncclGetLastError)(null_mut())),
            )
        };
        // The name ends in advice to rerun with logging, which the last error makes needless.
        let name = name.split(" (").next().unwrap_or_default();
        Err(Reason::VendorError.because(format_args!("{function}: {name}. {last}")))
    }
}

pub(crate) struct Communicator<'a> {
    nccl: &'a Nccl,
    ranks: Vec<(&'a Device, *mut c_void)>,
}

impl Communicator<'_> {
    /// Enqueues a float sum on every rank, given each rank's input and output.
    pub fn all_reduce(&self, buffers: &[(Buffer, Buffer)]) -> Result<()> {
        self.nccl.group(|| {
            for ((device, handle), (input, output)) in self.ranks.iter().zip(buffers) {
                device.make_current()?;
                let count = input.words().min(output.words());
                let (input, output) = (input.address as *const c_void, output.address as *mut c_void);
                call!(self.nccl, ncclAllReduce(input, output, count, NCCL_FLOAT32, NCCL_SUM, *handle, device.stream))?;
            }
            Ok(())
        })
    }
}
