//! Device memory behaves as a GPU's does: it is not zero, and a wrong address reaches nothing.

use anywarp_cpu::{CheckLevel, ReportKind, Settings};
use anywarp_sys::*;

use crate::rig::*;

pub(crate) const POISON: u32 = 0x7ff7_7ff7;

unsafe fn allocate(cu: &Rig, bytes: usize) -> DevicePtr {
    get(|out| cu.mem_alloc(out, bytes)).unwrap()
}

/// What a kernel that reads some words at an address is found to do.
unsafe fn read_by_kernel(cu: &Rig, address: DevicePtr, words: u32) -> Option<ReportKind> {
    let to = allocate(cu, 4 * words as usize);
    cu.launch(c"copy", words, &[to, address], Stream::NULL)
        .unwrap();
    let failed = cu.ctx_synchronize().is_err();
    let kind = anywarp_cpu::reports(cu.context).first().map(|it| it.kind);
    assert_eq!(failed, kind.is_some());
    kind
}

#[test]
fn fresh_memory_is_poison_to_kernels_and_to_copies() -> Outcome {
    for check in [CheckLevel::Off, CheckLevel::On] {
        let cu = Rig::cpu_with(Settings {
            check,
            ..Settings::default()
        });
        // The sizes come twice, since a freed block is used again.
        for bytes in [64, 1 << 20, 8 << 30].repeat(2) {
            unsafe {
                let fresh = allocate(&cu, bytes);
                let last = fresh + bytes as u64 - 16;
                cu.launch(c"copy", 2, &[fresh + 4, last], Stream::NULL)?;
                cu.memset_d32(fresh + 12, 0, 1)?;
                cu.add(fresh + bytes as u64 / 2, 1, Stream::NULL)?;
                assert_eq!(cu.read(fresh), [POISON, POISON, POISON, 0, POISON]);
                assert_eq!(cu.read(fresh + bytes as u64 / 2), [POISON + 1, POISON]);
                assert_eq!(cu.read(fresh + bytes as u64 / 4 * 3), [POISON]);
                cu.mem_free(fresh)?;
            }
        }
    }
    Ok(())
}

/// Each thread stores its number far from the others, by an affine address and by a scattered one.
const SPREAD: &str = ".version 7.0\n.target sm_75\n.address_size 64
.visible .entry spread(.param .u64 p) {
    .reg .b64 a, b; .reg .b32 i, j;
    ld.param.u64 a, [p]; mov.u32 i, %tid.x;
    mad.wide.u32 b, i, 0x10000000, a; st.u32 [b], i;
    xor.b32 j, i, 5; mad.wide.u32 b, j, 0x10000000, a; st.u32 [b+0x100000], j;
    ret;
}\0";

#[cfg(target_os = "linux")]
#[test]
fn the_pages_between_a_kernels_accesses_stay_untouched() -> Outcome {
    let resident_pages = || {
        let sizes = std::fs::read_to_string("/proc/self/statm").unwrap();
        sizes.split(' ').nth(1).unwrap().parse::<u64>().unwrap()
    };
    let mut cu = Rig::cpu();
    unsafe {
        cu.module = get(|out| cu.module_load_data(out, SPREAD.as_ptr().cast()))?;
        let pool = allocate(&cu, 8 << 30);
        let before = resident_pages();
        cu.launch(c"spread", 32, &[pool], Stream::NULL)?;
        for thread in 0..32 {
            for offset in [0, 0x10_0000] {
                let address = pool + (u64::from(thread) << 28) + offset;
                assert_eq!(cu.read(address), [thread, POISON]);
            }
        }
        // Other tests may share the process, but not with half of the pool.
        assert!(resident_pages().saturating_sub(before) < (4 << 30) / 4096);
    }
    Ok(())
}

#[cfg(unix)]
#[test]
fn an_overflowed_offset_or_a_bad_block_id_reaches_no_neighbour() {
    const BLOCK: i64 = 16 << 10;
    for offset in [-(8 << 30), -(4 << 30), 4 << 30, 6000 * BLOCK, -5000 * BLOCK] {
        let cu = Rig::cpu();
        unsafe {
            let buffers = [(); 64].map(|()| allocate(&cu, 4 << 20));
            let stray = buffers[32].wrapping_add_signed(offset);
            assert_eq!(read_by_kernel(&cu, stray, 1), Some(ReportKind::OutOfBounds));
        }
    }
}

#[cfg(unix)]
#[test]
fn a_pointer_stays_stale_after_many_allocations() -> Outcome {
    let cu = Rig::cpu();
    unsafe {
        let stale = cu.upload(&[1]);
        cu.mem_free(stale)?;
        for _ in 0..10_000 {
            cu.mem_free(allocate(&cu, 4))?;
            allocate(&cu, 4);
        }
        assert_eq!(
            read_by_kernel(&cu, stale, 1),
            Some(ReportKind::UseAfterFree)
        );
    }
    Ok(())
}

#[test]
fn kernels_reach_only_the_marked_pieces_of_a_pool() {
    let reading = |offset, words| unsafe {
        let cu = Rig::cpu();
        let pool = cu.upload(&[3; 256]);
        anywarp_cpu::mark_allocated(pool, 512).unwrap();
        anywarp_cpu::mark_allocated(pool + 512, 64).unwrap();
        // This replaces the first piece.
        anywarp_cpu::mark_allocated(pool + 256, 40).unwrap();
        // Work that is queued before a free may use the piece.
        cu.add(pool + 512, 1, Stream::NULL).unwrap();
        anywarp_cpu::mark_freed(pool + 512).unwrap();
        assert_eq!(
            anywarp_cpu::mark_freed(pool + 512),
            Err(Status::INVALID_VALUE)
        );
        assert_eq!(
            anywarp_cpu::mark_allocated(pool + 1000, 25),
            Err(Status::INVALID_VALUE)
        );
        assert_eq!(cu.read(pool + 512), [4]);
        read_by_kernel(&cu, pool + offset, words)
    };
    assert_eq!(reading(256, 10), None);
    assert_eq!(reading(256, 11), Some(ReportKind::OutOfBounds));
    assert_eq!(reading(768, 1), Some(ReportKind::OutOfBounds));
    assert_eq!(reading(0, 1), Some(ReportKind::OutOfBounds));
    assert_eq!(reading(512, 1), Some(ReportKind::UseAfterFree));
}
