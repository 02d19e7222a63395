//! The thread that launches what a flow holds when its program stops submitting.
//!
//! Starting a thread takes as long as ten tasks, so a device keeps those of its flows for later ones.

use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Shared;

const MAX_IDLE_TIMERS: usize = 4;
/// The next flow may have a shorter delay than this one.
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// A thread that serves one flow at a time. It ends when this is dropped.
pub(super) struct Timer {
    thread: Thread,
    /// `None` once the thread is to end.
    flow: Arc<Mutex<Option<Weak<Shared>>>>,
}

/// A device's timers that no flow is using.
#[derive(Default)]
pub(super) struct IdleTimers(Mutex<Vec<Timer>>);

impl IdleTimers {
    /// A timer for this flow, unless no thread can be started.
    pub(super) fn take(&self, shared: &Arc<Shared>) -> Option<Timer> {
        let idle = self.0.lock().pop();
        let timer = idle.or_else(Timer::start)?;
        *timer.flow.lock() = Some(Arc::downgrade(shared));
        Some(timer)
    }

    pub(super) fn keep(&self, timer: Timer) {
        let mut idle = self.0.lock();
        if idle.len() < MAX_IDLE_TIMERS {
            idle.push(timer);
        }
    }
}

impl Timer {
    fn start() -> Option<Self> {
        let flow = Arc::new(Mutex::new(Some(Weak::new())));
        let served = Arc::clone(&flow);
        let run = move || {
            let served = || served.lock().clone();
            while let Some(shared) = served() {
                // Waking a thread that sleeps, and is not parked, costs the flow no system call.
                match tick(&shared) {
                    None => thread::park(),
                    Some(delay) => thread::sleep(delay.min(LONGEST_SLEEP)),
                }
            }
        };
        let builder = thread::Builder::new().name("anywarp-flow".to_owned());
        let thread = builder.spawn(run).ok()?.thread().clone();
        Some(Self { thread, flow })
    }

    /// Tells it that its flow has begun to hold tasks.
    pub(super) fn wake(&self) {
        self.thread.unpark();
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        *self.flow.lock() = None;
        self.wake();
    }
}

/// Launches what is overdue. Gives the time until the next tick, or `None` if nothing is held.
fn tick(shared: &Weak<Shared>) -> Option<Duration> {
    let shared = shared.upgrade()?;
    let delay = shared.max_batch_delay;
    let Some(mut engine) = shared.engine.try_lock() else {
        return Some(delay);
    };
    let engine = engine.as_mut()?;
    if engine
        .held_since()
        .is_some_and(|since: Instant| since.elapsed() > delay)
    {
        engine.flush();
    }
    engine.held_since().map(|_| delay)
}
