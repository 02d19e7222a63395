//! An open device, and the state that everything made from it shares.

use std::any::Any;
use std::ffi::c_void;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use anywarp_sys::{self as sys, CallError, Table};
use parking_lot::Mutex;

use crate::alarm::{Alarms, Subject, WaitOutcome};
#[cfg(feature = "cpu")]
use crate::driver::CpuSettings;
use crate::driver::{Context, DeviceAttribute, DeviceChoice, DeviceInfo, Driver, in_context};
use crate::graph::Capturers;
use crate::memory::{Pool, Scratch, StagingCache};
use crate::module::Cache;
use crate::stream::{Queue, SideStreams};
use crate::timeline::{StreamRegistry, Waited};
use crate::{Error, Result, Stream};

/// A GPU or a CPU device, with a stream of its own for programs that need no other.
///
/// Clones share the device. It stays open while any of them, or anything made from one, lives.
#[derive(Clone)]
pub struct Device(pub(crate) Stream);

impl Device {
    /// The device that [`DeviceChoice::auto`] picks: what `ANYWARP_DEVICE` names, else the first
    /// GPU, else, on a machine with no NVIDIA driver or GPU, the CPU device.
    pub fn auto() -> Result<Self> {
        Self::open(DeviceChoice::auto()?)
    }

    /// Like [`Device::auto`], with the settings to use should it pick the CPU device.
    #[cfg(feature = "cpu")]
    pub fn auto_with(settings: CpuSettings) -> Result<Self> {
        match DeviceChoice::auto()? {
            DeviceChoice::Cpu => Self::cpu_with(settings),
            gpu => Self::open(gpu),
        }
    }

    /// The device that `choice` names.
    pub fn open(choice: DeviceChoice) -> Result<Self> {
        match choice {
            DeviceChoice::Gpu(ordinal) => Self::gpu(ordinal),
            #[cfg(feature = "cpu")]
            DeviceChoice::Cpu => Self::cpu(),
            #[cfg(not(feature = "cpu"))]
            DeviceChoice::Cpu => Err(crate::driver::DeviceError::NoCpuDevice.into()),
        }
    }

    /// A GPU, in its primary context. This never falls back to the CPU.
    pub fn gpu(ordinal: usize) -> Result<Self> {
        Self::from_context(Context::primary(Driver::nvidia()?.device(ordinal)?)?)
    }

    /// A new CPU device, with its settings from the environment. It shares nothing with any
    /// other, so a fault in one test cannot poison the next.
    #[cfg(feature = "cpu")]
    pub fn cpu() -> Result<Self> {
        let settings = CpuSettings::from_env()
            .map_err(|error| crate::driver::DeviceError::BadSetting(error.to_string()))?;
        Self::cpu_with(settings)
    }

    /// A new CPU device with these settings.
    #[cfg(feature = "cpu")]
    pub fn cpu_with(settings: CpuSettings) -> Result<Self> {
        Self::from_context(Context::cpu(&settings)?)
    }

    /// Works in a `CUcontext` that other code made. PyTorch, cudarc and the CUDA runtime use the
    /// primary context, which [`Device::gpu`] shares with no need for this.
    ///
    /// `owner` is dropped when the context is no longer needed; pass `()` if there is none.
    ///
    /// # Safety
    ///
    /// `context` must be a context of the system's driver, and must not be destroyed before this
    /// device and everything made from it are dropped.
    pub unsafe fn borrow_context(
        context: *mut c_void,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        let raw = sys::Context::from_raw(context);
        // SAFETY: the caller vouches for the context.
        Self::from_context(unsafe { Context::borrow(Driver::nvidia()?, raw, Box::new(owner))? })
    }

    pub(crate) fn from_state(device_state: &Arc<DeviceState>) -> Self {
        Self(Stream::from_parts(device_state, &device_state.main))
    }

    /// The device's name, memory, attributes and driver.
    pub fn info(&self) -> &DeviceInfo {
        self.0.device_state.context.info()
    }

    /// The `CUcontext`, for other libraries. It is valid while this device lives.
    pub fn raw_context(&self) -> *mut c_void {
        self.0.device_state.context.raw().as_raw()
    }

    /// The device's own stream, on which calls that name no stream run.
    ///
    /// It is not CUDA's null stream, and does not wait for other libraries' work there.
    pub fn stream(&self) -> &Stream {
        &self.0
    }

