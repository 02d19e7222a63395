//! The work of anywarp's own libraries. [`anywarp_sys::routine`] defines the interface.

mod accessor;
mod usage;

use std::ffi::{CStr, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

pub(crate) use accessor::Accessor;
use anywarp_sys::routine::{self, Access, Host};
use anywarp_sys::{Context, DevicePtr, Stream};

use crate::Result;
use crate::abi::{self, FromAbi, address_of, pointer};
use crate::driver::Driver;
use crate::work::Work;

/// One call of a library, with its arguments.
pub(crate) struct Routine {
    pub(crate) name: String,
    pub(crate) pointers: Vec<DevicePtr>,
    pub(crate) context: Context,
    code: Code,
}

/// The library's functions, with the address that is their argument.
struct Code {
    data: u64,
    run: unsafe extern "C" fn(*mut c_void, *const Host) -> bool,
    release: unsafe extern "C" fn(*mut c_void),
}

/// # Safety
///
/// `routine` must be as its fields' documentation says.
pub(crate) unsafe fn launch(routine: &routine::Routine, stream: Stream) -> Result {
    let code = Code {
        data: address_of(routine.data),
        run: routine.run,
        release: routine.release,
    };
    // SAFETY: the caller vouches for the name.
    let name = unsafe { <&CStr>::from_abi(routine.name) }?;
    // SAFETY: the caller vouches for the count.
    let pointers = unsafe { abi::array(routine.pointers, routine.pointer_count) }?;
    let (mut driver, target) = Driver::lock_to_enqueue(stream)?;
    let routine = Routine {
        name: name.to_string_lossy().into_owned(),
        pointers: pointers.to_vec(),
        context: target.context,
        code,
    };
    let work = Work::Routine(Arc::new(routine));
    driver.enqueue(target, work).map(drop)
}

impl Routine {
    /// Does the work, and says whether it finished. The driver must not be locked.
    pub(crate) fn run(&self, accessor: &mut Accessor) -> bool {
        unsafe extern "C" fn access(state: *mut c_void, access: *const Access) -> bool {
            // SAFETY: `state` is the accessor below, and the library vouches for the access.
            let perform = || unsafe { (*state.cast::<Accessor>()).perform(&*access) };
            catch_unwind(AssertUnwindSafe(perform)).unwrap_or(false)
        }
        let host = Host {
            state: std::ptr::from_mut(accessor).cast(),
            access,
        };
        // SAFETY: the library vouched for calling it with this data, which is not yet released.
        unsafe { (self.code.run)(pointer(self.code.data), &host) }
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        // SAFETY: the library gave us the data, and nothing can run the routine any more.
        unsafe { (self.release)(pointer(self.data)) }
    }
}
