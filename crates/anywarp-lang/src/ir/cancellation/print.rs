//! The PTX of cancellation points, and of the ways in which a thread leaves a kernel that has them.

use super::{Cancellation, CancellationPoint, POLL_LIMIT, POLL_PERIOD, WARP_STATE_BYTES};
use crate::ir::{Code, Opcode};

/// The registers that this file's PTX uses.
pub(in crate::ir) const CANCELLATION_REGISTERS: &str = "\t.reg .b64 %report;
\t.reg .b32 %retries, %lanes, %state, %state_address, %own_state, %warp, %scratch;
\t.reg .pred %is_cancelled, %has_arrived, %condition;
";

// A warp's first word of state has its count of threads, and these flags.
const COUNT_MASK: u32 = 0xff;
/// A thread of the block has stopped.
const BLOCK_STOPPED: u32 = 1 << 8;
/// A thread of this warp has.
const WARP_STOPPED: u32 = 1 << 9;
/// Such a warp has ended, so no warp may enter a named barrier.
const BARRIERS_CLOSED: u32 = 1 << 10;
/// A warp that leaves a named barrier was let out by that one's last thread.
const BARRIERS_FORCED: u32 = 1 << 11;

/// Tells the CPU device that the launch has failed, so that it reports the panic, and not the races
/// that follow from it. A GPU only counts the event. `anywarp-vm/src/exec/abandon.rs` has the number too.
const ABANDON_EVENT: u32 = 0xdead;

/// Far longer than a copy takes, or a barrier that nothing holds up. No instruction waits for those.
const SETTLING_NANOSECONDS: u32 = 100_000;

/// The pause between the retries of a long wait. Frequent reads of the report would hold up the other
/// loads of the multiprocessor.
const PAUSE_NANOSECONDS: u32 = 2000;

/// The warp's other lanes may not have exited yet, and may still use their registers.
const FREE_REGISTERS: &str = "\tbar.warp.sync -1;\n\tsetmaxnreg.dec.sync.aligned.u32 24;\n";

/// An [`AsmKind::UntilTrue`](crate::ir::AsmKind) in a kernel that cannot panic.
pub(in crate::ir) fn repeat_until_true(test: &str, result: &str) -> String {
    format!("\t{{\n$retry:\n{test}\t@!{result} bra $retry;\n\t}}\n")
}

impl CancellationPoint {
    /// `statement` gives the PTX of an opcode with these operands.
    pub(in crate::ir) fn print(
        &self,
        replay: usize,
        operands: &[String],
        statement: impl FnOnce(&Opcode) -> String,
    ) -> String {
        let poll = |count: &str, period: u32| {
            format!(
                include_str!("poll.ptx"),
                count = count,
                limit = POLL_LIMIT,
                restart = POLL_LIMIT - period,
                replay = replay,
            )
        };
        match self {
            Self::Poll { period } => poll(&operands[0], *period),
            Self::Retry(test) => format!(
                include_str!("retry.ptx"),
                test = statement(test),
                result = operands[0],
                patience = POLL_LIMIT - POLL_PERIOD,
                pause = PAUSE_NANOSECONDS,
                poll = poll("%retries", POLL_PERIOD),
            ),
            Self::NamedBarrier => format!(
                include_str!("named_barrier.ptx"),
                id = operands[0],
                threads = operands[1],
                closed = BARRIERS_CLOSED,
                forced = BARRIERS_FORCED,
                replay = replay,
            ),
        }
    }
}

