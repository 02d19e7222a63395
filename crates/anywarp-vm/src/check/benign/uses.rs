//! Works out, from the code that follows a load, which lanes may use its value.
//!
//! # Design
//!
//! The analysis runs that code symbolically. It knows each register as one of two things: a
//! *carrier* of the loaded value, or an expression in the registers as they were at the load. Any
//! instruction that reads a carrier, other than to compute with it, is a use. The result is the
//! [`Condition`] under which a lane gets to a use, and the expressions of its predicates. So the
//! checker can tell at the load itself which lanes matter, and need not follow any values.
//!
//! A branch on a carrier is no use in itself, since maths functions are full of them. The lanes are
//! then *steered* by the value until their paths meet again. All that a steered lane computes is a
//! carrier, and anything else that it does is a use.
//!
//! Whatever is not known counts as a use: a predicate that depends on another load is taken to go
//! both ways, and a search that takes too long ends with "always".
//!
//! # Example
//!
//! Triton compiles `tl.store(p, tl.load(p) + 1)` to this:
//!
//! ```text
//!     ld.global.b32  x, [p];        // x is a carrier
//!     add.s32        y, x, 1;       // so is y
//!     setp.eq.s32    q, t, 0;       // q is the expression `t == 0`
//! @q  st.global.b32  [p], y;        // a use, reached if q holds
//! ```
//!
//! The condition is `q`, so only thread 0 is taken to have read `p`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::OnceLock;

use smallvec::SmallVec;

use super::condition::Condition;
use crate::exec::{Compute, Operands, link_alu};
use crate::ir::{Alu, Function, FunctionId, Instruction, Op, Pc, Program, Reg, Special};
use crate::types::Type;

/// The most instructions that are visited for one load.
const MAX_STEPS: usize = 1024;
/// How deep a predicate is split at its `and`s and `or`s.
const MAX_LOGIC_DEPTH: u32 = 6;

/// The [`UseCondition`] of each load of a module. Each is worked out when it is first needed.
pub(crate) struct LoadUses(Vec<OnceLock<Box<[Analysed]>>>);

type Analysed = OnceLock<Option<Box<UseCondition>>>;

impl LoadUses {
    pub(crate) fn new(program: &Program) -> Self {
        Self(program.functions.iter().map(|_| OnceLock::new()).collect())
    }

    /// Returns `None` if every lane may use the value.
    #[inline]
    pub(super) fn of(&self, id: FunctionId, function: &Function, pc: Pc) -> Option<&UseCondition> {
        let unanalysed = || function.code.iter().map(|_| OnceLock::new()).collect();
        let loads = self.0[id.0 as usize].get_or_init(unanalysed);
        let analyse = || Search::new(function).run(pc).map(Box::new);
        loads[pc as usize].get_or_init(analyse).as_deref()
    }
}

/// Says which lanes may use the value of one load.
pub(super) struct UseCondition {
    pub condition: Condition,
    /// The predicates that the condition mentions.
    pub predicates: Vec<Predicate>,
    /// Computes them. Step `n` writes scratch register `n`.
    pub steps: Vec<Step>,
    /// Whether the value passes through a warp operation, so that one lane's use counts for all.
    pub is_exchanged: bool,
}

pub(super) struct Predicate {
    /// Its number in the condition.
    pub number: usize,
    pub step: usize,
    /// Whether it depends only on registers that are valid even in lanes which skip the load.
    pub is_fixed: bool,
}

pub(super) struct Step {
    pub action: Action,
    pub is_wide: bool,
}

pub(super) enum Action {
    /// Takes one of the kernel's registers.
    Input(Reg),
    Special(Special),
    Compute(Compute, Operands),
}

/// An index into [`Search::expressions`], or `None` for a value that cannot be known at the load.
type Value = Option<usize>;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Formula {
    /// A register as it was at the load.
    Input(Reg),
    /// The result of an instruction, given its sources.
    Result(Pc, SmallVec<[Value; 3]>),
}

struct Expression {
    formula: Formula,
    /// False for an `and` or an `or` of which only one side is known.
    is_known: bool,
    is_fixed: bool,
}

