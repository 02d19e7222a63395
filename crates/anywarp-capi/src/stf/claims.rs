//! The data of tasks that have started and not ended, which keeps threads' tasks in order.

use anywarp_graph::Cause;
use parking_lot::{Condvar, Mutex};

use super::handles::Handle;

#[derive(Default)]
pub(super) struct Claims {
    all: Mutex<Vec<Claim>>,
    released: Condvar,
}

struct Claim {
    task: Handle,
    thread: usize,
    datum: usize,
    writes: bool,
}

thread_local!(static THREAD: u8 = const { 0 });

impl Claims {
    /// Claims data, each by its address and whether the task writes it. This waits for other
    /// threads' tasks that conflict.
    #[inline]
    pub(super) fn take(
        &self,
        task: Handle,
        data: impl Iterator<Item = (usize, bool)> + Clone,
    ) -> Result<(), Cause> {
        let thread = THREAD.with(|thread| std::ptr::from_ref(thread).addr());
        let conflicts = |other: &&Claim| {
            let mut wanted = data.clone();
            wanted.any(|(datum, writes)| datum == other.datum && (writes || other.writes))
        };
        let mut all = self.all.lock();
        while let Some(other) = all.iter().find(conflicts) {
            if other.thread == thread {
                return Err(Cause::Misuse("it depends on a task that has not ended"));
            }
            self.released.wait(&mut all);
        }
        all.extend(data.map(|(datum, writes)| Claim {
            task,
            thread,
            datum,
            writes,
        }));
        Ok(())
    }

    #[inline]
    pub(super) fn release(&self, task: Handle) {
        self.all.lock().retain(|claim| claim.task != task);
        self.released.notify_all();
    }
}
