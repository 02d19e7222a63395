//! Transfers in the background.

use anywarp_kv as kv;
use anywarp_runtime::{self as runtime, Device};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::cache::Cache;
use super::profile;
use super::sides::Sides;
use crate::device;
use crate::error::{Error, Result};
use crate::fork::{self, ParentOnly};
use crate::release::DropInBackground;
use crate::stream::{self, Event, Frameworks};

pub(super) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Mover>()?;
    module.add_class::<Arrival>()?;
    module.add_class::<PassReport>()
}

/// Offloads and onboards blocks in the background, and leaves the multiprocessors to the model.
///
/// It works on streams of its own, and its transfers run in the order that they are queued. To use
/// the bus in both directions at once, have a mover for each. `device` is anything that `Device`
/// takes. `staging_bytes` is the device memory that it holds, 96 MiB by default. `profile`
/// changes some of the figures that it chooses its routes from, as `{"preferred_route": "Staged"}` does.
#[pyclass(module = "anywarp.kv", frozen)]
struct Mover {
    /// Freeing its pinned memory waits for its transfers.
    mover: DropInBackground<Mutex<kv::Mover>>,
    device: Device,
}

#[pymethods]
impl Mover {
    #[new]
    #[pyo3(signature = (device=None, *, staging_bytes=None, profile=None))]
    fn new(
        py: Python<'_>,
        device: Option<&Bound<'_, PyAny>>,
        staging_bytes: Option<usize>,
        profile: Option<&Bound<'_, PyDict>>,
    ) -> Result<Self> {
        let device = device::extract(py, device)?;
        let mover = create(py, &device, staging_bytes, profile)?;
        Ok(Self {
            mover: DropInBackground::new(Mutex::new(mover)),
            device,
        })
    }

    /// Start what `copy` does, once the work on `stream` has finished, and return at once.
    ///
    /// `stream` is by default the framework's current one. It does not wait for the transfer, so
    /// leave the selected blocks alone until the result says that they have arrived. One cache is on
    /// the mover's device, and the other is anywhere; or both are on the host.
    #[pyo3(signature = (src, dst, *, stream=None))]
    fn copy(
        &self,
        py: Python<'_>,
        src: &Cache,
        dst: &Cache,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> Result<Arrival> {
        let device = &self.device;
        let sides = Sides::caches(src, dst);
        sides.require_reachable_from(device)?;
        let frameworks = sides.frameworks();
        let after = stream::choose(py, device, stream, frameworks)?;
        let arrival = py.detach(|| {
            let (src, dst) = sides.as_caches(device)?;
            Result::Ok(self.mover.lock().copy(&after, src, dst)?)
        })?;
        Ok(Arrival {
            arrival: ParentOnly::new(arrival),
            layers: src.layer_count(),
            device: device.clone(),
            frameworks,
        })
    }

    /// A copy of the figures that it chooses its routes from. They change only a transfer's speed.
    #[getter]
    fn profile<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        fork::refuse_child()?;
        profile::to_dict(py, &py.detach(|| self.mover.lock().profile().clone()))
    }

    /// The device that the mover works on.
    #[getter]
    fn device(&self) -> device::Device {
        device::Device(self.device.clone())
    }
}

pub(super) fn create(
    py: Python<'_>,
    device: &Device,
    staging_bytes: Option<usize>,
    changes: Option<&Bound<'_, PyDict>>,
) -> Result<kv::Mover> {
    let mover = py.detach(|| match staging_bytes {
        Some(bytes) => kv::Mover::with_staging(device, bytes),
        None => kv::Mover::new(device),
    })?;
    let mut profile = mover.profile().clone();
    if let Some(changes) = changes {
        profile::update(&mut profile, changes)?;
    }
    Ok(mover.with_profile(profile))
}

/// Says when a mover's transfer has arrived, layer by layer. Dropping it stops nothing.
#[pyclass(module = "anywarp.kv", frozen)]
struct Arrival {
    arrival: ParentOnly<kv::Arrival>,
    layers: usize,
    device: Device,
    frameworks: Frameworks,
}

impl Arrival {
    fn event(&self, event: &runtime::Event) -> Event {
        Event {
            event: ParentOnly::new(event.clone()),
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
        match layer < self.layers {
            true => Ok(self.event(self.arrival.get()?.layer(layer))),
            false => Err(Error::index(format!(
                "the transfer has {} layers, so it has no layer {layer}",
                self.layers
            ))),
        }
    }

    /// The event after the whole transfer.
    fn all(&self) -> Result<Event> {
        Ok(self.event(self.arrival.get()?.all()))
    }

    /// Make later work on `stream`, by default the current one, wait for the whole transfer.
    #[pyo3(signature = (stream=None))]
    fn wait(&self, py: Python<'_>, stream: Option<&Bound<'_, PyAny>>) -> Result<()> {
        self.all()?.wait(py, stream)
    }

    /// Block this thread until the whole transfer has arrived, and raise its failure, if any.
    fn synchronize(&self, py: Python<'_>) -> Result<()> {
        self.all()?.synchronize(py)
    }

    /// Whether the whole transfer has arrived. This raises its failure, if any, and does not block.
    fn query(&self) -> Result<bool> {
        self.all()?.query()
    }

    /// What the mover chose for each pass. There is one pass, unless a page format needs two.
    #[getter]
    fn passes(&self) -> Result<Vec<PassReport>> {
        let passes = self.arrival.get()?.passes();
        Ok(passes.iter().cloned().map(PassReport).collect())
    }
}

/// What a mover chose for one pass of a transfer.
#[pyclass(module = "anywarp.kv", frozen)]
struct PassReport(kv::PassReport);

#[pymethods]
impl PassReport {
    /// The path that the bytes take: "OnDevice", "OnHost", "ZeroCopy", "Staged" or "Bounced".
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
