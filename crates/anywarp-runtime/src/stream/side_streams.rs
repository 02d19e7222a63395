//! Callbacks for events.
//!
//! The driver calls back only from a stream. A callback holds up the rest of its stream, so it goes on a
//! *side stream* that only waits for the event:
//!
//! ```text
//! the program's stream    kernel, event, kernel, ...
//! a side stream           wait for the event, callback
//! ```
//!
//! Unlike a host function, a callback also runs if the device has failed, so no task is left waiting.

use std::ffi::c_void;
use std::sync::{Arc, Weak};

use anywarp_sys::{self as sys, CallError, Status};
use parking_lot::Mutex;

use super::Event;
use crate::driver::{OwnedStream, outside_capture};
use crate::timeline::Timeline;

/// Side streams beyond this many are closed once they are idle.
const MOST_IDLE_STREAMS: usize = 32;

/// A device's side streams.
#[derive(Default)]
pub(crate) struct SideStreams(Mutex<Vec<SideStream>>);

struct SideStream {
    stream: OwnedStream,
    /// The stream and the epoch of the last event that it waits for.
    last: (Weak<Timeline>, u64),
    /// Each callback that has yet to run holds a clone.
    callbacks: Arc<()>,
}

impl SideStream {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.callbacks) == 1
    }

    /// Whether all that it waits for is reached no later than `event` is.
    fn precedes(&self, event: &Event) -> bool {
        let (timeline, epoch) = &self.last;
        timeline.as_ptr() == Arc::as_ptr(&event.timeline) && *epoch <= event.epoch_event.epoch
    }
}

/// What the driver holds until it calls back.
struct Callback {
    call: Box<dyn FnOnce() + Send>,
    pending: Arc<()>,
}

impl SideStreams {
    /// Has the driver run `call` once `event` is reached, or the device has failed. It must make no CUDA
    /// call, and must not panic.
    pub(super) fn call_after(
        &self,
        event: &Event,
        call: Box<dyn FnOnce() + Send>,
    ) -> Result<(), CallError> {
        let device_state = &event.device_state;
        let mut all = self.0.lock();
        let usable = all.iter().position(|side| side.precedes(event));
        let mut side = match usable.or_else(|| all.iter().position(SideStream::is_idle)) {
            Some(index) => all.swap_remove(index),
            None => SideStream {
                stream: OwnedStream::create(&device_state.context)?,
                last: (Weak::new(), 0),
                callbacks: Arc::new(()),
            },
        };
        side.last = (Arc::downgrade(&event.timeline), event.epoch_event.epoch);

        let callback = Box::new(Callback {
            call,
            pending: Arc::clone(&side.callbacks),
        });
        let stream = side.stream.raw;
        // SAFETY: the stream and the event are live. `call_back` takes over the box, unless the
        // driver refuses it.
        outside_capture(&device_state.context, |driver| unsafe {
            driver.stream_wait_event(stream, event.epoch_event.event.raw(), 0)?;
            let callback = Box::into_raw(callback);
            let added = driver.stream_add_callback(stream, Some(call_back), callback.cast(), 0);
            added.inspect_err(|_| drop(Box::from_raw(callback)))?;
            // A driver may hold new work back until it is asked about.
            let _ = driver.stream_query(stream);
            Ok(())
        })?;

        let mut idle = 0;
        all.retain(|side| {
            idle += usize::from(side.is_idle());
            !side.is_idle() || idle <= MOST_IDLE_STREAMS
        });
        all.push(side);
        Ok(())
    }
}

unsafe extern "C" fn call_back(_: sys::Stream, _: Status, callback: *mut c_void) {
    // SAFETY: this is the box that `call_after` made, and a stream calls back once.
    let callback = unsafe { Box::from_raw(callback.cast::<Callback>()) };
    drop(callback.pending);
    (callback.call)();
}
