//! Video instructions: integer operations on selected bytes and half-words.
//!
//! Selectors are suffixes of register names, as in `vadd.u32.u32.u32 d, a.b0, b.h1`.

use super::builder::Builder;
use super::operands::{Fit, Part};
use crate::error::Result;
use crate::exec::{Compute, per_lane};
use crate::ir::Reg;
use crate::syntax::Operand;
use crate::types::Type::*;

type Operation = fn(i128, i128) -> i128;

const COMPARISONS: [(&str, Operation); 6] = [
    ("eq", |a, b| (a == b).into()),
    ("ne", |a, b| (a != b).into()),
    ("lt", |a, b| (a < b).into()),
    ("le", |a, b| (a <= b).into()),
    ("gt", |a, b| (a > b).into()),
    ("ge", |a, b| (a >= b).into()),
];
const SECONDARY: [(&str, Operation); 3] = [
    ("add", |a, b| a + b),
    ("min", i128::min),
    ("max", i128::max),
];

/// Some bits of a register.
#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    bits: u32,
}

impl Field {
    fn nth(index: u32, bits: u32) -> Self {
        Self {
            shift: index * bits,
            bits,
        }
    }

    fn get(self, word: u64, signed: bool) -> i128 {
        let top = word >> self.shift << (64 - self.bits);
        (if signed { S64 } else { U64 }).integer(top) >> (64 - self.bits)
    }

    fn put(self, word: u64, value: i128) -> u64 {
        let mask = ((1 << self.bits) - 1) << self.shift;
        word & !mask | (value as u64) << self.shift & mask
    }

    fn saturate(self, value: i128, signed: bool) -> i128 {
        let least = if signed { -1 << (self.bits - 1) } else { 0 };
        value.clamp(least, least + (1 << self.bits) - 1)
    }
}

/// The digits of a selector such as `b3210` or `h1`, lowest first, with the width that they count in.
struct Selector {
    bits: u32,
    digits: Vec<u32>,
}

/// What all video instructions share.
struct Video {
    /// Whether the result and the two sources are signed.
    signed: [bool; 3],
    saturate: bool,
    selectors: Vec<Option<Selector>>,
    negated: Vec<bool>,
}

impl<'a> Builder<'_, 'a> {
    /// Lowers `opcode` if it is a video instruction.
    pub(super) fn video(&mut self, opcode: &str) -> Option<Result<()>> {
        let name = opcode.strip_prefix('v')?;
        let (name, lanes) = match name.split_at_checked(name.len().checked_sub(1)?)? {
            (name, "2") => (name, 2),
            (name, "4") => (name, 4),
            _ => (name, 1),
        };
        let operation: Result<Operation> = match (name, lanes) {
            ("add", _) => Ok(|a, b| a + b),
            ("sub", _) => Ok(|a, b| a - b),
            ("absdiff", _) => Ok(|a, b| (a - b).abs()),
            ("min", _) => Ok(i128::min),
            ("max", _) => Ok(i128::max),
            ("set", _) => self.required(&COMPARISONS),
            ("avrg", 2..) => Ok(|a, b| (a + b + i128::from(a + b >= 0)) >> 1),
            ("mad", 1) => Ok(|a, b| a * b),
            // The hardware's intermediate result has 34 bits.
            ("shl", 1) => self.required::<Operation>(&[
                ("clamp", |a, b| a << b.clamp(0, 32) << 94 >> 94),
                ("wrap", |a, b| a << (b & 31) << 94 >> 94),
            ]),
            ("shr", 1) => self.required::<Operation>(&[
                ("clamp", |a, b| a >> b.clamp(0, 32)),
                ("wrap", |a, b| a >> (b & 31)),
            ]),
            _ => return None,
        };
        Some(operation.and_then(|operation| self.lower_video(name, operation, lanes)))
    }

    fn lower_video(&mut self, name: &str, operation: Operation, lanes: u32) -> Result<()> {
        let mut signed = [false; 3];
        for signed in &mut signed[usize::from(name == "set")..] {
            *signed = self.type_among(&[U32, S32])? == S32;
        }
        let count = if lanes > 1 || name == "mad" {
            4
        } else {
            self.operands.len().clamp(3, 4)
        };
        self.arity(count)?;
        let mut video = Video {
            signed,
            saturate: self.flag("sat"),
            selectors: Vec::new(),
            negated: Vec::new(),
        };
        let operands: Vec<_> = self
            .operands
            .iter()
            .map(|operand| video.split(operand))
            .collect();
        let sources: Vec<Reg> = operands[1..]
            .iter()
            .map(|operand| self.read(operand, U32))
            .collect::<Result<_>>()?;
        let compute = match (name, lanes) {
            ("mad", _) => video.multiply_add(
                self.flag("po"),
                self.choice(&[("shr7", 7), ("shr15", 15)]).unwrap_or(0),
            ),
            _ if video.negated.contains(&true) => None,
            (_, 1) => video.scalar(operation, self.choice(&SECONDARY)),
            _ => video.packed(operation, lanes, self.flag("add")),
        };
        let compute =
            compute.ok_or_else(|| self.error("an operand's selector or sign is not valid here"))?;
        let result = self.compute(compute, U32, &sources);
        self.write(&Part::Operand(operands[0].clone()), U32, Fit::Exact, result)
    }
}

