//! Host launches: tasks whose work is one call of the program's, which the driver makes in the order
//! of the task's stream.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use anywarp_graph::Cause;
use anywarp_runtime::Error;
use anywarp_sys as sys;

use super::exports::with;
use super::handles::{Handle, Object, quietly};
use super::task::Task;

/// `stf_host_callback_fn`. Its argument is the handle of its [`HostCall`].
pub type HostCallback = unsafe extern "C" fn(Handle);

/// What ends the life of a copy of user data.
pub type Destructor = unsafe extern "C" fn(*mut c_void);

/// A callback that has been queued and has not returned, and what it may ask for.
pub struct HostCall {
    callback: HostCallback,
    /// The address and the size of each dependency.
    dependencies: Vec<(u64, usize)>,
    user_data: Option<UserData>,
}

/// A copy of the program's bytes, as aligned as `malloc`'s memory.
pub(super) struct UserData {
    /// It came from a `Box`. The program may write through it while this value is shared.
    chunks: *mut [Chunk],
    destructor: Option<Destructor>,
}

#[repr(C, align(16))]
#[derive(Clone, Copy)]
struct Chunk([u8; 16]);

// SAFETY: only the program touches the bytes, and it answers for the threads that do.
unsafe impl Send for UserData {}
// SAFETY: as above.
unsafe impl Sync for UserData {}

impl HostCall {
    /// The address and the size in bytes of each dependency.
    pub fn dependencies(&self) -> &[(u64, usize)] {
        &self.dependencies
    }

    /// The copy of the user data, or null if there is none.
    pub fn user_data(&self) -> *mut c_void {
        let user_data = self.user_data.as_ref();
        user_data.map_or(ptr::null_mut(), |data| data.chunks.cast())
    }
}

/// Gives a host launch a copy of some bytes for its callback, in place of any that it has.
///
/// # Safety
///
/// `data` must be null or readable for `bytes`, and `destructor` must accept the copy on any thread.
pub unsafe fn set_user_data(
    task: Handle,
    data: *const c_void,
    bytes: usize,
    destructor: Option<Destructor>,
) {
    with(task, |task| {
        task.require_new()?;
        task.user_data = match bytes {
            0 => None,
            _ if data.is_null() => return Err(Cause::Misuse("its user data is null")),
            // SAFETY: the caller vouches for the bytes and the destructor.
            _ => Some(unsafe { UserData::copy(data, bytes, destructor)? }),
        };
        Ok(())
    });
}

/// Starts a host launch, queues its callback and ends it.
///
/// # Safety
///
/// The callback must be safe to call on a thread of the driver's.
pub unsafe fn submit_host_call(task: Handle, callback: Option<HostCallback>) {
    with(task, |task| {
        task.require_new()?;
        let callback = callback.ok_or(Cause::Misuse("its callback is null"))?;
        // SAFETY: the caller vouches for the callback.
        let queued = task.start().and_then(|()| unsafe { queue(task, callback) });
        queued.unwrap_or_else(|cause| task.fail(cause));
        task.kernels.clear();
        // SAFETY: it has no kernels.
        unsafe { task.end() }
    });
}

/// # Safety
///
/// As for [`submit_host_call`].
unsafe fn queue(task: &mut Task, callback: HostCallback) -> Result<(), Cause> {
    if !task.is_open() {
        return Ok(());
    }
    let stream = sys::Stream::from_raw(task.stream()?);
    let addresses = task.raw.addresses().iter().copied();
    let sizes = task.dependencies.iter().map(|each| each.data.bytes);
    let call = HostCall {
        callback,
        dependencies: addresses.zip(sizes).collect(),
        user_data: task.user_data.take(),
    };
    // The driver makes no more calls after a fault. Finalizing the context then drops this.
    let handle = Handle::new(Object::HostCall(Arc::new(call), task.context));
    let driver = task.session.driver;
    // SAFETY: the stream is live, and its context is current since the task has started.
    let queued = unsafe { driver.launch_host_func(stream, Some(run), handle.as_pointer()) };
    Ok(queued.map_err(Error::from)?)
}

extern "C" fn run(handle: *mut c_void) {
    let handle = Handle::from_pointer(handle);
    quietly(|| {
        // This keeps the user data even if the context ends meanwhile, as after a refused wait.
        let call = handle.host_call()?;
        // SAFETY: whoever queued the call vouched for the callback.
        unsafe { (call.callback)(handle) };
        handle.take(|_| true).map(drop)
    });
}

impl UserData {
    /// # Safety
    ///
    /// As for [`set_user_data`], and `data` must not be null.
    unsafe fn copy(
        data: *const c_void,
        bytes: usize,
        destructor: Option<Destructor>,
    ) -> Result<Self, Error> {
        let count = bytes.div_ceil(size_of::<Chunk>());
        let mut chunks = Vec::new();
        let too_much = |_| Error::OutOfMemory {
            kind: "host",
            bytes: bytes as u128,
        };
        chunks.try_reserve_exact(count).map_err(too_much)?;
        chunks.resize(count, Chunk([0; 16]));
        let chunks = Box::into_raw(chunks.into_boxed_slice());
        // SAFETY: the caller vouches for the source, and the chunks have at least as many bytes.
        unsafe { ptr::copy_nonoverlapping(data.cast::<u8>(), chunks.cast(), bytes) };
        Ok(Self { chunks, destructor })
    }
}

impl Drop for UserData {
    fn drop(&mut self) {
        if let Some(destructor) = self.destructor {
            // SAFETY: the program gave this destructor for these bytes.
            unsafe { destructor(self.chunks.cast()) };
        }
        // SAFETY: the chunks came from a `Box`, and the program has finished with them.
        drop(unsafe { Box::from_raw(self.chunks) });
    }
}
