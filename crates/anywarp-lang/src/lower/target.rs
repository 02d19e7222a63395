//! The library's intrinsics that depend on the target.

use anywarp_ptx_syntax::{FeatureSet, Target};

use super::LowerResult;
use super::context::Lowerer;
use super::value::Value;
use crate::ir::{Opcode, Operand};
use crate::ty::Type;

/// The architectures that PTX has a target for, from the oldest that kernels are compiled for.
const ARCHITECTURES: [u32; 14] = [70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 110, 120, 121];
/// The first with instructions that later ones lack.
const FIRST_SPECIFIC: u32 = 90;

pub(super) fn lower_target_intrinsic(
    lowerer: &mut Lowerer,
    name: &str,
    generics: &[Type],
) -> LowerResult {
    match (name, generics) {
        ("sm_at_least", &[Type::Const(sm)]) => ask(lowerer, sm, FeatureSet::Baseline),
        ("sm_is", &[Type::Const(sm)]) => ask(lowerer, sm, FeatureSet::ArchitectureSpecific),
        ("dependency_wait", []) => {
            let builder = &mut lowerer.emitter.builder;
            builder.emit(Opcode::DependencyWait, &[], &[]);
            Ok(Value::unit())
        }
        _ => Err(lowerer.ill_typed()),
    }
}

fn ask(lowerer: &mut Lowerer, sm: u64, features: FeatureSet) -> LowerResult {
    let is_valid = |&sm: &u32| features == FeatureSet::Baseline || sm >= FIRST_SPECIFIC;
    let valid = ARCHITECTURES.into_iter().filter(is_valid);
    let Some(sm) = valid.clone().find(|&known| u64::from(known) == sm) else {
        let valid: Vec<_> = valid.map(|sm| sm.to_string()).collect();
        let valid = valid.join(", ");
        return Err(lowerer.unsupported(format!("write one of these architectures: {valid}")));
    };
    let builder = &mut lowerer.emitter.builder;
    Ok(Operand::bool(builder.target_has(Target { sm, features })).into())
}