/// What is known of the lanes that get to some instruction.
#[derive(Clone)]
struct State {
    reached: Condition,
    /// The registers that hold something computed from the loaded value, and in which lanes.
    carriers: HashMap<Reg, Condition>,
    /// The registers that have been written since the load.
    written: HashMap<Reg, Value>,
    /// The lanes whose path depends on the loaded value, before the instruction `steered_until`.
    steered: Condition,
    steered_until: Pc,
}

struct Search<'f> {
    function: &'f Function,
    expressions: Vec<Expression>,
    interned: HashMap<Formula, usize>,
    /// The expression of each predicate that a condition may mention.
    predicates: Vec<usize>,
    /// The state at each target of a jump, and the targets whose state has changed.
    states: BTreeMap<Pc, State>,
    pending: BTreeSet<Pc>,
    used: Condition,
    is_exchanged: bool,
    /// Whether the value outlives an iteration of a loop.
    is_carried: bool,
}

impl<'f> Search<'f> {
    fn new(function: &'f Function) -> Self {
        Self {
            function,
            expressions: Vec::new(),
            interned: HashMap::new(),
            predicates: Vec::new(),
            states: BTreeMap::new(),
            pending: BTreeSet::new(),
            used: Condition::never(),
            is_exchanged: false,
            is_carried: false,
        }
    }

    #[cold]
    fn run(mut self, load: Pc) -> Option<UseCondition> {
        let loaded = &self.function.code[load as usize].dst;
        let mut state = State {
            reached: Condition::always(),
            carriers: loaded
                .iter()
                .map(|&reg| (reg, Condition::always()))
                .collect(),
            written: loaded.iter().map(|&reg| (reg, None)).collect(),
            steered: Condition::never(),
            steered_until: 0,
        };
        let mut pc = load + 1;
        for _ in 0..MAX_STEPS {
            let falls_through = self.visit(pc, &mut state);
            if self.used.is_always() {
                return None;
            } else if falls_through {
                pc += 1;
            } else if let Some(target) = self.pending.pop_first() {
                pc = target;
                state = self.states[&target].clone();
            } else {
                return self.finish();
            }
        }
        None
    }

    /// Applies one instruction to the state, and returns whether lanes go on to the next.
    fn visit(&mut self, pc: Pc, state: &mut State) -> bool {
        let at = &self.function.code[pc as usize];
        let mut carried = self.carried_into(at, state);
        if pc >= state.steered_until {
            state.steered = Condition::never();
        }
        let is_steered = !state.steered.is_never();
        carried.include(&state.steered);
        let mut value = None;
        match at.op {
            Op::Move => value = self.value(at.src[0], state),
            Op::Compute(_) => value = self.result(pc, at, state),
            Op::Special(special) if is_constant(special) => value = self.result(pc, at, state),
            Op::Jump(_) | Op::Exit => {}
            Op::Branch(_)
                if !carried.is_never()
                    && let Some(end) = reconvergence(self.function, pc) =>
            {
                state.steered = carried.clone();
                state.steered_until = state.steered_until.max(end);
            }
            Op::Collective(_) if !carried.is_never() && !is_steered => {
                // The lanes that receive the value may have come here by any path.
                self.is_exchanged = true;
                state.reached = Condition::always();
                carried = Condition::always();
            }
            _ => {
                self.used.include(&state.reached.and(&carried));
                carried = Condition::never();
            }
        }
        for &reg in &at.dst {
            state.written.insert(reg, value);
            match carried.is_never() {
                true => state.carriers.remove(&reg),
                false => state.carriers.insert(reg, carried.clone()),
            };
        }
        match &at.op {
            Op::Jump(target) => self.jump(pc, *target, state.clone()),
            Op::Switch(targets) => {
                let targets = BTreeSet::from_iter(targets);
                for &target in targets {
                    self.jump(pc, target, state.clone());
                }
            }
            Op::Branch(targets) => {
                let predicate = self.value(at.src[0], state);
                for (&target, outcome) in targets.iter().zip([true, false]) {
                    let mut taken = state.clone();
                    taken.reached = state.reached.and(&self.lanes_where(predicate, outcome, 0));
                    self.jump(pc, target, taken);
                }
            }
            Op::Return | Op::Exit | Op::Trap => {}
            _ => return true,
        }
        false
    }

