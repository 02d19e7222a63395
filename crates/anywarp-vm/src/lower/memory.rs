//! Loads, stores, atomics and asynchronous copies.

use super::builder::Builder;
use super::compare::compare_integers;
use super::operands::Fit;
use crate::error::Result;
use crate::exec::{Relation, Update, per_lane};
use crate::ir::{Access, Copies, Op, Order, Reg, Regs, Scope};
use crate::syntax::Operand;
use crate::types::Space;
use crate::types::Type::{self, *};

const CACHE_HINTS: [&str; 19] = [
    "nc",
    "ca",
    "cg",
    "cs",
    "lu",
    "wb",
    "wt",
    "unified",
    "L1::evict_normal",
    "L1::evict_unchanged",
    "L1::evict_first",
    "L1::evict_last",
    "L1::no_allocate",
    "L2::evict_normal",
    "L2::evict_first",
    "L2::evict_last",
    "L2::64B",
    "L2::128B",
    "L2::256B",
];

const UPDATES: [(&str, Update); 10] = [
    ("add", Update::Add),
    ("and", Update::And),
    ("or", Update::Or),
    ("xor", Update::Xor),
    ("min", Update::Min),
    ("max", Update::Max),
    ("inc", Update::Increment),
    ("dec", Update::Decrement),
    ("exch", Update::Exchange),
    ("cas", Update::CompareExchange),
];

impl Builder<'_, '_> {
    /// The number and type of the elements that an instruction moves. A `.b128` is two of `.b64`.
    pub(super) fn vector_type(&mut self, allowed: impl Fn(Type) -> bool) -> Result<(usize, Type)> {
        let count = self.choice(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1);
        match self.type_where(allowed)? {
            ty if count * ty.bytes() > 32 => Err(self.error("a vector may hold up to 32 bytes")),
            B128 => Ok((2 * count, B64)),
            ty => Ok((count, ty)),
        }
    }

    /// Consumes cache hints, and checks for `operands` operands and a cache policy if one is named.
    fn cache_policy(&mut self, operands: usize) -> Result<()> {
        self.hints(&CACHE_HINTS);
        let has_policy = self.flag("L2::cache_hint");
        self.arity(operands + usize::from(has_policy))
    }

    /// The modifiers of a load or a store, and its number of elements.
    fn access(&mut self, strongest: Order) -> Result<(Access, usize)> {
        // `.cv` fetches again each time, which is what volatile means. `.cg` goes to the cache that
        // all blocks share, and the CUB of CUDA 12.0 passes its flags with it.
        let is_coherent = self.flag("cv") || self.flag("cg");
        self.cache_policy(2)?;
        self.hints(&["mmio"]);
        let order = if is_coherent {
            Order::Relaxed
        } else {
            self.order().unwrap_or(Order::Weak)
        };
        if ![Order::Weak, Order::Relaxed, strongest].contains(&order) {
            return Err(self.error("this ordering is not allowed here"));
        }
        let (count, element) = self.vector_type(|ty| ty != Pred)?;
        let (space, scope) = (self.space(), self.memory_scope().unwrap_or(Scope::System));
        self.summary.polls |= order != Order::Weak && space != Space::Shared;
        Ok((
            Access {
                order,
                scope,
                ..Access::vector(space, element, count)
            },
            count,
        ))
    }

    pub(super) fn load(&mut self) -> Result<()> {
        let (mut access, count) = self.access(Order::Acquire)?;
        let address = self.address(1, &mut access)?;
        let destinations = self.vector_destinations(0, count, access.element)?;
        self.emit_into(Op::Load(access), &destinations, Fit::OrWider, &[address])
    }

    pub(super) fn store(&mut self) -> Result<()> {
        let (mut access, count) = self.access(Order::Release)?;
        let mut sources = self.read_vector(1, count, access.element, Fit::OrWider)?;
        sources.insert(0, self.address(0, &mut access)?);
        if matches!(access.space, Space::Const | Space::Param) {
            return Err(self.error(format!("{} memory is read-only", access.space)));
        }
        self.emit(Op::Store(access), &[], &sources);
        Ok(())
    }

    pub(super) fn atomic(&mut self, returns: bool) -> Result<()> {
        let update = self.required(if returns { &UPDATES } else { &UPDATES[..8] })?;
        let (count, element) = self.vector_type(|ty| match update {
            Update::Add => matches!(
                ty,
                U32 | S32 | U64 | S64 | F32 | F64 | F16 | F16x2 | Bf16 | Bf16x2
            ),
            Update::Min | Update::Max => {
                matches!(ty, U32 | S32 | U64 | S64 | F16 | F16x2 | Bf16 | Bf16x2)
            }
            Update::Increment | Update::Decrement => ty == U32,
            Update::CompareExchange | Update::Exchange => matches!(ty, B16 | B32 | B64 | B128),
            _ => matches!(ty, B32 | B64),
        })?;
        let is_whole = count == 1 || self.name.contains(".b128") && count == 2;
        let space = self.space();
        let is_float_vector = element.is_float() && element != F64 && space != Space::Shared;
        if !(is_whole || is_float_vector)
            || !matches!(space, Space::Generic | Space::Global | Space::Shared)
        {
            return Err(self.error("this form of atomic does not exist"));
        }
        self.hints(&["noftz"]);
        let order = self
            .order()
            .filter(|&order| order != Order::Weak)
            .unwrap_or(Order::Relaxed);
        let scope = self.memory_scope().unwrap_or(Scope::Device);
        let mut access = Access {
            order,
            scope,
            ..Access::vector(space, element, count)
        };
        let (first, values) = (
            usize::from(returns),
            1 + usize::from(matches!(update, Update::CompareExchange)),
        );
        self.cache_policy(first + 1 + values)?;
        let mut sources = Regs::from_elem(self.address(first, &mut access)?, 1);
        for index in first + 1..=first + values {
            sources.extend(self.read_vector(index, count, element, Fit::Exact)?);
        }
        self.summary.polls |= access.space != Space::Shared;
        let destinations = if returns {
            self.vector_destinations(0, count, element)?
        } else {
            Default::default()
        };
        self.emit_into(
            Op::Atomic(access, update),
            &destinations,
            Fit::Exact,
            &sources,
        )
    }

