//! The registers of the running group.
//!
//! # Three kinds of value
//!
//! A register has a value in each thread of the block, but the interpreter avoids storing them one
//! by one. It keeps each register as the cheapest of three [`kind`]s:
//!
//! | Kind | Held as | An instruction on it costs |
//! |---|---|---|
//! | uniform | one number, `base` | one scalar operation |
//! | affine | the formula `base + dx * x + dy * y`, where `x` and `y` place a thread in the block | a few scalar operations, if `affine` has a rule for it |
//! | varying | a [`Row`], which has an element for each thread | a vector loop over the active warps |
//!
//! When an instruction needs a formula's value in every lane, [`Registers::fill`] writes it out to
//! the register's row. The register keeps its formula too, until it is next written.
//!
//! Between a load and its only reader, a varying value may also stay in memory: see `forward`.
//!
//! # Writing a result
//!
//! All groups of a frame share its registers, so the running group must not destroy values that
//! another group will read. The scheduler lists those registers in [`Registers::protected`]: they
//! are the ones that are live where any other group is ready or waiting.
//!
//! A varying result is built in the spare row, and [`Registers::commit`] makes it the destination's:
//!
//! - If the destination is not protected, its row and the spare row are swapped. Nothing is copied.
//!   The inactive lanes get arbitrary values, which no thread will read.
//! - If it is protected, only the active lanes are copied into its row.
//!
//! A formula that is written to an unprotected register simply replaces the old value, even if only
//! some threads are active. This is what keeps address arithmetic scalar after a bounds check. If
//! the register is protected, the active lanes are copied into its row, and the formula is
//! *provisional*: the running group may use it, but [`Registers::end_group`] drops it before any
//! other lane becomes active.
//!
//! # An example
//!
//! A block of 64 threads runs this code, in which `sum` starts as a uniform 0:
//!
//! ```text
//!       mov.u32       i, %tid.x;       // affine: x
//!       setp.ge.u32   p, i, 40;        // varying, since the lanes disagree
//!       @p bra        done;
//!       mad.wide.u32  a, i, 4, in;     // affine: in + 4 * x
//!       ld.global.u32 v, [a];          // varying
//!       add.u32       sum, v, 1;       // varying
//! done: st.shared.u32 [slot], sum;
//! ```
//!
//! 1. The comparison has no answer that holds in all lanes, so `i` is filled and a vector loop
//!    computes `p`.
//! 2. At the branch, threads 40 to 63 become a group that is ready at `done`. They will read `sum`
//!    and `slot`, so those two are now protected. Threads 0 to 39 go on.
//! 3. `a` is not protected, so it takes its formula. The load checks the first and last addresses,
//!    copies 160 bytes into the spare row, and swaps that row with the row of `v`.
//! 4. `sum` is protected. Its row is filled with 0, and lanes 0 to 39 of the result are copied in.
//! 5. The running group reaches `done` and takes in the other, and all 64 threads store together.

use std::ops::Index;

use super::affine::Affine;
use super::mask::{LaneList, Mask, WARP};
use super::row::{Lane, Row};
use super::shape::{Rectangle, Shape};
use crate::ir::{LiveSet, Reg, Slot};
use crate::simd::Simd;

/// A group is sparse if the warps that it spans have at most this many active lanes on average. Its
/// loads and stores then visit a list of its lanes, rather than all 32 lanes of each warp.
const SPARSE_LANES_PER_WARP: u32 = 24;

/// How a register's value varies over the block. These are bits, so that a test covers all operands.
pub(crate) mod kind {
    pub(crate) const UNIFORM: u8 = 0;
    pub(crate) const AFFINE: u8 = 1;
    pub(crate) const VARYING: u8 = 2;
    /// Varying, but still in memory, with lane 0 at the host address `base`: see `forward`.
    pub(crate) const IN_MEMORY: u8 = 4;
}

/// The three parts of a formula are kept apart. Side by side, they get copied with vector loads,
/// which stall on the scalar stores that have just written them.
#[repr(C, align(64))]
pub(crate) struct Register {
    /// The value if it is uniform. In a narrow register only the low 32 bits count.
    pub base: u64,
    pub row: Row,
    dx: u64,
    pub kind: u8,
    /// Whether `row` holds the value. Always so if it is varying.
    filled: bool,
    pub wide: bool,
    dy: u64,
}

