//! Random chains of iterator adapters, which are advanced a few times and then used up.
//!
//! Most closures fold what they see into a word of the output, and some then panic. So a case shows
//! which items each closure saw, and how far the others had got when one failed.

use std::ops::Range;

use fastrand::Rng;

/// One for each closure that has effects.
const LOGS: usize = 24;

const HELPERS: &str = "
fn note(log: &mut u64, word: u64, may_fail: bool) -> u64 {
    *log = *log * 31 + word + 1;
    assert!(!may_fail || *log % 13 != 5);
    word
}

#[derive(Clone)]
struct Squares { first: u64, end: u64 }

impl Iterator for Squares {
    type Item = u64;
    fn next(&mut self) -> Option<u64> {
        (self.first < self.end).then(|| { self.first += 1; self.first * self.first })
    }
    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.end.saturating_sub(self.first) as usize;
        (len, Some(len))
    }
}

impl DoubleEndedIterator for Squares {
    fn next_back(&mut self) -> Option<Self::Item> {
        (self.first < self.end).then(|| { self.end -= 1; (self.end + 1) * (self.end + 1) })
    }
}

impl ExactSizeIterator for Squares {}
";

pub(crate) fn cases(seeds: Range<u64>) -> String {
    HELPERS.to_owned() + &seeds.map(case).collect::<String>()
}

fn case(seed: u64) -> String {
    let mut generator = Generator {
        rng: Rng::with_seed(seed),
        logs: 0,
    };
    let length = generator.rng.usize(1..5);
    let chain = generator.chain(length, true);
    let steps: String = (0..generator.rng.usize(..4))
        .map(|position| generator.step(&chain, position))
        .collect();
    let consumer = generator.consumer(&chain);
    let logs: String = (0..generator.logs).map(|at| format!("log{at}, ")).collect();
    let code = chain.code;
    format!(
        "pub fn chain_{seed}(x: &[u64], out: &mut [u64]) {{
            let ([{logs}..], out) = out.split_first_chunk_mut::<{LOGS}>().unwrap();
            let array = [x[0] % 9, x[1] % 9, 4, x[2] % 9, x[3] % 9];
            let mut items = {code};
            {steps}{consumer}
        }}\n"
    )
}

#[derive(Clone, PartialEq)]
enum Item {
    Word,
    Number(&'static str),
    Reference,
    Chunk,
    Pair(Box<Item>, Box<Item>),
}

impl Item {
    /// A `u64` that depends on all of `value`.
    fn word(&self, value: &str) -> String {
        match self {
            Self::Word => format!("({value} + 0)"),
            Self::Number(_) => format!("({value} as u64)"),
            Self::Reference => format!("(*{value})"),
            Self::Chunk => format!("({value}[0] + {value}.len() as u64)"),
            Self::Pair(left, right) => {
                let (left, right) = (
                    left.word(&format!("{value}.0")),
                    right.word(&format!("{value}.1")),
                );
                format!("({left} * 7 + {right})")
            }
        }
    }
}

/// An expression, and the traits that Rust gives its type.
#[derive(Clone)]
struct Chain {
    code: String,
    item: Item,
    is_double_ended: bool,
    is_exact: bool,
    is_clone: bool,
    is_peekable: bool,
    /// Rust leaves open what runs when a `zip` or a `skip` finds that it has no items.
    has_open_end: bool,
}

impl Chain {
    fn then(self, call: &str) -> Self {
        Self {
            code: format!("{}.{call}", self.code),
            is_peekable: false,
            ..self
        }
    }

    fn of(self, item: Item) -> Self {
        Self { item, ..self }
    }

    fn inexact(self) -> Self {
        Self {
            is_exact: false,
            ..self
        }
    }

    fn forward(self) -> Self {
        Self {
            is_double_ended: false,
            ..self.inexact()
        }
    }

    /// For the adapters that need the length to go backward.
    fn counted(self) -> Self {
        Self {
            is_double_ended: self.is_double_ended && self.is_exact,
            ..self
        }
    }

    fn with(self, other: &Self) -> Self {
        Self {
            is_double_ended: self.is_double_ended && other.is_double_ended,
            is_exact: self.is_exact && other.is_exact,
            is_clone: self.is_clone && other.is_clone,
            has_open_end: self.has_open_end || other.has_open_end,
            ..self
        }
    }

