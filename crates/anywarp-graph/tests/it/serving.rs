//! A flow that serves requests: it owns its data, outlasts their failures, and replays with new arguments.

use std::sync::Arc;

use anywarp::graph::{Error, Input, Recording};
use anywarp_stress::stays_flat;
use futures_lite::future::block_on;

use super::failures::overrun;
use super::*;

/// Adds a word of the table to each of `to`. It panics if there is no such word.
#[gpu_kernel(block_size = 32, blocks = 1)]
fn look_up(to: &mut [u32], table: &[u32], index: usize) {
    to[thread_idx_x()] += table[index];
}

struct Server {
    flow: Flow<'static>,
    table: Input<u32>,
}

impl Server {
    /// Word `i` of its table is `10 * i`.
    fn new(device: &Device, options: Options) -> Result<Self, BoxError> {
        let mut flow = Flow::with_options(device, options)?;
        let table = flow.shared_input(Arc::new(device.alloc_from(&[0, 10, 20, 30])?));
        Ok(Self { flow, table })
    }

    fn zeros(&mut self, device: &Device) -> anywarp::Result<Data<u32>> {
        Ok(self.flow.own(device.alloc_zeros(N)?))
    }

    fn request(&mut self, to: &Data<u32>, index: usize) {
        step(&mut self.flow, &self.table, to, index);
    }

    fn first_word(&mut self, data: &Data<u32>) -> Result<u32, Error> {
        Ok(self.flow.to_host(data)?[0])
    }
}

/// Adds `10 * index + 1`.
fn step(flow: &mut Flow<'_>, table: &Input<u32>, to: &Data<u32>, index: usize) {
    let task = flow.task(format!("look up {index}"));
    task.kernels((to.read_write(), table.read()), |s, (to, table)| {
        look_up::launch_on(s, 1, to, table, index)
    });
    bump_task(flow, to);
}

fn assert_failed_at<T: std::fmt::Debug>(outcome: Result<T, Error>, index: usize) {
    let error = outcome.unwrap_err();
    assert_eq!(error.task, Some(format!("look up {index}")), "{error}");
    assert!(
        error.to_string().contains(&format!("the index is {index}")),
        "{error}"
    );
}

#[anywarp::test(schedules = 4)]
fn each_bad_request_fails_alone(device: Device) -> Outcome {
    for options in backends() {
        let mut server = Server::new(&device, options)?;
        let mut replies = Vec::new();
        for index in [1, 7, 2, 8, 9, 3] {
            let reply = server.zeros(&device)?;
            server.request(&reply, index);
            replies.push((index, reply));
        }
        // The server may move to another thread.
        let mut server = std::thread::spawn(|| server).join().unwrap();
        for (index, reply) in replies.iter().rev().chain(&replies) {
            match server.first_word(reply) {
                Ok(word) => assert_eq!(word as usize, 10 * index + 1),
                error => assert_failed_at(error, *index),
            }
            assert_eq!(
                server.flow.is_ready(reply.read()).ok(),
                (*index < 4).then_some(true)
            );
        }
        server.flow.fence().synchronize()?;
        device.synchronize()?;
        server.flow.finalize()?;
    }
    Ok(())
}

#[anywarp::test(schedules = 3)]
fn a_request_can_be_awaited_while_the_flow_goes_on(device: Device) -> Outcome {
    let mut server = Server::new(&device, backends()[1])?;
    let [bad, good] = [server.zeros(&device)?, server.zeros(&device)?];
    server.request(&bad, 9);
    server.request(&good, 1);
    let [first, second] = [
        server.flow.ready(bad.read())?,
        server.flow.ready(good.read())?,
    ];
    let unawaited = server.flow.ready(good.read_write())?;
    std::thread::spawn(|| block_on(first)).join().unwrap();
    assert_failed_at(server.flow.is_ready(bad.read()), 9);
    block_on(second);
    assert!(server.flow.is_ready(good.read())?);
    server.flow.finalize()?;
    block_on(unawaited);
    Ok(())
}

