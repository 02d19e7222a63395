//! Which stream a task goes on.

use anywarp_runtime::Result;
use anywarp_runtime::raw::FailureMonitor;

use super::{OpenStream, StreamPool};
use crate::engine::ids::{FEW_TASK_STREAMS, StreamSlot, TASK_STREAMS, WorkId};
use crate::engine::pace::Pace;

/// What decides the stream of a device's next task. Streams are counted within the device.
pub(super) struct StreamChooser {
    /// Whether tasks may go on all the task streams, and not only on the first few.
    is_wide: bool,
    /// How many of them are open.
    opened: usize,
    pub(super) pace: Pace,
    /// The stream of the last task.
    latest: usize,
    /// For each stream, the number of the last choice that took it, or zero.
    last_chosen: [u64; TASK_STREAMS],
    choices: u64,
}

impl StreamChooser {
    pub(super) fn new() -> Self {
        Self {
            is_wide: false,
            opened: FEW_TASK_STREAMS,
            pace: Pace::default(),
            latest: 0,
            last_chosen: [0; TASK_STREAMS],
            choices: 0,
        }
    }

    /// How many streams tasks go on.
    #[inline]
    fn width(&self) -> usize {
        match self.is_wide {
            true => self.opened,
            false => FEW_TASK_STREAMS,
        }
    }
}

impl StreamPool {
    /// Lets a device's tasks spread over all its task streams, or keeps them to a few.
    pub(in crate::engine) fn set_width(&mut self, device: usize, is_wide: bool) {
        let chooser = &mut self.choosers[device];
        if std::mem::replace(&mut chooser.is_wide, is_wide) != is_wide {
            chooser.pace.reset();
        }
    }

    /// Opens one more stream once all that are open have been used. Without it, tasks only overlap less.
    #[inline]
    pub(in crate::engine) fn open_ahead(&mut self, device: usize, monitor: &FailureMonitor) {
        let chooser = &self.choosers[device];
        let next = chooser.opened;
        if chooser.is_wide && next < TASK_STREAMS && chooser.last_chosen[next - 1] > 0 {
            let owner = self.stream(StreamSlot::new(device, 0)).device();
            if let Ok(open) = OpenStream::new(&owner, monitor) {
                self.streams[StreamSlot::new(device, next).0].open = Some(open);
                self.choosers[device].opened += 1;
            }
        }
    }

    pub(in crate::engine) fn keeps_up(&self, device: usize) -> bool {
        self.choosers[device].pace.keeps_up()
    }

    /// The stream for work that follows `after`. While the device keeps up, that is the last task's.
    /// Otherwise it is one that ends with some of `after`, or else the least recently used.
    #[inline]
    pub(in crate::engine) fn choose(
        &mut self,
        device: usize,
        after: impl IntoIterator<Item = WorkId>,
    ) -> StreamSlot {
        let chooser = &mut self.choosers[device];
        if chooser.pace.spreads(&self.policy) {
            let first = StreamSlot::new(device, 0).0;
            let width = chooser.width();
            let ends_task_stream = |id: &WorkId| {
                (first..first + width).contains(&id.slot.0)
                    && id.number == self.streams[id.slot.0].queued.max(1)
            };
            chooser.latest = match after.into_iter().find(ends_task_stream) {
                Some(id) => id.slot.0 - first,
                None => {
                    self.rotation_count += 1;
                    let oldest = (0..width).min_by_key(|&index| chooser.last_chosen[index]);
                    oldest.unwrap_or(0)
                }
            };
        }
        chooser.choices += 1;
        chooser.last_chosen[chooser.latest] = chooser.choices;
        StreamSlot::new(device, chooser.latest)
    }

    /// Tells the device's [`Pace`] of a task that was launched by itself, and does what it asks.
    #[inline]
    pub(in crate::engine) fn note_launch(&mut self, task: WorkId, is_serial: bool) -> Result<()> {
        let device = task.slot.device();
        let pace = &mut self.choosers[device].pace;
        let next = pace.note_launch(is_serial, &self.policy);
        if next.needs_event {
            self.record_event(task)?;
        }
        // A device with a backlog does not keep up, and a probe of so many streams would be costly.
        if self.choosers[device].is_wide {
            return Ok(());
        }
        if next.starts_probe {
            self.start_probe(device)?;
        } else if next.ends_probe {
            self.end_probe(device)?;
        }
        Ok(())
    }

    fn start_probe(&mut self, device: usize) -> Result<()> {
        for index in 0..FEW_TASK_STREAMS {
            let last = self.last_work(StreamSlot::new(device, index));
            let chooser = &self.choosers[device];
            let is_probed = index == chooser.latest || chooser.pace.probes_every_stream();
            if is_probed && !self.is_known_finished(last) {
                self.record_event(last)?;
                self.streams[last.slot.0].probed = last.number;
            }
        }
        Ok(())
    }

    fn end_probe(&mut self, device: usize) -> Result<()> {
        let mut has_passed = true;
        for slot in (0..FEW_TASK_STREAMS).map(|index| StreamSlot::new(device, index)) {
            let number = self.streams[slot.0].probed;
            has_passed = has_passed && self.has_finished(WorkId { slot, number })?;
        }
        let pace = &mut self.choosers[device].pace;
        let kept_up = pace.keeps_up();
        pace.note_probe(has_passed, &self.policy);
        match (kept_up, pace.keeps_up()) {
            (false, true) => log::debug!("device {device} keeps up, so tasks stay on one stream"),
            (true, false) => log::debug!("device {device} lags, so tasks spread over its streams"),
            _ => {}
        }
        Ok(())
    }

    /// Forgets how fast the devices were, since what comes next may be other work.
    pub(in crate::engine) fn reset_pace(&mut self) {
        for chooser in &mut self.choosers {
            chooser.pace.reset();
        }
    }
}
