//! Each way that a launch can stop, and what the fault then says.

use ptx_vm::{Fault, FaultKind, FlatMemory, Launch, ParseErrorKind};

use crate::harness::{Argument, Device, HEADER, kernel_with, line, ptx};

const PTX: &str = ptx!("faults");

fn text_at(line: u32) -> &'static str {
    PTX.lines().nth(line as usize - 1).unwrap()
}

/// Runs `kernel`, which must stop with `kind` on a line that holds `instruction`.
fn fault(
    device: &mut Device,
    (kernel, launch, arguments): (&str, Launch<'_>, &[&dyn Argument]),
    kind: FaultKind,
    instruction: &str,
) -> Fault {
    let fault = device.try_run(kernel, launch, arguments).unwrap_err();
    assert_eq!(fault.kind(), kind, "{fault}");
    assert!(text_at(fault.line()).contains(instruction), "{fault}");
    fault
}

#[test]
fn an_overrun_names_the_first_thread_out_of_bounds() {
    let mut device = Device::new(PTX);
    let out = device.zeros::<i32>(100);
    let fault =
        fault(&mut device, ("fill", line(2, 64), &[&out]), FaultKind::IllegalAddress, "st.global");
    let (line, address) = (fault.line(), out.0 + 400);
    assert_eq!(fault.address(), Some(address));
    assert_eq!(
        fault.to_string(),
        format!(
            "kernel `fill`, PTX line {line}, block [1, 0, 0], thread [36, 0, 0]: \
             a write of 4 bytes at global address {address:#x} is out of bounds"
        )
    );
    assert_eq!(device.download(out), [1; 100]);
}

#[test]
fn a_misaligned_pointer_is_told_from_an_illegal_one() {
    let mut device = Device::new(PTX);
    let odd = device.zeros::<i32>(8).0 + 2;
    fault(&mut device, ("fill", line(1, 1), &[&odd]), FaultKind::MisalignedAddress, "st.global");
    for wild in [0, u64::MAX - 3] {
        fault(&mut device, ("fill", line(1, 32), &[&wild]), FaultKind::IllegalAddress, "st.global");
    }
}

#[test]
fn shared_memory_has_exact_bounds_and_starts_poisoned() {
    let mut device = Device::new(PTX);
    let (out, launch) = (device.zeros::<f32>(1), line(1, 8).dynamic_shared_bytes(36));
    device.try_run("shared_overrun", launch, &[&out, &1]).unwrap();
    assert!(device.download(out)[0].is_nan());
    for (by, thread) in [(2, 7), (-1, 0)] {
        let fault = fault(
            &mut device,
            ("shared_overrun", launch, &[&out, &by]),
            FaultKind::IllegalAddress,
            "st.shared",
        );
        assert_eq!(fault.thread(), Some([thread, 0, 0]));
    }
}

#[test]
fn local_and_parameter_memory_have_bounds() {
    for body in [
        ".local .b32 x[2]; .reg .b32 r; ld.local.b32 r, [x+8];",
        ".local .b32 x; st.local.b32 [x+-4], 1;",
        ".local .b32 x; red.add.u32 [x], 1;",
        ".reg .b32 r; ld.param.b32 r, [out+8];",
        ".reg .b64 at; mov.u64 at, out; cvta.param.u64 at, at; st.b32 [at], 1;",
    ] {
        let fault = Device::new(&kernel_with(body)).try_run("k", line(1, 1), &[&0u64]).unwrap_err();
        assert_eq!((fault.kind(), fault.line()), (FaultKind::IllegalAddress, 5), "{body}");
    }
}

#[test]
fn a_trap_names_its_thread() {
    let fault =
        fault(&mut Device::new(PTX), ("trap_in", line(3, 50), &[&141]), FaultKind::Trap, "trap");
    assert_eq!((fault.block(), fault.thread()), (Some([2, 0, 0]), Some([41, 0, 0])));
}

#[test]
fn a_deadlock_says_who_waits_where() {
    let launch = ("crossed_barriers", line(1, 72), &[][..]);
    let fault = fault(&mut Device::new(PTX), launch, FaultKind::BarrierDeadlock, "bar.sync 1");
    assert!(
        fault.message().contains("32 at barrier 1") && fault.message().contains("40 at barrier 2"),
        "{fault}"
    );

    let body = ".reg .pred p; .reg .b32 i; mov.u32 i, %tid.x; setp.lt.u32 p, i, 5; \
        @p bar.warp.sync -1; bar.sync 0;";
    let fault = Device::new(&kernel_with(body)).try_run("k", line(1, 32), &[&0u64]).unwrap_err();
    assert!(fault.message().contains("5 for other lanes on line 5"), "{fault}");
}

#[test]
fn a_lane_must_be_in_its_own_member_mask() {
    let launch = ("shuffle_with", line(1, 32), &[&0xffff as &dyn Argument, &0u64][..]);
    let fault = fault(&mut Device::new(PTX), launch, FaultKind::IllegalInstruction, "shfl.sync");
    assert_eq!(fault.thread(), Some([16, 0, 0]));
}

#[test]
fn endless_kernels_and_grids_run_out_of_budget() {
    let mut device = Device::new(PTX);
    let flag = device.zeros::<i32>(1);
    let launch = line(i32::MAX as u32, 64).instruction_budget(100_000);
    for (kernel, argument) in [("endless", &flag as &dyn Argument), ("trap_in", &-1)] {
        assert_eq!(
            device.try_run(kernel, launch, &[argument]).unwrap_err().kind(),
            FaultKind::BudgetExhausted
        );
    }
}

#[test]
fn the_stall_budget_stops_an_endless_block_but_not_a_long_grid() {
    let mut device = Device::new(PTX);
    let (flag, launch) = (device.zeros::<i32>(1), line(5000, 64).stall_budget(2000));
    assert!(device.try_run("trap_in", launch, &[&-1]).unwrap().instructions > 10 * 2000);
    let fault = device.try_run("endless", launch, &[&flag]).unwrap_err();
    assert_eq!(fault.message(), "no block has finished in 2000 instructions");
}

#[test]
fn the_budget_is_what_the_statistics_count() {
    let mut device = Device::new(PTX);
    let mut run =
        |budget| device.try_run("trap_in", line(2, 40).instruction_budget(budget), &[&-1]);
    let needed = run(u64::MAX).unwrap().instructions;
    assert!(run(needed).is_ok() && run(needed - 1).is_err());
}

#[test]
fn endless_recursion_and_wild_calls_are_faults() {
    let mut device = Device::new(PTX);
    let depth = device.zeros::<i32>(1);
    fault(&mut device, ("bottomless", line(1, 1), &[&depth]), FaultKind::StackOverflow, "call");
    fault(&mut device, ("call_pointer", line(1, 1), &[&depth]), FaultKind::IllegalAddress, "call");
}

#[test]
fn recursion_with_many_registers_overflows_the_stack_early() {
    let uses: String = (0..1000).map(|n| format!("mov.u32 %r{n}, 0;")).collect();
    let text = format!(
        "{HEADER}.func f() {{ .reg .b32 %r<1000>; {uses} call f; }} .entry k() {{ call f; }}"
    );
    let fault = Device::new(&text).try_run("k", line(1, 1), &[]).unwrap_err();
    assert_eq!(fault.kind(), FaultKind::StackOverflow);
    assert!(
        fault.message().contains("registers on the stack exceed the limit of 262144"),
        "{fault}"
    );
}

#[test]
fn an_unsupported_kernel_keeps_its_signature_and_names_its_line() {
    let mut device = Device::new(PTX);
    for (name, params, instruction) in [("textured", 2, "tex.2d"), ("external", 1, "call")] {
        let error = device.module.kernel(name).unwrap().unsupported().unwrap().clone();
        assert_eq!(error.kind(), ParseErrorKind::Unsupported);
        let arguments = vec![&0u64 as &dyn Argument; params];
        let fault = fault(
            &mut device,
            (name, line(1, 32), &arguments),
            FaultKind::Unsupported,
            instruction,
        );
        assert_eq!((fault.line(), fault.message()), (error.line(), error.message()));
    }
    assert_eq!(
        device.module.kernels().iter().filter(|kernel| kernel.unsupported().is_some()).count(),
        2
    );
}

#[test]
fn invalid_launches_are_refused_with_their_numbers() {
    let device = Device::new(
        &(kernel_with("")
            + ".global .b8 v; .entry bounded() .maxntid 8, 2 {} .entry exact() .reqntid 4 {}"),
    );
    let valid = |launch: Launch<'static>| launch.params(&[0; 8]).variable_addresses(&[0]);
    for (kernel, launch, message) in [
        ("k", valid(line(0, 1)), "the grid is [0, 1, 1]"),
        ("k", valid(Launch::new([1; 3], [1, 1, 65])), "the block is [1, 1, 65]"),
        ("k", valid(Launch::new([1; 3], [33, 32, 1])), "1056 threads, but may have 1024"),
        ("bounded", valid(line(1, 17)), "17 threads, but may have 16"),
        ("exact", valid(line(1, 3)), "must be [4, 1, 1]"),
        ("k", valid(line(1, 1)).dynamic_shared_bytes(usize::MAX), "limit of 262144"),
        ("k", valid(line(1, 1)).params(&[0; 7]), "7 bytes, but the kernel takes 8"),
        ("k", valid(line(1, 1)).variable_addresses(&[]), "0 variable addresses"),
    ] {
        let fault =
            device.module.kernel(kernel).unwrap().run(&launch, &mut FlatMemory::new()).unwrap_err();
        assert_eq!((fault.kind(), fault.thread()), (FaultKind::InvalidLaunch, None));
        assert!(fault.message().contains(message), "{fault}");
    }
}
