//! PTX text: both of its readers, and running whatever parses.

use ptx_vm::{FlatMemory, Kernel, Launch, Module};
use se_memory::Platform;

use crate::image;

/// Larger variables are legal, but filling them would be all that the fuzzer does.
const VARIABLE_BYTES: usize = 1 << 20;

pub fn run(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let lines = 1..=text.lines().count() as u32 + 1;
    let module = match Module::parse(&text) {
        Ok(module) => module,
        Err(error) => {
            load_in_the_backend(&text, &[]);
            return assert!(lines.contains(&error.line()), "{error}");
        }
    };
    if module.variables().iter().map(|variable| variable.size()).sum::<usize>() > VARIABLE_BYTES {
        return;
    }
    load_in_the_backend(&text, module.kernels());
    let mut memory = FlatMemory::new();
    let variables = memory.load(&module);
    let buffer = memory.allocate([3, 1, 0, 0x80, 0xff, 0x7f, 0, 0].repeat(1024));
    for kernel in module.kernels() {
        let params = arguments(kernel, buffer);
        let launch = Launch::new([2, 1, 1], kernel.required_block().unwrap_or([40, 1, 1]))
            .dynamic_shared_bytes(256)
            .params(&params)
            .variable_addresses(&variables)
            .instruction_budget(1000);
        if let Err(fault) = kernel.run(&launch, &mut memory) {
            assert!(lines.contains(&fault.line()), "{fault}");
        }
    }
}

/// The backend reads signatures from the text itself, and must find those of `kernels`.
fn load_in_the_backend(text: &str, kernels: &[Kernel]) {
    let ordinal = image::leased_ordinal();
    let executor = Platform::cuda().unwrap().executor(ordinal).unwrap();
    let Ok(module) = executor.load_ptx(text) else { return };
    for kernel in kernels {
        let sizes: Vec<_> = kernel.params().iter().map(|param| param.size()).collect();
        module.kernel_with_signature(kernel.name(), &sizes).unwrap();
    }
}

/// Every pointer is `buffer`, and every other number is 3.
fn arguments(kernel: &Kernel, buffer: u64) -> Vec<u8> {
    let mut packed = vec![0; kernel.param_bytes()];
    for param in kernel.params() {
        let value = if param.size() == 8 { buffer } else { 3 }.to_le_bytes();
        let len = param.size().min(8);
        packed[param.offset()..][..len].copy_from_slice(&value[..len]);
    }
    packed
}
