//! What the program that supplies the memory sees.

use ptx_vm::Kernel;

use crate::harness::{Device, kernel_with, line, parse, ptx};

/// What is touched, from the buffer's start, when each thread runs `access` with `a` at its index
/// times `stride`.
fn footprint(threads: u32, stride: u32, access: &str) -> String {
    let mut device = Device::new(&kernel_with(&format!(
        ".reg .b64 a; .reg .b32 r, s; .reg .pred gap; mov.u32 r, %tid.x; ld.param.u64 a, [out];
         setp.eq.u32 gap, r, 3; mad.wide.u32 a, r, {stride}, a; {access};"
    )));
    let out = device.zeros::<u8>(8192);
    let it = device.check("k", line(1, threads), &[&out]).footprint;
    let kinds = ["read", "written", "polled", "updated", "input"];
    let lists = [it.read, it.written, it.read_atomically, it.written_atomically, it.inputs];
    let ranges = kinds.iter().zip(&lists).flat_map(|(kind, list)| {
        list.iter()
            .map(move |range| format!("{kind} {}..{}", range.start - out.0, range.end - out.0))
    });
    ranges.collect::<Vec<_>>().join(", ")
}

#[test]
fn adjacent_or_identical_bytes_make_one_range() {
    assert_eq!(footprint(40, 4, "ld.global.u32 r, [a]"), "read 0..160, input 0..160");
    assert_eq!(footprint(32, 0, "ld.u32 r, [a+8]"), "read 8..12, input 8..12");
    assert_eq!(footprint(1000, 8, "st.v2.u32 [a], {r, r}"), "written 0..8000");
    assert_eq!(footprint(32, 0, "atom.add.u32 s, [a], r"), "updated 0..4, input 0..4");
}

#[test]
fn untouched_bytes_are_never_included() {
    assert_eq!(footprint(2, 8, "st.u32 [a], r"), "written 0..4, written 8..12");
    assert_eq!(footprint(16, 1, "@!gap st.u8 [a], r"), "written 0..3, written 4..16");
}

#[test]
fn only_bytes_that_are_read_before_they_are_written_are_inputs() {
    assert_eq!(footprint(8, 4, "st.u32 [a], r; ld.u32 r, [a]"), "written 0..32");
    assert_eq!(footprint(8, 4, "ld.u32 r, [a]; st.u32 [a], r"), "written 0..32, input 0..32");
}

#[test]
fn volatile_and_ordered_accesses_count_as_atomic() {
    assert_eq!(footprint(1, 0, "ld.volatile.global.u32 r, [a]"), "polled 0..4, input 0..4");
    assert_eq!(footprint(1, 0, "st.release.gpu.u32 [a], r"), "updated 0..4");
}

#[test]
fn a_module_describes_its_kernels() {
    let module = parse(ptx!("parallel_nvrtc")).unwrap();
    assert_eq!((module.version(), module.target()), ((9, 0), 80));
    let matmul = module.kernel("matmul").unwrap();
    assert_eq!(matmul.static_shared_bytes(), 4 * (16 * 16 + 16 * 17));
    assert_eq!((matmul.max_threads_per_block(), matmul.param_bytes()), (Some(256), 36));
    assert_eq!(module.kernel("bitonic_sort").unwrap().static_shared_bytes(), 0);
    assert!(module.kernel("missing").is_none());
}

#[test]
fn a_kernel_outlives_its_module_on_another_thread() {
    fn shared<T: Send + Sync>(value: &T) -> &T {
        value
    }
    let mut device = Device::new(ptx!("faults"));
    let out = device.zeros::<i32>(4);
    let kernel: Kernel = shared(&device.module).kernel("fill").unwrap().clone();
    let Device { mut memory, variables, module } = device;
    drop(module);
    let params = out.0.to_le_bytes();
    let launch = line(1, 4).params(&params).variable_addresses(&variables);
    std::thread::scope(|scope| scope.spawn(|| kernel.run(&launch, &mut memory)).join().unwrap())
        .unwrap();
    assert_eq!(memory.bytes(out.0).unwrap(), [1, 0, 0, 0].repeat(4));
}