impl Register {
    pub(crate) fn new(slot: &Slot) -> Self {
        Self {
            base: slot.constant.unwrap_or(0),
            row: Row::default(),
            dx: 0,
            kind: kind::UNIFORM,
            filled: false,
            wide: slot.wide,
            dy: 0,
        }
    }

    /// The value, unless it is varying.
    #[inline(always)]
    pub(crate) fn form(&self) -> Affine {
        Affine {
            base: self.base,
            dx: self.dx,
            dy: self.dy,
        }
    }

    #[inline(always)]
    pub(crate) fn assign(&mut self, form: Affine) {
        let slopes = form.dx | form.dy;
        self.kind = if slopes == 0 {
            kind::UNIFORM
        } else {
            kind::AFFINE
        };
        self.base = form.base;
        self.dx = form.dx;
        self.dy = form.dy;
        self.filled = false;
    }

    #[inline(always)]
    fn truncate(&self, value: u64) -> u64 {
        if self.wide {
            value
        } else {
            value & u64::from(u32::MAX)
        }
    }

    #[inline(always)]
    fn mark_varying(&mut self) {
        self.kind = kind::VARYING;
        self.filled = true;
    }
}

pub(crate) struct Registers<'a> {
    /// The registers of the running frame.
    pub file: Vec<Register>,
    /// Where the next result is built. Always allocated.
    pub spare: Row,
    /// The running group.
    pub active: Mask,
    pub bounds: Rectangle,

    /// Whether the group has few lanes for the warps that it spans.
    pub is_sparse: bool,
    /// Its lanes in a list, if `is_listed`.
    lane_list: LaneList,
    is_listed: bool,
    /// Registers that threads outside the group still need.
    pub protected: LiveSet,

    /// Protected registers whose formula holds only in the active lanes.
    pub(super) provisional: Vec<Reg>,
    pub shape: &'a Shape,
    pub simd: Simd,
}

impl Index<Reg> for Registers<'_> {
    type Output = Register;

    #[inline(always)]
    fn index(&self, reg: Reg) -> &Register {
        &self.file[reg.index()]
    }
}

impl<'a> Registers<'a> {
    pub(crate) fn new(shape: &'a Shape) -> Self {
        Self {
            file: Vec::new(),
            spare: Row::new(shape.warps),
            active: Mask::default(),
            bounds: Rectangle::default(),
            is_sparse: false,
            lane_list: LaneList::new(shape.warps),
            is_listed: false,
            protected: LiveSet::default(),
            provisional: Vec::new(),
            shape,
            simd: Simd::detect(),
        }
    }

    /// Updates what is derived from `active`. Call it after each change of that.
    #[inline(always)]
    pub(crate) fn regroup(&mut self) {
        let count = self.active.count();
        self.bounds = self.shape.bound(&self.active, count);
        self.is_sparse = count <= SPARSE_LANES_PER_WARP * self.active.warp_bits().count_ones();
        self.is_listed = false;
    }

    /// The active lanes, the registers and the spare row.
    #[inline(always)]
    pub(crate) fn by_lane(&mut self) -> (&[u16], &[Register], &mut Row) {
        if !std::mem::replace(&mut self.is_listed, true) {
            self.lane_list.list(&self.active, self.active.warp_bits());
        }
        (self.lane_list.lanes(), &self.file, &mut self.spare)
    }

    /// The value of a register that is known to be the same in all active lanes.
    #[inline]
    pub(crate) fn uniform(&self, reg: Reg) -> Option<u64> {
        let register = &self[reg];
        (register.kind == kind::UNIFORM).then(|| register.truncate(register.base))
    }

    /// One lane's value, zero-extended.
    #[inline]
    pub(crate) fn lane(&self, reg: Reg, lane: usize) -> u64 {
        let register = &self[reg];
        match (register.kind, register.wide) {
            (kind::VARYING, true) => register.row.view()[lane],
            (kind::VARYING, false) => register.row.view::<u32>()[lane].into(),
            _ => {
                let (x, y) = self.shape.coordinates(lane);
                register.truncate(register.form().at(x, y))
            }
        }
    }

