//! Transfers in the background.

use anywarp_kv as kv;
use anywarp_runtime::{self as runtime, Device};
use parking_lot::Mutex;
use pyo3::prelude::*;

use super::cache::Cache;
use super::job::Job;
use super::transfer;
use crate::error::{Error, Result};
use crate::stream::{self, Event, Frameworks};
use crate::{device, release};

pub(super) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Mover>()?;
    module.add_class::<Arrival>()?;
    module.add_class::<PassReport>()
}

/// Offloads and onboards blocks in the background, and leaves the multiprocessors to the model.
///
/// It works on streams of its own, and its transfers run in the order that they are queued. To use
/// the bus in both directions at once, have a mover for each. `device` is anything that `Device`
/// takes. `staging_bytes` is the device memory that it holds, 48 MiB by default.
#[pyclass(module = "anywarp.kv", frozen)]
struct Mover {
    /// `None` only while this is being dropped.
    mover: Mutex<Option<kv::Mover>>,
    device: Device,
}

#[pymethods]
impl Mover {
    #[new]
    #[pyo3(signature = (device=None, *, staging_bytes=None))]
    fn new(
        py: Python<'_>,
        device: Option<&Bound<'_, PyAny>>,
        staging_bytes: Option<usize>,
    ) -> Result<Self> {
        let device = device::extract(py, device)?;
        let mover = py.detach(|| match staging_bytes {
            Some(bytes) => kv::Mover::with_staging(&device, bytes),
            None => kv::Mover::new(&device),
        })?;
        Ok(Self {
            mover: Mutex::new(Some(mover)),
            device,
        })
    }

    /// Start what `copy` does, once the work on `stream` has finished, and return at once.
    ///
    /// `stream` is by default the framework's current one. It does not wait for the transfer, so
    /// leave the selected blocks alone until the result says that they have arrived. One cache is on
    /// the mover's device, and the other is anywhere. A copy within the host has finished when this
    /// returns.
    #[pyo3(signature = (src, dst, *, stream=None))]
    fn copy(
        &self,
        py: Python<'_>,
        src: &Cache,
        dst: &Cache,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> Result<Arrival> {
        let job = Job::caches(src, dst);
        let device = &self.device;
        let is_local = |cache: &Cache| cache.storage().device.as_ref() == Some(device);
        if !job.is_within_host() && !is_local(src) && !is_local(dst) {
            return Err(Error::value(format!(
                "the mover is on {}, but the source is on {} and the destination on {}",
                device::describe(Some(device)),
                device::describe(src.storage().device.as_ref()),
                device::describe(dst.storage().device.as_ref()),
            )));
        }
        let frameworks = job.frameworks();
        let after = stream::choose(py, device, stream, frameworks)?;
        let progress = if job.is_within_host() {
            py.detach(|| after.synchronize())?;
            transfer::run_once(py, &job, None)?;
            Progress::Finished(device.stream().record()?)
        } else {
            Progress::Queued(py.detach(|| {
                let (src, dst) = job.as_caches(device)?;
                let mut mover = self.mover.lock();
                let mover = mover.as_mut().expect("only a drop takes the mover");
                Result::Ok(mover.copy(&after, src, dst)?)
            })?)
        };
        Ok(Arrival {
            progress,
            layers: src.layer_count(),
            device: device.clone(),
            frameworks,
        })
    }

    /// The device that the mover works on.
    #[getter]
    fn device(&self) -> device::Device {
        device::Device(self.device.clone())
    }
}

impl Drop for Mover {
    /// Freeing its pinned memory waits for its transfers.
    fn drop(&mut self) {
        let mover = self.mover.get_mut().take();
        release::in_background(|| drop(mover));
    }
}

/// Says when a mover's transfer has arrived, layer by layer. Dropping it stops nothing.
#[pyclass(module = "anywarp.kv", frozen)]
struct Arrival {
    progress: Progress,
    layers: usize,
    device: Device,
    frameworks: Frameworks,
}

enum Progress {
    Queued(kv::Arrival),
    /// The copy was within the host, so no mover took part.
    Finished(runtime::Event),
}

impl Arrival {
    fn event(&self, event: &runtime::Event) -> Event {
        Event {
            event: event.clone(),
            device: self.device.clone(),
            frameworks: self.frameworks,
        }
    }
}

#[pymethods]
impl Arrival {
    /// The event after which a layer, and every earlier one, is in place.
    ///
    /// Layers are counted from the first that was selected.
    fn layer(&self, layer: usize) -> Result<Event> {
        match &self.progress {
            _ if layer >= self.layers => Err(Error::index(format!(
                "the transfer has {} layers, so it has no layer {layer}",
                self.layers
            ))),
            Progress::Queued(arrival) => Ok(self.event(arrival.layer(layer))),
            Progress::Finished(event) => Ok(self.event(event)),
        }
    }

    /// The event after the whole transfer.
    fn all(&self) -> Event {
        match &self.progress {
            Progress::Queued(arrival) => self.event(arrival.all()),
            Progress::Finished(event) => self.event(event),
        }
    }

    /// Make later work on `stream`, by default the current one, wait for the whole transfer.
    #[pyo3(signature = (stream=None))]
    fn wait(&self, py: Python<'_>, stream: Option<&Bound<'_, PyAny>>) -> Result<()> {
        self.all().wait(py, stream)
    }

    /// Block this thread until the whole transfer has arrived, and raise its failure, if any.
    fn synchronize(&self, py: Python<'_>) -> Result<()> {
        self.all().synchronize(py)
    }

    /// Whether the whole transfer has arrived. This raises its failure, if any, and does not block.
    fn query(&self) -> Result<bool> {
        self.all().query()
    }

    /// What the mover chose for each pass. There is one pass, unless a page format needs two.
    #[getter]
    fn passes(&self) -> Vec<PassReport> {
        match &self.progress {
            Progress::Queued(arrival) => arrival.passes().iter().cloned().map(PassReport).collect(),
            Progress::Finished(_) => Vec::new(),
        }
    }
}

/// What a mover chose for one pass of a transfer.
#[pyclass(module = "anywarp.kv", frozen)]
struct PassReport(kv::PassReport);

#[pymethods]
impl PassReport {
    /// The path that the bytes take: "OnDevice", "ZeroCopy", "Staged" or "Bounced".
    #[getter]
    fn route(&self) -> String {
        format!("{:?}", self.0.route)
    }

    /// How many parts the pass was cut into.
    #[getter]
    fn chunks(&self) -> usize {
        self.0.chunks
    }

    /// The driver calls that carry staged chunks: "TwoDimensional", "Batched" or "RowByRow".
    #[getter]
    fn copy_calls(&self) -> Vec<String> {
        self.0
            .copy_calls
            .iter()
            .map(|call| format!("{call:?}"))
            .collect()
    }

    fn __repr__(&self) -> String {
        format!("<{}>", self.0)
    }
}
