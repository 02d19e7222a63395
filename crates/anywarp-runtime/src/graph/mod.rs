//! CUDA graphs, whose launches are ordered like any other work.

mod capture;
mod objects;
mod runs;
mod update;

use std::fmt;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

pub(crate) use self::capture::{Capture, Capturers};
pub(crate) use self::objects::begin_capture;
pub use self::objects::{DeferredWork, GraphExec, GraphTemplate};
use self::runs::Runs;
pub(crate) use self::update::Work;
use self::update::{Nodes, Step};
use crate::access::Access;
use crate::device::DeviceState;
use crate::memory::{Allocation, State};
use crate::stream::StreamExt;
use crate::{Error, Result, Stream};

/// Recorded work that can be launched many times, at far less than the cost of queuing it again.
///
/// It keeps alive the buffers and kernels that it uses, and each launch sees what the buffers hold
/// by then.
pub struct Graph {
    device_state: Arc<DeviceState>,
    /// The driver does not let two threads use one executable graph at once.
    exec: Mutex<Executable>,
    buffers: Footprint,
    /// They keep its kernels loaded.
    steps: Vec<Step>,
    /// `None` if it can be updated only by a new capture.
    nodes: Option<Nodes>,
    /// Set if an update failed after it may have changed some nodes, so that `buffers` may be wrong.
    is_half_updated: bool,
}

/// What a graph does with each of its buffers. They are in the order of their addresses, which is the
/// order to lock them in.
type Footprint = Vec<(Arc<Allocation>, Vec<Access>)>;

struct Executable {
    graph: GraphExec,
    /// `None` if none of its kernels can report a failure.
    runs: Option<Runs>,
}

impl Graph {
    /// Queues one run of the graph, after the work that conflicts with it. The failure of one of
    /// its kernels counts as that of a kernel on this stream.
    pub fn launch(&self, on: &impl AsRef<Stream>) -> Result<()> {
        let stream = on.as_ref();
        stream.require_running("a graph cannot be launched inside a capture")?;
        stream.require_no_bypass_of_capture()?;
        if !Arc::ptr_eq(&stream.device_state, &self.device_state) {
            return Err(stream
                .device_state
                .cannot_use("the graph", &self.device_state));
        }
        if self.is_half_updated {
            return Err(Error::Capture(
                "the graph's last update failed, so it needs another",
            ));
        }
        let Executable { graph, runs } = &mut *self.exec.lock();
        let mut locked = self.lock_buffers()?;
        let queue = &stream.queue;
        self.device_state.call(|driver| {
            let mut inputs = Vec::new();
            for (state, accesses) in &locked {
                for &access in *accesses {
                    state.order(queue, access, &mut inputs)?;
                }
            }
            if let Some(runs) = runs {
                inputs.push(runs.begin(driver, stream)?);
            }
            // SAFETY: the graph and the stream are live, and so is all that the graph uses.
            unsafe { driver.graph_launch(graph.raw(), queue.raw)? };
            let stamp = match runs {
                Some(runs) => runs.note(stream, &inputs),
                None => queue.history.note_work(&inputs),
            };
            for (state, accesses) in &mut locked {
                for &access in *accesses {
                    state.note(queue, access, &stamp);
                }
            }
            Ok(())
        })
    }

    /// Nothing borrows the buffers for the graph, so their locks are held throughout a launch.
    fn lock_buffers(&self) -> Result<Vec<(MutexGuard<'_, State>, &[Access])>> {
        let mut locked = Vec::with_capacity(self.buffers.len());
        while let Some((allocation, accesses)) = self.buffers.get(locked.len()) {
            let state = allocation.state.lock();
            let writes = accesses.iter().any(|access| access.writes);
            if state.reservations.forbids(writes) {
                return Err(Error::Leased);
            }
            if state.is_revoked {
                return Err(Error::Capture(
                    "the graph uses memory of cudarc's, so it can run only inside the closure that borrowed that",
                ));
            }
            if state.host_writers > 0 || (writes && state.host_readers > 0) {
                return Err(Error::HostBorrowed);
            }
            let must_wait = state.is_queuing(writes);
            locked.push((state, &accesses[..]));
            if must_wait {
                // The other thread may need any of these locks to finish its call.
                locked.clear();
                std::thread::yield_now();
            }
        }
        Ok(locked)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.exec.lock().graph.raw().fmt(f)
    }
}