    /// `cp.async`. The copy is done at once, which is one of the orders allowed, so waits are free.
    pub(super) fn async_copy(&mut self) -> Result<()> {
        self.required(&[("async", ())])?;
        if self.flag("mbarrier") {
            return self.async_copy_arrive();
        }
        if self.flag("wait_group") {
            self.arity(1)?;
            let groups = u32::try_from(self.immediate(0)?).unwrap_or(u32::MAX);
            self.emit(Op::Copies(Copies::Wait(groups)), &[], &[]);
            return Ok(());
        }
        let steps = [
            ("commit_group", Copies::Commit),
            ("wait_all", Copies::WaitAll),
        ];
        if let Some(step) = self.choice(&steps) {
            self.emit(Op::Copies(step), &[], &[]);
            return self.arity(0);
        }
        if (self.space(), self.space()) != (Space::Shared, Space::Global) {
            return Err(self.error("copies only from global to shared memory"));
        }
        let is_partial =
            self.operands.len() > 3 + usize::from(self.modifiers.contains(&"L2::cache_hint"));
        self.cache_policy(3 + usize::from(is_partial))?;
        let size @ (4 | 8 | 16) = self.immediate(2)? else {
            return Err(self.error("copies 4, 8 or 16 bytes"));
        };
        let [mut to, mut from] = [Space::Shared, Space::Global].map(|space| Access {
            size: size as u8,
            ..Access::plain(space, B32)
        });
        let (target, origin) = (self.address(0, &mut to)?, self.address(1, &mut from)?);
        let words: Regs = (0..size / 4).map(|_| self.temporary(B32)).collect();
        if is_partial {
            self.load_prefix(from, origin, &words)?;
        } else {
            self.emit(Op::Load(from), &words, &[origin]);
        }
        self.emit(Op::Store(to), &[], &[&[target], words.as_slice()].concat());
        Ok(())
    }

    /// Loads only as many bytes as the fourth operand allows, and zeroes the rest.
    fn load_prefix(&mut self, access: Access, address: Reg, words: &[Reg]) -> Result<()> {
        let (zero, size) = (
            self.constant(U32, 0),
            self.constant(U32, access.size.into()),
        );
        let is_predicate = match *self.operand(3)? {
            Operand::Name(name, _) | Operand::Not(name) => self.register(name)?.ty == Pred,
            _ => false,
        };
        let length = if is_predicate {
            let ignores = self.source(3, Pred)?;
            self.compute(super::compare::select(U32), U32, &[zero, size, ignores])
        } else {
            self.source(3, U32)?
        };
        words
            .iter()
            .for_each(|&word| self.emit(Op::Move, &[word], &[zero]));
        let (whole, part, done) = (self.new_label(), self.new_label(), self.new_label());
        let is_short = self.compute(compare_integers(Relation::Less, U32), Pred, &[length, size]);
        self.emit(Op::Branch([part, whole]), &[], &[is_short]);
        self.place(whole);
        self.emit(Op::Load(access), words, &[address]);
        self.emit(Op::Jump(done), &[], &[]);
        self.place(part);
        for index in 0..u64::from(access.size) - 1 {
            let (next, position) = (self.new_label(), self.constant(U32, index));
            let is_wanted = self.compute(
                compare_integers(Relation::Less, U32),
                Pred,
                &[position, length],
            );
            self.emit(Op::Branch([next, done]), &[], &[is_wanted]);
            self.place(next);
            let one = Access {
                offset: access.offset.wrapping_add(index),
                ..Access::plain(access.space, U8)
            };
            let (byte, word) = (
                self.value(Op::Load(one), U8, &[address]),
                words[index as usize / 4],
            );
            self.emit(
                Op::Compute(per_lane(move |[word, byte, ..]| {
                    word | byte << (index % 4 * 8)
                })),
                &[word],
                &[word, byte],
            );
        }
        self.place(done);
        Ok(())
    }

    /// Prefetches and the like, which never fault and change no value.
    pub(super) fn cache_hint(&mut self) -> Result<()> {
        self.hints(&CACHE_HINTS);
        self.hints(&["L1", "L2"]);
        let mut access = Access::plain(self.space(), B8);
        self.address(0, &mut access).map(drop)
    }

    /// A cache policy is opaque, and nothing here reads it.
    pub(super) fn create_policy(&mut self) -> Result<()> {
        self.hints(&CACHE_HINTS);
        self.hints(&[
            "fractional",
            "range",
            "global",
            "cvt",
            "L2",
            "L2::evict_unchanged",
        ]);
        let (ty, zero) = (self.type_among(&[B64])?, self.constant(B64, 0));
        self.set_result(ty, zero)
    }
}