    /// The lanes in which an instruction reads a carrier.
    fn carried_into(&mut self, at: &Instruction, state: &State) -> Condition {
        let mut carried = Condition::never();
        for (index, reg) in at.src.iter().enumerate() {
            let Some(lanes) = state.carriers.get(reg) else {
                continue;
            };
            if matches!(at.op, Op::Compute(Alu::Select(_))) && index < 2 {
                let predicate = self.value(at.src[2], state);
                carried.include(&lanes.and(&self.lanes_where(predicate, index == 0, 0)));
            } else {
                carried.include(lanes);
            }
        }
        carried
    }

    /// Merges a state into that of a jump's target.
    fn jump(&mut self, from: Pc, target: Pc, mut new: State) {
        let live = self.function.live_at(target);
        new.carriers.retain(|&reg, _| live.contains(reg));
        new.written.retain(|&reg, _| live.contains(reg));
        if target >= new.steered_until {
            new.steered = Condition::never();
        }
        if (new.carriers.is_empty() && new.steered.is_never()) || new.reached.is_never() {
            return;
        }
        self.is_carried |= target <= from;
        let Some(old) = self.states.get_mut(&target) else {
            self.states.insert(target, new);
            self.pending.insert(target);
            return;
        };
        let mut changed = old.reached.include(&new.reached);
        changed |= old.steered.include(&new.steered);
        changed |= old.steered_until < new.steered_until;
        old.steered_until = old.steered_until.max(new.steered_until);
        for (reg, lanes) in new.carriers {
            let known = old.carriers.entry(reg).or_insert_with(Condition::never);
            changed |= known.include(&lanes);
        }
        for (reg, value) in &mut old.written {
            if new.written.remove(reg) != Some(*value) {
                changed |= value.take().is_some();
            }
        }
        changed |= !new.written.is_empty();
        old.written
            .extend(new.written.into_keys().map(|reg| (reg, None)));
        if changed {
            self.pending.insert(target);
        }
    }

    fn value(&mut self, reg: Reg, state: &State) -> Value {
        state.written.get(&reg).copied().unwrap_or_else(|| {
            Some(self.intern(Expression {
                formula: Formula::Input(reg),
                is_known: true,
                is_fixed: self.function.registers[reg.index()].fixed,
            }))
        })
    }

    fn result(&mut self, pc: Pc, at: &Instruction, state: &State) -> Value {
        let sources: SmallVec<_> = at.src.iter().map(|&reg| self.value(reg, state)).collect();
        let all = |test: fn(&Expression) -> bool| {
            let passes = |source: &Value| source.is_some_and(|at| test(&self.expressions[at]));
            sources.iter().all(passes)
        };
        let is_known = all(|source| source.is_known);
        let is_fixed = all(|source| source.is_fixed);
        let is_logic = matches!(
            at.op,
            Op::Compute(Alu::And(Type::Pred) | Alu::Or(Type::Pred))
        );
        (is_known || is_logic).then(|| {
            self.intern(Expression {
                formula: Formula::Result(pc, sources),
                is_known,
                is_fixed,
            })
        })
    }

    fn intern(&mut self, expression: Expression) -> usize {
        let entry = self.interned.entry(expression.formula.clone());
        *entry.or_insert_with(|| {
            self.expressions.push(expression);
            self.expressions.len() - 1
        })
    }

    /// The lanes in which a predicate may have this outcome.
    fn lanes_where(&mut self, predicate: Value, outcome: bool, depth: u32) -> Condition {
        let Some(index) = predicate else {
            return Condition::always();
        };
        if let Formula::Result(pc, sources) = self.expressions[index].formula.clone()
            && let Op::Compute(alu @ (Alu::And(Type::Pred) | Alu::Or(Type::Pred))) =
                &self.function.code[pc as usize].op
            && depth < MAX_LOGIC_DEPTH
        {
            let mut first = self.lanes_where(sources[0], outcome, depth + 1);
            let second = self.lanes_where(sources[1], outcome, depth + 1);
            if matches!(alu, Alu::And(_)) == outcome {
                return first.and(&second);
            }
            first.include(&second);
            return first;
        }
        let known = self.predicates.iter().position(|&known| known == index);
        let number = known.unwrap_or(self.predicates.len());
        if !self.expressions[index].is_known || number == Condition::MAX_PREDICATES {
            return Condition::always();
        }
        self.predicates.extend(known.is_none().then_some(index));
        Condition::literal(number, outcome)
    }

