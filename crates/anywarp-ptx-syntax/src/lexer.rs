//! Splits PTX into tokens on demand, with one token of look-ahead (PTX ISA 4.1 to 4.5).
//!
//! Every function here is `#[inline]`, so that it is compiled as part of its caller's crate. Users
//! optimise the vm even in debug builds, and its parser must not wait for an unoptimised lexer.

use std::ops::Range;

/// A module's text without the byte-order mark that editors on Windows put first, or the NULs that
/// end a C string.
#[inline]
pub fn trim_padding(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim_end_matches('\0')
}

/// The class of a [`Token`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A name or an opcode, with any dotted suffixes: `%tid.x`, `ld.shared::cta.u32`.
    Word,
    /// One dotted word: `.reg`.
    Directive,
    /// An integer or a float, with no sign.
    Number,
    /// A string, with its quotes.
    String,
    /// An operator, a bracket or a separator.
    Punctuation,
    /// Text that starts no token, or a string or comment that is never closed.
    Invalid,
    /// The end of the text, which repeats for ever.
    End,
}

/// A token, and where it is.
#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    /// Its class.
    pub kind: TokenKind,
    /// Its text.
    pub text: &'a str,
    /// The number of bytes before it.
    pub offset: usize,
    /// Its line, from 1.
    pub line: u32,
    /// Its column in bytes, from 1.
    pub column: u32,
}

impl Token<'_> {
    /// Its bytes in the whole text.
    #[inline]
    pub fn span(&self) -> Range<usize> {
        self.offset..self.offset + self.text.len()
    }
}

/// The tokens of a text, without its comments and white space. As an iterator, it stops before
/// [`TokenKind::End`].
#[derive(Clone, Debug)]
pub struct Lexer<'a> {
    text: &'a str,
    /// How far the text has been scanned, which is to the end of `next`.
    offset: usize,
    line: u32,
    line_start: usize,
    next: Token<'a>,
}

impl<'a> Lexer<'a> {
    /// Starts at the first token of `text`.
    #[inline]
    pub fn new(text: &'a str) -> Self {
        let mut lexer = Self {
            text,
            offset: 0,
            line: 1,
            line_start: 0,
            next: Token {
                kind: TokenKind::End,
                text: "",
                offset: 0,
                line: 1,
                column: 1,
            },
        };
        lexer.advance();
        lexer
    }

