//! Bulk and tensor copies (TMA), `st.async` and `red.async`, and changes to tensor maps.
//!
//! A copy is made at once, which is one of the orders allowed. One that completes on an `mbarrier`
//! is followed by an ordinary update of that barrier, and a multicast is a loop of such copies.

use std::mem::offset_of;

use super::builder::Builder;
use super::memory::{self, UPDATES};
use super::operands::Fit;
use super::{cluster, mbarrier};
use crate::TensorMap;
use crate::error::Result;
use crate::ir::{
    Access, Alu, Bulk, BulkLayout, BulkOrder, MemoryOrder, Op, Reg, Regs, Relation, Scope, Special,
};
use crate::syntax::Operand;
use crate::tensor_map::MAX_RANK;
use crate::types::Space;
use crate::types::Type::*;

const COMPLETES_ON_BARRIER: &str = "mbarrier::complete_tx::bytes";

/// `cp.async.bulk` and `cp.reduce.async.bulk`, whose `.async` and `.bulk` have been consumed.
pub(super) fn copy(builder: &mut Builder<'_, '_>) -> Result<()> {
    if builder.modifiers.has_any(&["commit_group", "wait_group"]) {
        return group(builder);
    }
    let reduction = match builder.modifiers.flag("reduce") {
        true => Some(builder.modifiers.required(&UPDATES[..8])?),
        false => None,
    };
    let layout = layout(builder, reduction.is_some())?;
    if let (Some(update), BulkLayout::Linear(ty)) = (reduction, layout)
        && !update.reduces(ty)
    {
        return Err(builder.error(format!("this reduction does not take {ty}")));
    }
    let has_policy = builder.modifiers.flag("L2::cache_hint");
    if builder.modifiers.flag("prefetch") {
        builder.modifiers.hints(&["L2", "global"]);
        return Ok(());
    }
    let to = builder.modifiers.space();
    let from = builder.modifiers.space();
    let completion = match (to, from, layout) {
        (Space::Global, Space::Shared, _) => "bulk_group",
        (Space::Shared, Space::Global, _) if reduction.is_none() => COMPLETES_ON_BARRIER,
        (Space::Shared, Space::Shared, BulkLayout::Linear(_)) => COMPLETES_ON_BARRIER,
        _ => return Err(builder.error(format!("cannot go from {from} to {to} memory"))),
    };
    builder.modifiers.required(&[(completion, ())])?;
    let bulk = Bulk {
        to,
        from,
        layout,
        reduction,
    };
    let (sources, used) = read_operands(builder, bulk)?;
    let is_multicast = to == Space::Shared && builder.modifiers.flag("multicast::cluster");
    builder.arity(used + usize::from(is_multicast) + usize::from(has_policy))?;
    if is_multicast {
        let ranks = builder.source(used, U16)?;
        return multicast(builder, bulk, sources, ranks);
    }
    issue(builder, bulk, &sources);
    Ok(())
}

fn layout(builder: &mut Builder<'_, '_>, reduces: bool) -> Result<BulkLayout> {
    let modifiers = &mut builder.modifiers;
    if modifiers.flag("tensor") {
        let rank = modifiers.required(&[("1d", 1), ("2d", 2), ("3d", 3), ("4d", 4), ("5d", 5)])?;
        let modes = [("tile", false), ("im2col", true), ("im2col_no_offs", true)];
        let is_im2col = modifiers.choice(&modes).unwrap_or(false);
        if is_im2col && rank < 3 {
            return Err(modifiers.error("im2col needs at least 3 dimensions"));
        }
        return Ok(BulkLayout::Tensor { rank, is_im2col });
    }
    if !reduces {
        return Ok(BulkLayout::Linear(B8));
    }
    modifiers.hints(&["noftz"]);
    let types = [B32, B64, U32, U64, S32, S64, F16, Bf16, F32, F64];
    modifiers.type_among(&types).map(BulkLayout::Linear)
}

/// The sources of a [`Bulk`], and how many operands they came from.
fn read_operands(builder: &mut Builder<'_, '_>, bulk: Bulk) -> Result<(Regs, usize)> {
    let mut addresses = Regs::new();
    let mut extent = Regs::new();
    for (index, space) in [bulk.to, bulk.from].into_iter().enumerate() {
        match (bulk.layout, space, builder.operand(index)?) {
            (BulkLayout::Tensor { rank, .. }, Space::Global, Operand::Indexed(_, _, rest)) => {
                let coordinates = match rest.as_slice() {
                    [Operand::Vector(coordinates)] => coordinates,
                    scalar => scalar,
                };
                if coordinates.len() != rank {
                    return Err(builder.error(format!("takes {rank} coordinates")));
                }
                for coordinate in coordinates {
                    extent.push(builder.read(coordinate, S32)?);
                }
                addresses.push(address(builder, index, Space::Generic)?);
            }
            (BulkLayout::Tensor { .. }, Space::Global, _) => {
                return Err(builder.error("needs a tensor map and coordinates, as `[map, {x}]`"));
            }
            _ => addresses.push(address(builder, index, space)?),
        }
    }
    let mut used = 2;
    if let BulkLayout::Linear(_) = bulk.layout {
        extent.push(builder.source(used, U32)?);
        used += 1;
    }
    if bulk.to == Space::Global {
        addresses.push(builder.code.constant(U32, 0));
    } else {
        addresses.push(address(builder, used, Space::Shared)?);
        used += 1;
        if let BulkLayout::Tensor {
            rank,
            is_im2col: true,
        } = bulk.layout
        {
            extent.extend(builder.read_vector(used, rank - 2, U16, Fit::Exact)?);
            used += 1;
        }
    }
    addresses.extend(extent);
    Ok((addresses, used))
}

