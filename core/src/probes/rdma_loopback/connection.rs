//! Two joined queue pairs, a source full of test data and a poisoned destination.

use std::ops::Range;

use crate::hardware::rdma;
use crate::model::settings::Settings;
use crate::model::{Gpu, PortPath, ProbeError, RdmaPort, Reason};
use crate::probes::kit::pattern::{Mismatches, POISON, Pattern};
use crate::probes::kit::rdma::route;
use crate::probes::kit::rdma::timing::Writer;
use crate::sys::gpu::{Buffer, Device, Pinned, Runtime};
use crate::sys::memory::SharedMemory;
use crate::sys::sysfs;
use crate::sys::verbs::{Endpoint, Region, Route};

const WORD: usize = size_of::<u32>();
/// An allocation of whole GPU pages starts on one, as dma-buf needs.
const GPU_PAGE_WORDS: usize = (2 << 20) / WORD;

pub(super) struct Connection {
    sender: Endpoint,
    _receiver: Endpoint,
    source: Region,
    destination: Region,
    memory: Memory,
    pattern: Pattern,
}

/// What is behind the two regions.
enum Memory {
    Host {
        _source: SharedMemory,
        destination: SharedMemory,
        words: usize,
    },
    Gpu {
        device: Device,
        destination: Buffer,
        staging: Pinned,
    },
}

/// A source and a destination, each registered with its endpoint.
struct Buffers {
    source: Region,
    destination: Region,
    memory: Memory,
}

/// The two endpoints before they are joined, and the data that they are to move.
struct Unconnected {
    receiver: Endpoint,
    sender: Endpoint,
    pattern: Pattern,
    words: usize,
}

impl Unconnected {
    fn host_buffers(&self) -> Result<Buffers, ProbeError> {
        let words = self.words;
        let source = SharedMemory::create(words).map_err(ProbeError::system("allocate memory"))?;
        let destination =
            SharedMemory::create(words).map_err(ProbeError::system("allocate memory"))?;
        let mut data = vec![POISON; words];
        destination.write(&data);
        self.pattern.fill(&mut data);
        source.write(&data);
        Ok(Buffers {
            source: self.sender.register_host(&source)?,
            destination: self.receiver.register_host(&destination)?,
            memory: Memory::Host {
                _source: source,
                destination,
                words,
            },
        })
    }

    /// The sending `port` is blamed if it cannot register the GPU's memory.
    fn gpu_buffers(
        &self,
        settings: &Settings,
        gpu: &Gpu,
        port: &RdmaPort,
    ) -> Result<Buffers, ProbeError> {
        let device = Runtime::load(&settings.libraries, gpu.vendor)?.open(&gpu.address)?;
        let mut staging = device.allocate_pinned(self.words)?;
        let whole_pages = self.words.next_multiple_of(GPU_PAGE_WORDS);
        let source = device.allocate(whole_pages)?;
        let destination = device.allocate(whole_pages)?;
        self.pattern.fill(staging.words());
        device.fill(destination, POISON)?;
        device.upload(&staging, source, 1)?;
        let has_data_direct = match (&port.data_direct, &gpu.pci) {
            (Some(function), Some(gpu)) => function.shares_uplink(gpu),
            _ => false,
        };
        // As in NCCL, the ordinary way stands in where the software is too old for Data Direct.
        let register = |endpoint: &Endpoint, buffer| {
            if has_data_direct && let Some(region) = endpoint.register_data_direct(&device, buffer)
            {
                return Ok(region);
            }
            endpoint.register_gpu(&device, buffer)
        };
        Ok(Buffers {
            source: register(&self.sender, source).map_err(|error| error.blaming(&port.device))?,
            destination: register(&self.receiver, destination)?,
            memory: Memory::Gpu {
                device,
                destination,
                staging,
            },
        })
    }
}