    fn words(self) -> Self {
        match self.item {
            Item::Word => self,
            _ => {
                let word = self.item.word("it");
                self.then(&format!("map(|it| {word})")).of(Item::Word)
            }
        }
    }
}

struct Generator {
    rng: Rng,
    logs: usize,
}

impl Generator {
    /// A constant or a run-time number below `end`.
    fn count(&mut self, end: usize) -> String {
        match self.rng.bool() {
            true => format!("{}usize", self.rng.usize(..end)),
            false => format!("(x[{}] as usize % {end})", self.rng.usize(..4)),
        }
    }

    /// The word of the closure's parameter `it`, which is usually noted in a log as well.
    fn seen(&mut self, chain: &mut Chain, it: &str) -> String {
        let word = chain.item.word(it);
        if self.logs == LOGS || self.rng.u32(..4) == 0 {
            return word;
        }
        chain.is_clone = false;
        self.logs += 1;
        format!(
            "note(log{}, {word}, {})",
            self.logs - 1,
            self.rng.u32(..4) == 0
        )
    }

    fn source(&mut self) -> Chain {
        let (few, many) = (self.count(3), self.count(9));
        let choice = self.rng.u32(..12);
        let (code, item) = match choice {
            0 => (
                format!("({few} as u32..{many} as u32)"),
                Item::Number("u32"),
            ),
            1 => (
                format!("({few} as i8 - 2..={many} as i8 - 3)"),
                Item::Number("i8"),
            ),
            2 => (format!("(250 + {few} as u8..=255)"), Item::Number("u8")),
            3 => (format!("({few}..).take({many})"), Item::Number("usize")),
            4 => (format!("x[{few}..].iter()"), Item::Reference),
            5 => ("x.iter().copied()".into(), Item::Word),
            6 => ("array.iter().cloned()".into(), Item::Word),
            7 => ("array.into_iter()".into(), Item::Word),
            8 => (format!("x.chunks({few} + 1)"), Item::Chunk),
            9 | 10 => (
                format!("(Squares {{ first: {few} as u64, end: {many} as u64 }})"),
                Item::Word,
            ),
            _ => (format!("x.get({many}).copied().into_iter()"), Item::Word),
        };
        Chain {
            code,
            item,
            is_double_ended: choice != 3,
            is_exact: choice != 3,
            is_clone: true,
            is_peekable: false,
            has_open_end: false,
        }
    }

    fn chain(&mut self, adapters: usize, may_nest: bool) -> Chain {
        let source = self.source();
        (0..adapters).fold(source, |chain, _| self.adapt(chain, may_nest))
    }

    fn other_chain(&mut self) -> Chain {
        let adapters = self.rng.usize(..3);
        self.chain(adapters, false)
    }

