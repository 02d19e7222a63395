//! Pools of pinned and of managed memory.

use anywarp_sys::*;

use crate::rig::*;

on_both!(
    the_host_and_kernels_share_a_pools_memory,
    a_default_pool_can_be_replaced,
    a_pool_serves_only_its_own_place
);

const HOST: MemLocation = MemLocation {
    kind: LocationType::HOST,
    id: 0,
};

unsafe fn create(cu: &Rig, location: MemLocation, alloc_type: AllocationType) -> MemPool {
    let props = MemPoolProps {
        alloc_type,
        location,
        ..Default::default()
    };
    get(|out| cu.mem_pool_create(out, &props)).unwrap()
}

unsafe fn the_host_and_kernels_share_a_pools_memory(cu: &Rig) -> Outcome {
    let pinned = create(cu, HOST, AllocationType::PINNED);
    let access = MemAccessDesc {
        location: MemLocation::device(cu.device),
        flags: AccessFlags::READWRITE,
    };
    cu.mem_pool_set_access(pinned, &access, 1)?;
    let managed = create(cu, MemLocation::default(), AllocationType::MANAGED);
    let stream = cu.stream();
    for (pool, is_managed) in [(pinned, 0u32), (managed, 1)] {
        let word = get(|out| cu.mem_alloc_from_pool_async(out, 4, pool, stream))?;
        cu.stream_synchronize(stream)?;
        (word as *mut u32).write(5);
        cu.add(word, 2, stream)?;
        cu.stream_synchronize(stream)?;
        assert_eq!((word as *const u32).read(), 7);
        let ask = |out: *mut u32| {
            cu.pointer_get_attribute(out.cast(), PointerAttribute::IS_MANAGED, word)
        };
        assert_eq!(get(ask)?, is_managed);
        cu.mem_free_async(word, stream)?;
        cu.mem_pool_destroy(pool)?;
    }
    cu.ctx_synchronize()
}

unsafe fn a_default_pool_can_be_replaced(cu: &Rig) -> Outcome {
    for (location, kind) in [
        (HOST, AllocationType::PINNED),
        (MemLocation::device(cu.device), AllocationType::MANAGED),
    ] {
        let current = || get(|out| cu.mem_get_mem_pool(out, &location, kind));
        let default = get(|out| cu.mem_get_default_mem_pool(out, &location, kind))?;
        assert_fails!(cu.mem_pool_destroy(default), INVALID_VALUE);
        let own = create(cu, location, kind);
        cu.mem_set_mem_pool(&location, kind, own)?;
        assert_eq!(current()?, own);
        cu.mem_pool_destroy(own)?;
        assert_eq!(current()?, default);
    }
    Ok(())
}

unsafe fn a_pool_serves_only_its_own_place(cu: &Rig) -> Outcome {
    let device = MemLocation::device(cu.device);
    let places = [
        (device, AllocationType::PINNED),
        (HOST, AllocationType::PINNED),
        (device, AllocationType::MANAGED),
        (HOST, AllocationType::MANAGED),
        (MemLocation::default(), AllocationType::MANAGED),
    ];
    for (index, (location, kind)) in places.into_iter().enumerate() {
        let pool = create(cu, location, kind);
        for (_, (location, kind)) in places
            .iter()
            .enumerate()
            .filter(|(other, _)| *other != index)
        {
            assert_fails!(cu.mem_set_mem_pool(location, *kind, pool), INVALID_VALUE);
        }
        if location.kind != device.kind {
            assert_fails!(cu.device_set_mem_pool(cu.device, pool), INVALID_VALUE);
        }
        cu.mem_pool_destroy(pool)?;
    }

    // The call for a device takes its managed pool too, but its allocations do not come from that.
    let managed = create(cu, device, AllocationType::MANAGED);
    cu.device_set_mem_pool(cu.device, managed)?;
    assert_ne!(get(|out| cu.device_get_mem_pool(out, cu.device))?, managed);
    let current = get(|out| cu.mem_get_mem_pool(out, &device, AllocationType::MANAGED))?;
    assert_eq!(current, managed);
    cu.mem_pool_destroy(managed)
}
