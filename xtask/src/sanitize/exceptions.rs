//! The tests that cannot be held to the whole check, each with its reason.

use std::fmt;

pub struct Exception {
    pub package: &'static str,
    /// Its whole name, which may leave out the platform at the end.
    pub test: &'static str,
    pub treatment: Treatment,
    pub reason: &'static str,
}

pub enum Treatment {
    MayLeak,
    NotRun,
}

impl Exception {
    pub fn names(&self, test: &str) -> bool {
        matches!(test.strip_prefix(self.test), Some("" | "::host" | "::cuda"))
    }
}

impl fmt::Display for Treatment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MayLeak => "no leak check",
            Self::NotRun => "not run",
        })
    }
}

pub const EXCEPTIONS: &[Exception] = &[
    Exception {
        package: "xla-gpu",
        test: "examples::a_short_soak_loses_nothing",
        treatment: Treatment::NotRun,
        reason: "it checks that memory stays flat, and the sanitizer holds freed memory back",
    },
    Exception {
        package: "cuda-sim",
        test: "checker::tests::a_million_operations_need_no_more_records_than_a_few_thousand",
        treatment: Treatment::NotRun,
        reason: "it is too slow under the sanitizer",
    },
    Exception {
        package: "se-memory",
        test: "futures::a_forgotten_future_does_not_corrupt",
        treatment: Treatment::MayLeak,
        reason: "it forgets a future",
    },
    Exception {
        package: "se-memory",
        test: "random::programs_that_forget_futures_agree_with_the_model",
        treatment: Treatment::MayLeak,
        reason: "it forgets futures",
    },
    Exception {
        package: "xla-gpu",
        test: "futures::dropped_and_forgotten_futures_lose_no_item_and_no_turn",
        treatment: Treatment::MayLeak,
        reason: "it forgets futures",
    },
    Exception {
        package: "test-support",
        test: "a_leak_fails_the_test",
        treatment: Treatment::MayLeak,
        reason: "it forgets an allocation",
    },
];
