//! Matrices and vectors in the device's memory.
//!
//! Every operand is stored a column at a time, with its columns `leading` elements apart, and may
//! stand for the transpose of what is stored. So a row-major matrix is a transposed one, and a
//! vector with an increment of 3 is the transpose of a single row whose `leading` is 3.

use std::ffi::CStr;
use std::ops::Range;

use anywarp_sys::DevicePtr;
use anywarp_sys::routine::{Direction, Runs};

use super::{DataType, Matrix, Number};
use crate::driver::{Memory, Outcome, Selection};

/// A list of more columns than this is made only once the matrix is known to be about that large.
const MANY_COLUMNS: usize = 1 << 20;

/// A matrix, or a batch of matrices of one size.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    name: &'static CStr,
    /// The pointer that the call was given.
    pub(crate) pointer: DevicePtr,
    pub(crate) data_type: DataType,
    /// The distance in elements from the pointer to the first element.
    offset: i64,
    /// The rows and columns that are stored.
    stored: [usize; 2],
    leading: i64,
    batching: Batching,
    part: Part,
    is_transposed: bool,
    is_conjugated: bool,
    /// Whether the call may write what it reads of this operand.
    is_updated: bool,
}

/// How the members of a batch are found.
#[derive(Clone, Copy)]
pub(crate) enum Batching {
    /// They are this many elements apart.
    Strided(i64),
    /// The operand's pointer is to an array of their pointers, which has this name.
    Pointers(&'static CStr),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Triangle {
    Lower,
    Upper,
}

/// Which of the stored elements a call uses. It touches no others, and they load as zero.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Whole,
    Triangle(Triangle),
    /// A triangle without the diagonal.
    StrictTriangle(Triangle),
    /// The diagonals of one half of a banded matrix, each stored as a row.
    Band(Triangle),
}

impl Triangle {
    pub(crate) fn opposite(self) -> Self {
        match self {
            Self::Lower => Self::Upper,
            Self::Upper => Self::Lower,
        }
    }
}

impl Part {
    /// The rows that are used in one column.
    fn rows(self, column: usize, [rows, columns]: [usize; 2]) -> Range<usize> {
        match self {
            Self::Whole => 0..rows,
            Self::Triangle(Triangle::Lower) => column..rows,
            Self::Triangle(Triangle::Upper) => 0..column + 1,
            Self::StrictTriangle(Triangle::Lower) => column + 1..rows,
            Self::StrictTriangle(Triangle::Upper) => 0..column,
            Self::Band(Triangle::Lower) => 0..rows.min(columns - column),
            Self::Band(Triangle::Upper) => rows.saturating_sub(column + 1)..rows,
        }
    }
}

impl Operand {
    pub(crate) fn matrix(
        name: &'static CStr,
        pointer: DevicePtr,
        data_type: DataType,
        size: [usize; 2],
        leading: i64,
    ) -> Self {
        Self {
            name,
            pointer,
            data_type,
            offset: 0,
            stored: size,
            leading,
            batching: Batching::Strided(0),
            part: Part::Whole,
            is_transposed: false,
            is_conjugated: false,
            is_updated: false,
        }
    }

    /// A column. As in BLAS, a negative increment starts it at the far end.
    pub(crate) fn vector(
        name: &'static CStr,
        pointer: DevicePtr,
        data_type: DataType,
        len: usize,
        increment: i64,
    ) -> Self {
        let row = Self::matrix(name, pointer, data_type, [1, len], increment);
        Self {
            offset: increment.min(0).wrapping_mul(1 - len as i64),
            ..row.transposed()
        }
    }

    pub(crate) fn scalar(name: &'static CStr, pointer: DevicePtr, data_type: DataType) -> Self {
        Self::vector(name, pointer, data_type, 1, 1)
    }

    pub(crate) fn transposed(self) -> Self {
        let is_transposed = !self.is_transposed;
        Self {
            is_transposed,
            ..self
        }
    }

    pub(crate) fn conjugated(self) -> Self {
        let is_conjugated = !self.is_conjugated;
        Self {
            is_conjugated,
            ..self
        }
    }

    pub(crate) fn batched(self, batching: Batching) -> Self {
        Self { batching, ..self }
    }

    pub(crate) fn only(self, part: Part) -> Self {
        Self { part, ..self }
    }

    /// Lets it overlap the call's output.
    pub(crate) fn updated(self) -> Self {
        Self {
            is_updated: true,
            ..self
        }
    }

    /// The rows and columns of the matrix that it stands for.
    pub(crate) fn size(&self) -> [usize; 2] {
        let [rows, columns] = self.stored;
        match self.is_transposed {
            true => [columns, rows],
            false => [rows, columns],
        }
    }

