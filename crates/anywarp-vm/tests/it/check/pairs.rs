//! Runs the kernels of `tests/data/faults`, which `pair.cuh` there describes.

use anywarp_vm::{
    CheckLevel, Heap, Instance, KernelInfo, Launch, LaunchError, Location, Memory, Module, Region,
    RegionKind, Report, ReportKind,
};

use crate::support::data;

const SEEDS: [Option<u64>; 4] = [None, Some(1), Some(2), Some(3)];

#[test]
fn races_and_barriers() {
    Suite::load("races").check_every_pair();
}

#[test]
fn memory_model() {
    Suite::load("ordering").check_every_pair();
}

#[test]
fn products_in_flight() {
    Suite::load_for("sm_90a", "products").check_every_pair();
}

#[test]
fn reports_on_products_read_well() {
    let suite = Suite::load_for("sm_90a", "products");
    let names = [
        "accumulator_of_the_newest_group",
        "no_fence_after_scaling",
        "stage_freed_before_the_wait",
        "operand_past_its_array",
        "warp_left_out",
    ];
    let text = names
        .map(|name| suite.run(suite.pair(name), "faulty", CheckLevel::On, None)[0].to_string());
    insta::assert_snapshot!(text.join("\n\n"));
}

#[test]
fn copies_in_flight() {
    Suite::load_for("sm_90a", "copies").check_every_pair();
}

#[test]
fn reports_on_copies_read_well() {
    let suite = Suite::load_for("sm_90a", "copies");
    let names = [
        "source_of_a_store_overwritten",
        "store_with_no_proxy_fence",
        "barrier_expects_one_copy_of_two",
        "barrier_expects_too_much",
        "barrier_expects_elements",
        "cluster_exits_during_a_remote_read",
    ];
    let text = names
        .map(|name| suite.run(suite.pair(name), "faulty", CheckLevel::On, None)[0].to_string());
    insta::assert_snapshot!(text.join("\n\n"));
}

#[test]
fn uninitialised_values() {
    Suite::load("values").check_every_pair();
}