    /// A new stream, whose work may overlap that of the others.
    pub fn new_stream(&self) -> Result<Stream> {
        let device_state = &self.0.device_state;
        let queue = Queue::create(&device_state.context, &device_state.streams)
            .map_err(|error| device_state.explain(error))?;
        Ok(Stream::from_parts(device_state, &queue))
    }

    /// A new stream whose kernels get SMs, as those come free, before other streams' kernels do.
    pub fn new_high_priority_stream(&self) -> Result<Stream> {
        let device_state = &self.0.device_state;
        let queue = Queue::with_high_priority(&device_state.context, &device_state.streams)
            .map_err(|error| device_state.explain(error))?;
        Ok(Stream::from_parts(device_state, &queue))
    }

    /// Waits for the work on all of this device's streams, those that have been dropped too.
    /// A borrowed stream counts only until it is dropped.
    pub fn synchronize(&self) -> Result<()> {
        let device_state = &self.0.device_state;
        let launches = device_state.alarms.snapshot();
        if device_state.call(|_| device_state.streams.wait())? == Waited::ForAll {
            launches.verify();
        }
        device_state.check()
    }

    /// Waits for all work in the device's context, other libraries' too. If any thread is capturing
    /// there, the driver fails both this and the capture.
    pub fn synchronize_context(&self) -> Result<()> {
        let device_state = &self.0.device_state;
        let closed_without_event: Vec<_> = device_state.streams.closed_without_event().collect();
        let launches = device_state.alarms.snapshot();
        // SAFETY: the call takes no arguments.
        device_state.call(|driver| unsafe { driver.ctx_synchronize() })?;
        for timeline in closed_without_event {
            timeline.note_finished(u64::MAX);
        }
        launches.verify();
        device_state.check()
    }
}

/// The raw layer's methods on a [`Device`].
pub trait DeviceExt: Sized {
    /// Works in an open context of any driver. A context that already has a `Device` gives that
    /// one again, so that its modules load only once.
    fn from_context(context: Context) -> Result<Self>;

    /// The device's context, for the owners of driver objects.
    fn context(&self) -> &Arc<Context>;

    /// The device's one `T`, made on first use: a place for a library's caches. It must not hold
    /// a device, stream, event or buffer, which would keep the device open for ever.
    fn attachment<T: Any + Default + Send + Sync>(&self) -> Arc<T>;

    /// Waits for all work, and gives its failure unless some call has given it already. A test
    /// harness ends with this, so that a fault cannot pass for want of a wait.
    fn unseen_failure(&self) -> Option<Error>;
}

impl DeviceExt for Device {
    fn from_context(context: Context) -> Result<Self> {
        DeviceState::of(context).map(|device_state| Self::from_state(&device_state))
    }

    #[inline]
    fn context(&self) -> &Arc<Context> {
        &self.0.device_state.context
    }

    fn attachment<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        self.0.device_state.attachment()
    }

    fn unseen_failure(&self) -> Option<Error> {
        let was_reported = self.0.device_state.has_reported_a_fault();
        self.synchronize().err().filter(|_| !was_reported)
    }
}

impl AsRef<Stream> for Device {
    fn as_ref(&self) -> &Stream {
        &self.0
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.device_state, &other.0.device_state)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({})", self.info())
    }
}

impl fmt::Display for Device {
    /// Writes, for example, `gpu:0 (NVIDIA H100 80GB HBM3)`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.info().name() {
            Ok(name) => write!(f, "{} ({name})", self.info()),
            Err(_) => self.info().fmt(f),
        }
    }
}

/// What the runtime keeps for each context. Streams and buffers hold it. It holds no `Stream` or
/// buffer itself, so there is no cycle of reference counts.
pub(crate) struct DeviceState {
    /// First, so that they are dropped while the context and its modules live.
    attachments: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
    pub(crate) context: Arc<Context>,
    pub(crate) streams: Arc<StreamRegistry>,
    pub(crate) main: Arc<Queue>,
    /// Fills new buffers, so that the host need not wait behind the program's queued work.
    pub(crate) uploads: Arc<Queue>,
    /// Frees buffers that other streams are still using, so that no stream of the program's waits.
    pub(crate) frees: Arc<Queue>,
    pub(crate) pool: Pool,
    /// Other devices, and whether copies reach their memory directly.
    pub(crate) peers: Mutex<Vec<(Weak<DeviceState>, bool)>>,
    /// Whether kernels reach registered host memory at the host's address.
    pub(crate) uses_host_pointers: bool,
    pub(crate) scratch: Scratch,
    pub(crate) staging: StagingCache,
    pub(crate) side_streams: SideStreams,
    pub(crate) modules: Cache,
    pub(crate) alarms: Alarms,
    pub(crate) capturers: Capturers,
    /// Whether the checker's reports have been handed to the program.
    fault_seen: AtomicBool,
}

