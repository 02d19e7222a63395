//! The thread that launches what a flow holds when its program stops submitting.

use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::Instant;

use super::Shared;

/// Starts the thread, which ends with the flow. Unpark it when tasks are held, and at the end.
pub(super) fn start(shared: &Arc<Shared>) -> Option<Thread> {
    let delay = shared.max_batch_delay;
    let shared = Arc::downgrade(shared);
    let run = move || {
        while let Some(is_idle) = tick(&shared) {
            match is_idle {
                true => thread::park(),
                false => thread::sleep(delay),
            }
        }
    };
    let builder = thread::Builder::new().name("anywarp-flow".to_owned());
    Some(builder.spawn(run).ok()?.thread().clone())
}

/// Launches what is overdue. Gives whether nothing is held, or `None` once the flow has ended.
fn tick(shared: &Weak<Shared>) -> Option<bool> {
    let shared = shared.upgrade()?;
    let Some(mut engine) = shared.engine.try_lock() else {
        return Some(false);
    };
    let engine = engine.as_mut()?;
    let is_overdue = |since: Instant| since.elapsed() > shared.max_batch_delay;
    if engine.held_since().is_some_and(is_overdue) {
        engine.flush();
    }
    Some(engine.held_since().is_none())
}
