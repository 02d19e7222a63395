//! A module's functions and variables, by name.

use std::collections::{HashMap, HashSet};

use anywarp_ptx_syntax::FeatureSet;

use crate::error::{Position, Result};
use crate::ir::cluster::TAG_SHIFT;
use crate::ir::{DYNAMIC_SHARED, Extent, FunctionId, Initial, RESERVED_SHARED, Symbol, Variable};
use crate::syntax::{self, Declaration};
use crate::types::{Space, Type};
use crate::{RegionKind, limits};

/// Unused addresses after each shared variable, so that an overrun lands in no other.
const SHARED_GAP: u64 = 16 << 10;

/// What a name outside any function stands for.
#[derive(Clone, Copy)]
pub(super) enum Global {
    Variable(u32, Space),
    Shared(u32),
    DynamicShared,
    Function(FunctionId),
    /// Declared `.extern`, and defined nowhere in the module.
    Undefined,
}

pub(super) struct SharedVariable {
    pub extent: Extent,
    pub align: u64,
    /// Whether it is the block's reserved memory, which counts towards no size.
    pub is_reserved: bool,
}

pub(super) struct Globals<'a> {
    names: HashMap<&'a str, Global>,
    element_types: HashMap<&'a str, Type>,
    /// Each function's definition, or else its declaration.
    pub functions: Vec<&'a syntax::Function<'a>>,
    pub variables: Vec<Variable>,
    /// In order of address; the first is the reserved memory.
    pub shared: Vec<SharedVariable>,
    pub address_taken: HashSet<FunctionId>,
    pub const_bytes: u64,

    /// Whether shared addresses can name a block: see [`ir::cluster`](crate::ir::cluster).
    pub has_tags: bool,
    /// The 80 of `.target sm_80`.
    pub sm: u32,
    /// Whether the target is `sm_90a`, the only one with `wgmma`.
    pub has_warpgroups: bool,
    next_shared: u64,
}

impl<'a> Globals<'a> {
    pub(super) fn declare(tree: &'a syntax::Module<'a>) -> Result<Self> {
        let reserved = Extent {
            name: "reserved".into(),
            address: RESERVED_SHARED.start,
            len: RESERVED_SHARED.len() as u32,
            storage: 0,
        };
        let mut globals = Self {
            names: HashMap::new(),
            element_types: tree
                .variables
                .iter()
                .map(|variable| (variable.name, variable.ty))
                .collect(),
            functions: Vec::new(),
            variables: Vec::new(),
            shared: vec![SharedVariable {
                extent: reserved,
                align: 1,
                is_reserved: true,
            }],
            address_taken: HashSet::new(),
            const_bytes: 0,
            has_tags: super::cluster::needs_tags(tree),
            sm: tree.target.sm,
            has_warpgroups: tree.target.sm == 90
                && tree.target.features == FeatureSet::ArchitectureSpecific,
            next_shared: u64::from(DYNAMIC_SHARED) + 2 * limits::SHARED_BYTES,
        };
        // Definitions come first, so that declarations matter only where there is none.
        for function in tree
            .functions
            .iter()
            .filter(|function| function.body.is_some())
        {
            let global = globals.add_function(function);
            globals.define(function.position, function.name, global)?;
        }
        for variable in tree.variables.iter().filter(|variable| !variable.is_extern) {
            let global = globals.add_variable(variable)?;
            globals.define(variable.position, variable.name, global)?;
        }
        for &(position, alias, name) in &tree.aliases {
            let Some(function @ Global::Function(_)) = globals.get(name) else {
                return Err(position.error(format!("`{name}` is not a function of this module")));
            };
            globals.define(position, alias, function)?;
        }
        for function in &tree.functions {
            globals
                .names
                .entry(function.name)
                .or_insert(Global::Undefined);
        }
        for variable in tree.variables.iter().filter(|variable| variable.is_extern) {
            let global = globals.add_variable(variable)?;
            globals.names.entry(variable.name).or_insert(global);
        }
        for variable in tree.variables.iter().filter(|variable| !variable.is_extern) {
            globals.initialise(globals.names[variable.name], variable)?;
        }
        Ok(globals)
    }

    pub(super) fn get(&self, name: &str) -> Option<Global> {
        self.names.get(name).copied()
    }

    /// What `name[1]` steps over.
    pub(super) fn element_type(&self, name: &str) -> Type {
        self.element_types.get(name).copied().unwrap_or(Type::B8)
    }

    pub(super) fn variable_names(&self) -> HashMap<String, usize> {
        let variable = |(&name, global): (&&str, &Global)| match *global {
            Global::Variable(index, _) => Some((name.to_owned(), index as usize)),
            _ => None,
        };
        self.names.iter().filter_map(variable).collect()
    }