impl Connection {
    /// Joins the path's ports by the first route over which a write of the bytes `first` completes.
    /// The source and the destination have this size, and are in the path's memory.
    pub fn open(
        settings: &Settings,
        path: &PortPath,
        bytes: usize,
        first: Range<usize>,
    ) -> Result<Self, ProbeError> {
        let routes_to = |port| route::find(port, &rdma::directory(settings, port));
        let attempt = |from, to| {
            let mut connection = Self::join(settings, path, bytes, from, to)?;
            connection
                .time_write(first.clone())
                .map_err(|error| explain_first_write(error, path))?;
            Ok(connection)
        };
        let routes = routes_to(&path.from)?;
        // Between two ports, another route might stay inside the host and so miss the cables.
        if path.from != path.to {
            return attempt(routes[0], routes_to(&path.to)?[0]);
        }
        let mut result = attempt(routes[0], routes[0]);
        for route in &routes[1..] {
            let may_be_the_route = |error: &ProbeError| {
                matches!(error.reason, Reason::VendorError | Reason::NoGpudirect)
            };
            if !result.as_ref().is_err_and(may_be_the_route) {
                break;
            }
            // If all fail, the error to show is that of the route which jobs take.
            result = attempt(*route, *route).or(result);
        }
        result
    }

    fn join(
        settings: &Settings,
        path: &PortPath,
        bytes: usize,
        from: Route,
        to: Route,
    ) -> Result<Self, ProbeError> {
        let mut pair = Unconnected {
            sender: open_endpoint(settings, &path.from, from)?,
            receiver: open_endpoint(settings, &path.to, to)?,
            pattern: Pattern::random(),
            words: bytes / WORD,
        };
        let Buffers {
            source,
            destination,
            memory,
        } = match &path.gpu {
            Some(gpu) => pair.gpu_buffers(settings, gpu, &path.from)?,
            None => pair.host_buffers()?,
        };
        Endpoint::connect(&mut pair.sender, &mut pair.receiver)?;
        Ok(Self {
            sender: pair.sender,
            _receiver: pair.receiver,
            source,
            destination,
            memory,
            pattern: pair.pattern,
        })
    }

    /// Compares every word of the byte ranges that were written.
    pub fn verify(&mut self, written: &[Range<usize>], place: &str) -> Result<(), ProbeError> {
        let mut copy = Vec::new();
        let arrived = match &mut self.memory {
            Memory::Host {
                destination, words, ..
            } => {
                copy.resize(*words, 0);
                destination.read(&mut copy);
                copy.as_slice()
            }
            Memory::Gpu {
                device,
                destination,
                staging,
            } => {
                staging.words().fill(POISON);
                device.download(*destination, staging, 1)?;
                staging.words()
            }
        };
        let pattern = self.pattern;
        let expected = pattern.words();
        let mut mismatches = Mismatches::default();
        for bytes in written {
            let first = bytes.start / WORD;
            let end = bytes.end / WORD;
            mismatches.compare(&arrived[first..end], first, expected);
        }
        mismatches.into_result(place)
    }
}

impl Writer for Connection {
    fn post(&mut self, bytes: Range<usize>, count: u32) -> Result<(), ProbeError> {
        self.sender
            .post(&self.source, self.destination.as_remote(), bytes, count)
    }

    fn wait(&mut self) -> Result<(), ProbeError> {
        self.sender.wait()
    }
}

/// Some chipsets let GPU memory be registered and then cannot route to it.
fn explain_first_write(error: ProbeError, path: &PortPath) -> ProbeError {
    if error.reason == Reason::VendorError && path.gpu.is_some() {
        return Reason::NoGpudirect
            .because(error.detail)
            .blaming(&path.from.device);
    }
    error
}

fn open_endpoint(
    settings: &Settings,
    port: &RdmaPort,
    route: Route,
) -> Result<Endpoint, ProbeError> {
    Endpoint::open(&port.device, route)
        .map_err(|error| explain(error, settings, &port.device).blaming(&port.device))
}

/// Tells an adapter whose device file is absent from one without a provider. libibverbs leaves out
/// both alike.
fn explain(error: ProbeError, settings: &Settings, adapter: &str) -> ProbeError {
    if error.reason != Reason::LibraryMissing {
        return error;
    }
    if rdma::device_file(settings, adapter).is_some_and(|file| file.exists()) {
        // A vendor's own kernel driver may speak a version that the distribution's provider does not.
        let device = rdma::verbs_device(settings, adapter);
        let Some(version) =
            device.and_then(|device| sysfs::number::<u32>(device.join("abi_version")))
        else {
            return error;
        };
        return Reason::LibraryMissing.because(format_args!(
            "{}; its driver speaks ABI version {version}",
            error.detail
        ));
    }
    let directory = settings.path.dev.join("infiniband");
    Reason::NoDeviceAccess.because(format_args!(
        "{adapter} has no device file in {}",
        directory.display()
    ))
}
