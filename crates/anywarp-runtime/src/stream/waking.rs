//! The thread that wakes the tasks that await events.
//!
//! The driver can call back when an event is reached, but that wakes two sleeping threads before the
//! task's own, which takes 100 to 400 µs. So for its first few milliseconds an event is *polled*: the
//! thread asks about it now and then, and sleeps in between. After that, or if many are being polled
//! already, it is left to a callback, and the thread sleeps until that comes (`side_streams.rs`).
//!
//! A waker can run any code, and may drop a task that owns buffers. A callback must make no CUDA call,
//! so it too leaves the waking to this thread.
//!
//! The thread and the callback own a share of a [`Signal`] and nothing else. A future empties its signal
//! when it is dropped, and so can be dropped at any time.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::task::{Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Event;
use crate::{Error, Result};

const POLLING_TIME: Duration = Duration::from_millis(4);
/// This bounds the thread's share of a core.
const MOST_POLLED: usize = 8;
/// The thread sleeps for this fraction of the time that the newest event has waited, and for no less than
/// `LEAST_SLEEP`. Linux adds about 50 µs.
const SLEEPS_PER_WAIT: u32 = 32;
const LEAST_SLEEP: Duration = Duration::from_micros(10);

/// An event that has not been found to be reached, and whom to tell. It is empty from then on.
#[derive(Debug)]
pub(super) struct Signal(Mutex<Option<Waiting>>);

#[derive(Debug)]
struct Waiting {
    event: Event,
    waker: Option<Waker>,
}

enum Message {
    Awaited(Arc<Signal>),
    Reached(Arc<Signal>),
}

impl Signal {
    /// A signal that finishes once `event` is reached, or the device has failed.
    pub(super) fn after(event: &Event) -> Result<Arc<Self>> {
        let signal = Arc::new(Self(Mutex::new(Some(Waiting {
            event: event.clone(),
            waker: None,
        }))));
        // The thread never ends, so it is always there to receive.
        let _ = waking_thread()?.send(Message::Awaited(Arc::clone(&signal)));
        Ok(signal)
    }

    pub(super) fn poll(&self, waker: &Waker) -> Poll<()> {
        // Cloning and dropping a waker run the executor's code, so neither happens under the lock.
        let mut other = Some(waker.clone());
        match &mut *self.0.lock() {
            Some(waiting) => std::mem::swap(&mut waiting.waker, &mut other),
            None => return Poll::Ready(()),
        }
        Poll::Pending
    }

    /// The event is dropped under the lock, so that the future's own is always the last.
    pub(super) fn finish(&self) -> Option<Waker> {
        let mut waiting = self.0.lock();
        let Waiting { event, waker } = waiting.take()?;
        drop(event);
        waker
    }

    fn wake(&self) {
        if let Some(waker) = self.finish() {
            // The panic hook has reported it, and other executors' tasks must still be woken.
            let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
        }
    }

    /// Whether there is nothing left to wait for. The future itself finds any error again.
    fn is_over(&self) -> bool {
        let waiting = self.0.lock();
        let is_pending = |it: &Waiting| it.event.epoch_event.event.is_reached() == Ok(false);
        !waiting.as_ref().is_some_and(is_pending)
    }

    /// Gives whether the driver will call back, or need not.
    fn leave_to_callback(self: &Arc<Self>, thread: &mpsc::Sender<Message>) -> bool {
        self.0.lock().as_ref().is_none_or(|Waiting { event, .. }| {
            let (thread, reached) = (thread.clone(), Message::Reached(Arc::clone(self)));
            let side_streams = &event.device_state.side_streams;
            let call = Box::new(move || drop(thread.send(reached)));
            side_streams.call_after(event, call).is_ok()
        })
    }
}

/// The way to the process's waking thread, which starts at the first call.
fn waking_thread() -> Result<mpsc::Sender<Message>> {
    static SENDER: Mutex<Option<mpsc::Sender<Message>>> = Mutex::new(None);
    let mut kept = SENDER.lock();
    if let Some(sender) = &*kept {
        return Ok(sender.clone());
    }
    let (sender, messages) = mpsc::channel();
    let to_itself = sender.clone();
    let thread = thread::Builder::new().name("anywarp-waker".into());
    thread
        .spawn(move || serve(&messages, &to_itself))
        .map_err(Error::Thread)?;
    Ok(kept.insert(sender).clone())
}

fn serve(messages: &mpsc::Receiver<Message>, to_itself: &mpsc::Sender<Message>) {
    // Each with the time that it came, oldest first.
    let mut polled: Vec<(Arc<Signal>, Instant)> = Vec::new();
    loop {
        let first = match polled.last() {
            None => messages.recv().ok(),
            Some((_, since)) => {
                let sleep = (since.elapsed() / SLEEPS_PER_WAIT).clamp(LEAST_SLEEP, POLLING_TIME);
                messages.recv_timeout(sleep).ok()
            }
        };
        for message in first
            .into_iter()
            .chain(messages.try_iter().take(MOST_POLLED))
        {
            match message {
                Message::Reached(signal) => signal.wake(),
                Message::Awaited(signal) => {
                    if polled.len() < MOST_POLLED || !signal.leave_to_callback(to_itself) {
                        polled.push((signal, Instant::now()));
                    }
                }
            }
        }
        polled.retain(|(signal, since)| {
            if signal.is_over() {
                signal.wake();
                return false;
            }
            // If the driver refuses the callback, the event is polled on.
            since.elapsed() < POLLING_TIME || !signal.leave_to_callback(to_itself)
        });
    }
}
