//! Modules, kernels and launches.

use std::ffi::CString;

use anyhow::Result;

use super::{Question, question};
use crate::driver::{OUT, address_of, cu};
use crate::gpu::{self, Gate, Gpu, KERNELS, load};
use crate::report::answer;

pub const QUESTIONS: &[Question] = &[
    question("loading modules", loading),
    question("the contents of a module", contents),
    question("the shape of a launch", shapes),
    question("the arguments of a launch", arguments),
    question("shared memory", shared_memory),
    question("printf", printf),
    question("an unloaded kernel", unloaded).unspecified(),
];

fn loading() -> Result<()> {
    const ERROR_LOG: u32 = 5;
    gpu::bind(0)?;
    let invalid = KERNELS.replace("trap;", "no_such_instruction;");
    answer("an unknown instruction", load(&invalid).code);
    answer(
        "a version from the future",
        load(&KERNELS.replace(".version 7.0", ".version 99.0")).code,
    );
    let newest = KERNELS.replace(".version 7.0", ".version 8.8").replace("sm_75", "sm_121");
    answer("a later target (unspecified)", load(&newest).code);
    answer("text that is no PTX (unspecified)", load("hello").code);
    answer("too much static shared memory", load(&KERNELS.replace("[1024]", "[49153]")).code);
    for bytes in [4352, 4353] {
        let kernel = format!(".visible .entry large(.param .b8 bytes[{bytes}]) {{ ret; }}");
        answer(
            &format!("{bytes} bytes of parameters in PTX 7.0"),
            load(&(KERNELS.to_owned() + &kernel)).code,
        );
    }
    let text = CString::new(KERNELS)?;
    ask!("PTX as a fat binary (unspecified)", cuModuleLoadFatBinary(OUT, text.as_c_str()));
    ask!("a null image", cuModuleLoadData(OUT, 0));
    let folder = tempfile::tempdir()?;
    let absent = CString::new(folder.path().join("absent.ptx").as_os_str().as_encoded_bytes())?;
    ask!("a file that is not there", cuModuleLoad(OUT, absent.as_c_str()));

    let (mut log, invalid) = ([0u8; 1024], CString::new(invalid)?);
    let mut values = [log.as_mut_ptr().expose_provenance(), log.len()];
    cu!(cuModuleLoadDataEx(OUT, invalid.as_c_str(), 2, &[ERROR_LOG, ERROR_LOG + 1], &mut values));
    answer("a refusal fills the log", (log[0] != 0, (1..log.len()).contains(&values[1])));
    answer("the context is still usable", load(KERNELS).code);
    answer("the loading mode (unspecified)", cu!(cuModuleGetLoadingMode(OUT)).ok()?);
    Ok(())
}

fn contents() -> Result<()> {
    let gpu = Gpu::open()?;
    ask!("an unknown kernel", cuModuleGetFunction(OUT, gpu.module, c"absent"));
    ask!("an unknown variable", cuModuleGetGlobal_v2(OUT, OUT, gpu.module, c"absent"));
    answer("a kernel has one handle", gpu.kernel(c"add")? == gpu.add);
    let [address, bytes] = cu!(cuModuleGetGlobal_v2(OUT, OUT, gpu.module, c"seven")).results;
    answer("a variable's size and value", (bytes, gpu::read(address)?));
    ask!("a variable with no results", cuModuleGetGlobal_v2(0, 0, gpu.module, c"seven"));
    ask!("freeing a variable", cuMemFree_v2(address));
    let parameter = |index: usize| cu!(cuFuncGetParamInfo(gpu.add, index, OUT, OUT));
    answer("offset and size of each parameter", [parameter(0).results, parameter(1).results]);
    answer("a parameter too many", parameter(2).code);
    let attribute =
        |name, attribute: u32| cu!(cuFuncGetAttribute(OUT, attribute, gpu.kernel(name)?)).ok();
    answer("most threads", [attribute(c"add", 0)?, attribute(c"at_most_64_threads", 0)?]);
    answer(
        "static and most dynamic shared bytes",
        [attribute(c"store_shared", 1)?, attribute(c"store_shared", 8)?],
    );
    ask!("an unknown attribute", cuFuncGetAttribute(OUT, 999, gpu.add));
    ask!("a cache preference", cuFuncSetCacheConfig(gpu.add, 1));
    let blocks =
        |threads: u32| cu!(cuOccupancyMaxActiveBlocksPerMultiprocessor(OUT, gpu.add, threads, 0));
    answer("resident blocks of 256 threads (unspecified)", blocks(256).ok()?);
    answer("resident blocks of no threads", blocks(0).code);
    let best = cu!(cuOccupancyMaxPotentialBlockSize(OUT, OUT, gpu.add, 0, 0, 0)).results[1];
    answer("the best block size (unspecified)", best);
    Ok(())
}

