//! Times kernels beside C and PoCL, after checking that all give the same output.
//!
//! It prints a line of JSON for each figure. An argument such as `^vm_saxpy/` selects a key.

mod peers;

use std::hint::black_box;
use std::num::NonZeroUsize;
use std::time::Duration;

use peers::{Loops, Pocl};
use ptx_vm::{FlatMemory, Launch, Module};
use rustix::time::{ClockId, clock_gettime};

const PTX: &str = include_str!("kernels_nvrtc.ptx");
const RUNS: usize = 9;

struct Case {
    key: &'static str,
    kernel: &'static str,
    c_loop: &'static str,
    n: u32,
    grid: [u32; 2],
    block: [u32; 2],
    /// Of the two inputs and the output.
    lengths: [u32; 3],
}

fn cases() -> [Case; 5] {
    let (n, grid, block) = (4 << 20, [16 << 10, 1], [256, 1]);
    let saxpy =
        Case { key: "saxpy", kernel: "saxpy", c_loop: "saxpy", n, grid, block, lengths: [n, 1, n] };
    let (n, grid, block) = (256, [16; 2], [16; 2]);
    let product =
        |key| Case { key, kernel: key, c_loop: "matmul", n, grid, block, lengths: [n * n; 3] };
    let (n, grid, block) = (2048, [256, 1], [256, 1]);
    let matvec = |kernel| Case {
        key: "matvec",
        kernel,
        c_loop: kernel,
        n,
        grid,
        block,
        lengths: [n * n, n, n],
    };
    [saxpy, product("matmul"), product("tiled"), matvec("matvec_f32"), matvec("matvec_bf16")]
}

impl Case {
    /// Small whole numbers, whose sums are exact in any order.
    fn buffers(&self) -> [Vec<u8>; 3] {
        let mut random = fastrand::Rng::with_seed(1);
        [0, 1, 2].map(|nth| {
            let skip = if nth == 0 && self.kernel.ends_with("bf16") { 2 } else { 0 };
            let numbers = (0..self.lengths[nth]).map(|_| f32::from(random.i8(-8..8)));
            numbers.flat_map(|number| number.to_le_bytes().into_iter().skip(skip)).collect()
        })
    }
}

/// Prints the median time of `work`.
fn measure(id: &str, clock: ClockId, mut work: impl FnMut()) {
    let now = || Duration::try_from(clock_gettime(clock)).unwrap();
    let mut times = [(); RUNS].map(|()| {
        let start = now();
        work();
        now() - start
    });
    times.sort();
    println!(r#"{{"id": "{id}", "nanoseconds": {}}}"#, times[RUNS / 2].as_nanos());
}

fn time_kernel(case: &Case, wanted: impl Fn(&str) -> bool, loops: &Loops, pocl: Option<&Pocl>) {
    let keys =
        [format!("vm_{}", case.key), format!("vm_checked_{}", case.key), "vm_two_cores".into()];
    let [plain, checked, two_cores] = keys.map(|key| wanted(&key).then_some(key));
    if plain.is_none() && checked.is_none() && two_cores.is_none() {
        return;
    }
    let (module, mut memory, mut buffers) =
        (Module::parse(PTX).unwrap(), FlatMemory::new(), case.buffers());
    let kernel = module.kernel(case.kernel).unwrap();
    let addresses = buffers.clone().map(|buffer| memory.allocate(buffer));
    let params =
        [case.n.into()].into_iter().chain(addresses).flat_map(u64::to_le_bytes).collect::<Vec<_>>();
    let launch = Launch::new([case.grid[0], case.grid[1], 1], [case.block[0], case.block[1], 1])
        .params(&params);

    pocl.inspect(|pocl| pocl.bind(case, &buffers));
    loops.run(case, &mut buffers);
    kernel.run(&launch, &mut memory).unwrap();
    assert!(memory.bytes(addresses[2]) == Some(&buffers[2]), "{} differs from C", case.kernel);

    let (cpu, input) = (ClockId::ProcessCPUTime, case.kernel);
    for key in plain.iter().chain(&checked) {
        if let Some(pocl) = pocl.filter(|_| Some(key) == plain.as_ref()) {
            pocl.run(case);
            assert!(pocl.output(buffers[2].len()) == buffers[2], "PoCL's {input} differs from C");
            measure(&format!("{key}/PoCL/{input}"), cpu, || pocl.run(case));
        }
        measure(&format!("{key}/baseline/{input}"), cpu, || loops.run(case, &mut buffers));
    }
    if let Some(key) = plain {
        measure(&format!("{key}/ours/{input}"), cpu, || {
            assert!(kernel.run(&launch, &mut memory).is_ok())
        });
    }
    if let Some(key) = checked {
        measure(&format!("{key}/ours/{input}"), cpu, || {
            let report = kernel.check(&launch, &mut memory);
            assert!(report.outcome.is_ok() && report.hazards.is_empty());
        });
    }
    if let Some(key) = two_cores {
        for (side, threads) in [("baseline", 1), ("ours", 2)] {
            let launch = launch.host_threads(NonZeroUsize::new(threads).unwrap());
            let run = || assert!(kernel.run(&launch, &mut memory).is_ok());
            measure(&format!("{key}/{side}/{input}"), ClockId::Monotonic, run);
        }
    }
}

/// A module of 1,000 kernels, up to the end of its first launch, beside parsing alone.
fn time_loading() {
    let (header, kernels) = PTX.split_at(PTX.find(".visible").unwrap());
    let renamed = |copy| {
        cases().iter().fold(kernels.to_owned(), |text, it| {
            text.replace(it.kernel, &format!("{}{copy}", it.kernel))
        })
    };
    let text = header.to_owned() + &(0..200).map(renamed).collect::<String>();
    let parse = || Module::parse(black_box(&text)).unwrap();
    assert_eq!(parse().kernels().len(), 1000);
    measure("vm_load/baseline", ClockId::ProcessCPUTime, || drop(parse()));
    measure("vm_load/ours", ClockId::ProcessCPUTime, || {
        let launch = Launch::new([1; 3], [16, 16, 1]).params(&[0; 32]);
        parse().kernel("matmul199").unwrap().run(&launch, &mut FlatMemory::new()).unwrap();
    });
}

fn main() {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let wanted = |key: &str| filter.as_ref().is_none_or(|it| it.trim_matches(['^', '/']) == key);
    let (loops, pocl) = (Loops::new(), Pocl::find());
    for case in cases() {
        time_kernel(&case, wanted, &loops, pocl.as_ref());
    }
    if wanted("vm_load") {
        time_loading();
    }
}
