//! The streams of a flow, and what each is known to follow.
//!
//! Work is named by a [`Stamp`]: its lane, and its number there. Each lane keeps a vector clock,
//! so a wait that earlier waits imply is skipped.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use anywarp_runtime::raw::{FailureMonitor, SchedulerStream};
use anywarp_runtime::{Device, Result, Stream, Uses};
use anywarp_sys::{self as sys, CallError, Status, Table, flags};
use smallvec::SmallVec;

use super::pace::Pace;

/// The lanes of one device that carry tasks. A GPU has this many queues in hardware.
const WIDTH: usize = 8;
/// After them come lanes for the copies that the host waits for, for fences, and for long copies
/// out of the device and into it.
const TRANSFERS: usize = WIDTH;
const FENCES: usize = WIDTH + 1;
const LONG_COPIES: usize = WIDTH + 2;
const PER_DEVICE: usize = WIDTH + 4;
/// The events kept for each lane. A wait for older work takes the oldest.
const MARKS: usize = 16;

/// A piece of queued work. The default stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) lane: usize,
    number: u64,
}

#[derive(Default)]
pub(super) struct Lanes {
    lanes: Vec<Lane>,
    paces: Vec<Pace>,
    /// Room for [`Lanes::follow`], and otherwise empty.
    unseen: Vec<Stamp>,
    /// The lane whose last stamp is the window's, and stands for work that is not queued yet.
    pub(super) held: Option<usize>,
    pub(super) waits: u64,
    pub(super) events: u64,
}

struct Lane {
    lease: Arc<SchedulerStream>,
    queued: u64,
    finished: u64,
    /// Its last work when its device was last probed.
    probe: u64,
    /// For each lane, the last work that this one has waited for.
    clock: Clock,
    marks: VecDeque<Mark>,
}

type Clock = SmallVec<[u64; PER_DEVICE]>;

#[derive(Default)]
struct Mark {
    event: sys::Event,
    number: u64,
    clock: Clock,
}

/// Makes driver calls on `stream`, with its context current.
///
/// # Safety
///
/// The work queued must touch only memory that the flow orders and keeps alive.
#[inline]
pub(super) unsafe fn call(
    stream: &Stream,
    calls: impl FnOnce(&Table, sys::Stream) -> Result<(), CallError>,
) -> Result<()> {
    // SAFETY: the caller vouches for the memory.
    unsafe { stream.submit(&Uses::new(), calls) }
}

impl Lanes {
    pub(super) fn add_device(&mut self, device: &Device, watch: &FailureMonitor) -> Result<()> {
        let lane = |_| {
            let lease = SchedulerStream::new(device)?;
            watch.cover(lease.stream());
            Ok(Lane {
                lease: Arc::new(lease),
                queued: 0,
                finished: 0,
                probe: 0,
                clock: Clock::new(),
                marks: VecDeque::new(),
            })
        };
        let lanes: Result<Vec<_>> = (0..PER_DEVICE).map(lane).collect();
        self.lanes.extend(lanes?);
        self.paces.push(Pace::default());
        Ok(())
    }

    pub(super) fn transfers(device: usize) -> usize {
        device * PER_DEVICE + TRANSFERS
    }

    pub(super) fn long_copies(device: usize, is_inward: bool) -> usize {
        device * PER_DEVICE + LONG_COPIES + usize::from(is_inward)
    }

    pub(super) fn is_for_long_copies(lane: usize) -> bool {
        lane % PER_DEVICE >= LONG_COPIES
    }

    /// A lane's device, and its number there.
    pub(super) fn track(lane: usize) -> (usize, usize) {
        (lane / PER_DEVICE, lane % PER_DEVICE)
    }

    #[inline]
    pub(super) fn lease(&self, lane: usize) -> &Arc<SchedulerStream> {
        &self.lanes[lane].lease
    }

    pub(super) fn stream(&self, lane: usize) -> &Stream {
        self.lanes[lane].lease.stream()
    }

    /// The lane for work that follows `after`: one that ends in such work, or else the next in turn.
    #[inline]
    pub(super) fn choose(
        &mut self,
        device: usize,
        after: impl IntoIterator<Item = Stamp>,
    ) -> usize {
        let (first, pace) = (device * PER_DEVICE, &mut self.paces[device]);
        if !pace.keeps_up() {
            let ends_lane = |stamp: &Stamp| {
                (first..first + WIDTH).contains(&stamp.lane)
                    && stamp.number == self.lanes[stamp.lane].queued.max(1)
            };
            pace.latest = match after.into_iter().find(ends_lane) {
                Some(stamp) => stamp.lane - first,
                None => {
                    pace.next = (pace.next + 1) % WIDTH;
                    pace.next
                }
            };
        }
        first + pace.latest
    }

