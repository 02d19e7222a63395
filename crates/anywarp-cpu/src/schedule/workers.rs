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
    pub(super) spare: usize,
    /// Tasks that a waiting thread has picked, and left for a worker to run.
    pub(super) handed_over: Vec<TaskId>,
    /// Wakes the threads that have nothing to run.
    pub(super) alarm: Arc<Condvar>,
    main: WorkerMain,
}

impl Workers {
    pub(super) fn new(main: WorkerMain) -> Self {
        Self {
            threads: Vec::new(),
            spare: 0,
            handed_over: Vec::new(),
            alarm: Arc::default(),
            main,
        }
    }

    /// Sees that a thread is free to notice held work and stalls, if the system allows one.
    pub(super) fn ensure_spare(&mut self, context: Context) -> bool {
        if self.spare > self.handed_over.len() {
            return true;
        }
        self.threads.retain(|thread| !thread.is_finished());
        if self.threads.len() >= MAX_WORKERS {
            return false;
        }
        let alarm = Arc::clone(&self.alarm);
        let main = self.main;
        let builder = std::thread::Builder::new().name("anywarp-stream".into());
        let Ok(thread) = builder.spawn(move || main(context, &alarm)) else {
            return false;
        };
        self.threads.push(thread);
        self.spare += 1;
        true
    }

    pub(super) fn wake(&self) {
        self.alarm.notify_one();
    }

    pub(super) fn dismiss(self) -> Vec<JoinHandle<()>> {
        self.alarm.notify_all();
        self.threads
    }

    /// Leaves a task for a worker to run, and returns whether one is free to.
    pub(super) fn hand_over(&mut self, context: Context, task: TaskId) -> bool {
        let accepted = self.ensure_spare(context);
        if accepted {
            self.handed_over.push(task);
            self.wake();
        }
        accepted
    }
}
