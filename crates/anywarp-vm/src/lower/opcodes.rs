//! The table of PTX opcodes.
//!
//! A row gives an opcode's name, its [`Role`] for the checker, the function that lowers it, the
//! oldest architecture that has it, and any forms of it that are not supported. PTX that a GPU's
//! driver would refuse for its `.target` is thereby refused here too.

use super::builder::Builder;
use super::integer::Addend;
use super::modifiers::Modifiers;
use super::{
    bits, bulk, cluster, compare, control, convert, float, integer, matrix, mbarrier, memory,
    moves, sync, texture, video, warpgroup,
};
use crate::error::Result;
use crate::ir::{Alu, Approximation, Arithmetic, Op, Role, VideoOperation};

/// Modifiers that arrived together in an architecture.
const BF16: &[&str] = &["bf16", "bf16x2"];
const FP8: &[&str] = &["e4m3x2", "e5m2x2", "e4m3", "e5m2"];
const AMPERE_FLOATS: &[&str] = &["bf16", "bf16x2", "tf32", "relu"];
const HOPPER_INTEGERS: &[&str] = &["u16x2", "s16x2", "relu"];
const HOPPER_ATOMICS: &[&str] = &["bf16", "bf16x2", "b128", "v2", "v4", "v8"];
const MIN_MAX_FORMS: &[NewerForm] = &[
    (90, HOPPER_INTEGERS),
    (86, &["xorsign"]),
    (80, &["NaN", "f16", "f16x2"]),
    (80, AMPERE_FLOATS),
];

const MULTISAMPLED: UnsupportedForm = ("multisampled textures", &["2dms", "a2dms"]);
const BLACKWELL_COPIES: &str = "the bulk operations that Blackwell added";
const BLACKWELL: UnsupportedForm = (
    "the types that Blackwell added",
    &[
        "e2m1", "e2m3", "e3m2", "e2m1x2", "e2m3x2", "e3m2x2", "ue8m0x2", "f32x2",
    ],
);
const BLOCK_SCALED: UnsupportedForm = ("block-scaled matrices", &["block_scale"]);

