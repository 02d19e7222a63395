//! The threads that run a context's tasks when no caller does.

use std::sync::Arc;
use std::thread::JoinHandle;

use anywarp_sys::Context;
use parking_lot::Condvar;

use crate::sync_point::TaskId;

const MAX_WORKERS: usize = 64;

/// What each thread runs, given its context and the condition variable that wakes it.
type WorkerMain = fn(Context, &Arc<Condvar>);

/// A context's threads.
pub(super) struct Workers {
    threads: Vec<JoinHandle<()>>,
    /// How many are not running a task.
    pub(super) idle: usize,
    /// Tasks that a waiting thread has picked, and left for a worker to run.
    pub(super) handed_over: Vec<TaskId>,
    /// Wakes the threads that have nothing to run.
    pub(super) wakeup: Arc<Condvar>,
    main: WorkerMain,
}

impl Workers {
    pub(super) fn new(main: WorkerMain) -> Self {
        Self {
            threads: Vec::new(),
            idle: 0,
            handed_over: Vec::new(),
            wakeup: Arc::default(),
            main,
        }
    }

    /// Starts a thread if none is idle, so that one can notice when a grace period ends or a task
    /// stalls. Returns whether there is now an idle thread.
    pub(super) fn ensure_idle(&mut self, context: Context) -> bool {
        if self.idle > self.handed_over.len() {
            return true;
        }
        self.threads.retain(|thread| !thread.is_finished());
        if self.threads.len() >= MAX_WORKERS {
            return false;
        }
        let wakeup = Arc::clone(&self.wakeup);
        let main = self.main;
        let builder = std::thread::Builder::new().name("anywarp-stream".into());
        let Ok(thread) = builder.spawn(move || main(context, &wakeup)) else {
            return false;
        };
        self.threads.push(thread);
        self.idle += 1;
        true
    }

    pub(super) fn wake(&self) {
        self.wakeup.notify_one();
    }

    pub(super) fn shut_down(self) -> Vec<JoinHandle<()>> {
        self.wakeup.notify_all();
        self.threads
    }

    /// Leaves a task for a worker to run, and returns whether one is free to.
    pub(super) fn hand_over(&mut self, context: Context, task: TaskId) -> bool {
        let accepted = self.ensure_idle(context);
        if accepted {
            self.handed_over.push(task);
            self.wake();
        }
        accepted
    }
}
