//! Launches that go on past the findings that their filter takes.

use std::sync::{Arc, Mutex};

use anywarp_vm::{FindingFilter, Launch, LaunchError, Report, ReportKind};

use crate::support::{fault, module, run, shape, words};

/// Runs a block of 64 threads. Gives the launch's outcome, and the kinds that the filter took.
fn run_taking(
    takes: fn(&Report) -> bool,
    body: &str,
) -> (Result<Vec<u32>, LaunchError>, Vec<ReportKind>) {
    let taken = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&taken);
    let filter: FindingFilter = Arc::new(move |report| {
        log.lock()
            .unwrap()
            .extend(takes(report).then_some(report.kind));
        takes(report)
    });
    let launch = Launch {
        filter: Some(&filter),
        ..shape(1, 64)
    };
    let outcome = run(&module("", body), launch, &[0; 4], 4);
    let taken = taken.lock().unwrap().clone();
    (outcome.map(|bytes| words(&bytes)), taken)
}

#[test]
fn a_kernel_with_a_race_runs_to_its_end_however_long_that_takes() {
    let body = "st.u32 [in], thread; mov.u64 %rd1, %globaltimer;
        WORK: mov.u64 %rd2, %globaltimer; sub.u64 %rd2, %rd2, %rd1;
        setp.lt.u64 %p1, %rd2, 2300000000; @%p1 bra WORK;
        st.u32 [in], thread; red.add.u32 [out], 1;";
    let (outcome, taken) = run_taking(|_| true, body);
    assert_eq!(outcome.unwrap(), [64]);
    assert!(!taken.is_empty() && taken.iter().all(|&kind| kind == ReportKind::Race));
}

#[test]
fn findings_that_are_taken_do_not_crowd_out_another() {
    let harmless = (0..300).map(|index| format!("st.shared.u32 [words + 4 * {index}], thread;\n"));
    let harmless: String = harmless.collect();
    let body = format!(".shared .b32 words[300]; {harmless} st.u32 [out], thread;");
    let (outcome, taken) = run_taking(|report| report.message.contains("shared"), &body);
    assert_eq!(taken.len(), 300);
    assert!(fault(outcome).message.contains("allocation"));
}

#[test]
fn a_split_barrier_is_offered_once() {
    let body = "setp.lt.u32 %p1, thread, 32; mov.u32 %r3, 0;
        AGAIN: @%p1 bar.sync 0;
        @!%p1 bar.sync 0;
        add.u32 %r3, %r3, 1; setp.lt.u32 %p2, %r3, 5; @%p2 bra AGAIN;
        red.add.u32 [out], 1;";
    let (outcome, taken) = run_taking(|_| true, body);
    assert_eq!(outcome.unwrap(), [64]);
    assert_eq!(taken, [ReportKind::Barrier]);
}

#[test]
fn only_the_lanes_that_are_out_of_bounds_are_left_out() {
    let body = "mul.wide.u32 %rd1, thread, 4; add.u64 %rd1, %rd1, out; st.u32 [%rd1], 7;";
    let (outcome, taken) = run_taking(|_| true, body);
    assert_eq!(outcome.unwrap(), [7]);
    assert_eq!(taken, [ReportKind::OutOfBounds]);
    let (outcome, _) = run_taking(|_| false, body);
    assert_eq!(fault(outcome).kind, ReportKind::OutOfBounds);
}
