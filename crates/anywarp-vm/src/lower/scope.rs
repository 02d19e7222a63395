//! Names inside a function, with the scopes that braces open.
//!
//! `%r<1000000>` costs nothing: a register is made when it is first named.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::emitter::Emitter;
use super::globals::Global;
use crate::error::{Position, Result};
use crate::ir::{Pc, Reg};
use crate::syntax::Declaration;
use crate::types::Type;

/// A register and its declared type.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub reg: Reg,
    pub ty: Type,
}

/// The parts of a vector register, or a scalar one alone.
pub(super) type Places = SmallVec<[Place; 4]>;

#[derive(Clone, Copy)]
pub(super) enum Binding {
    Register(RegisterName),
    KernelParam {
        offset: u64,
        ty: Type,
    },
    Frame {
        address: u32,
        len: u32,
        ty: Type,
        is_param: bool,
    },
    Global(Global, Type),
    Label(Pc),
    BranchTable(usize),
}

/// One name of a `.reg` declaration.
#[derive(Clone, Copy)]
pub(super) struct RegisterName {
    declaration: u32,
    /// The 3 of `%r3`, or in a declaration the 4 of `%r<4>`.
    number: u32,
    pub ty: Type,
    /// Parts of a vector. A `.b128` is two of `.b64`.
    pub parts: u32,
}

/// A name, and whether it is the prefix of numbered registers.
type Key<'a> = (&'a str, bool);

#[derive(Default)]
pub(super) struct Scopes<'a> {
    /// Each name's bindings with their depths, innermost last.
    bindings: HashMap<Key<'a>, SmallVec<[(usize, Binding); 1]>>,
    bound: Vec<Key<'a>>,
    depth: usize,
    declarations: u32,
    /// The register of each declaration, number and part that has been named.
    registers: HashMap<[u32; 3], Reg>,
}

impl<'a> Scopes<'a> {
    pub(super) fn open(&mut self) -> usize {
        self.depth += 1;
        self.bound.len()
    }

    pub(super) fn close(&mut self, mark: usize) {
        self.depth -= 1;
        for key in self.bound.drain(mark..) {
            self.bindings.get_mut(&key).and_then(SmallVec::pop);
        }
    }

    pub(super) fn bind(
        &mut self,
        position: Position,
        name: &'a str,
        binding: Binding,
    ) -> Result<()> {
        self.bind_key(position, (name, false), binding)
    }

    pub(super) fn bind_registers(&mut self, declaration: &Declaration<'a>) -> Result<()> {
        self.declarations += 1;
        let (ty, parts) = match declaration.ty {
            Type::B128 => (Type::B64, 2),
            ty => (ty, declaration.vector),
        };
        let name = RegisterName {
            declaration: self.declarations,
            number: declaration.range.unwrap_or(0),
            ty,
            parts,
        };
        self.bind_key(
            declaration.position,
            (declaration.name, declaration.range.is_some()),
            Binding::Register(name),
        )
    }

    fn bind_key(&mut self, position: Position, key: Key<'a>, binding: Binding) -> Result<()> {
        let bindings = self.bindings.entry(key).or_default();
        if bindings
            .last()
            .is_some_and(|&(depth, _)| depth == self.depth)
        {
            return Err(position.error(format!("`{}` is declared twice", key.0)));
        }
        bindings.push((self.depth, binding));
        self.bound.push(key);
        Ok(())
    }

    pub(super) fn get(&self, name: &'a str) -> Option<Binding> {
        let exact = self
            .bindings
            .get(&(name, false))
            .and_then(|bindings| bindings.last().copied());
        let digits = name
            .bytes()
            .rev()
            .take(10)
            .take_while(u8::is_ascii_digit)
            .count();
        // The prefix may itself end in digits, so longer ones are tried in turn.
        let numbered = (name.len() - digits..name.len()).find_map(|split| {
            let prefix = &name[..split];
            let number = name[split..].parse().ok()?;
            self.bindings
                .get(&(prefix, true))?
                .iter()
                .rev()
                .find_map(|&(depth, binding)| match binding {
                    Binding::Register(all) if number < all.number => {
                        Some((depth, Binding::Register(RegisterName { number, ..all })))
                    }
                    _ => None,
                })
        });
        numbered
            .into_iter()
            .chain(exact)
            .max_by_key(|&(depth, _)| depth)
            .map(|(_, binding)| binding)
    }

    /// One part of a register, which is made if this is its first use.
    pub(super) fn part(&mut self, code: &mut Emitter, name: RegisterName, part: u32) -> Place {
        let key = [name.declaration, name.number, part];
        let reg = self.registers.get(&key).copied().unwrap_or_else(|| {
            let reg = code.temporary(name.ty);
            self.registers.insert(key, reg);
            reg
        });
        Place { reg, ty: name.ty }
    }

    /// The scalar register with this name, which may be a part of a vector, as `v.x` is.
    pub(super) fn find_register(&mut self, code: &mut Emitter, name: &'a str) -> Option<Place> {
        if let Some(Binding::Register(register @ RegisterName { parts: 1, .. })) = self.get(name) {
            return Some(self.part(code, register, 0));
        }
        let (vector, suffix) = name.rsplit_once('.')?;
        let Binding::Register(register) = self.get(vector)? else {
            return None;
        };
        let part = ["x", "y", "z", "w", "r", "g", "b", "a"]
            .iter()
            .position(|&part| part == suffix)? as u32
            % 4;
        (part < register.parts).then(|| self.part(code, register, part))
    }
}
