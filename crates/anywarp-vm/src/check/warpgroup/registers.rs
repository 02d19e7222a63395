//! Finds uses of a product's registers before its wait, and products that lack a `wgmma.fence`.
//!
//! Compilers do two things that the ISA's rules forbid, and the assembler puts both right. They copy
//! accumulators that are in flight, so here a copy inherits the state of its source. And they move
//! arithmetic down past a fence, so only a load must have a fence after it. For anything else, a
//! fence since the warp's last wait is enough.

use super::{ProductNumber, WarpProducts};
use crate::check::checker::Checker;
use crate::check::findings::{Category, ExampleRank, FindingKey};
use crate::check::shadow_word::Site;
use crate::exec::{Block, WARP};
use crate::ir::{FunctionId, RegisterUse, TrackedReg, UseKind, WarpgroupProduct};
use crate::{OtherAccess, ReportKind};

const WAIT_ADVICE: &str = "a `wgmma` may use its registers at any time until the \
    `wgmma.wait_group` that covers it, and only a `wgmma.commit_group` puts it in a group";
const FENCE_ADVICE: &str = "put a `wgmma.fence` before the first `wgmma`, and between any other \
    access to its accumulators or A registers and the next `wgmma`";

/// The state of each function's tracked registers: first those of warp 0, and so on.
#[derive(Default)]
pub(super) struct RegisterStates(Vec<(FunctionId, Vec<RegisterState>)>);

#[derive(Clone, Copy, Default)]
struct RegisterState {
    /// The last product that used the register, and its instruction.
    product: ProductNumber,
    site: Site,
    /// That product's N, if the register is one of its accumulators, and otherwise 0.
    columns: u16,
    /// The warp's count of fences when that product started.
    fences: u32,
    /// The last access since then.
    access: Option<RegisterAccess>,
}

#[derive(Clone, Copy)]
struct RegisterAccess {
    site: Site,
    /// The warp's count of fences at the time.
    fences: u32,
    is_load: bool,
}

/// The registers of one warp, at the current instruction.
pub(super) struct WarpRegisters<'a> {
    checker: &'a Checker,
    block: &'a Block<'a>,
    site: Site,
    warp: usize,
    products: &'a WarpProducts,
    states: &'a mut [RegisterState],
}

impl RegisterStates {
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn of_warp<'a>(
        &'a mut self,
        checker: &'a Checker,
        block: &'a Block<'a>,
        warp: usize,
        products: &'a WarpProducts,
    ) -> WarpRegisters<'a> {
        let function = block.function_id();
        let count = block.function.tracked_registers as usize;
        let index = self.0.iter().position(|entry| entry.0 == function);
        let index = index.unwrap_or_else(|| {
            let states = vec![RegisterState::default(); count * block.grid.shape.warps];
            self.0.push((function, states));
            self.0.len() - 1
        });
        WarpRegisters {
            checker,
            block,
            site: checker.sites.site(function, block.pc),
            warp,
            products,
            states: &mut self.0[index].1[warp * count..][..count],
        }
    }
}

impl WarpRegisters<'_> {
    /// Checks the registers of the warp's newest product, and marks them as in flight.
    pub(super) fn start(&mut self, product: &WarpgroupProduct) {
        let fences = self.products.fences;
        if fences == 0 {
            self.report("`wgmma` has no `wgmma.fence` before it", None, FENCE_ADVICE);
        }
        let columns = product.product.shape[1] as u16;
        for (registers, columns) in [
            (&product.tracked_a, 0),
            (&product.tracked_accumulators, columns),
        ] {
            for reg in registers {
                let state = self.states[reg.index()];
                if columns == 0 {
                    self.check_read(&state);
                }
                if let Some(other) = self.unfenced_access(&state, columns) {
                    let message =
                        "`wgmma` uses a register that was accessed after the last `wgmma.fence`";
                    self.report(message, Some(other), FENCE_ADVICE);
                }
                self.states[reg.index()] = RegisterState {
                    product: self.products.newest.number,
                    site: self.site,
                    columns,
                    fences,
                    access: None,
                };
            }
        }
    }

    /// An access that needs a fence between it and a product. Products of one shape may follow one
    /// another in the same accumulators without one.
    #[inline(always)]
    fn unfenced_access(&self, state: &RegisterState, columns: u16) -> Option<Site> {
        let products = self.products;
        let is_unfenced = |fences| fences == products.fences && fences > 0;
        match state.access {
            Some(access)
                if is_unfenced(access.fences) && (access.is_load || products.has_waited) =>
            {
                Some(access.site)
            }
            _ if ![0, columns].contains(&state.columns) && is_unfenced(state.fences) => {
                Some(state.site)
            }
            _ => None,
        }
    }

    pub(super) fn apply(&mut self, register_use: &RegisterUse) {
        let RegisterUse {
            kind,
            reads,
            writes,
        } = register_use;
        let access = Some(RegisterAccess {
            site: self.site,
            fences: self.products.fences,
            is_load: *kind == UseKind::Load,
        });
        let written = RegisterState {
            access,
            ..RegisterState::default()
        };
        if *kind == UseKind::Copy {
            let copied = self.newest_accumulator(reads).unwrap_or(written);
            return writes
                .iter()
                .for_each(|reg| self.states[reg.index()] = copied);
        }
        for reg in reads {
            let state = self.states[reg.index()];
            self.check_read(&state);
            if state.columns != 0 {
                self.states[reg.index()].access = access;
            }
        }
        for reg in writes {
            let state = std::mem::replace(&mut self.states[reg.index()], written);
            if state.product > self.products.completed {
                let what = match state.columns {
                    0 => "an A register",
                    _ => "an accumulator",
                };
                let message = format!("write to {what} of a `wgmma` that is in flight");
                self.report(&message, Some(state.site), WAIT_ADVICE);
            }
        }
    }

    fn newest_accumulator(&self, registers: &[TrackedReg]) -> Option<RegisterState> {
        let states = registers.iter().map(|reg| self.states[reg.index()]);
        let accumulators = states.filter(|state| state.columns != 0);
        accumulators.max_by_key(|state| state.product)
    }

    #[inline(always)]
    fn check_read(&self, state: &RegisterState) {
        if state.columns != 0 && state.product > self.products.completed {
            let message = "read of an accumulator of a `wgmma` that is in flight";
            self.report(message, Some(state.site), WAIT_ADVICE);
        }
    }

    #[cold]
    fn report(&self, message: &str, other: Option<Site>, advice: &str) {
        let block = self.block;
        let sites = &self.checker.sites;
        let program = block.grid.program;
        let lane = block.registers.active.in_warps(1 << self.warp).first();
        let key = FindingKey {
            category: Category::Race,
            lines: [self.site, other.unwrap_or(self.site)].map(|site| sites.line(program, site)),
        };
        let rank = ExampleRank {
            offset: 0,
            threads: [(block.number, lane); 2],
        };
        self.checker.findings.add(key, rank, || {
            let mut report = *block.fault(ReportKind::Race, lane, message);
            report.other = other.map(|site| OtherAccess {
                description: "access to the register".to_owned(),
                block: block.grid.locate(block.number, lane).0,
                thread: block.thread(lane / WARP * WARP),
                location: sites.location(program, site),
            });
            report.notes.push(format!("help: {advice}"));
            report
        });
    }
}
