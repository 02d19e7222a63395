//! Random functions that are valid Rust and always end.
//!
//! Every expression is made for an intended type, but many literals and variables leave theirs to
//! inference. So literals fit every type, and methods are called by their full paths or on a cast.
//! The functions stand inside a `macro_rules!`, and use its fragments.

use fastrand::Rng;

use crate::{FLOATS, INTEGERS, from_word, to_word};

type Type = &'static str;

/// Few names, so that they often shadow one another.
const NAMES: [&str; 7] = ["a", "b", "c", "d", "e", "f", "g"];
const ARRAY_LEN: usize = 5;
/// Results are folded into this many words.
const RESULTS: usize = 8;

/// Each function has this variable, whose variant changes with the path that is taken.
const HELD: &str = "let mut held: Option<(u64, Option<bool>)> = None;\n";

/// A trait that the macro cannot see, whose methods lose to the standard ones, and one that it can.
const SHADOWS: &str = "
use crate::differential::Shadow as _;
trait Scramble { fn scramble(self) -> Self; }
impl<T: Number> Scramble for T { fn scramble(self) -> Self { self * self - T::ONE } }
";

/// The name, kind and text of each fragment. Without its grouping, most would mean something else.
const FRAGMENTS: [(&str, &str, &str); 6] = [
    ("$integer", "expr", "3 | 4"),
    ("$float", "expr", "0.5 + 2.0"),
    ("$bool", "expr", "true || false"),
    ("$second", "expr", "|_, second| second"),
    ("$small", "pat", "0 | 3"),
    ("$byte", "ty", "u8"),
];

/// Puts the modules of cases inside a macro, which gives them their fragments.
pub(crate) fn in_macro(modules: &str) -> String {
    let modules = with_shadows(modules);
    let parameters = FRAGMENTS
        .map(|(name, kind, _)| format!("{name}:{kind}"))
        .join(", ");
    let arguments = FRAGMENTS.map(|(_, _, text)| text).join(", ");
    format!("macro_rules! cases {{ ({parameters}) => {{ {modules} }}; }}\ncases!({arguments});")
}

fn with_shadows(modules: &str) -> String {
    let prelude = "use anywarp::prelude::*;";
    modules.replace(prelude, &format!("{prelude}{SHADOWS}"))
}

pub(crate) fn case(seed: u64) -> String {
    let mut rng = Rng::with_seed(seed);
    let types = [(); 3].map(|()| INTEGERS[rng.usize(..INTEGERS.len())]);
    let types = [types[0], types[1], types[2], FLOATS[rng.usize(..2)], "bool"];
    let mut generator = Generator {
        rng,
        seed,
        types,
        variables: Vec::new(),
        loops: 0,
        in_helper: true,
    };
    let helper = generator.helper();
    generator.in_helper = false;
    let inputs = generator.inputs();
    let body = generator.statements(12, 3);
    format!("{helper}pub fn seed_{seed}(x: &[u64], out: &mut [u64]) {{\n{HELD}{inputs}{body}}}\n")
}

struct Generator {
    rng: Rng,
    seed: u64,
    /// Three integer types, a float and `bool`.
    types: [Type; 5],
    variables: Vec<Variable>,
    loops: usize,
    in_helper: bool,
}

#[derive(Clone, Copy)]
struct Variable {
    name: &'static str,
    ty: Type,
    is_array: bool,
}

impl Generator {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn any_type(&mut self) -> Type {
        self.pick(&self.types.clone())
    }

    fn integer_type(&mut self) -> Type {
        self.types[self.rng.usize(..3)]
    }

    fn declare(&mut self, name: &'static str, ty: Type, is_array: bool) {
        self.variables.retain(|variable| variable.name != name);
        self.variables.push(Variable { name, ty, is_array });
    }

    fn scoped(&mut self, work: impl FnOnce(&mut Self) -> String) -> String {
        let outer = self.variables.clone();
        let text = work(self);
        self.variables = outer;
        text
    }

