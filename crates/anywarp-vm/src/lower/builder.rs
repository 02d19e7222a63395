//! Lowers one function, a statement at a time.
//!
//! A [`Builder`] joins four parts, each of which keeps its own state: the names in scope, the
//! frame's layout, the modifiers of the current instruction, and the code emitted so far. The table
//! in `opcodes` names a function for each instruction, which consumes modifiers, reads operands
//! (see `operands`) and emits code.

use super::emitter::Emitter;
use super::frame::FrameLayout;
use super::globals::Globals;
use super::modifiers::Modifiers;
use super::opcodes::Opcode;
use super::optimise::KernelFacts;
use super::scope::{Binding, Scopes};
use super::{Summary, allocate, control, declarations, flow, idioms, optimise, warpgroup};
use crate::error::{ParseError, Position, Result};
use crate::ir::{Cooperation, Function, Op, Pc, Reg, Survey};
use crate::syntax::{self, Operand, Statement};
use crate::types::Type;

pub(super) struct Builder<'g, 'a> {
    pub globals: &'g mut Globals<'a>,
    pub source: &'a syntax::Function<'a>,
    pub summary: Summary,
    pub scopes: Scopes<'a>,
    pub frame: FrameLayout,
    pub code: Emitter,
    /// The modifiers and the operands of the instruction that is being lowered.
    pub modifiers: Modifiers<'a>,
    pub operands: &'a [Operand<'a>],
    /// The carry flag of `add.cc`, once something uses it.
    carry: Option<Reg>,
    /// The switch of each `.branchtargets` list, and the register that holds its index.
    branch_tables: Vec<(Pc, Reg)>,
}

impl<'g, 'a> Builder<'g, 'a> {
    pub(super) fn new(globals: &'g mut Globals<'a>, source: &'a syntax::Function<'a>) -> Self {
        Self {
            globals,
            source,
            summary: Summary::default(),
            scopes: Scopes::default(),
            frame: FrameLayout::default(),
            code: Emitter::default(),
            modifiers: Modifiers::new(source.position, ""),
            operands: &[],
            carry: None,
            branch_tables: Vec::new(),
        }
    }

    /// Lowers the function's body, and then runs each pass over it.
    pub(super) fn build(mut self) -> Result<(Function, Summary)> {
        self.locate(self.source.position);
        declarations::signature(&mut self)?;
        self.scope(self.source.body.as_deref().unwrap_or_default())?;
        control::emit_return(&mut self);
        self.run_passes()
    }

    /// Runs each pass over the code that has been emitted.
    pub(super) fn run_passes(mut self) -> Result<(Function, Summary)> {
        self.frame
            .start_stack(self.modifiers.position(), &mut self.code)?;

        let mut function = Function {
            name: self.source.name.to_owned(),
            callable: !self.source.is_kernel,
            ..Function::default()
        };
        let mut summary = self.summary;
        summary.local_bytes = self.frame.finish(&mut function);
        let mut labels = self.code.finish(&mut function);
        for instruction in &function.code {
            summary.cooperation = summary.cooperation.max(instruction.op.cooperation());
        }
        if summary.polls || !summary.shared.is_empty() {
            summary.cooperation = Cooperation::Block;
        }
        let kernel = self.source.is_kernel.then(|| KernelFacts {
            param_bytes: summary.param_bytes() as u64,
            may_gang: summary.cooperation < Cooperation::Block,
        });

        function.survey = Survey::take(&mut function);
        if summary.has_descriptors {
            warpgroup::mark_register_uses(&mut function, &mut labels);
        }
        optimise::optimise(&mut function, &mut labels, kernel);
        let blocks = flow::order(&mut function.code, &labels);
        idioms::mark(&mut function, &blocks);
        allocate::allocate(&mut function, &blocks);
        Ok((function, summary))
    }

