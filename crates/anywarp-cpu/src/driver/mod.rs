//! The driver's state: one part for each kind of object, all behind one lock.
//!
//! Each part keeps its own tables private, and knows nothing of the [`Driver`]. An operation that
//! changes several parts belongs to a struct that borrows just those:
//!
//! | Struct | What it does | What it borrows |
//! |---|---|---|
//! | [`Allocator`] | Allocates and frees | Allocations, pools, devices, contexts, races |
//! | [`Mapper`] | Maps virtual memory | Virtual memory, and an `Allocator` |
//! | [`Loader`] | Loads modules | Loaded code, and an `Allocator` |
//! | [`GraphEditor`] | Adds and removes nodes | Graphs, and an `Allocator` |
//! | [`CaptureRecorder`] | Captures streams | Captures, streams, and a `GraphEditor` |
//! | [`Submitter`] | Puts work on streams | Streams, contexts, the scheduler |
//! | [`GraphLauncher`] | Launches graphs | Graphs, events, allocations, and a `Submitter` |
//!
//! The lock is held only for bookkeeping. Kernels, copies, host functions and the PTX parser run
//! without it, and a wait releases it. So any function that takes a [`Locked`] may find everything
//! changed when it returns.

mod conditional;
mod execute;
mod host_access;
mod lifecycle;
mod mem_op;
mod misuse;
mod routine;
mod spin;
mod streams;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anywarp_sys::{Context, Event, LinkState, LogsCallback, ResourceDesc, Status, Stream};
pub(crate) use host_access::{before_return, run_before_return};
#[cfg(target_os = "linux")]
pub(crate) use host_access::{judge_host_fault, protect_pages_again};
pub(crate) use lifecycle::close_context;
use parking_lot::{Mutex, MutexGuard};
pub(crate) use streams::{synchronize, synchronize_context};

use self::misuse::LostAllocations;
use crate::capture::{Capture, CaptureRecorder};
use crate::context::Contexts;
use crate::device::Devices;
use crate::graph::{GraphEditor, GraphLauncher, Graphs};
use crate::green::Partition;
use crate::host_memory::{Budget, pages};
use crate::memory::{Allocations, Allocator, MAX_HOST_ALLOCATION, Mapper, Pools, VirtualMemory};
use crate::module::{LoadedCode, Loader, PendingLink};
use crate::races::RaceDetector;
use crate::races::host::HostRaceDetector;
use crate::registry::Registry;
use crate::schedule::Scheduler;
use crate::stream::{CaptureId, Events, Streams, Submitter};
use crate::tensor::TensorMemory;
use crate::texture::Textures;
use crate::user_object::UserObjects;
use crate::{Result, require};

pub(crate) type Locked = MutexGuard<'static, Driver>;

static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(|| {
    watch_for_forks();
    Mutex::new(Driver::new())
});

pub(crate) struct Driver {
    pub(crate) devices: Devices,
    pub(crate) contexts: Contexts,
    pub(crate) partitions: Registry<ResourceDesc, Partition>,
    pub(crate) scheduler: Scheduler,
    pub(crate) streams: Streams,
    pub(crate) events: Events,
    pub(crate) captures: Registry<CaptureId, Capture>,
    pub(crate) allocations: Allocations,
    pub(crate) pools: Pools,
    pub(crate) virtual_memory: VirtualMemory,
    pub(crate) tensors: TensorMemory,
    pub(crate) textures: Textures,
    pub(crate) code: LoadedCode,
    pub(crate) links: Registry<LinkState, PendingLink>,
    pub(crate) graphs: Graphs,
    pub(crate) user_objects: UserObjects,
    pub(crate) log_callbacks: Registry<LogsCallback, ()>,
    /// Pinned memory is limited to the machine's own. With more, the system would kill the program
    /// when it touched the pages.
    pinned: Budget,
    races: RaceDetector,
    host_races: HostRaceDetector,
    lost: LostAllocations,
}

/// An [`Allocator`] over a driver's fields. Unlike a method, this leaves the others free to borrow.
macro_rules! allocator {
    ($driver:ident) => {
        Allocator {
            allocations: &mut $driver.allocations,
            pools: &mut $driver.pools,
            pinned: &mut $driver.pinned,
            races: &mut $driver.races,
            devices: &mut $driver.devices,
            contexts: &$driver.contexts,
        }
    };
}

