//! Boolean formulas over up to 64 predicates, which say which lanes may do something.
//!
//! A formula may hold in more lanes than it should, but never in fewer. So when one grows too long,
//! it is simply weakened.

use smallvec::{SmallVec, smallvec};

/// A longer formula is replaced by what its terms have in common.
const MAX_TERMS: usize = 8;

/// A disjunction of terms, none of which implies another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Condition(SmallVec<[Term; 2]>);

/// A conjunction, with a bit for each predicate that must be true and each that must be false.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Term {
    pub holds: u64,
    pub fails: u64,
}

impl Condition {
    pub(super) const MAX_PREDICATES: usize = u64::BITS as usize;

    pub(super) fn never() -> Self {
        Self(SmallVec::new())
    }

    pub(super) fn always() -> Self {
        Self(smallvec![Term::default()])
    }

    /// That the predicate with this number has this value.
    pub(super) fn literal(predicate: usize, value: bool) -> Self {
        Self(smallvec![Term {
            holds: u64::from(value) << predicate,
            fails: u64::from(!value) << predicate,
        }])
    }

    pub(super) fn is_never(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn is_always(&self) -> bool {
        self.0.contains(&Term::default())
    }

    pub(super) fn terms(&self) -> &[Term] {
        &self.0
    }

    /// A bit for each predicate that it mentions.
    pub(super) fn predicates(&self) -> u64 {
        let mentioned = self.0.iter().map(|term| term.holds | term.fails);
        mentioned.fold(0, |all, predicates| all | predicates)
    }

    pub(super) fn and(&self, other: &Self) -> Self {
        let mut result = Self::never();
        for own in &self.0 {
            for other in &other.0 {
                result.add(Term {
                    holds: own.holds | other.holds,
                    fails: own.fails | other.fails,
                });
            }
        }
        result
    }

    /// Makes it hold wherever `other` does too. Returns whether that changed it.
    pub(super) fn include(&mut self, other: &Self) -> bool {
        let terms = other.0.iter();
        terms.fold(false, |changed, &term| self.add(term) | changed)
    }

    /// A weaker formula, which mentions only the predicates whose bits are set.
    pub(super) fn restricted_to(&self, predicates: u64) -> Self {
        let mut result = Self::never();
        for term in &self.0 {
            result.add(term.common(Term {
                holds: predicates,
                fails: predicates,
            }));
        }
        result
    }

    fn add(&mut self, mut new: Term) -> bool {
        if new.holds & new.fails != 0 || self.0.iter().any(|&old| new.implies(old)) {
            return false;
        }
        // `a & p | a & !p` is `a`, which is how the two arms of a branch come together again.
        while let Some(merged) = self.0.iter().find_map(|&old| new.merged_with(old)) {
            new = merged;
        }
        self.0.retain(|old| !old.implies(new));
        self.0.push(new);
        if self.0.len() > MAX_TERMS {
            self.0 = smallvec![self.0.iter().copied().fold(new, Term::common)];
        }
        true
    }
}

impl Term {
    fn implies(self, other: Self) -> bool {
        self.common(other) == other
    }

    fn common(self, other: Self) -> Self {
        Self {
            holds: self.holds & other.holds,
            fails: self.fails & other.fails,
        }
    }

    /// This term less one predicate, if the other covers the lanes which that would add.
    fn merged_with(self, other: Self) -> Option<Self> {
        let opposed = self.holds & other.fails | self.fails & other.holds;
        let without = |term: Self| Self {
            holds: term.holds & !opposed,
            fails: term.fails & !opposed,
        };
        (opposed.is_power_of_two() && without(self).implies(without(other))).then(|| without(self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A bit for each of the 32 ways to set five predicates, if the formula holds then.
    fn truth_table(condition: &Condition) -> u32 {
        let holds = |values: &u64| {
            let mut terms = condition.terms().iter();
            terms.any(|term| term.holds & !values == 0 && term.fails & values == 0)
        };
        (0..32).filter(holds).map(|values| 1 << values).sum()
    }

    #[test]
    fn a_formula_never_loses_a_lane() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut formulas: Vec<_> = (0..10)
            .map(|index| Condition::literal(index / 2, index % 2 == 0))
            .collect();
        for _ in 0..2000 {
            let [a, b] = [(); 2].map(|()| &formulas[random.usize(..formulas.len())]);
            let mut result = a.clone();
            let exact = if random.bool() {
                result.include(b);
                truth_table(a) | truth_table(b)
            } else {
                result = a.and(b);
                truth_table(a) & truth_table(b)
            };
            assert_eq!(truth_table(&result) & exact, exact);
            assert!(truth_table(&result) == exact || a.terms().len() + b.terms().len() > 5);
            formulas.push(result);
        }
    }

    #[test]
    fn the_arms_of_nested_branches_add_up_to_always() {
        let literal = Condition::literal;
        let mut reached = literal(0, false);
        reached.include(&literal(0, true).and(&literal(1, true)));
        assert!(!reached.is_always());
        reached.include(&literal(0, true).and(&literal(1, false)));
        assert!(reached.is_always());
    }
}