/// An operand in brackets as one register: of 32 bits if it is shared, and otherwise generic.
fn address(builder: &mut Builder<'_, '_>, index: usize, space: Space) -> Result<Reg> {
    let operand = match *builder.operand(index)? {
        Operand::Indexed(name, offset, _) if space == Space::Generic => {
            Operand::Address(name, offset)
        }
        ref other => other.clone(),
    };
    let mut access = Access::plain(space, B8);
    let base = builder.address_in(&operand, index, &mut access)?;
    let (ty, window) = match space {
        Space::Shared => (U32, 0),
        _ => (U64, access.space.window()),
    };
    let base = builder.code.resize(base, ty.is_wide(), false);
    let offset = access.offset.wrapping_add(window);
    Ok(builder.code.add_constant(base, ty, offset))
}

fn issue(builder: &mut Builder<'_, '_>, bulk: Bulk, sources: &[Reg]) {
    if bulk.to == Space::Global {
        return builder.code.emit(Op::Bulk(bulk), &[], sources);
    }
    let bytes = builder.code.value(Op::Bulk(bulk), U32, sources);
    mbarrier::complete_bytes(
        &mut builder.code,
        Access::plain(Space::Shared, B64),
        sources[2],
        bytes,
    );
}

/// Issues a copy to each block whose bit is set in `ranks`.
fn multicast(
    builder: &mut Builder<'_, '_>,
    bulk: Bulk,
    mut sources: Regs,
    ranks: Reg,
) -> Result<()> {
    let code = &mut builder.code;
    let ranks = code.extend(ranks, U16);
    let rest = code.temporary(U32);
    code.emit(Op::Move, &[rest], &[ranks]);
    let again = code.new_label();
    code.place(again);
    let zero = code.constant(U32, 0);
    let any_left = code.compute(Alu::Compare(Relation::NotEqual, U32), Pred, &[rest, zero]);
    builder.only_where(any_left, true, |builder| {
        let code = &mut builder.code;
        let rank = code.compute(Alu::FindHighestBit(U32, false), U32, &[rest]);
        let one = code.constant(U32, 1);
        let bit = code.compute(Alu::ShiftLeft(U32), U32, &[one, rank]);
        code.emit(Op::Compute(Alu::Xor(B32)), &[rest], &[rest, bit]);
        for index in [0, 2] {
            sources[index] = cluster::map(code, sources[index], rank);
        }
        issue(builder, bulk, &sources);
        builder.code.emit(Op::Jump(again), &[], &[]);
        Ok(())
    })
}

fn group(builder: &mut Builder<'_, '_>) -> Result<()> {
    let order = if builder.modifiers.flag("wait_group") {
        builder.arity(1)?;
        let pending = builder.immediate(0)? as u32;
        match builder.modifiers.flag("read") {
            true => BulkOrder::WaitForReads(pending),
            false => BulkOrder::Wait(pending),
        }
    } else {
        builder.modifiers.flag("commit_group");
        builder.arity(0)?;
        BulkOrder::Commit
    };
    builder.code.emit(Op::BulkOrder(order), &[], &[]);
    Ok(())
}

/// `fence.proxy`, whose `.proxy` has been consumed.
pub(super) fn proxy_fence(builder: &mut Builder<'_, '_>) -> Result<()> {
    let modifiers = &mut builder.modifiers;
    modifiers.memory_scope();
    let acquires = modifiers.choice(&[("acquire", true), ("release", false)]);
    let proxies = ["async", "async::generic", "tensormap::generic", "alias"];
    let order = match modifiers.required(&proxies.map(|name| (name, name)))? {
        // The vm has no cache in which two addresses of the same bytes could differ.
        "alias" => return builder.arity(0),
        "async" => BulkOrder::AsyncFence(modifiers.space()),
        "async::generic" => BulkOrder::AsyncFence(Space::Shared),
        _ if acquires == Some(true) => {
            builder.arity(2)?;
            check_map_size(builder, 1)?;
            let map = address(builder, 0, Space::Generic)?;
            let acquire = Op::BulkOrder(BulkOrder::AcquireMap);
            builder.code.emit(acquire, &[], &[map]);
            return Ok(());
        }
        _ => BulkOrder::ReleaseMaps,
    };
    builder.code.emit(Op::BulkOrder(order), &[], &[]);
    builder.arity(0)
}

