//! Races that the checker's short cuts could hide, and order that they could lose.

use anywarp_vm::{CheckLevel, Instance, Launch, LaunchError, Memory, ReportKind};

use crate::support::{module, run, shape, upload};

fn is_race<T>(outcome: Result<T, LaunchError>) -> bool {
    match outcome {
        Ok(_) => false,
        Err(LaunchError::Fault(reports)) if reports[0].kind == ReportKind::Race => true,
        Err(error) => panic!("{error}"),
    }
}

/// These kernels do not use what they load, so only the strictest level sees their races.
fn races(body: &str, launch: Launch<'_>) -> bool {
    let check = CheckLevel::All;
    let launch = Launch { check, ..launch };
    is_race(run(&module("", body), launch, &[0; 4096], 4096))
}

#[test]
fn a_plain_read_races_with_atomics_before_or_after_it() {
    let add = "red.add.u32 [out], 1;";
    let read = "ld.u32 %r3, [out];";
    assert!(!races(&format!("ld.u32 %r3, [in]; {add}"), shape(1, 2)));
    assert!(races(&format!("{add} {read}"), shape(1, 2)));
    assert!(races(&format!("{read} {add}"), shape(1, 2)));
    assert!(races("red.cta.add.u32 [out], 1;", shape(2, 1)));
}

#[test]
fn a_pointer_is_followed_through_its_halves() {
    let body = "mad.wide.u32 %rd1, thread, 4, in; ld.u32 %r3, [%rd1+4];
                mov.b64 {%r4, %r5}, %rd1; mov.b64 %rd2, {%r4, %r5};
                setp.lt.u32 %p1, thread, 99; selp.b64 %rd3, %rd2, out, %p1; st.u32 [%rd3], 1;";
    assert!(races(body, shape(1, 2)));
}

/// A program may offset a pointer by its rank, which can land it in another allocation.
#[test]
fn a_pointer_may_start_outside_its_allocation() {
    let memory = Memory::default();
    let [own, other] = [(); 2].map(|()| upload(&memory, &[0; 64]).address());
    let distance = own.wrapping_sub(other);
    let body = format!(
        "add.u64 %rd1, out, {distance}; mad.wide.u32 %rd1, thread, 4, %rd1;
         st.u32 [%rd1], 1; ld.u32 %r3, [%rd1+4];"
    );
    let params = [other.to_le_bytes(); 2];
    let launch = Launch {
        params: params.as_flattened(),
        check: CheckLevel::All,
        ..shape(1, 2)
    };
    let instance = Instance::new(&module("", &body), &memory).unwrap();
    assert!(is_race(instance.launch(&launch)));
}

#[test]
fn the_rows_of_a_block_race_when_they_run_apart() {
    let body = "mov.u32 %r3, %ctaid.x; mov.u32 %r4, %tid.x; mad.lo.u32 %r3, %r3, 4, %r4;
                mad.wide.u32 out, %r3, 4, out; st.u32 [out], thread;";
    assert!(!races(body, Launch::new(0, [256, 1, 1], [4, 1, 1], &[])));
    assert!(races(body, Launch::new(0, [256, 1, 1], [4, 2, 1], &[])));
}

/// Each thread publishes a word and takes a ticket; one then reads the word of another.
#[test]
fn a_ticket_orders_a_thread_after_only_those_ahead_of_it() {
    let reads = |reader: u32, writer: u32, between: &str| {
        let body = format!(
            "mad.wide.u32 %rd1, thread, 4, out; st.u32 [%rd1], 1; membar.gl;
             atom.add.u32 %r3, [in], 1; {between} setp.ne.u32 %p1, %r3, {reader}; @%p1 exit;
             membar.gl; ld.u32 %r3, [out+{}];",
            4 * writer
        );
        races(&body, shape(1, 96))
    };
    for (reader, writer) in [
        (5, 4),
        (31, 0),
        (32, 31),
        (95, 40),
        (5, 6),
        (31, 32),
        (0, 95),
    ] {
        assert_eq!(
            reads(reader, writer, ""),
            writer > reader,
            "{reader} reads {writer}"
        );
    }
    // Through a barrier or a vote, a thread may fence for what the others have observed.
    let vote = "vote.sync.any.pred %p2, 1, -1;";
    assert!(!reads(5, 30, vote) && reads(5, 32, vote));
    let all =
        "mad.wide.u32 %rd1, thread, 4, out; st.u32 [%rd1], 1; membar.gl; atom.add.u32 %r3, [in], 1;
               setp.eq.u32 %p1, %r3, 4 * 96 - 1; bar.red.or.pred %p1, 0, %p1; @!%p1 exit;
               membar.gl; mad.wide.u32 %rd1, %r2, 16, out; ld.u32 %r3, [%rd1];";
    assert!(!races(all, shape(4, 96)));
}
