//! Random kernels of loads, stores, atomics and barriers, judged pair by pair from the definition.
//!
//! A kernel grows one instruction at a time and keeps those that add no race, so its history is
//! long and tangled. The checker must pass it, and must fail it with any one that was left out.

use std::collections::HashMap;
use std::fmt::Write;
use std::ops::Range;

use anywarp_vm::{Launch, LaunchError, Module, ReportKind};
use fastrand::Rng;

use crate::support::run;

const BLOCKS: u32 = 3;
const THREADS: u32 = 64;
/// Three pages of the checker's history.
const BYTES: u32 = 12 << 10;
const STEPS: u32 = 24;

#[test]
fn the_checker_agrees_with_the_definition() {
    let kernels = std::env::var("ANYWARP_TEST_KERNELS").map_or(150, |count| count.parse().unwrap());
    let mut racy = 0;
    for seed in 0..kernels {
        let mut random = Rng::with_seed(seed);
        let is_shared = random.bool();
        let schedule = random.bool().then_some(seed);
        let has_mbarriers = random.bool();
        let mut model = Model::new();
        let mut steps = Vec::new();
        let verdict = |steps: &[Step], has_race: bool| {
            let ptx = ptx(steps, is_shared);
            assert_eq!(finds_race(&ptx, schedule), has_race, "seed {seed}:\n{ptx}");
        };
        for _ in 0..STEPS {
            let step = match has_mbarriers && random.u8(..3) == 0 {
                true => Step::random_signal(&mut random),
                false => Step::random(&mut random, &steps),
            };
            steps.push(step);
            if !model.try_step(step, is_shared) {
                verdict(&steps, true);
                steps.pop();
                racy += 1;
            }
        }
        verdict(&steps, false);
    }
    assert!((kernels..20 * kernels).contains(&racy), "{racy} had races");
}

#[derive(Clone, Copy)]
enum Step {
    SyncBlock,
    /// Among groups of this many lanes.
    SyncWarp(u32),
    /// Threads `first..end` arrive at an `mbarrier` of its own, and another range waits there.
    Signal {
        from: (u32, u32),
        to: (u32, u32),
    },
    Access(Access),
}

/// Threads `first..end` of the blocks in a set touch element `base + block * jump + (t ^ flip) * step`.
#[derive(Clone, Copy)]
struct Access {
    verb: Verb,
    size: u32,
    threads: (u32, u32),
    blocks: u32,
    base: u32,
    jump: u32,
    flip: u32,
    step: u32,
    /// A thread whose index has any of these bits never uses what it loads, and so cannot race.
    idle: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Load,
    /// Of bytes that all have this value.
    Store(u8),
    Atomic,
}

impl Step {
    fn random_signal(random: &mut Rng) -> Self {
        let ranges = [
            (0, 64),
            (0, 64),
            (0, 64),
            (0, 32),
            (32, 64),
            (0, 1),
            (5, 25),
            (1, 64),
        ];
        Self::Signal {
            from: ranges[random.usize(..ranges.len())],
            to: ranges[random.usize(..ranges.len())],
        }
    }

    fn random(random: &mut Rng, earlier: &[Self]) -> Self {
        let mut pick = |choices: &[u32]| choices[random.usize(..choices.len())];
        let size = pick(&[1, 2, 4, 4, 4, 8, 16]);
        let first = pick(&[0, 0, 0, 5, 32]);
        let mut access = Access {
            verb: Verb::Load,
            size,
            threads: (first, THREADS.min(first + pick(&[1, 20, 64, 64]))),
            blocks: pick(&[1, 2, 4, 7, 7]),
            base: pick(&[0, 16, 256, 3968, 4096]) / size + pick(&[0, 0, 1]),
            jump: pick(&[0, 256, 2048, 2048]) / size,
            flip: pick(&[0, 0, 0, 1, 5, 32]),
            step: pick(&[0, 1, 1, 1, 2, 3]),
            idle: pick(&[0, 0, 0, 0, 1, 24, 32, 63]),
        };
        // Kernels come back to the same places, often with one thing changed.
        if let Some(&Self::Access(old)) = earlier.get(random.usize(..2 * earlier.len() + 1)) {
            access = match random.u8(..4) {
                0 => Access {
                    flip: access.flip,
                    ..old
                },
                1 => Access {
                    threads: access.threads,
                    ..old
                },
                _ => old,
            };
        }
        access.verb = match random.u8(..12) {
            0 | 1 => return Self::SyncBlock,
            2 => return Self::SyncWarp([2, 8, 32][random.usize(..3)]),
            3 if access.size == 4 => Verb::Atomic,
            3..8 => Verb::Load,
            _ => Verb::Store(random.u8(1..3)),
        };
        Self::Access(access)
    }
}

