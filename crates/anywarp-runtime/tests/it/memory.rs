//! Allocation, slices and copies.

use anywarp::sys::PointerAttribute;
use anywarp::{Device, Error, Uses};
use anywarp_runtime::raw::PointerInfo;

use crate::Result;

#[anywarp::test]
fn data_passes_through_every_kind_of_memory(device: Device) -> Result {
    let stream = device.stream();
    let pageable = device.pageable(vec![1u16, 2, 3, 4]);
    let mut pinned = device.alloc_pinned(4)?;
    let mut on_device = device.alloc_zeros(6)?;
    let mut back = device.pageable(vec![0; 6]);
    stream.copy(&pageable, &mut pinned)?;
    stream.fill(pinned.slice_mut(3..), 1)?;
    stream.copy(&pinned, on_device.slice_mut(1..5))?;
    stream.copy(&on_device, &mut back)?;
    assert_eq!(*back.read()?, [0, 1, 2, 3, 257, 0]);
    assert_eq!(on_device.slice(4..).cast::<u8>().to_host()?, [1, 1, 0, 0]);
    Ok(())
}

#[anywarp::test]
fn empty_buffers_work(device: Device) -> Result {
    let empty = device.alloc_from::<f32>(&[])?;
    let mut pinned = device.alloc_pinned(0)?;
    device.stream().copy(&empty, &mut pinned)?;
    assert!(empty.to_host()?.is_empty() && pinned.write()?.is_empty());
    Ok(())
}

#[anywarp::test]
fn bools_are_checked_on_their_way_back(device: Device) -> Result {
    let mut flags = device.alloc_from(&[true, false])?;
    assert_eq!(flags.to_host()?, [true, false]);
    device.stream().fill(&mut flags, 2)?;
    assert!(matches!(
        flags.to_host(),
        Err(Error::InvalidElement("bool"))
    ));
    Ok(())
}

#[anywarp::test]
fn the_drivers_refusals_of_memory_leave_the_device_usable(device: Device) -> Result {
    for len in [1 << 42, usize::MAX] {
        let error = device.alloc_zeros::<u64>(len).unwrap_err();
        assert!(
            matches!(error, Error::OutOfMemory { kind: "device", .. }),
            "{error}"
        );
    }
    let error = device.alloc_pinned::<u64>(usize::MAX / 8).unwrap_err();
    assert!(
        matches!(error, Error::OutOfMemory { kind: "pinned", .. }),
        "{error}"
    );
    assert_eq!(device.alloc_from(&[1])?.to_host()?, [1]);
    Ok(())
}

#[test]
fn lengths_must_agree() -> Result {
    let device = Device::cpu()?;
    let mut buffer = device.alloc_zeros(2)?;
    let error = device.stream().upload(&[1, 2, 3], &mut buffer).unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot copy 3 elements into a place for 2"
    );
    Ok(())
}

#[test]
#[should_panic = "1..3 is not within a slice of 2"]
fn slicing_past_the_end_panics() {
    Device::cpu()
        .unwrap()
        .alloc_zeros::<u8>(2)
        .unwrap()
        .slice(1..3);
}

#[test]
fn dropped_buffers_give_their_memory_back() -> Result {
    let device = Device::cpu()?;
    let third = device.info().total_memory()? / 3;
    for _ in 0..10 {
        let stream = device.new_stream()?;
        let mut buffer = stream.alloc::<u8>(third)?;
        device.stream().fill(buffer.slice_mut(..8), 1)?;
        assert_eq!(buffer.slice(..1).to_host()?, [1]);
        drop(buffer);
        device.synchronize()?;
    }
    Ok(())
}

#[test]
fn a_copy_reaches_another_device() -> Result {
    let here = Device::cpu()?;
    let there = Device::cpu()?;
    let src = here.alloc_from(&[1, 2])?;
    let mut dst = there.alloc_zeros(2)?;
    here.stream().copy(&src, &mut dst)?;
    drop((src, here));
    assert_eq!(dst.to_host()?, [1, 2]);
    Ok(())
}

#[anywarp::test]
fn shareable_memory_is_whole_pages_outside_any_pool(device: Device) -> Result {
    let mut buffer = device.alloc_shareable::<u32>(3)?;
    assert_eq!(buffer.to_host()?, [0; 3]);
    device.stream().upload(&[1, 2, 3], &mut buffer)?;
    assert_eq!(buffer.to_host()?, [1, 2, 3]);
    let info = PointerInfo::query(&device, buffer.address())?;
    assert_eq!(info.pool, anywarp::sys::MemPool::NULL);
    assert_eq!((info.bytes_from_start, info.bytes_to_end), (0, 2 << 20));

    let can_export = |address| -> Result<bool> {
        let mut answer = 0u32;
        let attribute = PointerAttribute::IS_LEGACY_CUDA_IPC_CAPABLE;
        // SAFETY: nothing is queued, and the attribute is a flag of at most four bytes.
        unsafe {
            device.stream().submit(&Uses::new(), |driver, _| {
                driver.pointer_get_attribute((&raw mut answer).cast(), attribute, address)
            })?;
        }
        Ok(answer != 0)
    };
    // The CPU device has no CUDA IPC.
    assert_eq!(can_export(buffer.address())?, !device.info().is_cpu());
    assert!(device.alloc_shareable::<u8>(0)?.is_empty());
    assert!(matches!(
        device.alloc_shareable::<u8>(1 << 50),
        Err(Error::OutOfMemory { .. })
    ));
    Ok(())
}
