//! The sizes of a kernel's parameters.

use crate::{Lexer, TokenKind};

/// Takes the rest of a list of parameters, after its `(`, and returns the size of each. It returns
/// `None` if the list is not in the usual form.
pub fn parameter_sizes(lexer: &mut Lexer) -> Option<Vec<usize>> {
    let mut sizes = Vec::new();
    while !lexer.eat(")") {
        sizes.push(parameter_size(lexer)?);
        lexer.eat(",");
    }
    Some(sizes)
}

/// Takes `.param .u64 p` or `.param .align 8 .b8 p[24]`, and returns its size.
fn parameter_size(lexer: &mut Lexer) -> Option<usize> {
    let mut bits: Option<usize> = None;
    while matches!(lexer.peek().kind, TokenKind::Directive | TokenKind::Number) {
        let word = lexer.advance().text.trim_start_matches('.');
        bits = bits.or_else(|| word.strip_prefix(['b', 'u', 's', 'f'])?.parse().ok());
    }
    let _name = lexer.next()?;
    let mut bytes = bits? / 8;
    while lexer.eat("[") {
        bytes = bytes.checked_mul(lexer.advance().text.parse().ok()?)?;
        lexer.eat("]").then_some(())?;
    }
    Some(bytes)
}
