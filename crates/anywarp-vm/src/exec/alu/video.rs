//! Video instructions: integer operations on selected bytes and half-words.

use crate::exec::compute::{Routine, per_lane};
use crate::ir::{Field, Video, VideoForm, VideoOperation};
use crate::types::Type::{S64, U64};

pub(super) fn routine(video: Box<Video>) -> Routine {
    per_lane(move |[a, b, c, _]| evaluate(&video, a, b, c))
}

fn evaluate(video: &Video, a: u64, b: u64, c: u64) -> u64 {
    let [result_is_signed, a_is_signed, b_is_signed] = video.signed;
    let operate = |[left, right]: [Field; 2], a: u64, b: u64| {
        apply(
            video.operation,
            left.get(a, a_is_signed),
            right.get(b, b_is_signed),
        )
    };
    let fit = |value: i128, field: Field, signed: bool| {
        if video.saturate {
            field.saturate(value, signed)
        } else {
            value
        }
    };
    match video.form {
        VideoForm::Scalar {
            to,
            sources,
            secondary,
        } => {
            let result = fit(operate(sources, a, b), to, result_is_signed);
            match secondary {
                Some(secondary) => {
                    apply(secondary, result, Field::WORD.get(c, result_is_signed)) as u64
                }
                None => to.put(c, result),
            }
        }
        VideoForm::MultiplyAdd {
            sources,
            negates_product,
            negates_addend,
            plus_one,
            shift,
        } => {
            let is_signed = a_is_signed || b_is_signed || negates_product || negates_addend;
            let with_sign = |value: i128, negate: bool| if negate { -value } else { value };
            let product = with_sign(operate(sources, a, b), negates_product);
            let addend = with_sign(Field::WORD.get(c, is_signed), negates_addend);
            let total = (product + addend + i128::from(plus_one)) >> shift;
            fit(total, Field::WORD, is_signed) as u64
        }
        VideoForm::Packed {
            bits,
            ref written,
            ref sources,
            accumulates,
        } => {
            let both = b << 32 | a;
            written.iter().fold(c, |word, &index| {
                let source = |indices: &Vec<u32>| Field::nth(indices[index as usize], bits);
                let result = operate(sources.each_ref().map(source), both, both);
                let to = Field::nth(index, bits);
                let result = fit(result, to, result_is_signed);
                if accumulates {
                    word.wrapping_add(result as u64)
                } else {
                    to.put(word, result)
                }
            })
        }
    }
}

fn apply(operation: VideoOperation, a: i128, b: i128) -> i128 {
    let amount = |wrap: bool| if wrap { b & 31 } else { b.clamp(0, 32) };
    match operation {
        VideoOperation::Add => a + b,
        VideoOperation::Subtract => a - b,
        VideoOperation::AbsoluteDifference => (a - b).abs(),
        VideoOperation::Min => a.min(b),
        VideoOperation::Max => a.max(b),
        VideoOperation::Average => (a + b + i128::from(a + b >= 0)) >> 1,
        VideoOperation::Multiply => a * b,
        VideoOperation::Compare(outcomes) => outcomes.accepts(a.partial_cmp(&b)).into(),
        // The hardware's intermediate result has 34 bits.
        VideoOperation::ShiftLeft { wrap } => a << amount(wrap) << 94 >> 94,
        VideoOperation::ShiftRight { wrap } => a >> amount(wrap),
    }
}

impl Field {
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
