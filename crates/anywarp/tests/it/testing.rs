//! `#[anywarp::test]`, and the checker as a test's author meets it.

use std::process::Command;

use anywarp::prelude::*;
use anywarp::testing::on_cpu;
use anywarp::{Error, ReportKind, Result};

/// Reverses 64 values, and forgets its barrier unless it is told not to.
#[gpu_kernel(block_size = 64, blocks = 1)]
fn reverse(values: &mut [u32], is_careful: u32) {
    let tile = shared_mem![u32; 64];
    let i = thread_idx_x();
    tile[i] = values[i];
    if is_careful != 0 {
        bar_sync();
    }
    values[i] = tile[63 - i];
}

/// Notes which block came first, which no schedule promises.
#[gpu_kernel(block_size = 1, blocks = 8)]
fn queue(count: &mut [u32], order: &mut [u32]) {
    let place = atomic_add(&mut count[0], 1);
    order[place] = block_idx_x();
}

fn reversed(device: &Device, is_careful: bool) -> Result<Buffer<u32>> {
    let mut values = device.alloc_from(&Vec::from_iter(0..64))?;
    reverse::launch(device, &mut values, is_careful.into())?;
    Ok(values)
}

#[anywarp::test(schedules = 4)]
fn a_correct_kernel_passes(device: Device) -> Result<()> {
    assert_eq!(
        reversed(&device, true)?.to_host()?,
        Vec::from_iter((0..64).rev())
    );
    Ok(())
}

#[test]
fn an_expected_fault_is_a_typed_error() {
    on_cpu(3, |device| {
        let outcome = reversed(&device, false).and_then(|values| values.to_host());
        let Err(Error::Fault(reports)) = outcome else {
            panic!("{outcome:?}");
        };
        let other = &reports[0].other.as_ref().unwrap().location;
        let quoted = other.source.as_ref().unwrap().text.as_deref();
        assert_eq!(reports[0].kind, ReportKind::Race);
        assert_eq!(quoted, Some("values[i] = tile[63 - i];"));
    });
}

#[test]
fn a_fault_fails_the_test_with_its_report() {
    let body = || on_cpu(1, |device| reversed(&device, false)?.to_host().map(drop));
    let output = output_of(body, &[("ANYWARP_CHECK", "off")]).unwrap_err();
    assert!(output.contains("anywarp: race: 4-byte write"), "{output}");
    assert!(
        output.contains("\n    | tile[i] = values[i];\n"),
        "{output}"
    );
}

#[test]
fn a_fault_that_nothing_waited_for_fails_the_test() {
    let body = || on_cpu(1, |device| reversed(&device, false).map(std::mem::forget));
    let output = output_of(body, &[]).unwrap_err();
    assert!(output.contains("\nanywarp: race:"), "{output}");
}

#[test]
fn a_suppressed_finding_does_not_fail_the_test() {
    let body = || on_cpu(1, |device| reversed(&device, false)?.to_host().map(drop));
    let with = |file: &str| {
        let path = format!("tests/it/suppressions/{file}");
        output_of(body, &[("ANYWARP_SUPPRESS", &path)])
    };
    assert_eq!(with("reverse.supp"), Ok(()));
    let output = with("other.supp").unwrap_err();
    assert!(output.contains("anywarp: race:"), "{output}");
}

#[test]
fn a_failure_names_the_seed_that_repeats_it() {
    let body = || {
        on_cpu(50, |device| -> Result<()> {
            let mut count = device.alloc_zeros(1)?;
            let mut order = device.alloc_zeros(8)?;
            queue::launch(&device, &mut count, &mut order)?;
            let order = order.to_host()?;
            assert!(order[0] >= 3, "the order is {order:?}");
            Ok(())
        })
    };
    let after = |output: &str, words: &str| {
        let (_, rest) = output.split_once(words).expect(output);
        rest.lines().next().unwrap().to_owned()
    };
    let first = output_of(body, &[]).unwrap_err();
    let seed = after(&first, "repeat this schedule with ANYWARP_SEED=");
    let again = output_of(body, &[("ANYWARP_SEED", &seed)]).unwrap_err();
    assert_eq!(after(&first, "the order is"), after(&again, "the order is"));
    // The variable picks one schedule, and the first is not the one that fails.
    assert_eq!(output_of(body, &[("ANYWARP_SEED", "0")]), Ok(()));
}

/// Runs `body` as the current test in a process of its own, and returns its output if it fails.
fn output_of(body: impl Fn(), variables: &[(&str, &str)]) -> std::result::Result<(), String> {
    const IS_CHILD: &str = "ANYWARP_TEST_CHILD";
    if std::env::var_os(IS_CHILD).is_some() {
        body();
        std::process::exit(0);
    }
    let child = Command::new(std::env::current_exe().unwrap())
        .args([
            "--exact",
            "--nocapture",
            std::thread::current().name().unwrap(),
        ])
        .env_remove("ANYWARP_SEED")
        .env(IS_CHILD, "1")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    if child.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8(child.stderr).unwrap())
    }
}
