//! Directives, declarations and statements, by recursive descent.

use anywarp_ptx_syntax::{Expected, Header, PtxVersion, TokenKind};

use super::cursor::{Parser, position_of};
use super::{
    Declaration, Dimensions, Function, Instruction, Loc, Module, Operand, SourcePoint, Statement,
};
use crate::error::{ParseError, ParseErrorKind, Result};
use crate::limits;
use crate::types::{Space, Type};

pub(crate) fn parse(text: &str) -> Result<Module<'_>> {
    let mut parser = Parser::new(text);
    let Header { version, target } = parser.header()?;
    let mut module = Module {
        version,
        target,
        files: Vec::new(),
        variables: Vec::new(),
        functions: Vec::new(),
        aliases: Vec::new(),
    };
    while parser.peek().kind != TokenKind::End {
        parser.item(&mut module)?;
    }
    Ok(module)
}

impl<'a> Parser<'a> {
    /// Reads the header. Its version is judged first, because PTX that is too new for the vm may
    /// well have a target that is too.
    fn header(&mut self) -> Result<Header> {
        if !self.eat(".version") {
            return Err(ParseError {
                kind: ParseErrorKind::NotPtx,
                ..self.expected(Expected::PTX.0)
            });
        }
        let version = self.peek().text.parse::<PtxVersion>();
        let version = version.map_err(|Expected(what)| self.expected(what))?;
        let newest = limits::NEWEST_PTX;
        if version > newest {
            let message = format!("PTX {version} is newer than {newest}, the newest supported");
            return Err(ParseError {
                kind: ParseErrorKind::VersionTooNew,
                ..self.error(message)
            });
        }
        self.advance();

        let position = self.position();
        let target = Header::read_target(&mut self.lexer);
        let target = target.map_err(|Expected(what)| self.expected(what))?;
        let least = target.least_version();
        if version < least {
            return Err(position.error(format!(
                "{target} needs `.version {least}` or higher, not {version}"
            )));
        }
        Ok(Header { version, target })
    }

    fn item(&mut self, module: &mut Module<'a>) -> Result<()> {
        let position = self.position();
        if self.eat(".address_size") {
            if !self.eat("64") {
                return Err(self.error("only `.address_size 64` is supported"));
            }
        } else if self.eat(".file") {
            module.files.push(self.file()?);
        } else if self.eat(".section") {
            self.skip_past("}")?;
        } else if self.eat(".pragma") {
            self.skip_past(";")?;
        } else if self.eat(".alias") {
            let alias = self.name()?;
            self.expect(",")?;
            module.aliases.push((position, alias, self.name()?));
            self.expect(";")?;
        } else if !self.eat(";") {
            let is_extern = self.eat(".extern");
            while self.eat(".visible") || self.eat(".weak") || self.eat(".common") {}
            if matches!(self.peek().text, ".entry" | ".func") {
                module.functions.push(self.function()?);
            } else {
                module.variables.extend(self.declarations(is_extern)?);
            }
        }
        Ok(())
    }

    fn skip_past(&mut self, text: &str) -> Result<()> {
        while self.peek().text != text && self.peek().kind != TokenKind::End {
            self.advance();
        }
        self.expect(text)
    }

    fn file(&mut self) -> Result<(u32, String)> {
        let index = self.count()?;
        let mut path = unquote(self.take(TokenKind::String, "a file name")?);
        // LLVM may give a directory and then a name.
        if self.peek().kind == TokenKind::String {
            let name = unquote(self.advance().text);
            path = if name.starts_with('/') {
                name
            } else {
                format!("{path}/{name}")
            };
        }
        while self.eat(",") {
            self.take(TokenKind::Number, "a timestamp or a size")?;
        }
        Ok((index, path))
    }

