//! Random traits, `impl`s and generic functions.
//!
//! The traits' methods have the names of the numbers' own, and of a struct's own, and every one of
//! them gives another result. So a call that reaches the wrong one shows.

use std::ops::Range;

use fastrand::Rng;

use crate::INTEGERS;

/// Each takes and returns `Self`. One may call only those before it, so that none recurses.
const METHODS: [&str; 3] = ["reverse_bits", "swap_bytes", "scramble"];

/// What all cases share: a wrapper, and a table whose `index_mut` leaves a trace.
const SHARED: &str = "
use std::ops::{BitXor, Index, IndexMut};
fn same<T>(value: T) -> T { value }
#[derive(Clone, Copy)]
struct Boxed<T>(T);
impl<T: BitXor<Output = T>> BitXor for Boxed<T> {
    type Output = Self;
    fn bitxor(self, other: Self) -> Self { Boxed(self.0 ^ other.0) }
}
impl<T> Boxed<T> { fn reverse_bits(self) -> Self { self } }
struct Table<T>([T; 2], u64);
impl<T> Index<bool> for Table<T> {
    type Output = T;
    fn index(&self, at: bool) -> &T { &self.0[(at as usize + self.1 as usize) % 2] }
}
impl<T> IndexMut<bool> for Table<T> {
    fn index_mut(&mut self, at: bool) -> &mut T { self.1 += 1; &mut self.0[at as usize] }
}
";

/// A case for every fifth seed, as each holds many functions.
pub(crate) fn cases(seeds: Range<u64>) -> String {
    SHARED.to_owned() + &seeds.step_by(5).map(case).collect::<String>()
}

fn case(seed: u64) -> String {
    let mut rng = Rng::with_seed(seed);
    let first = rng.usize(..INTEGERS.len());
    let second = (first + rng.usize(1..INTEGERS.len())) % INTEGERS.len();
    let mut generator = Generator {
        rng,
        integers: [INTEGERS[first], INTEGERS[second]],
        types: Vec::new(),
        variables: Vec::new(),
        methods: 0,
    };
    let items = generator.traits() + &generator.impls() + &generator.generic_function();
    let calls = generator.calls();
    // Inside the function, the items of one case are out of the others' sight.
    format!("pub fn traits_{seed}(x: &[u64], out: &mut [u64]) {{\n{items}{calls}}}\n")
}

