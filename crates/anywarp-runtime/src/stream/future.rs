//! Awaiting events and downloads, on any executor.
//!
//! The driver says when an event is reached by calling back from a stream. A callback holds up the
//! rest of its stream, so it goes on a *side stream* that only waits for the event:
//!
//! ```text
//! the program's stream    kernel, event, kernel, ...
//! a side stream           wait for the event, callback
//! the callback            sends a `Signal` to the waking thread
//! the waking thread       calls the task's `Waker`
//! ```
//!
//! A callback must make no CUDA call. A waker can run any code, and may drop a task that owns
//! buffers, so the callback leaves it to a thread of ours, which sleeps in between. Unlike a host
//! function, a callback also runs if the device has failed, so no task is left waiting.
//!
//! The callback owns a share of the signal and nothing else, so a future can be dropped at any time.

use std::ffi::c_void;
use std::future::{Future, IntoFuture};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Weak, mpsc};
use std::task::{Context, Poll, Waker};
use std::thread;

use anywarp_sys::{self as sys, Status};
use bytemuck::Pod;
use parking_lot::Mutex;

use super::{Event, Stream};
use crate::driver::{OwnedStream, outside_capture};
use crate::memory::{HostRead, Staging, room_for};
use crate::timeline::Timeline;
use crate::{Error, Result, Slice, Uses};

/// Side streams beyond this many are closed once they are idle.
const MOST_IDLE_STREAMS: usize = 32;

/// The future of an [`Event`], which gives what [`Event::synchronize`] would.
#[derive(Debug)]
#[must_use = "a future does nothing unless it is awaited"]
pub struct EventFuture {
    event: Event,
    /// `None` until a poll has found the event not reached.
    signal: Option<Arc<Signal>>,
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        EventFuture {
            event: self,
            signal: None,
        }
    }
}

impl IntoFuture for &Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        self.clone().into_future()
    }
}

impl Future for EventFuture {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { event, signal } = &mut *self;
        let signal = match signal {
            Some(signal) => signal,
            None if event.is_reached()? => return Poll::Ready(Ok(())),
            None => signal.insert(event.device_state.side_streams.signal_after(event)?),
        };
        // The wait returns at once, with the outcome.
        signal.poll(context.waker()).map(|()| event.synchronize())
    }
}

impl Drop for EventFuture {
    /// Lets go of the task, which the signal would keep alive until the event is reached.
    fn drop(&mut self) {
        drop(self.signal.as_deref().and_then(Signal::finish));
    }
}

impl Stream {
    /// Like [`Stream::download`], but does not block. It queues the copy now, and the future gives
    /// the elements.
    ///
    /// The copy goes through pinned memory that the runtime owns, so dropping the future neither
    /// waits nor leaves the device writing to the program's memory.
    pub fn download_async<'a, T: Pod, S: Into<Slice<'a, T>>>(
        &self,
        from: S,
    ) -> impl Future<Output = Result<Vec<T>>> + Send + use<'a, T, S> {
        let started = self.start_download(from.into().cast());
        async move { started?.finish().await }
    }

    fn start_download<'a>(&self, from: Slice<'a, u8>) -> Result<Download<'a>> {
        self.require_running("the host cannot wait for a download that is being captured")?;
        let read = HostRead::begin(from.allocation, from.access(false));
        let bytes = from.len();
        // SAFETY: `from` is listed, and the staging memory is kept until the copy has finished.
        let staging = Staging::fill(self, bytes, |to| unsafe {
            self.copy_bytes(Uses::new().downloads(from), from.address(), to, bytes)
        })?;
        Ok(Download {
            stream: self.clone(),
            end: self.record()?,
            read,
            staging,
            bytes,
        })
    }
}

/// A download whose copy has been queued.
struct Download<'a> {
    stream: Stream,
    end: Event,
    read: HostRead<'a>,
    staging: Staging,
    bytes: usize,
}

impl Download<'_> {
    async fn finish<T: Pod>(mut self) -> Result<Vec<T>> {
        // The read reports the kernels' failures, by the rules of a download and not of an event.
        let stamp = self.end.stamp.clone();
        self.end.forget_failures();
        self.end.await?;
        self.read.check_download(&self.stream, &stamp)?;

        let len = self.bytes / size_of::<T>();
        let mut elements = room_for::<T>(len)?;
        // SAFETY: the copy has filled the staging memory, the vector has room, and `T` takes any bytes.
        unsafe {
            let to = elements.as_mut_ptr().cast::<u8>();
            to.copy_from_nonoverlapping(self.staging.address() as *const u8, self.bytes);
            elements.set_len(len);
        }
        Ok(elements)
    }
}

