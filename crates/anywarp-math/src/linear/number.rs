//! The four types in which arithmetic is done.

use matrixmultiply::CGemmOption::Standard;
use num_complex::{Complex32, Complex64, ComplexFloat};

use super::DataType;

/// The first element of a matrix, and its distances to the next row and to the next column.
pub(super) type Strided<T> = (*const T, isize, isize);

pub(crate) trait Number: ComplexFloat + bytemuck::Pod + std::iter::Sum {
    /// The format that holds it as it is.
    const TYPE: DataType;

    /// A real type drops the imaginary part.
    fn narrow(value: Complex64) -> Self;

    fn widen(self) -> Complex64;

    /// Writes the product of an `m` by `k` matrix and a `k` by `n` one to `out`, by columns.
    ///
    /// # Safety
    ///
    /// Each of the three must be valid for its size, and `out` must overlap neither of the others.
    unsafe fn multiply(sizes: [usize; 3], a: Strided<Self>, b: Strided<Self>, out: *mut Self);
}

macro_rules! numbers {
    ($(
        $number:ty = $type:ident, $narrow:expr, $widen:expr,
        $gemm:ident($($option:expr),*), $one:expr, $zero:expr;
    )*) => {$(
        impl Number for $number {
            const TYPE: DataType = DataType::$type;

            fn narrow(value: Complex64) -> Self {
                $narrow(value)
            }

            fn widen(self) -> Complex64 {
                $widen(self)
            }

            unsafe fn multiply(
                [m, k, n]: [usize; 3],
                a: Strided<Self>,
                b: Strided<Self>,
                out: *mut Self,
            ) {
                // SAFETY: the contract is the same, and a `Complex` is laid out as its two parts.
                unsafe {
                    matrixmultiply::$gemm(
                        $($option,)* m, k, n,
                        $one, a.0.cast(), a.1, a.2, b.0.cast(), b.1, b.2,
                        $zero, out.cast(), 1, m as isize,
                    )
                }
            }
        }
    )*};
}

numbers! {
    f32 = R32F, |it: Complex64| it.re as f32, |it| f64::from(it).into(), sgemm(), 1.0, 0.0;
    f64 = R64F, |it: Complex64| it.re, Complex64::from, dgemm(), 1.0, 0.0;
    Complex32 = C32F,
        |it: Complex64| Complex32::new(it.re as f32, it.im as f32),
        |it: Self| Complex64::new(it.re.into(), it.im.into()),
        cgemm(Standard, Standard), [1.0, 0.0], [0.0; 2];
    Complex64 = C64F, std::convert::identity, std::convert::identity,
        zgemm(Standard, Standard), [1.0, 0.0], [0.0; 2];
}

/// Evaluates an expression in which `$T` is the [`Number`] that suits a [`DataType`]. Integers get
/// `f64`, in which sums of products of bytes are exact.
macro_rules! with_number {
    ($type:expr, $T:ident => $body:expr) => {{
        use $crate::linear::DataType::*;
        match $type {
            R16F | R16BF | R32F => {
                type $T = f32;
                $body
            }
            R64F | R8I | R8U | R32I | R64I => {
                type $T = f64;
                $body
            }
            C8I | C32F => {
                type $T = num_complex::Complex32;
                $body
            }
            C64F => {
                type $T = num_complex::Complex64;
                $body
            }
        }
    }};
}
pub(crate) use with_number;