impl DeviceState {
    /// The one value for this context, which is made if there is none.
    pub(crate) fn of(context: Context) -> Result<Arc<Self>> {
        static OPEN: Mutex<Vec<(Driver, u64, Weak<DeviceState>)>> = Mutex::new(Vec::new());
        let driver = context.info().driver();
        let id = context.id()?;
        let mut open = OPEN.lock();
        open.retain(|(.., device_state)| device_state.strong_count() > 0);
        let mut same = open.iter().filter(|(d, i, _)| (*d, *i) == (driver, id));
        if let Some(device_state) = same.find_map(|(.., device_state)| device_state.upgrade()) {
            device_state.context.absorb(context);
            return Ok(device_state);
        }
        let device_state = Arc::new(Self::new(context)?);
        open.push((driver, id, Arc::downgrade(&device_state)));
        Ok(device_state)
    }

    fn new(context: Context) -> Result<Self> {
        let context = Arc::new(context);
        let streams = Arc::default();
        let host_pointers = DeviceAttribute::CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM;
        Ok(Self {
            attachments: Mutex::default(),
            main: Queue::create(&context, &streams)?,
            uploads: Queue::private(&context, &streams)?,
            frees: Queue::private(&context, &streams)?,
            pool: Pool::new(&context),
            peers: Mutex::default(),
            uses_host_pointers: context.info().attribute(host_pointers)? != 0,
            scratch: Scratch::default(),
            staging: StagingCache::default(),
            side_streams: SideStreams::default(),
            modules: Cache::default(),
            alarms: Alarms::new(&context, &streams),
            capturers: Capturers::default(),
            fault_seen: AtomicBool::new(false),
            context,
            streams,
        })
    }

    pub(crate) fn attachment<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut all = self.attachments.lock();
        let known = all.iter().find_map(|any| Arc::clone(any).downcast().ok());
        known.unwrap_or_else(|| {
            let new = Arc::<T>::default();
            all.push(Arc::<T>::clone(&new));
            new
        })
    }

    /// Ends a wait for the whole device.
    fn check(&self) -> Result<()> {
        let mut outcome = WaitOutcome::default();
        self.alarms.deliver_to_device_wait(&mut outcome);
        if !outcome.is_ok() {
            // This is how most programs wait for the device's own stream.
            let history = &self.main.history;
            let stamp = history.stamp();
            stamp
                .provenance
                .deliver(stamp.stream, Subject::Everything, &mut outcome);
            history.deliver_pending(stamp.serial, Subject::Everything, &mut outcome);
        }
        outcome.into_result()
    }

    pub(crate) fn has_reported_a_fault(&self) -> bool {
        self.fault_seen.load(Ordering::Relaxed)
    }

    /// Makes driver calls with the context current.
    #[inline]
    pub(crate) fn call<T>(&self, calls: impl FnOnce(&Table) -> Result<T, CallError>) -> Result<T> {
        in_context(&self.context, calls).map_err(|error| self.explain(error))
    }

    /// Replaces a bare error code with the checker's reports, where there are any.
    #[cold]
    pub(crate) fn explain(&self, error: CallError) -> Error {
        #[cfg(feature = "cpu")]
        if let reports = self.context.reports()
            && !reports.is_empty()
        {
            self.fault_seen.store(true, Ordering::Relaxed);
            return Error::Fault(reports);
        }
        Error::Driver(error)
    }

    pub(crate) fn shares_driver_with(&self, other: &Self) -> bool {
        self.context.info().driver() == other.context.info().driver()
    }

    #[cold]
    pub(crate) fn cannot_use(&self, what: &'static str, owner: &Self) -> Error {
        Error::WrongDevice {
            what,
            owner: owner.context.info().to_string(),
            user: self.context.info().to_string(),
        }
    }
}
