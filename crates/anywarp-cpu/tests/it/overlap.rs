//! Races between kernels that are launched early, or that share a ticket.

use std::ffi::CStr;
use std::ptr::null_mut;

use anywarp_cpu::CheckLevel;
use anywarp_sys::*;

use crate::races::{RACE, finds, finds_at};
use crate::rig::*;

const LAUNCHES_DEPENDENTS: u64 = 1;
const ONE_WAITS: u64 = 2;
const ALL_WAIT: u64 = 4;
const THEN_BARRIER: u64 = 8;

#[derive(Clone, Copy, PartialEq)]
enum Start {
    InOrder,
    Early,
}

/// Launches one block of eight threads.
unsafe fn launch(cu: &Rig, name: &CStr, arguments: &[u64], start: Start, on: Stream) -> Outcome {
    let ptx = concat!(include_str!("overlap.ptx"), "\0");
    launch_function(cu, function_in(cu, ptx, name)?, arguments, start, on)
}

unsafe fn function_in(cu: &Rig, ptx: &str, name: &CStr) -> Result<Function, CallError> {
    let module = get(|out| cu.module_load_data(out, ptx.as_ptr().cast()))?;
    get(|out| cu.module_get_function(out, module, name.as_ptr()))
}

unsafe fn launch_function(
    cu: &Rig,
    function: Function,
    arguments: &[u64],
    start: Start,
    on: Stream,
) -> Outcome {
    let mut early = LaunchAttribute {
        id: LaunchAttributeId::PROGRAMMATIC_STREAM_SERIALIZATION,
        value: [u64::from(start == Start::Early); _],
    };
    let config = LaunchConfig {
        grid: [1; 3],
        block: [8, 1, 1],
        shared_bytes: 0,
        stream: on,
        attributes: &mut early,
        attribute_count: 1,
    };
    let mut params = pointers_to(arguments);
    cu.launch_kernel_ex(&config, function, params.as_mut_ptr(), null_mut())
}

#[test]
fn an_early_launch_must_wait_before_it_reads_the_output_of_the_last() {
    for (expected, start, mode) in [
        (RACE, Start::Early, 0),
        (RACE, Start::Early, ONE_WAITS),
        (None, Start::Early, ONE_WAITS | THEN_BARRIER),
        (None, Start::Early, ALL_WAIT),
        (None, Start::InOrder, 0),
    ] {
        let report = finds(expected, |cu, on| unsafe {
            launch(cu, c"step", &[on.y, on.x, 0], Start::InOrder, on.one)?;
            launch(cu, c"step", &[on.z, on.y, mode], start, on.one)
        });
        assert!(report.is_none_or(|text| text.contains("cudaGridDependencySynchronize")));
    }
}

#[test]
fn ptx_that_cannot_wait_races_only_with_a_kernel_that_lets_it_start() {
    let lines = include_str!("overlap.ptx").lines();
    let lines: Vec<_> = lines.filter(|it| !it.contains("griddepcontrol")).collect();
    let ptx = lines.join("\n").replace("sm_90", "sm_80") + "\0";
    for (check, expected, mode) in [
        (CheckLevel::On, None, 0),
        (CheckLevel::All, RACE, 0),
        (CheckLevel::On, RACE, LAUNCHES_DEPENDENTS),
    ] {
        finds_at(check, expected, |cu, on| unsafe {
            let older = function_in(cu, &ptx, c"step")?;
            launch(cu, c"step", &[on.y, on.x, mode], Start::InOrder, on.one)?;
            launch_function(cu, older, &[on.z, on.y, 0], Start::Early, on.one)
        });
    }
}

#[test]
fn an_early_launch_may_overwrite_the_input_of_one_that_does_not_let_it_start() {
    for (expected, mode) in [(None, 0), (RACE, LAUNCHES_DEPENDENTS)] {
        finds(expected, |cu, on| unsafe {
            launch(cu, c"step", &[on.y, on.x, mode], Start::InOrder, on.one)?;
            launch(cu, c"step", &[on.x, on.z, 0], Start::Early, on.one)
        });
    }
}

#[test]
fn an_early_launch_does_not_overlap_a_kernel_that_is_known_to_have_ended() {
    type Between = fn(&Rig, Stream, DevicePtr) -> Outcome;
    let betweens: [Between; 3] = [
        |cu, stream, _| unsafe { cu.stream_synchronize(stream) },
        |cu, stream, input| unsafe { cu.memset_d32_async(input, 1, 8, stream) },
        |cu, stream, input| unsafe { cu.add(input, 1, stream) },
    ];
    for between in betweens {
        finds(None, |cu, on| unsafe {
            launch(cu, c"step", &[on.y, on.x, 0], Start::InOrder, on.one)?;
            between(cu, on.one, on.x)?;
            launch(cu, c"step", &[on.z, on.y, 0], Start::Early, on.one)
        });
    }
}

#[test]
fn recorded_events_do_not_keep_an_early_launch_from_the_kernel_before() {
    for (expected, mode) in [(RACE, 0), (None, ALL_WAIT)] {
        finds(expected, |cu, on| unsafe {
            launch(cu, c"step", &[on.y, on.x, 0], Start::InOrder, on.one)?;
            cu.record(on.one);
            cu.record(on.one);
            launch(cu, c"step", &[on.z, on.y, mode], Start::Early, on.one)
        });
    }
}

#[test]
fn an_early_launch_also_overlaps_what_the_kernel_that_let_it_start_had_not_waited_for() {
    for (expected, mode) in [(RACE, LAUNCHES_DEPENDENTS | ALL_WAIT), (None, ALL_WAIT)] {
        finds(expected, |cu, on| unsafe {
            let first = [on.y, on.x, LAUNCHES_DEPENDENTS];
            launch(cu, c"step", &first, Start::InOrder, on.one)?;
            launch(cu, c"step", &[on.z, on.x, mode], Start::Early, on.one)?;
            launch(cu, c"step", &[on.z + 128, on.y, 0], Start::Early, on.one)
        });
    }
}

#[test]
fn a_captured_launch_is_still_early() {
    for (expected, mode) in [(RACE, 0), (None, ALL_WAIT)] {
        finds(expected, |cu, on| unsafe {
            cu.stream_begin_capture(on.one, CaptureMode::RELAXED)?;
            launch(cu, c"step", &[on.y, on.x, 0], Start::InOrder, on.one)?;
            launch(cu, c"step", &[on.z, on.y, mode], Start::Early, on.one)?;
            let graph = cu.instantiate(get(|out| cu.stream_end_capture(on.one, out))?);
            cu.graph_launch(graph, on.one)?;
            cu.graph_launch(graph, on.one)
        });
    }
}

#[test]
fn two_launches_may_share_a_ticket_but_not_their_parts() {
    // They make one reduction of sixteen parts, or two of eight in the same place.
    for (expected, second_first, last) in [(None, 8, 15), (RACE, 0, 7)] {
        let report = finds(expected, |cu, on| unsafe {
            for (stream, first) in [(on.one, 0), (on.two, second_first)] {
                launch(
                    cu,
                    c"reduce",
                    &[on.x, on.y, first, last],
                    Start::InOrder,
                    stream,
                )?;
            }
            Ok(())
        });
        assert!(report.is_none_or(|text| text.contains("a workspace of its own")));
    }
}