/// The model is which task, if any, each datum's contents come from the failure of.
#[anywarp::test(schedules = 3)]
fn random_panics_poison_exactly_what_depends_on_them(device: Device) -> Outcome {
    for (seed, options) in (0..4).zip(backends().into_iter().cycle()) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut flow = Flow::with_options(&device, options)?;
        let mut data = Vec::new();
        for _ in 0..12 {
            data.push(flow.own(device.alloc_zeros::<u32>(N)?));
        }
        let mut model = [Some(0u32); 12];
        for _ in 0..1500 {
            let to = random.usize(..12);
            let from = (to + random.usize(1..12)) % 12;
            match random.u32(..40) {
                0 => {
                    flow.task("bad").kernels(data[to].read_write(), overrun);
                    model[to] = None;
                }
                1 => {
                    let word = flow.to_host(&data[to]).map(|words| words[N - 1]);
                    assert_eq!(word.as_ref().ok(), model[to].as_ref(), "seed {seed}");
                    assert!(word.err().is_none_or(|error| error.task.unwrap() == "bad"));
                }
                2..5 => {
                    data[to] = flow.own(device.alloc_zeros::<u32>(N)?);
                    model[to] = Some(0);
                }
                5..14 => {
                    flow.task("clear")
                        .kernels(data[to].write(), |s, to| s.fill(to, 0));
                    model[to] = Some(0);
                }
                _ => {
                    let uses = (data[to].read_write(), data[from].read());
                    flow.task("mix")
                        .kernels(uses, |s, (to, from)| mix::launch_on(s, 1, to, from, 1));
                    let mixed = |(to, from): (u32, u32)| {
                        to.wrapping_mul(3).wrapping_add(from).wrapping_add(1)
                    };
                    model[to] = model[to].zip(model[from]).map(mixed);
                }
            }
        }
        for (datum, expected) in data.iter().zip(model) {
            assert_eq!(flow.to_host(datum).ok().map(|words| words[N - 1]), expected);
        }
        flow.take_errors();
        flow.finalize().ok();
    }
    Ok(())
}

#[anywarp::test(schedules = 3)]
fn shared_data_passes_no_failure_on_once_it_is_forgotten(device: Device) -> Outcome {
    let mut server = Server::new(&device, backends()[1])?;
    let pool = server.zeros(&device)?;
    server.request(&pool, 9);
    server.flow.forget_failures(pool.read());
    server.request(&pool, 2);
    assert_eq!(server.first_word(&pool)?, 22);
    assert!(server.flow.fence().synchronize().is_err());
    let [error] = server.flow.take_errors().try_into().unwrap();
    assert_failed_at::<()>(Err(error), 9);

    server.request(&pool, 8);
    assert!(server.flow.fence().synchronize().is_err());
    assert_failed_at(server.flow.finalize(), 8);
    Ok(())
}

#[anywarp::test]
fn a_token_passes_a_failure_on_and_its_first_asker_gets_the_original(device: Device) -> Outcome {
    let mut flow = Flow::new(&device)?;
    let token = flow.token();
    flow.task("bad")
        .stream(token.write(), |_, ()| Err(std::fmt::Error.into()));
    flow.task("next")
        .host(token.write(), |()| std::process::abort());
    for is_original in [true, false] {
        let error = flow.wait(token.read()).unwrap_err();
        assert_eq!(error.task.as_deref(), Some("bad"));
        let is_typed =
            matches!(*error.cause, anywarp::graph::Cause::Returned(e) if e.is::<std::fmt::Error>());
        assert_eq!(is_typed, is_original);
    }
    let unwritten = flow.empty::<u32>(N).named("reply");
    assert!(
        flow.to_host(&unwritten)
            .unwrap_err()
            .to_string()
            .contains("nothing has written")
    );
    assert!(flow.wait(Flow::new(&device)?.token().read()).is_err());
    flow.finalize()?;
    Ok(())
}