    /// One member of a batch.
    pub(crate) fn member(self, memory: &mut Memory<'_>, index: usize) -> Outcome<Self> {
        match self.batching {
            Batching::Strided(stride) => Ok(Self {
                offset: self.offset.wrapping_add(stride.wrapping_mul(index as i64)),
                ..self
            }),
            Batching::Pointers(name) => {
                let array = Self::scalar(name, self.pointer, DataType::R64I);
                let entry = array.batched(Batching::Strided(1)).member(memory, index)?;
                let bytes = entry.select(memory, Direction::Read)?;
                let pointer = memory.read(&bytes, Direction::Read)?[0];
                Ok(Self { pointer, ..self })
            }
        }
    }

    pub(crate) fn load<T: Number>(&self, memory: &mut Memory<'_>) -> Outcome<Matrix<T>> {
        let direction = match self.is_updated {
            true => Direction::Update,
            false => Direction::Read,
        };
        let bytes = self.select(memory, direction)?;
        let values: Vec<T> = match self.data_type {
            same if same == T::TYPE => memory.read(&bytes, direction)?,
            other => other.decode(&memory.read(&bytes, direction)?),
        };
        let [rows, columns] = self.stored;
        let mut matrix = match self.part {
            Part::Whole => Matrix::new(rows, columns, values),
            _ => {
                let mut matrix = Matrix::zeros(rows, columns);
                for (place, value) in self.places().zip(values) {
                    matrix[place] = value;
                }
                matrix
            }
        };
        if self.is_conjugated && self.data_type.is_complex() {
            matrix.update(|_, _, value| value.conj());
        }
        Ok(self.orient(matrix))
    }

    /// Checks that a result can be stored. Its size comes from the program, so this must precede
    /// the allocation of memory for it.
    pub(crate) fn check(&self, memory: &mut Memory<'_>) -> Outcome {
        let bytes = self.select(memory, Direction::Write)?;
        memory.check(&bytes, Direction::Write)
    }

    /// Zeros in which to add up the result for one member of the batch.
    pub(crate) fn zeros<T: Number>(
        &self,
        memory: &mut Memory<'_>,
        index: usize,
    ) -> Outcome<Matrix<T>> {
        self.member(memory, index)?.check(memory)?;
        let [rows, columns] = self.size();
        Ok(Matrix::zeros(rows, columns))
    }

    pub(crate) fn store<T: Number>(&self, memory: &mut Memory<'_>, matrix: Matrix<T>) -> Outcome {
        let matrix = self.orient(matrix);
        let values = match self.part {
            Part::Whole => matrix.into_columns(),
            _ => self.places().map(|place| matrix[place]).collect(),
        };
        match self.data_type {
            same if same == T::TYPE => self.store_bytes(memory, bytemuck::cast_slice(&values)),
            other => self.store_bytes(memory, &other.encode(&values)),
        }
    }

    /// Stores elements that are already encoded, and in the order of their columns.
    pub(crate) fn store_bytes(&self, memory: &mut Memory<'_>, packed: &[u8]) -> Outcome {
        let bytes = self.select(memory, Direction::Write)?;
        memory.write(&bytes, packed)
    }

    /// Turns what is stored into what it stands for, or the reverse.
    fn orient<T: Number>(&self, matrix: Matrix<T>) -> Matrix<T> {
        match self.is_transposed {
            true => matrix.transposed(),
            false => matrix,
        }
    }

    /// The row and column of each stored element that is used.
    fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.stored[1]).flat_map(|column| {
            let rows = self.part.rows(column, self.stored);
            rows.map(move |row| (row, column))
        })
    }

    /// The bytes of the elements that are used.
    fn select(&self, memory: &mut Memory<'_>, direction: Direction) -> Outcome<Selection> {
        let size = self.data_type.size();
        // Absurd sizes wrap or saturate, and the driver then finds them out of bounds.
        let in_bytes = |elements: i64| elements.wrapping_mul(size as i64);
        let runs = |column: usize, rows: Range<usize>, count| {
            let skipped = self.leading.wrapping_mul(column as i64);
            let first = skipped
                .wrapping_add(self.offset)
                .wrapping_add(rows.start as i64);
            Runs {
                address: self.pointer.wrapping_add_signed(in_bytes(first)),
                bytes: rows.len().saturating_mul(size),
                pitch: in_bytes(self.leading),
                count,
            }
        };
        let selection = |runs| Selection {
            name: self.name,
            base: self.pointer,
            alignment: size,
            runs,
        };
        let [rows, columns] = self.stored;
        Ok(selection(match self.part {
            Part::Whole if self.leading == rows as i64 => {
                vec![runs(0, 0..rows.saturating_mul(columns), 1)]
            }
            Part::Whole => vec![runs(0, 0..rows, columns)],
            part => {
                let column = |column| runs(column, part.rows(column, self.stored), 1);
                if columns > MANY_COLUMNS {
                    memory.check(&selection(vec![column(columns / 2)]), direction)?;
                }
                (0..columns).map(column).collect()
            }
        }))
    }
}
