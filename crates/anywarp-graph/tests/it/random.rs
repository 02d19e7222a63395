//! Seeded random flows, compared with running their tasks one by one.

use anywarp::graph::{Partition, Place};

use super::*;

const DATA: usize = 16;

/// One task in `rarity` is other than a kernel on the first device. Rare ones leave long batches.
fn compare(devices: &[Device], options: Options, seed: u64, rarity: u32) -> Outcome {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut want: [[u32; N]; DATA] = [(); DATA].map(|()| [(); N].map(|()| random.u32(..)));
    let mut got = want;
    let places = [
        Place::Host,
        Place::Managed,
        Place::Composite(Partition::blocked(devices)),
    ];
    let mut flow = Flow::with_options(&devices[0], options)?;
    let data: Vec<_> = got.iter_mut().map(|words| flow.data(words)).collect();
    for salt in 0..600 {
        let to = random.usize(..DATA);
        let from = (to + random.usize(1..DATA)) % DATA;
        let kind = random.u32(..5 * rarity);
        let uses = (data[to].read_write(), data[from].read());
        let device = &devices[if kind < 5 {
            random.usize(..devices.len())
        } else {
            0
        }];
        let task = flow.task("mix").on(device);
        match kind {
            0 => task.host(uses, |(to, from)| {
                mix_on_host(to, from, salt);
                Ok(())
            }),
            1 => task.stream(uses, |s, (to, from)| {
                Ok(mix::launch_on(s, 1, to, from, salt)?)
            }),
            2 => {
                let uses = (uses.0.at(places[random.usize(..3)].clone()), uses.1);
                task.kernels(uses, |s, (to, from)| mix::launch_on(s, 1, to, from, salt));
            }
            3 => {
                let copy = flow.empty::<u32>(N);
                flow.task("copy")
                    .kernels((uses.1, copy.write()), |s, (from, to)| s.copy(from, to));
                let task = flow.task("mix").on(device);
                let uses = (uses.0, copy.read());
                task.kernels(uses, |s, (to, from)| mix::launch_on(s, 1, to, from, salt));
            }
            _ => task.kernels(uses, |s, (to, from)| mix::launch_on(s, 1, to, from, salt)),
        }
        let source = want[from];
        mix_on_host(&mut want[to], &source, salt);
    }
    flow.finalize()?;
    assert_eq!(got, want, "seed {seed}, {options:?}");
    Ok(())
}

#[anywarp::test(schedules = 4)]
fn flows_equal_sequential_runs(device: Device) -> Outcome {
    let devices = several(&device);
    for (seed, rarity) in (0..).zip([1, 2, 20, 1000]) {
        for options in backends() {
            compare(&devices[..1], options, seed, rarity)?;
            compare(&devices, options, seed + 10, rarity)?;
        }
    }
    Ok(())
}

#[anywarp::test(schedules = 3)]
fn replays_equal_sequential_runs(device: Device) -> Outcome {
    for devices in [vec![device.clone()], several(&device)] {
        let mut random = fastrand::Rng::with_seed(5);
        let pair = |_| (random.usize(..DATA), random.usize(1..DATA));
        let pairs: Vec<_> = (0..100)
            .map(pair)
            .map(|(to, by)| (to, (to + by) % DATA))
            .collect();
        let mut want: [[u32; N]; DATA] = std::array::from_fn(|d| [d as u32; N]);
        let mut got = want;
        let mut flow = Flow::new(&device)?;
        let data: Vec<_> = got.iter_mut().map(|words| flow.data(words)).collect();
        let recording = flow.record(|flow| {
            for &(to, from) in &pairs {
                let copy = flow.empty::<u32>(N);
                let uses = (data[from].read(), copy.write());
                flow.task("copy")
                    .stream(uses, |s, (from, to)| Ok(s.copy(from, to)?));
                let task = flow.task("mix").on(&devices[to % devices.len()]);
                let uses = (data[to].read_write(), copy.read());
                task.kernels(uses, |s, (to, from)| mix::launch_on(s, 1, to, from, 7));
            }
        });
        for round in 0..3 {
            flow.replay(&recording);
            for &(to, from) in &pairs {
                let source = want[from];
                mix_on_host(&mut want[to], &source, 7);
            }
            flow.task("reset").host(data[round].write(), |words| {
                words.fill(9);
                Ok(())
            });
            want[round].fill(9);
        }
        flow.finalize()?;
        drop(recording);
        assert_eq!(got, want);
    }
    Ok(())
}

/// The flow sees two handles to one buffer as unrelated, and so leaves a dependency out.
#[test]
fn a_missing_dependency_fails_the_comparison() -> Outcome {
    let run = |seed, check, is_declared| -> Result<bool, BoxError> {
        let seed = Some(seed);
        let device = Device::cpu_with(anywarp::CpuSettings {
            seed,
            check,
            ..Default::default()
        })?;
        let mut buffer = device.alloc_zeros::<u32>(N)?;
        // SAFETY: on the CPU device, a race gives wrong words and nothing worse.
        let mut alias = unsafe { Buffer::<u32>::borrow_raw(&device, buffer.address(), N) };
        let mut flow = Flow::new(&device)?;
        let first = flow.buffer(&mut buffer);
        let second = flow.buffer(&mut alias);
        for (data, byte) in [(&first, 1), (if is_declared { &first } else { &second }, 2)] {
            flow.task("fill")
                .stream(data.write(), |s, to| Ok(s.fill(to, byte)?));
        }
        flow.finalize()?;
        Ok(buffer.to_host()? == [0x0202_0202; N])
    };
    let [on, off] = [anywarp::CheckLevel::On, anywarp::CheckLevel::Off];
    assert!((0..16).all(|seed| run(seed, on, true).unwrap()));
    assert!((0..16).any(|seed| !run(seed, off, false).unwrap()));
    assert!(
        run(0, on, false)
            .unwrap_err()
            .to_string()
            .contains("stream-race")
    );
    Ok(())
}
