//! What the driver's half of the checker finds, under every schedule, and what it leaves alone.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Barrier};

use anywarp_cpu::{CheckLevel, ReportKind, Settings};
use anywarp_sys::*;

use crate::rig::*;

/// What a program has to work with: three zeroed buffers of 64 words, and two streams.
pub(crate) struct Stage {
    pub(crate) x: DevicePtr,
    pub(crate) y: DevicePtr,
    pub(crate) z: DevicePtr,
    pub(crate) one: Stream,
    pub(crate) two: Stream,
}

/// Runs a program under many seeds, which must all find the same. Gives the report's text.
pub(crate) fn finds(
    expected: Option<ReportKind>,
    program: impl Fn(&Rig, &Stage) -> Outcome,
) -> Option<String> {
    finds_at(CheckLevel::All, expected, program)
}

pub(crate) fn finds_at(
    check: CheckLevel,
    expected: Option<ReportKind>,
    program: impl Fn(&Rig, &Stage) -> Outcome,
) -> Option<String> {
    let run = |seed| unsafe {
        let cu = Rig::cpu_with(Settings {
            check,
            seed,
            ..Settings::default()
        });
        let [x, y, z] = [(); 3].map(|()| cu.upload(&[0; 64]));
        let outcome = program(
            &cu,
            &Stage {
                x,
                y,
                z,
                one: cu.stream(),
                two: cu.stream(),
            },
        );
        let synchronised = cu.ctx_synchronize();
        let report = anywarp_cpu::reports(cu.context).into_iter().next();
        assert_eq!(
            report.as_ref().map(|report| report.kind),
            expected,
            "{seed:?}: {report:?}"
        );
        match expected {
            None => outcome.and(synchronised).unwrap(),
            Some(ReportKind::UseAfterFree) => assert_fails!(synchronised, ILLEGAL_ADDRESS),
            Some(_) => assert_fails!(synchronised, LAUNCH_FAILED),
        }
        report.map(|report| report.to_string().replace(&format!("{x:#x}"), "X"))
    };
    (0..8).for_each(|seed| drop(run(Some(seed))));
    run(None)
}

pub(crate) const RACE: Option<ReportKind> = Some(ReportKind::StreamRace);
const FREED: Option<ReportKind> = Some(ReportKind::UseAfterFree);
const UNSET: Option<ReportKind> = Some(ReportKind::Uninitialised);

#[test]
fn the_report_names_both_sides_and_the_bytes() {
    let report = finds(RACE, |cu, on| unsafe {
        cu.memset_d32_async(on.x, 1, 8, on.one)?;
        cu.memcpy_async(on.y, on.x + 16, 64, on.two)
    });
    assert_eq!(
        report.unwrap().lines().next().unwrap(),
        "anywarp: stream-race: a copy on stream 2 reads bytes 16..32 of an allocation \
         (256 bytes at X) that a memset on stream 1 writes"
    );
}

#[test]
fn each_way_to_order_two_kernels_counts() {
    type Between = fn(&Rig, &Stage) -> Outcome;
    let with = |expected, between: Between| {
        finds(expected, |cu, on| unsafe {
            cu.launch(c"copy", 64, &[on.y, on.x], on.one)?;
            between(cu, on)?;
            cu.launch(c"copy", 64, &[on.z, on.y], on.two)
        })
    };
    with(RACE, |_, _| Ok(()));
    with(RACE, |cu, on| unsafe { cu.stream_synchronize(on.two) });
    with(RACE, |cu, on| unsafe {
        cu.stream_wait_event(on.one, cu.record(on.two), 0)
    });
    with(None, |cu, on| unsafe {
        cu.stream_wait_event(on.two, cu.record(on.one), 0)
    });
    with(None, |cu, on| unsafe { cu.stream_synchronize(on.one) });
    with(None, |cu, on| unsafe {
        cu.event_synchronize(cu.record(on.one))
    });
    with(None, |cu, on| unsafe {
        while cu.stream_query(on.one).is_err() {}
        Ok(())
    });
    with(None, |cu, on| unsafe {
        let third = cu.stream();
        cu.order(on.one, third);
        cu.stream_wait_event(on.two, cu.record(third), 0)
    });
}

