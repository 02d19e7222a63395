//! Tells whether a block's threads are changing in any way that could end their loops.
//!
//! The watchdog compares [fingerprints](fingerprint). Two things can end a loop and yet not show in
//! the threads' registers: the end of a delay, and a write by the host. While either may come, the
//! block's fingerprint never repeats.

use std::time::{Duration, Instant};

use super::block::Block;
use super::mask::Mask;
use super::progress::{Turn, mix};
use crate::ir::Reg;

/// A poll counts as recent for one or two periods. A period lasts at least this long, and at least
/// this many fingerprints, so that a busy machine does not shorten it.
const PERIOD: Duration = Duration::from_millis(50);
const PERIOD_FINGERPRINTS: u64 = 8;

/// A block that only computes is fingerprinted once in this many turns, in case it is going round.
const TURNS_PER_COMPARISON: u32 = 32;

/// A seed holds warps back at random, so that a block's state hardly ever repeats. It stops doing
/// so once the block has been idle for this many turns.
const SHUFFLED_IDLE_TURNS: u32 = 1024;

/// What a block remembers between fingerprints.
#[derive(Default)]
pub(super) struct Standstill {
    /// The polls of this period, and those of the one before.
    pub polls: Polls,
    earlier_polls: Polls,
    period_start: Option<Instant>,
    fingerprints: u64,
    /// The launch's latest answer to whether the host may write what the block polls.
    host_may_write: Option<bool>,

    /// Turns in a row in which the block only polled.
    idle_turns: u32,
    /// Turns in a row in which the block neither polled nor changed memory.
    quiet_turns: u32,
    /// Its fingerprint at the last comparison, and whether that was a repeat.
    quiet_state: u64,
    is_going_round: bool,
}

#[derive(Default)]
pub(super) struct Polls {
    /// The lanes that have polled, in functions that have a delay loop.
    pub lanes: Mask,
    /// Whether any poll was of memory that the host can write.
    pub watch_host: bool,
}

impl Standstill {
    fn note_fingerprint(&mut self) {
        self.fingerprints += 1;
        let is_over = |start: Instant| start.elapsed() >= PERIOD;
        if self.fingerprints.is_multiple_of(PERIOD_FINGERPRINTS)
            && self.period_start.is_none_or(is_over)
        {
            self.period_start = Some(Instant::now());
            self.earlier_polls = std::mem::take(&mut self.polls);
            self.host_may_write = None;
        }
    }

    fn has_polled(&self, lanes: &Mask) -> bool {
        let polled =
            |lane| self.polls.lanes.contains(lane) || self.earlier_polls.lanes.contains(lane);
        lanes.lanes().any(polled)
    }
}

/// Says how a block's turn ended.
///
/// A loop that waits on a plain load, or on nothing since a compiler hoisted that load, looks like
/// work. If its threads' state repeats, it is as idle as one that polls.
pub(super) fn end_turn(block: &mut Block<'_>) -> Turn {
    let was_quiet = block.progress.only_computed();
    let turn = block.progress.end_turn();
    shuffle_unless_idle(block, turn);
    let standstill = &mut block.progress.standstill;
    if !was_quiet {
        standstill.quiet_turns = 0;
        standstill.is_going_round = false;
        return turn;
    }
    standstill.quiet_turns = standstill.quiet_turns.wrapping_add(1);
    if standstill.quiet_turns.is_multiple_of(TURNS_PER_COMPARISON) {
        let state = hash_threads(block);
        let standstill = &mut block.progress.standstill;
        standstill.is_going_round = std::mem::replace(&mut standstill.quiet_state, state) == state;
    }
    let standstill = &mut block.progress.standstill;
    if !standstill.is_going_round {
        return turn;
    }
    // Plain loads are not watched, so they may be of any memory.
    standstill.polls.watch_host = true;
    Turn::Idle
}

fn shuffle_unless_idle(block: &mut Block<'_>, turn: Turn) {
    let Some(seed) = block.grid.launch.seed else {
        return;
    };
    let idle_turns = &mut block.progress.standstill.idle_turns;
    if turn == Turn::Idle {
        *idle_turns = idle_turns.saturating_add(1);
        if *idle_turns >= SHUFFLED_IDLE_TURNS {
            block.groups.set_seed(None);
        }
    } else if std::mem::take(idle_turns) >= SHUFFLED_IDLE_TURNS {
        block.groups.set_seed(Some(mix(seed, block.number)));
    }
}

/// A hash of all that could take the threads out of their loops, between two turns.
pub(super) fn fingerprint(block: &mut Block<'_>) -> u64 {
    block.progress.standstill.note_fingerprint();
    let state = hash_threads(block);
    if is_delayed(block) || awaits_host(block) {
        mix(state, block.progress.standstill.fingerprints)
    } else {
        state
    }
}

/// Whether some threads have not polled for a while, and so may be in a long delay loop.
fn is_delayed(block: &Block<'_>) -> bool {
    block.groups.yielded().iter().any(|group| {
        block.function_of(group.frame).back_off.has_delay_loop
            && !block.progress.standstill.has_polled(&group.lanes)
    })
}

fn awaits_host(block: &mut Block<'_>) -> bool {
    let standstill = &mut block.progress.standstill;
    let ask = || block.grid.launch.host_may_write.is_none_or(|ask| ask());
    (standstill.polls.watch_host || standstill.earlier_polls.watch_host)
        && *standstill.host_may_write.get_or_insert_with(ask)
}

fn hash_threads(block: &mut Block<'_>) -> u64 {
    let spinning = block.groups.yielded().iter().map(|group| (group, group.pc));
    let waiting = block
        .groups
        .waiting()
        .iter()
        .map(|waiter| (&waiter.group, waiter.group.pc + 1));
    let groups: Vec<_> = spinning
        .chain(waiting)
        .map(|(group, pc)| (group.frame, pc, group.lanes.clone()))
        .collect();
    // Groups are listed in no particular order, so their hashes are summed.
    let shared = block.memory.shared_words().iter();
    let halves = shared.flat_map(|&word| [word as u64, (word >> 64) as u64]);
    let mut state = halves.fold(0, mix);
    for (frame, pc, lanes) in groups {
        block.switch_frame(frame);
        let steering = block.function.steering_at(pc);
        let registers = (0..block.registers.file.len() as u32).map(Reg);
        let mut hash = mix(pc.into(), lanes.first() as u64);
        for reg in registers.filter(|&reg| steering.contains(reg)) {
            let values = lanes.lanes().map(|lane| block.registers.lane(reg, lane));
            hash = values.fold(hash, mix);
        }
        let local = block.frames[frame].storage.as_flattened().iter();
        state = state.wrapping_add(local.map(|&word| word.into()).fold(hash, mix));
    }
    state
}
