//! C's `printf` formats, with the text that glibc gives, on every host.

use super::block::ExecResult;

/// The greatest width or precision; greater ones count as this.
const WIDEST: usize = 4096;

/// Where the values come from.
pub(super) trait Arguments {
    /// The next argument, which has this many bytes.
    fn next(&mut self, size: u64) -> ExecResult<u64>;
    /// The string at an address, cut to `most` bytes.
    fn string(&mut self, address: u64, most: usize) -> ExecResult<Vec<u8>>;
}

/// Returns the text, and the number of arguments used.
pub(super) fn format(
    mut format: &[u8],
    arguments: &mut impl Arguments,
) -> ExecResult<(Vec<u8>, u64)> {
    let mut text = Vec::new();
    let mut count = 0;
    while let Some(start) = format.iter().position(|&byte| byte == b'%') {
        text.extend(&format[..start]);
        let mut rest = &format[start + 1..];
        let spec = Spec::parse(&mut rest, arguments)?;
        match spec.convert(arguments)? {
            Some(field) => {
                text.extend(field);
                count += 1 + spec.starred;
            }
            None if spec.conversion == b'%' => text.push(b'%'),
            None => text.extend(&format[start..format.len() - rest.len()]),
        }
        format = rest;
    }
    text.extend(format);
    Ok((text, count))
}

/// One conversion, such as `%-8.3lx`.
#[derive(Default)]
struct Spec {
    flags: Vec<u8>,
    width: usize,
    precision: Option<usize>,
    /// Arguments taken by `*`.
    starred: u64,
    integer_bits: u32,
    conversion: u8,
}

fn take_while<'a>(text: &mut &'a [u8], allowed: &[u8]) -> &'a [u8] {
    let taken;
    (taken, *text) = text.split_at(
        text.iter()
            .take_while(|byte| allowed.contains(byte))
            .count(),
    );
    taken
}

impl Spec {
    fn parse(text: &mut &[u8], arguments: &mut impl Arguments) -> ExecResult<Self> {
        let mut spec = Self {
            flags: take_while(text, b"-+ #0").to_vec(),
            ..Self::default()
        };
        let width = spec.number(text, arguments)?;
        spec.flags.extend((width < 0).then_some(b'-'));
        spec.width = (width.unsigned_abs() as usize).min(WIDEST);
        if let Some(rest) = text.strip_prefix(b".") {
            *text = rest;
            let precision = spec.number(text, arguments)?;
            spec.precision = usize::try_from(precision)
                .ok()
                .map(|precision| precision.min(WIDEST));
        }
        spec.integer_bits = match take_while(text, b"hljzt") {
            b"hh" => 8,
            b"h" => 16,
            b"" => 32,
            _ => 64,
        };
        spec.conversion = text.split_off_first().copied().unwrap_or(0);
        Ok(spec)
    }

    fn number(&mut self, text: &mut &[u8], arguments: &mut impl Arguments) -> ExecResult<i32> {
        if let Some(rest) = text.strip_prefix(b"*") {
            *text = rest;
            self.starred += 1;
            return Ok(arguments.next(4)? as i32);
        }
        let digits = take_while(text, b"0123456789").iter();
        Ok(digits.fold(0, |number: i32, digit| {
            number
                .saturating_mul(10)
                .saturating_add((digit - b'0').into())
        }))
    }

    fn has(&self, flag: u8) -> bool {
        self.flags.contains(&flag)
    }

    /// The field's text; `None` if the conversion takes no argument.
    fn convert(&self, arguments: &mut impl Arguments) -> ExecResult<Option<Vec<u8>>> {
        let mut field = match self.conversion {
            b'd' | b'i' | b'u' | b'o' | b'x' | b'X' => {
                self.integer(arguments.next(self.integer_bits.max(32) as u64 / 8)?)
            }
            b'f' | b'F' | b'e' | b'E' | b'g' | b'G' | b'a' | b'A' => {
                self.float(f64::from_bits(arguments.next(8)?))
            }
            b'c' => self.pad("", &[arguments.next(4)? as u8], false),
            b'p' => match arguments.next(8)? {
                0 => self.pad("", b"(nil)", false),
                address => self.pad("0x", format!("{address:x}").as_bytes(), true),
            },
            b's' => {
                let address = arguments.next(8)?;
                self.pad(
                    "",
                    &arguments.string(address, self.precision.unwrap_or(usize::MAX))?,
                    false,
                )
            }
            _ => return Ok(None),
        };
        if self.conversion.is_ascii_uppercase() {
            field.make_ascii_uppercase();
        }
        Ok(Some(field))
    }