/// Every access so far, by byte.
struct Model {
    touches: HashMap<(u32, u32), Vec<Touch>>,
    /// How many times any threads have synchronised.
    syncs: usize,
    /// For each thread, and each other thread, the first count of `syncs` that it does not follow.
    clocks: Vec<[usize; THREADS as usize]>,
}

#[derive(Clone, Copy)]
struct Touch {
    verb: Verb,
    block: u32,
    thread: u32,
    syncs_before: usize,
}

impl Model {
    fn new() -> Self {
        Self {
            touches: HashMap::new(),
            syncs: 0,
            clocks: vec![[0; THREADS as usize]; THREADS as usize],
        }
    }

    /// Orders what the threads `to` do next after all that the threads `from` have done or follow.
    fn order(&mut self, from: Range<u32>, to: Range<u32>) {
        self.syncs += 1;
        for other in 0..THREADS {
            let known = |thread: u32| match thread == other {
                true => self.syncs,
                false => self.clocks[thread as usize][other as usize],
            };
            let released = from.clone().map(known).max().unwrap();
            for thread in to.clone() {
                let own = &mut self.clocks[thread as usize][other as usize];
                *own = released.max(*own);
            }
        }
    }

    /// Adds a step, unless it would race.
    fn try_step(&mut self, step: Step, is_shared: bool) -> bool {
        let access = match step {
            Step::Access(access) => access,
            Step::SyncBlock | Step::SyncWarp(_) => {
                let lanes = if let Step::SyncWarp(lanes) = step {
                    lanes
                } else {
                    THREADS
                };
                for first in (0..THREADS).step_by(lanes as usize) {
                    self.order(first..first + lanes, first..first + lanes);
                }
                return true;
            }
            Step::Signal { from, to } => {
                self.order(from.0..from.1, to.0..to.1);
                return true;
            }
        };
        let mut added: HashMap<_, Vec<_>> = HashMap::new();
        for block in (0..BLOCKS).filter(|block| access.blocks >> block & 1 != 0) {
            let matters = |thread: &u32| access.verb != Verb::Load || thread & access.idle == 0;
            for thread in (access.threads.0..access.threads.1).filter(matters) {
                let element =
                    access.base + block * access.jump + (thread ^ access.flip) * access.step;
                let touch = Touch {
                    verb: access.verb,
                    block,
                    thread,
                    syncs_before: self.syncs,
                };
                for byte in element * access.size..(element + 1) * access.size {
                    let key = (if is_shared { block } else { 0 }, byte);
                    let mut earlier = self.touches.get(&key).into_iter().flatten();
                    if earlier.any(|earlier| self.races(earlier, &touch)) {
                        return false;
                    }
                    added.entry(key).or_default().push(touch);
                }
            }
        }
        for (key, touches) in added {
            self.touches.entry(key).or_default().extend(touches);
        }
        true
    }

    fn races(&self, a: &Touch, b: &Touch) -> bool {
        let is_known = a.syncs_before < self.clocks[b.thread as usize][a.thread as usize];
        let is_ordered = a.block == b.block && (a.thread == b.thread || is_known);
        a.verb != b.verb && !is_ordered
    }
}

