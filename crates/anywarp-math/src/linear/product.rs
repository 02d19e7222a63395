//! `alpha * A * B + beta * C`, which is also GEMV, GER and SYRK.

use anywarp_sys::DevicePtr;
use num_complex::Complex64;

use super::{Matrix, Number, Operand};
use crate::driver::{Memory, Outcome};

#[derive(Clone, Copy)]
pub(crate) struct Product {
    pub(crate) alpha: Scale,
    pub(crate) a: Operand,
    pub(crate) b: Operand,
    pub(crate) beta: Scale,
    pub(crate) c: Operand,
    /// Where the result goes, which is usually `c`.
    pub(crate) d: Operand,
}

/// A factor such as `alpha`.
#[derive(Clone, Copy)]
pub(crate) enum Scale {
    /// It was read from the host, at the call.
    Value(Complex64),
    /// It is read when the work runs. A vector has a factor for each row.
    OnDevice(Operand),
}

/// What a [`Scale`] holds for one member of a batch.
pub(crate) struct Factors<T>(Matrix<T>);

impl Product {
    pub(crate) fn pointers(&self) -> Vec<DevicePtr> {
        let operands = [self.a, self.b, self.c, self.d].map(|it| it.pointer);
        [&operands[..], &[self.alpha.pointer(), self.beta.pointer()]].concat()
    }

    /// Computes and stores one member of the batch.
    pub(crate) fn run<T: Number>(&self, memory: &mut Memory<'_>, index: usize) -> Outcome {
        let result = self.compute::<T>(memory, index)?;
        self.d.member(memory, index)?.store(memory, result)
    }

    /// As BLAS requires, a term whose factor is zero is not read, and so may hold NaNs.
    pub(crate) fn compute<T: Number>(
        &self,
        memory: &mut Memory<'_>,
        index: usize,
    ) -> Outcome<Matrix<T>> {
        let mut result = self.d.zeros(memory, index)?;
        let alpha = self.alpha.load::<T>(memory, index)?;
        if !alpha.are_zero() && self.a.size()[1] != 0 {
            let a = self.a.member(memory, index)?.load(memory)?;
            let b = self.b.member(memory, index)?.load(memory)?;
            result = a.times(&b);
            result.update(|row, _, value| alpha.at(row) * value);
        }
        self.beta.add_term(memory, index, self.c, &mut result)?;
        Ok(result)
    }
}

impl Scale {
    pub(crate) const ZERO: Self = Self::Value(Complex64::ZERO);

    /// Whether it is zero, as far as the host can tell at the call.
    pub(crate) fn is_known_zero(&self) -> bool {
        matches!(self, Self::Value(value) if *value == Complex64::ZERO)
    }

    /// Its address on the device, or null.
    pub(crate) fn pointer(&self) -> DevicePtr {
        match self {
            Self::Value(_) => 0,
            Self::OnDevice(operand) => operand.pointer,
        }
    }

    pub(crate) fn load<T: Number>(
        &self,
        memory: &mut Memory<'_>,
        index: usize,
    ) -> Outcome<Factors<T>> {
        Ok(Factors(match *self {
            Self::Value(value) => Matrix::new(1, 1, vec![T::narrow(value)]),
            Self::OnDevice(operand) => operand.member(memory, index)?.load(memory)?,
        }))
    }

    /// Adds this times `term` to `sum`. If this is zero, the term is not read. It may be the call's
    /// output too.
    pub(crate) fn add_term<T: Number>(
        &self,
        memory: &mut Memory<'_>,
        index: usize,
        term: Operand,
        sum: &mut Matrix<T>,
    ) -> Outcome {
        let factors = self.load::<T>(memory, index)?;
        if !factors.are_zero() {
            let term: Matrix<T> = term.updated().member(memory, index)?.load(memory)?;
            sum.update(|row, column, value| value + factors.at(row) * term[(row, column)]);
        }
        Ok(())
    }
}

impl<T: Number> Factors<T> {
    pub(crate) fn at(&self, row: usize) -> T {
        match self.0.values() {
            &[for_every_row] => for_every_row,
            each => each[row],
        }
    }

    pub(crate) fn are_zero(&self) -> bool {
        self.0.values().iter().all(T::is_zero)
    }
}
