//! What the checker tells a driver, and what it does with code that has no line information.

use std::ops::Range;

use anywarp_vm::{
    CheckLevel, Footprint, Instance, Launch, LaunchError, Memory, Module, Region, RegionKind,
};

/// A kernel whose `%at` is its parameter plus four times the thread's index.
fn launch(
    memory: &Memory,
    address: u64,
    body: &str,
    launch: Launch<'_>,
) -> Result<(), LaunchError> {
    let ptx = format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 p) {{
        .reg .b32 %t, %v; .reg .b64 %at; .reg .pred %p;
        ld.param.u64 %at, [p]; mov.u32 %t, %tid.x; mad.wide.u32 %at, %t, 4, %at;\n{body}\n}}"
    );
    let instance = Instance::new(&Module::parse(ptx.as_bytes()).unwrap(), memory).unwrap();
    let params = &address.to_le_bytes();
    instance.launch(&Launch { params, ..launch })
}

fn threads(count: u32) -> Launch<'static> {
    Launch::new(0, [1; 3], [count, 1, 1], &[])
}

fn region(len: usize) -> Region {
    Region::zeroed(len, RegionKind::Device).unwrap()
}

#[test]
fn a_footprint_is_exact_to_the_byte() {
    let memory = Memory::default();
    let footprint = Footprint::default();
    let start = memory.insert(region(1 << 30)).unwrap().address();
    let body = "ld.u32 %v, [%at]; st.u8 [%at+1001], %v; \
                ld.volatile.u32 %v, [%at+64]; red.add.u32 [%at+1000000000], 1;";
    let settings = Launch {
        footprint: Some(&footprint),
        ..threads(2)
    };
    launch(&memory, start, body, settings).unwrap();
    assert!(!footprint.synchronises());
    let mut found = Vec::new();
    for touched in footprint.into_touched() {
        assert_eq!(touched.instruction.location().ptx_line, 7);
        let sort = (touched.is_strong, touched.writes);
        let offsets = |range: &Range<u64>| (sort, range.start - start..range.end - start);
        found.extend(touched.ranges.iter().map(offsets));
    }
    let expected = [
        ((false, false), 0..8),
        ((false, true), 1001..1002),
        ((false, true), 1005..1006),
        ((true, false), 64..72),
        ((true, true), 1_000_000_000..1_000_000_008),
    ];
    assert_eq!(found, expected);
}

/// Bytes close enough together to be cached, in more places than the cache has room for.
#[test]
fn a_footprint_of_a_long_gather_is_exact() {
    const ROUNDS: u64 = 300;
    let memory = Memory::default();
    let footprint = Footprint::default();
    let start = memory.insert(region(1 << 30)).unwrap().address();
    let body = format!(
        ".reg .b64 %far; xor.b32 %t, %t, 1; ld.param.u64 %at, [p]; mad.wide.u32 %at, %t, 6, %at; mov.u32 %t, 0;
         again: mad.wide.u32 %far, %t, 100000, %at; ld.u16 %v, [%far];
         add.u32 %t, %t, 1; setp.lt.u32 %p, %t, {ROUNDS}; @%p bra again;"
    );
    let settings = Launch {
        footprint: Some(&footprint),
        ..threads(200)
    };
    launch(&memory, start, &body, settings).unwrap();
    let round = |round| (0..200).map(move |thread| start + 100_000 * round + 6 * thread);
    let expected = (0..ROUNDS)
        .flat_map(round)
        .map(|address| address..address + 2);
    assert!(expected.eq(footprint.into_touched().remove(0).ranges));
}

#[test]
fn copies_carry_what_is_initialised() {
    let memory = Memory::default();
    let [from, to] = [(); 2].map(|()| memory.insert(region(256).uninitialised()).unwrap());
    from.mark_initialised(from.address() + 8..from.address() + 47);
    to.mark_initialised(0..u64::MAX);
    to.copy_initialised(to.address() + 4, &from, from.address() + 8, 100);
    let add = |count| {
        let settings = Launch {
            check: CheckLevel::All,
            ..threads(count)
        };
        launch(&memory, to.address(), "red.add.u32 [%at], 1;", settings)
    };
    add(10).unwrap();
    let Err(LaunchError::Fault(reports)) = add(11) else {
        panic!("the last byte of the eleventh word was never written");
    };
    assert_eq!(reports[0].place.as_ref().unwrap().offset, 43);
}

#[test]
fn without_line_information_a_report_quotes_the_ptx() {
    let memory = Memory::default();
    let address = memory.insert(region(256).named("cells")).unwrap().address();
    let body =
        "ld.global.u32 %v, [%at+4];\n\tst.global.u32 \t[%at], %t; st.global.u32 [%at+128], %v;";
    let error = launch(&memory, address, body, threads(2)).unwrap_err();
    let text = error.to_string();
    insta::assert_snapshot!(text.replace(&format!("{address:#x}"), "ADDRESS"));
}

#[test]
fn a_racy_kernel_that_never_ends_is_stopped() {
    let memory = Memory::default();
    let address = memory.insert(region(256)).unwrap().address();
    let body = "again: st.global.u32 [%at], %t; ld.global.u32 %t, [%at+4]; bra again;";
    let error = launch(&memory, address, body, threads(2)).unwrap_err();
    assert!(error.to_string().starts_with("anywarp: race:"), "{error}");
}