    /// A function with a side effect, so that the order of evaluation shows.
    fn helper(&mut self) -> String {
        let seed = self.seed;
        let [ty, ..] = self.types;
        self.scoped(|this| {
            this.declare("a", ty, false);
            let body = this.statements(3, 1);
            let result = this.expression(ty, 2);
            format!(
                "fn helper_{seed}(out: &mut [u64], mut a: {ty}) -> {ty} {{
                out[0] = out[0] * 31 + a as u64;\n{HELD}{body}{result}\n}}\n"
            )
        })
    }

    fn inputs(&mut self) -> String {
        let inputs = NAMES
            .into_iter()
            .zip(self.types)
            .enumerate()
            .map(|(at, (name, ty))| {
                self.declare(name, ty, false);
                format!(
                    "let mut {name} = {};\n",
                    from_word(ty, &format!("x[{}]", at % 4))
                )
            });
        inputs.collect()
    }

    /// Ends by showing some of the variables.
    fn statements(&mut self, count: usize, depth: u32) -> String {
        let mut text: String = (0..count).map(|_| self.statement(depth) + "\n").collect();
        for _ in 0..count.div_ceil(2) {
            let ty = self.any_type();
            let value = self.place(ty, 0).unwrap_or_else(|| self.literal(ty));
            text += &self.show(ty, &value);
        }
        text
    }

    fn show(&mut self, ty: Type, value: &str) -> String {
        let at = self.rng.usize(..RESULTS);
        format!(
            "out[{at}] = out[{at}].rotate_left(7) ^ {};\n",
            to_word(ty, value)
        )
    }

    fn block(&mut self, depth: u32) -> String {
        let count = self.rng.usize(1..4);
        self.scoped(|this| format!("{{\n{}}}", this.statements(count, depth - 1)))
    }

    fn statement(&mut self, depth: u32) -> String {
        let ty = self.any_type();
        let name = self.pick(&NAMES);
        match self.rng.u32(..if depth == 0 { 11 } else { 17 }) {
            0 | 1 => {
                let value = self.expression(ty, 2);
                let annotation = if self.rng.bool() {
                    format!(": {ty}")
                } else {
                    String::new()
                };
                self.declare(name, ty, false);
                format!("let mut {name}{annotation} = {value};")
            }
            2 => {
                let elements: Vec<_> = (0..ARRAY_LEN).map(|_| self.expression(ty, 1)).collect();
                self.declare(name, ty, true);
                format!("let mut {name} = [{}];", elements.join(", "))
            }
            3..=7 => self.assignment(ty),
            8 => match (self.place(ty, 1), self.place(ty, 1)) {
                (Some(left), Some(right)) => format!("({left}, {right}) = ({right}, {left});"),
                _ => String::new(),
            },
            9 => {
                let condition = self.expression("bool", 2);
                let jump = self.jump();
                format!("if {condition} {{ {jump}; }}")
            }
            10 => self.holding(),
            11 => {
                let inner = self.pick(&["_", "None", "Some(true) | None"]);
                let word = self.show("u64", "word");
                let block = self.block(depth);
                format!("if let Some((word, {inner})) = held {{ {word} {block} }}")
            }
            12 | 13 => {
                let condition = self.expression("bool", 2);
                format!(
                    "if {condition} {} else {}",
                    self.block(depth),
                    self.block(depth)
                )
            }
            _ => self.repetition(name, depth),
        }
    }

    fn holding(&mut self) -> String {
        let word = self.expression(self.types[1], 1);
        let flag = self.expression("bool", 1);
        match self.rng.u32(..4) {
            0 => "held = None;".into(),
            1 => format!("held = Some(({word} as u64, None));"),
            2 => format!("held = ({flag}).then(|| ({word} as u64, Some({flag})));"),
            _ => format!(
                "let t = ({word} as u64, {flag});
                if let Some((word, flag)) = &mut held {{ *word += t.0; *flag = Some(t.1); }}"
            ),
        }
    }

    /// An expression that reaches `a` and `b` through closures.
    fn functional(&mut self, ty: Type, a: String, b: String, depth: u32) -> String {
        let count = format!("{} as $byte % 4", self.expression(self.types[2], depth));
        match self.rng.u32(..5) {
            4 => format!("$second({a}, {b})"),
            0 => format!(
                "({{ let t: {ty} = {a}; (|t: {ty}| t {} {b})(t) }})",
                self.operator(ty)
            ),
            1 => format!(
                "(0..{count}).fold({a}, |t: {ty}, _| t {} {b})",
                self.operator(ty)
            ),
            2 => format!("(0..{count}).filter(|i| i % 2 == 1).map(|_| {a}).last().unwrap_or({b})"),
            _ => format!("(match held {{ Some((_, Some(true))) => {a}, _ => {b} }})"),
        }
    }

    fn jump(&mut self) -> String {
        match self.loops {
            0 if self.in_helper => format!("return {}", self.expression(self.types[0], 1)),
            0 if self.rng.u32(..4) == 0 => "return".into(),
            0 => "out[1] += 1".into(),
            loops => format!(
                "{} 'loop{}",
                self.pick(&["break", "continue"]),
                self.rng.usize(..loops)
            ),
        }
    }

    fn assignment(&mut self, ty: Type) -> String {
        let value = self.expression(ty, 3);
        let Some(place) = self.place(ty, 2) else {
            return format!("let t = {value}; {}", self.show(ty, "t"));
        };
        let operator = if self.rng.u32(..3) == 0 {
            ""
        } else {
            self.operator(ty)
        };
        format!("{place} {operator}= {value};")
    }

    fn operator(&mut self, ty: Type) -> &'static str {
        match ty {
            "bool" => self.pick(&["&", "|", "^"]),
            "f32" | "f64" => self.pick(&["+", "-", "*", "/", "+", "*", "%"]),
            _ => self.pick(&["+", "-", "*", "&", "|", "^", "<<", ">>"]),
        }
    }

    fn repetition(&mut self, name: &'static str, depth: u32) -> String {
        let ty = self.integer_type();
        let label = self.loops;
        let [start, end] = [3, 12].map(|most| match self.rng.bool() {
            true => self.rng.u32(..most).to_string(),
            false => format!("({} % {most})", self.expression(ty, 1)),
        });
        let adapters: String = (0..self.rng.u32(..3)).map(|_| self.adapter()).collect();
        let kind = self.rng.u32(..4);
        let dots = self.pick(&["..", "..="]);
        self.loops += 1;
        let text = self.scoped(|this| match kind {
            0 => {
                let counter = format!("count{label}");
                let body = this.block(depth);
                format!("let mut {counter} = {start}; 'loop{label}: while {counter} < {end} {{ {counter} += 1; {body} }}")
            }
            _ => {
                this.declare(name, ty, false);
                // Reversing a stepped range needs its exact length, which only some types have.
                let rev = if kind == 1 { ".rev()" } else { "" };
                format!("'loop{label}: for mut {name} in ({start}{dots}{end}){rev}{adapters} {}", this.block(depth))
            }
        });
        self.loops -= 1;
        text
    }

    fn adapter(&mut self) -> String {
        let amount = match self.rng.bool() {
            true => self.rng.u32(1..5).to_string(),
            false => format!("{} as usize % 4 + 1", self.expression(self.types[0], 0)),
        };
        format!(
            ".{}({amount})",
            self.pick(&["step_by", "step_by", "skip", "take"])
        )
    }

    fn place(&mut self, ty: Type, depth: u32) -> Option<String> {
        let candidates: Vec<_> = self
            .variables
            .iter()
            .copied()
            .filter(|it| it.ty == ty)
            .collect();
        let Variable { name, is_array, .. } = self.rng.choice(candidates)?;
        Some(match is_array {
            false => name.to_owned(),
            true if depth == 0 || self.rng.bool() => {
                format!("{name}[{}]", self.rng.usize(..ARRAY_LEN))
            }
            true => {
                let ty = self.integer_type();
                let modulus = ARRAY_LEN + usize::from(self.rng.u32(..12) == 0);
                format!(
                    "{name}[{} as usize % {modulus}]",
                    self.expression(ty, depth - 1)
                )
            }
        })
    }

    fn literal(&mut self, ty: Type) -> String {
        match (ty, self.rng.u32(..8)) {
            ("bool", 2) => "$bool".into(),
            ("f32" | "f64", 2) => "$float".into(),
            (_, 2) => "$integer".into(),
            ("bool", _) => self.rng.bool().to_string(),
            (_, 0) => format!("{ty}::{}", self.pick(&["MIN", "MAX"])),
            ("f32" | "f64", _) => self
                .pick(&["0.0", "0.1", "1.0", "2.5", "1e10", "3e-39", "16777217.0"])
                .into(),
            (_, 1) if ty.starts_with('i') => format!("(-{}{ty})", self.rng.u32(1..=128)),
            _ => self
                .pick(&[0, 1, 1, 2, 3, 4, 7, 8, 15, 16, 31, 32, 33, 64, 100, 127])
                .to_string(),
        }
    }

    fn expression(&mut self, ty: Type, depth: u32) -> String {
        let Some(depth) = depth.checked_sub(1) else {
            return self
                .place(ty, 0)
                .filter(|_| self.rng.u32(..4) > 0)
                .unwrap_or_else(|| self.literal(ty));
        };
        let [a, b] = [(); 2].map(|()| self.expression(ty, depth));
        match self.rng.u32(..15) {
            0..=3 => format!("({a} {} {b})", self.operator(ty)),
            4 => self.place(ty, depth + 1).unwrap_or(a),
            5 => format!(
                "(if {} {{ {a} }} else {{ {b} }})",
                self.expression("bool", depth)
            ),
            6 => {
                let scrutinee = self.integer_type();
                let value = self.expression(scrutinee, depth);
                let guard = self.expression("bool", depth);
                format!(
                    "(match {value} {{ _small @ $small => {a}, 1..=40 if {guard} => {b}, _ => {} }})",
                    self.literal(ty)
                )
            }
            8 => self.functional(ty, a, b, depth),
            7 => match self.place(ty, 0) {
                Some(place) => format!("({{ {place} = {a}; {b} }})"),
                None => format!("({a}, {b}).1"),
            },
            _ => match ty {
                "bool" => self.condition(a, b, depth),
                "f32" | "f64" => self.float(ty, a, b, depth),
                _ => self.integer(ty, a, b, depth),
            },
        }
    }

    fn condition(&mut self, a: String, b: String, depth: u32) -> String {
        let ty = self.any_type();
        match self.rng.u32(..6) {
            0 => format!("({a} && {b})"),
            1 => format!("({a} || !{b})"),
            _ => {
                let relation = self.pick(&["==", "!=", "<", "<=", ">", ">="]);
                format!(
                    "({} {relation} {})",
                    self.expression(ty, depth),
                    self.expression(ty, depth)
                )
            }
        }
    }

    fn float(&mut self, ty: Type, a: String, b: String, depth: u32) -> String {
        let integer = self.integer_type();
        match self.rng.u32(..6) {
            5 => format!(
                "({a} as {ty}).{}()",
                self.pick(&["abs", "floor", "scramble"])
            ),
            0 => format!("(-{a})"),
            1 => format!(
                "{ty}::{}({a})",
                self.pick(&["sqrt", "floor", "round", "abs"])
            ),
            2 => format!("({a} as f32 as {ty} - {b})"),
            _ => format!("({} as {ty})", self.expression(integer, depth)),
        }
    }

    fn integer(&mut self, ty: Type, a: String, b: String, depth: u32) -> String {
        let other = self.any_type();
        match self.rng.u32(..10) {
            9 => format!(
                "({a} as {ty}).{}()",
                self.pick(&["swap_bytes", "wrapping_neg", "scramble"])
            ),
            0 => format!("(!{a})"),
            1 => format!("({a} {} ({b} | 1))", self.pick(&["/", "%"])),
            2 => format!(
                "({a} {} {})",
                self.pick(&["/", "%"]),
                self.pick(&[1, 2, 3, 8, 100])
            ),
            3 => format!(
                "{ty}::{}({a}, {b})",
                self.pick(&["min", "max", "saturating_add", "saturating_mul"])
            ),
            4 if !self.in_helper && ty == self.types[0] => {
                format!("({{ let t = {a}; helper_{}(out, t) }})", self.seed)
            }
            5 if INTEGERS.contains(&other) => format!("({a} >> {})", self.expression(other, depth)),
            _ => format!("({} as {ty})", self.expression(other, depth)),
        }
    }
}
