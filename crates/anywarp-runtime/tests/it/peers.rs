//! Copies between two devices, of each kind of memory that another library may have allocated.

use anywarp::{Device, Error, Uses};
use anywarp_runtime::raw::{CopyRoute, DeviceExt, StreamExt};
use anywarp_stress::foreign::{Allocator, on_device};
use anywarp_sys::Status;

use crate::Result;

#[test]
fn another_librarys_memory_is_copied_both_ways_on_either_stream() -> Result {
    for kind in Allocator::all() {
        let here = Device::cpu()?;
        let there = Device::cpu()?;
        let mut theirs = on_device::<u32>(&there, kind, 1)?;
        for (value, stream) in [(1, here.stream()), (2, there.stream())] {
            let mut back = on_device(&here, kind, 1)?;
            stream.copy(&here.alloc_from(&[value])?, &mut theirs)?;
            stream.copy(&theirs, &mut back)?;
            assert_eq!(back.to_host()?, [value], "{kind:?}");
        }
    }
    Ok(())
}

#[test]
fn a_copy_is_direct_exactly_where_the_driver_allows_that() -> Result {
    let here = Device::cpu()?;
    let there = Device::cpu()?;
    let mut target = here.alloc_zeros::<u32>(1)?;
    let mut sources = vec![(there.alloc_zeros(1)?, true)];
    for kind in Allocator::all() {
        sources.push((on_device::<u32>(&there, kind, 1)?, kind == Allocator::Plain));
    }
    for (source, is_open) in sources {
        let route = here
            .stream()
            .copy_route(source.slice(..), target.slice(..))?;
        assert_eq!(route == CopyRoute::Direct, is_open);
        let address = target.address();
        // SAFETY: both words are listed.
        let direct = unsafe {
            here.stream().submit(
                Uses::new().reads(&source).writes(&mut target),
                |driver, stream| driver.memcpy_async(address, source.address(), 4, stream),
            )
        };
        match direct {
            Ok(()) => assert!(is_open),
            Err(Error::Driver(error)) => assert!(!is_open && error.status == Status::INVALID_VALUE),
            Err(other) => return Err(other),
        }
    }
    Ok(())
}

#[test]
fn a_device_that_is_opened_again_has_its_new_pool_opened() -> Result {
    let here = Device::cpu()?;
    let owner = anywarp_runtime::raw::Context::cpu(&Default::default())?;
    let mut target = here.alloc_zeros(1)?;
    for value in [1, 2] {
        // SAFETY: `owner` keeps the context until the end.
        let context = unsafe {
            anywarp_runtime::raw::Context::borrow(owner.info().driver(), owner.raw(), Box::new(()))?
        };
        let there = Device::from_context(context)?;
        here.stream()
            .copy(&there.alloc_from(&[value])?, &mut target)?;
        assert_eq!(target.to_host()?, [value]);
    }
    Ok(())
}