    /// One warp's values, zero-extended.
    #[inline]
    pub(crate) fn warp(&mut self, reg: Reg, warp: usize) -> [u64; WARP] {
        self.fill(reg);
        let register = &self[reg];
        if register.wide {
            register.row.view()[warp]
        } else {
            register.row.view::<[u32; WARP]>()[warp].map(u64::from)
        }
    }

    /// The active lanes, split by their value of a register.
    pub(super) fn partition(&self, reg: Reg) -> Vec<(u64, Mask)> {
        if let Some(value) = self.uniform(reg) {
            return vec![(value, self.active.clone())];
        }
        let mut parts: Vec<(u64, Mask)> = Vec::new();
        for lane in self.active.lanes() {
            let value = self.lane(reg, lane);
            let index = parts
                .iter()
                .position(|part| part.0 == value)
                .unwrap_or_else(|| {
                    parts.push((value, Mask::default()));
                    parts.len() - 1
                });
            parts[index].1.insert(lane);
        }
        parts
    }

    /// Makes the register's row hold its value.
    #[inline(always)]
    pub(crate) fn fill(&mut self, reg: Reg) {
        if !self[reg].filled {
            self.expand(reg);
        }
    }

    #[inline(never)]
    fn expand(&mut self, reg: Reg) {
        let register = &mut self.file[reg.index()];
        let warps = self.shape.warps;
        register.form().expand(
            register.row.allocate(warps),
            register.wide,
            self.shape,
            0..warps,
            self.simd,
        );
        register.filled = true;
    }

    /// Sets `lanes` to the active lanes in which a predicate has this value, for each active warp.
    /// Returns the warps that have such lanes, and whether there are any others.
    #[inline(always)]
    pub(crate) fn lanes_where(
        &mut self,
        simd: Simd,
        predicate: Reg,
        value: bool,
        lanes: &mut [u32; WARP],
    ) -> (u32, bool) {
        self.fill(predicate);
        let row = self[predicate].row.view();
        let flip = if value { 0 } else { u32::MAX };
        let mut warps = 0;
        let mut others = 0;
        for warp in self.active.warps() {
            let active = self.active.warp(warp);
            let holds = simd.pack(&row[warp]) ^ flip;
            lanes[warp] = active & holds;
            warps |= u32::from(active & holds != 0) << warp;
            others |= active & !holds;
        }
        (warps, others != 0)
    }

    #[inline(always)]
    pub(crate) fn set_uniform(&mut self, dst: Reg, value: u64) {
        self.set_affine(dst, Affine::uniform(value));
    }

    #[inline(always)]
    pub(crate) fn set_affine(&mut self, dst: Reg, form: Affine) {
        if self.protected.contains(dst) {
            self.blend_affine(dst, form);
        } else {
            self.file[dst.index()].assign(form);
        }
    }

    /// Writes a formula to a protected register. The row takes the value in the active lanes, so that
    /// other threads keep theirs, and the formula becomes provisional.
    #[inline(never)]
    fn blend_affine(&mut self, dst: Reg, form: Affine) {
        let register = &self.file[dst.index()];
        if register.kind != kind::VARYING && register.form() == form {
            return;
        }
        form.expand(
            &mut self.spare,
            register.wide,
            self.shape,
            self.active.warp_span(),
            self.simd,
        );
        self.blend(dst);
        let register = &mut self.file[dst.index()];
        register.assign(form);
        register.filled = true;
        if !self.provisional.contains(&dst) {
            self.provisional.push(dst);
        }
    }

    /// Forgets the formulas that hold only in the running group, before other lanes become active.
    #[inline(always)]
    pub(crate) fn end_group(&mut self) {
        while let Some(reg) = self.provisional.pop() {
            self.file[reg.index()].mark_varying();
        }
    }

    #[inline(always)]
    pub(crate) fn copy(&mut self, dst: Reg, src: Reg) {
        match &self.file[src.index()] {
            source if source.kind == kind::VARYING => self.copy_row(dst, src),
            source => self.set_affine(dst, source.form()),
        }
    }

    #[inline(never)]
    fn copy_row(&mut self, dst: Reg, src: Reg) {
        let source = &self.file[src.index()];
        let span = self.active.warp_span();
        let scale = if source.wide { 2 } else { 1 };
        let span = span.start * scale..span.end * scale;
        self.spare.view_mut::<[u32; WARP]>()[span.clone()]
            .copy_from_slice(&source.row.view()[span]);
        self.commit(dst);
    }