#[test]
fn shared_reads_atomics_and_interleaved_rows_are_no_race() {
    finds(None, |cu, on| unsafe {
        for (half, stream) in [(0, on.one), (1, on.two)] {
            cu.launch(c"copy", 32, &[on.y + 128 * half, on.x], stream)?;
            cu.add(on.z, 1, stream)?;
            cu.memset_d2d8_async(on.z + 4 + half, 2, 1, 1, 100, stream)?;
        }
        Ok(())
    });
}

#[test]
fn a_race_with_old_work_is_remembered() {
    finds(RACE, |cu, on| unsafe {
        for word in 0..64 {
            cu.memset_d32_async(on.x + 4 * word, 1, 1, on.one)?;
            if word == 9 {
                cu.order(on.one, on.two);
            }
        }
        cu.launch(c"copy", 11, &[on.y, on.x], on.two)
    });
}

#[test]
fn graph_branches_race_too() {
    finds(RACE, |cu, on| unsafe {
        cu.stream_begin_capture(on.one, CaptureMode::RELAXED)?;
        cu.order(on.one, on.two);
        cu.launch(c"copy", 1, &[on.y, on.x], on.one)?;
        cu.memset_d32_async(on.x, 1, 1, on.two)?;
        cu.order(on.two, on.one);
        cu.graph_launch(
            cu.instantiate(get(|out| cu.stream_end_capture(on.one, out))?),
            on.one,
        )
    });
}

#[test]
fn a_free_must_follow_every_use() {
    for (expected, ordered) in [(FREED, false), (None, true)] {
        finds(expected, |cu, on| unsafe {
            cu.launch(c"copy", 1, &[on.y, on.x], on.one)?;
            if ordered {
                cu.order(on.one, on.two);
            }
            cu.mem_free_async(on.x, on.two)
        });
    }
}

#[test]
fn a_copy_of_freed_memory_is_found() {
    finds(FREED, |cu, on| unsafe {
        cu.mem_free_async(on.x, on.one)?;
        cu.memcpy_async(on.y, on.x, 4, on.one)
    });
    finds(FREED, |cu, on| unsafe {
        cu.mem_free(on.x)?;
        cu.memcpy(on.x + 8, on.y, 4)
    });
}

#[test]
fn copies_and_memsets_carry_initialisation() {
    for (expected, word) in [(None, 0), (UNSET, 1), (None, 2)] {
        finds(expected, |cu, on| unsafe {
            let fresh = get(|out| cu.mem_alloc(out, 12))?;
            cu.memset_d32(fresh, 1, 1)?;
            cu.memcpy_htod(fresh + 8, [1u32].as_ptr().cast(), 4)?;
            cu.memcpy_dtod(on.x, fresh, 12)?;
            cu.add(on.x + 4 * word, 1, Stream::NULL)
        });
    }
}

#[test]
fn with_checks_off_a_race_only_runs() -> Outcome {
    let cu = Rig::cpu_with(Settings {
        check: CheckLevel::Off,
        ..Settings::default()
    });
    unsafe {
        let word = cu.upload(&[0]);
        cu.memset_d32_async(word, 1, 1, cu.stream())?;
        cu.memset_d32_async(word, 2, 1, cu.stream())?;
        assert!(matches!(cu.read(word), [1 | 2]));
    }
    Ok(())
}

#[test]
fn a_shared_counter_is_no_excuse() {
    let report = finds(RACE, |cu, on| unsafe {
        cu.launch(c"count", 1, &[on.x], on.one)?;
        cu.launch(c"count", 1, &[on.x], on.two)
    });
    let report = report.unwrap();
    assert_eq!(report.matches("PTX line").count(), 2, "{report}");
}

