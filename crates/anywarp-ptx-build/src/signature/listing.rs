//! The parts of a PTX text that signatures are read from.

use std::collections::BTreeMap;

use anywarp_ptx_syntax::{Lexer, TokenKind, parameter_sizes};

use super::INSTANCE_PREFIX;

#[derive(Default)]
pub(super) struct Listing<'a> {
    /// Each kernel's symbol, with the size of each of its parameters.
    pub(super) kernels: BTreeMap<&'a str, Vec<usize>>,
    /// The variables of listed instances, each with the symbol that it points to.
    pub(super) addresses: BTreeMap<&'a str, &'a str>,
    /// The bytes of the debug information, by the names of their sections.
    pub(super) sections: BTreeMap<&'a str, Vec<u8>>,
}

impl<'a> Listing<'a> {
    pub(super) fn read(ptx: &'a str) -> Self {
        let mut listing = Self::default();
        let mut lexer = Lexer::new(ptx);
        while let Some(token) = lexer.next() {
            match token.text {
                ".entry" => {
                    let symbol = lexer.advance().text;
                    lexer.eat("(");
                    let sizes = parameter_sizes(&mut lexer).unwrap_or_default();
                    listing.kernels.insert(symbol, sizes);
                }
                ".section" => {
                    let name = lexer.advance().text;
                    listing.sections.insert(name, section(&mut lexer));
                }
                name if name.starts_with(INSTANCE_PREFIX) && lexer.eat("=") => {
                    listing.addresses.insert(name, lexer.advance().text);
                }
                _ => {}
            }
        }
        listing
    }
}

/// Takes `{ .b8 1, 2 .b32 .debug_info+5 }`, and returns its bytes.
///
/// Every label counts as zero. That is right for the start of a section, and no other is needed.
fn section(lexer: &mut Lexer) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut width = 0;
    lexer.eat("{");
    while let Some(token) = lexer.next().filter(|token| token.text != "}") {
        width = match token.text {
            ".b8" => 1,
            ".b16" => 2,
            ".b32" => 4,
            ".b64" => 8,
            "," => width,
            _ => continue,
        };
        bytes.extend_from_slice(&sum(lexer).to_le_bytes()[..width]);
    }
    bytes
}

/// Takes numbers and labels that are joined by `+` and `-`.
fn sum(lexer: &mut Lexer) -> i128 {
    let mut total = 0;
    loop {
        let sign = if lexer.eat("-") { -1 } else { 1 };
        let term = lexer.advance();
        if term.kind == TokenKind::Number {
            total += sign * term.text.parse::<i128>().unwrap_or(0);
        }
        if !lexer.eat("+") && lexer.peek().text != "-" {
            return total;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_section_has_the_bytes_of_its_numbers_and_offsets() {
        let ptx =
            ".section .debug_info {\n.b8 1,2\nlabel:\n.b32 .debug_info+258\n.b16 -1\n.b8 $L\n}";
        let sections = Listing::read(ptx).sections;
        assert_eq!(sections[".debug_info"], [1, 2, 2, 1, 0, 0, 255, 255, 0]);
    }
}
