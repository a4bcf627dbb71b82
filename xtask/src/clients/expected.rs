//! A client's list of the cases that fail or have a finding, grouped by cause:
//!
//! ```text
//! # A comment.
//! fails: the cause
//!     one case
//!     another case
//! finds race: why this is a real fault of the client
//!     a case that passes
//! varies: why the outcome depends on the speed of the machine
//!     a case that may pass or fail
//! ```

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};

use super::journal::{Outcome, Results};

#[derive(Clone, Copy)]
enum Heading<'a> {
    Fails,
    Varies,
    Finds(&'a str),
}

#[derive(Default)]
pub struct Expected<'a> {
    failures: BTreeSet<&'a str>,
    varying: BTreeSet<&'a str>,
    /// The kinds of finding, by case.
    findings: BTreeMap<&'a str, BTreeSet<&'a str>>,
}

impl<'a> Expected<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (mut expected, mut heading) = (Self::default(), None);
        for line in text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#')) {
            if line.starts_with(char::is_whitespace) {
                let case = line.trim();
                let is_new = match heading.with_context(|| format!("{case} has no cause"))? {
                    Heading::Fails => expected.failures.insert(case),
                    Heading::Varies => expected.varying.insert(case),
                    Heading::Finds(kind) => expected.findings.entry(case).or_default().insert(kind),
                };
                ensure!(is_new, "{case} is listed twice");
                continue;
            }
            let explained = line.split_once(':').filter(|(_, cause)| !cause.trim().is_empty());
            heading = Some(match explained.map(|(what, _)| (what, what.strip_prefix("finds "))) {
                Some(("fails", _)) => Heading::Fails,
                Some(("varies", _)) => Heading::Varies,
                Some((_, Some(kind))) => Heading::Finds(kind),
                _ => {
                    bail!("`{line}` is not `fails: CAUSE`, `varies: CAUSE` or `finds KIND: CAUSE`")
                }
            });
        }
        Ok(expected)
    }

    pub fn cases(&self) -> impl Iterator<Item = &'a str> {
        self.failures.iter().chain(&self.varying).chain(self.findings.keys()).copied()
    }

    /// A line for each way in which the results differ from the list.
    pub fn surprises(&self, results: &Results) -> Vec<String> {
        let mut surprises = Vec::new();
        for (case, result) in results {
            match (result.outcome, self.failures.contains(case.as_str())) {
                (Outcome::Failed, true) => continue,
                (Outcome::Failed, _) if self.varying.contains(case.as_str()) => continue,
                (Outcome::Failed, false) => {
                    surprises.push(format!("{case} failed: {}", result.detail));
                    continue;
                }
                (_, true) => surprises.push(format!("{case} is listed, but did not fail")),
                (_, false) => {}
            }
            let listed = self.findings.get(case.as_str()).cloned().unwrap_or_default();
            if let Some(finding) = result.findings.iter().find(|it| !listed.contains(&*it.kind)) {
                surprises.push(format!("{case} found {}: {}", finding.kind, finding.message));
            }
            let absent =
                listed.iter().filter(|&&kind| result.findings.iter().all(|it| it.kind != kind));
            surprises.extend(absent.map(|kind| format!("{case} is listed, but found no {kind}")));
        }
        surprises
    }
}

#[cfg(test)]
mod tests {
    use super::super::journal::{CaseResult, Finding};
    use super::*;

    #[test]
    fn only_what_the_list_says_is_no_surprise() {
        let list =
            "fails: why\r\n  broken\r\n# note\r\nfinds race: why\r\n\tracy\r\nvaries: why\n timed";
        let expected = Expected::parse(list).unwrap();
        for (case, outcome, kinds, surprises) in [
            ("other", Outcome::Passed, &[][..], 0),
            ("other", Outcome::Skipped, &[], 0),
            ("other", Outcome::Failed, &[], 1),
            ("other", Outcome::Passed, &["race"], 1),
            ("broken", Outcome::Failed, &["race"], 0),
            ("broken", Outcome::Passed, &[], 1),
            ("broken", Outcome::Skipped, &[], 1),
            ("racy", Outcome::Passed, &["race", "race"], 0),
            ("racy", Outcome::Passed, &["race", "contract"], 1),
            ("racy", Outcome::Passed, &[], 1),
            ("timed", Outcome::Failed, &[], 0),
            ("timed", Outcome::Passed, &[], 0),
            ("timed", Outcome::Passed, &["race"], 1),
            ("racy", Outcome::Failed, &["race"], 1),
        ] {
            let finding = |kind: &&str| Finding { kind: kind.to_string(), message: String::new() };
            let findings = kinds.iter().map(finding).collect();
            let result = CaseResult { outcome, detail: String::new(), findings };
            let found = expected.surprises(&[(case.to_owned(), result)].into());
            assert_eq!(found.len(), surprises, "{case} {outcome:?} {kinds:?}: {found:?}");
        }
    }

    #[test]
    fn every_case_needs_one_cause() {
        for list in ["  case", "fails:\n  case", "case", "fails: a\n  case\nfails: b\n  case"] {
            assert!(Expected::parse(list).is_err(), "{list}");
        }
    }
}
