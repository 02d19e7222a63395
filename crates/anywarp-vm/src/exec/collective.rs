//! Shuffles, votes and other operations across a warp.
//!
//! Usually every lane that a mask names is in the running group. Otherwise lanes leave their
//! operands in the exchange and wait, since the others may arrive later, even at another instruction.

use super::block::{Block, ExecResult};
use super::groups::Wait;
use super::interpret::Continuation;
use super::mask::{Bits, Mask, WARP};
use super::observer::Event;
use super::registers::Registers;
use crate::ir::{Collective, Reduction, Reg, Shuffle};
use crate::{CheckLevel, ReportKind};

/// Up to three operands of each lane in a warp.
type WarpOperands = [[u64; WARP]; 3];
/// Each lane's value and predicate.
type WarpResults = [[u64; 2]; WARP];

/// What waiting lanes have brought, for each warp; empty until one waits.
#[derive(Default)]
pub(super) struct Exchange(Vec<PendingOperations>);

#[derive(Clone)]
struct PendingOperations {
    present: u32,
    masks: [u32; WARP],
    operations: [Collective; WARP],
    operands: WarpOperands,
}

impl Exchange {
    /// Says what a lane that is in the exchange waits for.
    pub(super) fn describe(&self, lane: usize) -> String {
        let mask = self.0[lane / WARP].masks[lane % WARP];
        format!("for the lanes of mask {mask:#010x}")
    }
}

#[inline(never)]
pub(super) fn execute(
    block: &mut Block<'_>,
    operation: Collective,
    dst: &[Reg],
    src: &[Reg],
) -> ExecResult<Continuation> {
    let active = block.registers.active.clone();
    let is_whole = |mask: u64| {
        active
            .warps()
            .all(|warp| mask as u32 & block.live.warp(warp) == active.warp(warp))
    };
    if !block.registers.uniform(src[0]).is_some_and(is_whole) {
        deposit(block, operation, src, &active)?;
        block.wait(active.clone(), Wait::Collective);
        settle_collectives(block, active.warp_bits())?;
        return Ok(Continuation::Dispersed);
    }
    let named = block.registers[src[0]].base as u32;
    block.notify(|| Event::Meet {
        operation,
        lanes: &active,
        named,
    })?;
    if dst.is_empty() {
        return Ok(Continuation::Next);
    }
    if let Collective::Shuffle(mode) = operation
        && let (Some(lane), Some(bounds)) = (
            block.registers.uniform(src[2]),
            block.registers.uniform(src[3]),
        )
        && active.warps().all(|warp| active.warp(warp) == u32::MAX)
    {
        shuffle_alike(&mut block.registers, mode, dst, src[1], lane, bounds);
        return Ok(Continuation::Next);
    }
    let mut results = vec![[[0; 2]; WARP]; block.grid.shape.warps];
    for warp in active.warps() {
        results[warp] = evaluate(
            operation,
            active.warp(warp),
            &read_operands(&mut block.registers, src, warp),
        );
    }
    for (index, &dst) in dst.iter().enumerate() {
        block
            .registers
            .set_warps(dst, |warp| results[warp].map(|result| result[index]));
    }
    Ok(Continuation::Next)
}

fn deposit(block: &mut Block<'_>, operation: Collective, src: &[Reg], lanes: &Mask) -> ExecResult {
    let empty = PendingOperations {
        present: 0,
        masks: [0; WARP],
        operations: [operation; WARP],
        operands: [[0; WARP]; 3],
    };
    block.exchange.0.resize(block.grid.shape.warps, empty);
    for warp in lanes.warps() {
        let masks = block.registers.warp(src[0], warp);
        let operands = read_operands(&mut block.registers, src, warp);
        for lane in Bits(lanes.warp(warp)) {
            let mask = masks[lane] as u32;
            if mask & 1 << lane == 0 && block.grid.launch.check > CheckLevel::Off {
                let message = format!("lane {lane} is not in its own mask, {mask:#010x}");
                return Err(block.fault(ReportKind::Barrier, warp * WARP + lane, message));
            }
            let pending = &mut block.exchange.0[warp];
            pending.present |= 1 << lane;
            pending.masks[lane] = mask;
            pending.operations[lane] = operation;
            for (into, from) in pending.operands.iter_mut().zip(&operands) {
                into[lane] = from[lane];
            }
        }
    }
    Ok(())
}

/// Completes every operation in these warps whose lanes have all arrived.
pub(super) fn settle_collectives(block: &mut Block<'_>, warps: u32) -> ExecResult {
    for warp in Bits(warps) {
        let Some(pending) = block.exchange.0.get(warp) else {
            break;
        };
        let live = block.live.warp(warp);
        let mut unseen = pending.present;
        while let Some(lane) = Bits(unseen).next() {
            let pending = &mut block.exchange.0[warp];
            let operation = pending.operations[lane];
            let members = pending.masks[lane] & live;
            let agrees = |&other: &usize| {
                pending.operations[other] == operation && pending.masks[other] & live == members
            };
            let participants = Bits(unseen)
                .filter(agrees)
                .fold(0, |participants, other| participants | 1 << other);
            unseen &= !participants;
            if members & !participants != 0 {
                continue;
            }
            pending.present &= !participants;
            let results = evaluate(operation, participants, &pending.operands);
            let lanes = Mask::of_warp(warp, participants);
            let named = pending.masks[lane];
            block.notify(|| Event::Meet {
                operation,
                lanes: &lanes,
                named,
            })?;
            block.release(Wait::Collective, &lanes, |_, lane| results[lane % WARP]);
        }
    }
    Ok(())
}