/// Whether an event has been reached, and whom to tell.
#[derive(Debug)]
struct Signal(Mutex<SignalState>);

#[derive(Debug)]
enum SignalState {
    Waiting(Option<Waker>),
    Finished,
}

impl Signal {
    fn poll(&self, waker: &Waker) -> Poll<()> {
        // Cloning and dropping a waker run the executor's code, so neither happens under the lock.
        let mut other = Some(waker.clone());
        match &mut *self.0.lock() {
            SignalState::Waiting(kept) => std::mem::swap(kept, &mut other),
            SignalState::Finished => return Poll::Ready(()),
        }
        Poll::Pending
    }

    fn finish(&self) -> Option<Waker> {
        match std::mem::replace(&mut *self.0.lock(), SignalState::Finished) {
            SignalState::Waiting(waker) => waker,
            SignalState::Finished => None,
        }
    }
}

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
    signal: Arc<Signal>,
    to_waking_thread: mpsc::Sender<Arc<Signal>>,
    pending: Arc<()>,
}

impl SideStreams {
    /// A signal that finishes once `event` is reached, or the device has failed.
    fn signal_after(&self, event: &Event) -> Result<Arc<Signal>> {
        let device_state = &event.device_state;
        let explain = |error| device_state.explain(error);
        let to_waking_thread = waking_thread()?;
        let mut all = self.0.lock();
        let usable = all.iter().position(|side| side.precedes(event));
        let mut side = match usable.or_else(|| all.iter().position(SideStream::is_idle)) {
            Some(index) => all.swap_remove(index),
            None => SideStream {
                stream: OwnedStream::create(&device_state.context).map_err(explain)?,
                last: (Weak::new(), 0),
                callbacks: Arc::new(()),
            },
        };
        side.last = (Arc::downgrade(&event.timeline), event.epoch_event.epoch);

        let signal = Arc::new(Signal(Mutex::new(SignalState::Waiting(None))));
        let callback = Box::new(Callback {
            signal: Arc::clone(&signal),
            to_waking_thread,
            pending: Arc::clone(&side.callbacks),
        });
        let stream = side.stream.raw;
        // SAFETY: the stream and the event are live. `call_back` takes over the box, unless the
        // driver refuses it.
        let queued = outside_capture(&device_state.context, |driver| unsafe {
            driver.stream_wait_event(stream, event.epoch_event.event.raw(), 0)?;
            let callback = Box::into_raw(callback);
            let added = driver.stream_add_callback(stream, Some(call_back), callback.cast(), 0);
            added.inspect_err(|_| drop(Box::from_raw(callback)))?;
            // A driver may hold new work back until it is asked about.
            let _ = driver.stream_query(stream);
            Ok(())
        });
        queued.map_err(explain)?;

        let mut idle = 0;
        all.retain(|side| {
            idle += usize::from(side.is_idle());
            !side.is_idle() || idle <= MOST_IDLE_STREAMS
        });
        all.push(side);
        Ok(signal)
    }
}

unsafe extern "C" fn call_back(_: sys::Stream, _: Status, callback: *mut c_void) {
    // SAFETY: this is the box that `signal_after` made, and a stream calls back once.
    let callback = unsafe { Box::from_raw(callback.cast::<Callback>()) };
    drop(callback.pending);
    // The thread never ends, so it is always there to receive.
    let _ = callback.to_waking_thread.send(callback.signal);
}

/// The way to the process's waking thread, which starts at the first call.
fn waking_thread() -> Result<mpsc::Sender<Arc<Signal>>> {
    static SENDER: Mutex<Option<mpsc::Sender<Arc<Signal>>>> = Mutex::new(None);
    let mut kept = SENDER.lock();
    if let Some(sender) = &*kept {
        return Ok(sender.clone());
    }
    let (sender, signals) = mpsc::channel::<Arc<Signal>>();
    let wake_all = move || {
        for waker in signals.iter().filter_map(|signal| signal.finish()) {
            // The panic hook has reported it, and other executors' tasks must still be woken.
            let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
        }
    };
    let thread = thread::Builder::new().name("anywarp-waker".into());
    thread.spawn(wake_all).map_err(Error::Thread)?;
    Ok(kept.insert(sender).clone())
}