    /// Gives `dst` the value of a register from another file of the same shape.
    pub(crate) fn import(&mut self, dst: Reg, source: &Register) {
        if source.kind != kind::VARYING {
            return self.set_affine(dst, source.form());
        }
        let warps = self.shape.warps * if source.wide { 2 } else { 1 };
        self.spare.view_mut::<[u32; WARP]>()[..warps].copy_from_slice(&source.row.view()[..warps]);
        self.commit(dst);
    }

    /// Makes the active lanes of the spare row the value of `dst`.
    #[inline(always)]
    pub(crate) fn commit(&mut self, dst: Reg) {
        if self.protected.contains(dst) {
            return self.blend(dst);
        }
        let register = &mut self.file[dst.index()];
        std::mem::swap(&mut register.row, &mut self.spare);
        register.mark_varying();
        self.spare.allocate(self.shape.warps);
    }

    /// Leaves the value of an unprotected register in memory, where lane 0 is at `first`.
    ///
    /// # Safety
    ///
    /// The lanes of every active warp must be readable there, at the register's width. The register
    /// may be read only by a vector loop of this group, and only while that holds.
    #[inline(always)]
    pub(super) unsafe fn leave_in_memory(&mut self, dst: Reg, first: *const u8) {
        let register = &mut self.file[dst.index()];
        register.row.allocate(self.shape.warps);
        register.base = first.expose_provenance() as u64;
        register.kind = kind::IN_MEMORY;
        register.filled = false;
    }

    #[inline(never)]
    fn blend(&mut self, dst: Reg) {
        fn blend_rows<T: Lane>(into: &mut Row, from: &Row, active: &Mask, simd: Simd) {
            let from = from.view::<[T; WARP]>();
            simd.run(
                into.view_mut(),
                #[inline(always)]
                |simd, into| {
                    for warp in active.warps() {
                        simd.blend(&mut into[warp], &from[warp], active.warp(warp));
                    }
                },
            );
        }
        self.fill(dst);
        let register = &mut self.file[dst.index()];
        let blend = if register.wide {
            blend_rows::<u64>
        } else {
            blend_rows::<u32>
        };
        blend(&mut register.row, &self.spare, &self.active, self.simd);
        register.mark_varying();
    }

    /// Sets `dst` in each active lane, one at a time.
    #[inline]
    pub(crate) fn set_each(&mut self, dst: Reg, mut value: impl FnMut(&Self, usize) -> u64) {
        let wide = self[dst].wide;
        for lane in self.active.clone().lanes() {
            let value = value(self, lane);
            put(&mut self.spare, wide, lane, value);
        }
        self.commit(dst);
    }

    /// Sets `dst` in each active warp.
    #[inline]
    pub(crate) fn set_warps(&mut self, dst: Reg, values: impl Fn(usize) -> [u64; WARP]) {
        for warp in self.active.warps() {
            self.stage_warp(dst, warp, &values(warp));
        }
        self.commit(dst);
    }

    /// Puts a warp's values in the spare row, at the width of `dst`.
    #[inline]
    pub(crate) fn stage_warp(&mut self, dst: Reg, warp: usize, values: &[u64; WARP]) {
        if self[dst].wide {
            self.spare.view_mut()[warp] = *values;
        } else {
            self.spare.view_mut()[warp] = values.map(|value| value as u32);
        }
    }

    /// Lets the register's row be changed in place.
    #[inline(always)]
    pub(crate) fn make_varying(&mut self, reg: Reg) {
        self.fill(reg);
        self.file[reg.index()].mark_varying();
    }

    /// Sets one lane, active or not, and keeps all others.
    pub(crate) fn set_lane(&mut self, dst: Reg, lane: usize, value: u64) {
        self.fill(dst);
        let register = &mut self.file[dst.index()];
        put(&mut register.row, register.wide, lane, value);
        register.mark_varying();
    }
}

#[inline(always)]
fn put(row: &mut Row, wide: bool, lane: usize, value: u64) {
    if wide {
        row.view_mut()[lane] = value;
    } else {
        row.view_mut()[lane] = value as u32;
    }
}