    /// Names the work that has just been queued on `lane`, or that is `held` for it.
    #[inline]
    pub(super) fn stamp(&mut self, lane: usize) -> Stamp {
        self.lanes[lane].queued += 1;
        let number = self.lanes[lane].queued;
        Stamp { lane, number }
    }

    /// Notes a task that was launched by itself. On a device that lags, it gets an event at once,
    /// so that its dependants need not wait for what is queued behind it.
    #[inline]
    pub(super) fn pace(&mut self, task: Stamp, is_serial: bool) -> Result<()> {
        let (device, _) = Self::track(task.lane);
        let verdict = self.paces[device].note(is_serial);
        if verdict.needs_event {
            self.mark(task)?;
        }
        if verdict.starts_probe {
            self.start_probe(device)?;
        } else if verdict.ends_probe {
            let has_passed = self.has_passed_probe(device)?;
            self.paces[device].judge(has_passed);
        }
        Ok(())
    }

    fn start_probe(&mut self, device: usize) -> Result<()> {
        for index in 0..WIDTH {
            let lane = device * PER_DEVICE + index;
            let Lane {
                queued, finished, ..
            } = self.lanes[lane];
            if queued > finished && self.paces[device].probes(index) {
                self.mark(Stamp {
                    lane,
                    number: queued,
                })?;
                self.lanes[lane].probe = queued;
            }
        }
        Ok(())
    }