/// The row of an opcode, or else the name of the unsupported feature that it belongs to.
#[rustfmt::skip]
fn row(name: &str) -> Option<std::result::Result<Opcode, &'static str>> {
    use Approximation::{Cosine, Exp2, Log2, ReciprocalRoot, Sine, Tanh};
    use VideoOperation as Video;
    Some(Ok(match name {
        "mov" => moves_bits(moves::mov),
        "cvta" => computes(moves::cvta),
        "isspacep" => computes(moves::isspacep).tests(),
        "cvt" => moves_bits(convert::cvt).computes_with(is_float_type)
            .newer(&[(89, FP8), (80, AMPERE_FLOATS)]).without(&[BLACKWELL]),

        "add" => computes(|b| integer::add(b, false, false))
            .on_floats(|b| float::arithmetic(b, Arithmetic::Add))
            .newer(&[(90, BF16), (90, HOPPER_INTEGERS)]).without(&[BLACKWELL]),
        "sub" => computes(|b| integer::add(b, true, false))
            .on_floats(|b| float::arithmetic(b, Arithmetic::Subtract))
            .newer(&[(90, BF16)]).without(&[BLACKWELL]),
        "addc" => computes(|b| integer::add(b, false, true)),
        "subc" => computes(|b| integer::add(b, true, true)),
        "mul" => computes(|b| integer::multiply(b, Addend::None)).scales()
            .on_floats(|b| float::arithmetic(b, Arithmetic::Multiply))
            .newer(&[(90, BF16)]).without(&[BLACKWELL]),
        "mad" => computes(|b| integer::multiply(b, Addend::Plain))
            .on_floats(|b| float::arithmetic(b, Arithmetic::Fused)),
        "madc" => computes(|b| integer::multiply(b, Addend::WithCarry)),
        "mul24" => computes(|b| integer::multiply_24(b, false)),
        "mad24" => computes(|b| integer::multiply_24(b, true)),
        "div" => computes(|b| integer::divide(b, Alu::Divide))
            .on_floats(|b| float::arithmetic(b, Arithmetic::Divide)),
        "rem" => computes(|b| integer::divide(b, Alu::Remainder)),
        "min" => computes(|b| integer::min_max(b, false))
            .on_floats(|b| float::min_max(b, false)).newer(MIN_MAX_FORMS),
        "max" => computes(|b| integer::min_max(b, true))
            .on_floats(|b| float::min_max(b, true)).newer(MIN_MAX_FORMS),
        "abs" => computes(|b| integer::sign(b, true))
            .on_floats(|b| float::sign(b, true)).newer(&[(80, AMPERE_FLOATS)]),
        "neg" => computes(|b| integer::sign(b, false))
            .on_floats(|b| float::sign(b, false)).newer(&[(80, AMPERE_FLOATS)]),
        "sad" => computes(integer::sad),
        "dp4a" => computes(|b| integer::dot_product(b, false)).sm(61),
        "dp2a" => computes(|b| integer::dot_product(b, true)).sm(61),

        "and" => moves_bits(|b| bits::logic(b, Alu::And)),
        "or" => moves_bits(|b| bits::logic(b, Alu::Or)),
        "xor" => computes(|b| bits::logic(b, Alu::Xor)),
        "not" => computes(|b| bits::invert(b, Alu::Not)),
        "cnot" => computes(|b| bits::invert(b, Alu::IsZero)),
        "lop3" => moves_bits(bits::lop3),
        "shl" => moves_bits(|b| bits::shift(b, true)).scales(),
        "shr" => moves_bits(|b| bits::shift(b, false)),
        "shf" => moves_bits(bits::funnel_shift),
        "prmt" => moves_bits(bits::permute),
        "popc" => computes(|b| bits::count_bits(b, Alu::CountOnes)),
        "clz" => computes(|b| bits::count_bits(b, Alu::LeadingZeros)),
        "brev" => computes(bits::brev),
        "bfind" => computes(bits::bfind),
        "fns" => computes(bits::fns),
        "bfe" => moves_bits(bits::bfe),
        "bfi" => moves_bits(bits::bfi),
        "szext" => computes(bits::szext).sm(70),
        "bmsk" => computes(bits::bmsk).sm(70),

        "fma" => computes(|b| float::arithmetic(b, Arithmetic::Fused))
            .newer(&[(80, AMPERE_FLOATS)]).without(&[BLACKWELL]),
        "rcp" => computes(|b| float::arithmetic(b, Arithmetic::Reciprocal)),
        "sqrt" => computes(|b| float::arithmetic(b, Arithmetic::Root)),
        "rsqrt" => computes(|b| float::approximate(b, ReciprocalRoot)),
        "sin" => computes(|b| float::approximate(b, Sine)),
        "cos" => computes(|b| float::approximate(b, Cosine)),
        "lg2" => computes(|b| float::approximate(b, Log2)),
        "ex2" => computes(|b| float::approximate(b, Exp2)).newer(&[(90, BF16)]),
        "tanh" => computes(|b| float::approximate(b, Tanh)).sm(75).newer(&[(90, BF16)]),
        "copysign" => computes(float::copysign),
        "testp" => computes(float::testp).tests(),
        "setp" => computes(compare::setp).tests().newer(&[(90, BF16)]),
        "set" => computes(compare::set).newer(&[(90, BF16)]),
        "selp" => moves_bits(compare::selp),
        "slct" => moves_bits(compare::slct),

        "ld" | "ldu" => moves_bits(memory::load),
        "st" => moves_bits(memory::store).newer(&[(90, &["async"])])
            .without(&[(BLACKWELL_COPIES, &["bulk"])]),
        "atom" => computes(|b| memory::atomic(b, true)).newer(&[(90, HOPPER_ATOMICS)]),
        "red" => computes(|b| memory::atomic(b, false))
            .newer(&[(90, HOPPER_ATOMICS), (90, &["async"])]),
        "cp" => moves_bits(memory::async_copy).asynchronous().sm(80).newer(&[(90, &["bulk"])])
            .without(&[(BLACKWELL_COPIES, &[
                "tile::gather4", "tile::scatter4", "im2col::w", "im2col::w::128", "cp_mask",
                "cta_group::1", "cta_group::2",
            ])]),
        "tensormap" => moves_bits(bulk::tensormap).sm(90),
        "mapa" => computes(cluster::mapa).sm(90),
        "getctarank" => computes(cluster::getctarank).sm(90),
        "mbarrier" => computes(mbarrier::mbarrier)
            .sm(80).newer(&[(90, &["try_wait", "expect_tx", "complete_tx"])]),
        "prefetch" | "prefetchu" => computes(memory::cache_hint),
        "applypriority" | "discard" => computes(memory::cache_hint).sm(80),
        "createpolicy" => computes(memory::create_policy).sm(80),

        "bra" => computes(control::bra),
        "brx" => computes(control::brx),
        "call" => moves_bits(control::call),
        "ret" => moves_bits(|b| control::leave(b, Op::Return)),
        "exit" => computes(|b| control::leave(b, Op::Exit)),
        "trap" | "brkpt" => computes(|b| control::leave(b, Op::Trap)),
        "alloca" => computes(control::alloca),
        "stacksave" => computes(control::stacksave),
        "stackrestore" => computes(control::stackrestore),
        "pmevent" => computes(control::profiler_event),
        "griddepcontrol" => computes(sync::grid_dependency).sm(90),

        "bar" => computes(|b| sync::barrier(b, true)),
        "barrier" => computes(|b| sync::barrier(b, false)).newer(&[(90, &["cluster"])]),
        "membar" => computes(sync::fence),
        "fence" => computes(sync::fence).sm(70),
        "nanosleep" => computes(sync::nanosleep).sm(70),
        "activemask" => computes(sync::activemask),
        "shfl" => moves_bits(sync::shuffle),
        "vote" => computes(sync::vote),
        "match" => computes(sync::match_lanes).sm(70),
        "redux" => computes(sync::redux).sm(80),
        "elect" => computes(sync::elect).sm(90),

        "mma" => computes(|b| matrix::mma(b, false)).sm(70)
            .newer(&[(89, FP8), (80, &["m16n8k16", "m16n8k32", "f64"]), (80, AMPERE_FLOATS),
                (80, matrix::SPARSE)])
            .without(&[BLACKWELL, BLOCK_SCALED]),
        "wmma" => moves_bits(matrix::wmma).computes_with(|modifier| modifier == "mma")
            .sm(70).newer(&[(80, AMPERE_FLOATS)]),
        "ldmatrix" => moves_bits(matrix::ldmatrix).sm(75),
        "stmatrix" => moves_bits(matrix::stmatrix).sm(90),
        "movmatrix" => moves_bits(matrix::movmatrix).sm(75),
        "wgmma" => computes(warpgroup::wgmma),
        "setmaxnreg" => computes(warpgroup::setmaxnreg).sm(90),

        "vadd" => computes(|b| video::video(b, Video::Add, 1)),
        "vadd2" => computes(|b| video::video(b, Video::Add, 2)),
        "vadd4" => computes(|b| video::video(b, Video::Add, 4)),
        "vsub" => computes(|b| video::video(b, Video::Subtract, 1)),
        "vsub2" => computes(|b| video::video(b, Video::Subtract, 2)),
        "vsub4" => computes(|b| video::video(b, Video::Subtract, 4)),
        "vabsdiff" => computes(|b| video::video(b, Video::AbsoluteDifference, 1)),
        "vabsdiff2" => computes(|b| video::video(b, Video::AbsoluteDifference, 2)),
        "vabsdiff4" => computes(|b| video::video(b, Video::AbsoluteDifference, 4)),
        "vmin" => computes(|b| video::video(b, Video::Min, 1)),
        "vmin2" => computes(|b| video::video(b, Video::Min, 2)),
        "vmin4" => computes(|b| video::video(b, Video::Min, 4)),
        "vmax" => computes(|b| video::video(b, Video::Max, 1)),
        "vmax2" => computes(|b| video::video(b, Video::Max, 2)),
        "vmax4" => computes(|b| video::video(b, Video::Max, 4)),
        "vavrg2" => computes(|b| video::video(b, Video::Average, 2)),
        "vavrg4" => computes(|b| video::video(b, Video::Average, 4)),
        "vmad" => computes(|b| video::video(b, Video::Multiply, 1)),
        "vset" => computes(|b| video::video_compare(b, 1)),
        "vset2" => computes(|b| video::video_compare(b, 2)),
        "vset4" => computes(|b| video::video_compare(b, 4)),
        "vshl" => computes(|b| video::video_shift(b, true)),
        "vshr" => computes(|b| video::video_shift(b, false)),

        "tex" => moves_bits(texture::tex).without(&[MULTISAMPLED]),
        "tld4" => moves_bits(texture::tld4),
        "suld" => moves_bits(texture::suld),
        "sust" => moves_bits(texture::sust),
        "sured" => computes(texture::sured),
        "txq" | "suq" => computes(texture::query),

        "istypep" => return Some(Err("texture and surface references")),
        "tcgen05" => return Some(Err("fifth-generation tensor-core instructions")),
        "multimem" => return Some(Err("multimem instructions")),
        "clusterlaunchcontrol" => return Some(Err("Blackwell's cancelled launches of clusters")),
        _ => return None,
    }))
}