#[test]
fn a_fault_on_stale_data_is_blamed_on_the_race() {
    finds(RACE, |cu, on| unsafe {
        cu.memcpy_async(on.x, (&raw const on.z) as u64, 8, on.one)?;
        cu.launch(c"follow", 1, &[on.y, on.x], on.two)
    });
    finds(RACE, |cu, on| unsafe {
        let fresh = get(|out| cu.mem_alloc(out, 4))?;
        cu.launch(c"copy", 1, &[on.y, on.x], on.one)?;
        cu.launch(c"copy", 1, &[fresh, on.y], on.one)?;
        cu.launch(c"count", 1, &[fresh], on.two)
    });
}

#[test]
fn a_fault_beside_other_work_is_still_named() {
    finds(Some(ReportKind::Trap), |cu, on| unsafe {
        cu.launch(c"copy", 1, &[on.y, on.x], on.one)?;
        cu.launch(c"traps", 1, &[], on.two)
    });
}

#[test]
fn a_host_function_can_pass_the_word_on() {
    unsafe extern "C" fn tell(barrier: *mut c_void) {
        (*barrier.cast::<Arc<Barrier>>()).clone().wait();
    }
    let barrier = Arc::new(Barrier::new(2));
    finds(None, |cu, on| unsafe {
        cu.launch(c"copy", 1, &[on.y, on.x], on.one)?;
        cu.launch_host_func(on.one, Some(tell), (&raw const barrier).cast_mut().cast())?;
        assert_fails!(cu.stream_query(on.one), NOT_READY);
        barrier.wait();
        cu.launch(c"copy", 1, &[on.z, on.y], on.two)
    });
}

#[test]
fn an_upload_of_pageable_memory_orders_only_its_own_stream() {
    for (expected, waits) in [(RACE, false), (None, true)] {
        finds(expected, |cu, on| unsafe {
            cu.memset_d32(on.z, 1, 1)?;
            cu.memcpy_htod(on.x, [1u32].as_ptr().cast(), 4)?;
            if waits {
                cu.stream_synchronize(Stream::NULL)?;
            }
            // The work before the upload has finished either way.
            cu.launch(c"copy", 1, &[on.z, on.x], on.one)
        });
    }
}

#[test]
fn pooled_memory_exists_only_after_its_allocation() {
    for (expected, waits) in [(RACE, false), (None, true)] {
        finds(expected, |cu, on| unsafe {
            let pooled = get(|out| cu.mem_alloc_async(out, 4, on.one))?;
            if waits {
                cu.order(on.one, on.two);
            }
            cu.launch(c"copy", 1, &[pooled, on.x], on.two)
        });
    }
}

#[test]
fn the_pieces_of_a_pool_race_with_copies_of_the_whole() {
    for (expected, waits) in [(RACE, false), (None, true)] {
        finds(expected, |cu, on| unsafe {
            anywarp_cpu::mark_allocated(on.x + 64, 4).unwrap();
            cu.memset_d32_async(on.x, 1, 64, on.one)?;
            if waits {
                cu.order(on.one, on.two);
            }
            cu.launch(c"copy", 1, &[on.y, on.x + 64], on.two)
        });
    }
}

#[test]
fn the_host_orders_work_by_polling_a_flag() {
    let cu = Rig::cpu();
    unsafe {
        let out = cu.upload(&[0]);
        let message = cu.pinned(2);
        cu.launch(c"publish", 1, &[message as u64], cu.stream())
            .unwrap();
        while AtomicU32::from_ptr(message).load(Ordering::Acquire) == 0 {
            std::thread::yield_now();
        }
        cu.launch(c"copy", 1, &[out, message as u64 + 4], cu.stream())
            .unwrap();
        assert_eq!(cu.read(out), [42]);
    }
}
