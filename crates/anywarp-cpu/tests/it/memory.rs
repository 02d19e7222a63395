//! Allocation, copies and memsets.

use std::ptr::null_mut;

use anywarp_sys::*;

use crate::rig::*;

on_both!(
    misuse_of_an_allocation_is_refused,
    a_box_is_copied_between_pitches,
    memsets_repeat_their_element,
    a_pageable_source_is_read_at_the_call,
    a_batch_makes_every_copy,
    kernels_reach_registered_and_managed_memory,
    pointers_describe_themselves,
    a_pool_counts_what_is_in_use,
    a_batch_takes_boxes,
    managed_memory_remembers_its_hints,
);
#[cfg(target_os = "linux")]
on_both!(mappings_alias_and_adjoin);

unsafe fn misuse_of_an_allocation_is_refused(cu: &Rig) -> Outcome {
    let address = cu.upload(&[0; 250]);
    let host = [0u8; 1001];
    assert_fails!(get(|out| cu.mem_alloc(out, 0)), INVALID_VALUE);
    assert_fails!(get(|out| cu.mem_alloc(out, 1 << 62)), OUT_OF_MEMORY);
    assert_fails!(
        cu.memcpy_htod(address, host.as_ptr().cast(), 1001),
        INVALID_VALUE
    );
    assert_fails!(cu.memset_d32(address + 2, 0, 1), INVALID_VALUE);
    assert_fails!(cu.mem_free(address + 256), INVALID_VALUE);
    assert_fails!(cu.mem_free_host(address as _), INVALID_VALUE);
    cu.mem_free(address)?;
    assert_fails!(cu.mem_free(address), INVALID_VALUE);
    cu.ctx_synchronize()
}

unsafe fn a_box_is_copied_between_pitches(cu: &Rig) -> Outcome {
    let mut host: Vec<u32> = (0..27).collect();
    let device = cu.upload(&[0; 8]);
    let memory_type = MemoryType::HOST;
    let host = host.as_mut_ptr().cast();
    let corner = Memcpy3dSide {
        x_bytes: 4,
        y: 1,
        z: 1,
        ..Default::default()
    };
    let src = Memcpy3dSide {
        memory_type,
        host,
        pitch: 12,
        height: 3,
        ..corner
    };
    let memory_type = MemoryType::DEVICE;
    let dst = Memcpy3dSide {
        memory_type,
        device,
        pitch: 8,
        height: 2,
        ..Default::default()
    };
    let copy = Memcpy3d {
        src,
        dst,
        width_bytes: 8,
        height: 2,
        depth: 2,
    };
    cu.memcpy_3d(&copy)?;
    assert_eq!(cu.read(device), [13, 14, 16, 17, 22, 23, 25, 26]);
    assert_fails!(
        cu.memcpy_3d(&Memcpy3d {
            width_bytes: 12,
            ..copy
        }),
        INVALID_VALUE
    );
    Ok(())
}

unsafe fn memsets_repeat_their_element(cu: &Rig) -> Outcome {
    let address = cu.upload(&[0; 20_000]);
    cu.memset_d32(address, 0x0102_0304, 19_999)?;
    cu.memset_d2d16(address, 8, 0xabcd, 1, 2)?;
    assert_eq!(cu.read(address), [0x0102_abcd, 0x0102_0304, 0x0102_abcd]);
    assert_eq!(cu.read(address + 4 * 19_998), [0x0102_0304, 0]);
    Ok(())
}

unsafe fn a_pageable_source_is_read_at_the_call(cu: &Rig) -> Outcome {
    let address = cu.upload(&[0]);
    let stream = cu.stream();
    let gate = cu.hold(stream);
    let mut word = 5u32;
    cu.memcpy_htod_async(address, (&raw const word).cast(), 4, stream)?;
    (&raw mut word).write_volatile(6);
    gate.open();
    assert_eq!(cu.read(address), [5]);
    Ok(())
}

unsafe fn a_batch_makes_every_copy(cu: &Rig) -> Outcome {
    let src = cu.upload(&[1, 2, 3]);
    let dst = cu.upload(&[0; 3]);
    let dsts = [dst, dst + 8];
    let srcs = [src + 4, src];
    let sizes = [8, 4];
    let order = MemcpyAttributes {
        src_access_order: SrcAccessOrder::STREAM,
        ..Default::default()
    };
    let batch = |stream| {
        let dsts = dsts.as_ptr();
        let srcs = srcs.as_ptr();
        let sizes = sizes.as_ptr();
        cu.memcpy_batch_async(dsts, srcs, sizes, 2, &order, &0, 1, &mut 0, stream)
    };
    batch(cu.stream())?;
    assert_eq!(cu.read(dst), [2, 3, 1]);
    assert_fails!(batch(Stream::NULL), INVALID_VALUE);
    Ok(())
}

