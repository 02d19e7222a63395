//! Kernels whose parameters have random types. Each writes every number that it can reach to its
//! output, as the same function does on the host.

use std::fmt::Write;

use fastrand::Rng;

use crate::{COMMON, FLOATS, INTEGERS, from_word, to_word};

const VALUES_OF_EACH_TYPE: usize = 4;

enum Type {
    Scalar(&'static str),
    Array(Box<Self>, usize),
    Tuple(Vec<Self>),
    Option(Box<Self>),
    Slice(Box<Self>),
    Struct(String, Vec<Self>),
    Enum(String, Vec<Vec<Self>>),
}

/// A `#[gpu_kernel]` module, and a function `check` that tries all of its kernels.
pub(crate) fn cases(seeds: std::ops::Range<u64>) -> String {
    let (mut items, mut checks) = (String::new(), String::new());
    for seed in seeds {
        let mut generator = Generator {
            rng: Rng::with_seed(seed),
            items: &mut items,
            buffers: String::new(),
        };
        let ty = Type::Tuple(generator.types(3, 1..4));
        for _ in 0..VALUES_OF_EACH_TYPE {
            let [on_host, argument] = generator.value(&ty);
            let buffers = std::mem::take(&mut generator.buffers);
            checks += &format!(
                "{{ {buffers}
                    compare(device, {seed}, |out| list_{seed}({on_host}, out), |out| run_{seed}::launch(device, {argument}, out))?;
                }}\n"
            );
        }
        let (name, listing) = (ty.name(), ty.listing("value"));
        items += &format!(
            "pub fn list_{seed}<'a>(value: {name}, out: &mut [u64]) {{ let mut at = 0; let value = &value; {listing} }}
            #[gpu_kernel(block_size = 1, blocks = 1)]
            pub fn run_{seed}<'a>(value: {name}, out: &mut [u64]) {{ list_{seed}(value, out) }}\n"
        );
    }
    format!(
        "#[gpu_kernel] mod device {{ {COMMON}{items} }}
        use device::*;
        pub(super) fn check(device: &Device) -> anywarp::Result<()> {{ {checks} Ok(()) }}"
    )
}

struct Generator<'g> {
    rng: Rng,
    items: &'g mut String,
    /// The statements that make the buffers of the current value.
    buffers: String,
}

