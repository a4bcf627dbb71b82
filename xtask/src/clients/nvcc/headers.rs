//! C++ that compiles only if the simulator's runtime agrees with a release of NVIDIA's.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell;

const PRELUDE: &str = r#"
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#undef __CUDA_API_VERSION_INTERNAL
#include <cuda_runtime_api.h>
#include <cstddef>
#include <type_traits>
#include <utility>
template <class... A> auto sizes(cudaError_t (*)(A...)) -> std::index_sequence<sizeof(A)...>;
// For a pointer to data, the size of that counts too.
template <class T, class = void> constexpr size_t pointee = 0;
template <class T> constexpr size_t pointee<T*, std::enable_if_t<std::is_object_v<T>, decltype(void(sizeof(T)))>> = sizeof(T);
template <class R, class... A> auto shape(R (*)(A...)) -> std::index_sequence<sizeof(A)..., pointee<A>...>;
#define SAME(a, b) static_assert(std::is_same_v<decltype(shape(a)), decltype(shape(b))>, #a);
#define TAKES(a, ...) static_assert(std::is_same_v<decltype(sizes(a)), std::index_sequence<__VA_ARGS__>>, #a);
"#;

/// The functions that the headers do not declare under the name that is exported, and one that takes a
/// `void*` for the driver's `CUdeviceptr*`.
const UNCHECKED: [&str; 6] = [
    "cudaGraphMemFreeNodeGetParams",
    "__cudaLaunchKernel",
    "cudaGetDeviceProperties_12",
    "cudaStreamGetCaptureInfo_12",
    "cudaProfilerStart",
    "cudaProfilerStop",
];

/// Covers the exports, the errors, `cudaDeviceProp` and the size of every parameter.
pub fn assertions(release: u32, real_library: &Path) -> Result<String> {
    let simulator = shell::workspace_root().join("crates/cuda-sim");
    let read = |name: &str| fs::read_to_string(simulator.join("src/api/runtime").join(name));
    let rows = |text: &str| -> Vec<Vec<String>> {
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        lines.map(|line| line.split_whitespace().map(str::to_owned).collect()).collect()
    };

    let ours = rows(&fs::read_to_string(simulator.join("build/runtime.txt"))?);
    let ours = ours.iter().filter(|row| row.get(1).is_none_or(|only| *only == release.to_string()));
    let ours: BTreeSet<_> = ours.map(|row| row[0].as_str()).collect();
    let real = shell::output(Command::new("nm").args(["-D", "--defined-only"]).arg(real_library))?;
    let real = real.lines().filter_map(|line| line.split_once(" T ")?.1.split_once("@@"));
    let real: BTreeSet<_> = real.map(|(name, _)| name).collect();
    ensure!(
        !real.is_empty() && real.is_subset(&ours),
        "not exported: {:?}",
        real.difference(&ours)
    );

    let mut code = PRELUDE.to_owned();
    for row in rows(&read("errors.txt")?).iter().filter(|_| release == 13) {
        writeln!(code, "static_assert({} == {});", row[0], row[1])?;
    }
    for row in rows(&read("properties.txt")?) {
        let (field, offset, words) = (&row[0], &row[release as usize - 11], row.len() - 3);
        if offset != "-" {
            writeln!(code, "static_assert(offsetof(cudaDeviceProp, {field}) == {offset});")?;
            writeln!(code, "static_assert(sizeof(cudaDeviceProp::{field}) >= 4 * {words});")?;
        }
    }

    let sources = ["copy", "device", "forwarded", "graph", "launch", "memory"];
    let sources =
        sources.iter().map(|name| read(&format!("{name}.rs"))).collect::<Result<String, _>>()?;
    // The name in this release's header of one of our functions, if it serves this release.
    let declared = |form: &'_ str| {
        let name = form.trim_end_matches("_12");
        let is_replaced =
            [" ", "("].iter().any(|end| sources.contains(&format!(" {name}_12{end}")));
        let serves = if release == 12 { form != name || !is_replaced } else { form == name };
        (serves && real.contains(name) && !UNCHECKED.contains(&form)).then(|| name.to_owned())
    };
    let mut checked = 0;
    for line in sources.lines().map(str::trim) {
        let Some(("Nothing" | "Driver" | "Context", rest)) = line.split_once(' ') else { continue };
        if let Some((form, parameters)) = rest.strip_prefix("fn ").and_then(|it| it.split_once('('))
        {
            let Some(name) = declared(form) else { continue };
            let parameters =
                parameters.split_once(") {").context("a signature is on several lines")?.0;
            let sizes: Vec<_> =
                parameters.split(", ").filter(|it| !it.is_empty()).map(size).collect();
            writeln!(code, "TAKES({name}, {})", sizes.join(", "))?;
        } else if let Some((form, target)) = rest.trim_end_matches(';').split_once(" = ") {
            let Some(name) = declared(form) else { continue };
            writeln!(code, "SAME({name}, {target})")?;
        }
        checked += 1;
    }
    ensure!(checked > 150, "only {checked} functions were found");
    Ok(code)
}

fn size(parameter: &str) -> &'static str {
    match parameter.rsplit(' ').next() {
        Some("u32" | "i32") => "4",
        Some("Dim3") => "12",
        Some("Extent") => "24",
        Some("PitchedPointer") => "32",
        _ => "8",
    }
}