struct Generator {
    rng: Rng,
    integers: [&'static str; 2],
    /// The types that the current function can write. Each implements both traits.
    types: Vec<String>,
    /// The name and the type of each of its parameters.
    variables: Vec<(&'static str, String)>,
    /// How many of the [`METHODS`] it may call.
    methods: usize,
}

impl Generator {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// The integers, and wrappers of them.
    fn concrete_type(&mut self) -> String {
        let integer = self.pick(&self.integers.clone());
        match self.rng.u32(..3) {
            0 => format!("Boxed<{integer}>"),
            _ => integer.into(),
        }
    }

    fn enter(&mut self, types: &[&str], variables: &[(&'static str, &str)], methods: usize) {
        let types = types.iter().chain(&self.integers);
        self.types = types.map(|&ty| ty.into()).collect();
        self.variables = variables
            .iter()
            .map(|&(name, ty)| (name, ty.into()))
            .collect();
        self.methods = methods;
    }

    /// A definition of one of the [`METHODS`].
    fn method(&mut self, position: usize, wide: &str) -> String {
        self.enter(&["Self", wide], &[("self", "Self")], position);
        let value = self.value("Self", 1);
        let mask = self.rng.u64(..);
        let name = METHODS[position];
        format!("fn {name}(self) -> Self {{ self ^ Self::make(({value}).word() * 3 + {mask}) }}\n")
    }

    fn traits(&mut self) -> String {
        let defaults: String = (0..METHODS.len())
            .map(|position| self.method(position, "Self::Wide"))
            .collect();
        format!(
            "trait Word: Copy + BitXor<Output = Self> {{
                const BITS: u32 = 3;
                type Wide: Mix;
                fn make(word: u64) -> Self;
                fn word(&self) -> u64;
            }}
            trait Mix: Word {{ {defaults} }}
            trait Fold<U> {{ fn fold_in(self, other: U) -> Self; }}
            impl<T: Word, U: Word> Fold<U> for T {{
                fn fold_in(self, other: U) -> T {{ T::make(self.word() + 5 * other.word()) }}
            }}\n"
        )
    }

    fn impls(&mut self) -> String {
        let mut text = String::new();
        for ty in self.integers {
            let wide = self.concrete_type();
            let bits = self.pick(&["", "const BITS: u32 = 11;"]);
            let overrides = self.overrides(&wide);
            text += &format!(
                "impl Word for {ty} {{
                    {bits} type Wide = {wide};
                    fn make(word: u64) -> Self {{ word as {ty} }}
                    fn word(&self) -> u64 {{ *self as u64 }}
                }}
                impl Mix for {ty} {{ {overrides} }}\n"
            );
        }
        let overrides = self.overrides("T::Wide");
        let header = self.pick(&[
            "<T: Mix> Mix for Boxed<T>",
            "<T> Mix for Boxed<T> where T: Mix",
        ]);
        text + &format!(
            "impl<T: Word> Word for Boxed<T> {{
                const BITS: u32 = T::BITS + 1;
                type Wide = T::Wide;
                fn make(word: u64) -> Self {{ Boxed(T::make(word >> 1)) }}
                fn word(&self) -> u64 {{ self.0.word() + 9 }}
            }}
            impl{header} {{ {overrides} }}\n"
        )
    }

    fn overrides(&mut self, wide: &str) -> String {
        let mut text = String::new();
        for position in 0..METHODS.len() {
            if self.rng.bool() {
                text += &self.method(position, wide);
            }
        }
        text
    }

    fn generic_function(&mut self) -> String {
        let integer = self.integers[0];
        let variables = [("a", "T"), ("b", "T::Wide"), ("c", integer), ("d", "U")];
        self.enter(
            &["T", "T::Wide", "U", "Boxed<T>"],
            &variables,
            METHODS.len(),
        );
        let results: String = (0..5).map(|at| self.result(at, 3)).collect();
        format!(
            "fn generic<T: Mix, U>(a: T, b: T::Wide, c: {integer}, d: U, out: &mut [u64])
            where U: Mix {{\n{results}}}\n"
        )
    }

    fn calls(&mut self) -> String {
        let mut text = String::new();
        for start in [0, 5] {
            let [first, second] = [(); 2].map(|()| self.concrete_type());
            text += &format!(
                "generic(<{first}>::make(x[0]), Word::make(x[1]), x[2] as _, \
                 <{second} as Word>::make(x[3]), &mut out[{start}..]);\n"
            );
        }
        let ty = self.concrete_type();
        self.enter(&[&ty], &[("a", &ty)], METHODS.len());
        format!("{text}let a = <{ty}>::make(x[0]);\n{}", self.result(10, 3))
    }

    fn result(&mut self, at: usize, depth: u32) -> String {
        let ty = self.pick(&self.types.clone());
        format!("out[{at}] = ({}).word();\n", self.value(&ty, depth))
    }

    /// An expression of this type, which rustc knows without looking at its use.
    fn value(&mut self, ty: &str, depth: u32) -> String {
        if depth == 0 {
            return self.leaf(ty);
        }
        let a = self.value(ty, depth - 1);
        let other = self.pick(&self.types.clone());
        let condition = format!("({}).word() % 3 == 0", self.leaf(&other));
        let b = self.leaf(ty);
        let routed = match self.rng.u32(..14) {
            0 => format!("({a} ^ {b})"),
            1 => format!("(if {condition} {{ {a} }} else {{ {b} }})"),
            2 => format!("({{ let (it, _) = ({a}, 1); it }})"),
            3 => format!("[{a}, {b}][({condition}) as usize]"),
            4 => format!("Some({a}).filter(|_| {condition}).unwrap_or({b})"),
            5 => format!("[{a}; 2].iter().fold({b}, |sum, it| sum.fold_in(*it))"),
            6 => format!("same({a})"),
            7 => format!("Boxed({a}).0"),
            8 => format!("(match &Some({a}) {{ Some(it) => *it, None => {b} }})"),
            9 => format!("{a}.fold_in({})", self.value(&other, depth - 1)),
            // A method that no kernel calls is not typed, and its index would be taken for a slice's.
            10 if self.methods == METHODS.len() => format!(
                "({{ let mut table = Table([{b}; 2], 0); table[{condition}] = {a}; table[true] }})"
            ),
            11 => format!("(&{a}).clone()"),
            12 => format!("(|it: {ty}| it ^ it.fold_in(it))({a})"),
            _ => a,
        };
        self.called(ty, routed)
    }

    /// The value after one of the [`METHODS`], called in any form.
    fn called(&mut self, ty: &str, value: String) -> String {
        if self.methods == 0 {
            return value;
        }
        let name = self.pick(&METHODS[..self.methods]);
        match self.rng.u32(..8) {
            0 => format!("<{ty}>::{name}({value})"),
            1 => format!("<{ty} as Mix>::{name}({value})"),
            2 => format!("Mix::{name}({value})"),
            3 => format!("(&{value}).{name}()"),
            4 => format!("[{value}].map(<{ty}>::{name})[0]"),
            _ => format!("{value}.{name}()"),
        }
    }

    fn leaf(&mut self, ty: &str) -> String {
        let (name, of) = self.pick(&self.variables.clone());
        let other = self.pick(&self.types.clone());
        match self.rng.u32(..3) {
            _ if of == ty => name.into(),
            0 => format!("<{ty}>::make({name}.word() + <{other}>::BITS as u64)"),
            1 => format!("<{ty}>::make({name}.word() ^ <{other} as Word>::BITS as u64)"),
            _ => format!("<{ty} as Word>::make(Word::word(&{name}))"),
        }
    }
}
