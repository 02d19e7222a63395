//! The attributes of a launch, which a graph's kernel node keeps.

use anywarp_sys::{LaunchAttribute, LaunchAttributeId as Id, LaunchAttributeValue, Status};

use crate::Result;

/// Those that were given. Any other is all zero.
#[derive(Clone, Default)]
pub(crate) struct LaunchAttributes(Vec<LaunchAttribute>);

impl LaunchAttributes {
    pub(crate) fn new(given: &[LaunchAttribute]) -> Result<Self> {
        let mut attributes = Self::default();
        for attribute in given {
            attributes.set(attribute.id, attribute.value)?;
        }
        Ok(attributes)
    }

    pub(crate) fn set(&mut self, id: Id, given: LaunchAttributeValue) -> Result {
        // The rest of the union need not be initialised.
        let mut value = LaunchAttributeValue::default();
        for index in 0..words_in(id)? {
            value[index / 2] |= u64::from(word(&given, index)) << (index % 2 * 32);
        }
        self.0.retain(|attribute| attribute.id != id);
        self.0.push(LaunchAttribute { id, value });
        Ok(())
    }

    pub(crate) fn get(&self, id: Id) -> Result<LaunchAttributeValue> {
        words_in(id).map(|_| self.value(id))
    }

    pub(crate) fn is_cooperative(&self) -> bool {
        word(&self.value(Id::COOPERATIVE), 0) != 0
    }

    /// Whether the kernel may start before the one ahead of it has ended.
    pub(crate) fn starts_early(&self) -> bool {
        word(&self.value(Id::PROGRAMMATIC_STREAM_SERIALIZATION), 0) != 0
    }

    /// The shape of cluster that the launch asks for, if any.
    pub(crate) fn cluster(&self) -> Option<[u32; 3]> {
        let value = self.value(Id::CLUSTER_DIMENSION);
        Some([0, 1, 2].map(|axis| word(&value, axis))).filter(|&shape| shape != [0; 3])
    }

    fn value(&self, id: Id) -> LaunchAttributeValue {
        let found = self.0.iter().find(|attribute| attribute.id == id);
        found.map(|attribute| attribute.value).unwrap_or_default()
    }
}

/// How many 32-bit words an attribute has, if the CPU device takes it.
fn words_in(id: Id) -> Result<usize> {
    Ok(match id {
        Id::COOPERATIVE | Id::PROGRAMMATIC_STREAM_SERIALIZATION => 1,
        Id::CLUSTER_DIMENSION => 3,
        // The rest are hints.
        Id::IGNORE => 0,
        Id::ACCESS_POLICY_WINDOW => 7,
        Id::PREFERRED_CLUSTER_DIMENSION => 3,
        Id::SYNCHRONIZATION_POLICY
        | Id::CLUSTER_SCHEDULING_POLICY_PREFERENCE
        | Id::PRIORITY
        | Id::MEM_SYNC_DOMAIN_MAP
        | Id::MEM_SYNC_DOMAIN
        | Id::PREFERRED_SHARED_MEMORY_CARVEOUT => 1,
        _ => return Err(Status::NOT_SUPPORTED),
    })
}

fn word(value: &LaunchAttributeValue, index: usize) -> u32 {
    (value[index / 2] >> (index % 2 * 32)) as u32
}
