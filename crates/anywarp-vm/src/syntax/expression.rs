//! Constant expressions, operands and initialisers.

use anywarp_ptx_syntax::TokenKind;

use super::cursor::{Parser, position_of};
use super::{Initial, Number, Operand};
use crate::error::Result;

/// C's binary operators, loosest first.
const PRECEDENCE: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

impl<'a> Parser<'a> {
    /// An instruction's operand. In a call, parentheses hold a list.
    pub(super) fn operand(&mut self, in_call: bool) -> Result<Operand<'a>> {
        let inner = |parser: &mut Self| parser.nested(|parser| parser.operand(false));
        if self.peek().kind == TokenKind::Word && self.peek().text != "WARP_SZ" {
            return self.named_operand();
        }
        if self.eat("[") {
            return self.address();
        }
        if self.eat("{") {
            let parts = self.list("}", inner)?;
            if self.eat("|") {
                return Ok(Operand::VectorAndPredicate(parts, self.name()?));
            }
            return Ok(Operand::Vector(parts));
        }
        if in_call && self.eat("(") {
            return self.list(")", inner).map(Operand::List);
        }
        if matches!(self.peek().text, "!" | "-") {
            let mut ahead = self.clone();
            let operator = ahead.advance().text;
            if ahead.peek().kind == TokenKind::Word && ahead.peek().text != "WARP_SZ" {
                *self = ahead;
                let name = self.name()?;
                return Ok(if operator == "!" {
                    Operand::Not(name)
                } else {
                    Operand::Negated(name)
                });
            }
        }
        self.expression().map(Operand::Number)
    }

    fn named_operand(&mut self) -> Result<Operand<'a>> {
        let name = self.name()?;
        if self.eat("|") {
            return Ok(Operand::Pair(name, self.name()?));
        }
        if self.eat("[") {
            let index = self.integer()?;
            self.expect("]")?;
            return Ok(Operand::Element(name, index));
        }
        Ok(Operand::Name(name, self.offset()?))
    }

    fn address(&mut self) -> Result<Operand<'a>> {
        let (base, offset) = match self.peek().kind {
            TokenKind::Word => (Some(self.name()?), self.offset()?),
            _ => (None, self.integer()?),
        };
        if self.eat(",") {
            let rest = self.list("]", |parser| parser.nested(|parser| parser.operand(false)));
            return rest.map(|rest| Operand::Indexed(base, offset, rest));
        }
        self.expect("]")?;
        Ok(Operand::Address(base, offset))
    }

    /// The `+ 4` or `- 4` that may follow a name.
    fn offset(&mut self) -> Result<i64> {
        if matches!(self.peek().text, "+" | "-") {
            self.integer()
        } else {
            Ok(0)
        }
    }

    /// Parses the initialiser of an array with these dimensions, whose first element is `first`.
    /// Returns the number of items in the outermost braces.
    pub(super) fn initialiser(
        &mut self,
        dimensions: &[u64],
        first: u64,
        values: &mut Vec<(u64, Initial<'a>)>,
    ) -> Result<u64> {
        let Some((&length, inner)) = dimensions.split_first() else {
            values.push((first, self.initial()?));
            return Ok(1);
        };
        let stride = inner
            .iter()
            .fold(1, |all: u64, &size| all.saturating_mul(size));
        let mut count = 0;
        self.expect("{")?;
        self.list("}", |parser| {
            if length != 0 && count == length {
                return Err(parser.error(format!("more than {length} initial values")));
            }
            let first = first.saturating_add(stride.saturating_mul(count));
            count += 1;
            parser.nested(|parser| parser.initialiser(inner, first, values).map(drop))
        })?;
        Ok(count)
    }

    fn initial(&mut self) -> Result<Initial<'a>> {
        if self.peek().kind == TokenKind::Word {
            let generic = self.eat("generic") && self.eat("(");
            let name = self.name()?;
            if generic {
                self.expect(")")?;
            }
            return Ok(Initial::Address {
                name,
                offset: self.offset()?,
                byte: None,
            });
        }
        let number = self.expression()?;
        if !self.eat("(") {
            return Ok(Initial::Number(number));
        }
        // `0xff00(value)` takes one byte of the value.
        let byte = (0..8u8)
            .find(|byte| number.integer() == Some(0xff << (8 * byte)))
            .ok_or_else(|| self.error("a mask must select one whole byte"))?;
        let masked = match self.nested(Self::initial)? {
            Initial::Address { name, offset, .. } => Initial::Address {
                name,
                offset,
                byte: Some(byte),
            },
            Initial::Number(number) => {
                let value = number
                    .integer()
                    .ok_or_else(|| self.error("only integers take a mask"))?;
                Initial::Number(Number::Signed(value >> (8 * byte) & 0xff))
            }
        };
        self.expect(")")?;
        Ok(masked)
    }

    pub(super) fn integer(&mut self) -> Result<i64> {
        let position = self.position();
        self.expression()?
            .integer()
            .ok_or_else(|| position.error("expected an integer"))
    }

    /// One literal that is not negative and fits `T`.
    pub(super) fn count<T: TryFrom<i64>>(&mut self) -> Result<T> {
        let value = literal(self.peek().text).and_then(Number::integer);
        let count = value.and_then(|value| T::try_from(value).ok());
        let count = count.ok_or_else(|| self.expected("a count"))?;
        self.advance();
        Ok(count)
    }

    fn expression(&mut self) -> Result<Number> {
        let condition = self.binary(0)?;
        if !self.eat("?") {
            return Ok(condition);
        }
        let then = self.nested(Self::expression)?;
        self.expect(":")?;
        let otherwise = self.nested(Self::expression)?;
        Ok(if float(condition) != 0.0 {
            then
        } else {
            otherwise
        })
    }

    fn binary(&mut self, loosest: usize) -> Result<Number> {
        let mut left = self.unary()?;
        while !matches!(self.peek().text, "," | ";" | "]")
            && let Some(level) = PRECEDENCE
                .iter()
                .position(|level| level.contains(&self.peek().text))
            && level >= loosest
        {
            let operator = self.advance();
            let right = self.binary(level + 1)?;
            left = apply(operator.text, left, right).ok_or_else(|| {
                position_of(operator).error(format!(
                    "`{}` is undefined for these constants",
                    operator.text
                ))
            })?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Number> {
        if self.eat("(") {
            return self.nested(Self::parenthesised);
        }
        if self.eat("WARP_SZ") {
            return Ok(Number::Signed(32));
        }
        if !matches!(self.peek().text, "+" | "-" | "!" | "~") {
            let number = literal(self.peek().text).ok_or_else(|| self.expected("an operand"))?;
            self.advance();
            return Ok(number);
        }
        let operator = self.advance();
        let value = self.nested(Self::unary)?;
        Ok(match (operator.text, value, value.integer()) {
            ("+", ..) => value,
            ("-", Number::Single(bits), _) => Number::Single(bits ^ 1 << 31),
            ("-", Number::Double(value), _) => Number::Double(-value),
            ("-", _, Some(value)) => Number::Signed(value.wrapping_neg()),
            ("!", _, Some(value)) => Number::Signed((value == 0).into()),
            (_, _, Some(value)) => Number::Unsigned(!value as u64),
            _ => return Err(position_of(operator).error("expected an integer")),
        })
    }

    /// What follows `(`: a cast and its operand, or an expression.
    fn parenthesised(&mut self) -> Result<Number> {
        if !matches!(self.peek().text, ".s64" | ".u64") {
            let value = self.expression()?;
            self.expect(")")?;
            return Ok(value);
        }
        let signed = self.advance().text == ".s64";
        self.expect(")")?;
        let value = self
            .unary()?
            .integer()
            .ok_or_else(|| self.error("only integers can be cast"))?;
        Ok(if signed {
            Number::Signed(value)
        } else {
            Number::Unsigned(value as u64)
        })
    }
}

fn literal(text: &str) -> Option<Number> {
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'f' | b'F', digits @ ..] if digits.len() == 8 => {
            return u32::from_str_radix(&text[2..], 16).ok().map(Number::Single);
        }
        [b'0', b'd' | b'D', digits @ ..] if digits.len() == 16 => {
            let bits = u64::from_str_radix(&text[2..], 16).ok()?;
            return Some(Number::Double(f64::from_bits(bits)));
        }
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', b'b' | b'B', ..] => (&text[2..], 2),
        [b'0'..=b'9' | b'.', ..] if text.contains(['.', 'e', 'E']) => {
            return text.parse().ok().map(Number::Double);
        }
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    };
    let unsigned = digits.strip_suffix('U');
    let value = u64::from_str_radix(unsigned.unwrap_or(digits), radix).ok()?;
    Some(match i64::try_from(value) {
        Ok(value) if unsigned.is_none() => Number::Signed(value),
        _ => Number::Unsigned(value),
    })
}

