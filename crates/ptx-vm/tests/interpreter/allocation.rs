//! `alloca`, `malloc` and `free`.

use ptx_vm::FaultKind;

use crate::harness::{Device, kernel_with, line, ptx};

#[test]
fn threads_allocate_different_amounts_of_stack() {
    let expected = (0..70).map(|n| n * (n + 1) / 2 + n % 2 * 1000 * (n + 1));
    let found = Device::new(ptx!("allocation")).generate::<u32>("triangles", 70);
    assert_eq!(found, Vec::from_iter(expected));
}

#[test]
fn the_stack_overflows_unless_it_is_restored() {
    let run = |restore: &str| {
        let body = format!(
            ".reg .b64 saved, at; .reg .b32 n; .reg .pred p; mov.u32 n, 0;
             AGAIN: stacksave.u64 saved; alloca.u64 at, 4096, 16; st.local.u32 [at+4092], n; {restore}
             add.u32 n, n, 1; setp.lt.u32 p, n, 200; @p bra AGAIN;"
        );
        let outcome = Device::new(&kernel_with(&body)).try_run("k", line(1, 2), &[&0u64]);
        outcome.err().map(|fault| fault.kind())
    };
    assert_eq!(run("stackrestore.u64 saved;"), None);
    assert_eq!(run(""), Some(FaultKind::StackOverflow));
    assert_eq!(
        run("stackrestore.u64 saved; st.local.u32 [at], n;"),
        Some(FaultKind::IllegalAddress)
    );
    assert_eq!(
        run("add.u64 at, at, 8192; stackrestore.u64 at;"),
        Some(FaultKind::IllegalInstruction)
    );
}

#[test]
fn the_heap_outlives_a_launch_and_has_a_limit() {
    let mut device = Device::new(ptx!("allocation"));
    let (blocks, out) = (device.zeros::<u64>(3), device.zeros::<u32>(2));
    for _ in 0..2 {
        device.run("acquire", line(1, 3), &[&blocks, &(3u64 << 20)]);
        assert_eq!(device.download(blocks)[2], 0);
        device.run("release", line(1, 2), &[&blocks, &out, &0]);
        assert_eq!(device.download(out), [0, 7]);
    }
}

#[test]
fn freed_memory_can_be_neither_read_nor_freed() {
    let mut device = Device::new(ptx!("allocation"));
    let (blocks, out) = (device.zeros::<u64>(1), device.zeros::<u32>(1));
    device.run("acquire", line(1, 1), &[&blocks, &4u64]);
    let fault = device.try_run("release", line(1, 1), &[&blocks, &out, &1]).unwrap_err();
    assert!(fault.message().contains("a read of 4 bytes"), "{fault}");
    let fault = device.try_run("release", line(1, 1), &[&blocks, &0u64, &0]).unwrap_err();
    assert!(fault.message().contains("not a live allocation"), "{fault}");
}
