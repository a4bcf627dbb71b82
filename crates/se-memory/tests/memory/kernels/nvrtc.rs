//! Compiling with NVIDIA's own NVRTC. `cargo xtask test-nvrtc` installs it and runs these.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use se_memory::{Code, CudaSource, Nvrtc, Platform, Result, bf16, f16};
use tempfile::tempdir;
use test_support::{Rig, Setup};

use super::assert_error;
use crate::support::device;

const DOT: &str = r#"
#include <cub/block/block_reduce.cuh>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <typename T>
__global__ void dot(const T* x, const float* y, T* sum) {
    using Reduce = cub::BlockReduce<float, THREADS>;
    __shared__ typename Reduce::TempStorage storage;
    float total = Reduce(storage).Sum(float(x[threadIdx.x]) * y[threadIdx.x]);
    if (threadIdx.x == 0) *sum = T(total);
}
"#;

const THREADS: u16 = 96;

se_memory::kernel! {
    struct Dot<T>(x: &[T; THREADS], y: &[f32; THREADS], sum: &out [T; 1]) {
        grid: [1],
        block: [THREADS],
    }

    struct Store(to: &out [u32; 1]) { grid: [1], block: [1] }
}

fn nvrtc(cache: Option<&Path>) -> Result<Nvrtc> {
    Ok(Nvrtc::find()?.with_cache(cache))
}

