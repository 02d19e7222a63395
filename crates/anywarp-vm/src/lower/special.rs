//! The names of special registers.

use super::builder::Builder;
use super::cluster;
use crate::ir::{Alu, Op, RESERVED_SHARED, Reg, Special};
use crate::types::Type;

/// Reads the special register with this name, if there is one.
pub(super) fn read(builder: &mut Builder<'_, '_>, name: &str, ty: Type) -> Option<Reg> {
    let name = name
        .strip_prefix('%')
        .filter(|_| ty != Type::Pred || name == "%is_explicit_cluster")?;
    if let Some(special) = varying(name) {
        let has_64_bits = matches!(special, Special::Time(_) | Special::GridId);
        let value = builder.code.value(
            Op::Special(special),
            if has_64_bits { ty } else { Type::U32 },
            &[],
        );
        return Some(builder.code.resize(value, ty.is_wide(), false));
    }
    if let Some(value) = cluster::special(&mut builder.code, name) {
        return Some(builder.code.resize(value, ty.is_wide(), false));
    }
    if let Some(relation) = name.strip_prefix("lanemask_") {
        return lane_mask(builder, relation)
            .map(|mask| builder.code.resize(mask, ty.is_wide(), false));
    }
    if let Some(part) = name.strip_prefix("reserved_smem_offset_") {
        let address = match part {
            "begin" | "0" => RESERVED_SHARED.start,
            "1" => RESERVED_SHARED.start + 256,
            "end" | "cap" => RESERVED_SHARED.end,
            _ => return None,
        };
        builder.summary.shared.insert(0);
        return Some(builder.code.constant(ty, address.into()));
    }
    fixed(name).map(|value| builder.code.constant(ty, value))
}

fn lane_mask(builder: &mut Builder<'_, '_>, relation: &str) -> Option<Reg> {
    // The bits of this pattern, moved up to the lane and perhaps inverted.
    let (pattern, inverted) = match relation {
        "eq" => (1, false),
        "ge" => (!0, false),
        "gt" => (!1, false),
        "lt" => (!0, true),
        "le" => (!1, true),
        _ => return None,
    };
    let lane = builder
        .code
        .value(Op::Special(Special::Lane), Type::U32, &[]);
    Some(
        builder
            .code
            .compute(Alu::LaneMask(pattern, inverted), Type::U32, &[lane]),
    )
}

fn varying(name: &str) -> Option<Special> {
    if let Some((vector, axis)) = name.split_once('.') {
        let axis = ["x", "y", "z"].iter().position(|&name| name == axis)? as u8;
        return match vector {
            "tid" => Some(Special::Thread(axis)),
            "ntid" => Some(Special::BlockSize(axis)),
            "ctaid" => Some(Special::Block(axis)),
            "nctaid" => Some(Special::GridSize(axis)),
            _ => None,
        };
    }
    Some(match name {
        "laneid" => Special::Lane,
        "warpid" => Special::Warp,
        "smid" => Special::Multiprocessor,
        "nsmid" => Special::Multiprocessors,
        "gridid" => Special::GridId,
        "clock" | "clock64" | "globaltimer" | "globaltimer_lo" => Special::Time(0),
        "clock_hi" | "globaltimer_hi" => Special::Time(32),
        "dynamic_smem_size" => Special::DynamicShared,
        "total_smem_size" | "aggr_smem_size" => Special::TotalShared,
        // Where cooperative groups look for the driver's workspace.
        "envreg1" => Special::Workspace(32),
        "envreg2" => Special::Workspace(0),
        _ => return None,
    })
}

fn fixed(name: &str) -> Option<u64> {
    let numbered = |prefix, count| {
        let number = name
            .strip_prefix(prefix)
            .and_then(|rest| rest.trim_end_matches("_64").parse::<u8>().ok());
        number.is_some_and(|number| number < count)
    };
    match name {
        "nwarpid" => Some(64),
        "current_graph_exec" => Some(0),
        _ => (numbered("envreg", 32) || numbered("pm", 8)).then_some(0),
    }
}
