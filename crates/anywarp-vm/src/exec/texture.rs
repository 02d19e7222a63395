//! Runs the steps of texture and surface instructions, one lane at a time.

use super::block::{Block, ExecResult};
use crate::ReportKind;
use crate::ir::{Reg, TextureOp};
use crate::texture::{Position, Tap, Texture};

/// The most sources that a step has after its handle.
const OPERANDS: usize = 11;

pub(super) fn execute(
    block: &mut Block<'_>,
    step: TextureOp,
    dst: &[Reg],
    src: &[Reg],
) -> ExecResult {
    let mut results = vec![[0; 4]; block.registers.active.last() + 1];
    for (handle, lanes) in block.registers.partition(src[0]) {
        let Some(texture) = block.grid.instance.memory().texture(handle) else {
            let message = format!(
                "{handle:#x} is no texture or surface object of this context: \
                 it was destroyed, or never created"
            );
            return Err(block.fault(ReportKind::IllegalInstruction, lanes.first(), message));
        };
        for lane in lanes.lanes() {
            let operands = src[1..].iter().map(|&reg| block.registers.lane(reg, lane));
            results[lane] = evaluate(&texture, step, operands)
                .map_err(|(kind, message)| block.fault(kind, lane, message))?;
        }
    }
    for (index, &reg) in dst.iter().enumerate() {
        block
            .registers
            .set_each(reg, |_, lane| results[lane][index]);
    }
    Ok(())
}

/// One lane's results, from its sources after the handle.
#[inline]
pub(crate) fn evaluate(
    texture: &Texture,
    step: TextureOp,
    sources: impl Iterator<Item = u64>,
) -> Result<[u64; 4], (ReportKind, String)> {
    let mut operands = [0; OPERANDS];
    for (operand, source) in operands.iter_mut().zip(sources) {
        *operand = source;
    }
    let word = |index: usize| operands[index] as u32;
    let three = |first: usize| [first, first + 1, first + 2].map(word);
    let four = |first: usize| [first, first + 1, first + 2, first + 3];
    let floats = |first| three(first).map(f32::from_bits);
    let size_class =
        |address: Option<u64>| address.map_or(0, |_| texture.format.bytes().ilog2() + 1);
    let misuse = |message: &str| Err((ReportKind::IllegalInstruction, message.to_owned()));
    Ok(match (step, &texture.sampler) {
        (TextureOp::Tap(lookup), Some(sampler)) => {
            let position = Position {
                layer: word(1),
                coordinates: three(2),
                offsets: three(5).map(u32::cast_signed),
                level: f32::from_bits(word(8)),
            };
            let Tap { address, weight } = texture.tap(sampler, lookup, &position, word(0));
            let has_next = word(0) + 1 < texture.tap_count(sampler, lookup);
            [
                address.unwrap_or(0),
                size_class(address).into(),
                weight.to_bits().into(),
                has_next.into(),
            ]
        }
        (TextureOp::Blend(lookup), Some(sampler)) => {
            let texel = (word(1) != 0).then(|| bytemuck::cast(four(3).map(word)));
            let channels = texture.channels(sampler, lookup, texel);
            let weight = f32::from_bits(word(2));
            let sums = four(7).map(|index| operands[index]);
            texture.blend(sampler, lookup, word(0), weight, channels, sums)
        }
        (TextureOp::Tap(_) | TextureOp::Blend(_), None) => {
            return misuse("a texture instruction was given a surface object");
        }
        (TextureOp::LevelOfDetail, _) => {
            let level = texture.level_of_detail(floats(0), [floats(3), floats(6)]);
            [level.to_bits().into(), 0, 0, 0]
        }
        (TextureOp::Surface(access), None) => {
            let coordinates = three(1).map(u32::cast_signed);
            let address = texture.surface_address(access, word(0), coordinates)?;
            [address.unwrap_or(0), size_class(address).into(), 0, 0]
        }
        (TextureOp::Surface(_), Some(_)) => {
            return misuse("a surface instruction was given a texture object");
        }
        (TextureOp::Encode, _) => {
            let words: [u32; 4] = bytemuck::cast(texture.format.encode(four(0).map(word)));
            words.map(u64::from)
        }
        (TextureOp::Query(query), _) => [texture.query(query, word(0)).into(), 0, 0, 0],
    })
}