unsafe fn a_batch_takes_boxes(cu: &Rig) -> Outcome {
    let src = cu.upload(&[1, 2, 3, 4]);
    let dst = cu.upload(&[0; 2]);
    let operand = |address, row_length| Memcpy3dOperand {
        kind: 1,
        address,
        row_length,
        ..Default::default()
    };
    let column = Memcpy3dBatchOp {
        src: operand(src + 4, 8),
        dst: operand(dst, 0),
        extent: [4, 2, 1],
        src_access_order: SrcAccessOrder::STREAM,
        flags: 0,
    };
    cu.memcpy_3d_batch_async(1, &column, &mut 0, 0, cu.stream())?;
    assert_eq!(cu.read(dst), [2, 4]);
    Ok(())
}

unsafe fn managed_memory_remembers_its_hints(cu: &Rig) -> Outcome {
    const HALF: usize = 2 << 20;
    const SET_PREFERRED_LOCATION: u32 = 3;
    let address = get(|out| cu.mem_alloc_managed(out, 2 * HALF, flags::MEM_ATTACH_GLOBAL))?;
    let ask = |which, bytes| {
        get(|out: *mut i32| cu.mem_range_get_attribute(out.cast(), 4, which, address, bytes))
    };
    cu.mem_advise(address, HALF, SET_PREFERRED_LOCATION, cu.device)?;
    cu.mem_prefetch_async(address, 2 * HALF, -1, Stream::NULL)?;
    cu.ctx_synchronize()?;
    assert_eq!(ask(RangeAttribute::PREFERRED_LOCATION, HALF)?, cu.device);
    assert_eq!(ask(RangeAttribute::PREFERRED_LOCATION, 2 * HALF)?, -2);
    assert_eq!(ask(RangeAttribute::LAST_PREFETCH_LOCATION, HALF)?, -1);
    assert_eq!(ask(RangeAttribute::READ_MOSTLY, HALF)?, 0);
    Ok(())
}

unsafe fn kernels_reach_registered_and_managed_memory(cu: &Rig) -> Outcome {
    let mut words = vec![1u32; 4096];
    let host = words.as_mut_ptr().cast();
    cu.mem_host_register(host, 4 * 4096, flags::MEMHOSTREGISTER_DEVICEMAP)?;
    assert_fails!(
        cu.mem_host_register(host, 4096, 0),
        HOST_MEMORY_ALREADY_REGISTERED
    );
    let registered = get(|out| cu.mem_host_get_device_pointer(out, host, 0))?;
    let managed = get(|out| cu.mem_alloc_managed(out, 4, flags::MEM_ATTACH_GLOBAL))?;
    *(managed as *mut u32) = 10;

    cu.add(registered, 2, Stream::NULL)?;
    cu.add(managed, 2, Stream::NULL)?;
    cu.ctx_synchronize()?;
    cu.mem_host_unregister(host)?;
    assert_eq!((words[0], *(managed as *const u32)), (3, 12));
    assert_fails!(cu.mem_host_unregister(host), HOST_MEMORY_NOT_REGISTERED);
    Ok(())
}

unsafe fn pointers_describe_themselves(cu: &Rig) -> Outcome {
    use PointerAttribute as A;
    let ask = |which, at| get(|out: *mut u64| cu.pointer_get_attribute(out.cast(), which, at));
    let device = cu.upload(&[0; 10]);
    let pinned = cu.pinned(10) as u64;
    assert_eq!(ask(A::RANGE_START_ADDR, device + 8)?, device);
    assert_eq!(ask(A::RANGE_SIZE, device + 8)?, 40);
    assert_eq!(ask(A::CONTEXT, device)?, cu.context.0 as u64);
    assert_eq!(ask(A::MEMORY_TYPE, pinned)?, u64::from(MemoryType::HOST.0));
    assert_eq!(ask(A::HOST_POINTER, pinned + 4)?, pinned + 4);
    assert_fails!(ask(A::HOST_POINTER, device), INVALID_VALUE);
    assert_fails!(ask(A::MEMORY_TYPE, &raw const device as u64), INVALID_VALUE);

    let mut base = 0;
    let mut bytes = 0;
    cu.mem_get_address_range(&mut base, &mut bytes, device + 39)?;
    assert_eq!((base, bytes), (device, 40));
    assert_fails!(
        cu.mem_get_address_range(null_mut(), &mut bytes, 0),
        NOT_FOUND
    );
    Ok(())
}

