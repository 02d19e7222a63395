//! The intrinsics behind the library's Hopper builtins.

use super::LowerResult;
use super::context::Lowerer;
use super::emitter::Emitter;
use super::place::in_memory;
use super::value::{Memory, Place, Value};
use crate::ir::{self, Opcode, Operand, Product, Space, WarpgroupStep};
use crate::scalar::Arithmetic::Add;
use crate::scalar::Scalar;
use crate::ty::Type;

pub(super) fn lower_hopper_intrinsic(
    lowerer: &mut Lowerer,
    name: &str,
    generics: &[Type],
    args: &[Value],
) -> LowerResult {
    let emitter = &mut lowerer.emitter;
    Ok(match (name, generics, args) {
        ("at_offset", [ty, _], [Value::Ref(place), Value::Scalar(bytes)]) => {
            let Memory { space, address, .. } = in_memory(emitter, place)?;
            let bytes = emitter.builder.cast(*bytes, space.address_type());
            let address = emitter.builder.arithmetic(Add, address, bytes);
            Place::Memory(Memory::new(space, address, ty)).into()
        }
        ("cluster_size", [], []) => Operand::integer(Scalar::U32, lowerer.cluster_size).into(),
        ("is_remote", _, [Value::Ref(place)]) => {
            let is_remote = matches!(&**place, Place::Memory(it) if it.space == Space::Cluster);
            Operand::bool(is_remote).into()
        }
        ("with_cluster_address", _, [Value::Ref(place), Value::Scalar(address)]) => {
            Place::Memory(Memory {
                space: Space::Cluster,
                address: *address,
                ..in_memory(emitter, place)?
            })
            .into()
        }
        ("wgmma_commit", [], []) => step(emitter, WarpgroupStep::Commit, &[], &[]),
        ("wgmma_wait", &[Type::Const(pending)], []) => {
            if pending > ir::MAX_PENDING_GROUPS.into() {
                return Err(emitter.unsupported("at most 7 groups of products can stay pending"));
            }
            step(emitter, WarpgroupStep::Wait(pending as u32), &[], &[])
        }
        ("begin_products", _, [sums]) => {
            let sums = sums.operands();
            let pairs = sums.iter().filter(|it| it.ty() == Scalar::F16x2);
            let elements = sums.len() + pairs.count();
            if !(4..=128).contains(&elements) || elements % 4 != 0 {
                let message = "an accumulator has a multiple of 4 elements, from 4 to 128: half of the product's columns";
                return Err(emitter.unsupported(message));
            }
            step(emitter, WarpgroupStep::Begin, &sums, &[])
        }
        ("end_products", _, [sums]) => step(emitter, WarpgroupStep::End, &sums.operands(), &[]),
        (
            "product",
            &[Type::Scalar(a), Type::Scalar(b), Type::Scalar(sum), ..],
            [sums, a_value, Value::Scalar(b_value), transposes],
        ) => {
            let sums = sums.operands();
            let product = describe_product(emitter, [sum, a, b], sums.len(), transposes)?;
            let mut operands = a_value.operands();
            operands.push(*b_value);
            for operand in &mut operands {
                *operand = emitter.builder.in_register(*operand);
            }
            step(emitter, WarpgroupStep::Multiply(product), &sums, &operands)
        }
        _ => return Err(emitter.ill_typed()),
    })
}

/// Emits a step, and gives the accumulator after it.
fn step(emitter: &mut Emitter, step: WarpgroupStep, sums: &[Operand], others: &[Operand]) -> Value {
    let types: Vec<_> = sums.iter().map(|sum| sum.ty()).collect();
    let inputs = [sums, others].concat();
    let results = emitter
        .builder
        .emit(Opcode::Warpgroup(step), &types, &inputs);
    Vec::from_iter(results.into_iter().map(Value::from)).into()
}

fn describe_product(
    emitter: &Emitter,
    [sum, a, b]: [Scalar; 3],
    sums: usize,
    transposes: &Value,
) -> LowerResult<Product> {
    let is_valid = match sum {
        Scalar::F32 | Scalar::F16x2 if a.is_fp8() => b.is_fp8(),
        Scalar::F16x2 => [a, b] == [Scalar::F16; 2],
        Scalar::F32 => a == b && (a.is_half() || a == Scalar::F32),
        Scalar::I32 => [a, b]
            .iter()
            .all(|it| matches!(it, Scalar::I8 | Scalar::U8)),
        _ => false,
    };
    if !is_valid {
        let [sum, a, b] = [sum, a, b].map(Scalar::name);
        return Err(emitter.unsupported(format!(
            "`wgmma` cannot multiply `{a}` by `{b}` into `{sum}`; it sums two `f16`, two `bf16`, \
             two `f32` or two 8-bit floats in `f32`, two `f16` or two 8-bit floats in `f16x2`, and \
             8-bit integers in `i32`"
        )));
    }
    if sum == Scalar::I32 && sums > 12 && !sums.is_multiple_of(8) {
        let message = "an accumulator of integers has 4, 12 or a multiple of 8 elements";
        return Err(emitter.unsupported(message));
    }
    let flags: Vec<_> = transposes
        .operands()
        .iter()
        .map(|it| it.constant())
        .collect();
    let [Some(a_flag), Some(b_flag)] = flags[..] else {
        let message =
            "`k_major` or `mn_major` must be chosen by a constant; put the product in each branch";
        return Err(emitter.unsupported(message));
    };
    Ok(Product {
        types: [sum, a, b],
        transposes: [a_flag != 0, b_flag != 0],
    })
}
