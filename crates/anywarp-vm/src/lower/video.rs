//! Video instructions: integer operations on selected bytes and half-words.
//!
//! Selectors are suffixes of register names, as in `vadd.u32.u32.u32 d, a.b0, b.h1`.

use super::builder::Builder;
use super::compare::ORDERED;
use super::operands::{Fit, Part};
use crate::error::Result;
use crate::ir::{Alu, Field, Reg, Video, VideoForm, VideoOperation};
use crate::syntax::Operand;
use crate::types::Type::*;

const SECONDARY: [(&str, VideoOperation); 3] = [
    ("add", VideoOperation::Add),
    ("min", VideoOperation::Min),
    ("max", VideoOperation::Max),
];

/// The digits of a selector such as `b3210` or `h1`, lowest first, with the width that they count in.
struct Selector {
    bits: u32,
    digits: Vec<u32>,
}

/// The selector and the sign of each operand.
#[derive(Default)]
struct Suffixes {
    selectors: Vec<Option<Selector>>,
    negated: Vec<bool>,
}

/// `vset`, `vset2` or `vset4`.
pub(super) fn video_compare(builder: &mut Builder<'_, '_>, parts: u32) -> Result<()> {
    let outcomes = builder.modifiers.required(&ORDERED)?;
    video(builder, VideoOperation::Compare(outcomes), parts)
}

/// `vshl` or `vshr`.
pub(super) fn video_shift(builder: &mut Builder<'_, '_>, is_left: bool) -> Result<()> {
    let wrap = builder
        .modifiers
        .required(&[("clamp", false), ("wrap", true)])?;
    let operation = if is_left {
        VideoOperation::ShiftLeft { wrap }
    } else {
        VideoOperation::ShiftRight { wrap }
    };
    video(builder, operation, 1)
}

/// An instruction that does `parts` operations at once: 1, 2 or 4.
pub(super) fn video(
    builder: &mut Builder<'_, '_>,
    operation: VideoOperation,
    parts: u32,
) -> Result<()> {
    let is_comparison = matches!(operation, VideoOperation::Compare(_));
    let multiplies = operation == VideoOperation::Multiply;
    let mut signed = [false; 3];
    for signed in &mut signed[usize::from(is_comparison)..] {
        *signed = builder.modifiers.type_among(&[U32, S32])? == S32;
    }
    let count = if parts > 1 || multiplies {
        4
    } else {
        builder.operands.len().clamp(3, 4)
    };
    builder.arity(count)?;
    let saturate = builder.modifiers.flag("sat");
    let mut suffixes = Suffixes::default();
    let operands: Vec<_> = builder
        .operands
        .iter()
        .map(|operand| suffixes.split(operand))
        .collect();
    let sources: Vec<Reg> = operands[1..]
        .iter()
        .map(|operand| builder.read(operand, U32))
        .collect::<Result<_>>()?;
    let form = match parts {
        _ if multiplies => suffixes.multiply_add(
            builder.modifiers.flag("po"),
            builder
                .modifiers
                .choice(&[("shr7", 7), ("shr15", 15)])
                .unwrap_or(0),
        ),
        _ if suffixes.negated.contains(&true) => None,
        1 => suffixes.scalar(builder.modifiers.choice(&SECONDARY)),
        _ => suffixes.packed(parts, builder.modifiers.flag("add")),
    };
    let form =
        form.ok_or_else(|| builder.error("an operand's selector or sign is not valid here"))?;
    let video = Video {
        operation,
        signed,
        saturate,
        form,
    };
    let result = builder
        .code
        .compute(Alu::Video(Box::new(video)), U32, &sources);
    builder.write(&Part::Operand(operands[0].clone()), U32, Fit::Exact, result)
}

impl Suffixes {
    /// Notes an operand's sign and selector, and returns it without them.
    fn split<'a>(&mut self, operand: &Operand<'a>) -> Operand<'a> {
        self.negated.push(matches!(operand, Operand::Negated(_)));
        let (Operand::Name(name, 0) | Operand::Negated(name)) = *operand else {
            self.selectors.push(None);
            return operand.clone();
        };
        let split = name.rsplit_once('.').and_then(|(register, suffix)| {
            let bits = if suffix.starts_with('b') { 8 } else { 16 };
            let digits = suffix
                .strip_prefix(['b', 'h'])?
                .chars()
                .rev()
                .map(|digit| digit.to_digit(64 / bits));
            Some((
                register,
                Selector {
                    bits,
                    digits: digits.collect::<Option<_>>()?,
                },
            ))
        });
        let (name, selector) =
            split.map_or((name, None), |(name, selector)| (name, Some(selector)));
        self.selectors.push(selector);
        Operand::Name(name, 0)
    }

    fn field(&self, operand: usize) -> Option<Field> {
        match &self.selectors[operand] {
            None => Some(Field::nth(0, 32)),
            Some(Selector { bits, digits }) => match digits[..] {
                [index] if index < 32 / bits => Some(Field::nth(index, *bits)),
                _ => None,
            },
        }
    }

    fn scalar(&self, secondary: Option<VideoOperation>) -> Option<VideoForm> {
        Some(VideoForm::Scalar {
            to: self.field(0)?,
            sources: [self.field(1)?, self.field(2)?],
            secondary,
        })
    }

    fn multiply_add(&self, plus_one: bool, shift: u32) -> Option<VideoForm> {
        Some(VideoForm::MultiplyAdd {
            sources: [self.field(1)?, self.field(2)?],
            negates_product: self.negated[1] != self.negated[2],
            negates_addend: self.negated[3],
            plus_one,
            shift,
        })
    }

    fn packed(&self, parts: u32, accumulates: bool) -> Option<VideoForm> {
        let bits = 32 / parts;
        let digits = |operand: usize, first: u32| match &self.selectors[operand] {
            None => Some(Vec::from_iter(first..first + parts)),
            Some(selector) => (selector.bits == bits).then(|| selector.digits.clone()),
        };
        let written = digits(0, 0)?;
        let sources = [digits(1, 0)?, digits(2, parts)?];
        let is_valid = written.iter().all(|&index| index < parts)
            && sources
                .iter()
                .all(|indices| indices.len() == parts as usize);
        is_valid.then_some(VideoForm::Packed {
            bits,
            written,
            sources,
            accumulates,
        })
    }
}
