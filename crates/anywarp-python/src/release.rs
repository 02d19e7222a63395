//! A thread for the drops that must not happen where they are asked for.
//!
//! Dropping an array that queued work still uses has to wait for that work, and Python should not.
//! And a framework's deleter takes the GIL, which a thread of the runtime's or the driver's must
//! never do: it may hold a lock that a Python thread is waiting for.
//!
//! A thread that takes the GIL while Python shuts down is killed or frozen. So an exit handler
//! finishes the queue, and what is dropped after that is left to the end of the process.

use std::sync::mpsc::{self, Sender};
use std::{mem, process, thread};

use parking_lot::Mutex;
use pyo3::prelude::*;

type Task = Box<dyn FnOnce() + Send>;

enum Queue {
    NotStarted,
    /// The thread belongs to one process, so a forked child starts its own.
    Running {
        tasks: Sender<Task>,
        process: u32,
    },
    Finished,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue::NotStarted);

/// Runs `task` on the thread, after earlier tasks and without the GIL.
pub(crate) fn in_background(task: impl FnOnce() + Send + 'static) {
    let mut queue = QUEUE.lock();
    if !queue.is_running() && !matches!(*queue, Queue::Finished) {
        queue.start();
    }
    match &*queue {
        Queue::Running { tasks, .. } => mem::forget(tasks.send(Box::new(task))),
        Queue::NotStarted | Queue::Finished => mem::forget(task),
    }
}

/// Waits for the tasks that are queued. The caller must not hold the GIL.
pub(crate) fn flush() {
    let running = QUEUE.lock().sender();
    if let Some(tasks) = running {
        wait_for(&tasks);
    }
}

pub(crate) fn finish_at_exit(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let handler = wrap_pyfunction!(finish, module)?;
    module
        .py()
        .import("atexit")?
        .call_method1("register", (handler,))?;
    Ok(())
}

#[pyfunction]
fn finish(py: Python<'_>) {
    let last = mem::replace(&mut *QUEUE.lock(), Queue::Finished);
    if let Some(tasks) = last.sender() {
        py.detach(|| wait_for(&tasks));
    }
}

fn wait_for(tasks: &Sender<Task>) {
    let (done, wait) = mpsc::channel::<()>();
    let _ = tasks.send(Box::new(move || drop(done)));
    let _ = wait.recv();
}

impl Queue {
    fn is_running(&self) -> bool {
        matches!(self, Self::Running { process, .. } if *process == process::id())
    }

    fn sender(&self) -> Option<Sender<Task>> {
        match self {
            Self::Running { tasks, .. } if self.is_running() => Some(tasks.clone()),
            _ => None,
        }
    }

    fn start(&mut self) {
        let (tasks, queued) = mpsc::channel::<Task>();
        let builder = thread::Builder::new().name("anywarp-release".to_owned());
        if builder
            .spawn(|| queued.into_iter().for_each(|task| task()))
            .is_ok()
        {
            let process = process::id();
            mem::forget(mem::replace(self, Self::Running { tasks, process }));
        }
    }
}
