//! The pieces of a pool, which only the CPU device checks.

use anywarp::{Device, Error, ReportKind, pool};

use crate::Result;

#[test]
fn a_copy_must_stay_inside_its_piece() -> Result {
    let device = Device::cpu()?;
    let buffer = device.alloc_zeros::<u32>(64)?;
    assert!(pool::mark_allocated(buffer.address(), 257).is_err());
    assert!(pool::mark_freed(buffer.address()).is_err());
    pool::mark_allocated(buffer.address(), 16)?;
    assert_eq!(buffer.slice(..4).to_host()?, [0; 4]);
    let Err(Error::Fault(reports)) = buffer.slice(..5).to_host() else {
        panic!("the overrun was not found");
    };
    assert_eq!(reports[0].kind, ReportKind::OutOfBounds);
    Ok(())
}

#[test]
fn another_drivers_memory_is_left_alone() -> Result {
    let _device = Device::cpu()?;
    pool::mark_allocated(0x1000, 16)?;
    pool::mark_freed(0x1000)
}