    fn function(&mut self) -> Result<Function<'a>> {
        let keyword = self.advance();
        self.attributes()?;
        let mut function = Function {
            position: position_of(keyword),
            is_kernel: keyword.text == ".entry",
            results: self.parameters()?,
            name: self.name()?,
            params: self.parameters()?,
            max_threads: None,
            required_threads: None,
            cluster: Default::default(),
            body: None,
        };
        while self.peek().kind == TokenKind::Directive {
            match self.peek().text {
                ".maxntid" => function.max_threads = Some(self.extents()?),
                ".reqntid" => function.required_threads = Some(self.extents()?),
                ".reqnctapercluster" => function.cluster.required = Some(self.extents()?),
                ".maxclusterrank" => function.cluster.max_blocks = Some(self.extents()?[0]),
                ".explicitcluster" => function.cluster.is_explicit = self.eat(".explicitcluster"),
                // Hints to a register allocator, which change no result.
                ".minnctapersm"
                | ".maxnctapersm"
                | ".maxnreg"
                | ".abi_preserve"
                | ".abi_preserve_control" => drop(self.extents()?),
                ".noreturn" => drop(self.advance()),
                ".pragma" => self.skip_past(";")?,
                ".blocksareclusters" => {
                    function.cluster.counts_clusters = self.eat(".blocksareclusters")
                }
                // A declaration may end without a semicolon.
                _ => return Ok(function),
            }
        }
        if !self.eat(";") {
            self.expect("{")?;
            function.body = Some(self.scope()?);
        }
        Ok(function)
    }

    /// A directive and its one to three counts.
    fn extents(&mut self) -> Result<[u32; 3]> {
        self.advance();
        let mut extents = [self.count()?, 1, 1];
        for extent in &mut extents[1..] {
            if self.eat(",") {
                *extent = self.count()?;
            }
        }
        Ok(extents)
    }

    fn parameters(&mut self) -> Result<Vec<Declaration<'a>>> {
        if !self.eat("(") {
            return Ok(Vec::new());
        }
        self.list(")", |parser| {
            if !matches!(parser.peek().text, ".param" | ".reg") {
                return Err(parser.expected("`.param` or `.reg`"));
            }
            let head = parser.declaration_head(false)?;
            parser.declarator(head)
        })
    }

    /// Skips any `.attribute(...)`, and says whether it held `.managed`.
    fn attributes(&mut self) -> Result<bool> {
        if !self.eat(".attribute") {
            return Ok(false);
        }
        self.expect("(")?;
        let managed = self.list(")", |parser| {
            let attribute = parser.take(TokenKind::Directive, "an attribute")?;
            if parser.eat("(") {
                parser.skip_past(")")?;
            }
            Ok(attribute == ".managed")
        })?;
        Ok(managed.contains(&true))
    }

    fn declarations(&mut self, is_extern: bool) -> Result<Vec<Declaration<'a>>> {
        let head = self.declaration_head(is_extern)?;
        self.list(";", |parser| parser.declarator(head.clone()))
    }

    /// Everything up to the name.
    fn declaration_head(&mut self, is_extern: bool) -> Result<Declaration<'a>> {
        let position = self.position();
        let space = match self.peek().text {
            ".reg" => None,
            ".global" => Some(Space::Global),
            ".const" => Some(Space::Const),
            ".shared" => Some(Space::Shared),
            ".local" => Some(Space::Local),
            ".param" => Some(Space::Param),
            _ => return Err(self.expected("a declaration")),
        };
        self.advance();
        let mut ty = None;
        let mut vector = 1;
        let mut align = 1;
        let mut is_managed = false;
        let mut is_pointer = false;
        while self.peek().kind == TokenKind::Directive {
            if self.peek().text == ".attribute" {
                is_managed |= self.attributes()?;
                continue;
            }
            let token = self.advance();
            match token.text {
                // After `.ptr`, a space and an alignment describe what is pointed at.
                ".ptr" => is_pointer = true,
                ".global" | ".const" | ".shared" | ".local" if is_pointer => {}
                ".align" if is_pointer => drop(self.count::<u64>()?),
                ".align" => align = self.count()?,
                ".v2" => vector = 2,
                ".v4" => vector = 4,
                name @ (".texref" | ".samplerref" | ".surfref") => {
                    return Err(position.error(format!(
                        "`{name}`: only texture and surface objects are supported"
                    )));
                }
                name => match Type::named(&name[1..]) {
                    Some(named) if ty.is_none() => ty = Some(named),
                    _ => {
                        return Err(position_of(token)
                            .error(format!("unexpected `{name}` in a declaration")));
                    }
                },
            }
        }
        let ty = ty.ok_or_else(|| self.expected("a type"))?;
        if !u64::is_power_of_two(align) || align > limits::ALIGNMENT {
            let most = limits::ALIGNMENT;
            return Err(position.error(format!("an alignment must be a power of two up to {most}")));
        }
        if ty == Type::Pred && space.is_some() {
            return Err(position.error("only registers can be predicates"));
        }
        let bytes = ty.bytes() as u64 * u64::from(vector);
        Ok(Declaration {
            position,
            name: "",
            space,
            ty,
            vector,
            align: align.max(bytes),
            bytes,
            range: None,
            is_extern,
            is_managed,
            initial: Vec::new(),
        })
    }

    /// A name with its dimensions and initialiser.
    fn declarator(&mut self, mut declaration: Declaration<'a>) -> Result<Declaration<'a>> {
        declaration.position = self.position();
        // `.reg .b32 %<4>` has nothing but the sign for a prefix.
        declaration.name = if self.eat("%") { "%" } else { self.name()? };
        if declaration.space.is_none() {
            if self.eat("<") {
                declaration.range = Some(self.count()?);
                self.expect(">")?;
            }
            return Ok(declaration);
        }
        let mut dimensions = Dimensions::new();
        while dimensions.len() < limits::NESTING && self.eat("[") {
            let is_unsized = dimensions.is_empty() && self.peek().text == "]";
            dimensions.push(if is_unsized {
                0
            } else {
                self.integer()? as u64
            });
            self.expect("]")?;
        }
        if dimensions.iter().skip(1).any(|&size| size == 0) {
            return Err(declaration
                .position
                .error("only the first dimension may be empty"));
        }
        if declaration.vector > 1 {
            dimensions.push(declaration.vector.into());
        }
        if self.eat("=") {
            if !matches!(declaration.space, Some(Space::Global | Space::Const)) {
                return Err(self.error("only global and constant variables take initial values"));
            }
            let count = self.initialiser(&dimensions, 0, &mut declaration.initial)?;
            if let Some(length @ 0) = dimensions.first_mut() {
                *length = count;
            }
        }
        let element = declaration.ty.bytes() as u64;
        declaration.bytes = dimensions
            .iter()
            .fold(element, |all, &size| all.saturating_mul(size));
        if declaration.bytes > limits::VARIABLE_BYTES {
            let most = limits::VARIABLE_BYTES >> 30;
            return Err(declaration
                .position
                .error(format!("a variable may hold up to {most} GiB")));
        }
        Ok(declaration)
    }

    /// The statements after a `{`, and the `}`.
    fn scope(&mut self) -> Result<Vec<Statement<'a>>> {
        let mut statements = Vec::new();
        while !self.eat("}") {
            if self.eat("{") {
                statements.push(Statement::Scope(self.nested(Self::scope)?));
            } else if self.eat(".loc") {
                statements.push(Statement::Loc(self.loc()?));
            } else if self.eat(".pragma") {
                self.skip_past(";")?;
            } else if self.peek().kind == TokenKind::Directive {
                let is_extern = self.eat(".extern");
                let declarations = self.declarations(is_extern)?.into_iter();
                statements.extend(declarations.map(Box::new).map(Statement::Declaration));
            } else if !self.eat(";") {
                let statement = self.label_or_instruction();
                statements.push(statement.or_else(|error| self.skip_malformed(error))?);
            }
        }
        Ok(statements)
    }

    fn skip_malformed(&mut self, error: ParseError) -> Result<Statement<'a>> {
        // An instruction's own braces may be open, and must not end the scope.
        match self.skip_past(";") {
            Ok(()) => Ok(Statement::Malformed(Box::new(error))),
            Err(_) => Err(error),
        }
    }

    fn loc(&mut self) -> Result<Loc> {
        let mut loc = Loc {
            at: self.source_point()?,
            inlined_at: None,
        };
        while self.eat(",") {
            if self.eat("inlined_at") {
                loc.inlined_at = Some(self.source_point()?);
            } else {
                self.expect("function_name")?;
                self.advance();
                if self.eat("+") {
                    self.count::<u64>()?;
                }
            }
        }
        Ok(loc)
    }

    fn source_point(&mut self) -> Result<SourcePoint> {
        Ok(SourcePoint {
            file: self.count()?,
            line: self.count()?,
            column: self.count()?,
        })
    }

    fn label_or_instruction(&mut self) -> Result<Statement<'a>> {
        let mut guard = None;
        if self.eat("@") {
            let negated = self.eat("!");
            let name = self.name()?;
            guard = Some(if negated {
                Operand::Not(name)
            } else {
                Operand::Name(name, 0)
            });
        }
        let position = self.position();
        let name = self.take(TokenKind::Word, "an instruction or `}`")?;
        if guard.is_none() && self.eat(":") {
            if self.eat(".branchtargets") {
                return Ok(Statement::BranchTargets(
                    position,
                    name,
                    self.list(";", Self::name)?,
                ));
            }
            // An indirect call is checked against the function that it reaches instead.
            if self.eat(".callprototype") || self.eat(".calltargets") {
                self.skip_past(";")?;
            }
            return Ok(Statement::Label(position, name));
        }
        let in_call = matches!(name, "call" | "call.uni");
        let operands = self.list(";", |parser| parser.operand(in_call))?;
        Ok(Statement::Instruction(Instruction {
            position,
            guard,
            name,
            operands,
        }))
    }
}

/// A string's text. Compilers escape quotes and backslashes, and write other bytes in octal.
fn unquote(string: &str) -> String {
    let mut rest = &string.as_bytes()[1..string.len() - 1];
    let mut bytes = Vec::new();
    loop {
        let (byte, length) = match *rest {
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4)
            }
            [b'\\', byte @ (b'"' | b'\\'), ..] => (byte, 2),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
