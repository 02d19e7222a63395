//! Builds one function: its virtual registers and its instructions in source order.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::globals::Globals;
use super::optimise::Entry;
use super::scope::{Binding, Place, Scopes};
use super::{Summary, allocate, flow, optimise};
use crate::error::{ParseError, Position, Result};
use crate::exec::Compute;
use crate::ir::{Function, Instruction, Op, Origin, Pc, Reg, Role, Slot, Survey, Teamwork};
use crate::syntax::{self, Operand, Statement};
use crate::types::Type;

pub(super) struct Builder<'g, 'a> {
    pub globals: &'g mut Globals<'a>,
    pub source: &'a syntax::Function<'a>,
    pub scopes: Scopes<'a>,
    pub summary: Summary,
    pub function: Function,
    /// Where in the code each label stands.
    pub labels: Vec<u32>,
    constants: HashMap<Slot, Reg>,
    /// The end of the parameters in scope, and the furthest that has been.
    pub param_end: u32,
    pub param_bytes: u32,
    /// Results declared as registers, and where the caller expects them.
    pub register_results: Vec<(Place, u32)>,
    /// The carry flag of `add.cc`, once something uses it.
    pub carry: Option<Reg>,

    /// The top of the `alloca` area, once something uses it.
    pub stack_pointer: Option<Reg>,
    /// The switch of each `.branchtargets` list, and the register that holds its index.
    pub branch_tables: Vec<(Pc, Reg)>,

    /// The instruction being lowered, and its modifiers that nothing has consumed yet.
    pub position: Position,
    pub name: &'a str,
    role: Role,
    pub modifiers: SmallVec<[&'a str; 8]>,
    pub operands: &'a [Operand<'a>],
    /// The result of the last instruction, if it is a new register that nothing else names.
    pub fresh: Option<Reg>,
}

impl<'g, 'a> Builder<'g, 'a> {
    pub(super) fn new(globals: &'g mut Globals<'a>, source: &'a syntax::Function<'a>) -> Self {
        Self {
            globals,
            source,
            scopes: Scopes::default(),
            summary: Summary::default(),
            function: Function {
                name: source.name.to_owned(),
                callable: !source.is_kernel,
                ..Function::default()
            },
            labels: Vec::new(),
            constants: HashMap::new(),
            param_end: 0,
            param_bytes: 0,
            register_results: Vec::new(),
            carry: None,
            stack_pointer: None,
            branch_tables: Vec::new(),
            position: source.position,
            name: "",
            role: Role::default(),
            modifiers: SmallVec::new(),
            operands: &[],
            fresh: None,
        }
    }

    pub(super) fn build(mut self) -> Result<(Function, Summary)> {
        self.signature()?;
        self.scope(self.source.body.as_deref().unwrap_or_default())?;
        self.emit_return();
        self.start_stack()?;
        self.lay_out_frame();
        self.function.survey = Survey::take(&mut self.function);
        if self.summary.polls || !self.summary.shared.is_empty() {
            self.summary.teamwork = Teamwork::Block;
        }
        let entry = self.source.is_kernel.then(|| Entry {
            param_bytes: self.summary.param_bytes() as u64,
            may_gang: self.summary.teamwork < Teamwork::Block,
        });
        optimise::optimise(&mut self.function, &mut self.labels, entry);
        let blocks = flow::order(&mut self.function.code, &self.labels);
        allocate::allocate(&mut self.function, &blocks);
        Ok((self.function, self.summary))
    }

