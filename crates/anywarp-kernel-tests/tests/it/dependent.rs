//! Kernels that start while the one before them ends. The CPU device reports any access that such
//! a start leaves unordered.

use anywarp::Result;
use anywarp::prelude::*;

use crate::targets::cpu_device;

const LEN: usize = 4096;

#[gpu_kernel(block_size = 128, threads = y.len())]
fn add_weights(weights: &[u32], x: &[u32], y: &mut [u32]) {
    launch_dependents();
    let i = (block_idx_x() * block_dim_x() + thread_idx_x()) as usize;
    let Some(&weight) = weights.get(i) else {
        return;
    };
    grid_dependency_wait();
    y[i] = x[x.len() - 1 - i] + weight;
}

#[gpu_kernel(block_size = 128, threads = x.len())]
fn forgets_to_wait(x: &mut [u32]) {
    launch_dependents();
    x[block_idx_x() * block_dim_x() + thread_idx_x()] += 1;
    grid_dependency_wait();
}

/// Also changes the weights on the way, which the next kernel then must not read early.
fn queue_steps(stream: &Stream, [weights, x, y]: &mut [Buffer<u32>; 3]) -> Result<()> {
    for _ in 0..3 {
        add_weights::launch(stream, weights, x, y)?;
        add_weights::launch(stream, weights, y, x)?;
    }
    add_weights::launch(stream, x, y, weights)?;
    add_weights::launch(stream, weights, y, x)?;
    forgets_to_wait::launch(stream, x)
}

fn expected_steps([weights, x, y]: &mut [Vec<u32>; 3]) {
    let add = |weights: &[u32], x: &[u32]| {
        let pairs = weights.iter().zip(x.iter().rev());
        pairs.map(|(weight, x)| weight + x).collect()
    };
    for _ in 0..3 {
        *y = add(weights, x);
        *x = add(weights, y);
    }
    *weights = add(x, y);
    *x = add(weights, y);
    x.iter_mut().for_each(|x| *x += 1);
}

fn check_steps(device: &Device) -> Result<()> {
    let mut expected = [3, 5, 7].map(|step| Vec::from_iter((0..).step_by(step).take(LEN)));
    let [weights, x, y] = expected.each_ref().map(|it| device.alloc_from(it));
    let mut buffers = [weights?, x?, y?];
    queue_steps(device.stream(), &mut buffers)?;
    let graph = device.capture(|stream| queue_steps(stream, &mut buffers))?;
    graph.launch(device)?;
    graph.launch(device)?;
    (0..3).for_each(|_| expected_steps(&mut expected));
    assert_eq!(buffers[1].to_host()?, expected[1]);
    Ok(())
}

#[anywarp::test]
fn results_are_those_of_ordinary_launches(device: Device) -> Result<()> {
    check_steps(&device)
}

#[test]
fn older_gpus_run_the_same_kernels() -> Result<()> {
    check_steps(&cpu_device("sm_75")?)
}

#[test]
fn every_way_out_waits_and_no_load_can_pass_the_wait() {
    let ptx = add_weights::ptx();
    // The call, the early return, and the report of a panic.
    assert_eq!(ptx.matches("griddepcontrol.wait").count(), 3, "{ptx}");
    assert!(!ptx.contains("ld.global.nc"), "{ptx}");
    // NVIDIA's assembler crashes on a file with no name.
    assert!(!ptx.contains("\"\""), "{ptx}");
}

/// The runtime cannot see that two buffers are one, so an early start is a race here.
#[test]
fn launches_do_start_early_on_a_stream_and_in_a_graph() -> Result<()> {
    for is_captured in [false, true] {
        let device = cpu_device("sm_90")?;
        let x = device.alloc_from(&[1; LEN])?;
        let mut y = device.alloc_from(&[0; LEN])?;
        let mut z = device.alloc_from(&[0; LEN])?;
        // SAFETY: `y` outlives it, and this device reports the race instead of running into it.
        let alias = unsafe { Buffer::<u32>::borrow_raw(&device, y.address(), LEN) };
        let mut queue = |stream: &Stream| {
            add_weights::launch(stream, &x, &x, &mut y)?;
            add_weights::launch(stream, &alias, &x, &mut z)
        };
        match is_captured {
            true => device.capture(queue)?.launch(&device)?,
            false => queue(device.stream())?,
        }
        let error = device.synchronize().unwrap_err().to_string();
        assert!(error.contains("race"), "{error}");
    }
    Ok(())
}