impl Cancellation {
    /// What follows an instruction, so that a thread knows where it stands with the cluster's barrier.
    pub(in crate::ir) fn note_after(self, opcode: &Opcode) -> &'static str {
        match self.cluster_rounds {
            1.. if opcode.has_statement("barrier.cluster.wait") => "\tmov.pred %has_arrived, 0;\n",
            1.. if opcode.has_statement("barrier.cluster.arrive") => {
                "\tmov.pred %has_arrived, 1;\n"
            }
            _ => "",
        }
    }

    pub(in crate::ir) fn prologue(self, code: &Code, block: [u32; 3]) -> String {
        if self.warp_states.is_none() {
            return String::new();
        }
        format!(
            include_str!("prologue.ptx"),
            find_own_state = self.find_own_state(code, block),
            threads = block.iter().product::<u32>(),
        )
    }

    /// The instruction with which a thread returns from the kernel.
    pub(in crate::ir) fn end(self) -> &'static str {
        self.warp_states.map_or("ret", |_| "bra $end")
    }

    /// The code at `$stop`, where a thread goes once it has panicked or been cancelled, and at `$end`.
    pub(in crate::ir) fn epilogue(self, code: &Code, block: [u32; 3]) -> String {
        let mut text = format!("$stop:\n\tpmevent.mask {ABANDON_EVENT:#x};\n");
        // The next kernel waits only for this one, so this one must not end before the previous.
        if code.starts_early() {
            text += &format!("\t{};\n", Opcode::DependencyWait);
        }
        if self.has_bulk_loads {
            text += &format!("\tnanosleep.u32 {SETTLING_NANOSECONDS};\n");
        }
        if self.warp_states.is_some() {
            text += &self.count_out(code, block);
        }
        text + "\texit;\n"
    }

    /// Counts a thread out of its warp. The last one goes on to the jobs that are left.
    fn count_out(self, code: &Code, block: [u32; 3]) -> String {
        let find_state = self.find_state(code);
        let warps = block.iter().product::<u32>().div_ceil(32);
        let tell_warps = |flag: u32| {
            format!(
                include_str!("tell_warps.ptx"),
                find_state = find_state,
                warps = warps,
                flag = flag
            )
        };
        let mut text = format!(
            include_str!("count_out.ptx"),
            find_own_state = self.find_own_state(code, block),
            tell_block_stopped = tell_warps(BLOCK_STOPPED),
            free_registers = if self.moves_registers {
                FREE_REGISTERS
            } else {
                ""
            },
            count_mask = COUNT_MASK,
            block_stopped = BLOCK_STOPPED,
            warp_stopped = WARP_STOPPED,
        );
        if self.barrier_ids != 0 {
            text += &format!(
                include_str!("release_barriers.ptx"),
                tell_closed = tell_warps(BARRIERS_CLOSED),
                tell_forced = tell_warps(BARRIERS_FORCED),
                arrive = self.arrive_at_named_barrier(),
                find_state = find_state,
                warps = warps,
                warp_stopped = WARP_STOPPED,
                settling = SETTLING_NANOSECONDS,
            );
        }
        if self.cluster_rounds > 0 {
            text += &format!(
                include_str!("outlive_cluster.ptx"),
                find_state = find_state,
                warps = warps,
                count_mask = COUNT_MASK,
                rounds = self.cluster_rounds,
            );
        }
        text
    }

    /// Arrives at barrier `%scratch`, which is for `%lanes` threads. An id in a register would make the
    /// block reserve all sixteen barriers, so that fewer blocks fit a multiprocessor.
    fn arrive_at_named_barrier(self) -> String {
        let ids = (1..u16::BITS).filter(|id| self.barrier_ids >> id & 1 == 1);
        let arrive = |id| {
            format!(
                "\tsetp.eq.u32 %condition, %scratch, {id};\n\t@%condition barrier.arrive {id}, %lanes;\n"
            )
        };
        ids.map(arrive).collect()
    }

    /// Sets `%state_address` for the warp `%warp`.
    fn find_state(self, code: &Code) -> String {
        let (symbol, offset) = self.warp_states.expect("the warps have states");
        let name = code.symbol_name(symbol);
        format!(
            "\tmov.u32 %state_address, {name};
\tmad.lo.u32 %state_address, %warp, {WARP_STATE_BYTES}, %state_address;
\tadd.u32 %state_address, %state_address, {offset};"
        )
    }

    /// Sets `%warp` and `%state_address` for this thread.
    fn find_own_state(self, code: &Code, [x, y, z]: [u32; 3]) -> String {
        let mut text = "\tmov.u32 %warp, %tid.x;\n".to_owned();
        for (axis, size, stride) in [('y', y, x), ('z', z, x * y)] {
            if size > 1 {
                text += &format!("\tmov.u32 %scratch, %tid.{axis};\n");
                text += &format!("\tmad.lo.u32 %warp, %scratch, {stride}, %warp;\n");
            }
        }
        text + "\tshr.u32 %warp, %warp, 5;\n" + &self.find_state(code)
    }
}
