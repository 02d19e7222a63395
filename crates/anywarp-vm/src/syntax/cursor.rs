//! The parser's place in the tokens, and the small steps that the grammar is built from.

use anywarp_ptx_syntax::{Lexer, Token, TokenKind};

use crate::error::{ParseError, Position, Result};
use crate::limits;

#[derive(Clone)]
pub(super) struct Parser<'a> {
    pub lexer: Lexer<'a>,
    /// How many calls of [`Self::nested`] are in progress.
    depth: usize,
}

pub(super) fn position_of(token: Token) -> Position {
    Position {
        line: token.line,
        column: token.column,
    }
}

impl<'a> Parser<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self {
            lexer: Lexer::new(text),
            depth: 0,
        }
    }

    /// The next token.
    pub(super) fn peek(&self) -> Token<'a> {
        self.lexer.peek()
    }

    /// Where the next token is.
    pub(super) fn position(&self) -> Position {
        position_of(self.peek())
    }

    /// Takes the next token.
    pub(super) fn advance(&mut self) -> Token<'a> {
        self.lexer.advance()
    }

    /// Takes the next token if it is `text`.
    pub(super) fn eat(&mut self, text: &str) -> bool {
        self.lexer.eat(text)
    }

    pub(super) fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) {
            Ok(())
        } else {
            Err(self.expected(&format!("`{text}`")))
        }
    }

    pub(super) fn take(&mut self, kind: TokenKind, what: &str) -> Result<&'a str> {
        if self.peek().kind == kind {
            Ok(self.advance().text)
        } else {
            Err(self.expected(what))
        }
    }

    pub(super) fn name(&mut self) -> Result<&'a str> {
        self.take(TokenKind::Word, "a name")
    }

    pub(super) fn expected(&self, what: &str) -> ParseError {
        let found = match self.peek().kind {
            TokenKind::End => "the end of the text".to_owned(),
            _ => format!("`{:.40}`", self.peek().text.escape_debug().to_string()),
        };
        self.error(format!("expected {what}, found {found}"))
    }

    pub(super) fn error(&self, message: impl Into<String>) -> ParseError {
        self.position().error(message)
    }

    /// Parses something that may contain itself, within the limit that protects the stack.
    pub(super) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == limits::NESTING {
            return Err(self.error(format!("nested more than {} deep", limits::NESTING)));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    /// Parses items separated by commas, up to and including `close`.
    pub(super) fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        if self.eat(close) {
            return Ok(items);
        }
        loop {
            items.push(item(self)?);
            if self.eat(close) {
                return Ok(items);
            }
            if !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
    }
}
