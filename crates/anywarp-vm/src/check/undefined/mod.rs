//! Follows values that came from unwritten memory, and reports those that are used.
//!
//! Copying such bytes is no fault, since structures have padding. Nor is a computation whose result
//! is thrown away, since compilers compute both sides of a choice. A fault is undefined bits that
//! decide a branch, an address or an atomic, or a result computed from them that is stored.
//!
//! Which bits of a shift, a mask or a choice are undefined is found by running it twice, with the
//! undefined bits of its sources flipped.

mod memory;
mod texture;
mod warpgroup;

use std::collections::HashMap;
use std::rc::Rc;

use super::bitmap::Bitmap;
use super::checker::Checker;
use super::cluster::ClusterState;
use super::findings::{Category, ExampleRank, FindingKey};
use super::shadow_word::Site;
use crate::exec::{
    Block, Compute, Grid, Mask, Operands, Register, Registers, Segment, WARP, link_alu, run_matrix,
    shuffle_source,
};
use crate::ir::{
    Collective, Instruction, MatrixOp, Op, RESERVED_SHARED, Reg, Shuffle, Slot, TextureOp,
};
use crate::num::matrix::Panels;
use crate::types::Space;
use crate::{OtherAccess, ReportKind};

/// The undefined part of one lane's value.
#[derive(Clone, Copy)]
struct Taint {
    bits: u64,
    /// The first instruction that did more than copy it.
    used_at: Option<Site>,
    /// The load that it came from: an index into `segments`, and where in that.
    segment: u32,
    address: u64,
    loaded_at: Site,
    loaded_by: u16,
}

/// The taints of a register, by lane.
type Taints = Vec<Option<Taint>>;

pub(super) struct TaintTracker<'a> {
    checker: &'a Checker,
    grid: &'a Grid<'a>,
    /// The written bytes of each shared array.
    shared: Vec<Bitmap>,
    /// Holds those instead, if other blocks can reach the arrays.
    distributed: Option<Rc<ClusterState>>,
    /// By frame and register. Registers with no undefined lane are absent.
    registers: HashMap<(usize, Reg), Taints>,
    /// Bytes of local memory, by lane and address. Each taint's low byte holds the bits.
    local: HashMap<(usize, u64), Taint>,
    /// What undefined values were loaded from, with its name for a report.
    segments: Vec<(Segment, String)>,
}

impl<'a> TaintTracker<'a> {
    pub(super) fn new(
        grid: &'a Grid<'a>,
        checker: &'a Checker,
        distributed: Option<Rc<ClusterState>>,
    ) -> Self {
        let arrays = grid
            .shared
            .iter()
            .map(|array| array.addresses(Space::Shared));
        Self {
            checker,
            grid,
            shared: arrays.map(Bitmap::new).collect(),
            distributed,
            registers: HashMap::new(),
            local: HashMap::new(),
            segments: Vec::new(),
        }
    }

    pub(super) fn start(&mut self) {
        for (written, array) in self.shared.iter().zip(&self.grid.shared) {
            // Cooperative groups count on the driver to have cleared its reserved memory.
            match array.address == RESERVED_SHARED.start {
                true => written.insert(array.addresses(Space::Shared)),
                false => written.remove(array.addresses(Space::Shared)),
            }
        }
        self.registers.clear();
        self.local.clear();
        self.segments.clear();
    }

    /// Carries taints from the current instruction's sources to its destinations.
    #[inline]
    pub(super) fn execute(&mut self, block: &Block<'_>) {
        if !(self.registers.is_empty() && self.local.is_empty()) {
            self.propagate(block, &block.function.code[block.pc as usize]);
        }
    }

    fn propagate(&mut self, block: &Block<'_>, instruction: &Instruction) {
        let Instruction { op, dst, src, .. } = instruction;
        if matches!(op, Op::Warpgroup(_)) {
            // A product has an event of its own.
            return;
        }
        let active = &block.registers.active;
        if matches!(op, Op::Return) {
            // Arguments and results move between frames unseen, so what is known of them is stale.
            self.local.retain(|&(lane, _), _| !active.contains(lane));
        }
        let sources: Vec<_> = src.iter().map(|&reg| self.taints(block, reg)).collect();
        let results = match op {
            _ if sources.iter().all(Option::is_none) => Vec::new(),
            Op::Move => sources[0].cloned().into_iter().collect(),
            Op::Compute(alu) if !instruction.origin.role.computes => {
                vec![self.rearrange(block, instruction, &link_alu(alu), &sources)]
            }
            Op::Compute(_) | Op::IsSpace(_) => vec![self.compute(block, instruction, &sources)],
            Op::Texture(step @ (TextureOp::Blend(_) | TextureOp::Encode)) => {
                self.convert_texel(block, instruction, *step, &sources)
            }
            Op::Warpwide(operation) => self.mix_warps(block, instruction, operation, &sources),
            Op::Collective(Collective::Shuffle(mode)) if sources[1].is_some() => {
                vec![shuffle(block, *mode, src, sources[1])]
            }
            Op::Collective(Collective::Shuffle(_)) => Vec::new(),
            // What a store writes is judged with the memory that it goes to.
            Op::Store(_) => return self.report_any(block, &sources[..1], !0),
            _ => {
                let is_narrow = instruction.origin.role.is_narrow && matches!(op, Op::Atomic(..));
                self.report_any(block, &sources, if is_narrow { 0xffff } else { !0 });
                Vec::new()
            }
        };
        for (index, &reg) in dst.iter().enumerate() {
            let result = results.get(index);
            self.assign(block, reg, active, |lane| result?[lane]);
        }
    }

