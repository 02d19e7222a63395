//! Flows that own their data, update their recordings and outlive their kernels' panics.

use std::sync::Arc;

use anywarp::graph::{Backend, Data, Flow, Input, Options, Recording};

use super::*;

pub(crate) struct Model {
    pub(crate) flow: Flow<'static>,
    table: Input<u32>,
    step: Recording<'static>,
}

impl Model {
    pub(crate) fn new(device: &Device, backend: Backend) -> Outcome<Self> {
        let options = Options {
            backend,
            ..Options::default()
        };
        let mut flow = Flow::with_options(device, options)?;
        Ok(Self {
            table: flow.shared_input(Arc::new(device.alloc_from(&TABLE)?)),
            step: flow.record(|_| {}),
            flow,
        })
    }

    /// Adds the token's entry three times: in a task, and then twice in a replay.
    pub(crate) fn request(&mut self, device: &Device, token: usize) -> Outcome<Data<u32>> {
        let sum = self.flow.own(device.alloc_zeros(1)?);
        let add = |flow: &mut Flow<'_>| {
            let uses = (self.table.read(), sum.read_write());
            flow.task("add").kernels(uses, |stream, (table, sum)| {
                add_entry::launch(stream, table, token, sum)
            });
        };
        add(&mut self.flow);
        self.flow
            .update(&mut self.step, |flow| (0..2).for_each(|_| add(flow)));
        self.flow.replay(&self.step);
        Ok(sum)
    }

    /// A request with a bad token must fail, and any other must give its own sum or an error.
    pub(crate) fn check(&mut self, sum: &Data<u32>, token: usize) -> Outcome {
        match (self.flow.to_host(sum), TABLE.get(token)) {
            (Ok(found), entry) => assert_eq!(Some(found[0]), entry.map(|entry| 3 * entry)),
            (Err(error), entry) => {
                let is_a_panic = error.to_string().contains("the index is");
                assert!(!is_a_panic || entry.is_none(), "token {token}: {error}");
                if !is_a_panic {
                    return Err(error.into());
                }
            }
        }
        Ok(())
    }
}

fn serve(device: &Device) -> Outcome {
    let mut model = Model::new(device, Backend::Graph)?;
    let mut requests = Vec::new();
    for token in [1, 9, 2] {
        requests.push((model.request(device, token)?, token));
    }
    drop(polled_once(model.flow.ready(requests[0].0.read())?));
    block_on(model.flow.ready(requests[2].0.read())?);
    // Every answer is checked, even after one has failed.
    let outcomes = requests.iter().map(|(sum, token)| model.check(sum, *token));
    Vec::from_iter(outcomes).into_iter().collect()
}

#[anywarp::test]
fn any_refusal_is_survived_with_no_leak(device: Device) {
    assert!(refuse_each_call(&device, serve) > 100);
}

#[anywarp::test]
fn many_threads_share_a_device(device: Device) -> Outcome {
    on_many_threads(&device, serve)
}

#[anywarp::test]
fn requests_take_no_memory(device: Device) {
    stays_flat(&device, 4000, |device, steps| -> Outcome {
        let mut model = Model::new(device, Backend::Streams)?;
        for step in steps {
            let sum = model.request(device, step % 5)?;
            match step % 3 {
                0 => model.check(&sum, step % 5)?,
                1 => drop(polled_once(model.flow.ready(sum.read())?)),
                _ => drop(model.flow.take_errors()),
            }
        }
        Ok(())
    });
}

#[anywarp::test]
fn handles_drop_in_any_order_under_their_work(device: Device) {
    drop_in_every_order(&device, |device| -> Handles<5> {
        let mut model = Model::new(device, Backend::Graph)?;
        let sums = [model.request(device, 9)?, model.request(device, 1)?];
        let ready = polled_once(model.flow.ready(sums[1].read())?);
        model.request(device, 2)?;
        Ok([
            Box::new(model.flow),
            Box::new(model.step),
            Box::new(model.table),
            Box::new(sums),
            Box::new(ready),
        ])
    });
}

/// Its handles then go on working, and must free nothing that its tasks still use.
#[anywarp::test(schedules = 4)]
fn a_forgotten_flow_keeps_what_it_owns(device: Device) -> Outcome {
    for backend in [Backend::Streams, Backend::Graph] {
        let mut model = Model::new(&device, backend)?;
        let sum = model.request(&device, 1)?;
        let ready = model.flow.ready(sum.read())?;
        let mut pinned = device.alloc_pinned::<u32>(1)?;
        pinned.write()?[0] = 0;
        let held = model.flow.own(pinned);
        let uses = (model.table.read(), held.read_write());
        model
            .flow
            .task("add")
            .kernels(uses, |stream, (table, sum)| {
                add_entry::launch(stream, table, 0, sum)
            });
        std::mem::forget(model.flow);
        drop((model.table, model.step, sum, held));
        block_on(ready);
        device.synchronize_context()?;
    }
    Ok(())
}

#[anywarp::test]
fn a_panic_in_an_update_leaves_the_flow_running(device: Device) -> Outcome {
    let mut model = Model::new(&device, Backend::Streams)?;
    let before = model.request(&device, 1)?;
    let update = || {
        model
            .flow
            .update(&mut model.step, |_| panic!("this panic is expected"))
    };
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(update)).is_err());
    let after = model.request(&device, 2)?;
    model.check(&before, 1)?;
    model.check(&after, 2)
}
