//! A thread for the drops that must not happen where they are asked for.
//!
//! Dropping an array that queued work still uses has to wait for that work, and Python should not.
//! And a framework's deleter takes the GIL, which a thread of the runtime's or the driver's must
//! never do: it may hold a lock that a Python thread is waiting for.
//!
//! A thread that takes the GIL while Python shuts down is killed or frozen. So an exit handler
//! finishes the queue, and what is dropped after that is left to the end of the process.

use std::ops::Deref;
use std::sync::mpsc::{self, Sender};
use std::{mem, thread};

use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::fork;

const THREAD_NAME: &str = "anywarp-release";

type Task = Box<dyn FnOnce() + Send>;

enum Queue {
    NotStarted,
    Running(Sender<Task>),
    Finished,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue::NotStarted);

/// Runs `task` on the thread, after earlier tasks and without the GIL. A forked child leaks it.
pub(crate) fn in_background(task: impl FnOnce() + Send + 'static) {
    if fork::is_child() {
        return mem::forget(task);
    }
    let mut queue = QUEUE.lock();
    if matches!(*queue, Queue::NotStarted) {
        queue.start();
    }
    match &*queue {
        Queue::Running(tasks) => mem::forget(tasks.send(Box::new(task))),
        Queue::NotStarted | Queue::Finished => mem::forget(task),
    }
}

/// A value that is dropped on the thread.
pub(crate) struct DropInBackground<T: Send + 'static>(Option<T>);

impl<T: Send> DropInBackground<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send> Deref for DropInBackground<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only a drop takes the value")
    }
}

impl<T: Send> Drop for DropInBackground<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        in_background(|| drop(value));
    }
}

/// Waits for the tasks that are queued. The caller must not hold the GIL.
pub(crate) fn flush() {
    let running = QUEUE.lock().sender();
    // A deleter may run Python code on the thread, which must not wait for itself.
    if let Some(tasks) = running.filter(|_| thread::current().name() != Some(THREAD_NAME)) {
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
    if fork::is_child() {
        return;
    }
    let last = mem::replace(&mut *QUEUE.lock(), Queue::Finished);
    if let Some(tasks) = last.sender() {
        py.detach(|| wait_for(&tasks));
    }
}

/// Waits twice, since dropping one value may queue the drop of another that it held.
fn wait_for(tasks: &Sender<Task>) {
    for _ in 0..2 {
        let (done, wait) = mpsc::channel::<()>();
        let _ = tasks.send(Box::new(move || drop(done)));
        let _ = wait.recv();
    }
}

impl Queue {
    fn sender(&self) -> Option<Sender<Task>> {
        match self {
            Self::Running(tasks) => Some(tasks.clone()),
            _ => None,
        }
    }

    fn start(&mut self) {
        let (tasks, queued) = mpsc::channel::<Task>();
        let builder = thread::Builder::new().name(THREAD_NAME.to_owned());
        if builder
            .spawn(|| queued.into_iter().for_each(|task| task()))
            .is_ok()
        {
            *self = Self::Running(tasks);
        }
    }
}
