//! Graphs that are updated.

use super::*;

fn add_entries(
    stream: &Stream,
    table: &Buffer<u32>,
    tokens: &[usize],
    sum: &mut Buffer<u32>,
) -> Outcome {
    for &token in tokens {
        add_entry::launch(stream, table, token, sum)?;
    }
    Ok(())
}

/// After a refused update, the graph must do all of the old work or refuse to run.
fn update_in_every_way(device: &Device) -> Outcome {
    let mut sum = device.alloc_zeros(1)?;
    let table = device.alloc_from(&TABLE)?;
    let mut graph = device.capture(|stream| add_entries(stream, &table, &[0, 0], &mut sum))?;
    let (mut each_run, mut expected) = (2, 0);
    for tokens in [&[1, 2][..], &[1, 3], &[2, 2, 0]] {
        let table = device.alloc_from(&TABLE)?;
        let updated = graph.update(|stream| add_entries(stream, &table, tokens, &mut sum));
        if updated.is_ok() {
            each_run = tokens.iter().map(|&token| TABLE[token]).sum();
        }
        drop(table);
        graph.launch(&device.new_stream()?)?;
        expected += each_run;
    }
    assert_eq!(sum.to_host()?, [expected]);
    Ok(())
}

#[anywarp::test]
fn any_refusal_is_survived_with_no_leak(device: Device) {
    assert!(refuse_each_call(&device, update_in_every_way) > 50);
}

#[anywarp::test]
fn many_threads_share_a_device(device: Device) -> Outcome {
    on_many_threads(&device, update_in_every_way)
}

#[anywarp::test]
fn updates_take_no_memory(device: Device) {
    stays_flat(&device, 4000, |device, steps| -> Outcome {
        let mut sum = device.alloc_zeros(1)?;
        let mut graph = device.capture(|_| Outcome::Ok(()))?;
        let mut expected = 0;
        for step in steps {
            let table = device.alloc_from(&TABLE)?;
            let tokens = &[step % 4; 2][..1 + step / 8 % 2];
            graph.update(|stream| add_entries(stream, &table, tokens, &mut sum))?;
            graph.launch(device)?;
            expected += TABLE[step % 4] * tokens.len() as u32;
        }
        assert_eq!(sum.to_host()?, [expected]);
        Ok(())
    });
}

#[anywarp::test]
fn handles_drop_in_any_order_under_their_work(device: Device) {
    drop_in_every_order(&device, |device| -> Handles<5> {
        let [old, new] = [device.alloc_from(&TABLE)?, device.alloc_from(&[7, 70])?];
        let mut sum = device.alloc_zeros(1)?;
        let stream = device.new_stream()?;
        let mut graph = device.capture(|stream| add_entries(stream, &old, &[0, 1], &mut sum))?;
        graph.launch(&stream)?;
        graph.update(|stream| add_entries(stream, &new, &[1, 1], &mut sum))?;
        graph.launch(&stream)?;
        Ok([
            Box::new(graph),
            Box::new(old),
            Box::new(new),
            Box::new(stream),
            Box::new(Expectation(sum, vec![151])),
        ])
    });
}

#[anywarp::test]
fn a_panic_in_an_update_leaves_the_graph_as_it_was(device: Device) -> Outcome {
    let table = device.alloc_from(&TABLE)?;
    let mut sum = device.alloc_zeros(1)?;
    let mut graph = device.capture(|stream| add_entries(stream, &table, &[1], &mut sum))?;
    // The closure is called once for a dry run, and again for the capture that its new shape needs.
    for last_call in [1, 2] {
        let mut calls = 0;
        let update = std::panic::AssertUnwindSafe(|| {
            graph.update(|stream| -> Outcome {
                add_entries(stream, &table, &[2, 3], &mut sum)?;
                calls += 1;
                assert!(calls < last_call, "this panic is expected");
                Ok(())
            })
        });
        assert!(std::panic::catch_unwind(update).is_err());
        graph.launch(&device)?;
    }
    assert_eq!(sum.to_host()?, [20]);
    Ok(())
}