    fn scope(&mut self, statements: &'a [Statement<'a>]) -> Result<()> {
        let (mark, param_end) = (self.scopes.open(), self.param_end);
        for statement in statements {
            if let &Statement::Label(position, name) = statement {
                let label = self.new_label();
                self.scopes.bind(position, name, Binding::Label(label))?;
            }
        }
        for statement in statements {
            if let Statement::BranchTargets(position, name, targets) = statement {
                self.position = *position;
                let table = targets
                    .iter()
                    .map(|target| self.label(target))
                    .collect::<Result<_>>()?;
                self.scopes.bind(
                    *position,
                    name,
                    Binding::BranchTable(self.branch_tables.len()),
                )?;
                let (switch, after, index) = (
                    self.new_label(),
                    self.new_label(),
                    self.temporary(Type::U32),
                );
                self.branch_tables.push((switch, index));
                self.emit(Op::Jump(after), &[], &[]);
                self.place(switch);
                self.emit(Op::Switch(table), &[], &[index]);
                self.place(after);
            }
        }
        for statement in statements {
            match statement {
                Statement::Scope(inner) => self.scope(inner)?,
                Statement::Declaration(declaration) => self.declare(declaration)?,
                Statement::Label(_, name) => {
                    let label = self.label(name)?;
                    self.place(label);
                }
                Statement::BranchTargets(..) => {}
                Statement::Loc(loc) => self.function.locs.push(*loc),
                Statement::Instruction(instruction) => self.instruction(instruction)?,
            }
        }
        self.scopes.close(mark);
        self.param_end = param_end;
        Ok(())
    }

    fn instruction(&mut self, instruction: &'a syntax::Instruction<'a>) -> Result<()> {
        let mut words = instruction.name.split('.');
        let opcode = words.next().unwrap_or_default();
        (self.position, self.name) = (instruction.position, instruction.name);
        (self.modifiers, self.operands) = (words.collect(), &instruction.operands);
        self.role = Role::of(opcode, &self.modifiers);
        self.fresh = None;
        match &instruction.guard {
            None => self.dispatch(opcode)?,
            Some(guard) => {
                let (name, negated) = match *guard {
                    Operand::Not(name) => (name, true),
                    Operand::Name(name, _) => (name, false),
                    _ => return Err(self.error("the guard must be a predicate")),
                };
                let predicate = self.read(&Operand::Name(name, 0), Type::Pred)?;
                self.only_where(predicate, !negated, |builder| builder.dispatch(opcode))?;
            }
        }
        match self.modifiers.first() {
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
        let (inside, after) = (self.new_label(), self.new_label());
        self.emit(
            Op::Branch(if value {
                [inside, after]
            } else {
                [after, inside]
            }),
            &[],
            &[predicate],
        );
        self.place(inside);
        body(self)?;
        self.place(after);
        Ok(())
    }

    /// An error in the current instruction.
    #[cold]
    pub(super) fn error(&self, message: impl AsRef<str>) -> ParseError {
        self.position
            .error(format!("`{:.100}`: {}", self.name, message.as_ref()))
    }

    pub(super) fn new_label(&mut self) -> Pc {
        self.labels.push(0);
        self.labels.len() as Pc - 1
    }

    pub(super) fn place(&mut self, label: Pc) {
        self.labels[label as usize] = self.function.code.len() as u32;
        self.fresh = None;
    }

    /// A new register for values of this type.
    pub(super) fn temporary(&mut self, ty: Type) -> Reg {
        self.function.registers.push(Slot {
            wide: ty.is_wide(),
            constant: None,
            fixed: false,
        });
        Reg(self.function.registers.len() as u32 - 1)
    }

    pub(super) fn constant(&mut self, ty: Type, value: u64) -> Reg {
        let value = if ty.is_wide() {
            value
        } else {
            value & u64::from(u32::MAX)
        };
        let (slot, registers) = (
            Slot {
                wide: ty.is_wide(),
                constant: Some(value),
                fixed: true,
            },
            &mut self.function.registers,
        );
        *self.constants.entry(slot).or_insert_with(|| {
            registers.push(slot);
            Reg(registers.len() as u32 - 1)
        })
    }

    pub(super) fn slot(&self, reg: Reg) -> Slot {
        self.function.registers[reg.index()]
    }

    pub(super) fn emit(&mut self, op: Op, dst: &[Reg], src: &[Reg]) {
        let origin = Origin {
            line: self.position.line,
            loc: (self.function.locs.len() as u32).wrapping_sub(1),
            role: self.role,
        };
        self.summary.teamwork = self.summary.teamwork.max(op.teamwork());
        self.function
            .code
            .push(Instruction::new(op, dst, src, origin));
        self.fresh = None;
    }

    /// Emits an instruction with one result, into a new register.
    pub(super) fn value(&mut self, op: Op, ty: Type, src: &[Reg]) -> Reg {
        let dst = self.temporary(ty);
        self.emit(op, &[dst], src);
        self.fresh = Some(dst);
        dst
    }

    pub(super) fn compute(&mut self, compute: Compute, ty: Type, src: &[Reg]) -> Reg {
        self.value(Op::Compute(compute), ty, src)
    }
}
