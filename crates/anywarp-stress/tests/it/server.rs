//! Many tasks of tokio's that share a flow, two pools and a device, and of which some are cut short.

use std::sync::Arc;
use std::time::Duration;

use anywarp::graph::Backend;
use parking_lot::Mutex;
use tokio::runtime::Builder;

use super::*;
use crate::flows::Model;
use crate::loans::{Tiers, require_done};

const REQUESTS: u32 = 96;
/// Far longer than the whole test takes, so that a lost wake fails it and does not hang it.
const PATIENCE: Duration = Duration::from_secs(120);

struct Server {
    device: Device,
    table: Buffer<u32>,
    model: Mutex<Model>,
    tiers: Mutex<Tiers>,
}

impl Server {
    /// One token in five is bad, which must fail only its own request.
    async fn answer(self: Arc<Self>, request: u32) -> Outcome {
        let token = request as usize % 5;
        let stream = self.device.new_stream()?;
        let mut sum = stream.alloc_zeros(1)?;
        add_entry::launch(&stream, &self.table, token, &mut sum)?;
        let found = stream.download_async(&sum).await;
        assert_eq!(found.ok().map(|sum| sum[0]), TABLE.get(token).copied());

        let sum = self.model.lock().request(&self.device, token)?;
        let ready = self.model.lock().flow.ready(sum.read())?;
        ready.await;
        self.model.lock().check(&sum, token)?;

        let (device, block) = (&self.device, request);
        self.tiers.lock().set(device, block, request as u8)?;
        let offload = self.tiers.lock().offload(device, block)?;
        require_done(offload.await)?;
        self.tiers.lock().set(device, block, 0)?;
        let onboard = self.tiers.lock().onboard(device, block)?;
        require_done(onboard.await)?;
        assert_eq!(self.tiers.lock().get(block)?, request as u8);
        Ok(())
    }
}

/// Drops the future once it has been pending this many times.
async fn cut_short(future: impl Future<Output = Outcome>, mut waits: u32) -> Outcome {
    let mut future = std::pin::pin!(future);
    std::future::poll_fn(|task| match future.as_mut().poll(task) {
        std::task::Poll::Pending if waits == 0 => Ok(()).into(),
        progress => {
            waits = waits.saturating_sub(1);
            progress
        }
    })
    .await
}

fn serve(device: &Device, mut builder: Builder) -> Outcome {
    let proxy = DriverProxy::new(device);
    let twin = proxy.open(device)?;
    let server = Arc::new(Server {
        table: twin.alloc_from(&TABLE)?,
        model: Mutex::new(Model::new(&twin, Backend::Streams)?),
        tiers: Mutex::new(Tiers::new(&twin, 2 * REQUESTS as usize)?),
        device: twin,
    });
    let runtime = builder.enable_time().build()?;
    let start = |request| {
        let waits = [u32::MAX, request / 2 % 6][request as usize % 2];
        runtime.spawn(cut_short(Arc::clone(&server).answer(request), waits))
    };
    let tasks = Vec::from_iter((0..REQUESTS).map(start));
    runtime.block_on(async {
        for task in tasks {
            tokio::time::timeout(PATIENCE, task).await???;
        }
        // The runtime ends while these are at work.
        (REQUESTS..2 * REQUESTS).for_each(|request| drop(start(request)));
        tokio::task::yield_now().await;
        Outcome::Ok(())
    })?;
    drop(runtime);
    drop(Arc::into_inner(server).expect("no task is left"));
    proxy.assert_released("by the tasks");
    Ok(())
}

#[anywarp::test]
fn on_one_thread(device: Device) -> Outcome {
    serve(&device, Builder::new_current_thread())
}

#[anywarp::test]
fn on_many_threads(device: Device) -> Outcome {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(8);
    serve(&device, builder)
}
