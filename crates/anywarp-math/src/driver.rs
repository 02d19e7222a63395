//! The CPU driver: finding it, and running closures on its streams.

use std::ffi::{CStr, CString, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use anywarp_sys::routine::{self, Access, Direction, Host, Routine, Runs};
use anywarp_sys::{CallError, Context, DevicePtr, Status, Stream, Table};

pub(crate) struct Driver {
    pub(crate) table: Table,
    launch: routine::Launch,
}

/// A routine cannot go on. The reason has been reported.
pub(crate) struct Fault;

/// What a step of a routine gives.
pub(crate) type Outcome<T = ()> = Result<T, Fault>;

/// The device's memory, as a running routine sees it.
pub(crate) struct Memory<'a>(&'a Host);

/// Some bytes of one of a call's arguments.
pub(crate) struct Selection {
    pub(crate) name: &'static CStr,
    /// The pointer that the call was given.
    pub(crate) base: DevicePtr,
    pub(crate) alignment: usize,
    pub(crate) runs: Vec<Runs>,
}

type Work = Box<dyn Fn(&mut Memory<'_>) -> Outcome + Send + Sync>;

impl Driver {
    /// The driver, with a context current on this thread.
    pub(crate) fn current() -> Result<&'static Self, Status> {
        static DRIVER: LazyLock<Result<Driver, Status>> = LazyLock::new(Driver::load);
        let driver = DRIVER.as_ref().map_err(|&status| status)?;
        driver.ensure_context().map_err(|error| error.status)?;
        Ok(driver)
    }

    fn load() -> Result<Self, Status> {
        let find = || {
            let table = Table::load().ok()?;
            // SAFETY: the table has loaded this library for good. Only the CPU driver has the
            // symbol, and gives it this type.
            let launch = unsafe {
                let library = libloading::Library::new(Table::LIBRARY).ok()?;
                *library.get(routine::LAUNCH.as_bytes()).ok()?
            };
            Some(Self { table, launch })
        };
        let Some(driver) = find() else {
            let advice =
                "this cuBLAS and cuRAND need the CPU device; use `anywarp exec -- PROGRAM`";
            crate::tell_once(advice.into());
            return Err(Status::NO_DEVICE);
        };
        // SAFETY: the call takes no pointers.
        unsafe { driver.table.init(0) }.map_err(|error| error.status)?;
        Ok(driver)
    }

    /// Does what the CUDA runtime inside NVIDIA's libraries would. A thread with no context gets
    /// the first device's primary one, and a primary context that has been reset starts again.
    fn ensure_context(&self) -> Result<(), CallError> {
        let table = &self.table;
        let (mut context, mut device) = (Context::NULL, 0);
        // SAFETY: each place is valid, and the context that is made current has been retained.
        unsafe {
            match table.ctx_get_flags(&mut 0).map_err(|error| error.status) {
                Err(Status::INVALID_CONTEXT | Status::CONTEXT_IS_DESTROYED) => {}
                // A context that has failed stays current, and refuses the work itself.
                _ => return Ok(()),
            }
            table.ctx_get_current(&mut context)?;
            if !context.is_null() {
                // Of the contexts that have ended, only a primary one still names its device.
                table.ctx_get_device(&mut device)?;
            }
            table.device_primary_ctx_retain(&mut context, device)?;
            table.ctx_set_current(context)
        }
    }

    /// Queues `work` on a stream, as the call `name`, which was given `pointers`.
    pub(crate) fn launch(
        &self,
        name: &str,
        stream: Stream,
        pointers: &[DevicePtr],
        work: impl Fn(&mut Memory<'_>) -> Outcome + Send + Sync + 'static,
    ) -> Result<(), Status> {
        let name = CString::new(name).map_err(|_| Status::INVALID_VALUE)?;
        let work: Work = Box::new(work);
        let routine = Routine {
            name: name.as_ptr(),
            pointers: pointers.as_ptr(),
            pointer_count: pointers.len(),
            data: Box::into_raw(Box::new(work)).cast(),
            run,
            release,
        };
        // SAFETY: the data is what `run` and `release` expect, and any thread may use it.
        match unsafe { (self.launch)(&routine, stream) } {
            Status::SUCCESS => Ok(()),
            status => Err(status),
        }
    }
}

unsafe extern "C" fn run(data: *mut c_void, host: *const Host) -> bool {
    // SAFETY: the driver gives the data from `launch`, which it has not released, and a valid host.
    let (work, host) = unsafe { (&*data.cast::<Work>(), &*host) };
    let outcome = catch_unwind(AssertUnwindSafe(|| work(&mut Memory(host))));
    matches!(outcome, Ok(Ok(())))
}

unsafe extern "C" fn release(data: *mut c_void) {
    // SAFETY: the driver gives the data from `launch`, once.
    drop(unsafe { Box::from_raw(data.cast::<Work>()) });
}

impl Memory<'_> {
    /// Checks that the bytes exist. Sizes come from the program, so this must precede the
    /// allocation of a buffer for them.
    pub(crate) fn check(&mut self, bytes: &Selection, direction: Direction) -> Outcome {
        // SAFETY: there is no buffer.
        unsafe { self.access(bytes, direction, std::ptr::null_mut()) }
    }

    /// Copies the bytes out, packed, as values.
    pub(crate) fn read<T: bytemuck::Pod>(
        &mut self,
        bytes: &Selection,
        direction: Direction,
    ) -> Outcome<Vec<T>> {
        assert_ne!(direction, Direction::Write);
        self.check(bytes, direction)?;
        let mut values = bytemuck::zeroed_vec::<T>(bytes.len().div_ceil(size_of::<T>()));
        // SAFETY: the buffer is long enough, and any bytes are a `T`.
        unsafe { self.access(bytes, direction, values.as_mut_ptr().cast()) }?;
        Ok(values)
    }

    pub(crate) fn write(&mut self, bytes: &Selection, packed: &[u8]) -> Outcome {
        assert_eq!(bytes.len(), packed.len());
        // SAFETY: the buffer is long enough, and is only read.
        unsafe { self.access(bytes, Direction::Write, packed.as_ptr().cast_mut()) }
    }

    /// # Safety
    ///
    /// `buffer` must be null, or valid for all the selected bytes.
    unsafe fn access(
        &mut self,
        bytes: &Selection,
        direction: Direction,
        buffer: *mut u8,
    ) -> Outcome {
        let access = Access {
            operand: bytes.name.as_ptr(),
            base: bytes.base,
            alignment: bytes.alignment,
            direction,
            runs: bytes.runs.as_ptr(),
            run_count: bytes.runs.len(),
            buffer,
        };
        // SAFETY: the host is the running routine's, and the caller vouches for the buffer.
        let is_allowed = unsafe { (self.0.access)(self.0.state, &access) };
        is_allowed.then_some(()).ok_or(Fault)
    }
}

impl Selection {
    fn len(&self) -> usize {
        let lengths = self.runs.iter().map(|it| it.bytes.saturating_mul(it.count));
        lengths.fold(0, usize::saturating_add)
    }
}
