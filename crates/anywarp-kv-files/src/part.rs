//! The two parts of a layer: its key and its value.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Part {
    Key,
    Value,
}

/// The key or the value of one layer. It displays as its name in the `layers` form.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LayerPart {
    pub(crate) layer: usize,
    pub(crate) part: Part,
}

impl Part {
    pub(crate) const BOTH: [Self; 2] = [Self::Key, Self::Value];
}

impl LayerPart {
    /// A part of the same layer.
    pub(crate) fn with(self, part: Part) -> Self {
        Self { part, ..self }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Key => "key",
            Self::Value => "value",
        })
    }
}

impl fmt::Display for LayerPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "layers.{}.{}", self.layer, self.part)
    }
}
