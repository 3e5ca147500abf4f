//! Notices that this process has run out of descriptors, threads or memory.
//!
//! To most readers a file that cannot be opened is absent, and to a vendor's library it is a failure
//! like any other. So a shortage is noted here, where it happens, and whoever was reading the node
//! meanwhile discards what it found.

use std::io;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

use crate::model::{ProbeError, Reason};

/// What the monitor may need at once: three workers being started, their watches, and its own files.
const DESCRIPTORS_FOR_PROBES: u64 = 64;
/// Enough for a scrape, a health check and a command beside each other.
const MIN_CLIENTS: u64 = 4;
/// A library that fails with fewer descriptors to spare has most likely run out of them.
const MIN_SPARE_DESCRIPTORS: u64 = 16;
/// Likewise for memory.
const MIN_SPARE_BYTES: usize = 64 << 20;

/// How the C library, the loader and the runtimes of Rust and C++ spell a shortage. A vendor's
/// library passes it on only as text.
const SPELLINGS: [&str; 4] = [
    "Too many open files",
    "failed to map segment from shared object",
    "memory allocation of ",
    "std::bad_alloc",
];

struct Shortages {
    count: u64,
    latest: &'static str,
}

static SHORTAGES: Mutex<Shortages> = Mutex::new(Shortages {
    count: 0,
    latest: "",
});

/// Tells whether any thread has met a shortage since it began.
pub(crate) struct ShortageWatch {
    count_before: u64,
}

impl ShortageWatch {
    pub fn begin() -> Self {
        Self {
            count_before: SHORTAGES.lock().count,
        }
    }

    pub fn check(&self) -> Result<(), ProbeError> {
        let shortages = SHORTAGES.lock();
        if shortages.count == self.count_before {
            return Ok(());
        }
        Err(Reason::SystemError.because(format_args!(
            "linkpulse has run out of {}",
            shortages.latest
        )))
    }

    /// The result, unless a shortage may have spoilt it. No shortage explains wrong data.
    pub fn vet<T>(&self, result: Result<T, ProbeError>) -> Result<T, ProbeError> {
        match (self.check(), result) {
            (Ok(()), result) => result,
            (Err(_), Err(error)) if error.reason == Reason::WrongData => Err(error),
            (Err(shortage), Err(error)) => Err(shortage
                .reason
                .because(format_args!("{}: {}", shortage.detail, error.detail))),
            (Err(shortage), Ok(_)) => Err(shortage),
        }
    }
}

pub(crate) fn note_lack_of(resource: &'static str) {
    let mut shortages = SHORTAGES.lock();
    shortages.count += 1;
    shortages.latest = resource;
}

/// Notes the error of opening a file, if it is a shortage.
pub(crate) fn note(error: &io::Error) {
    match error.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE) => note_lack_of("file descriptors"),
        Some(libc::ENOMEM) => note_lack_of("memory"),
        _ => {}
    }
}

/// Looks for a shortage behind the failure of a vendor's call, which has said `message`.
pub(crate) fn note_vendor_failure(message: &str) {
    // Other errors are left over from calls that were expected to fail. These never are.
    let last_error = io::Error::last_os_error();
    if matches!(last_error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) {
        note(&last_error);
    } else if is_told_by(message) {
        note_lack_of("file descriptors or memory");
    } else {
        note_if_nearly_out();
    }
}

/// Whether a library's message or a process's output tells of a shortage.
pub(crate) fn is_told_by(text: &str) -> bool {
    SPELLINGS.iter().any(|spelling| text.contains(spelling))
}

/// Notes a shortage if a vendor's library would find too little to work with.
pub(crate) fn note_if_nearly_out() {
    let open = super::sysfs::names("/proc/self/fd").len() as u64;
    if descriptor_limit().saturating_sub(open) < MIN_SPARE_DESCRIPTORS {
        note_lack_of("file descriptors");
    }
    match std::thread::Builder::new().spawn(|| ()) {
        Ok(thread) => drop(thread.join()),
        Err(_) => note_lack_of("threads"),
    }
    // The memory is only reserved, and never touched.
    let mut spare = Vec::<u8>::new();
    if spare.try_reserve_exact(MIN_SPARE_BYTES).is_err() {
        note_lack_of("memory");
    }
    std::hint::black_box(spare);
}

/// Whether this process's address space is limited. CUDA reserves far more than it uses.
pub(crate) fn has_address_space_limit() -> bool {
    getrlimit(Resource::As).current.is_some()
}

/// How many descriptors each of the four listeners may use: HTTP, the control socket, the jobs' socket and the peer port.
///
/// The limit can change while the process runs, so ask each time.
pub fn descriptors_for_clients() -> usize {
    let spare = descriptor_limit().saturating_sub(DESCRIPTORS_FOR_PROBES);
    usize::try_from((spare / 4).max(MIN_CLIENTS)).unwrap_or(usize::MAX)
}

fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
