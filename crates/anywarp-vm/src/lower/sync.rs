//! Barriers, fences and operations across a warp.

use super::builder::Builder;
use super::operands::Fit;
use super::{bulk, cluster};
use crate::error::Result;
use crate::ir::{
    Barrier, BarrierKind, Collective, GridDependency, Op, Reduction, Regs, Scope, Shuffle, Special,
};
use crate::types::Type::{self, *};

pub(super) fn barrier(builder: &mut Builder<'_, '_>, is_bar: bool) -> Result<()> {
    if builder.modifiers.flag("warp") {
        builder.modifiers.required(&[("sync", ())])?;
        builder.arity(1)?;
        let mask = builder.source(0, B32)?;
        builder
            .code
            .emit(Op::Collective(Collective::Sync), &[], &[mask]);
        return Ok(());
    }
    if !is_bar && builder.modifiers.flag("cluster") {
        return cluster::barrier(builder);
    }
    builder.modifiers.hints(&["cta"]);
    let aligned = builder.modifiers.flag("aligned") || is_bar;
    let (kind, result) = if builder.modifiers.flag("red") {
        let (kind, ty) = builder.modifiers.required(&[
            ("popc", (BarrierKind::Count, U32)),
            ("and", (BarrierKind::All, Pred)),
            ("or", (BarrierKind::Any, Pred)),
        ])?;
        (kind, Some(builder.modifiers.type_among(&[ty])?))
    } else {
        (
            builder
                .modifiers
                .required(&[("sync", BarrierKind::Sync), ("arrive", BarrierKind::Arrive)])?,
            None,
        )
    };
    let first = usize::from(result.is_some());
    let has_count = kind == BarrierKind::Arrive || builder.operands.len() > 1 + 2 * first;
    builder.arity(1 + 2 * first + usize::from(has_count))?;
    if kind == BarrierKind::Arrive {
        builder.code.converge();
    }
    let mut sources = Regs::from_elem(builder.source(first, U32)?, 1);
    sources.push(if has_count {
        builder.source(first + 1, U32)?
    } else {
        builder.code.constant(U32, 0)
    });
    let mut destinations = Default::default();
    if let Some(ty) = result {
        sources.push(builder.source(builder.operands.len() - 1, Pred)?);
        destinations = builder.vector_destinations(0, 1, ty)?;
    }
    builder.emit_into(
        Op::Barrier(Barrier { kind, aligned }),
        &destinations,
        Fit::Exact,
        &sources,
    )
}

pub(super) fn fence(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.modifiers.hints(&[
        "sync_restrict::shared::cta",
        "sync_restrict::shared::cluster",
    ]);
    if builder.modifiers.flag("proxy") {
        return bulk::proxy_fence(builder);
    }
    builder.arity(0)?;
    builder
        .modifiers
        .hints(&["sc", "acq_rel", "acquire", "release", "mbarrier_init"]);
    let scope = if builder.modifiers.flag("gl") {
        Some(Scope::Device)
    } else {
        builder.modifiers.memory_scope()
    };
    let scope = scope.ok_or_else(|| builder.error("needs a scope"))?;
    builder.code.emit(Op::Fence(scope), &[], &[]);
    Ok(())
}

pub(super) fn grid_dependency(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.arity(0)?;
    let step = builder.modifiers.required(&[
        ("wait", GridDependency::Wait),
        ("launch_dependents", GridDependency::LaunchDependents),
    ])?;
    builder.code.emit(Op::GridDependency(step), &[], &[]);
    Ok(())
}

pub(super) fn nanosleep(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.arity(1)?;
    let ty = builder.modifiers.type_among(&[U32])?;
    builder.source(0, ty)?;
    builder.code.emit(Op::Sleep, &[], &[]);
    Ok(())
}

pub(super) fn activemask(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.arity(1)?;
    let ty = builder.modifiers.type_among(&[B32])?;
    let mask = builder
        .code
        .value(Op::Special(Special::ActiveMask), ty, &[]);
    builder.set_result(ty, mask)
}

/// Lowers `op d[|p], operands..., mask`. Without `.sync`, as before Volta, there is no mask and
/// the active lanes take part.
fn collective(
    builder: &mut Builder<'_, '_>,
    operation: Collective,
    result: Type,
    types: &[Type],
) -> Result<()> {
    let mut sources;
    if builder.modifiers.flag("sync") {
        sources = builder.sources(&[types, &[B32]].concat())?;
    } else {
        sources = builder.sources(types)?;
        sources.push(
            builder
                .code
                .value(Op::Special(Special::ActiveMask), B32, &[]),
        );
    }
    sources.rotate_right(1);
    let destinations = builder.paired_destinations(result)?;
    builder.emit_into(
        Op::Collective(operation),
        &destinations,
        Fit::Exact,
        &sources,
    )
}

pub(super) fn shuffle(builder: &mut Builder<'_, '_>) -> Result<()> {
    let mode = builder.modifiers.required(&[
        ("up", Shuffle::Up),
        ("down", Shuffle::Down),
        ("bfly", Shuffle::Butterfly),
        ("idx", Shuffle::Index),
    ])?;
    let ty = builder.modifiers.type_among(&[B32])?;
    collective(builder, Collective::Shuffle(mode), ty, &[ty; 3])
}

pub(super) fn vote(builder: &mut Builder<'_, '_>) -> Result<()> {
    let operation = builder.modifiers.required(&[
        ("all", Collective::All),
        ("any", Collective::Any),
        ("uni", Collective::Uniform),
        ("ballot", Collective::Ballot),
    ])?;
    let ty = builder
        .modifiers
        .type_among(if operation == Collective::Ballot {
            &[B32]
        } else {
            &[Pred]
        })?;
    collective(builder, operation, ty, &[Pred])
}

pub(super) fn match_lanes(builder: &mut Builder<'_, '_>) -> Result<()> {
    let operation = builder
        .modifiers
        .required(&[("any", Collective::MatchAny), ("all", Collective::MatchAll)])?;
    let ty = builder.modifiers.type_among(&[B32, B64])?;
    collective(builder, operation, B32, &[ty])
}

pub(super) fn redux(builder: &mut Builder<'_, '_>) -> Result<()> {
    let ty = builder.modifiers.type_among(&[U32, S32, B32])?;
    let signed = ty.is_signed();
    let reduction = builder.modifiers.required(&[
        ("add", Reduction::Add),
        ("min", Reduction::Min { signed }),
        ("max", Reduction::Max { signed }),
        ("and", Reduction::And),
        ("or", Reduction::Or),
        ("xor", Reduction::Xor),
    ])?;
    collective(builder, Collective::Reduce(reduction), ty, &[ty])
}

pub(super) fn elect(builder: &mut Builder<'_, '_>) -> Result<()> {
    collective(builder, Collective::Elect, U32, &[])
}
