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
        package: "cuda-sim",
        tests: &["checker::tests::a_million_operations_need_no_more_records_than_a_few_thousand"],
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
        tests: &["futures::dropped_and_forgotten_futures_lose_no_item_and_no_turn"],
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
        package: "cuda-sim",
        tests: &[
            "checker::pinned_memory_may_be_changed_in_stream_order",
            "checker::the_host_changing_a_pending_upload_is_a_race",
            "graphs::captured_work_runs_at_each_launch_and_launches_never_overlap",
            "leases::the_end_of_a_lease_finishes_its_work_and_retires_its_handles",
            "memory::allocations_are_counted_aligned_and_freed_by_their_base_once",
            "memory::pointers_tell_what_they_point_at",
            "modes::a_full_queue_blocks_the_submitter",
            "modes::a_pageable_upload_can_wait_for_its_stream",
            "modes::a_shared_queue_lets_one_stream_hold_up_another",
            "modes::finding_a_kernel_can_wait_for_the_device",
            "modes::freeing_can_wait_for_the_device",
            "modes::unmapping_can_wait_for_the_device",
            "streams::a_delay_occupies_its_own_stream_only",
            "streams::a_gate_holds_its_own_stream_and_those_that_wait_for_it",
            "streams::a_stream_waits_until_the_host_sets_a_word",
            "streams::work_finishes_when_nobody_waits_and_after_its_stream_is_destroyed",
        ],
        treatment: Treatment::MayLeak,
        reason: "it leaves pinned memory unfreed, which the simulator keeps past the lease",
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
