//! Views of matrices.

use anywarp::Result;
use anywarp::ops::{Error, Matrix, MatrixMut};
use anywarp::prelude::*;

use crate::reference::{assert_close, in_each_way, random, rounding, widened};

#[anywarp::test]
fn a_matrix_must_fit_its_memory(device: Device) -> Result<()> {
    let mut x = device.alloc_zeros::<f32>(11)?;
    assert_eq!(Matrix::with_stride(&x, 3, 3, 4)?.data().len(), 11);
    assert!(Matrix::new(&x, 0, usize::MAX)?.data().is_empty());
    for (rows, columns, stride) in [(3, 4, 4), (2, 4, 3), (usize::MAX, 2, 2)] {
        let view = MatrixMut::with_stride(&mut x, rows, columns, stride);
        assert!(matches!(view, Err(Error::View { len: 11, .. })));
    }
    Ok(())
}

#[anywarp::test]
fn a_block_spans_its_own_elements(device: Device) -> Result<()> {
    let values = random::<bf16>(1, 24);
    let x = device.alloc_from(&values)?;
    let block = Matrix::new(&x, 3, 8)?.block(1..3, 2..5);
    assert!(block.is_aligned_to(4) && !block.is_aligned_to(8));
    let copies = in_each_way(&device, &[bf16::ZERO; 11], |stream, out| {
        stream.copy(block.data(), out)
    })?;
    for copy in copies {
        assert_close(&copy, &widened(&values[10..21]), rounding::<bf16>());
    }
    assert_eq!(rounding::<bf16>(), 1.0 / 256.0);
    Ok(())
}
