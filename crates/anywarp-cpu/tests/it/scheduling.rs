//! The freedom that the CPU device takes with unordered work.

use std::collections::HashSet;

use anywarp_cpu::{CheckLevel, Settings};
use anywarp_sys::*;

use crate::rig::*;

/// The order in which one kernel on each of four streams ran.
fn order(seed: Option<u64>) -> [u32; 4] {
    let cu = Rig::cpu_with(Settings {
        seed,
        ..Settings::default()
    });
    unsafe {
        let list = cu.upload(&[0; 5]);
        for (number, stream) in (0..).zip([(); 4].map(|()| cu.stream())) {
            cu.launch(c"append", 1, &[list, number], stream).unwrap();
        }
        cu.read(list + 4)
    }
}

#[test]
fn unordered_streams_do_not_keep_call_order() {
    let orders: HashSet<_> = (0..50).map(|_| order(None)).collect();
    assert!(orders.len() > 4, "{orders:?}");
}

#[test]
fn a_seed_repeats_its_schedule() {
    let orders = || (0..20).map(|seed| order(Some(seed))).collect::<Vec<_>>();
    let first = orders();
    assert_eq!(first, orders());
    assert!(first.iter().collect::<HashSet<_>>().len() > 4, "{first:?}");
}

#[test]
fn a_kernel_that_waits_for_a_later_one_does_not_block_it() -> Outcome {
    for _ in 0..8 {
        let cu = Rig::cpu();
        unsafe {
            let shared = cu.upload(&[0; 3]);
            cu.launch(c"consume", 1, &[shared], cu.stream())?;
            cu.launch(c"publish", 1, &[shared], cu.stream())?;
            assert_eq!(cu.read(shared), [1, 42, 43]);
        }
    }
    Ok(())
}

#[test]
fn a_long_queue_behind_a_held_stream_does_not_block_the_caller() -> Outcome {
    let cu = Rig::cpu();
    unsafe {
        let word = cu.upload(&[0]);
        let stream = cu.stream();
        let gate = cu.hold(stream);
        for _ in 0..10_000 {
            cu.add(word, 1, stream)?;
        }
        assert_fails!(cu.stream_query(stream), NOT_READY);
        gate.open();
        assert_eq!(cu.read(word), [10_000]);
    }
    Ok(())
}

#[test]
fn threads_share_a_context() {
    let cu = Rig::cpu();
    let total = unsafe { cu.upload(&[0]) };
    let work = || unsafe {
        cu.ctx_set_current(cu.context)?;
        for _ in 0..200 {
            let own = get(|out| cu.mem_alloc_async(out, 4, Stream::PER_THREAD))?;
            cu.memset_d32_async(own, 0, 1, Stream::PER_THREAD)?;
            cu.add(own, 1, Stream::PER_THREAD)?;
            cu.add(total, 1, Stream::PER_THREAD)?;
            cu.mem_free_async(own, Stream::PER_THREAD)?;
            cu.stream_synchronize(Stream::PER_THREAD)?;
        }
        Outcome::Ok(())
    };
    std::thread::scope(|scope| {
        for thread in [(); 4].map(|()| scope.spawn(work)) {
            thread.join().unwrap().unwrap();
        }
    });
    assert_eq!(unsafe { cu.read(total) }, [800]);
}

#[test]
fn a_kernel_is_deadlocked_only_once_the_host_waits_for_it() -> Outcome {
    let cu = Rig::cpu_with(Settings {
        check: CheckLevel::Off,
        ..Settings::default()
    });
    unsafe {
        let shared = cu.upload(&[0; 3]);
        let stream = cu.stream();
        cu.launch(c"consume", 1, &[shared], stream)?;
        std::thread::sleep(std::time::Duration::from_secs(3));
        cu.memset_d32_async(shared, 1, 1, cu.stream())?;
        assert_eq!(cu.read(shared), [1, 0, 1]);

        cu.launch(c"consume", 1, &[cu.upload(&[0; 3])], stream)?;
        assert_fails!(cu.stream_synchronize(stream), LAUNCH_FAILED);
    }
    Ok(())
}
