//! What a forked child may do with the objects that it has inherited.
//!
//! A child has a copy of every object and every lock, but only the thread that forked. A wait for
//! one of the other threads would never end, and neither would one for a lock that such a thread
//! held. So once the parent has opened a device, the child's calls raise an error before they reach
//! the runtime, and its drops leak.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use crate::error::{Error, Result};

pub(crate) const ADVICE: &str = "a forked process cannot use anywarp if its parent has used it or CUDA, \
     so start it with multiprocessing's \"spawn\"";

static HAS_STARTED: AtomicBool = AtomicBool::new(false);
static IS_CHILD: AtomicBool = AtomicBool::new(false);

pub(crate) fn watch(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    let handlers = [("after_in_child", wrap_pyfunction!(note_fork, module)?)].into_py_dict(py)?;
    py.import("os")?
        .call_method("register_at_fork", (), Some(&handlers))?;
    Ok(())
}

#[pyfunction]
fn note_fork() {
    IS_CHILD.store(HAS_STARTED.load(Ordering::Relaxed), Ordering::Relaxed);
}

/// Notes that the process is about to open a device. The caller holds the GIL, as a fork does.
pub(crate) fn note_start() {
    HAS_STARTED.store(true, Ordering::Relaxed);
}

/// Whether this process was forked from one that had opened a device.
pub(crate) fn is_child() -> bool {
    IS_CHILD.load(Ordering::Relaxed)
}

pub(crate) fn refuse_child() -> Result<()> {
    match is_child() {
        true => Err(Error::device(ADVICE)),
        false => Ok(()),
    }
}

/// A value that a forked child can neither use nor drop.
pub(crate) struct ParentOnly<T>(ManuallyDrop<T>);

impl<T> ParentOnly<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(ManuallyDrop::new(value))
    }

    pub(crate) fn get(&self) -> Result<&T> {
        refuse_child().map(|()| &*self.0)
    }
}

impl<T> Drop for ParentOnly<T> {
    fn drop(&mut self) {
        if !is_child() {
            // SAFETY: nothing uses the value after this.
            unsafe { ManuallyDrop::drop(&mut self.0) };
        }
    }
}
