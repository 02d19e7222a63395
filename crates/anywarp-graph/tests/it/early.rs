//! Kernels that start while the one before them ends. The CPU device reports any access that such a
//! start leaves unordered.

use super::*;

const DATA: usize = 6;

#[gpu_kernel(block_size = 32, blocks = 1)]
fn mix_early(to: &mut [u32], from: &[u32], salt: u32) {
    launch_dependents();
    let i = thread_idx_x();
    let added = from[i].wrapping_add(salt);
    grid_dependency_wait();
    to[i] = to[i].wrapping_mul(3).wrapping_add(added);
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Immediate,
    Batched,
    StreamTasks,
    Recorded,
    /// It is recorded, but is replayed task by task.
    RecordedAndTraced,
}

impl Way {
    const ALL: [Self; 5] = [
        Self::Immediate,
        Self::Batched,
        Self::StreamTasks,
        Self::Recorded,
        Self::RecordedAndTraced,
    ];

    fn options(self) -> Options {
        let mut options = backends()[usize::from(self == Self::Batched)];
        options.batch_policy.max_batch_delay = std::time::Duration::ZERO;
        options.trace = self == Self::RecordedAndTraced;
        options
    }

    /// Runs a task for each pair of a destination and a source.
    fn run(self, flow: &mut Flow<'_>, data: &[Data<u32>], pairs: &[(usize, usize)]) {
        let submit = |flow: &mut Flow<'_>| {
            for &(to, from) in pairs {
                let uses = (data[to].read_write(), data[from].read());
                match self {
                    Self::StreamTasks => flow.task("mix").stream(uses, |s, (to, from)| {
                        Ok(mix_early::launch_on(s, 1, to, from, 7)?)
                    }),
                    _ => flow.task("mix").kernels(uses, |s, (to, from)| {
                        mix_early::launch_on(s, 1, to, from, 7)
                    }),
                }
            }
        };
        if let Self::Recorded | Self::RecordedAndTraced = self {
            let recording = flow.record(submit);
            flow.replay(&recording);
        } else {
            submit(flow);
        }
    }
}

#[anywarp::test(schedules = 2)]
fn results_are_those_of_ordinary_launches(device: Device) -> Outcome {
    let mut random = fastrand::Rng::with_seed(3);
    for way in Way::ALL {
        let mut want: [[u32; N]; DATA] = std::array::from_fn(|d| [d as u32; N]);
        let mut got = want;
        let mut flow = Flow::with_options(&device, way.options())?;
        let data: Vec<_> = got.iter_mut().map(|words| flow.data(words)).collect();
        for round in 0..12 {
            // Most tasks update one datum from the others, which a few tasks change.
            let pair = |_| {
                let to = random.usize(..DATA) * usize::from(random.u32(..=round) == 0);
                (to, (to + random.usize(1..DATA)) % DATA)
            };
            let pairs: Vec<_> = (0..30).map(pair).collect();
            way.run(&mut flow, &data, &pairs);
            for (to, from) in pairs {
                let source = want[from];
                mix_on_host(&mut want[to], &source, 7);
            }
            if round % 2 == 0 {
                flow.wait(data[0].read())?;
            }
        }
        flow.finalize()?;
        assert_eq!(got, want, "{way:?}");
    }
    Ok(())
}

/// The flow cannot see that two buffers are one, so an early start is a race here.
#[test]
fn kernels_do_start_early() -> Outcome {
    for way in &Way::ALL[..4] {
        let device = Device::cpu()?;
        let [mut x, mut y] = [device.alloc_zeros::<u32>(N)?, device.alloc_zeros(N)?];
        // SAFETY: `x` outlives it, and this device reports the race instead of running into it.
        let mut alias = unsafe { Buffer::<u32>::borrow_raw(&device, x.address(), N) };
        let mut flow = Flow::with_options(&device, way.options())?;
        let data = [&mut x, &mut y, &mut alias].map(|buffer| flow.buffer(buffer));
        // Only an ordinary launch of the second task would follow the first's write.
        way.run(&mut flow, &data, &[(0, 1), (1, 2)]);
        let error = flow.finalize().expect_err("the race is found").to_string();
        assert!(error.contains("race"), "{way:?}: {error}");
    }
    Ok(())
}

#[anywarp::test]
fn an_update_that_writes_the_weights_makes_the_launch_ordinary(device: Device) -> Outcome {
    let mut got = [[1; N], [2; N], [3; N]];
    let mut want = got;
    let mut flow = Flow::new(&device)?;
    let data = got.each_mut().map(|words| flow.data(words));
    let mut recording = flow.record(|_| {});
    // The second task follows the first in both, but reads what it wrote only in the second.
    for pairs in [[(0, 1), (0, 2)], [(2, 1), (0, 2)]] {
        flow.update(&mut recording, |flow| {
            Way::Immediate.run(flow, &data, &pairs);
        });
        flow.replay(&recording);
        for (to, from) in pairs {
            let source = want[from];
            mix_on_host(&mut want[to], &source, 7);
        }
    }
    flow.finalize()?;
    drop(recording);
    assert_eq!(got, want);
    Ok(())
}
