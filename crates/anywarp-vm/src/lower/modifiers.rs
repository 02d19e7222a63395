//! Consumes the dotted words of the current instruction, in any order but that of its types.

use smallvec::SmallVec;

use crate::error::{ParseError, Position, Result};
use crate::ir::{MemoryOrder, Scope};
use crate::num::Rounding;
use crate::types::{Space, Type};

/// The modifiers of one instruction that nothing has consumed yet.
pub(super) struct Modifiers<'a> {
    position: Position,
    /// The opcode with all of its modifiers, such as `ld.global.u32`.
    instruction: &'a str,
    words: SmallVec<[&'a str; 8]>,
}

impl<'a> Modifiers<'a> {
    pub(super) fn new(position: Position, instruction: &'a str) -> Self {
        Self {
            position,
            instruction,
            words: instruction.split('.').skip(1).collect(),
        }
    }

    pub(super) fn position(&self) -> Position {
        self.position
    }

    /// Points errors at a statement that is not an instruction.
    pub(super) fn set_position(&mut self, position: Position) {
        self.position = position;
    }

    pub(super) fn instruction(&self) -> &'a str {
        self.instruction
    }

    pub(super) fn opcode(&self) -> &'a str {
        self.instruction.split('.').next().unwrap_or_default()
    }

    pub(super) fn remaining(&self) -> &[&'a str] {
        &self.words
    }

    /// Whether one of these modifiers is present. It is not consumed.
    pub(super) fn has_any(&self, names: &[&str]) -> bool {
        self.words.iter().any(|word| names.contains(word))
    }

    /// An error in this instruction.
    #[cold]
    pub(super) fn error(&self, message: impl AsRef<str>) -> ParseError {
        self.position
            .error(format!("`{:.100}`: {}", self.instruction, message.as_ref()))
    }

    /// Consumes a modifier, and says whether it was present.
    pub(super) fn flag(&mut self, name: &str) -> bool {
        self.choice(&[(name, ())]).is_some()
    }

    /// Consumes the first modifier that is among `choices`.
    pub(super) fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.consume(|modifier| Some(choices.iter().find(|choice| choice.0 == modifier)?.1))
    }

    pub(super) fn required<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        self.choice(choices).ok_or_else(|| {
            let names: Vec<_> = choices
                .iter()
                .map(|choice| format!(".{}", choice.0))
                .collect();
            self.error(format!("needs one of {}", names.join(", ")))
        })
    }

    pub(super) fn consume<T>(&mut self, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        let mut modifiers = self.words.iter().enumerate();
        let (index, value) =
            modifiers.find_map(|(index, modifier)| Some((index, read(modifier)?)))?;
        self.words.remove(index);
        Some(value)
    }

    /// Consumes modifiers that cannot change a result.
    pub(super) fn hints(&mut self, names: &[&str]) {
        self.words.retain(|modifier| !names.contains(modifier));
    }

    /// Consumes the first type, which must satisfy `allowed`.
    pub(super) fn type_where(&mut self, allowed: impl Fn(Type) -> bool) -> Result<Type> {
        match self.consume(Type::named) {
            Some(ty) if allowed(ty) => Ok(ty),
            Some(ty) => Err(self.error(format!("the type {ty} is not supported here"))),
            None => Err(self.error("a supported type is missing")),
        }
    }

    pub(super) fn type_among(&mut self, allowed: &[Type]) -> Result<Type> {
        self.type_where(|ty| allowed.contains(&ty))
    }

    pub(super) fn has_float_type(&self) -> bool {
        self.words
            .iter()
            .rev()
            .find_map(|modifier| Type::named(modifier))
            .is_some_and(Type::is_float)
    }

    pub(super) fn rounding(&mut self) -> Option<Rounding> {
        self.choice(&[
            ("rn", Rounding::Nearest),
            ("rz", Rounding::Zero),
            ("rm", Rounding::Down),
            ("rp", Rounding::Up),
        ])
    }

    /// The state space; generic if none is named. An address itself says whose shared memory it is in.
    pub(super) fn space(&mut self) -> Space {
        let space = self.consume(|modifier| match modifier {
            "global" => Some(Space::Global),
            "shared" | "shared::cta" | "shared::cluster" => Some(Space::Shared),
            "param" | "param::entry" | "param::func" => Some(Space::Param),
            "local" => Some(Space::Local),
            "const" => Some(Space::Const),
            _ => None,
        });
        space.unwrap_or(Space::Generic)
    }

    pub(super) fn order(&mut self) -> Option<MemoryOrder> {
        self.choice(&[
            ("weak", MemoryOrder::Weak),
            ("volatile", MemoryOrder::Relaxed),
            ("relaxed", MemoryOrder::Relaxed),
            ("acquire", MemoryOrder::Acquire),
            ("release", MemoryOrder::Release),
            ("acq_rel", MemoryOrder::AcquireRelease),
        ])
    }

    pub(super) fn memory_scope(&mut self) -> Option<Scope> {
        self.choice(&[
            ("cta", Scope::Block),
            ("cluster", Scope::Cluster),
            ("gpu", Scope::Device),
            ("sys", Scope::System),
        ])
    }
}
