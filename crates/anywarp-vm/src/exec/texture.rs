//! Runs the steps of texture and surface instructions, one lane at a time.

use super::block::{Block, ExecResult};
use super::mask::{Bits, WARP};
use crate::ReportKind;
use crate::ir::{Reg, SurfaceAccess, TextureOp, TextureQuery};
use crate::texture::{Position, Sampling, Tap, Texture};

/// The most sources that a step has after its handle.
const OPERANDS: usize = 11;

pub(super) fn execute(
    block: &mut Block<'_>,
    op: TextureOp,
    dst: &[Reg],
    src: &[Reg],
) -> ExecResult {
    let warps = block.registers.active.warp_span();
    let mut results = vec![[[0; WARP]; 4]; warps.len()];
    let mut rows = [[0; WARP]; OPERANDS];
    for (handle, lanes) in block.registers.partition(src[0]) {
        let texture = block.grid.instance.memory().texture(handle);
        let step = match &texture {
            Some(texture) => TextureStep::new(texture, op).map_err(str::to_owned),
            None => Err(format!(
                "{handle:#x} is no texture or surface object of this context: \
                 it was destroyed, or never created"
            )),
        };
        let step = step.map_err(|message| {
            block.fault(ReportKind::IllegalInstruction, lanes.first(), message)
        })?;
        for warp in lanes.warps() {
            for (row, &reg) in rows.iter_mut().zip(&src[1..]) {
                *row = block.registers.warp(reg, warp);
            }
            let results = &mut results[warp - warps.start];
            for lane in Bits(lanes.warp(warp)) {
                let values = step
                    .evaluate(|index| rows[index][lane])
                    .map_err(|(kind, message)| block.fault(kind, warp * WARP + lane, message))?;
                for (row, value) in results.iter_mut().zip(values) {
                    row[lane] = value;
                }
            }
        }
    }
    for (index, &reg) in dst.iter().enumerate() {
        let values = |warp: usize| results[warp - warps.start][index];
        block.registers.set_warps(reg, values);
    }
    Ok(())
}

/// A [`TextureOp`], and the object that it works on.
pub(crate) struct TextureStep<'t> {
    texture: &'t Texture,
    action: Action<'t>,
}

enum Action<'t> {
    Tap(Sampling<'t>),
    Blend(Sampling<'t>),
    LevelOfDetail,
    Surface(SurfaceAccess),
    Encode,
    Query(TextureQuery),
}

impl<'t> TextureStep<'t> {
    pub(crate) fn new(texture: &'t Texture, op: TextureOp) -> Result<Self, &'static str> {
        let sampling = |lookup| match &texture.sampler {
            Some(sampler) => Ok(Sampling::new(texture, sampler, lookup)),
            None => Err("a texture instruction was given a surface object"),
        };
        let action = match op {
            TextureOp::Tap(lookup) => Action::Tap(sampling(lookup)?),
            TextureOp::Blend(lookup) => Action::Blend(sampling(lookup)?),
            TextureOp::LevelOfDetail => Action::LevelOfDetail,
            TextureOp::Surface(_) if texture.sampler.is_some() => {
                return Err("a surface instruction was given a texture object");
            }
            TextureOp::Surface(access) => Action::Surface(access),
            TextureOp::Encode => Action::Encode,
            TextureOp::Query(query) => Action::Query(query),
        };
        Ok(Self { texture, action })
    }

    /// One lane's results. `operand` gives its sources, counted from the one after the handle.
    #[inline(always)]
    pub(crate) fn evaluate(
        &self,
        operand: impl Fn(usize) -> u64,
    ) -> Result<[u64; 4], (ReportKind, String)> {
        let texture = self.texture;
        let word = |index: usize| operand(index) as u32;
        let three = |first: usize| [word(first), word(first + 1), word(first + 2)];
        let four = |at: usize| [word(at), word(at + 1), word(at + 2), word(at + 3)];
        let floats = |first| three(first).map(f32::from_bits);
        let size_class =
            |address: Option<u64>| address.map_or(0, |_| texture.format.bytes().ilog2() + 1);
        Ok(match &self.action {
            Action::Tap(sampling) => {
                let position = Position {
                    layer: word(1),
                    coordinates: three(2),
                    offsets: three(5).map(u32::cast_signed),
                    level: f32::from_bits(word(8)),
                };
                let Tap { address, weight } = sampling.tap(&position, word(0));
                let has_next = word(0) + 1 < sampling.tap_count();
                [
                    address.unwrap_or(0),
                    size_class(address).into(),
                    weight.to_bits().into(),
                    has_next.into(),
                ]
            }
            Action::Blend(sampling) => {
                let texel = (word(1) != 0).then_some(four(3));
                let sums = [operand(7), operand(8), operand(9), operand(10)];
                sampling.blend(word(0), f32::from_bits(word(2)), texel, sums)
            }
            Action::LevelOfDetail => {
                let level = texture.level_of_detail(floats(0), [floats(3), floats(6)]);
                [level.to_bits().into(), 0, 0, 0]
            }
            &Action::Surface(access) => {
                let coordinates = three(1).map(u32::cast_signed);
                let address = texture.surface_address(access, word(0), coordinates)?;
                [address.unwrap_or(0), size_class(address).into(), 0, 0]
            }
            Action::Encode => texture.format.encode(four(0)).map(u64::from),
            &Action::Query(query) => [texture.query(query, word(0)).into(), 0, 0, 0],
        })
    }
}