    fn finish(self) -> Option<UseCondition> {
        // An inner loop's loads are too frequent to compute the bounds tests after the loop for.
        let is_affordable = |index: usize| {
            let expression = &self.expressions[index];
            !self.is_carried
                || expression.is_fixed
                || matches!(expression.formula, Formula::Input(_))
        };
        let numbered = self.predicates.iter().copied().enumerate();
        let affordable = numbered.clone().filter(|&(_, index)| is_affordable(index));
        let condition = self
            .used
            .restricted_to(affordable.map(|(number, _)| 1 << number).sum());
        if condition.is_always() {
            return None;
        }
        let mentioned = numbered.filter(|(number, _)| condition.predicates() >> number & 1 != 0);
        let needed = self.inputs_of(mentioned.clone().map(|(_, index)| index));
        let step_of = |index: usize| needed.partition_point(|&other| other < index);
        let predicates = mentioned.map(|(number, index)| Predicate {
            number,
            step: step_of(index),
            is_fixed: self.expressions[index].is_fixed,
        });
        Some(UseCondition {
            predicates: predicates.collect(),
            steps: needed.iter().map(|&at| self.step(at, step_of)).collect(),
            is_exchanged: self.is_exchanged,
            condition,
        })
    }

    /// Some expressions and all that they are computed from, sorted, and so with sources first.
    fn inputs_of(&self, roots: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut pending: BTreeSet<_> = roots.collect();
        let mut found = Vec::new();
        while let Some(index) = pending.pop_last() {
            found.push(index);
            if let Formula::Result(_, sources) = &self.expressions[index].formula {
                pending.extend(sources.iter().flatten());
            }
        }
        found.reverse();
        found
    }

    fn step(&self, index: usize, step_of: impl Fn(usize) -> usize) -> Step {
        let scratch = |index| Reg(step_of(index) as u32);
        let (action, reg) = match &self.expressions[index].formula {
            &Formula::Input(reg) => (Action::Input(reg), reg),
            Formula::Result(pc, sources) => {
                let at = &self.function.code[*pc as usize];
                let sources: Vec<_> = sources.iter().flatten().copied().map(scratch).collect();
                let action = match &at.op {
                    Op::Special(special) => Action::Special(*special),
                    Op::Compute(alu) => {
                        Action::Compute(link_alu(alu), Operands::new(&[scratch(index)], &sources))
                    }
                    _ => unreachable!("no other instruction has an expression"),
                };
                (action, at.dst[0])
            }
        };
        Step {
            action,
            is_wide: self.function.registers[reg.index()].wide,
        }
    }
}

/// Whether a special register has one value for all of a thread's life.
fn is_constant(special: Special) -> bool {
    use Special::*;
    matches!(
        special,
        Thread(_) | Block(_) | BlockSize(_) | GridSize(_) | Lane | ClusterRank
    )
}

/// The first instruction that every path from a branch goes through, or the function's end. Returns
/// `None` if there is a loop on the way.
fn reconvergence(function: &Function, branch: Pc) -> Option<Pc> {
    let end = function.code.len() as Pc;
    let mut furthest = branch + 1;
    for pc in (branch..end).take(MAX_STEPS) {
        let targets: &[Pc] = match &function.code[pc as usize].op {
            Op::Jump(target) => &[*target],
            Op::Branch(targets) => targets,
            Op::Switch(targets) => targets,
            Op::Return | Op::Exit | Op::Trap => &[end],
            _ => &[],
        };
        if targets.iter().any(|&target| target <= pc) {
            return None;
        }
        furthest = targets.iter().copied().fold(furthest, Pc::max);
        if furthest <= pc + 1 {
            return Some(pc + 1);
        }
    }
    None
}
