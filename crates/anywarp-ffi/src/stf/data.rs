//! Logical data.

use std::ffi::c_char;
use std::sync::Arc;

use anywarp_graph::raw::{BorrowedMemory, Datum};
use anywarp_graph::{Cause, Place};

use super::context::Session;
use super::handles::{Handle, Object, quietly, string};
use super::{Argument, DataPlace};

pub(super) struct Data {
    pub(super) datum: Datum,
    pub(super) bytes: usize,
    session: Arc<Session>,
}

/// Makes data that starts in the program's memory, and is written back there. Gives null if it fails.
///
/// # Safety
///
/// The memory must be at `place`, and be left to the context until it has been written back.
pub unsafe fn register_data(
    context: Handle,
    address: u64,
    bytes: usize,
    place: Argument<DataPlace>,
) -> Handle {
    new_data(context, bytes, |session| {
        let place = place.map_err(Cause::Misuse)?.resolve(session)?;
        if address == 0 && bytes > 0 {
            return Err(Cause::Misuse("logical data has a null address"));
        }
        let is_on_host = place == Place::Host;
        let memory = BorrowedMemory {
            address,
            place,
            writes_back: true,
            owner: None,
        };
        // SAFETY: the caller vouches for the memory.
        let datum = unsafe { session.context.borrow_memory(bytes, memory) };
        // Programs fill such memory with `cudaMemcpy` or `cudaMemset`, which may return before it is full.
        if !is_on_host {
            datum.follow_default_stream()?;
        }
        Ok(datum)
    })
}

/// Makes data with no contents yet, which is a token if it has no bytes. Gives null if it fails.
pub fn empty_data(context: Handle, bytes: usize) -> Handle {
    new_data(context, bytes, |session| Ok(session.context.empty(bytes)))
}

fn new_data(
    context: Handle,
    bytes: usize,
    make: impl FnOnce(&Session) -> Result<Datum, Cause>,
) -> Handle {
    let register = || {
        let session = context.session()?;
        let datum = make(&session)
            .map_err(|cause| session.fail(None, cause))
            .ok()?;
        Some(Handle::new(Object::Data(Arc::new(Data {
            datum,
            bytes,
            session,
        }))))
    };
    quietly(register).unwrap_or_default()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stf_logical_data_set_symbol(data: Handle, name: *const c_char) {
    // SAFETY: the caller passes a string.
    let name = unsafe { string(name) };
    quietly(|| {
        data.data()
            .zip(name)
            .map(|(d, name)| d.datum.set_name(name))
    });
}

#[unsafe(no_mangle)]
extern "C" fn stf_logical_data_destroy(data: Handle) {
    quietly(|| {
        let session = Arc::clone(&data.data()?.session);
        drop(data.take(|_| true));
        session.context.write_back_dropped();
        Some(())
    });
}
