//! Awaited events and downloads.

use std::sync::Arc;

use super::*;

fn await_everything(device: &Device) -> Outcome {
    let table = device.alloc_from(&TABLE)?;
    let stream = device.new_stream()?;
    let mut sum = stream.alloc_zeros(1)?;
    add_entry::launch(&stream, &table, 1, &mut sum)?;
    drop(polled_once(stream.download_async(&sum)));
    add_entry::launch(&stream, &table, 2, &mut sum)?;
    let download = polled_once(device.stream().download_async(&sum));
    block_on(stream.record()?.into_future())?;
    assert_eq!(block_on(download)?, [110]);
    Ok(())
}

#[anywarp::test]
fn any_refusal_is_survived_with_no_leak(device: Device) {
    assert!(refuse_each_call(&device, await_everything) > 30);
}

#[anywarp::test]
fn many_threads_share_a_device(device: Device) -> Outcome {
    on_many_threads(&device, await_everything)
}

#[anywarp::test]
fn handles_drop_in_any_order_under_their_work(device: Device) {
    drop_in_every_order(&device, |device| -> Handles<5> {
        let table = device.alloc_from(&TABLE)?;
        let stream = device.new_stream()?;
        let mut sum = stream.alloc_zeros(1)?;
        add_entry::launch(&stream, &table, 1, &mut sum)?;
        let sum = Arc::new(sum);
        let event = polled_once(stream.record()?.into_future());
        let (from, on) = (Arc::clone(&sum), stream.clone());
        let download = polled_once(async move { on.download_async(&*from).await });
        Ok([
            Box::new(event),
            Box::new(download),
            Box::new((table, sum)),
            Box::new(stream),
            Box::new(device.clone()),
        ])
    });
}

/// Forgetting the future ends its borrow, while the copy still reads the buffer.
#[anywarp::test(schedules = 4)]
fn a_forgotten_download_races_with_nothing(device: Device) -> Outcome {
    let [reader, writer] = [device.new_stream()?, device.new_stream()?];
    let mut on_device = device.alloc_from(&TABLE)?;
    let mut pinned = device.alloc_pinned::<u32>(4)?;
    let mut pageable = device.pageable(TABLE.to_vec());
    for slice in [on_device.slice(..), pinned.slice(..), pageable.slice(..)] {
        std::mem::forget(polled_once(reader.download_async(slice)));
    }
    writer.fill(&mut on_device, 0)?;
    pinned.write()?.fill(1);
    pageable.write()?.fill(2);
    drop((pinned, pageable));
    assert_eq!(block_on(reader.download_async(&on_device))?, [0; 4]);
    Ok(device.synchronize()?)
}