    /// Attributes the errors and the code that follow to this place in the text.
    pub(super) fn locate(&mut self, position: Position) {
        self.modifiers.set_position(position);
        self.code.set_line(position.line);
    }

    fn scope(&mut self, statements: &'a [Statement<'a>]) -> Result<()> {
        let mark = self.scopes.open();
        let param_end = self.frame.param_end();
        for statement in statements {
            if let &Statement::Label(position, name) = statement {
                let label = self.code.new_label();
                self.scopes.bind(position, name, Binding::Label(label))?;
            }
        }
        for statement in statements {
            if let Statement::BranchTargets(position, name, targets) = statement {
                self.locate(*position);
                let table = targets
                    .iter()
                    .map(|target| self.label(target))
                    .collect::<Result<_>>()?;
                self.scopes.bind(
                    *position,
                    name,
                    Binding::BranchTable(self.branch_tables.len()),
                )?;
                let switch = self.code.new_label();
                let after = self.code.new_label();
                let index = self.code.temporary(Type::U32);
                self.branch_tables.push((switch, index));
                self.code.emit(Op::Jump(after), &[], &[]);
                self.code.place(switch);
                self.code.emit(Op::Switch(table), &[], &[index]);
                self.code.place(after);
            }
        }
        for statement in statements {
            match statement {
                Statement::Scope(inner) => self.scope(inner)?,
                Statement::Declaration(declaration) => declarations::declare(self, declaration)?,
                Statement::Label(_, name) => {
                    let label = self.label(name)?;
                    self.code.place(label);
                }
                Statement::BranchTargets(..) => {}
                Statement::Malformed(error) => return Err(ParseError::clone(error)),
                Statement::Loc(loc) => self.code.add_loc(*loc),
                Statement::Instruction(instruction) => self.instruction(instruction)?,
            }
        }
        self.scopes.close(mark);
        self.frame.release_params(param_end);
        Ok(())
    }

    fn instruction(&mut self, instruction: &'a syntax::Instruction<'a>) -> Result<()> {
        self.modifiers = Modifiers::new(instruction.position, instruction.name);
        self.operands = &instruction.operands;
        self.locate(instruction.position);
        let opcode = Opcode::find(&self.modifiers, self.globals.sm)?;
        self.code.start_instruction(opcode.role(&self.modifiers));
        match &instruction.guard {
            None => opcode.lower(self)?,
            Some(guard) => {
                let (name, negated) = match *guard {
                    Operand::Not(name) => (name, true),
                    Operand::Name(name, _) => (name, false),
                    _ => return Err(self.error("the guard must be a predicate")),
                };
                let predicate = self.read(&Operand::Name(name, 0), Type::Pred)?;
                self.only_where(predicate, !negated, |builder| opcode.lower(builder))?;
            }
        }
        match self.modifiers.remaining().first() {
            Some(modifier) => Err(self.error(format!("`.{modifier}` is not supported here"))),
            None => Ok(()),
        }
    }

    /// Emits code that runs only in the lanes where a predicate has this value.
    pub(super) fn only_where(
        &mut self,
        predicate: Reg,
        value: bool,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let inside = self.code.new_label();
        let after = self.code.new_label();
        self.code.emit(
            Op::Branch(if value {
                [inside, after]
            } else {
                [after, inside]
            }),
            &[],
            &[predicate],
        );
        self.code.place(inside);
        body(self)?;
        self.code.place(after);
        Ok(())
    }

    /// An error in the current instruction.
    pub(super) fn error(&self, message: impl AsRef<str>) -> ParseError {
        self.modifiers.error(message)
    }

    pub(super) fn carry_flag(&mut self) -> Reg {
        *self
            .carry
            .get_or_insert_with(|| self.code.temporary(Type::U32))
    }

    /// The label of a `.branchtargets` list's switch, and the register that holds its index.
    pub(super) fn branch_table(&self, index: usize) -> (Pc, Reg) {
        self.branch_tables[index]
    }
}
