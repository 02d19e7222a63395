//! The task object that each thread used last.
//!
//! Programs make a dozen calls in a row on each task, and then create the next. So only the first
//! call looks a task up, and an object whose task is destroyed serves the thread's next one.

use std::cell::RefCell;
use std::sync::Arc;

use super::handles::{Handle, Object};
use super::task::{LockedTask, Task, TaskKind};

struct RecentTask {
    handle: Handle,
    task: Arc<LockedTask>,
}

thread_local! {
    static RECENT: RefCell<Option<RecentTask>> = const { RefCell::new(None) };
}

/// Runs `body` on the thread's slot, or on a spare one if that is in use or the thread is ending.
#[inline]
fn with_slot<T>(body: impl FnOnce(&mut Option<RecentTask>) -> Option<T>) -> Option<T> {
    let mut body = Some(body);
    let result = RECENT.try_with(|slot| {
        let mut slot = slot.try_borrow_mut().ok()?;
        body.take()?(&mut slot)
    });
    match body {
        None => result.ok()?,
        Some(body) => with_spare(body),
    }
}

#[cold]
fn with_spare<T>(body: impl FnOnce(&mut Option<RecentTask>) -> Option<T>) -> Option<T> {
    body(&mut None)
}

/// Begins a task of `context`, and gives its handle.
#[inline]
pub(super) fn create(context: Handle, kind: TaskKind) -> Option<Handle> {
    with_slot(|slot| {
        if let Some(recent) = slot
            && let Some(handle) = recent
                .task
                .try_lock()
                .and_then(|mut t| t.renew(context, kind))
        {
            recent.handle = handle;
            return Some(handle);
        }
        let task = Arc::new(LockedTask::new(Task::new(
            context,
            context.session()?,
            kind,
        )));
        let handle = Handle::new(Object::Task(Arc::clone(&task), context));
        task.lock().handle = handle;
        *slot = Some(RecentTask { handle, task });
        Some(handle)
    })
}

/// Lets go of this thread's object, and so of its context.
pub(super) fn forget() {
    with_slot(Option::take);
}

/// Runs `body` on a task, unless that is gone.
#[inline]
pub(super) fn with<T>(handle: Handle, body: impl FnOnce(&mut Task) -> Option<T>) -> Option<T> {
    with_slot(|slot| {
        let recent = match slot {
            Some(recent) if recent.handle == handle => recent,
            _ => find(slot, handle)?,
        };
        let mut task = recent.task.lock();
        task.is_live(handle).then(|| body(&mut task))?
    })
}

#[cold]
fn find(slot: &mut Option<RecentTask>, handle: Handle) -> Option<&mut RecentTask> {
    let task = handle.task()?;
    Some(slot.insert(RecentTask { handle, task }))
}

impl Drop for RecentTask {
    /// Nothing else would ever use an object whose task is destroyed. Whoever holds its lock has it in
    /// their own slot, and comes here in turn.
    fn drop(&mut self) {
        if self.task.try_lock().is_some_and(|mut task| task.retire()) {
            self.handle.take(|_| true);
        }
    }
}
