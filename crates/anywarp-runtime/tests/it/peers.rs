//! Copies between two devices, of each kind of memory that another library may have allocated.

use anywarp::{Buffer, CopyRoute, Device, Error, Uses};
use anywarp_sys::{self as sys, Status};

use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Plain,
    Pooled,
    /// Needs Linux.
    Mapped,
}

/// Allocates one word as another library would. The memory goes with its CPU device.
fn foreign(device: &Device, kind: Kind) -> Result<Buffer<u32>> {
    const PAGE: usize = 2 << 20;
    let location = sys::MemLocation::device(device.info().ordinal() as sys::Device);
    let props = sys::MemAllocationProp {
        alloc_type: sys::AllocationType::PINNED,
        location,
        ..Default::default()
    };
    let access = sys::MemAccessDesc {
        location,
        flags: sys::AccessFlags::READWRITE,
    };
    let mut address = 0;
    // SAFETY: every pointer is to a local, and the memory is never freed.
    unsafe {
        device
            .stream()
            .submit(&Uses::new(), |driver, stream| match kind {
                Kind::Plain => driver.mem_alloc(&mut address, 4),
                Kind::Pooled => driver.mem_alloc_async(&mut address, 4, stream),
                Kind::Mapped => {
                    let mut memory = sys::PhysicalMemory::NULL;
                    driver.mem_address_reserve(&mut address, PAGE, 0, 0, 0)?;
                    driver.mem_create(&mut memory, PAGE, &props, 0)?;
                    driver.mem_map(address, PAGE, 0, memory, 0)?;
                    driver.mem_set_access(address, PAGE, &access, 1)
                }
            })?;
        device.synchronize()?;
        Ok(Buffer::borrow_raw(device, address, 1))
    }
}

fn kinds() -> impl Iterator<Item = Kind> {
    let mapped = cfg!(target_os = "linux").then_some(Kind::Mapped);
    [Kind::Plain, Kind::Pooled].into_iter().chain(mapped)
}

#[test]
fn another_librarys_memory_is_copied_both_ways_on_either_stream() -> Result {
    for kind in kinds() {
        let here = Device::cpu()?;
        let there = Device::cpu()?;
        let mut theirs = foreign(&there, kind)?;
        for (value, stream) in [(1, here.stream()), (2, there.stream())] {
            let mut back = foreign(&here, kind)?;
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
    for kind in kinds() {
        sources.push((foreign(&there, kind)?, kind == Kind::Plain));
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
