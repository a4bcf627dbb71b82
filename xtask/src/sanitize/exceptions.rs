//! The tests that cannot be held to the whole check, each with its reason.

use std::fmt;

pub struct Exception {
    pub package: &'static str,
    /// Whole names, which may leave out the platform at the end.
    pub tests: &'static [&'static str],
    pub treatment: Treatment,
    pub reason: &'static str,
}

pub enum Treatment {
    MayLeak,
    NotRun,
}

pub fn is_named(test: &str, name: &str) -> bool {
    let is_prefix = name.ends_with([':', '_']);
    test.strip_prefix(name)
        .is_some_and(|rest| is_prefix || ["", "::host", "::cuda"].contains(&rest))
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
        tests: &["examples::a_short_soak_loses_nothing"],
        treatment: Treatment::NotRun,
        reason: "it checks that memory stays flat, and the sanitizer holds freed memory back",
    },
    Exception {
        package: "cuda-sim",
        tests: &["command::", "library::", "pinned::command_"],
        treatment: Treatment::NotRun,
        reason: "with the sanitizer's runtime in it, the command cannot be loaded as a library",
    },
    Exception {
        package: "gpu-probe",
        tests: &["comparison::", "runner::"],
        treatment: Treatment::NotRun,
        reason: "they run on that command",
    },
    Exception {
        package: "cuda-sim",
        tests: &["tests::a_million_operations_need_no_more_records_than_a_few_thousand"],
        treatment: Treatment::NotRun,
        reason: "it is too slow under the sanitizer",
    },
    Exception {
        package: "se-memory",
        tests: &["futures::a_forgotten_future_does_not_corrupt"],
        treatment: Treatment::MayLeak,
        reason: "it forgets a future",
    },
    Exception {
        package: "se-memory",
        tests: &["random::programs_that_forget_futures_agree_with_the_model"],
        treatment: Treatment::MayLeak,
        reason: "it forgets futures",
    },
    Exception {
        package: "xla-gpu",
        tests: &["futures::dropped_and_forgotten_futures_lose_no_item_and_no_wake"],
        treatment: Treatment::MayLeak,
        reason: "it forgets futures",
    },
    Exception {
        package: "test-support",
        tests: &["a_leak_fails_the_test"],
        treatment: Treatment::MayLeak,
        reason: "it forgets an allocation",
    },
    Exception {
        package: "se-memory",
        tests: &["callbacks::a_panicking_callback_fails_its_stream_and_not_its_thread"],
        treatment: Treatment::MayLeak,
        reason: "a panic's payload is forgotten if it came from dropping another",
    },
    Exception {
        package: "cuda-sim",
        tests: &["streams::a_fault_skips_host_functions_but_tells_callbacks"],
        treatment: Treatment::MayLeak,
        reason: "a skipped host function never frees its argument",
    },
    Exception {
        package: "se-memory",
        tests: &["exit::a_thread_local_with_work_queued_ends_quietly"],
        treatment: Treatment::MayLeak,
        reason: "it forgets a gate, and exits with work queued",
    },
    Exception {
        package: "se-memory",
        tests: &[
            "interop::dlpack::a_malformed_tensor_is_deleted_once",
            "interop::dlpack::a_refused_import_hands_the_tensor_back",
            "interop::dlpack::read_only_memory_is_copied_and_offsets_count",
        ],
        treatment: Treatment::MayLeak,
        reason: "it leaks the dimensions of its tensors",
    },
    Exception {
        package: "se-memory",
        tests: &["allocator::traces::one_region_need_be_no_larger_than_xallocs_on_average"],
        treatment: Treatment::MayLeak,
        reason: "its baseline, xalloc, leaks block headers",
    },
];
