//! What surrounds a call: the driver, the thread's context, and its last error.
//!
//! A thread's device is that of its current driver context, so programs may mix the two APIs. A
//! thread that has none gets the default device's primary context when it first needs one.
//!
//! No thread-local here has a destructor, because programs free memory from their own.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use anywarp_sys::{Context, Device, Table};
use parking_lot::RwLock;

use crate::{Error, Result, fetch};

thread_local! {
    pub(crate) static LAST_ERROR: Cell<Error> = const { Cell::new(Error::SUCCESS) };
    /// The device that the thread gets if it chooses none.
    pub(crate) static DEFAULT_DEVICE: Cell<Device> = const { Cell::new(0) };
    static PER_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Runs a call that needs a current context.
pub fn in_context(call: impl FnOnce(&Table) -> Result) -> Error {
    initialised(|driver| {
        ensure_context(driver)?;
        call(driver)
    })
}

/// Runs a call that needs the driver, but no context.
pub fn initialised(call: impl FnOnce(&Table) -> Result) -> Error {
    stateless(|| call(driver()?))
}

/// Runs a call that needs nothing. A failure becomes the thread's last error, and so does a panic.
pub fn stateless(call: impl FnOnce() -> Result) -> Error {
    let outcome = catch_unwind(AssertUnwindSafe(call)).unwrap_or(Err(Error::UNKNOWN));
    let Err(error) = outcome else {
        return Error::SUCCESS;
    };
    if error != Error::NOT_READY {
        LAST_ERROR.set(error);
    }
    error
}

/// Runs an export with the null stream meaning the calling thread's own.
pub fn per_thread(export: impl FnOnce() -> Error) -> Error {
    let before = PER_THREAD.replace(true);
    let error = export();
    PER_THREAD.set(before);
    error
}

pub(crate) fn is_per_thread() -> bool {
    PER_THREAD.get()
}

/// The initialised driver, with the entry points for the default stream in force.
pub(crate) fn driver() -> Result<&'static Table> {
    // SAFETY: the call takes no pointers.
    static INITIALISED: LazyLock<Result> = LazyLock::new(|| Ok(unsafe { loaded()?.init(0) }?));
    (*INITIALISED)?;
    loaded()
}

/// The driver, which may not be initialised.
pub(crate) fn loaded() -> Result<&'static Table> {
    static LEGACY_STREAM: LazyLock<Option<Table>> = LazyLock::new(|| load(&[""]));
    static PER_THREAD_STREAM: LazyLock<Option<Table>> =
        LazyLock::new(|| load(&["_ptsz", "_ptds", ""]));
    let table = if is_per_thread() {
        &PER_THREAD_STREAM
    } else {
        &LEGACY_STREAM
    };
    table.as_ref().ok_or(Error::INSUFFICIENT_DRIVER)
}

/// Fills a table, taking each entry point with the first of `suffixes` that the driver has.
fn load(suffixes: &[&str]) -> Option<Table> {
    // SAFETY: the library of this name is a CUDA driver.
    let Ok(library) = (unsafe { libloading::Library::new(Table::LIBRARY) }) else {
        crate::tell("there is no CUDA driver; with no GPU, use `anywarp exec -- PROGRAM`");
        return None;
    };
    let library = std::mem::ManuallyDrop::new(library);
    let lookup = |name: &CStr| {
        let found = suffixes.iter().find_map(|suffix| {
            let name = [name.to_bytes(), suffix.as_bytes()].concat();
            // SAFETY: the symbol is read as a bare address.
            unsafe { library.get::<*const c_void>(&name) }.ok()
        });
        found.map_or(std::ptr::null(), |symbol| *symbol)
    };
    // SAFETY: a suffix does not change a signature, and the library is never unloaded.
    Some(unsafe { Table::from_lookup(lookup) })
}

/// A primary context that the runtime has retained.
#[derive(Clone, Copy)]
struct PrimaryContext {
    device: Device,
    context: Context,
}

impl PrimaryContext {
    /// A reset, through the runtime or the driver, makes the context inactive until it is retained
    /// again. Its handle stays current on its threads, so the handle alone does not show this.
    fn is_active(self, driver: &Table) -> Result<bool> {
        // SAFETY: both places are valid.
        let state = |out| unsafe { driver.device_primary_ctx_get_state(self.device, &mut 0, out) };
        Ok(fetch(state)? != 0)
    }
}

static PRIMARY_CONTEXTS: RwLock<Vec<PrimaryContext>> = RwLock::new(Vec::new());

fn find_primary(context: Context) -> Option<PrimaryContext> {
    let primaries = PRIMARY_CONTEXTS.read();
    primaries.iter().copied().find(|it| it.context == context)
}

/// A device's primary context, made active.
pub(crate) fn primary_context(driver: &Table, device: Device) -> Result<Context> {
    let mut primaries = PRIMARY_CONTEXTS.write();
    let known = primaries.iter().position(|known| known.device == device);
    if let Some(primary) = known.map(|index| primaries[index])
        && primary.is_active(driver)?
    {
        return Ok(primary.context);
    }
    // SAFETY: `fetch` gives a valid pointer.
    let context = fetch(|out| unsafe { driver.device_primary_ctx_retain(out, device) })?;
    if let Some(index) = known {
        primaries.swap_remove(index);
        // SAFETY: this gives up the reference from before the reset, and we hold a new one.
        unsafe { driver.device_primary_ctx_release(device) }?;
    }
    primaries.push(PrimaryContext { device, context });
    Ok(context)
}

pub(crate) fn set_device(driver: &Table, device: Device) -> Result {
    let context = primary_context(driver, device)?;
    // SAFETY: the context is retained.
    Ok(unsafe { driver.ctx_set_current(context) }?)
}

/// Destroys all that the thread's device holds.
pub fn reset_device(driver: &Table) -> Result {
    let device = current_device(driver)?;
    // A library may have made the primary context current. It must be known here to start again.
    if !current_context(driver)?.is_null() {
        primary_context(driver, device)?;
    }
    // SAFETY: the caller of `cudaDeviceReset` gives up the context's resources.
    Ok(unsafe { driver.device_primary_ctx_reset(device) }?)
}

/// The thread's context, which is null if it has none yet.
pub(crate) fn current_context(driver: &Table) -> Result<Context> {
    // SAFETY: `fetch` gives a valid pointer.
    fetch(|out| unsafe { driver.ctx_get_current(out) })
}

/// The thread's device. Asking does not create a context.
pub(crate) fn current_device(driver: &Table) -> Result<Device> {
    let context = current_context(driver)?;
    match find_primary(context) {
        Some(primary) => Ok(primary.device),
        None if context.is_null() => Ok(DEFAULT_DEVICE.get()),
        // SAFETY: `fetch` gives a valid pointer.
        None => fetch(|out| unsafe { driver.ctx_get_device(out) }),
    }
}

fn ensure_context(driver: &Table) -> Result {
    let context = current_context(driver)?;
    match find_primary(context) {
        Some(primary) if !primary.is_active(driver)? => set_device(driver, primary.device),
        None if context.is_null() => set_device(driver, DEFAULT_DEVICE.get()),
        _ => Ok(()),
    }
}
