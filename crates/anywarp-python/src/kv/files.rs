//! Caches that are stored as safetensors files.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anywarp_kv_files::{self as files, Form, Sharding};
use anywarp_runtime::Device;
use pyo3::prelude::*;
use pyo3::types::PyRange;

use super::shape::to_range;
use crate::device;
use crate::error::{Error, Result};

const DEFAULT_BLOCK_SIZE: usize = 16;

/// How often a conversion reports its progress and looks for Ctrl-C.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A stored cache, open for reading, with its headers checked.
///
/// The paths name a file of layers, several files that share its tensors out, a folder of ranks, or
/// all of the ranks' files.
#[pyclass(module = "anywarp.kv", frozen)]
pub(super) struct Source(files::Source);

#[pymethods]
impl Source {
    #[new]
    #[pyo3(signature = (*paths))]
    fn new(py: Python<'_>, paths: Vec<PathBuf>) -> Result<Self> {
        Ok(Self(py.detach(|| files::Source::open(paths))?))
    }

    /// Write the cache at `out` in the form `to`: "universal", "layers" or "original".
    ///
    /// `tp` and `block_size` are for "universal", and are 1 and 16 by default. Only an earlier
    /// output or an empty folder is replaced. `progress` is called with the number of bytes that
    /// were converted since its last call. If it raises, or on Ctrl-C, `out` is left as it was
    /// unless the conversion has already ended.
    #[pyo3(signature = (out, *, to, tp=None, block_size=None, device=None, progress=None))]
    fn convert(
        slf: &Bound<'_, Self>,
        out: PathBuf,
        to: &str,
        tp: Option<usize>,
        block_size: Option<usize>,
        device: Option<&Bound<'_, PyAny>>,
        progress: Option<Py<PyAny>>,
    ) -> Result<()> {
        let form = form(to, tp, block_size)?;
        let device = device::extract(slf.py(), device)?;
        let report = |bytes: u64| {
            Python::attach(|py| {
                if let Some(progress) = progress.as_ref().filter(|_| bytes > 0) {
                    progress.call1(py, (bytes,))?;
                }
                py.check_signals()
            })
        };
        let source = slf.get();
        slf.py()
            .detach(|| source.convert_and_poll(&device, form, out, report))
    }

    /// The bytes in all of the cache's tensors.
    #[getter]
    fn nbytes(&self) -> u64 {
        self.0.cache().bytes()
    }

    /// The ranges of layers that have no keys or values, such as a hybrid model's recurrent ones.
    #[getter]
    fn layers_without_kv<'py>(&self, py: Python<'py>) -> Result<Vec<Bound<'py, PyRange>>> {
        let runs = self.0.cache().layers_without_kv().into_iter();
        runs.map(|run| to_range(py, *run.start()..run.end() + 1))
            .collect()
    }

    /// The names of the tensors that are neither keys nor values. They are passed on unchanged.
    #[getter]
    fn other_tensors(&self) -> Vec<&str> {
        self.0.cache().other_tensors().collect()
    }

    fn __repr__(&self) -> String {
        format!("<Source of {}>", self.0.cache())
    }
}

impl Source {
    /// Converts on another thread, because Python handles signals only on its main one.
    fn convert_and_poll(
        &self,
        device: &Device,
        form: Form,
        out: PathBuf,
        report: impl Fn(u64) -> PyResult<()>,
    ) -> Result<()> {
        let unreported = AtomicU64::new(0);
        let is_cancelled = AtomicBool::new(false);
        let progress = |bytes| {
            unreported.fetch_add(bytes, Ordering::Relaxed);
            match is_cancelled.load(Ordering::Relaxed) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        };
        let (sender, outcome) = mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(move || {
                sender.send(self.0.convert_with_progress(device, form, out, progress))
            });
            loop {
                let outcome = outcome.recv_timeout(POLL_INTERVAL);
                let reported = report(unreported.swap(0, Ordering::Relaxed));
                reported.inspect_err(|_| is_cancelled.store(true, Ordering::Relaxed))?;
                match outcome {
                    Ok(outcome) => return Ok(outcome?),
                    Err(RecvTimeoutError::Timeout) => {}
                    // The scope passes the thread's panic on.
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
            }
        })
    }
}

fn form(to: &str, tp: Option<usize>, block_size: Option<usize>) -> Result<Form> {
    let form = match to {
        "layers" => Form::Layers,
        "original" => Form::Original,
        "universal" => {
            return Ok(Form::Universal(Sharding {
                ranks: tp.unwrap_or(1),
                block_size: block_size.unwrap_or(DEFAULT_BLOCK_SIZE),
            }));
        }
        _ => {
            return Err(Error::value(format!(
                "{to:?} is not a form; use \"universal\", \"layers\" or \"original\""
            )));
        }
    };
    match tp.or(block_size) {
        None => Ok(form),
        Some(_) => Err(Error::value(format!(
            "{to:?} is one file with no ranks or blocks; leave out tp and block_size"
        ))),
    }
}