fn float(number: Number) -> f64 {
    match number {
        Number::Signed(value) => value as f64,
        Number::Unsigned(value) => value as f64,
        Number::Single(bits) => f32::from_bits(bits).into(),
        Number::Double(value) => value,
    }
}

fn apply(operator: &str, left: Number, right: Number) -> Option<Number> {
    let (Some(a), Some(b)) = (left.integer(), right.integer()) else {
        let a = float(left);
        let b = float(right);
        return match operator {
            "+" => Some(Number::Double(a + b)),
            "-" => Some(Number::Double(a - b)),
            "*" => Some(Number::Double(a * b)),
            "/" => Some(Number::Double(a / b)),
            _ => compare(operator, a, b),
        };
    };
    let signed = match operator {
        "<<" | ">>" => matches!(left, Number::Signed(_)),
        "%" => false,
        _ => matches!((left, right), (Number::Signed(_), Number::Signed(_))),
    };
    let widen = |value: i64| {
        if signed {
            i128::from(value)
        } else {
            i128::from(value as u64)
        }
    };
    let a = widen(a);
    let b = widen(b);
    let value = match operator {
        "+" => a + b,
        "-" => a - b,
        "*" => a.wrapping_mul(b),
        "/" => a.checked_div(b)?,
        "%" => a.checked_rem(b)?,
        "<<" => a << (b & 63),
        ">>" => a >> (b & 63),
        "&" => a & b,
        "|" => a | b,
        "^" => a ^ b,
        "&&" => (a != 0 && b != 0).into(),
        "||" => (a != 0 || b != 0).into(),
        _ => return compare(operator, a, b),
    };
    Some(if signed {
        Number::Signed(value as i64)
    } else {
        Number::Unsigned(value as u64)
    })
}

fn compare<T: PartialOrd>(operator: &str, a: T, b: T) -> Option<Number> {
    let holds = match operator {
        "==" => a == b,
        "!=" => a != b,
        "<" => a < b,
        ">" => a > b,
        "<=" => a <= b,
        ">=" => a >= b,
        _ => return None,
    };
    Some(Number::Signed(holds.into()))
}