impl Generator<'_> {
    fn scalar(&mut self) -> &'static str {
        let all = INTEGERS.into_iter().chain(FLOATS).chain(["f16", "bf16"]);
        self.rng.choice(Vec::from_iter(all)).unwrap()
    }

    fn types(&mut self, depth: u32, count: std::ops::Range<usize>) -> Vec<Type> {
        (0..self.rng.usize(count)).map(|_| self.ty(depth)).collect()
    }

    fn ty(&mut self, depth: u32) -> Type {
        match self.rng.u32(if depth == 0 { 0..4 } else { 0..12 }) {
            0 | 1 => Type::Scalar(self.scalar()),
            2 => Type::Scalar("bool"),
            3 => Type::Slice(self.element(2).into()),
            4 => Type::Array(self.ty(depth - 1).into(), self.rng.usize(..3)),
            5 => Type::Tuple(self.types(depth - 1, 0..3)),
            6 | 7 => Type::Option(self.ty(depth - 1).into()),
            8 | 9 => {
                let fields = self.types(depth - 1, 0..4);
                let attribute = self.rng.choice(["", "#[repr(C)]"]).unwrap();
                self.declare(attribute, Type::Struct(self.fresh_name(), fields))
            }
            _ => {
                let count = self.rng.usize(1..5);
                let variants = (0..count).map(|_| self.types(depth - 1, 0..3)).collect();
                self.declare("", Type::Enum(self.fresh_name(), variants))
            }
        }
    }

    /// What a slice can hold. A struct has bytes wherever it would have padding.
    fn element(&mut self, depth: u32) -> Type {
        match self.rng.u32(if depth == 0 { 0..1 } else { 0..4 }) {
            0 => Type::Scalar(self.scalar()),
            1 => Type::Array(self.element(depth - 1).into(), self.rng.usize(1..4)),
            _ => {
                let mut fields = Vec::new();
                let pad_to = |fields: &mut Vec<Type>, align: usize| {
                    let size: usize = fields.iter().map(Type::size).sum();
                    let bytes = size.next_multiple_of(align) - size;
                    fields.push(Type::Array(Type::Scalar("u8").into(), bytes));
                };
                for _ in 0..self.rng.usize(1..4) {
                    // No field is aligned to more than the largest power of two in its size.
                    let field = self.element(depth - 1);
                    pad_to(&mut fields, 1 << field.size().trailing_zeros().min(4));
                    fields.push(field);
                }
                let align = 1 << self.rng.u32(..5);
                let widest = fields
                    .iter()
                    .map(|it| it.size().max(1).trailing_zeros().min(4))
                    .max();
                pad_to(&mut fields, align.max(1 << widest.unwrap_or(0)));
                let attribute = format!(
                    "#[repr(C, align({align}))] #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]"
                );
                self.declare(&attribute, Type::Struct(self.fresh_name(), fields))
            }
        }
    }

    fn fresh_name(&self) -> String {
        format!("T{}", self.items.len())
    }

    fn declare(&mut self, attribute: &str, ty: Type) -> Type {
        let name = ty.name();
        let item = match &ty {
            Type::Enum(_, variants) => {
                let variant = |at, fields: &Vec<Type>| {
                    format!("V{at}({})", joined(fields, |_, it| it.name()))
                };
                format!("enum {name} {{ {} }}", joined(variants, variant))
            }
            _ => {
                let field = |at, ty: &&Type| format!("pub f{at}: {}", ty.name());
                format!("struct {name} {{ {} }}", joined(&ty.parts(), field))
            }
        };
        writeln!(self.items, "{attribute} pub {item}").unwrap();
        ty
    }

    /// Expressions for one value: as the host has it, and as a launcher takes it.
    fn value(&mut self, ty: &Type) -> [String; 2] {
        let mut all = |types: Vec<&Type>, prefix: fn(usize) -> String| {
            let values: Vec<_> = types.into_iter().map(|ty| self.value(ty)).collect();
            [0, 1].map(|side| joined(&values, |at, value| prefix(at) + &value[side]))
        };
        let bare = |_| String::new();
        let named = |name: &str, [on_host, argument]: [String; 2]| {
            [
                format!("{name}{on_host}"),
                format!("Arg::<{name}>{argument}"),
            ]
        };
        match ty {
            Type::Array(element, len) => all(vec![element; *len], bare).map(|it| format!("[{it}]")),
            Type::Tuple(_) => all(ty.parts(), bare).map(|it| format!("({it})")),
            Type::Struct(name, _) => {
                let fields = all(ty.parts(), |at| format!("f{at}: "));
                named(name, fields.map(|it| format!(" {{ {it} }}")))
            }
            Type::Scalar(scalar) => {
                let value = from_word(scalar, &format!("{}u64", self.rng.u64(..)));
                [value.clone(), value]
            }
            Type::Option(_) if self.rng.u32(..3) == 0 => ["None", "None"].map(String::from),
            Type::Option(content) => self.value(content).map(|it| format!("Some({it})")),
            Type::Enum(name, variants) => {
                let at = self.rng.usize(..variants.len());
                let values: Vec<_> = variants[at].iter().map(|ty| self.value(ty)).collect();
                let fields = [0, 1].map(|side| joined(&values, |_, value| value[side].clone()));
                named(name, fields.map(|it| format!("::V{at}({it})")))
            }
            Type::Slice(element) => {
                let len = self.rng.usize(..3);
                let values: Vec<_> = (0..len).map(|_| self.value(element)).collect();
                let values = joined(&values, |_, [on_host, _]| on_host.clone());
                let (id, element) = (self.buffers.len(), element.name());
                self.buffers += &format!(
                    "let host_{id}: [{element}; {len}] = [{values}]; let device_{id} = device.alloc_from(&host_{id})?;\n"
                );
                [format!("&host_{id}"), format!("&device_{id}")]
            }
        }
    }
}