fn read_operands(registers: &mut Registers<'_>, src: &[Reg], warp: usize) -> WarpOperands {
    let mut operands = [[0; WARP]; 3];
    for (operand, &reg) in operands.iter_mut().zip(&src[1..]) {
        *operand = registers.warp(reg, warp);
    }
    operands
}

/// A shuffle that permutes every warp in the same way.
fn shuffle_alike(
    registers: &mut Registers<'_>,
    mode: Shuffle,
    dst: &[Reg],
    value: Reg,
    lane: u64,
    bounds: u64,
) {
    let mut sources = [0; WARP];
    let mut in_range = [0; WARP];
    for own in 0..WARP {
        let source = shuffle_source(mode, own, lane, bounds);
        sources[own] = source.unwrap_or(own);
        in_range[own] = u32::from(source.is_some());
    }
    registers.fill(value);
    let from = registers.file[value.index()].row.view::<[u32; WARP]>();
    let to = registers.spare.view_mut::<[u32; WARP]>();
    for warp in registers.active.warps() {
        let from = &from[warp];
        to[warp] = sources.map(|source| from[source % WARP]);
    }
    registers.commit(dst[0]);
    if let Some(&predicate) = dst.get(1) {
        registers.spare.view_mut()[registers.active.warp_span()].fill(in_range);
        registers.commit(predicate);
    }
}

/// The results of an operation among the lanes of `participants`.
fn evaluate(operation: Collective, participants: u32, [a, b, c]: &WarpOperands) -> WarpResults {
    let lanes_with = |value: u64| {
        Bits(participants)
            .filter(|&lane| a[lane] == value)
            .fold(0u32, |lanes, lane| lanes | 1 << lane)
    };
    let first = participants.trailing_zeros() as usize;
    let common: [u64; 2] = match operation {
        Collective::Converge | Collective::Sync => [0; 2],
        Collective::All => [(lanes_with(0) == 0).into(), 0],
        Collective::Any => [(lanes_with(0) != participants).into(), 0],
        Collective::Uniform => [(lanes_with(a[first]) == participants).into(), 0],
        Collective::Ballot => [(participants & !lanes_with(0)).into(), 0],
        Collective::MatchAll if lanes_with(a[first]) == participants => [participants.into(), 1],
        Collective::MatchAll => [0; 2],
        Collective::Reduce(reduction) => {
            let values = Bits(participants).map(|lane| a[lane] as u32);
            [
                values
                    .reduce(|x, y| reduce(reduction, x, y))
                    .unwrap_or(0)
                    .into(),
                0,
            ]
        }
        Collective::MatchAny => return a.map(|value| [lanes_with(value).into(), 0]),
        Collective::Elect => {
            return std::array::from_fn(|lane| [first as u64, (lane == first).into()]);
        }
        Collective::Shuffle(mode) => {
            return std::array::from_fn(|lane| {
                match shuffle_source(mode, lane, b[lane], c[lane]) {
                    None => [a[lane], 0],
                    Some(source) if participants & 1 << source != 0 => [a[source], 1],
                    // The ISA leaves the value of an absent lane undefined.
                    Some(_) => [0, 1],
                }
            });
        }
    };
    [common; WARP]
}

fn reduce(reduction: Reduction, x: u32, y: u32) -> u32 {
    let key = |signed: bool| move |value: &u32| value ^ u32::from(signed) << 31;
    match reduction {
        Reduction::Add => x.wrapping_add(y),
        Reduction::And => x & y,
        Reduction::Or => x | y,
        Reduction::Xor => x ^ y,
        Reduction::Min { signed } => std::cmp::min_by_key(x, y, key(signed)),
        Reduction::Max { signed } => std::cmp::max_by_key(x, y, key(signed)),
    }
}

/// The lane that `own` reads, unless that is outside its segment. `bounds` packs the segment mask
/// above the clamp.
pub(crate) fn shuffle_source(mode: Shuffle, own: usize, lane: u64, bounds: u64) -> Option<usize> {
    let own = own as i32;
    let lane = lane as i32 & 31;
    let segment = bounds as i32 >> 8 & 31;
    let clamp = bounds as i32 & 31;
    let limit = own & segment | clamp & !segment;
    let source = match mode {
        Shuffle::Up => own - lane,
        Shuffle::Down => own + lane,
        Shuffle::Butterfly => own ^ lane,
        Shuffle::Index => own & segment | lane & !segment,
    };
    let in_range = if mode == Shuffle::Up {
        source >= limit
    } else {
        source <= limit
    };
    in_range.then_some(source as usize)
}