type Lower = fn(&mut Builder<'_, '_>) -> Result<()>;
/// The oldest architecture that has an opcode with any of these modifiers.
type NewerForm = (u32, &'static [&'static str]);
/// The unsupported feature that an opcode belongs to with any of these modifiers.
type UnsupportedForm = (&'static str, &'static [&'static str]);

/// One row of the table.
pub(super) struct Opcode {
    lower: Lower,
    /// Takes the place of `lower` when the instruction's last type is a float.
    lower_floats: Option<Lower>,
    role: Role,
    /// Picks the modifiers with which an opcode that otherwise moves bits computes.
    computes_with: fn(&str) -> bool,
    least_sm: u32,
    newer_forms: &'static [NewerForm],
    unsupported_forms: &'static [UnsupportedForm],
}

/// An opcode whose result's bits are bits of its sources. The checker follows undefined bits through
/// it one by one, and does not count that as a use of them.
fn moves_bits(lower: Lower) -> Opcode {
    Opcode {
        lower,
        lower_floats: None,
        role: Role::default(),
        computes_with: |_| false,
        least_sm: 0,
        newer_forms: &[],
        unsupported_forms: &[],
    }
}

/// Any other opcode.
fn computes(lower: Lower) -> Opcode {
    let mut opcode = moves_bits(lower);
    opcode.role.computes = true;
    opcode
}

fn is_float_type(modifier: &str) -> bool {
    modifier.starts_with(['f', 'e']) || modifier.contains("f16")
}

impl Opcode {
    /// The row of an instruction whose modifiers are all unconsumed, if `.target sm_{sm}` allows it.
    pub(super) fn find(modifiers: &Modifiers<'_>, sm: u32) -> Result<Self> {
        let unsupported = |feature| {
            modifiers
                .error(format!("{feature} are not supported"))
                .unsupported()
        };
        let opcode = row(modifiers.opcode())
            .ok_or_else(|| modifiers.error("unknown instruction"))?
            .map_err(unsupported)?;
        for &(feature, names) in opcode.unsupported_forms {
            if modifiers.has_any(names) {
                return Err(unsupported(feature));
            }
        }
        let forms = opcode.newer_forms.iter();
        let needed = forms
            .filter_map(|&(least_sm, names)| modifiers.has_any(names).then_some(least_sm))
            .fold(opcode.least_sm, u32::max);
        if needed > sm {
            return Err(modifiers.error(format!(
                "needs `.target sm_{needed}` or higher, not sm_{sm}"
            )));
        }
        Ok(opcode)
    }

    /// The role of an instruction whose modifiers are all unconsumed.
    pub(super) fn role(&self, modifiers: &Modifiers<'_>) -> Role {
        let words = modifiers.remaining();
        Role {
            computes: self.role.computes || words.iter().copied().any(self.computes_with),
            names_cluster: words.contains(&"shared::cluster"),
            is_narrow: words.last().is_some_and(|ty| ty.ends_with("16")),
            ..self.role
        }
    }

    pub(super) fn lower(&self, builder: &mut Builder<'_, '_>) -> Result<()> {
        match self.lower_floats {
            Some(lower) if builder.modifiers.has_float_type() => lower(builder),
            _ => (self.lower)(builder),
        }
    }

    fn on_floats(mut self, lower: Lower) -> Self {
        self.lower_floats = Some(lower);
        self
    }

    fn computes_with(mut self, picks: fn(&str) -> bool) -> Self {
        self.computes_with = picks;
        self
    }

    fn tests(mut self) -> Self {
        self.role.tests = true;
        self
    }

    fn scales(mut self) -> Self {
        self.role.scales = true;
        self
    }

    fn asynchronous(mut self) -> Self {
        self.role.is_async = true;
        self
    }

    fn sm(mut self, least_sm: u32) -> Self {
        self.least_sm = least_sm;
        self
    }

    fn newer(mut self, forms: &'static [NewerForm]) -> Self {
        self.newer_forms = forms;
        self
    }

    fn without(mut self, forms: &'static [UnsupportedForm]) -> Self {
        self.unsupported_forms = forms;
        self
    }
}