#[anywarp::test(schedules = 4)]
fn each_replay_has_its_own_arguments_and_its_own_failure(device: Device) -> Outcome {
    let traced = Options {
        trace: true,
        ..Options::default()
    };
    for options in [Options::default(), traced] {
        let mut server = Server::new(&device, options)?;
        let mut recording: Recording<'static> = server.flow.record(|_| {});
        let mut replies = Vec::new();
        for index in [1, 7, 8, 2, 3] {
            let reply = server.zeros(&device)?;
            let Server { flow, table } = &mut server;
            flow.update(&mut recording, |flow| step(flow, table, &reply, index));
            flow.replay(&recording);
            replies.push((index, reply));
        }
        for (index, reply) in &replies {
            match *index < 4 {
                true => assert_eq!(server.first_word(reply)? as usize, 10 * index + 1),
                false => assert_failed_at(server.first_word(reply), *index),
            }
        }
        let stats = server.flow.finalize()?.stats;
        assert_eq!(
            stats.graphs_made + stats.graphs_reused,
            u64::from(!options.trace)
        );
    }
    Ok(())
}

#[anywarp::test]
fn an_update_sets_only_what_differs_and_takes_any_shape(device: Device) -> Outcome {
    let mut flow = Flow::new(&device)?;
    let [x, y] = [(); 2].map(|()| flow.empty::<u32>(N));
    let tasks = |flow: &mut Flow<'_>, byte, salt, bumps| {
        flow.task("fill")
            .kernels((x.write(), y.write()), |s, (x, y)| {
                s.fill(x, byte)?;
                s.fill(y, 0)
            });
        flow.task("mix")
            .kernels((y.read_write(), x.read()), |s, (y, x)| {
                mix::launch_on(s, 1, y, x, salt)
            });
        (0..bumps).for_each(|_| bump_task(flow, &y));
    };
    let mut recording = flow.record(|flow| tasks(flow, 0, 0, 5));
    for (byte, salt, bumps) in [(1, 100, 5), (2, 200, 5), (3, 300, 6)] {
        flow.update(&mut recording, |flow| tasks(flow, byte, salt, bumps));
        flow.replay(&recording);
        assert_eq!(
            flow.to_host(&y)?[0],
            u32::from_ne_bytes([byte; 4]) + salt + bumps
        );
    }
    assert_eq!(flow.finalize()?.stats.updated_nodes, 2 * 3);
    Ok(())
}

#[anywarp::test]
fn a_recording_neither_loses_tasks_to_poison_nor_hides_its_own_failure(device: Device) -> Outcome {
    let mut server = Server::new(&device, Options::default())?;
    let [x, y] = [server.zeros(&device)?, server.zeros(&device)?];
    server.request(&x, 9);
    assert_failed_at(server.first_word(&x), 9);
    let recording = server.flow.record(|flow| {
        bump_task(flow, &x);
        flow.task("bad")
            .stream(y.write(), |_, _| Err("no luck".into()));
    });
    for _ in 0..2 {
        server.flow.forget_failures((x.read(), y.read()));
        server.flow.replay(&recording);
        assert_eq!(server.first_word(&y).unwrap_err().task.unwrap(), "bad");
    }
    assert_eq!(server.first_word(&x)?, 3);
    Ok(())
}

#[anywarp::test]
fn a_server_with_bad_requests_runs_in_flat_memory(device: Device) {
    stays_flat(&device, 4_000, |device, steps| -> Outcome {
        let mut server = Server::new(device, Options::default())?;
        for step in steps {
            let reply = server.zeros(device)?;
            server.request(&reply, step % 5);
            assert_eq!(server.flow.wait(reply.read()).is_ok(), step % 5 < 4);
        }
        Ok(server.flow.finalize().map(drop)?)
    });
}
