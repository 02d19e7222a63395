//! The driver's state, all behind one lock.
//!
//! The lock is held only for bookkeeping. Kernels, copies, host functions and the PTX parser run
//! without it, and a wait releases it: any function that takes a [`Locked`] may find everything
//! changed when it returns.

use std::cell::Cell;
use std::hash::Hash;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use anywarp_sys::*;
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use crate::capture::{Capture, CaptureId};
use crate::context::ContextState;
use crate::device::DeviceState;
use crate::graph::{Executable, GraphState, Node};
use crate::green::{GreenState, Partition};
use crate::memory::{Allocations, Budget, MAX_HOST_ALLOCATION, Pool, VirtualMemory, pages};
use crate::module::{FunctionState, KernelState, LibraryState, Link, ModuleState};
use crate::races::Races;
use crate::schedule::Scheduler;
use crate::stream::{EventState, StreamState};
use crate::{Result, require};

pub(crate) type Locked = MutexGuard<'static, Driver>;

pub(crate) struct Driver {
    /// How many devices `cuInit` made.
    pub(crate) listed_devices: u32,
    /// How many devices `create_device` has made.
    pub(crate) independent_devices: u32,
    pub(crate) devices: FxHashMap<Device, DeviceState>,
    pub(crate) contexts: Registry<Context, ContextState>,
    /// For each thread, the contexts that lie under its current one.
    pub(crate) context_stacks: FxHashMap<Thread, Vec<Context>>,
    pub(crate) greens: Registry<GreenContext, GreenState>,
    pub(crate) partitions: Registry<ResourceDesc, Partition>,
    pub(crate) scheduler: Scheduler,
    pub(crate) races: Races,
    pub(crate) streams: Registry<Stream, StreamState>,
    pub(crate) events: Registry<Event, EventState>,
    pub(crate) captures: Registry<CaptureId, Capture>,
    pub(crate) allocations: Allocations,
    /// Pinned memory is real, so past the machine's own a program would be killed as it used it.
    pub(crate) pinned: Budget,
    pub(crate) pools: Registry<MemPool, Pool>,
    pub(crate) virtual_memory: VirtualMemory,
    pub(crate) modules: Registry<Module, ModuleState>,
    pub(crate) functions: Registry<Function, FunctionState>,
    pub(crate) libraries: Registry<Library, LibraryState>,
    pub(crate) kernels: Registry<Kernel, KernelState>,
    pub(crate) links: Registry<LinkState, Link>,
    pub(crate) graphs: Registry<Graph, GraphState>,
    pub(crate) nodes: Registry<GraphNode, Node>,
    pub(crate) executables: Registry<GraphExec, Executable>,
}

impl Driver {
    /// Locks the driver, which must have been initialised.
    pub(crate) fn lock() -> Result<Locked> {
        check_not_forked()?;
        let driver = Self::lock_uninitialised();
        require(
            driver.listed_devices + driver.independent_devices > 0,
            Status::NOT_INITIALIZED,
        )?;
        Ok(driver)
    }

    /// Locks the driver, and gives the calling thread's context, which must be healthy.
    pub(crate) fn lock_current() -> Result<(Locked, Context)> {
        let driver = Self::lock()?;
        let context = driver.current_context()?;
        driver.check_health(context)?;
        Ok((driver, context))
    }

    pub(crate) fn lock_uninitialised() -> Locked {
        static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(|| {
            watch_for_forks();
            Mutex::new(Driver::new())
        });
        DRIVER.lock()
    }

    fn new() -> Self {
        Self {
            listed_devices: 0,
            independent_devices: 0,
            devices: FxHashMap::default(),
            contexts: Registry::new(Context, Status::INVALID_CONTEXT),
            context_stacks: FxHashMap::default(),
            greens: Registry::new(GreenContext, Status::INVALID_CONTEXT),
            partitions: Registry::new(ResourceDesc, Status::INVALID_VALUE),
            scheduler: Scheduler::default(),
            races: Races::default(),
            streams: Registry::new(Stream, Status::INVALID_HANDLE),
            events: Registry::new(Event, Status::INVALID_HANDLE),
            captures: Registry::new(CaptureId, Status::ILLEGAL_STATE),
            allocations: Allocations::default(),
            pinned: Budget::new(pages::physical_bytes().unwrap_or(MAX_HOST_ALLOCATION)),
            pools: Registry::new(MemPool, Status::INVALID_VALUE),
            virtual_memory: VirtualMemory::new(),
            modules: Registry::new(Module, Status::INVALID_HANDLE),
            functions: Registry::new(Function, Status::INVALID_HANDLE),
            libraries: Registry::new(Library, Status::INVALID_HANDLE),
            kernels: Registry::new(Kernel, Status::INVALID_HANDLE),
            links: Registry::new(LinkState, Status::INVALID_HANDLE),
            graphs: Registry::new(Graph, Status::INVALID_VALUE),
            nodes: Registry::new(GraphNode, Status::INVALID_VALUE),
            executables: Registry::new(GraphExec, Status::INVALID_VALUE),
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

/// Objects of one kind, by handle.
///
/// Handles are never reused, even between kinds, so a stale or mistaken one is always an error.
pub(crate) struct Registry<H, T> {
    objects: FxHashMap<H, T>,
    wrap: fn(usize) -> H,
    /// The error for a handle that is not here.
    unknown: Status,
}

impl<H: Copy + Eq + Hash, T> Registry<H, T> {
    pub(crate) fn new(wrap: fn(usize) -> H, unknown: Status) -> Self {
        Self {
            objects: FxHashMap::default(),
            wrap,
            unknown,
        }
    }

    /// A handle for an object that [`insert`](Self::insert) will bring.
    pub(crate) fn reserve(&self) -> H {
        (self.wrap)(unique_id())
    }

    pub(crate) fn insert(&mut self, handle: H, object: T) {
        self.objects.insert(handle, object);
    }

    pub(crate) fn add(&mut self, object: T) -> H {
        let handle = self.reserve();
        self.insert(handle, object);
        handle
    }

    pub(crate) fn get(&self, handle: H) -> Result<&T> {
        self.objects.get(&handle).ok_or(self.unknown)
    }

    pub(crate) fn get_mut(&mut self, handle: H) -> Result<&mut T> {
        self.objects.get_mut(&handle).ok_or(self.unknown)
    }

    pub(crate) fn remove(&mut self, handle: H) -> Result<T> {
        self.objects.remove(&handle).ok_or(self.unknown)
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        self.objects.retain(|_, object| keep(object));
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (H, &T)> {
        self.objects
            .iter()
            .map(|(handle, object)| (*handle, object))
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.objects.values_mut()
    }

    /// The handles of the objects that pass a test.
    pub(crate) fn select(&self, test: impl Fn(&T) -> bool) -> Vec<H> {
        self.iter()
            .filter(|(_, object)| test(object))
            .map(|(handle, _)| handle)
            .collect()
    }
}

/// A number that is never given again. It is aligned like a pointer, as bindings may assume.
pub(crate) fn unique_id() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1_0000);
    NEXT.fetch_add(16, Ordering::Relaxed)
}

/// Names a thread.
///
/// This crate's thread-locals have no destructors, because programs call the driver from their
/// own, and from `atexit`, when ours would be gone.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Thread(usize);

impl Thread {
    pub(crate) fn current() -> Self {
        thread_local!(static CURRENT: Cell<usize> = Cell::new(unique_id()));
        Self(CURRENT.get())
    }
}