    fn has_passed_probe(&mut self, device: usize) -> Result<bool> {
        for lane in device * PER_DEVICE..device * PER_DEVICE + WIDTH {
            let number = self.lanes[lane].probe;
            if !self.has_finished(Stamp { lane, number })? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Forgets how fast the devices were, since what comes next may be other work.
    pub(super) fn reset_pace(&mut self) {
        self.paces.iter_mut().for_each(Pace::reset);
    }

    /// Makes `lane`'s later work follow `after`, and gives whether that has the lane's last work.
    #[inline]
    pub(super) fn follow(
        &mut self,
        lane: usize,
        after: impl IntoIterator<Item = Stamp>,
    ) -> Result<bool> {
        let (last, mut is_serial) = (self.lanes[lane].queued, false);
        after.into_iter().for_each(|stamp| {
            if stamp.lane == lane {
                is_serial |= stamp.number == last;
            } else if !self.has_seen(lane, stamp) {
                self.unseen.push(stamp);
            }
        });
        if !self.unseen.is_empty() {
            self.follow_unseen(lane)?;
        }
        Ok(is_serial)
    }

    #[inline]
    fn has_seen(&self, lane: usize, stamp: Stamp) -> bool {
        let seen = self.lanes[lane].clock.get(stamp.lane);
        stamp.number <= self.lanes[stamp.lane].finished || seen.is_some_and(|&n| stamp.number <= n)
    }

    /// The newest work comes first, since a wait for it may imply the others.
    fn follow_unseen(&mut self, lane: usize) -> Result<()> {
        let lanes = &self.lanes;
        let age = |stamp: &Stamp| lanes[stamp.lane].queued - stamp.number;
        self.unseen
            .sort_unstable_by_key(|stamp| Reverse(age(stamp)));
        while let Some(stamp) = self.unseen.pop() {
            if !self.has_seen(lane, stamp) {
                self.wait_on_device(lane, stamp)
                    .inspect_err(|_| self.unseen.clear())?;
            }
        }
        Ok(())
    }

    fn wait_on_device(&mut self, lane: usize, stamp: Stamp) -> Result<()> {
        let count = self.lanes.len();
        let mark = self.mark(stamp)?;
        let (event, number, implied) = (mark.event, mark.number, Clock::from_slice(&mark.clock));
        let wait = |driver: &Table, stream| {
            // SAFETY: the stream and the event are live.
            unsafe { driver.stream_wait_event(stream, event, 0) }
        };
        // SAFETY: a wait touches no memory.
        unsafe { call(self.stream(lane), wait)? };
        self.waits += 1;
        self.paces[Self::track(stamp.lane).0].unwaited = 0;
        let clock = &mut self.lanes[lane].clock;
        clock.resize(count, 0);
        for (seen, implied) in clock.iter_mut().zip(implied) {
            *seen = implied.max(*seen);
        }
        clock[stamp.lane] = number;
        Ok(())
    }

    /// Puts an event right after work that has just been queued, for later questions about it.
    pub(super) fn record(&mut self, stamp: Stamp) -> Result<()> {
        self.mark(stamp).map(drop)
    }

    /// The first event that follows `stamp`, recorded now if there is none.
    fn mark(&mut self, stamp: Stamp) -> Result<&Mark> {
        let lane = &mut self.lanes[stamp.lane];
        if lane.marks.back().is_none_or(|m| m.number < stamp.number) {
            let is_full = lane.marks.len() == MARKS;
            let mut mark = lane.marks.pop_front_if(|_| is_full).unwrap_or_default();
            // SAFETY: the event is ours, and a wait for its earlier recording is not affected.
            let recorded = unsafe {
                call(lane.lease.stream(), |driver, stream| {
                    if mark.event.is_null() {
                        driver.event_create(&mut mark.event, flags::EVENT_DISABLE_TIMING)?;
                    }
                    driver.event_record(mark.event, stream)
                })
            };
            if let Err(error) = recorded {
                lane.destroy(&mark);
                return Err(error);
            }
            mark.number = lane.queued - u64::from(self.held == Some(stamp.lane));
            mark.clock = Clock::from_slice(&lane.clock);
            lane.marks.push_back(mark);
            self.events += 1;
        }
        Ok(&lane.marks[lane.marks.partition_point(|m| m.number < stamp.number)])
    }

    /// Whether the work has finished. This does not block.
    pub(super) fn has_finished(&mut self, stamp: Stamp) -> Result<bool> {
        // SAFETY: the event is live.
        self.ask(stamp, |driver, event| unsafe { driver.event_query(event) })
    }

    /// Blocks until the work has finished.
    pub(super) fn wait(&mut self, stamps: impl IntoIterator<Item = Stamp>) -> Result<()> {
        // SAFETY: the event is live.
        let wait = |driver: &Table, event| unsafe { driver.event_synchronize(event) };
        stamps
            .into_iter()
            .try_for_each(|s| self.ask(s, wait).map(drop))
    }

    fn ask(
        &mut self,
        stamp: Stamp,
        question: impl FnOnce(&Table, sys::Event) -> Result<(), CallError>,
    ) -> Result<bool> {
        if stamp.number > self.lanes[stamp.lane].finished {
            let &Mark { event, number, .. } = self.mark(stamp)?;
            let lane = &mut self.lanes[stamp.lane];
            let ask = |driver: &Table, _| match question(driver, event) {
                Err(error) if error.status == Status::NOT_READY => Ok(()),
                answer => answer.map(|()| lane.finished = number),
            };
            // SAFETY: nothing is queued.
            unsafe { call(lane.lease.stream(), ask)? };
        }
        Ok(stamp.number <= self.lanes[stamp.lane].finished)
    }

    /// Fails if work on any device has crashed. This does not block.
    pub(super) fn check(&self) -> Result<()> {
        // SAFETY: the stream is live.
        let query = |driver: &Table, stream| match unsafe { driver.stream_query(stream) } {
            Err(error) if error.status.is_fatal() => Err(error),
            _ => Ok(()),
        };
        // SAFETY: nothing is queued.
        let ask = |device| unsafe { call(self.stream(Self::transfers(device)), query) };
        (0..self.paces.len()).try_for_each(ask)
    }

    /// The last work on each lane.
    pub(super) fn ends(&self) -> Vec<Stamp> {
        let numbers = self.lanes.iter().map(|lane| lane.queued).enumerate();
        let stamp = |(lane, number)| Stamp { lane, number };
        numbers.map(stamp).collect()
    }

    /// A stream that follows all the work queued so far.
    pub(super) fn fence(&mut self) -> Result<&Stream> {
        self.follow(FENCES, self.ends())?;
        Ok(self.stream(FENCES))
    }
}

impl Lane {
    fn destroy(&self, mark: &Mark) {
        let driver = self.lease.stream().device().info().driver().table();
        if !mark.event.is_null() {
            // SAFETY: this owns the event. The driver keeps it until pending waits have passed it.
            let _ = unsafe { driver.event_destroy(mark.event) };
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.marks.iter().for_each(|mark| self.destroy(mark));
    }
}
