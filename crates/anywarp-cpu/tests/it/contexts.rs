//! Devices, contexts and sticky errors.

use anywarp_cpu::{Arch, ReportKind, Settings};
use anywarp_sys::*;

use crate::rig::*;

on_both!(
    contexts_form_a_stack,
    a_context_is_current_in_one_thread,
    names_resolve_by_version
);

unsafe fn contexts_form_a_stack(cu: &Rig) -> Outcome {
    let other = get(|out| cu.ctx_create(out, 0, cu.device))?;
    assert_eq!(get(|out| cu.ctx_pop_current(out))?, other);
    assert_eq!(get(|out| cu.ctx_get_current(out))?, cu.context);
    assert_fails!(cu.ctx_push_current(Context::NULL), INVALID_VALUE);
    cu.ctx_push_current(other)?;
    cu.ctx_destroy(other)?;
    assert_eq!(get(|out| cu.ctx_get_current(out))?, cu.context);
    Ok(())
}

unsafe fn a_context_is_current_in_one_thread(cu: &Rig) -> Outcome {
    let elsewhere = || {
        assert_fails!(get(|out| cu.mem_alloc(out, 4)), INVALID_CONTEXT);
        cu.ctx_set_current(cu.context)?;
        get(|out| cu.mem_alloc(out, 4)).map(drop)
    };
    std::thread::scope(|scope| scope.spawn(elsewhere).join().unwrap())
}

unsafe fn names_resolve_by_version(cu: &Rig) -> Outcome {
    let find = |name: &std::ffi::CStr, version, flags| {
        let mut result = ProcAddressResult::default();
        let address =
            get(|out| cu.get_proc_address(name.as_ptr(), out, version, flags, &mut result));
        (address.unwrap(), result)
    };
    assert_ne!(
        find(c"cuCtxCreate", 3020, 0),
        find(c"cuCtxCreate", 11040, 0)
    );
    assert_ne!(
        find(c"cuLaunchKernel", 12000, 0),
        find(c"cuLaunchKernel", 12000, 2)
    );
    assert_eq!(
        find(c"cuMemAlloc_v2", 12000, 0).1,
        ProcAddressResult::SYMBOL_NOT_FOUND
    );
    assert_eq!(
        find(c"cuMemAllocAsync", 11000, 0).1,
        ProcAddressResult::VERSION_NOT_SUFFICIENT
    );
    assert!(!find(c"cuArrayCreate", 12000, 0).0.is_null());
    Ok(())
}

#[test]
fn a_device_answers_from_its_settings() -> Outcome {
    let arch: Arch = "sm_86".parse().unwrap();
    let cu = Rig::cpu_with(Settings {
        arch,
        memory: 1 << 20,
        ..Settings::default()
    });
    unsafe {
        let attribute = |which| get(|out| cu.device_get_attribute(out, which, cu.device));
        assert_eq!(attribute(DeviceAttribute::COMPUTE_CAPABILITY_MINOR)?, 6);
        assert_eq!(
            attribute(DeviceAttribute::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            99 << 10
        );

        let most = get(|out| cu.mem_alloc(out, 1000 << 10))?;
        assert_fails!(get(|out| cu.mem_alloc(out, 100 << 10)), OUT_OF_MEMORY);
        cu.mem_free(most)?;
        get(|out| cu.mem_alloc(out, 100 << 10)).map(drop)
    }
}

#[test]
fn a_fault_sticks_to_its_own_device() -> Outcome {
    let healthy = Rig::cpu();
    unsafe {
        let word = healthy.upload(&[1]);
        let waiter = healthy.stream();
        let broken = Rig::cpu();
        broken.launch(c"traps", 1, &[], Stream::NULL)?;
        broken.order(Stream::NULL, waiter);
        assert_fails!(broken.ctx_synchronize(), LAUNCH_FAILED);
        assert_fails!(get(|out| broken.mem_alloc(out, 4)), LAUNCH_FAILED);
        assert_eq!(
            anywarp_cpu::reports(broken.context)[0].kind,
            ReportKind::Trap
        );
        drop(broken);

        healthy.add(word, 1, waiter)?;
        assert_eq!(healthy.read(word), [2]);
    }
    Ok(())
}

#[test]
fn a_kernel_reaches_another_device_only_as_its_peer() -> Outcome {
    let owner = Rig::cpu();
    unsafe {
        let word = owner.upload(&[1]);
        let peer = Rig::cpu();
        peer.ctx_enable_peer_access(owner.context, 0)?;
        assert_fails!(
            peer.ctx_enable_peer_access(owner.context, 0),
            PEER_ACCESS_ALREADY_ENABLED
        );
        peer.add(word, 1, Stream::NULL)?;
        let copy = peer.upload(&[0]);
        peer.memcpy_peer(copy, peer.context, word, owner.context, 4)?;
        assert_eq!(peer.read(copy), [2]);

        let stranger = Rig::cpu();
        stranger.add(word, 1, Stream::NULL)?;
        assert_fails!(stranger.ctx_synchronize(), ILLEGAL_ADDRESS);
        assert_eq!(
            anywarp_cpu::reports(stranger.context)[0].kind,
            ReportKind::OutOfBounds
        );
    }
    Ok(())
}

#[test]
fn destroying_a_device_finishes_its_work_and_frees_all_it_held() -> Outcome {
    let survivor = Rig::cpu();
    unsafe {
        let counter = survivor.pinned(1);
        let cu = Rig::cpu();
        let device = cu.device;
        let stream = cu.stream();
        let plain = cu.upload(&[0]);
        let pooled = get(|out| cu.mem_alloc_async(out, 4, stream))?;
        cu.add(counter as u64, 5, stream)?;
        drop(cu);

        assert_eq!(*counter, 5);
        assert_fails!(
            get(|out| survivor.device_total_mem(out, device)),
            INVALID_DEVICE
        );
        assert_fails!(survivor.stream_query(stream), INVALID_HANDLE);
        for address in [plain, pooled] {
            assert_fails!(survivor.mem_free(address), INVALID_VALUE);
        }
    }
    Ok(())
}

#[test]
fn a_primary_context_can_be_retained_while_its_last_release_waits() -> Outcome {
    let cu = Rig::cpu();
    unsafe {
        let word = cu.upload(&[7]);
        let gate = cu.hold(cu.stream());
        std::thread::scope(|scope| {
            let release = scope.spawn(|| cu.device_primary_ctx_release(cu.device));
            std::thread::sleep(std::time::Duration::from_millis(50));
            let retained = get(|out| cu.device_primary_ctx_retain(out, cu.device));
            gate.open();
            retained.and(release.join().unwrap())
        })?;
        assert_eq!(cu.read(word), [7]);
    }
    Ok(())
}
