//! Finds the stream that a call works on, and lets streams wait for anywarp's events.
//!
//! A stream is borrowed for one call, because its framework may destroy it afterwards. The runtime
//! then records an event at its end, by which arrays are kept alive. Only the default stream lives
//! for ever, so it is borrowed once, and a call on it records nothing.
//!
//! Arrays on the CPU have no streams, and their frameworks read them at once. So on the CPU device
//! the host does all the waiting.

use std::ffi::{c_int, c_void};
use std::ptr;

use anywarp_runtime::{self as runtime, Device, Stream};
use dlpark::ffi::{DLDeviceType, DLPACK_MAJOR_VERSION, DLPackExchangeAPI};
use parking_lot::Mutex;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyInt, PyType};

use crate::error::{Error, Result};
use crate::fork::{self, ParentOnly};

/// `CU_STREAM_LEGACY`, the other handle of the null stream.
const LEGACY_STREAM: usize = 1;

type CurrentWorkStream = unsafe extern "C" fn(DLDeviceType, i32, *mut *mut c_void) -> c_int;

/// A library that has a current stream.
#[derive(Clone, Copy)]
pub(crate) enum Framework {
    /// One with DLPack's C exchange API, such as PyTorch from 2.10.
    Exchange(CurrentWorkStream),
    OlderTorch,
    CuPy,
}

