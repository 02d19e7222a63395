//! The scheduler, with no types and no locks.
//!
//! A task is prepared, which puts its data in place. Then its work is either queued on a lane that
//! [`Engine::open`] gives, or handed over as launches, which join the window. Whatever else queues
//! work or waits flushes the window first, so no stamp that it sees stands for work still held.

mod copies;
mod data;
mod failure;
mod job;
mod kept;
mod lanes;
mod log;
mod memory;
mod pace;
mod recording;
mod release;
mod spread;
mod window;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use anywarp_runtime::raw::{FailureMonitor, SchedulerStream};
use anywarp_runtime::{Device, Stream};
use smallvec::SmallVec;

use self::data::Datum;
use self::failure::Names;
pub(crate) use self::job::{Job, Running, Use};
use self::kept::Kept;
use self::lanes::{Lanes, Stamp};
use self::log::Log;
use self::memory::{Memory, Spares};
pub(crate) use self::recording::{Recorded, Replay};
use self::release::Unwritten;
pub(crate) use self::window::PATIENCE;
use self::window::Window;
use crate::error::{Cause, Error, Result};
use crate::{Options, Report, Stats};

const MIXED_DRIVERS: &str = "a flow cannot use both GPUs and CPU devices";

type Stamps = SmallVec<[Stamp; 16]>;

pub(crate) struct Engine {
    options: Options,
    seats: Vec<Seat>,
    data: Vec<Datum>,
    free_slots: Vec<usize>,
    unwritten: Unwritten,
    serials: u64,
    /// Memory that only the host can free, with the work that must finish first.
    retired: VecDeque<(Stamps, Memory)>,
    spares: Spares,
    window: Window,
    lanes: Lanes,
    last_launch: Instant,
    log: Option<Log>,
    pub(crate) stats: Stats,
    watch: FailureMonitor,
    /// Whether there has been a task, or an input, with a kernel that can panic.
    can_panic: bool,
    names: Names,
    is_halted: bool,
    pub(crate) error: Option<Error>,
    /// Whether there is an error, for those who would rather not lock the engine to ask.
    pub(crate) has_failed: Arc<AtomicBool>,
}

/// What a flow keeps for each of its devices.
struct Seat {
    kept: Kept,
    device: Device,
}

impl Engine {
    pub(crate) fn new(device: &Device, options: Options) -> Result<Self> {
        let mut engine = Self {
            options,
            seats: Vec::new(),
            data: Vec::new(),
            free_slots: Vec::new(),
            unwritten: Unwritten::default(),
            serials: 0,
            retired: VecDeque::new(),
            spares: Spares::default(),
            window: Window::default(),
            lanes: Lanes::default(),
            last_launch: Instant::now(),
            log: options.trace.then(Log::new),
            stats: Stats::default(),
            watch: FailureMonitor::new(device)?,
            can_panic: false,
            names: Names::default(),
            is_halted: false,
            error: None,
            has_failed: Arc::default(),
        };
        engine.device_index(device)?;
        Ok(engine)
    }

    #[inline]
    fn device_index(&mut self, device: &Device) -> Result<usize> {
        let known = self.seats.iter().position(|seat| seat.device == *device);
        known.map_or_else(|| self.add_seat(device), Ok)
    }

    #[cold]
    fn add_seat(&mut self, device: &Device) -> Result<usize> {
        let driver = device.info().driver();
        if self
            .seats
            .iter()
            .any(|s| s.device.info().driver() != driver)
        {
            return Err(Cause::Misuse(MIXED_DRIVERS));
        }
        let origin = self
            .log
            .as_ref()
            .map(|log| log.origin(device))
            .transpose()?;
        self.lanes.add_device(device, &self.watch)?;
        if let Some(log) = &mut self.log {
            log.origins.extend(origin);
        }
        self.seats.push(Seat {
            kept: Kept::new(device),
            device: device.clone(),
        });
        Ok(self.seats.len() - 1)
    }

    #[inline]
    pub(crate) fn lease(&self, lane: usize) -> &Arc<SchedulerStream> {
        self.lanes.lease(lane)
    }

    pub(crate) fn fence(&mut self) -> Result<Stream> {
        self.flush();
        self.lanes.reset_pace();
        Ok(self.lanes.fence()?.clone())
    }

    /// Waits for all work, and frees what was waiting for it.
    fn settle(&mut self) -> Result<()> {
        self.flush();
        let ends = self.lanes.ends();
        let waits = ends.iter().map(|&end| self.lanes.wait([end]));
        waits.fold(Ok(()), Result::and)?;
        self.retired.clear();
        self.spares = Spares::default();
        // A panic is kept as the flow's error while its task's name is still known.
        let _ = self.listen();
        Ok(())
    }

    /// Writes the data back and waits. A kernel's panic stays with the buffers that it spoiled.
    pub(crate) fn finish(&mut self) {
        self.flush();
        self.seats.iter_mut().for_each(|seat| seat.kept.put_back());
        (0..self.data.len()).for_each(|slot| self.write_back(slot));
        if let Err(cause) = self.settle() {
            self.fail(None, cause);
            // One refusal need not mean that the context is dead, and work may still be running.
            if self.settle().is_err() {
                std::mem::forget(std::mem::take(&mut self.retired));
                self.data.iter_mut().for_each(Datum::leak);
                self.watch.leak();
            }
        }
        self.look_for_fault(None);
    }

    pub(crate) fn finalize(mut self) -> Result<Report, Error> {
        self.finish();
        self.watch.acknowledge();
        if let Some(error) = self.error {
            return Err(error);
        }
        let (stats, log) = (self.stats(), self.log.take());
        let trace = log.map(Log::finish).transpose()?.unwrap_or_default();
        Ok(Report { stats, trace })
    }

    fn stats(&self) -> Stats {
        Stats {
            waits: self.lanes.waits,
            events: self.lanes.events,
            ..self.stats
        }
    }
}