unsafe fn a_pool_counts_what_is_in_use(cu: &Rig) -> Outcome {
    let alloc_type = AllocationType::PINNED;
    let location = MemLocation::device(cu.device);
    let props = MemPoolProps {
        alloc_type,
        location,
        ..Default::default()
    };
    let pool = get(|out| cu.mem_pool_create(out, &props))?;
    let stream = cu.stream();
    let ask = |which| get(|out: *mut u64| cu.mem_pool_get_attribute(pool, which, out.cast()));

    let first = get(|out| cu.mem_alloc_from_pool_async(out, 1000, pool, stream))?;
    let second = get(|out| cu.mem_alloc_from_pool_async(out, 24, pool, stream))?;
    cu.mem_free_async(first, stream)?;
    cu.stream_synchronize(stream)?;
    assert_eq!(ask(PoolAttribute::USED_MEM_CURRENT)?, 24);
    assert_eq!(ask(PoolAttribute::USED_MEM_HIGH)?, 1024);

    // An allocation outlives its pool.
    cu.mem_pool_destroy(pool)?;
    cu.memset_d32_async(second, 3, 1, stream)?;
    assert_eq!(cu.read(second), [3]);
    cu.mem_free_async(second, stream)
}

#[cfg(target_os = "linux")]
unsafe fn mappings_alias_and_adjoin(cu: &Rig) -> Outcome {
    const SIZE: usize = 2 << 20;
    let alloc_type = AllocationType::PINNED;
    let location = MemLocation::device(cu.device);
    let props = MemAllocationProp {
        alloc_type,
        location,
        ..Default::default()
    };
    let memory = get(|out| cu.mem_create(out, SIZE, &props, 0))?;
    let base = get(|out| cu.mem_address_reserve(out, 2 * SIZE, 0, 0, 0))?;
    let alias = base + SIZE as u64;
    cu.mem_map(base, SIZE, 0, memory, 0)?;
    cu.mem_map(alias, SIZE, 0, memory, 0)?;
    assert_fails!(cu.mem_map(base, SIZE, 0, memory, 0), INVALID_VALUE);
    cu.mem_release(memory)?;
    let access = MemAccessDesc {
        location,
        flags: AccessFlags::READWRITE,
    };
    cu.mem_set_access(base, 2 * SIZE, &access, 1)?;

    // The last word of one mapping, and the first of the next.
    cu.memset_d32(alias - 4, 7, 2)?;
    cu.add(base, 1, Stream::NULL)?;
    assert_eq!(cu.read(alias - 4), [7, 8]);
    cu.mem_unmap(base, 2 * SIZE)?;
    cu.mem_address_free(base, 2 * SIZE)
}

#[test]
fn stream_ordered_memory_is_available_again_once_its_free_is_queued() -> Outcome {
    let cu = Rig::cpu();
    unsafe {
        let stream = cu.stream();
        let gate = cu.hold(stream);
        for _ in 0..10 {
            // More than half the device, and more than this machine need have.
            let address = get(|out| cu.mem_alloc_async(out, 12 << 30, stream))?;
            cu.memset_d32_async(address + (11 << 30), 1, 1, stream)?;
            cu.mem_free_async(address, stream)?;
        }
        gate.open();
        cu.ctx_synchronize()
    }
}

#[test]
#[cfg(target_os = "linux")]
fn no_more_can_be_pinned_than_the_machine_has() -> Outcome {
    let cu = Rig::cpu();
    let pin = || get(|out| unsafe { cu.mem_alloc_host(out, 256 << 20) });
    let held: Vec<_> = std::iter::repeat_with(pin)
        .map_while(Result::ok)
        .take(1 << 16)
        .collect();
    assert_fails!(pin(), OUT_OF_MEMORY);
    held.into_iter()
        .try_for_each(|host| unsafe { cu.mem_free_host(host) })?;
    pin().map(drop)
}

#[test]
fn used_pages_come_back_poisoned_at_new_addresses() -> Outcome {
    let cu = Rig::cpu();
    let bytes = (1 << 20) + 4;
    let mut seen = Vec::new();
    for _ in 0..50 {
        unsafe {
            let address = get(|out| cu.mem_alloc(out, bytes))?;
            assert!(!seen.contains(&address));
            assert_eq!(
                [address, address + (1 << 20)].map(|at| cu.read(at)),
                [[crate::fresh_memory::POISON]; 2]
            );
            cu.memset_d8(address, 1, bytes)?;
            cu.mem_free(address)?;
            seen.push(address);
        }
    }
    Ok(())
}

#[test]
fn a_large_memset_of_zeros_sets_exactly_its_bytes() -> Outcome {
    let cu = Rig::cpu();
    let bytes = 70 << 20;
    unsafe {
        let address = get(|out| cu.mem_alloc(out, bytes + 8))?;
        cu.memset_d32(address, 1, bytes / 4 + 2)?;
        cu.memset_d8(address + 4, 0, bytes)?;
        assert_eq!(
            (cu.read(address), cu.read(address + bytes as u64)),
            ([1, 0], [0, 1])
        );
        for offset in (4096..bytes as u64).step_by(1 << 19) {
            assert_eq!(cu.read(address + offset), [0]);
        }
    }
    Ok(())
}