impl Framework {
    /// The framework whose arrays are of this class.
    pub(crate) fn of(class: &Bound<'_, PyType>) -> Result<Option<Self>> {
        let py = class.py();
        if let Some(capsule) = class.getattr_opt(intern!(py, "__dlpack_c_exchange_api__"))? {
            let capsule = capsule.cast_into::<PyCapsule>().map_err(PyErr::from)?;
            let table = capsule.pointer_checked(Some(c"dlpack_exchange_api"))?;
            let table = table.cast::<DLPackExchangeAPI>().as_ptr();
            // SAFETY: the table lives as long as the process, and starts with its version.
            let ask = unsafe {
                let is_known = (*table).header.version.major == DLPACK_MAJOR_VERSION;
                is_known.then(|| (*table).current_work_stream).flatten()
            };
            if let Some(ask) = ask {
                return Ok(Some(Self::Exchange(ask)));
            }
        }
        for base in class.mro() {
            match base.getattr(intern!(py, "__module__"))?.extract()? {
                "torch" => return Ok(Some(Self::OlderTorch)),
                "cupy" => return Ok(Some(Self::CuPy)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// The framework to follow when the arrays name none: PyTorch or CuPy, if it is imported.
    fn imported(py: Python<'_>) -> Result<Option<Self>> {
        let modules = py.import("sys")?.getattr("modules")?;
        if let Ok(torch) = modules.get_item("torch")
            && torch
                .getattr("cuda")?
                .call_method0("is_initialized")?
                .is_truthy()?
        {
            return Self::of(&torch.getattr("Tensor")?.cast_into().map_err(PyErr::from)?);
        }
        Ok(modules.contains("cupy")?.then_some(Self::CuPy))
    }

    fn current_stream(self, py: Python<'_>, ordinal: usize) -> Result<usize> {
        let handle = match self {
            Self::Exchange(ask) => {
                let mut stream = ptr::null_mut();
                // SAFETY: we hold the GIL, and `stream` is valid for the write.
                if unsafe { ask(DLDeviceType::CUDA, ordinal as i32, &mut stream) } != 0 {
                    return Err(PyErr::fetch(py).into());
                }
                return Ok(stream as usize);
            }
            Self::OlderTorch => {
                let stream = py
                    .import("torch.cuda")?
                    .call_method1("current_stream", (ordinal,))?;
                stream.getattr("cuda_stream")?
            }
            Self::CuPy => {
                let cuda = py.import("cupy.cuda")?;
                cuda.call_method1("get_current_stream", (ordinal,))?
                    .getattr("ptr")?
            }
        };
        Ok(handle.extract()?)
    }
}

/// The frameworks of a transfer's source and destination.
pub(crate) type Frameworks = [Option<Framework>; 2];

/// The stream that the caller `named`, or else the current stream of the frameworks.
pub(crate) fn choose(
    py: Python<'_>,
    device: &Device,
    named: Option<&Bound<'_, PyAny>>,
    frameworks: Frameworks,
) -> Result<Stream> {
    fork::refuse_child()?;
    let named = named.map(handle_of).transpose()?;
    if device.info().is_cpu() {
        return match named {
            None | Some(0 | LEGACY_STREAM) => Ok(device.stream().clone()),
            Some(_) => Err(Error::value(
                "a stream was given, but the arrays are not on a GPU",
            )),
        };
    }
    let handle = match named {
        Some(handle) => handle,
        None => current(py, device.info().ordinal(), frameworks)?,
    };
    if matches!(handle, 0 | LEGACY_STREAM) {
        return Ok(default_stream(device));
    }
    // SAFETY: the framework or the caller keeps the stream open during this call, and we drop it,
    // on this thread, before the call returns.
    Ok(unsafe { Stream::borrow_raw(device, handle as *mut c_void, ()) })
}

fn current(py: Python<'_>, ordinal: usize, frameworks: Frameworks) -> Result<usize> {
    let ask = |framework: Framework| framework.current_stream(py, ordinal);
    match frameworks {
        [None, None] => Framework::imported(py)?.map_or(Ok(0), ask),
        [Some(only), None] | [None, Some(only)] => ask(only),
        [Some(src), Some(dst)] => match (ask(src)?, ask(dst)?) {
            (src, dst) if src.max(LEGACY_STREAM) == dst.max(LEGACY_STREAM) => Ok(src),
            (src, dst) => Err(Error::value(format!(
                "the source's library is on stream {src:#x} and the destination's is on {dst:#x}; \
                 order the two, and name one with `stream=`"
            ))),
        },
    }
}

fn handle_of(stream: &Bound<'_, PyAny>) -> Result<usize> {
    let py = stream.py();
    if stream.is_instance_of::<PyInt>() {
        return Ok(stream.extract()?);
    }
    if let Some(method) = stream.getattr_opt(intern!(py, "__cuda_stream__"))? {
        let (_version, handle): (u32, usize) = method.call0()?.extract()?;
        return Ok(handle);
    }
    // Older releases of PyTorch and CuPy.
    for name in ["cuda_stream", "ptr"] {
        if let Some(handle) = stream.getattr_opt(name)? {
            return Ok(handle.extract()?);
        }
    }
    Err(Error::wrong_type(format!(
        "expected a CUDA stream or its handle, not {}",
        stream.get_type().name()?
    )))
}

fn default_stream(device: &Device) -> Stream {
    static BORROWED: Mutex<Vec<Stream>> = Mutex::new(Vec::new());
    let mut borrowed = BORROWED.lock();
    if let Some(stream) = borrowed.iter().find(|stream| stream.device() == *device) {
        return stream.clone();
    }
    // SAFETY: the null stream lives as long as its context.
    let stream = unsafe { Stream::borrow_raw(device, ptr::null_mut(), ()) };
    borrowed.push(stream.clone());
    stream
}

/// Queues work without the GIL. On the CPU device, this also waits for it.
pub(crate) fn run<T: Send>(
    py: Python<'_>,
    stream: Stream,
    work: impl FnOnce(&Stream) -> Result<T> + Send,
) -> Result<T> {
    py.detach(move || {
        let result = work(&stream)?;
        if stream.device().info().is_cpu() {
            stream.synchronize()?;
        }
        Ok(result)
    })
}

/// A point in a transfer.
#[pyclass(module = "anywarp", frozen)]
pub(crate) struct Event {
    pub(crate) event: ParentOnly<runtime::Event>,
    pub(crate) device: Device,
    pub(crate) frameworks: Frameworks,
}

#[pymethods]
impl Event {
    /// Make later work on `stream`, by default the current one, wait for this event.
    ///
    /// On a GPU the host goes on at once. On the CPU device it waits.
    #[pyo3(signature = (stream=None))]
    pub(crate) fn wait(&self, py: Python<'_>, stream: Option<&Bound<'_, PyAny>>) -> Result<()> {
        let stream = choose(py, &self.device, stream, self.frameworks)?;
        run(py, stream, |stream| Ok(stream.wait(self.event.get()?)?))
    }

    /// Block this thread until the event is reached.
    pub(crate) fn synchronize(&self, py: Python<'_>) -> Result<()> {
        let event = self.event.get()?;
        Ok(py.detach(|| event.synchronize())?)
    }

    /// Whether the event has been reached. This does not block.
    pub(crate) fn query(&self) -> Result<bool> {
        Ok(self.event.get()?.is_reached()?)
    }

    /// The `CUevent`, for other libraries. It is valid while this event lives.
    #[getter]
    fn handle(&self) -> Result<usize> {
        Ok(self.event.get()?.raw().addr())
    }
}