impl Driver {
    /// Whether any call has needed the driver yet.
    pub(crate) fn exists() -> bool {
        LazyLock::get(&DRIVER).is_some()
    }

    /// Locks the driver, which must have been initialised.
    pub(crate) fn lock() -> Result<Locked> {
        check_not_forked()?;
        let driver = Self::lock_uninitialised();
        require(driver.devices.is_initialised(), Status::NOT_INITIALIZED)?;
        Ok(driver)
    }

    /// Locks the driver, and gives the calling thread's context, which must be healthy.
    pub(crate) fn lock_current() -> Result<(Locked, Context)> {
        let driver = Self::lock()?;
        let context = driver.contexts.current()?;
        driver.contexts.check_health(context)?;
        Ok((driver, context))
    }

    pub(crate) fn lock_uninitialised() -> Locked {
        DRIVER.lock()
    }

    /// Locks the driver, unless that takes longer than `timeout`.
    pub(crate) fn try_lock_for(timeout: Duration) -> Option<Locked> {
        DRIVER.try_lock_for(timeout)
    }

    fn new() -> Self {
        Self {
            devices: Devices::default(),
            contexts: Contexts::new(),
            partitions: Registry::new(ResourceDesc, Status::INVALID_VALUE),
            scheduler: Scheduler::default(),
            streams: Registry::new(Stream, Status::INVALID_HANDLE),
            events: Registry::new(Event, Status::INVALID_HANDLE),
            captures: Registry::new(CaptureId, Status::ILLEGAL_STATE),
            allocations: Allocations::default(),
            pools: Pools::new(),
            virtual_memory: VirtualMemory::new(),
            tensors: TensorMemory::default(),
            textures: Textures::new(),
            code: LoadedCode::new(),
            links: Registry::new(LinkState, Status::INVALID_HANDLE),
            graphs: Graphs::new(),
            user_objects: UserObjects::new(),
            log_callbacks: Registry::new(LogsCallback, Status::INVALID_VALUE),
            pinned: Budget::new(pages::physical_bytes().unwrap_or(MAX_HOST_ALLOCATION)),
            races: RaceDetector::default(),
            host_races: HostRaceDetector::default(),
            lost: LostAllocations::default(),
        }
    }

    pub(crate) fn allocator(&mut self) -> Allocator<'_> {
        allocator!(self)
    }

    pub(crate) fn mapper(&mut self) -> Mapper<'_> {
        Mapper {
            virtual_memory: &mut self.virtual_memory,
            allocator: allocator!(self),
        }
    }

    pub(crate) fn loader(&mut self) -> Loader<'_> {
        Loader {
            loaded: &mut self.code,
            allocator: allocator!(self),
        }
    }

    pub(crate) fn submitter(&mut self) -> Submitter<'_> {
        Submitter {
            streams: &mut self.streams,
            contexts: &mut self.contexts,
            scheduler: &mut self.scheduler,
        }
    }

    pub(crate) fn graph_editor(&mut self) -> GraphEditor<'_> {
        GraphEditor {
            graphs: &mut self.graphs,
            allocator: allocator!(self),
        }
    }

    pub(crate) fn graph_launcher(&mut self) -> GraphLauncher<'_> {
        GraphLauncher {
            graphs: &mut self.graphs,
            allocations: &mut self.allocations,
            events: &mut self.events,
            submitter: Submitter {
                streams: &mut self.streams,
                contexts: &mut self.contexts,
                scheduler: &mut self.scheduler,
            },
        }
    }

    pub(crate) fn recorder(&mut self) -> CaptureRecorder<'_> {
        CaptureRecorder {
            captures: &mut self.captures,
            streams: &mut self.streams,
            editor: GraphEditor {
                graphs: &mut self.graphs,
                allocator: allocator!(self),
            },
        }
    }
}

static FORKED: AtomicBool = AtomicBool::new(false);

/// A forked child has the driver's state but none of its threads, and perhaps a lock that nobody
/// will release. As with NVIDIA's driver, its calls fail.
pub(crate) fn check_not_forked() -> Result {
    require(!FORKED.load(Ordering::Relaxed), Status::NOT_INITIALIZED)
}

fn watch_for_forks() {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            FORKED.store(true, Ordering::Relaxed);
        }
        // SAFETY: the handler only stores to an atomic, which is allowed after a fork.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}
