//! What becomes of a product's results. One thread finishes a *pair* of them, since SwiGLU and the
//! rotation each combine two.

use crate::ops::attention::BlockTables;
use crate::ops::rows::{Rows, RowsMut};
use crate::prelude::*;

/// Which two outputs, or rows of the weights, make each pair.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Pairing {
    pub(super) outputs: u32,
    /// How far apart the two are. Each run of this many outputs pairs with the run after it.
    pub(super) distance: u32,
}

#[gpu]
impl Pairing {
    pub(super) fn has(self, pair: u32) -> bool {
        pair < self.outputs.div_ceil(2)
    }

    /// An output past the end is replaced by the last.
    pub(super) fn outputs_of(self, pair: u32) -> [u32; 2] {
        let first = 2 * pair - pair % self.distance.max(1);
        [first, first + self.distance].map(|output| output.min(self.outputs - 1))
    }
}

#[gpu]
pub(super) enum Epilogue<'a> {
    Store(RowsMut<'a, f32>),
    Add(RowsMut<'a, bf16>),
    Swiglu(RowsMut<'a, bf16>),
    Heads(Heads<'a>),
}

#[gpu]
pub(super) struct Heads<'a> {
    pub(super) rotations: Rows<'a, f32>,
    pub(super) tables: BlockTables<'a>,
    pub(super) pool: &'a mut [bf16],
    pub(super) queries: RowsMut<'a, bf16>,
}

/// What a pair needs besides its sums. It is loaded early, so that nothing waits for it at the end.
#[gpu]
#[derive(Clone, Copy, Default)]
pub(super) struct Operands {
    /// The cosine and the sine.
    rotation: [f32; 2],
    /// Where in the pool a key or a value goes. Those of a row that is padding go nowhere.
    in_pool: Option<usize>,
}

#[gpu]
impl Epilogue<'_> {
    /// Loads what the previous kernels do not write.
    pub(super) fn before_wait(&self, row: u32, [column, _]: [u32; 2]) -> Operands {
        match self {
            Self::Heads(heads) => heads.locate(row, column),
            _ => Operands::default(),
        }
    }

    /// Loads what the sums are added to, which the previous kernels may write.
    pub(super) fn addends(&mut self, row: u32, columns: [u32; 2]) -> [bf16; 2] {
        match self {
            Self::Add(sum) => columns.map(|column| *sum.at(row, column)),
            _ => [bf16::ZERO; 2],
        }
    }

    /// If the result has an odd number of columns, its last pair has the same one twice.
    pub(super) fn finish(
        &mut self,
        row: u32,
        columns: [u32; 2],
        sums: [f32; 2],
        operands: Operands,
        addends: [bf16; 2],
    ) {
        match self {
            Self::Store(out) => {
                for half in 0..2 {
                    *out.at(row, columns[half]) = sums[half];
                }
            }
            Self::Add(out) => {
                for half in 0..2 {
                    *out.at(row, columns[half]) =
                        bf16::from_f32(addends[half].to_f32() + sums[half]);
                }
            }
            Self::Swiglu(out) => {
                let [gate, up] = sums;
                *out.at(row, columns[0]) = bf16::from_f32(gate / (1.0 + (-gate).exp()) * up);
            }
            Self::Heads(heads) => heads.store(row, columns, sums, operands),
        }
    }
}

#[gpu]
impl Heads<'_> {
    fn locate(&self, row: u32, column: u32) -> Operands {
        let (heads, head_dim) = (self.tables.pages.heads(), self.tables.pages.head_dim());
        let Some(position) = self.tables.length(row).checked_sub(1) else {
            return Operands::default();
        };
        let (rotations, element) = (self.rotations.row(position), column % head_dim);
        let mut operands = Operands {
            rotation: [rotations[element], rotations[element + head_dim / 2]],
            in_pool: None,
        };
        if column >= self.queries.columns {
            let head = (column - self.queries.columns) / head_dim;
            let is_value = head >= heads;
            let [key, value] =
                self.tables
                    .locate(row, if is_value { head - heads } else { head }, position);
            operands.in_pool = Some(element as usize + if is_value { value } else { key });
            if is_value {
                operands.rotation = [1.0, 0.0];
            }
        }
        operands
    }

    fn store(&mut self, row: u32, columns: [u32; 2], [a, b]: [f32; 2], operands: Operands) {
        let [cos, sin] = operands.rotation;
        let turned = [a * cos - b * sin, b * cos + a * sin].map(bf16::from_f32);
        for half in 0..2 {
            if columns[0] < self.queries.columns {
                *self.queries.at(row, columns[half]) = turned[half];
            } else if let Some(first) = operands.in_pool {
                self.pool[first + (columns[half] - columns[0]) as usize] = turned[half];
            }
        }
    }
}
