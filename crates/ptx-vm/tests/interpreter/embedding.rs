//! What the program that supplies the memory sees.

use ptx_vm::{Access, GlobalMemory, IllegalAddress, Kernel};

use crate::harness::{Device, kernel_with, line, parse, ptx};

/// Accepts every access and notes it.
#[derive(Default)]
struct Recorder(Vec<String>);

impl GlobalMemory for Recorder {
    fn read(
        &mut self,
        address: u64,
        bytes: &mut [u8],
        access: Access,
    ) -> Result<(), IllegalAddress> {
        self.0.push(format!("{access:?} read {address}+{}", bytes.len()));
        Ok(())
    }

    fn write(&mut self, address: u64, bytes: &[u8], access: Access) -> Result<(), IllegalAddress> {
        self.0.push(format!("{access:?} write {address}+{}", bytes.len()));
        Ok(())
    }

    fn update(
        &mut self,
        address: u64,
        len: usize,
        _: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), IllegalAddress> {
        self.0.push(format!("update {address}+{len}"));
        Ok(())
    }
}

/// The calls made when each thread runs `access` with `a` at its index times `stride`.
fn calls(threads: u32, stride: u32, access: &str) -> Vec<String> {
    let body = format!(
        ".reg .b64 a; .reg .b32 r, s; .reg .pred gap; mov.u32 r, %tid.x;
         setp.eq.u32 gap, r, 3; mul.wide.u32 a, r, {stride}; {access};"
    );
    let (module, mut recorder) = (parse(&kernel_with(&body)).unwrap(), Recorder::default());
    module.kernels()[0].run(&line(1, threads).params(&[0; 8]), &mut recorder).unwrap();
    recorder.0
}

#[test]
fn a_warp_makes_one_call_for_adjacent_or_identical_bytes() {
    assert_eq!(calls(40, 4, "ld.global.u32 r, [a]"), ["Plain read 0+128", "Plain read 128+32"]);
    assert_eq!(calls(32, 0, "ld.u32 r, [a+8]"), ["Plain read 8+4"]);
    assert_eq!(calls(32, 8, "st.v2.u32 [a], {r, r}"), ["Plain write 0+256"]);
    assert_eq!(calls(32, 0, "atom.add.u32 s, [a], r"), ["update 0+4"]);
}

#[test]
fn untouched_bytes_are_never_included() {
    assert_eq!(calls(2, 8, "ld.u32 r, [a]"), ["Plain read 0+4", "Plain read 8+4"]);
    assert_eq!(calls(6, 1, "@!gap st.u8 [a], r"), ["Plain write 0+3", "Plain write 4+2"]);
}

#[test]
fn volatile_and_ordered_accesses_count_as_atomic() {
    assert_eq!(calls(1, 0, "ld.volatile.global.u32 r, [a]"), ["Atomic read 0+4"]);
    assert_eq!(calls(1, 0, "st.release.gpu.u32 [a], r"), ["Atomic write 0+4"]);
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
