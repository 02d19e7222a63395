//! Reads and writes the operands of the current instruction.

use smallvec::SmallVec;

use super::builder::Builder;
use super::globals::Global;
use super::scope::{Binding, Place};
use super::{cluster, special};
use crate::error::Result;
use crate::ir::{Access, Alu, Cooperation, DYNAMIC_SHARED, Op, Pc, Reg, Regs, Special, Symbol};
use crate::syntax::Operand;
use crate::types::{Space, Type};

/// One part of a vector operand.
#[derive(Clone)]
pub(super) enum Part<'a> {
    Operand(Operand<'a>),
    Place(Place),
}

pub(super) type Parts<'a> = SmallVec<[Part<'a>; 4]>;

/// Whether a register may be wider than the instruction's type, as in `ld`, `st` and `cvt`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    Exact,
    OrWider,
}

impl<'a> Builder<'_, 'a> {
    /// What a name means here.
    pub(super) fn look_up(&self, name: &'a str) -> Option<Binding> {
        self.scopes.get(name).or_else(|| {
            let global = self.globals.get(name)?;
            let ty = self.globals.element_type(name);
            Some(Binding::Global(global, ty))
        })
    }

    /// The scalar register with this name, if there is one.
    pub(super) fn find_register(&mut self, name: &'a str) -> Option<Place> {
        self.scopes.find_register(&mut self.code, name)
    }

    pub(super) fn register(&mut self, name: &'a str) -> Result<Place> {
        self.find_register(name)
            .ok_or_else(|| self.error(format!("`{name}` is not a declared scalar register")))
    }

    pub(super) fn label(&self, name: &'a str) -> Result<Pc> {
        match self.scopes.get(name) {
            Some(Binding::Label(label)) => Ok(label),
            _ => Err(self
                .modifiers
                .position()
                .error(format!("`{name}` is not a label in scope"))),
        }
    }

    pub(super) fn arity(&self, count: usize) -> Result<()> {
        match self.operands.len() {
            found if found == count => Ok(()),
            found => Err(self.error(format!("takes {count} operands, not {found}"))),
        }
    }

    pub(super) fn operand(&self, index: usize) -> Result<&'a Operand<'a>> {
        self.operands
            .get(index)
            .ok_or_else(|| self.error("has too few operands"))
    }

    pub(super) fn source(&mut self, index: usize, ty: Type) -> Result<Reg> {
        self.read(self.operand(index)?, ty)
    }

    /// Reads all operands after the first, which must be as many as `types`.
    pub(super) fn sources(&mut self, types: &[Type]) -> Result<Regs> {
        self.arity(types.len() + 1)?;
        (1..)
            .zip(types)
            .map(|(index, &ty)| self.source(index, ty))
            .collect()
    }

    /// An operand that must be a constant.
    pub(super) fn immediate(&mut self, index: usize) -> Result<u64> {
        let reg = self.source(index, Type::U32)?;
        self.code
            .slot(reg)
            .constant
            .ok_or_else(|| self.error(format!("operand {} must be a constant", index + 1)))
    }

    /// Lowers `op d, a, ...` to one computation.
    pub(super) fn simple(&mut self, alu: Alu, result: Type, types: &[Type]) -> Result<()> {
        let sources = self.sources(types)?;
        self.finish(alu, result, &sources)
    }

    /// Computes the first operand.
    pub(super) fn finish(&mut self, alu: Alu, ty: Type, sources: &[Reg]) -> Result<()> {
        let value = self.code.compute(alu, ty, sources);
        self.set_result(ty, value)
    }

    pub(super) fn set_result(&mut self, ty: Type, value: Reg) -> Result<()> {
        self.write(
            &Part::Operand(self.operand(0)?.clone()),
            ty,
            Fit::Exact,
            value,
        )
    }

    pub(super) fn read(&mut self, operand: &Operand<'a>, ty: Type) -> Result<Reg> {
        self.read_operand(operand, ty, Fit::Exact)
    }

    pub(super) fn read_part(&mut self, part: &Part<'a>, ty: Type, fit: Fit) -> Result<Reg> {
        match part {
            Part::Operand(operand) => self.read_operand(operand, ty, fit),
            Part::Place(place) => self.read_place(*place, ty, fit),
        }
    }

    pub(super) fn read_operand(
        &mut self,
        operand: &Operand<'a>,
        ty: Type,
        fit: Fit,
    ) -> Result<Reg> {
        match *operand {
            Operand::Number(number) => match number.to_bits(ty) {
                Some(bits) => Ok(self.code.constant(ty, bits)),
                None => Err(self.error(format!("a float constant cannot be used as {ty}"))),
            },
            Operand::Name(name, offset) => {
                if let Some(place) = self.find_register(name) {
                    let value = self.read_place(place, ty, fit)?;
                    return Ok(self.code.add_constant(value, ty, offset as u64));
                }
                match special::read(self, name, ty) {
                    Some(value) => Ok(value),
                    None => self.take_address(name, offset, ty),
                }
            }
            Operand::Element(name, index) => {
                let offset = self.element_offset(name, index);
                self.take_address(name, offset, ty)
            }
            Operand::Not(name) if ty == Type::Pred => {
                let predicate = self.read(&Operand::Name(name, 0), ty)?;
                Ok(self.code.negate_predicate(predicate))
            }
            Operand::Vector(ref parts) if parts.len() == 1 => self.read_operand(&parts[0], ty, fit),
            _ => Err(self.error(format!("expected a register or a constant of type {ty}"))),
        }
    }

    fn take_address(&mut self, name: &'a str, offset: i64, ty: Type) -> Result<Reg> {
        let (address, space) = self.variable_address(name, offset, ty)?;
        Ok(cluster::own_address(self, address, space))
    }

    fn read_place(&mut self, place: Place, ty: Type, fit: Fit) -> Result<Reg> {
        self.check_fit(place, ty, fit)?;
        Ok(self.code.resize(place.reg, ty.is_wide(), false))
    }

    fn check_fit(&self, place: Place, ty: Type, fit: Fit) -> Result<()> {
        let has = place.ty.bits();
        let needs = ty.bits();
        if has == needs || fit == Fit::OrWider && has > needs {
            return Ok(());
        }
        Err(self.error(format!("a {} register cannot be used as {ty}", place.ty)))
    }

    /// The register that a destination names; `None` for `_`.
    pub(super) fn destination(
        &mut self,
        part: &Part<'a>,
        ty: Type,
        fit: Fit,
    ) -> Result<Option<Place>> {
        let place = match *part {
            Part::Place(place) => place,
            Part::Operand(Operand::Name("_", 0)) => return Ok(None),
            Part::Operand(Operand::Name(name, 0)) => self.register(name)?,
            Part::Operand(_) => return Err(self.error("a destination must be a register")),
        };
        self.check_fit(place, ty, fit)?;
        Ok(Some(place))
    }

    /// Sets a destination. `value` must not be used afterwards. If it is narrower than the register
    /// it must already be extended to 32 bits.
    pub(super) fn write(&mut self, part: &Part<'a>, ty: Type, fit: Fit, value: Reg) -> Result<()> {
        if let Some(place) = self.destination(part, ty, fit)? {
            let value = self.code.resize(value, place.ty.is_wide(), ty.is_signed());
            self.code.assign(place.reg, value);
        }
        Ok(())
    }

    /// Emits an instruction with any number of destinations.
    pub(super) fn emit_into(
        &mut self,
        op: Op,
        destinations: &[(Part<'a>, Type)],
        fit: Fit,
        src: &[Reg],
    ) -> Result<()> {
        let mut dst = Regs::new();
        let mut widened = Vec::new();
        for (part, ty) in destinations {
            let place = self.destination(part, *ty, fit)?;
            let direct = place.filter(|place| place.ty.is_wide() == ty.is_wide());
            let reg = direct.map_or_else(|| self.code.temporary(*ty), |place| place.reg);
            dst.push(reg);
            widened.extend(direct.is_none().then_some((part, *ty, reg)));
        }
        self.code.emit(op, &dst, src);
        widened
            .into_iter()
            .try_for_each(|(part, ty, reg)| self.write(part, ty, fit, reg))
    }

    /// The `count` parts of `{a, b}` or of a vector register, or the operand itself.
    pub(super) fn parts(&mut self, index: usize, count: usize) -> Result<Parts<'a>> {
        let parts = self.all_parts(index)?;
        if parts.len() == count {
            return Ok(parts);
        }
        Err(self.error(format!(
            "operand {} must have {count} parts, not {}",
            index + 1,
            parts.len()
        )))
    }

    pub(super) fn all_parts(&mut self, index: usize) -> Result<Parts<'a>> {
        match self.operand(index)? {
            Operand::VectorAndPredicate(..) => Err(self.error("has no predicate as a result")),
            operand => Ok(self.parts_of(operand)),
        }
    }

    pub(super) fn parts_of(&mut self, operand: &Operand<'a>) -> Parts<'a> {
        if let Operand::Vector(parts) | Operand::VectorAndPredicate(parts, _) = operand {
            return parts.iter().cloned().map(Part::Operand).collect();
        }
        if let Operand::Name(name, 0) = *operand
            && let Some(Binding::Register(register)) = self.look_up(name)
        {
            return (0..register.parts)
                .map(|part| Part::Place(self.scopes.part(&mut self.code, register, part)))
                .collect();
        }
        Parts::from_elem(Part::Operand(operand.clone()), 1)
    }

    pub(super) fn read_vector(
        &mut self,
        index: usize,
        count: usize,
        ty: Type,
        fit: Fit,
    ) -> Result<Regs> {
        self.parts(index, count)?
            .iter()
            .map(|part| self.read_part(part, ty, fit))
            .collect()
    }

    pub(super) fn vector_destinations(
        &mut self,
        index: usize,
        count: usize,
        ty: Type,
    ) -> Result<SmallVec<[(Part<'a>, Type); 4]>> {
        Ok(self
            .parts(index, count)?
            .into_iter()
            .map(|part| (part, ty))
            .collect())
    }

    /// The first operand as `d` or `d|p`.
    pub(super) fn paired_destinations(
        &mut self,
        ty: Type,
    ) -> Result<SmallVec<[(Part<'a>, Type); 2]>> {
        let named = |name| Part::Operand(Operand::Name(name, 0));
        Ok(match self.operand(0)? {
            &Operand::Pair(first, second) => {
                [(named(first), ty), (named(second), Type::Pred)].into()
            }
            single => SmallVec::from_elem((Part::Operand(single.clone()), ty), 1),
        })
    }

    /// Reads `[base + offset]`: returns the base, and puts the offset in `access`, whose space
    /// becomes that of the variable if one is named.
    pub(super) fn address(&mut self, index: usize, access: &mut Access) -> Result<Reg> {
        self.address_in(self.operand(index)?, index, access)
    }

    /// The same, of an operand that stands in for the one at `index`.
    pub(super) fn address_in(
        &mut self,
        operand: &Operand<'a>,
        index: usize,
        access: &mut Access,
    ) -> Result<Reg> {
        let (name, offset) = match *operand {
            Operand::Address(name, offset) => (name, offset),
            Operand::Element(name, index) => (Some(name), self.element_offset(name, index)),
            _ => {
                return Err(self.error(format!(
                    "operand {} must be an address in brackets",
                    index + 1
                )));
            }
        };
        access.offset = offset as u64;
        let Some(name) = name else {
            return Ok(self.code.constant(Type::U64, 0));
        };
        if let Some(place) = self.find_register(name) {
            if place.ty.bits() < 32 {
                return Err(self.error(format!("a {} register cannot hold an address", place.ty)));
            }
            if access.space == Space::Param && !self.source.is_kernel {
                access.space = Space::Local;
            }
            let is_wide = place.ty.is_wide() || access.space.window() == 0;
            return Ok(self.code.resize(place.reg, is_wide, false));
        }
        let is_param = matches!(
            self.look_up(name),
            Some(Binding::Frame { is_param: true, .. })
        );
        let (base, space) = self.variable_address(name, 0, Type::U64)?;
        if !(access.space == space
            || access.space == Space::Generic
            || is_param && access.space == Space::Param)
        {
            return Err(self.error(format!("`{name}` is not in {} memory", access.space)));
        }
        access.space = space;
        Ok(base)
    }

    fn element_offset(&mut self, name: &'a str, index: i64) -> i64 {
        match self.look_up(name) {
            Some(
                Binding::KernelParam { ty, .. }
                | Binding::Frame { ty, .. }
                | Binding::Global(_, ty),
            ) => index.wrapping_mul(ty.bytes() as i64),
            _ => 0,
        }
    }

    /// The address of a variable or function within its space.
    pub(super) fn variable_address(
        &mut self,
        name: &'a str,
        offset: i64,
        ty: Type,
    ) -> Result<(Reg, Space)> {
        let plus = |base: u64| base.wrapping_add_signed(offset);
        let global = match self.look_up(name) {
            _ if ty.bits() < 32 || ty.is_float() => {
                return Err(self.error(format!("`{name}` is not a declared {ty} register")));
            }
            Some(Binding::KernelParam { offset, .. }) => {
                return Ok((self.code.constant(ty, plus(offset)), Space::Param));
            }
            Some(Binding::Frame { address, .. }) => {
                return Ok((
                    self.code
                        .value(Op::FrameAddress(plus(address.into())), ty, &[]),
                    Space::Local,
                ));
            }
            Some(Binding::Global(global, _)) => global,
            Some(_) => return Err(self.error(format!("`{name}` cannot be used here"))),
            None => return Err(self.error(format!("`{name}` is not declared"))),
        };
        let (symbol, space) = match global {
            Global::DynamicShared => {
                self.summary.cooperation = Cooperation::Block;
                return Ok((
                    self.code.constant(ty, plus(DYNAMIC_SHARED.into())),
                    Space::Shared,
                ));
            }
            Global::Shared(index) => {
                self.summary.shared.insert(index);
                if self.globals.has_warpgroups {
                    let address = Op::Special(Special::SharedAddress(index));
                    let address = self.code.value(address, ty, &[]);
                    return Ok((self.code.add_constant(address, ty, plus(0)), Space::Shared));
                }
                let address = self.globals.shared[index as usize].extent.address;
                return Ok((self.code.constant(ty, plus(address.into())), Space::Shared));
            }
            Global::Undefined => return Err(self.undefined(name)),
            _ if !ty.is_wide() => {
                return Err(self.error(format!("the address of `{name}` needs 64 bits")));
            }
            Global::Variable(index, space) => (Symbol::Variable(index), space),
            Global::Function(id) => {
                self.globals.address_taken.insert(id);
                (Symbol::Function(id), Space::Generic)
            }
        };
        Ok((
            self.code.value(Op::Address(symbol, offset as u64), ty, &[]),
            space,
        ))
    }

    pub(super) fn undefined(&self, name: &str) -> crate::ParseError {
        self.error(format!(
            "`{name}` is declared but not defined, and modules are not linked"
        ))
    }
}