fn ptx(steps: &[Step], is_shared: bool) -> String {
    let (space, base) = if is_shared {
        ("shared", "mov.u64 %base, tile;")
    } else {
        ("global", "ld.param.u64 %base, [out];")
    };
    let with_mbarriers = BYTES + 8 * STEPS;
    let mut ptx = format!(
        ".version 8.0\n.target sm_80\n.address_size 64
        .entry random(.param .u64 in, .param .u64 out) {{
        .shared .align 16 .b8 tile[{with_mbarriers}];
        .local .align 4 .b8 sink[4];
        .reg .pred %p, %q; .reg .b32 %t, %b, %i, %v, %w; .reg .b64 %base, %at, %x, %y;
        {base} mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x;\n"
    );
    let mbarrier = |index: usize| format!("[tile+{}]", BYTES as usize + 8 * index);
    for (index, step) in steps.iter().enumerate() {
        if let Step::Signal { from, .. } = step {
            let count = from.1 - from.0;
            let init = format!("mbarrier.init.shared.b64 {}, {count}", mbarrier(index));
            writeln!(ptx, "setp.eq.u32 %p, %t, 0; @%p {init}; bar.sync 0;").unwrap();
        }
    }
    let select = |(first, end): (u32, u32)| {
        format!("setp.ge.u32 %p, %t, {first}; setp.lt.and.u32 %p, %t, {end}, %p;")
    };
    for (index, step) in steps.iter().enumerate() {
        let line = match *step {
            Step::Signal { from, to } => format!(
                "{} @%p mbarrier.arrive.shared.b64 %x, {at}; {} @!%p bra DONE{index};
                 WAIT{index}: mbarrier.test_wait.parity.shared.b64 %q, {at}, 0;
                 @!%q bra WAIT{index}; DONE{index}:",
                select(from),
                select(to),
                at = mbarrier(index),
            ),
            Step::SyncBlock => "bar.sync 0;".to_owned(),
            Step::SyncWarp(lanes) => {
                let first = 32 - lanes;
                let mask = u32::MAX >> (32 - lanes);
                format!("and.b32 %i, %t, {first}; shl.b32 %i, {mask}, %i; bar.warp.sync %i;")
            }
            Step::Access(access) => access.ptx(space),
        };
        writeln!(ptx, "{line}").unwrap();
    }
    ptx + "ret; }"
}

impl Access {
    fn ptx(self, space: &str) -> String {
        let Self {
            size,
            blocks,
            base,
            jump,
            flip,
            step,
            idle,
            threads: (first, end),
            verb,
        } = self;
        let (ty, registers) = match size {
            16 => ("v2.b64".to_owned(), "{%x, %y}"),
            8 => ("b64".to_owned(), "%x"),
            _ => (format!("b{}", 8 * size), "%v"),
        };
        let instruction = match verb {
            Verb::Load => {
                let value = if size < 8 { "%v" } else { "%x" };
                format!(
                    "@%p ld.{space}.{ty} {registers}, [%at]; and.b32 %w, %t, {idle}; \
                     setp.eq.u32 %p, %w, 0; @%p st.local.u32 [sink], {value}; mov.b32 %v, 0; mov.b64 %x, 0;"
                )
            }
            Verb::Atomic => format!("@%p red.{space}.add.u32 [%at], 3;"),
            Verb::Store(byte) => {
                let bytes = u64::from_le_bytes([byte; 8]);
                format!(
                    "mov.b64 %x, {bytes}; mov.b64 %y, %x; cvt.u32.u64 %v, %x; \
                     @%p st.{space}.{ty} [%at], {registers};"
                )
            }
        };
        // Without the `xor`, the interpreter knows that the address is affine.
        let index = match flip {
            0 => "mov.b32 %i, %t;".to_owned(),
            _ => format!("xor.b32 %i, %t, {flip};"),
        };
        format!(
            "{index} mad.lo.u32 %i, %i, {step}, {base}; mad.lo.u32 %i, %b, {jump}, %i; \
             mad.wide.u32 %at, %i, {size}, %base; bfe.u32 %w, {blocks}, %b, 1; \
             setp.ne.u32 %p, %w, 0; setp.ge.and.u32 %p, %t, {first}, %p; \
             setp.lt.and.u32 %p, %t, {end}, %p;\n  {instruction}"
        )
    }
}

fn finds_race(ptx: &str, seed: Option<u64>) -> bool {
    let module = Module::parse(ptx.as_bytes()).unwrap();
    let launch = Launch {
        seed,
        ..Launch::new(0, [BLOCKS, 1, 1], [THREADS, 1, 1], &[])
    };
    match run(&module, launch, &[0], BYTES as usize) {
        Ok(_) => false,
        Err(LaunchError::Fault(reports)) if reports[0].kind == ReportKind::Race => true,
        Err(error) => panic!("{error}"),
    }
}