/// `st.async`, or `red.async` if it `reduces`. The `.async` has been consumed.
pub(super) fn store_async(builder: &mut Builder<'_, '_>, reduces: bool) -> Result<()> {
    builder.arity(3)?;
    builder.modifiers.required(&[(COMPLETES_ON_BARRIER, ())])?;
    builder.modifiers.hints(&["weak", "relaxed", "cluster"]);
    let space = match builder.modifiers.flag("shared::cluster") {
        true => Space::Shared,
        false => Space::Generic,
    };
    let update = match reduces {
        true => Some(builder.modifiers.required(&UPDATES[..8])?),
        false => None,
    };
    let (count, element) = memory::vector_type(builder, |ty| match update {
        Some(update) => !ty.is_float() && ty != B128 && update.reduces(ty),
        None => ty.bits() >= 32,
    })?;
    if reduces && count > 1 {
        return Err(builder.error("does not take a vector"));
    }
    let mut access = Access::vector(space, element, count);
    let mut sources = builder.read_vector(1, count, element, Fit::Exact)?;
    sources.insert(0, builder.address(0, &mut access)?);
    let op = match update {
        Some(update) => {
            access.order = MemoryOrder::Relaxed;
            access.scope = Scope::Cluster;
            Op::Atomic(access, update)
        }
        None => Op::Store(access),
    };
    builder.code.emit(op, &[], &sources);
    let mut object = Access::plain(space, B64);
    let barrier = builder.address(2, &mut object)?;
    let bytes = builder.code.constant(U32, access.size.into());
    mbarrier::complete_bytes(&mut builder.code, object, barrier, bytes);
    Ok(())
}

pub(super) fn tensormap(builder: &mut Builder<'_, '_>) -> Result<()> {
    let operations = [("replace", true), ("cp_fenceproxy", false)];
    match builder.modifiers.required(&operations)? {
        true => replace_field(builder),
        false => publish_map(builder),
    }
}

/// `tensormap.replace`, as a store to the field.
fn replace_field(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.modifiers.hints(&["tile", "b1024"]);
    // Each field's offset and type, and whether it has an element for each dimension.
    let (offset, stored, is_array) = builder.modifiers.required(&[
        (
            "global_address",
            (offset_of!(TensorMap, address), B64, false),
        ),
        ("rank", (offset_of!(TensorMap, last_dimension), B8, false)),
        ("elemtype", (offset_of!(TensorMap, element), B8, false)),
        (
            "interleave_layout",
            (offset_of!(TensorMap, interleave), B8, false),
        ),
        ("swizzle_mode", (offset_of!(TensorMap, swizzle), B8, false)),
        ("fill_mode", (offset_of!(TensorMap, fill), B8, false)),
        ("global_stride", (offset_of!(TensorMap, strides), B64, true)),
        ("global_dim", (offset_of!(TensorMap, sizes), B32, true)),
        ("box_dim", (offset_of!(TensorMap, box_sizes), B32, true)),
        ("element_stride", (offset_of!(TensorMap, steps), B8, true)),
    ])?;
    let ty = if stored == B64 { B64 } else { B32 };
    builder.modifiers.type_among(&[ty])?;
    builder.arity(2 + usize::from(is_array))?;
    let dimension = if is_array { builder.immediate(1)? } else { 0 };
    if dimension >= MAX_RANK as u64 {
        return Err(builder.error("dimensions are 0 to 4"));
    }
    let value = builder.source(1 + usize::from(is_array), ty)?;
    let mut access = Access::plain(builder.modifiers.space(), stored);
    let map = builder.address(0, &mut access)?;
    let field = offset as u64 + dimension * u64::from(access.size);
    access.offset = access.offset.wrapping_add(field);
    builder.code.emit(Op::Store(access), &[], &[map, value]);
    Ok(())
}

/// `tensormap.cp_fenceproxy`, in which each lane of a warp copies a word of a map.
fn publish_map(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.arity(3)?;
    check_map_size(builder, 2)?;
    builder.modifiers.memory_scope();
    builder.modifiers.hints(&[
        "global",
        "shared::cta",
        "tensormap::generic",
        "release",
        "sync",
        "aligned",
    ]);
    let to = address(builder, 0, Space::Global)?;
    let from = address(builder, 1, Space::Shared)?;
    let code = &mut builder.code;
    let lane = code.value(Op::Special(Special::Lane), U32, &[]);
    let word_bytes = code.constant(U32, 4);
    let to = code.compute(Alu::MultiplyWideAdd(U32), U64, &[lane, word_bytes, to]);
    let from = code.compute(Alu::MultiplyAdd(U32), U32, &[lane, word_bytes, from]);
    code.sync_warp();
    let word = code.value(Op::Load(Access::plain(Space::Shared, B32)), B32, &[from]);
    code.emit(
        Op::Store(Access::plain(Space::Global, B32)),
        &[],
        &[to, word],
    );
    code.sync_warp();
    code.emit(Op::BulkOrder(BulkOrder::ReleaseMaps), &[], &[]);
    Ok(())
}

fn check_map_size(builder: &mut Builder<'_, '_>, index: usize) -> Result<()> {
    if builder.immediate(index)? == TensorMap::BYTES as u64 {
        return Ok(());
    }
    Err(builder.error("a tensor map has 128 bytes"))
}
