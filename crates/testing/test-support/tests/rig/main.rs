//! The rig itself: its kernels compute what they say, and its checks can fail.

use std::panic::{AssertUnwindSafe, catch_unwind};

use se_platform::{Access, Kernel, LaunchDims, PinnedMemory, Priority, RawArguments, Result};
use test_support::{Rig, Setup, on_every_platform, on_simulator};

fn words(memory: &PinnedMemory) -> Vec<u32> {
    memory.as_chunks().0.iter().copied().map(u32::from_ne_bytes).collect()
}

fn panic_message(body: impl FnOnce()) -> String {
    *catch_unwind(AssertUnwindSafe(body)).unwrap_err().downcast().unwrap()
}

on_every_platform!(
    fn kernels_compute_what_they_say(rig: &Rig) -> Result<()> {
        let (device, kernels) = (rig.executor(0), rig.kernels(0));
        let stream = device.create_stream(Priority::Normal)?;
        let pinned = || device.allocate_pinned(16);
        let (a, b, c, mut table, sum) = (pinned()?, pinned()?, pinned()?, pinned()?, pinned()?);
        table[..8].copy_from_slice(&a.address().get().to_ne_bytes());
        table[8..].copy_from_slice(&c.address().get().to_ne_bytes());
        let launch = |kernel: &Kernel, memory: &[&PinnedMemory], values: &[u32]| {
            let mut arguments = RawArguments::new();
            memory.iter().for_each(|m| arguments.push_memory(m.address(), 16, Access::ReadWrite));
            values.iter().for_each(|value| arguments.push_value(&value.to_ne_bytes()));
            // SAFETY: the memory outlives the waits below.
            unsafe { stream.launch(kernel, LaunchDims::new([1; 3], [3, 1, 1]), &arguments) }
        };
        launch(&kernels.iota, &[&a], &[2, 4])?;
        launch(&kernels.copy, &[&a, &b], &[4])?;
        launch(&kernels.add_constant, &[&b], &[10, 4])?;
        launch(&kernels.add, &[&a, &b, &c], &[4])?;
        launch(&kernels.empty, &[], &[])?;
        launch(&kernels.sum_rows, &[&table, &sum], &[2, 4])?;
        for left in [1, 0, 0] {
            launch(&kernels.count_down, &[&a, &b], &[])?;
            stream.synchronize()?;
            assert_eq!((words(&a)[0], b[0]), (left, u8::from(left > 0)));
        }
        assert_eq!(words(&sum), [16, 19, 22, 25]);
        Ok(())
    }

    #[with(overtaking)]
    fn gates_open_in_any_order_from_any_thread(rig: &Rig) -> Result<()> {
        let stream = || rig.executor(0).create_stream(Priority::Normal);
        let (first, second) = (stream()?, stream()?);
        let (first_gate, second_gate) = (rig.stall(&first), rig.stall(&second));
        assert!(!second.is_idle()?);
        std::thread::spawn(|| second_gate.open());
        second.synchronize()?;
        assert!(!first.is_idle()?);
        drop(first_gate);
        first.synchronize()
    }
);

on_simulator!(
    #[with(seeds(1))]
    fn a_race_fails_the_test(rig: &Rig) {
        let race = |rig: &Rig| {
            let device = rig.executor(0);
            let memory = device.allocate(4).unwrap();
            for _ in 0..2 {
                let stream = device.create_stream(Priority::Normal).unwrap();
                // SAFETY: the race is on simulated memory, which outlives the wait.
                unsafe { stream.fill(memory.address(), &[1], 4) }.unwrap();
            }
            device.synchronize().unwrap();
        };
        assert!(panic_message(|| rig.with_fresh(race)).contains("race"));
    }

    #[with(seeds(1), seconds(15))]
    fn a_leak_fails_the_test(rig: &Rig) {
        let leak = |rig: &Rig| std::mem::forget(rig.executor(0).allocate(4));
        assert!(panic_message(|| rig.with_fresh(leak)).contains("cuMemAlloc"));
    }
);

#[test]
fn a_hang_fails_with_the_name_of_the_test() {
    fn hang(_: &Rig) {
        loop {
            std::thread::park();
        }
    }
    let message = panic_message(|| test_support::run_on_host(Setup::new().seconds(0), hang));
    assert!(message.contains("a_hang_fails_with_the_name_of_the_test hung"), "{message}");
}