    fn define(&mut self, position: Position, name: &'a str, global: Global) -> Result<()> {
        match self.names.insert(name, global) {
            None => Ok(()),
            Some(_) => Err(position.error(format!("`{name}` is defined twice"))),
        }
    }

    fn add_function(&mut self, function: &'a syntax::Function<'a>) -> Global {
        self.functions.push(function);
        Global::Function(FunctionId(self.functions.len() as u32 - 1))
    }

    /// Finds room for a global, constant or shared variable, wherever it is declared.
    pub(super) fn add_variable(&mut self, declaration: &Declaration<'_>) -> Result<Global> {
        let &Declaration {
            position,
            name,
            bytes,
            align,
            ..
        } = declaration;
        let (space, kind) = match declaration.space {
            Some(Space::Shared) if declaration.is_extern => return Ok(Global::DynamicShared),
            Some(Space::Shared) => return self.add_shared(declaration),
            Some(Space::Global | Space::Const) if declaration.is_extern => {
                return Ok(Global::Undefined);
            }
            Some(Space::Global) if declaration.is_managed => (Space::Global, RegionKind::Managed),
            Some(Space::Global) => (Space::Global, RegionKind::Variable),
            Some(Space::Const) => (Space::Const, RegionKind::Constant),
            _ => return Err(position.error(format!("`{name}` must be declared inside a function"))),
        };
        if space == Space::Const {
            self.const_bytes = self.const_bytes.next_multiple_of(align) + bytes;
            if self.const_bytes > limits::CONST_BYTES {
                let most = limits::CONST_BYTES >> 10;
                return Err(
                    position.error(format!("a module may have up to {most} KiB of constants"))
                );
            }
        }
        self.variables.push(Variable {
            name: name.to_owned(),
            kind,
            bytes: bytes as usize,
            align: align as usize,
            initial: Vec::new(),
        });
        Ok(Global::Variable(self.variables.len() as u32 - 1, space))
    }

    fn add_shared(&mut self, declaration: &Declaration<'_>) -> Result<Global> {
        let &Declaration {
            position,
            name,
            bytes,
            align,
            ..
        } = declaration;
        if bytes > limits::SHARED_BYTES {
            let most = limits::SHARED_BYTES >> 10;
            return Err(position.error(format!(
                "`{name}` is over {most} KiB, the most shared memory"
            )));
        }
        let address = self.next_shared.next_multiple_of(align.max(1024));
        self.next_shared = address + bytes + SHARED_GAP;
        let address_bits = if self.has_tags { TAG_SHIFT } else { u32::BITS };
        if self.next_shared >> address_bits != 0 {
            return Err(position.error("the module has too many shared variables; split it"));
        }
        let extent = Extent {
            name: name.into(),
            address: address as u32,
            len: bytes as u32,
            storage: 0,
        };
        self.shared.push(SharedVariable {
            extent,
            align,
            is_reserved: false,
        });
        Ok(Global::Shared(self.shared.len() as u32 - 1))
    }

    /// Resolves a variable's initial values, once every name is known.
    pub(super) fn initialise(
        &mut self,
        global: Global,
        declaration: &Declaration<'_>,
    ) -> Result<()> {
        let Global::Variable(index, _) = global else {
            return Ok(());
        };
        let position = declaration.position;
        let ty = declaration.ty;
        let mut values = Vec::with_capacity(declaration.initial.len());
        for &(element, initial) in &declaration.initial {
            let (symbol, value, shift) = match initial {
                syntax::Initial::Number(number) => {
                    let bits = number.to_bits(ty);
                    (
                        None,
                        bits.ok_or_else(|| {
                            position.error(format!("{ty} cannot hold a float constant"))
                        })?,
                        0,
                    )
                }
                syntax::Initial::Address { name, offset, byte }
                    if byte.is_some() || ty.is_wide() =>
                {
                    (
                        Some(self.symbol(position, name)?),
                        offset as u64,
                        8 * byte.unwrap_or(0),
                    )
                }
                syntax::Initial::Address { .. } => {
                    return Err(position.error(format!("{ty} cannot hold an address")));
                }
            };
            let is_one_byte = matches!(initial, syntax::Initial::Address { byte: Some(_), .. });
            let size = if is_one_byte {
                1
            } else {
                ty.bytes().min(8) as u8
            };
            values.push(Initial {
                offset: element as usize * ty.bytes(),
                value,
                symbol,
                shift,
                size,
            });
        }
        self.variables[index as usize].initial = values;
        Ok(())
    }

    fn symbol(&mut self, position: Position, name: &str) -> Result<Symbol> {
        match self.get(name) {
            Some(Global::Variable(index, _)) => Ok(Symbol::Variable(index)),
            Some(Global::Function(id)) => {
                self.address_taken.insert(id);
                Ok(Symbol::Function(id))
            }
            _ => Err(position.error(format!(
                "`{name}` is not a function, or a global or constant variable, of this module"
            ))),
        }
    }
}