#[test]
fn idioms_are_accepted_by_default_and_the_bugs_beside_them_are_not() {
    let suite = Suite::load("idioms");
    let mut failures = suite.failures(CheckLevel::On);
    for pair in &suite.pairs {
        for case in ["twin", "faulty"] {
            let reports = suite.run(pair, case, CheckLevel::All, None);
            if !reports.iter().any(|report| report.kind == ReportKind::Race) {
                failures.push(format!("{}_{case}: missed under `all`", pair.name));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn reports_read_well() {
    let mut text = Vec::new();
    for (suite, names) in [
        (
            "races",
            "read_after_write far_apart atomic_of_a_block shuffle_orders_nothing",
        ),
        ("races", "barrier_in_each_branch mask_names_an_absent_lane"),
        ("races", "barriers_in_opposite_orders before_a_shared_array"),
        (
            "ordering",
            "copy_of_the_newest_group each_waits_for_the_other",
        ),
        ("values", "through_copies"),
    ] {
        let suite = Suite::load(suite);
        for name in names.split(' ') {
            let reports = suite.run(suite.pair(name), "faulty", CheckLevel::All, None);
            text.extend(reports.iter().map(without_addresses));
        }
    }
    insta::assert_snapshot!(text.join("\n\n"));
}

#[test]
fn a_race_is_typed_and_the_same_under_every_schedule() {
    let suite = Suite::load("races");
    for seed in SEEDS {
        let reports = suite.run(suite.pair("half_of_a_word"), "faulty", CheckLevel::On, seed);
        let [report] = &reports[..] else {
            panic!("{reports:?}");
        };
        let other = report.other.as_ref().unwrap();
        let place = report.place.as_ref().unwrap();
        assert_eq!((report.thread, other.thread), (Some([0; 3]), [40, 0, 0]));
        assert_eq!((place.offset, place.len), (6, 4 << 20));
        assert_eq!(other.description, "2-byte read");
        assert!(!report.is_repeated);
    }
}

#[test]
fn levels_choose_what_is_looked_for() {
    for (suite, name, level) in [
        ("races", "read_after_write", CheckLevel::Off),
        ("races", "barrier_in_each_branch", CheckLevel::Off),
        ("values", "as_a_counter", CheckLevel::On),
    ] {
        let suite = Suite::load(suite);
        assert_eq!(suite.run(suite.pair(name), "faulty", level, None), []);
    }
}

struct Suite {
    module: Module,
    pairs: Vec<Pair>,
}

struct Pair {
    name: String,
    /// `None` if there is only a twin.
    kind: Option<String>,
    blocks: u32,
    threads: u32,
    /// The lines that a report may point at.
    marked: Vec<u32>,
}

impl Suite {
    fn load(name: &str) -> Self {
        Self::load_for("sm_80", name)
    }

    fn load_for(target: &str, name: &str) -> Self {
        let ptx = std::fs::read(data(&format!("faults/{target}/{name}.ptx"))).unwrap();
        let source = std::fs::read_to_string(data(&format!("faults/{name}.cu"))).unwrap();
        let mut pairs: Vec<Pair> = Vec::new();
        for (line, number) in source.lines().zip(1..) {
            if line.ends_with("// !") {
                pairs.last_mut().unwrap().marked.push(number);
            } else if let Some(("PAIR" | "CLEAN", rest)) = line.split_once('(') {
                let mut fields = rest.trim_end_matches(") {").rsplit(", ");
                pairs.push(Pair {
                    threads: fields.next().unwrap().parse().unwrap(),
                    blocks: fields.next().unwrap().parse().unwrap(),
                    name: fields.next().unwrap().to_owned(),
                    kind: fields.next().map(|kind| kind.replace('_', "-")),
                    marked: Vec::new(),
                });
            }
        }
        let module = Module::parse(&ptx).unwrap();
        let is_twin = |kernel: &&KernelInfo| kernel.name.ends_with("_twin");
        assert_eq!(module.kernels().iter().filter(is_twin).count(), pairs.len());
        Self { module, pairs }
    }

    fn pair(&self, name: &str) -> &Pair {
        self.pairs.iter().find(|pair| pair.name == name).unwrap()
    }

    fn check_every_pair(&self) {
        let mut failures = self.failures(CheckLevel::All);
        let is_of_values = |pair: &Pair| pair.kind.as_deref() == Some("uninitialised");
        if !self.pairs.iter().any(is_of_values) {
            failures.extend(self.failures(CheckLevel::On));
        }
        assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    }

    fn failures(&self, check: CheckLevel) -> Vec<String> {
        let mut failures = Vec::new();
        for (pair, seed) in self
            .pairs
            .iter()
            .flat_map(|pair| SEEDS.map(|seed| (pair, seed)))
        {
            let name = &pair.name;
            if let Some(report) = self.run(pair, "twin", check, seed).first() {
                failures.push(format!("{name}, seed {seed:?}: false alarm\n{report}"));
            }
            // Waiting in vain through memory takes seconds to tell.
            let is_slow = matches!(
                name.as_str(),
                "each_waits_for_the_other"
                    | "barrier_expects_too_much"
                    | "barrier_expects_elements"
            );
            if pair.kind.is_none() || (is_slow && seed.is_some()) {
                continue;
            }
            match self.run(pair, "faulty", check, seed).first() {
                Some(report) if pair.is_explained_by(report) => {}
                Some(report) => failures.push(format!("{name}, seed {seed:?}: wrong\n{report}")),
                None => failures.push(format!("{name}, seed {seed:?}: missed")),
            }
        }
        failures
    }

    fn run(&self, pair: &Pair, case: &str, check: CheckLevel, seed: Option<u64>) -> Vec<Report> {
        let memory = Memory::default();
        let heap = Heap::new(1 << 20);
        let region = |len| Region::zeroed(len, RegionKind::Device).unwrap();
        let params = [region(4 << 20), region(4 << 10).uninitialised()]
            .map(|region| memory.insert(region).unwrap().address().to_le_bytes());
        let kernel = self.module.find_kernel(&format!("{}_{case}", pair.name));
        let grid = [pair.blocks, 1, 1];
        let block = [pair.threads, 1, 1];
        let launch = Launch {
            check,
            seed,
            heap: Some(&heap),
            cooperative: pair.name.starts_with("cooperative"),
            cluster: pair.name.starts_with("cluster").then_some(grid),
            ..Launch::new(kernel.unwrap(), grid, block, params.as_flattened())
        };
        match Instance::new(&self.module, &memory)
            .unwrap()
            .launch(&launch)
        {
            Ok(()) => Vec::new(),
            Err(LaunchError::Fault(reports)) => reports,
            Err(error) => panic!("{}: {error}", pair.name),
        }
    }
}

impl Pair {
    fn is_explained_by(&self, report: &Report) -> bool {
        let is_marked = |location: &Location| {
            location
                .source
                .as_ref()
                .is_some_and(|source| self.marked.contains(&source.line))
        };
        let other = report.other.as_ref();
        let other = other.filter(|_| report.kind != ReportKind::Uninitialised);
        self.kind == Some(report.kind.to_string())
            && report.location.as_ref().is_some_and(is_marked)
            && other.is_none_or(|other| is_marked(&other.location))
    }
}

/// A report's text, without what changes from run to run.
fn without_addresses(report: &Report) -> String {
    let text = report.to_string();
    let mut parts = text.split(" at 0x");
    let first = parts.next().unwrap_or_default().to_owned();
    let rest = parts.map(|part| part.trim_start_matches(|c: char| c.is_ascii_hexdigit()));
    rest.fold(first, |text, part| text + " at ADDRESS" + part)
}
