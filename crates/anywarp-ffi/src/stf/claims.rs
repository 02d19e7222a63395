//! The data of the tasks that have started and not ended.
//!
//! The engine learns of a task's uses only when the task ends. So a task that conflicts with a
//! started one must not start yet: it waits if that one is another thread's, and otherwise fails.

use anywarp_graph::Cause;
use anywarp_graph::raw::AccessMode;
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
    mode: AccessMode,
}

thread_local!(static THREAD: u8 = const { 0 });

impl Claims {
    /// Claims data, each by its address and what the task does with it. This waits for other
    /// threads' tasks that conflict.
    #[inline]
    pub(super) fn take(
        &self,
        task: Handle,
        data: impl Iterator<Item = (usize, AccessMode)> + Clone,
    ) -> Result<(), Cause> {
        let thread = THREAD.with(|thread| std::ptr::from_ref(thread).addr());
        let conflicts = |other: &&Claim| {
            let mut wanted = data.clone();
            wanted.any(|(datum, mode)| datum == other.datum && mode.conflicts_with(other.mode))
        };
        let mut all = self.all.lock();
        while let Some(other) = all.iter().find(conflicts) {
            if other.thread == thread {
                return Err(Cause::Misuse("it depends on a task that has not ended"));
            }
            self.released.wait(&mut all);
        }
        all.extend(data.map(|(datum, mode)| Claim {
            task,
            thread,
            datum,
            mode,
        }));
        Ok(())
    }

    #[inline]
    pub(super) fn release(&self, task: Handle) {
        self.all.lock().retain(|claim| claim.task != task);
        self.released.notify_all();
    }
}