fn reduces_halves_with_cub(rig: &Rig) -> Result<()> {
    let (cache, stream) = (tempdir()?, device(rig).create_stream()?);
    let source = CudaSource::new("dot.cu", DOT).define("THREADS", THREADS);
    let source = source.instantiate("dot<__half>").instantiate("dot<__nv_bfloat16>");
    let compile = || nvrtc(Some(cache.path()))?.compile(rig.executor(0), &source);
    let [fresh, compiled] = [compile()?, compile()?];
    assert!(!fresh.is_cached() && compiled.is_cached() && fresh.ptx() == compiled.ptx());

    let module = compiled.load()?;
    let for_f16 = unsafe { Dot::load(&module, compiled.symbol("dot<__half>")?) }?;
    let for_bf16 = unsafe { Dot::load(&module, compiled.symbol("dot<__nv_bfloat16>")?) }?;
    assert_error(compiled.symbol("dot<int>"), Code::NotFound, &["dot<int>", "dot<__half>"]);

    let x = Vec::from_iter((0..THREADS).map(f32::from));
    let y = stream.upload(&[0.25; THREADS as usize])?;
    let (mut half, mut brain) = (stream.allocate(1)?, stream.allocate(1)?);
    let halves = stream.upload(&Vec::from_iter(x.iter().copied().map(f16::from_f32)))?;
    let brains = stream.upload(&Vec::from_iter(x.iter().copied().map(bf16::from_f32)))?;
    for_f16.launch(&stream, &halves, &y, &mut half)?;
    for_bf16.launch(&stream, &brains, &y, &mut brain)?;
    assert_eq!(stream.download(&half)?, [f16::from_f32(1140.0)]);
    assert_eq!(stream.download(&brain)?, [bf16::from_f32(1140.0)]);
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn cub_and_half_floats_run_on_the_host() {
    test_support::run_on_host(Setup::new(), reduces_halves_with_cub);
}

#[test]
#[ignore = "needs NVRTC"]
#[cfg(feature = "cuda")]
fn cub_and_half_floats_run_on_cuda() {
    test_support::run_on_cuda(Setup::new().seeds(1), reduces_halves_with_cub);
}

#[test]
#[ignore = "needs NVRTC"]
fn the_log_has_files_and_lines() -> Result<()> {
    let (nvrtc, host) = (nvrtc(None)?, Platform::host().executor(0)?);
    let refused = |source, mentions: &[_]| {
        assert_error(nvrtc.compile(&host, &source), Code::InvalidArgument, mentions);
    };
    let including = || CudaSource::new("k.cu", "#include \"own.h\"");
    refused(CudaSource::new("k.cu", "\nint f() { return nope; }"), &["k.cu(2)", "nope"]);
    refused(including().header("own.h", "\n\nnope x;"), &["own.h(3)"]);
    refused(including(), &["k.cu(1)", "own.h", "pip install"]);
    refused(including().option("--frobnicate"), &["--frobnicate"]);
    refused(including().option("-I/tmp"), &["include_folder"]);
    refused(CudaSource::new("k.cu", "ab\0"), &["NUL at byte 2"]);

    let careless = CudaSource::new("k.cu", "__global__ void k() { int unused; }");
    assert!(nvrtc.compile(&host, &careless)?.log().contains("k.cu(1): warning"));
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn whatever_changes_the_result_misses_the_cache() -> Result<()> {
    let (folder, cache) = (tempdir()?, tempdir()?);
    let nvrtc = nvrtc(Some(cache.path()))?;
    let stream = se_memory::Device::new(Platform::host().executor(0)?).create_stream()?;
    let write = |name, text: &str| fs::write(folder.path().join(name), format!("{text}\r\n"));
    let run = |edit: &dyn Fn(CudaSource) -> CudaSource| -> Result<_> {
        let source = edit(CudaSource::read(folder.path().join("k.cu"))?);
        let compiled = nvrtc.compile(stream.device().executor(), &source)?;
        let mut stored = stream.allocate(1)?;
        unsafe { Store::load(&compiled.load()?, "k") }?.launch(&stream, &mut stored)?;
        Ok((stream.download(&stored)?[0], compiled.is_cached()))
    };
    write(
        "k.cu",
        "\u{feff}#include \"a.h\"\r\nextern \"C\" __global__ void k(unsigned* to) { *to = A + B; }",
    )?;
    write("a.h", "#include \"b.h\"")?;
    write("b.h", "#define B 10")?;
    assert_eq!(run(&|it| it.define("A", 1))?, (11, false));
    assert_eq!(run(&|it| it.define("A", 1))?, (11, true));
    assert_eq!(run(&|it| it.define("A", 2))?, (12, false));
    write("b.h", "#define B 20")?;
    assert_eq!(run(&|it| it.define("A", 2))?, (22, false));
    assert_eq!(run(&|it| it.define("A", 2).header("a.h", "#define B 30"))?, (32, false));
    assert_eq!(run(&|it| it.define("A", "__CUDA_ARCH__"))?, (820, false));
    assert_eq!(
        run(&|it| it.define("A", "__CUDA_ARCH__").option("-arch=compute_75"))?,
        (770, false)
    );
    write("b.h", "\u{feff}#define B 20")?;
    assert_error(run(&|it| it), Code::InvalidArgument, &["b.h(1)", "byte order mark"]);
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn processes_share_a_cache_and_mend_it() -> Result<()> {
    const IS_CHILD: &str = "SE_TEST_NVRTC_CHILD";
    let (host, source) = (Platform::host().executor(0)?, "extern \"C\" __global__ void k() {}");
    let compile = |nvrtc: Nvrtc| nvrtc.compile(&host, &CudaSource::new("k.cu", source));
    if env::var_os(IS_CHILD).is_some() {
        return compile(Nvrtc::find()?)?.load()?.kernel("k").map(drop);
    }
    let cache = tempdir()?;
    let mut child = Command::new(env::current_exe()?);
    child.args(["--ignored", "processes_share_a_cache"]).stdout(Stdio::null());
    child.env(IS_CHILD, "1").env("SE_KERNEL_CACHE", cache.path());
    for mut child in [child.spawn()?, child.spawn()?, child.spawn()?] {
        assert!(child.wait()?.success());
    }
    let is_cached = || compile(nvrtc(Some(cache.path()))?).map(|it| it.is_cached());
    assert!(is_cached()?);

    let files = fs::read_dir(cache.path())?.collect::<Result<Vec<_>, _>>()?;
    assert_eq!(files.len(), 1);
    fs::File::options().write(true).open(files[0].path())?.set_len(150)?;
    assert_eq!([is_cached()?, is_cached()?], [false, true]);
    // A cache that cannot be made.
    compile(nvrtc(Some(&files[0].path()))?).map(drop)
}