impl Video {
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

    fn scalar(&self, operation: Operation, secondary: Option<Operation>) -> Option<Compute> {
        let [to, left, right] = [self.field(0)?, self.field(1)?, self.field(2)?];
        let (signed, saturate) = (self.signed, self.saturate);
        Some(per_lane(move |[a, b, c, _]| {
            let result = operation(left.get(a, signed[1]), right.get(b, signed[2]));
            let result = if saturate {
                to.saturate(result, signed[0])
            } else {
                result
            };
            match secondary {
                Some(secondary) => secondary(result, Field::nth(0, 32).get(c, signed[0])) as u64,
                None => to.put(c, result),
            }
        }))
    }

    fn multiply_add(&self, plus_one: bool, shift: u32) -> Option<Compute> {
        let [left, right] = [self.field(1)?, self.field(2)?];
        let (signed, saturate) = (self.signed, self.saturate);
        let (negates_product, negates_addend) =
            (self.negated[1] != self.negated[2], self.negated[3]);
        let (is_signed, word) = (
            signed[1] || signed[2] || negates_product || negates_addend,
            Field::nth(0, 32),
        );
        let with_sign = |value: i128, negate: bool| if negate { -value } else { value };
        Some(per_lane(move |[a, b, c, _]| {
            let product = with_sign(
                left.get(a, signed[1]) * right.get(b, signed[2]),
                negates_product,
            );
            let total = (product
                + with_sign(word.get(c, is_signed), negates_addend)
                + i128::from(plus_one))
                >> shift;
            (if saturate {
                word.saturate(total, is_signed)
            } else {
                total
            }) as u64
        }))
    }

    /// Two or four operations at once, on fields chosen from both sources together.
    fn packed(&self, operation: Operation, lanes: u32, accumulates: bool) -> Option<Compute> {
        let bits = 32 / lanes;
        let (signed, saturate) = (self.signed, self.saturate);
        let digits = |operand: usize, first: u32| match &self.selectors[operand] {
            None => Some((first..first + lanes).collect()),
            Some(selector) => (selector.bits == bits).then(|| selector.digits.clone()),
        };
        let (written, left, right): (Vec<_>, Vec<_>, Vec<_>) =
            (digits(0, 0)?, digits(1, 0)?, digits(2, lanes)?);
        let is_valid = written.iter().all(|&lane| lane < lanes)
            && [left.len(), right.len()] == [lanes as usize; 2];
        is_valid.then(|| {
            per_lane(move |[a, b, c, _]| {
                written.iter().fold(c, |word, &lane| {
                    let pick = |digits: &[u32], signed| {
                        Field::nth(digits[lane as usize], bits).get(b << 32 | a, signed)
                    };
                    let (result, to) = (
                        operation(pick(&left, signed[1]), pick(&right, signed[2])),
                        Field::nth(lane, bits),
                    );
                    let result = if saturate {
                        to.saturate(result, signed[0])
                    } else {
                        result
                    };
                    if accumulates {
                        word.wrapping_add(result as u64)
                    } else {
                        to.put(word, result)
                    }
                })
            })
        })
    }
}
