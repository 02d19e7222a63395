//! The vm against an H100, bit for bit.
//!
//! `tests/data/h100.txt` holds a digest of each case's output on the hardware. To record it again,
//! run `recorded::gpu` on an H100 with `ANYWARP_RECORD` set to the path to write. With
//! `ANYWARP_CASES` set, it runs only the cases whose names contain that.

mod forms;
mod inputs;
mod kernels;
mod warpgroup;

use std::collections::HashMap;
use std::fmt::Write;

use anywarp_runtime::param::{In, Out};
use anywarp_runtime::{Device, Dims, Kernel};
use anywarp_vm::{Launch, Module};

use crate::support::{self, data, scramble};

/// A module whose kernel is `test(const u8* in, u8* out)`.
struct Case {
    name: String,
    ptx: String,
    grid: [u32; 3],
    block: [u32; 3],
    cooperative: bool,
    input: Vec<u8>,
    /// What each row of the output is. A row has 64 bits for each thread.
    rows: Vec<String>,
}

impl Case {
    fn all() -> Vec<Self> {
        let families = [forms::cases(), kernels::cases(), warpgroup::cases()];
        families.into_iter().flatten().collect()
    }

    fn threads(&self) -> usize {
        self.grid.iter().chain(&self.block).product::<u32>() as usize
    }

    fn on_cpu(&self, seed: Option<u64>) -> Result<Vec<u64>, Box<dyn std::error::Error>> {
        let module = Module::parse(self.ptx.as_bytes())?;
        let kernel = module.find_kernel("test").ok_or("no kernel `test`")?;
        let launch = Launch {
            seed,
            cooperative: self.cooperative,
            ..Launch::new(kernel, self.grid, self.block, &[])
        };
        let output = support::run(
            &module,
            launch,
            &self.input,
            8 * self.rows.len() * self.threads(),
        )?;
        Ok(output
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_le_bytes)
            .collect())
    }

    fn on_gpu(&self, device: &Device) -> anywarp_runtime::Result<Vec<u64>> {
        let module = anywarp_runtime::Module::from_ptx("case", &self.ptx);
        // SAFETY: every case's kernel takes these two buffers, and stays inside them.
        let kernel: Kernel<(In<u8>, Out<u64>)> =
            unsafe { Kernel::declare(&module, "test", |_, _| true) };
        let input = device.alloc_from(&self.input)?;
        let mut output = device.alloc_zeros::<u64>(self.rows.len() * self.threads())?;
        let mut dims = Dims::new(self.grid, self.block);
        dims.cooperative = self.cooperative;
        kernel.launch(device, dims, (&input, &mut output))?;
        output.to_host()
    }

    /// The first few differences in each row.
    fn differences(&self, ours: &[u64], theirs: &[u64]) -> String {
        let mut text = String::new();
        let rows = ours
            .chunks(self.threads())
            .zip(theirs.chunks(self.threads()));
        for (name, (ours, theirs)) in self
            .rows
            .iter()
            .zip(rows)
            .filter(|(_, (ours, theirs))| ours != theirs)
        {
            let threads: Vec<_> = (0..ours.len())
                .filter(|&thread| ours[thread] != theirs[thread])
                .collect();
            writeln!(text, "{name}: {} threads differ", threads.len()).unwrap();
            for &thread in threads.iter().take(6) {
                let inputs = forms::describe_inputs(name, thread);
                writeln!(
                    text,
                    "  {thread}:{inputs} vm {:x}, GPU {:x}",
                    ours[thread], theirs[thread]
                )
                .unwrap();
            }
        }
        text
    }
}

fn digest(output: &[u64]) -> String {
    format!(
        "{:016x}",
        output.iter().fold(0, |hash, word| scramble(hash ^ word))
    )
}

#[test]
fn cpu() {
    let recording = std::fs::read_to_string(data("h100.txt")).unwrap();
    let digests: HashMap<_, _> = recording
        .lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(digest, name)| (name, digest))
        .collect();
    let mut failures = Vec::new();
    for case in Case::all() {
        let problem = [None, Some(7)].into_iter().find_map(|seed| {
            match (case.on_cpu(seed), digests.get(case.name.as_str())) {
                (Err(error), _) => Some(error.to_string()),
                (_, None) => Some("has no recording".to_owned()),
                (Ok(output), Some(&recorded)) => {
                    (digest(&output) != recorded).then(|| format!("differs under seed {seed:?}"))
                }
            }
        });
        failures.extend(problem.map(|problem| format!("{}\n  {problem}", case.name)));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu() {
    let device = Device::gpu(0).unwrap();
    let compare = |case: &Case| {
        let theirs = case
            .on_gpu(&device)
            .unwrap_or_else(|error| panic!("{}: {error}", case.name));
        let differences = match case.on_cpu(None) {
            Ok(ours) => case.differences(&ours, &theirs),
            Err(error) => format!("{}: {error}\n", case.name),
        };
        (format!("{} {}\n", digest(&theirs), case.name), differences)
    };
    // Most of the time goes to the driver's compiler, which uses one core for each module.
    let mut cases = Case::all();
    let part = std::env::var("ANYWARP_CASES").unwrap_or_default();
    cases.retain(|case| case.name.contains(&part));
    let (recording, differences): (String, String) = std::thread::scope(|scope| {
        let spawn =
            |cases| scope.spawn(move || <[Case]>::iter(cases).map(compare).collect::<Vec<_>>());
        let workers: Vec<_> = cases.chunks(16).map(spawn).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap())
            .unzip()
    });
    if let Some(path) = std::env::var_os("ANYWARP_RECORD") {
        std::fs::write(path, recording).unwrap();
    }
    assert!(differences.is_empty(), "{differences}");
}