    fn adapt(&mut self, mut chain: Chain, may_nest: bool) -> Chain {
        let count = self.count(5);
        match self.rng.u32(..if may_nest { 23 } else { 16 }) {
            0 | 1 if chain.is_double_ended => chain.then("rev()"),
            0..=3 => {
                let word = self.seen(&mut chain, "it");
                chain.then(&format!("map(|it| {word} + 3)")).of(Item::Word)
            }
            4 => Chain {
                has_open_end: true,
                ..chain.then(&format!("skip({count})")).counted()
            },
            5 => chain.then(&format!("take({count})")).counted(),
            6 => chain.then(&format!("step_by({count} + 1)")).counted(),
            7 => {
                let item = Item::Pair(Item::Number("usize").into(), chain.item.clone().into());
                chain.then("enumerate()").counted().of(item)
            }
            8 => {
                let word = self.seen(&mut chain, "it");
                chain
                    .then(&format!("filter(|&it| {word} % 3 != 0)"))
                    .inexact()
            }
            9 => {
                let word = self.seen(&mut chain, "it");
                chain
                    .then(&format!("take_while(|&it| {word} % 5 != 3)"))
                    .forward()
            }
            10 => {
                let word = self.seen(&mut chain, "it");
                chain
                    .then(&format!("skip_while(|&it| {word} % 2 == 0)"))
                    .forward()
            }
            11 => {
                let word = self.seen(&mut chain, "it");
                let step =
                    format!("|sum, it| {{ *sum += {word}; (*sum % 7 != 6).then_some(*sum) }}");
                // Rust leaves open what follows the first `None`.
                chain
                    .then(&format!("scan(1u64, {step}).fuse()"))
                    .forward()
                    .of(Item::Word)
            }
            12 => Chain {
                is_peekable: true,
                ..chain.then("peekable()")
            },
            13 => {
                let word = self.seen(&mut chain, "it");
                chain.then(&format!("inspect(|&it| {{ let _ = {word}; }})"))
            }
            14 => {
                let word = self.seen(&mut chain, "it");
                let method = ["filter_map", "flat_map"][self.rng.usize(..2)];
                chain
                    .then(&format!("{method}(|it| {word}.checked_sub(3))"))
                    .inexact()
                    .of(Item::Word)
            }
            15 => chain.then("fuse()"),
            16..=18 => {
                let other = self.other_chain();
                let item = Item::Pair(chain.item.clone().into(), other.item.clone().into());
                let zipped = chain.then(&format!("zip({})", other.code)).with(&other);
                Chain {
                    has_open_end: true,
                    ..zipped.counted().of(item)
                }
            }
            19 | 20 => {
                let other = self.other_chain();
                let (chain, other) = match chain.item == other.item {
                    true => (chain, other),
                    false => (chain.words(), other.words()),
                };
                chain
                    .then(&format!("chain({})", other.code))
                    .with(&other)
                    .inexact()
            }
            _ => {
                let word = self.seen(&mut chain, "it");
                let inner = [
                    "0..word % 3",
                    "[word, word + 1]",
                    "(1..word % 4).map(move |at| at * word)",
                    "x[word as usize % 5..].iter().copied().filter(|it| it % 2 == 0)",
                ][self.rng.usize(..4)];
                let closure = format!("|it| {{ let word: u64 = {word}; {inner} }}");
                let call = match self.rng.bool() {
                    true => format!("flat_map({closure})"),
                    false => format!("map({closure}).flatten()"),
                };
                chain.then(&call).inexact().of(Item::Word)
            }
        }
    }

    /// A statement that leaves the iterator for later use. The case ends if it finds no item.
    fn step(&mut self, chain: &Chain, position: usize) -> String {
        let count = self.count(3);
        let word = chain.item.word("it");
        let found = match self.rng.u32(..12) {
            0 if chain.is_double_ended => "items.next_back()".into(),
            1 if chain.is_double_ended => format!("items.nth_back({count})"),
            2 if chain.is_double_ended => format!("items.rfind(|&it| {word} % 2 == 0)"),
            3 if chain.is_exact => return format!("out[{position}] = items.len() as u64;\n"),
            4 if chain.is_clone => {
                return format!("out[{position}] = items.clone().count() as u64;\n");
            }
            0..=6 if chain.is_peekable => "items.peek().copied()".into(),
            7 => format!("items.nth({count})"),
            8 => format!("items.find(|&it| {word} % 2 == 1)"),
            9 => format!("items.by_ref().skip({count}).next()"),
            10 => format!("items.by_ref().zip(0..{count}).last().map(|pair| pair.0)"),
            _ => "items.next()".into(),
        };
        format!("let Some(it) = {found} else {{ return }};\nout[{position}] = {word} + 1;\n")
    }

    fn consumer(&mut self, chain: &Chain) -> String {
        let word = chain.item.word("it");
        let record = format!("out[8] = out[8] * 3 + {word};");
        let unroll = ["", "", "#[unroll(3)]", "#[unroll(1)]"][self.rng.usize(..4)];
        let result = match self.rng.u32(..12) {
            0 | 1 => return format!("{unroll}\nfor it in items {{ {record} }}"),
            2 | 3 => {
                let jumps =
                    format!("if {word} % 4 == 1 {{ continue }} if {word} % 7 == 0 {{ break }}");
                return format!("{unroll}\nfor it in items {{ {jumps} {record} }} out[9] = 1;");
            }
            4 => return format!("{unroll}\nwhile let Some(it) = items.next() {{ {record} }}"),
            5 => {
                return format!(
                    "for it in &mut items {{ if {word} % 5 == 0 {{ return }} {record} }}"
                );
            }
            6 => "items.count() as u64".into(),
            7 => format!("items.last().map_or(0, |it| {word} + 1)"),
            8 => format!("items.position(|it| {word} % 4 == 2).unwrap_or(99) as u64"),
            9 if !chain.has_open_end => format!("items.map(|it| {word}).max().unwrap_or(99)"),
            _ => format!("items.fold(0u64, |sum, it| sum * 3 + {word})"),
        };
        format!("out[9] = {result};")
    }
}
