//! Compares a stack's results with its known failures.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

use super::Extent;
use super::stack::KnownFailure;

/// The result of a test, or of one of its phases or subtests.
#[derive(Deserialize)]
pub(super) struct TestResult {
    pub(super) test: String,
    pub(super) outcome: Outcome,
    /// What the test runner says of a failure.
    pub(super) report: String,
}

/// A test's outcome is the greatest of its parts' outcomes.
#[derive(Clone, Copy, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
pub(super) enum Outcome {
    Skipped,
    Passed,
    Failed,
}

#[derive(Default)]
pub(super) struct Verdict {
    passed: usize,
    failed: usize,
    skipped: usize,
    /// How many known failures each cause had.
    causes: BTreeMap<String, usize>,
    surprises: Vec<String>,
}

impl Verdict {
    pub(super) fn new(
        mut results: Vec<TestResult>,
        known: &[KnownFailure],
        extent: Extent,
    ) -> Self {
        let mut known: BTreeMap<&str, &str> = known
            .iter()
            .flat_map(|group| group.tests.iter().map(|test| (&**test, &*group.cause)))
            .collect();
        results.sort_by(|a, b| a.test.cmp(&b.test).then(b.outcome.cmp(&a.outcome)));
        results.dedup_by(|later, first| later.test == first.test);

        let mut verdict = Self::default();
        for result in &results {
            verdict.add(result, known.remove(&*result.test));
        }
        if extent == Extent::Full {
            let absent = |test| format!("{test} is listed as a failure, but was not run");
            verdict.surprises.extend(known.keys().map(absent));
        }
        if verdict.passed == 0 {
            verdict.surprises.push("no test passed".to_owned());
        }
        verdict
    }

    fn add(&mut self, result: &TestResult, cause: Option<&str>) {
        let TestResult { test, report, .. } = result;
        match result.outcome {
            Outcome::Skipped => self.skipped += 1,
            Outcome::Passed => self.passed += 1,
            Outcome::Failed => self.failed += 1,
        }
        match (result.outcome, cause) {
            (Outcome::Failed, Some(cause)) => *self.causes.entry(cause.into()).or_default() += 1,
            (Outcome::Failed, None) => self.surprises.push(format!("{test} failed:\n{report}")),
            (_, Some(_)) => self
                .surprises
                .push(format!("{test} no longer fails; take it off the list")),
            (_, None) => {}
        }
    }

    pub(super) fn is_as_expected(&self) -> bool {
        self.surprises.is_empty()
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ran = self.passed + self.failed;
        write!(
            f,
            "{} of {ran} passed, and {} more were skipped",
            self.passed, self.skipped
        )?;
        for (cause, count) in &self.causes {
            write!(f, "\n{count:5} known: {cause}")?;
        }
        for surprise in &self.surprises {
            write!(f, "\n\n{surprise}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Outcome::{Failed, Passed, Skipped};
    use super::*;

    /// The surprises of a run in which `good` passes, and `bad` is known to fail.
    fn surprises(others: &[(&str, Outcome)], extent: Extent) -> Vec<String> {
        let results = others.iter().chain(&[("good", Passed)]);
        let results = results.map(|&(test, outcome)| TestResult {
            test: test.to_owned(),
            outcome,
            report: String::new(),
        });
        let known = KnownFailure {
            cause: "a bug".to_owned(),
            tests: vec!["bad".to_owned()],
            too_slow: false,
        };
        Verdict::new(results.collect(), &[known], extent).surprises
    }

    #[test]
    fn a_test_fails_if_any_of_its_parts_does() {
        let results = [
            ("bad", Passed),
            ("bad", Failed),
            ("other", Failed),
            ("other", Passed),
        ];
        assert_eq!(surprises(&results, Extent::Full), ["other failed:\n"]);
    }

    #[test]
    fn a_known_failure_must_fail() {
        for outcome in [Passed, Skipped] {
            assert_eq!(
                surprises(&[("bad", outcome)], Extent::Quick),
                ["bad no longer fails; take it off the list"]
            );
        }
    }

    #[test]
    fn only_a_quick_run_may_leave_out_a_known_failure() {
        assert!(surprises(&[], Extent::Quick).is_empty());
        assert_eq!(surprises(&[], Extent::Full).len(), 1);
    }
}