    fn taints(&self, block: &Block<'_>, reg: Reg) -> Option<&Taints> {
        self.registers.get(&(block.frame(), reg))
    }

    fn assign(
        &mut self,
        block: &Block<'_>,
        reg: Reg,
        lanes: &Mask,
        taint: impl Fn(usize) -> Option<Taint>,
    ) {
        let key = (block.frame(), reg);
        if !self.registers.contains_key(&key) && lanes.lanes().all(|lane| taint(lane).is_none()) {
            return;
        }
        let taints = self.registers.entry(key).or_insert_with(|| clean(block));
        lanes.lanes().for_each(|lane| taints[lane] = taint(lane));
        if taints.iter().all(Option::is_none) {
            self.registers.remove(&key);
        }
    }

    fn site(&self, block: &Block<'_>) -> Site {
        self.checker.sites.site(block.function_id(), block.pc)
    }

    /// Propagates taints through arithmetic, where any undefined bit makes the whole result
    /// undefined.
    fn compute(&self, block: &Block<'_>, at: &Instruction, sources: &[Option<&Taints>]) -> Taints {
        let role = at.origin.role;
        let read = if role.is_narrow { 0xffff } else { !0 };
        let bits = match (role.tests, block.registers[at.dst[0]].wide) {
            (true, _) => 1,
            (false, false) => u32::MAX.into(),
            (false, true) => !0,
        };
        let mut result = clean(block);
        for lane in block.registers.active.lanes() {
            result[lane] = first_taint(sources, lane, read).map(|taint| Taint {
                bits,
                used_at: taint.used_at.or(Some(self.site(block))),
                ..taint
            });
        }
        result
    }

    /// Propagates taints through an instruction that only moves bits. It runs the instruction
    /// twice, the second time with the undefined bits flipped. The bits of the result that differ
    /// are undefined.
    fn rearrange(
        &self,
        block: &Block<'_>,
        at: &Instruction,
        compute: &Compute,
        sources: &[Option<&Taints>],
    ) -> Taints {
        let own = &block.registers;
        let dst = Reg(at.src.len() as u32);
        let run = |flips: bool| {
            let mut scratch = Registers::new(&block.grid.shape);
            scratch.active = own.active.clone();
            scratch.bounds = own.bounds;
            for &reg in at.src.iter().chain(&at.dst) {
                scratch.file.push(Register::new(&Slot {
                    wide: own[reg].wide,
                    constant: None,
                    fixed: false,
                }));
            }
            let src: Vec<_> = (0..dst.0).map(Reg).collect();
            for ((&copy, &reg), &taints) in src.iter().zip(&at.src).zip(sources) {
                let taints = taints.filter(|_| flips);
                scratch.set_each(copy, |_, lane| own.lane(reg, lane) ^ bits(taints, lane));
            }
            compute.run(&mut scratch, &Operands::new(&[dst], &src));
            scratch
        };
        let plain = run(false);
        let flipped = run(true);
        let mut result = clean(block);
        for lane in own.active.lanes() {
            let changed = plain.lane(dst, lane) ^ flipped.lane(dst, lane);
            let taint = first_taint(sources, lane, !0);
            result[lane] = taint.and_then(|taint| self.narrow(block, taint, changed, false));
        }
        result
    }