    fn pad(&self, prefix: &str, body: &[u8], takes_zeros: bool) -> Vec<u8> {
        let room = self.width.saturating_sub(prefix.len() + body.len());
        let prefix = prefix.as_bytes();
        if self.has(b'-') {
            [prefix, body, &b" ".repeat(room)].concat()
        } else if takes_zeros && self.has(b'0') {
            [prefix, &b"0".repeat(room), body].concat()
        } else {
            [&b" ".repeat(room), prefix, body].concat()
        }
    }

    fn sign(&self, is_negative: bool) -> &'static str {
        let signs = [
            (is_negative, "-"),
            (self.has(b'+'), "+"),
            (self.has(b' '), " "),
        ];
        signs.iter().find(|sign| sign.0).map_or("", |sign| sign.1)
    }

    fn integer(&self, bits: u64) -> Vec<u8> {
        let unused = 64 - self.integer_bits;
        let unsigned = bits << unused >> unused;
        let signed = (bits << unused) as i64 >> unused;
        let (prefix, digits) = match self.conversion {
            b'd' | b'i' => (self.sign(signed < 0), signed.unsigned_abs().to_string()),
            b'u' => ("", unsigned.to_string()),
            b'o' => ("", format!("{unsigned:o}")),
            _ => (
                if self.has(b'#') && unsigned != 0 {
                    "0x"
                } else {
                    ""
                },
                format!("{unsigned:x}"),
            ),
        };
        let digits = digits.trim_start_matches('0');
        let octal_mark = usize::from(self.conversion == b'o' && self.has(b'#'));
        let least = self.precision.unwrap_or(1).max(digits.len() + octal_mark);
        self.pad(
            prefix,
            format!("{digits:0>least$}").as_bytes(),
            self.precision.is_none(),
        )
    }

    fn float(&self, value: f64) -> Vec<u8> {
        let sign = self.sign(value.is_sign_negative());
        let magnitude = value.abs();
        if !value.is_finite() {
            return self.pad(sign, if value.is_nan() { b"nan" } else { b"inf" }, false);
        }
        let precision = self.precision.unwrap_or(6);
        let style = self.conversion.to_ascii_lowercase();
        let (mut digits, exponent) = match style {
            b'f' => (format!("{magnitude:.precision$}"), String::new()),
            b'e' => {
                let (digits, exponent) = scientific(magnitude, precision);
                (digits, exponent_suffix(exponent))
            }
            b'a' => hexadecimal(magnitude, self.precision),
            _ => match scientific(magnitude, precision.max(1) - 1) {
                (_, exponent) if (-4..precision.max(1) as i32).contains(&exponent) => {
                    let decimals = (precision.max(1) as i32 - 1 - exponent) as usize;
                    (format!("{magnitude:.decimals$}"), String::new())
                }
                (digits, exponent) => (digits, exponent_suffix(exponent)),
            },
        };
        match (self.has(b'#'), digits.contains('.')) {
            (true, false) => digits.push('.'),
            (false, true) if style == b'g' => {
                digits.truncate(digits.trim_end_matches('0').trim_end_matches('.').len())
            }
            _ => {}
        }
        let prefix = [sign, if style == b'a' { "0x" } else { "" }].concat();
        self.pad(&prefix, (digits + &exponent).as_bytes(), true)
    }
}

fn scientific(magnitude: f64, precision: usize) -> (String, i32) {
    let text = format!("{magnitude:.precision$e}");
    let (digits, exponent) = text.split_once('e').unwrap_or_default();
    (digits.to_owned(), exponent.parse().unwrap_or(0))
}

fn exponent_suffix(exponent: i32) -> String {
    format!("e{exponent:+03}")
}

fn hexadecimal(magnitude: f64, precision: Option<usize>) -> (String, String) {
    const DIGITS: usize = 13;
    let biased = (magnitude.to_bits() >> 52) as i32;
    let fraction = magnitude.to_bits() & !(!0 << 52);
    let exponent = if magnitude == 0.0 {
        0
    } else {
        biased.max(1) - 1023
    };
    let precision =
        precision.unwrap_or(DIGITS.saturating_sub(fraction.trailing_zeros() as usize / 4));
    let unit = 1 << (4 * DIGITS.saturating_sub(precision));
    let exact = fraction | u64::from(biased != 0) << 52;
    let rounded = ((exact as f64 / unit as f64).round_ties_even() as u64) * unit;
    let fraction = format!(
        "{:0<precision$.precision$}",
        format!("{:013x}", rounded & !(!0 << 52))
    );
    let point = if precision == 0 { "" } else { "." };
    (
        format!("{}{point}{fraction}", rounded >> 52),
        format!("p{exponent:+}"),
    )
}