    /// The next token.
    #[inline]
    pub fn peek(&self) -> Token<'a> {
        self.next
    }

    /// Takes the next token.
    #[inline]
    pub fn advance(&mut self) -> Token<'a> {
        self.skip_blanks();
        let start = self.offset;
        let kind = self.scan();
        let following = Token {
            kind,
            text: &self.text[start..self.offset],
            offset: start,
            line: self.line,
            column: (start - self.line_start + 1) as u32,
        };
        std::mem::replace(&mut self.next, following)
    }

    /// Takes the next token if it is `text`.
    #[inline]
    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.next.text == text;
        if found {
            self.advance();
        }
        found
    }

    #[inline]
    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.offset..]
    }

    #[inline]
    fn skip_while(&mut self, accept: impl Fn(u8) -> bool) {
        self.offset += self.rest().iter().take_while(|&&byte| accept(byte)).count();
    }

    #[inline]
    fn skip_byte(&mut self) {
        if self.rest()[0] == b'\n' {
            self.line += 1;
            self.line_start = self.offset + 1;
        }
        self.offset += 1;
    }

    #[inline]
    fn skip_blanks(&mut self) {
        loop {
            match self.rest() {
                [byte, ..] if byte.is_ascii_whitespace() => self.skip_byte(),
                [b'/', b'/', ..] => self.skip_while(|byte| byte != b'\n'),
                [b'/', b'*', ..] => {
                    // An unclosed comment is left to become an invalid token.
                    let Some(length) = self.text[self.offset + 2..].find("*/") else {
                        return;
                    };
                    (0..length + 4).for_each(|_| self.skip_byte());
                }
                _ => return,
            }
        }
    }

    #[inline]
    fn scan(&mut self) -> TokenKind {
        match self.rest() {
            [] => TokenKind::End,
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => self.scan_number(),
            [b'.', next, ..] if is_word(*next) => {
                self.offset += 1;
                self.skip_while(is_word);
                TokenKind::Directive
            }
            [b'%', next, ..] if is_word(*next) => self.scan_word(),
            [first, ..] if is_word(*first) => self.scan_word(),
            [b'"', ..] => self.scan_string(),
            [b'/', b'*', ..] => {
                self.offset = self.text.len();
                TokenKind::Invalid
            }
            [b'<', b'<' | b'=', ..]
            | [b'>', b'>' | b'=', ..]
            | [b'=' | b'!', b'=', ..]
            | [b'&', b'&', ..]
            | [b'|', b'|', ..] => {
                self.offset += 2;
                TokenKind::Punctuation
            }
            [first, ..] if first.is_ascii_punctuation() => {
                self.offset += 1;
                TokenKind::Punctuation
            }
            _ => {
                self.offset = self.text.ceil_char_boundary(self.offset + 1);
                TokenKind::Invalid
            }
        }
    }

    #[inline]
    fn scan_word(&mut self) -> TokenKind {
        self.offset += 1;
        loop {
            self.skip_while(|byte| is_word(byte) || byte == b'.');
            if !self.rest().starts_with(b"::") {
                return TokenKind::Word;
            }
            self.offset += 2;
        }
    }

    #[inline]
    fn scan_number(&mut self) -> TokenKind {
        self.skip_while(|byte| byte.is_ascii_digit() || byte == b'.');
        if let [b'e' | b'E', b'+' | b'-', ..] = self.rest() {
            self.offset += 2;
        }
        self.skip_while(|byte| byte.is_ascii_alphanumeric());
        TokenKind::Number
    }

    #[inline]
    fn scan_string(&mut self) -> TokenKind {
        self.offset += 1;
        loop {
            match self.rest() {
                [] | [b'\n', ..] => return TokenKind::Invalid,
                [b'\\', b'"' | b'\\', ..] => self.offset += 2,
                [b'"', ..] => {
                    self.offset += 1;
                    return TokenKind::String;
                }
                _ => self.offset += 1,
            }
        }
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    #[inline]
    fn next(&mut self) -> Option<Token<'a>> {
        (self.next.kind != TokenKind::End).then(|| self.advance())
    }
}

#[inline]
fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

#[cfg(test)]
mod tests {
    use super::TokenKind::*;
    use super::*;

    fn tokens(text: &str) -> Vec<(TokenKind, &str)> {
        Lexer::new(text).map(|it| (it.kind, it.text)).collect()
    }

    #[test]
    fn suffixes_stay_with_a_word_but_not_with_a_directive() {
        assert_eq!(
            tokens(r#"ld.shared::cta.u32 %tid.x .param.f32 1.5e-3<<0fFF "a\"//""#),
            [
                (Word, "ld.shared::cta.u32"),
                (Word, "%tid.x"),
                (Directive, ".param"),
                (Directive, ".f32"),
                (Number, "1.5e-3"),
                (Punctuation, "<<"),
                (Number, "0fFF"),
                (String, r#""a\"//""#),
            ]
        );
    }

    #[test]
    fn places_count_the_lines_of_comments() {
        let token = Lexer::new("// é\r\n/*\n*/ ret;").peek();
        assert_eq!((token.line, token.column, token.span()), (3, 4, 13..16));
    }

    #[test]
    fn bad_text_becomes_invalid_tokens() {
        assert_eq!(
            tokens("é \"open\nx /* open"),
            [
                (Invalid, "é"),
                (Invalid, "\"open"),
                (Word, "x"),
                (Invalid, "/* open")
            ]
        );
    }
}