    fn mix_warps(
        &self,
        block: &Block<'_>,
        at: &Instruction,
        operation: &MatrixOp,
        sources: &[Option<&Taints>],
    ) -> Vec<Taints> {
        let mut results = vec![clean(block); at.dst.len()];
        for warp in block.registers.active.warps() {
            let lanes = warp * WARP..(warp + 1) * WARP;
            let Some(taint) = lanes
                .clone()
                .find_map(|lane| first_taint(sources, lane, !0))
            else {
                continue;
            };
            let [plain, flipped] = [false, true].map(|flips| {
                let row = |(&reg, &taints): (&Reg, &Option<&Taints>)| {
                    std::array::from_fn(|index| {
                        let lane = lanes.start + index;
                        let taints = taints.filter(|_| flips);
                        (block.registers.lane(reg, lane) ^ bits(taints, lane)) as u32
                    })
                };
                let rows: Vec<_> = at.src.iter().zip(sources).map(row).collect();
                let mut out = vec![[0; WARP]; at.dst.len()];
                let simd = block.registers.simd;
                run_matrix(simd, operation, &mut Panels::default(), &rows, &mut out);
                out
            });
            for (index, result) in results.iter_mut().enumerate() {
                for lane in lanes.clone() {
                    let changed = plain[index][lane % WARP] ^ flipped[index][lane % WARP];
                    result[lane] =
                        self.narrow(block, taint, changed.into(), at.origin.role.computes);
                }
            }
        }
        results
    }

    /// Restricts a taint to `bits`. An instruction that leaves part of a byte undefined counts as a
    /// use, since a copy moves whole bytes.
    fn narrow(&self, block: &Block<'_>, taint: Taint, bits: u64, computes: bool) -> Option<Taint> {
        let is_copy = !computes
            && bits
                .to_le_bytes()
                .iter()
                .all(|byte| matches!(byte, 0 | 255));
        (bits != 0).then(|| Taint {
            bits,
            used_at: taint.used_at.or((!is_copy).then(|| self.site(block))),
            ..taint
        })
    }

    fn report_any(&self, block: &Block<'_>, sources: &[Option<&Taints>], bits: u64) {
        for lane in block.registers.active.lanes() {
            if let Some(taint) = first_taint(sources, lane, bits) {
                self.report(block, lane, taint);
            }
        }
    }

    #[cold]
    fn report(&self, block: &Block<'_>, lane: usize, taint: Taint) {
        let sites = &self.checker.sites;
        let program = self.grid.program;
        let used_at = taint.used_at.unwrap_or_else(|| self.site(block));
        let (segment, name) = &self.segments[taint.segment as usize];
        let offset = taint.address - segment.start;
        let lines = [used_at, taint.loaded_at].map(|site| sites.line(program, site));
        let key = FindingKey {
            category: Category::Uninitialised,
            lines,
        };
        let rank = ExampleRank {
            offset,
            threads: [(block.number, lane); 2],
        };
        self.checker.findings.add(key, rank, || {
            let message =
                format!("use of the value at offset {offset} of {name}, which nothing wrote");
            let mut report = *block.fault(ReportKind::Uninitialised, lane, message);
            report.location = Some(sites.location(program, used_at));
            report.place = Some(segment.place(name.clone(), taint.address));
            let is_elsewhere = lines[0] != lines[1] || usize::from(taint.loaded_by) != lane;
            report.other = is_elsewhere.then(|| OtherAccess {
                description: "read".to_owned(),
                block: self.grid.locate(block.number, lane).0,
                thread: block.thread(taint.loaded_by.into()),
                location: sites.location(program, taint.loaded_at),
            });
            report
        });
    }
}

fn clean(block: &Block<'_>) -> Taints {
    vec![None; block.grid.shape.warps * WARP]
}

fn bits(taints: Option<&Taints>, lane: usize) -> u64 {
    let taint = taints.and_then(|taints| taints[lane]);
    taint.map_or(0, |taint| taint.bits)
}

/// A lane's taint on any of these bits, and one that has been used if there is a choice.
fn first_taint(sources: &[Option<&Taints>], lane: usize, bits: u64) -> Option<Taint> {
    let taints = sources.iter().flatten().filter_map(|taints| taints[lane]);
    taints
        .filter(|taint| taint.bits & bits != 0)
        .min_by_key(|taint| taint.used_at.is_none())
}

/// Lanes that reach the shuffle in another group count as defined.
fn shuffle(block: &Block<'_>, mode: Shuffle, src: &[Reg], taints: Option<&Taints>) -> Taints {
    let registers = &block.registers;
    let mut result = clean(block);
    for lane in registers.active.lanes() {
        let [index, bounds] = [src[2], src[3]].map(|reg| registers.lane(reg, lane));
        let source = shuffle_source(mode, lane % WARP, index, bounds);
        let source = source.map_or(lane, |source| lane / WARP * WARP + source);
        if registers.active.contains(source) {
            result[lane] = taints.and_then(|taints| taints[source]);
        }
    }
    result
}
