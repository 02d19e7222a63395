//! Launches: their validation, their schedules, and what their threads can see.

use anywarp_vm::{Instance, Launch, LaunchError, Memory, Module, RegionKind};

use crate::support::{HEADER, module, run, shape, words};

#[test]
fn a_launch_must_fit_its_kernel() {
    let text = format!(
        "{HEADER} .entry bounded(.param .u32 n) .maxntid 8, 8 {{}} .entry exact() .reqntid 4, 2 {{}}"
    );
    let instance =
        Instance::new(&Module::parse(text.as_bytes()).unwrap(), &Memory::default()).unwrap();
    let fits = |kernel, grid, block, params| match instance
        .launch(&Launch::new(kernel, grid, block, params))
    {
        Err(LaunchError::Invalid(_)) => false,
        other => other.map(|()| true).unwrap(),
    };
    assert!(fits(0, [1; 3], [64, 1, 1], &[0; 4]) && fits(1, [1; 3], [4, 2, 1], &[]));
    assert!(!fits(0, [1; 3], [65, 1, 1], &[0; 4]) && !fits(1, [1; 3], [8, 1, 1], &[]));
    assert!(!fits(0, [1; 3], [1; 3], &[0; 3]) && !fits(2, [1; 3], [1; 3], &[]));
    assert!(!fits(0, [0, 1, 1], [1; 3], &[0; 4]) && !fits(0, [1, 65_536, 1], [1; 3], &[0; 4]));
}

#[test]
fn a_seed_repeats_a_schedule_and_another_changes_it() {
    let tickets = module(
        "",
        "atom.add.u32 %r3, [in], 1; mad.wide.u32 out, thread, 4, out; st.u32 [out], %r3;",
    );
    let order = |seed| {
        run(
            &tickets,
            Launch {
                seed: Some(seed),
                ..shape(20, 128)
            },
            &[0; 4],
            4 * 2560,
        )
        .unwrap()
    };
    assert_eq!(order(1), order(1));
    assert_ne!(order(1), order(2));
}

#[test]
fn variables_live_as_long_as_their_instance() {
    let globals = ".global .s16 grid[2][3] = {{1}, {2, -1}};
        .global .u8 low[2] = {0xff(generic(grid) + 1), 0xff00(grid)};
        .global .attribute(.managed) .u32 shared_with_host;";
    let memory = Memory::default();
    let instance = Instance::new(&module(globals, ""), &memory).unwrap();
    let [grid, low, managed] =
        ["grid", "low", "shared_with_host"].map(|name| instance.variable(name).unwrap());
    // SAFETY: no kernel runs, and the variables have these types.
    let (values, bytes) = unsafe {
        (
            grid.as_ptr().cast::<[i16; 6]>().read(),
            low.as_ptr().cast::<[u8; 2]>().read(),
        )
    };
    assert_eq!(values, [1, 0, 0, 2, -1, 0]);
    assert_eq!(bytes, [1, grid.address().to_le_bytes()[1]]);
    assert_eq!(
        (managed.kind(), instance.variable_bytes()),
        (RegionKind::Managed, 18)
    );
    drop(instance);
    assert!(memory.find(grid.address()).is_none());
}

#[test]
fn functions_may_take_registers_and_have_aliases() {
    let globals = ".func (.reg .u32 sum) add(.reg .u32 a, .reg .u16 b) { cvt.u32.u16 sum, b; add.u32 sum, sum, a; ret; }
        .func (.reg .u32 sum) plus(.reg .u32 a, .reg .u16 b); .alias plus, add;";
    let body =
        "call (%r3), plus, (thread, 40); mad.wide.u32 out, thread, 4, out; st.u32 [out], %r3;";
    let module = module(globals, body);
    assert_eq!(
        words(&run(&module, shape(1, 3), &[], 12).unwrap()),
        [40, 41, 42]
    );
}

/// Each thread writes its own coordinates in its own place.
#[test]
fn every_thread_runs_once_however_blocks_are_ganged() {
    let axes = ["ctaid.z", "ctaid.y", "ctaid.x", "tid.z", "tid.y", "tid.x"];
    let step = |axis| {
        format!("mov.u32 %r4, %n{axis}; mov.u32 %r5, %{axis}; mad.lo.u32 %r3, %r3, %r4, %r5;")
    };
    let index = axes.map(step).concat();
    for (lane, modulus) in [("0", 1), ("%laneid", 32)] {
        let body = format!(
            "mov.u32 %r3, 0; {index} mad.wide.u32 out, %r3, 4, out; mov.u32 %r4, {lane};
             ld.u32 %r5, [out]; mad.lo.u32 %r3, %r3, 32, %r4; add.u32 %r3, %r3, %r5; st.u32 [out], %r3;"
        );
        for (grid, block) in [
            ([37, 3, 2], [16, 4, 3]),
            ([21, 5, 1], [32, 2, 4]),
            ([301, 2, 2], [1, 1, 1]),
            ([131, 1, 3], [7, 1, 5]),
            ([2, 9, 1], [32, 32, 1]),
        ] {
            let per_block: u32 = block.iter().product();
            let threads = grid.iter().product::<u32>() * per_block;
            let launch = Launch::new(0, grid, block, &[]);
            let found = run(&module("", &body), launch, &[], 4 * threads as usize).unwrap();
            let expected = (0..threads).map(|index| 32 * index + index % per_block % modulus);
            assert!(
                expected.eq(words(&found)),
                "{lane} in {grid:?} of {block:?}"
            );
        }
    }
}

#[test]
fn a_kernels_parameters_are_global_memory() {
    let body =
        "cvta.param.u64 %rd1, output; isspacep.global %p1, %rd1; cvta.to.global.u64 %rd1, %rd1;
                @%p1 ld.global.u64 %rd2, [%rd1]; st.u32 [%rd2], 7;";
    assert_eq!(
        words(&run(&module("", body), shape(1, 1), &[], 4).unwrap()),
        [7]
    );
}