impl Type {
    fn parts(&self) -> Vec<&Self> {
        match self {
            Self::Scalar(_) => Vec::new(),
            Self::Array(part, _) | Self::Option(part) | Self::Slice(part) => vec![part],
            Self::Tuple(parts) | Self::Struct(_, parts) => parts.iter().collect(),
            Self::Enum(_, variants) => variants.iter().flatten().collect(),
        }
    }

    fn holds_slice(&self) -> bool {
        matches!(self, Self::Slice(_)) || self.parts().into_iter().any(Self::holds_slice)
    }

    /// The bytes of a slice's element.
    fn size(&self) -> usize {
        match self {
            Self::Scalar(name) => {
                let bits = name.trim_start_matches(char::is_alphabetic);
                bits.parse().unwrap_or(64) / 8
            }
            Self::Array(element, len) => element.size() * len,
            _ => self.parts().into_iter().map(Self::size).sum(),
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Scalar(name) => (*name).into(),
            Self::Array(element, len) => format!("[{}; {len}]", element.name()),
            Self::Tuple(parts) => format!("({})", joined(parts, |_, it| it.name())),
            Self::Option(content) => format!("Option<{}>", content.name()),
            Self::Slice(element) => format!("&'a [{}]", element.name()),
            Self::Struct(name, _) | Self::Enum(name, _) if self.holds_slice() => {
                format!("{name}<'a>")
            }
            Self::Struct(name, _) | Self::Enum(name, _) => name.clone(),
        }
    }

    /// Statements that write out all that a reference to this type leads to.
    fn listing(&self, reference: &str) -> String {
        let put = |word: String| format!("out[at] = {word}; at += 1;\n");
        let of_parts = |parts: &[Self], part: &dyn Fn(usize) -> String| -> String {
            let listings = parts.iter().enumerate();
            listings.map(|(at, ty)| ty.listing(&part(at))).collect()
        };
        match self {
            Self::Scalar(name) => put(to_word(name, &format!("*{reference}"))),
            Self::Array(element, _) => {
                format!(
                    "for it in {reference}.iter() {{ {} }}",
                    element.listing("it")
                )
            }
            // The copy is for the loads of whole elements.
            Self::Slice(element) => format!(
                "for &it in {reference}.iter() {{ let it = &it; {} }}",
                element.listing("it")
            ),
            Self::Tuple(parts) => of_parts(parts, &|at| format!("(&{reference}.{at})")),
            Self::Struct(_, parts) => of_parts(parts, &|at| format!("(&{reference}.f{at})")),
            Self::Option(content) => format!(
                "{} if let Some(it) = {reference} {{ {} }}",
                put(format!("{reference}.is_some() as u64")),
                content.listing("it")
            ),
            Self::Enum(name, variants) => {
                let arm = |at, fields: &Vec<Self>| {
                    let bindings = joined(fields, |at, _| format!("part_{at}"));
                    let listing = of_parts(fields, &|at| format!("part_{at}"));
                    format!(
                        "{name}::V{at}({bindings}) => {{ {} {listing} }}",
                        put(format!("{at}"))
                    )
                };
                format!("match {reference} {{ {} }}", joined(variants, arm))
            }
        }
    }
}

/// Each item's text, followed by a comma.
fn joined<T>(items: &[T], text: impl Fn(usize, &T) -> String) -> String {
    let texts = items.iter().enumerate();
    texts.map(|(at, item)| text(at, item) + ",").collect()
}
