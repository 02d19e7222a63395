//! Clusters: their special registers, their barrier, and the addresses of one another's memory.
//!
//! [`ir::cluster`](crate::ir::cluster) describes those addresses.

use super::builder::Builder;
use super::emitter::Emitter;
use crate::error::Result;
use crate::ir::cluster::{TAG_BITS, TAG_SHIFT};
use crate::ir::{Alu, ClusterBarrier, Op, Reg, Relation, Special};
use crate::syntax::{Module, Statement};
use crate::types::Space;
use crate::types::Type::{self, *};

/// Whether any instruction of a module can name another block's shared memory.
pub(super) fn needs_tags(module: &Module<'_>) -> bool {
    has_instruction(module, |name| {
        name.starts_with("mapa") || name.starts_with("cp.") && name.contains("multicast")
    })
}

pub(super) fn names_scope(module: &Module<'_>) -> bool {
    has_instruction(module, |name| name.contains(".cluster"))
}

/// Whether a Hopper module has an instruction whose opcode and modifiers pass a test.
fn has_instruction(module: &Module<'_>, test: fn(&str) -> bool) -> bool {
    fn any_in(statements: &[Statement<'_>], test: fn(&str) -> bool) -> bool {
        statements.iter().any(|statement| match statement {
            Statement::Scope(inner) => any_in(inner, test),
            Statement::Instruction(instruction) => test(instruction.name),
            _ => false,
        })
    }
    let mut bodies = module.functions.iter().flat_map(|function| &function.body);
    module.target.sm >= 90 && bodies.any(|body| any_in(body, test))
}

/// Reads the special register with this name, less its `%`, if it is one that describes clusters.
pub(super) fn special(code: &mut Emitter, name: &str) -> Option<Reg> {
    let mut read = |special| code.value(Op::Special(special), U32, &[]);
    let Some((vector, axis)) = name.split_once('.') else {
        return match name {
            "cluster_ctarank" => Some(read(Special::ClusterRank)),
            "cluster_nctarank" => Some(read(Special::ClusterBlocks)),
            "is_explicit_cluster" => Some(read(Special::IsExplicitCluster)),
            _ => None,
        };
    };
    let axis = ["x", "y", "z"].iter().position(|&name| name == axis)? as u8;
    let (alu, blocks) = match vector {
        "cluster_nctaid" => return Some(read(Special::ClusterSize(axis))),
        "cluster_ctaid" => (Alu::Remainder(U32), Special::Block(axis)),
        "clusterid" => (Alu::Divide(U32), Special::Block(axis)),
        "nclusterid" => (Alu::Divide(U32), Special::GridSize(axis)),
        _ => return None,
    };
    let sources = [read(blocks), read(Special::ClusterSize(axis))];
    Some(code.compute(alu, U32, &sources))
}

/// What a thread gets when it takes the address of a variable in `space`.
pub(super) fn own_address(builder: &mut Builder<'_, '_>, address: Reg, space: Space) -> Reg {
    if space != Space::Shared || !builder.globals.has_tags {
        return address;
    }
    let code = &mut builder.code;
    let rank = code.value(Op::Special(Special::ClusterRank), U32, &[]);
    map(code, address, rank)
}

/// The same place as a shared or generic `address`, in the block with this rank.
pub(super) fn map(code: &mut Emitter, address: Reg, rank: Reg) -> Reg {
    let is_wide = code.slot(address).wide;
    let ty = if is_wide { U64 } else { U32 };
    // A rank that is far too high must not wrap around to a valid one.
    let highest = code.constant(U32, (TAG_BITS >> TAG_SHIFT) - 1);
    let rank = code.compute(Alu::Min(U32), U32, &[rank, highest]);
    let shift = code.constant(U32, TAG_SHIFT.into());
    // The only block of a cluster has no tag, so the tag is `rank + min(rank + blocks - 1, 1)`.
    let blocks = code.value(Op::Special(Special::ClusterBlocks), U32, &[]);
    let others = code.add_constant(blocks, U32, u64::MAX);
    let sum = code.compute(Alu::Add(U32), U32, &[rank, others]);
    let one = code.constant(U32, 1);
    let step = code.compute(Alu::Min(U32), U32, &[sum, one]);
    let tag = code.compute(Alu::Add(U32), U32, &[rank, step]);
    let tag = code.compute(Alu::ShiftLeft(U32), U32, &[tag, shift]);
    let tag = code.resize(tag, is_wide, false);
    let place_bits = code.constant(ty, !TAG_BITS);
    let place = code.compute(Alu::And(ty), ty, &[address, place_bits]);
    code.compute(Alu::Add(ty), ty, &[place, tag])
}

/// The type of the address that `mapa` or `getctarank` takes.
fn address_type(builder: &mut Builder<'_, '_>) -> Result<Type> {
    builder.modifiers.hints(&["shared::cluster"]);
    builder.modifiers.type_among(&[U32, U64])
}

pub(super) fn mapa(builder: &mut Builder<'_, '_>) -> Result<()> {
    let ty = address_type(builder)?;
    let sources = builder.sources(&[ty, U32])?;
    let mapped = map(&mut builder.code, sources[0], sources[1]);
    builder.set_result(ty, mapped)
}

pub(super) fn getctarank(builder: &mut Builder<'_, '_>) -> Result<()> {
    let ty = address_type(builder)?;
    let address = builder.sources(&[ty])?[0];
    let code = &mut builder.code;
    let own = code.value(Op::Special(Special::ClusterRank), U32, &[]);
    if !builder.globals.has_tags {
        return builder.set_result(U32, own);
    }
    let address = code.resize(address, false, false);
    let tag = code.field(address, U32, TAG_SHIFT);
    let zero = code.constant(U32, 0);
    let is_own = code.compute(Alu::Compare(Relation::Equal, U32), Pred, &[tag, zero]);
    let rank = code.add_constant(tag, U32, u64::MAX);
    builder.finish(Alu::Select(U32), U32, &[own, rank, is_own])
}

/// `isspacep.shared::cluster`, which holds for the shared memory of any block.
pub(super) fn is_cluster_shared(builder: &mut Builder<'_, '_>) -> Result<()> {
    let address = builder.sources(&[U64])?;
    let code = &mut builder.code;
    let window = code.compute(Alu::ShiftAndTruncate(32), U32, &address);
    let shared = code.constant(U32, Space::Shared.window() >> 32);
    builder.finish(Alu::Compare(Relation::Equal, U32), Pred, &[window, shared])
}

/// `barrier.cluster`.
pub(super) fn barrier(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.arity(0)?;
    builder.modifiers.hints(&["aligned"]);
    let half = if builder
        .modifiers
        .required(&[("wait", true), ("arrive", false)])?
    {
        builder.modifiers.hints(&["acquire"]);
        ClusterBarrier::Wait
    } else {
        let orders = [("release", true), ("relaxed", false)];
        let releases = builder.modifiers.choice(&orders).unwrap_or(true);
        ClusterBarrier::Arrive { releases }
    };
    builder.code.emit(Op::ClusterBarrier(half), &[], &[]);
    Ok(())
}
