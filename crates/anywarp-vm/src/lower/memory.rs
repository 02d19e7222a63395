//! Loads, stores, atomics and asynchronous copies.

use super::builder::Builder;
use super::operands::Fit;
use super::{bulk, mbarrier};
use crate::error::Result;
use crate::ir::{Access, Alu, Copies, MemoryOrder, Op, Reg, Regs, Relation, Scope, Update};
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

pub(super) const UPDATES: [(&str, Update); 10] = [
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

/// The number and type of the elements that an instruction moves. A `.b128` is two of `.b64`.
pub(super) fn vector_type(
    builder: &mut Builder<'_, '_>,
    allowed: impl Fn(Type) -> bool,
) -> Result<(usize, Type)> {
    let count = builder
        .modifiers
        .choice(&[("v2", 2), ("v4", 4), ("v8", 8)])
        .unwrap_or(1);
    match builder.modifiers.type_where(allowed)? {
        ty if count * ty.bytes() > 32 => Err(builder.error("a vector may hold up to 32 bytes")),
        B128 => Ok((2 * count, B64)),
        ty => Ok((count, ty)),
    }
}

/// Consumes cache hints, and checks for `operands` operands and a cache policy if one is named.
fn cache_policy(builder: &mut Builder<'_, '_>, operands: usize) -> Result<()> {
    builder.modifiers.hints(&CACHE_HINTS);
    let has_policy = builder.modifiers.flag("L2::cache_hint");
    builder.arity(operands + usize::from(has_policy))
}

/// The modifiers of a load or a store, and its number of elements.
fn memory_access(builder: &mut Builder<'_, '_>, strongest: MemoryOrder) -> Result<(Access, usize)> {
    // `.cv` fetches again each time, which is what volatile means. `.cg` goes to the cache that
    // all blocks share, and the CUB of CUDA 12.0 passes its flags with it.
    let is_coherent = builder.modifiers.flag("cv") || builder.modifiers.flag("cg");
    cache_policy(builder, 2)?;
    builder.modifiers.hints(&["mmio"]);
    let order = if is_coherent {
        MemoryOrder::Relaxed
    } else {
        builder.modifiers.order().unwrap_or(MemoryOrder::Weak)
    };
    if ![MemoryOrder::Weak, MemoryOrder::Relaxed, strongest].contains(&order) {
        return Err(builder.error("this ordering is not allowed here"));
    }
    let (count, element) = vector_type(builder, |ty| ty != Pred)?;
    let space = builder.modifiers.space();
    let scope = builder.modifiers.memory_scope().unwrap_or(Scope::System);
    builder.summary.polls |= order != MemoryOrder::Weak && space != Space::Shared;
    Ok((
        Access {
            order,
            scope,
            ..Access::vector(space, element, count)
        },
        count,
    ))
}

pub(super) fn load(builder: &mut Builder<'_, '_>) -> Result<()> {
    let (mut access, count) = memory_access(builder, MemoryOrder::Acquire)?;
    let address = builder.address(1, &mut access)?;
    let destinations = builder.vector_destinations(0, count, access.element)?;
    builder.emit_into(Op::Load(access), &destinations, Fit::OrWider, &[address])
}

pub(super) fn store(builder: &mut Builder<'_, '_>) -> Result<()> {
    if builder.modifiers.flag("async") {
        return bulk::store_async(builder, false);
    }
    let (mut access, count) = memory_access(builder, MemoryOrder::Release)?;
    let mut sources = builder.read_vector(1, count, access.element, Fit::OrWider)?;
    sources.insert(0, builder.address(0, &mut access)?);
    if matches!(access.space, Space::Const | Space::Param) {
        return Err(builder.error(format!("{} memory is read-only", access.space)));
    }
    builder.code.emit(Op::Store(access), &[], &sources);
    Ok(())
}

pub(super) fn atomic(builder: &mut Builder<'_, '_>, returns: bool) -> Result<()> {
    if !returns && builder.modifiers.flag("async") {
        return bulk::store_async(builder, true);
    }
    let update = builder
        .modifiers
        .required(if returns { &UPDATES } else { &UPDATES[..8] })?;
    let (count, element) = vector_type(builder, |ty| match update {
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
    let is_whole = count == 1 || builder.modifiers.instruction().contains(".b128") && count == 2;
    let space = builder.modifiers.space();
    let is_float_vector = element.is_float() && element != F64 && space != Space::Shared;
    if !(is_whole || is_float_vector)
        || !matches!(space, Space::Generic | Space::Global | Space::Shared)
    {
        return Err(builder.error("this form of atomic does not exist"));
    }
    builder.modifiers.hints(&["noftz"]);
    let order = builder
        .modifiers
        .order()
        .filter(|&order| order != MemoryOrder::Weak)
        .unwrap_or(MemoryOrder::Relaxed);
    let scope = builder.modifiers.memory_scope().unwrap_or(Scope::Device);
    let mut access = Access {
        order,
        scope,
        ..Access::vector(space, element, count)
    };
    let first = usize::from(returns);
    let values = 1 + usize::from(matches!(update, Update::CompareExchange));
    cache_policy(builder, first + 1 + values)?;
    let mut sources = Regs::from_elem(builder.address(first, &mut access)?, 1);
    for index in first + 1..=first + values {
        sources.extend(builder.read_vector(index, count, element, Fit::Exact)?);
    }
    builder.summary.polls |= access.space != Space::Shared;
    let destinations = if returns {
        builder.vector_destinations(0, count, element)?
    } else {
        Default::default()
    };
    builder.emit_into(
        Op::Atomic(access, update),
        &destinations,
        Fit::Exact,
        &sources,
    )
}

/// `cp.async`. The copy is done at once, which is one of the orders allowed, so waits are free.
pub(super) fn async_copy(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.modifiers.required(&[("async", ())])?;
    if builder.modifiers.flag("bulk") {
        return bulk::copy(builder);
    }
    if builder.modifiers.flag("mbarrier") {
        return mbarrier::async_copy_arrive(builder);
    }
    if builder.modifiers.flag("wait_group") {
        builder.arity(1)?;
        let groups = u32::try_from(builder.immediate(0)?).unwrap_or(u32::MAX);
        builder
            .code
            .emit(Op::Copies(Copies::Wait(groups)), &[], &[]);
        return Ok(());
    }
    let steps = [
        ("commit_group", Copies::Commit),
        ("wait_all", Copies::WaitAll),
    ];
    if let Some(step) = builder.modifiers.choice(&steps) {
        builder.code.emit(Op::Copies(step), &[], &[]);
        return builder.arity(0);
    }
    if (builder.modifiers.space(), builder.modifiers.space()) != (Space::Shared, Space::Global) {
        return Err(builder.error("copies only from global to shared memory"));
    }
    let is_partial =
        builder.operands.len() > 3 + usize::from(builder.modifiers.has_any(&["L2::cache_hint"]));
    cache_policy(builder, 3 + usize::from(is_partial))?;
    let size @ (4 | 8 | 16) = builder.immediate(2)? else {
        return Err(builder.error("copies 4, 8 or 16 bytes"));
    };
    let [mut to, mut from] = [Space::Shared, Space::Global].map(|space| Access {
        size: size as u8,
        ..Access::plain(space, B32)
    });
    let target = builder.address(0, &mut to)?;
    let origin = builder.address(1, &mut from)?;
    let words: Regs = (0..size / 4).map(|_| builder.code.temporary(B32)).collect();
    if is_partial {
        load_prefix(builder, from, origin, &words)?;
    } else {
        builder.code.emit(Op::Load(from), &words, &[origin]);
    }
    builder
        .code
        .emit(Op::Store(to), &[], &[&[target], words.as_slice()].concat());
    Ok(())
}

/// Loads only as many bytes as the fourth operand allows, and zeroes the rest.
fn load_prefix(
    builder: &mut Builder<'_, '_>,
    access: Access,
    address: Reg,
    words: &[Reg],
) -> Result<()> {
    let zero = builder.code.constant(U32, 0);
    let size = builder.code.constant(U32, access.size.into());
    let is_predicate = match *builder.operand(3)? {
        Operand::Name(name, _) | Operand::Not(name) => builder.register(name)?.ty == Pred,
        _ => false,
    };
    let length = if is_predicate {
        let ignores = builder.source(3, Pred)?;
        builder
            .code
            .compute(Alu::Select(U32), U32, &[zero, size, ignores])
    } else {
        builder.source(3, U32)?
    };
    words
        .iter()
        .for_each(|&word| builder.code.emit(Op::Move, &[word], &[zero]));
    let whole = builder.code.new_label();
    let part = builder.code.new_label();
    let done = builder.code.new_label();
    let is_short = builder
        .code
        .compute(Alu::Compare(Relation::Less, U32), Pred, &[length, size]);
    builder
        .code
        .emit(Op::Branch([part, whole]), &[], &[is_short]);
    builder.code.place(whole);
    builder.code.emit(Op::Load(access), words, &[address]);
    builder.code.emit(Op::Jump(done), &[], &[]);
    builder.code.place(part);
    for index in 0..u64::from(access.size) - 1 {
        let next = builder.code.new_label();
        let position = builder.code.constant(U32, index);
        let is_wanted =
            builder
                .code
                .compute(Alu::Compare(Relation::Less, U32), Pred, &[position, length]);
        builder
            .code
            .emit(Op::Branch([next, done]), &[], &[is_wanted]);
        builder.code.place(next);
        let one = Access {
            offset: access.offset.wrapping_add(index),
            ..Access::plain(access.space, U8)
        };
        let byte = builder.code.value(Op::Load(one), U8, &[address]);
        let word = words[index as usize / 4];
        builder.code.emit(
            Op::Compute(Alu::InsertByte(index as u32 % 4)),
            &[word],
            &[word, byte],
        );
    }
    builder.code.place(done);
    Ok(())
}

/// Prefetches and the like, which never fault and change no value.
pub(super) fn cache_hint(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.modifiers.hints(&CACHE_HINTS);
    builder.modifiers.hints(&["L1", "L2", "tensormap"]);
    let mut access = Access::plain(builder.modifiers.space(), B8);
    builder.address(0, &mut access).map(drop)
}

/// A cache policy is opaque, and nothing here reads it.
pub(super) fn create_policy(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.modifiers.hints(&CACHE_HINTS);
    builder.modifiers.hints(&[
        "fractional",
        "range",
        "global",
        "cvt",
        "L2",
        "L2::evict_unchanged",
    ]);
    let ty = builder.modifiers.type_among(&[B64])?;
    let zero = builder.code.constant(B64, 0);
    builder.set_result(ty, zero)
}
