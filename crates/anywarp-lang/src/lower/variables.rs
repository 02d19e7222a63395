//! The variables that live in registers, as a stack of their current values.

use std::ops::{Index, IndexMut};

use super::value::{Origin, Value};

/// The value of each variable at one point of the code, indexed by slot. A scope ends by truncating
/// the stack, and a branch or a loop works with clones of it.
#[derive(Clone, Default)]
pub(super) struct Variables {
    slots: Vec<Slot>,
    /// How many variables there have been. It never goes back, so no serial is used twice.
    declared: usize,
}

#[derive(Clone, PartialEq)]
struct Slot {
    serial: usize,
    value: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct VariableId {
    /// The position on the stack, which a later variable may take over.
    pub(super) slot: usize,
    serial: usize,
    pub(super) origin: Origin,
}

impl Variables {
    pub(super) fn declare(&mut self, origin: Origin, value: Value) -> VariableId {
        let slot = self.push(value);
        VariableId {
            slot,
            serial: self.declared,
            origin,
        }
    }

    /// Adds a variable that the source does not name, such as a loop's counter. Returns its slot.
    pub(super) fn push(&mut self, value: Value) -> usize {
        self.declared += 1;
        self.slots.push(Slot {
            serial: self.declared,
            value,
        });
        self.slots.len() - 1
    }

    pub(super) fn is_alive(&self, id: &VariableId) -> bool {
        self.slots
            .get(id.slot)
            .is_some_and(|slot| slot.serial == id.serial)
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.slots.truncate(len);
    }

    /// Goes back to the first `len` variables of an earlier clone.
    pub(super) fn restore(&mut self, earlier: &Self, len: usize) {
        self.slots = earlier.slots[..len].to_vec();
    }

    /// Whether every variable of an earlier clone is still here, with the same value.
    pub(super) fn is_unchanged_since(&self, earlier: &Self) -> bool {
        self.slots.starts_with(&earlier.slots)
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &Value> {
        self.slots.iter().map(|slot| &slot.value)
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        self.slots.iter_mut().map(|slot| &mut slot.value)
    }
}

impl Index<usize> for Variables {
    type Output = Value;

    fn index(&self, slot: usize) -> &Value {
        &self.slots[slot].value
    }
}

impl IndexMut<usize> for Variables {
    fn index_mut(&mut self, slot: usize) -> &mut Value {
        &mut self.slots[slot].value
    }
}