fn shapes() -> Result<()> {
    let gpu = Gpu::open()?;
    let arguments = [address_of(&gpu.memory), address_of(&1u32)];
    let launch = |kernel: u64, [x, y, z]: [u32; 3], [width, height, depth]: [u32; 3]| {
        cu!(cuLaunchKernel(kernel, x, y, z, width, height, depth, 0, gpu.stream, &arguments, 0))
            .code
    };
    for grid in [[0, 1, 1], [1 << 31, 1, 1], [1, 65_536, 1], [1, 1, 65_536], [2, 3, 4]] {
        answer(&format!("a grid of {grid:?}"), launch(gpu.add, grid, [1; 3]));
    }
    for block in [[0, 1, 1], [1024, 1, 1], [1025, 1, 1], [1, 1, 64], [1, 1, 65], [32, 33, 1]] {
        answer(&format!("a block of {block:?}"), launch(gpu.add, [1; 3], block));
    }
    answer("the threads that ran", gpu.sum()?);
    let (bounded, exact) = (gpu.kernel(c"at_most_64_threads")?, gpu.kernel(c"exactly_32_threads")?);
    answer(
        "at and over .maxntid",
        [64, 65].map(|threads| launch(bounded, [1; 3], [threads, 1, 1])),
    );
    answer("under and at .reqntid", [16, 32].map(|threads| launch(exact, [1; 3], [threads, 1, 1])));
    answer("a null kernel", launch(0, [1; 3], [1; 3]));
    ask!("the context is still usable", cuCtxSynchronize());
    Ok(())
}

fn arguments() -> Result<()> {
    let gpu = Gpu::open()?;
    let launch = |pointers: u64, extra: u64| {
        cu!(cuLaunchKernel(gpu.add, 1, 1, 1, 1, 1, 1, 0, gpu.stream, pointers, extra)).code
    };
    let value = std::sync::atomic::AtomicU32::new(1);
    let pointers = [address_of(&gpu.memory), address_of(&value)];
    let gate = Gate::close(gpu.stream)?;
    launch(address_of(&pointers), 0);
    value.store(100, std::sync::atomic::Ordering::SeqCst);
    gate.open();
    answer("1 if they are copied at the call", gpu.sum()?);

    let (packed, whole, short) = ([gpu.memory, 2], 12u64, 8u64);
    let extra = |size: &u64| [1, address_of(&packed), 2, address_of(size), 0];
    answer("packed in a buffer", (launch(0, address_of(&extra(&whole))), gpu.sum()?));
    answer("in both forms", launch(address_of(&pointers), address_of(&extra(&whole))));
    answer("in neither form", launch(0, 0));
    // A `CUlaunchConfig` of one thread.
    let config = [1 << 32 | 1, 1 << 32 | 1, 1 << 32 | 1, 0, gpu.stream, 0, 0];
    ask!("through cuLaunchKernelEx", cuLaunchKernelEx(&config, gpu.add, &pointers, 0));
    answer("the sum afterwards", gpu.sum()?);
    answer("a buffer that is too short (unspecified)", launch(0, address_of(&extra(&short))));
    Ok(())
}

fn shared_memory() -> Result<()> {
    const MOST_DYNAMIC_BYTES: u32 = 8;
    const DEFAULT: u64 = 48 << 10;
    let gpu = Gpu::open()?;
    let arguments = [address_of(&gpu.memory), address_of(&0u32)];
    let launch = |bytes: u64| {
        cu!(cuLaunchKernel(gpu.add, 1, 1, 1, 1, 1, 1, bytes, gpu.stream, &arguments, 0)).code
    };
    answer("at and over the default limit", [DEFAULT, DEFAULT + 1].map(launch));
    let most = gpu::attribute(97)?;
    answer("the limit with an opt-in (unspecified)", most);
    ask!("opting in to more", cuFuncSetAttribute(gpu.add, MOST_DYNAMIC_BYTES, most + 1));
    ask!("opting in", cuFuncSetAttribute(gpu.add, MOST_DYNAMIC_BYTES, most));
    answer("at and over that limit", [most, most + 1].map(launch));
    ask!("a carve-out over 100%", cuFuncSetAttribute(gpu.add, 9, 101));
    Ok(())
}

/// The kernel prints the answer itself.
fn printf() -> Result<()> {
    let gpu = Gpu::open()?;
    let format = c"{\"output\": \"%d %u %#x %c|%5d|%-5d|%05d %lld %f %.2e %g %8.3f %s %%\"}\n";
    let pair = |low: i32, high: i32| u64::from(high as u32) << 32 | u64::from(low as u32);
    let mut values = vec![pair(-1, -1), pair(255, 65), pair(42, 42), pair(-42, 0), 1 << 40];
    values.extend([1.5, -12345.678, 1e-5, f64::INFINITY].map(f64::to_bits));
    let memory = gpu::allocate(512)?;
    values.extend([memory + 256 + 80, u64::from_le_bytes(*b"text\0\0\0\0")]);
    cu!(cuMemcpyHtoD_v2(memory, format, format.count_bytes() + 1)).ok()?;
    cu!(cuMemcpyHtoD_v2(memory + 256, &values[..], 8 * values.len())).ok()?;
    gpu::launch(gpu.kernel(c"prints")?, 0, memory, 256).ok()?;
    cu!(cuCtxSynchronize()).ok().map(drop)
}

fn unloaded() -> Result<()> {
    let gpu = Gpu::open()?;
    cu!(cuModuleUnload(gpu.module)).ok()?;
    ask!("cuFuncGetAttribute", cuFuncGetAttribute(OUT, 0, gpu.add));
    Ok(())
}
