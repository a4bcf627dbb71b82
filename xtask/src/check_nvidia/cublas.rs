//! Compares our declarations of cuBLAS with its header.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;

use super::declarations::Declarations;
use super::expect_planted;
use super::header::{self, Header};
use super::install::Software;
use crate::shell;

const BACKEND: &str = "crates/se-platform/src/blas/functions.rs";

/// The header needs only a few names of these, which the prelude declares.
const TOOLKIT_HEADERS: [&str; 4] = ["driver_types.h", "cuComplex.h", "cuda_fp16.h", "cuda_bf16.h"];

/// It is read as C, since for C++ it adds overloads among which `decltype` cannot choose.
const PRELUDE: &str = "#include <library_types.h>\n\
    typedef CUstream cudaStream_t;\n\
    struct cuComplex; struct cuDoubleComplex; struct __half; struct __nv_bfloat16;\n\
    #undef __cplusplus\n#define CUBLASAPI\n#include <cublas_api.h>\n";

/// A piece of our source, what to put in its place, and a part of the message that must follow.
const PLANTED: [(&str, &str, &str); 3] = [
    ("COMPUTE_64F: u32 = 70", "COMPUTE_64F: u32 = 71", "CUBLAS_COMPUTE_64F is 71"),
    (
        "Input, Pointer, u32, i32, i64,",
        "Input, Pointer, u32, i32, i32,",
        "signature of cublasGemmStridedBatchedEx",
    ),
    ("(Pointer, Pointer, usize)", "(Pointer, Pointer)", "signature of cublasSetWorkspace_v2"),
];

pub fn check(nvidia: &Software) -> Result<Vec<String>> {
    let stubs = tempfile::tempdir()?;
    TOOLKIT_HEADERS.iter().try_for_each(|name| fs::write(stubs.path().join(name), ""))?;
    let folders = [stubs.path(), &nvidia.cublas_include_folder, &nvidia.include_folder];
    let header = Header { prelude: PRELUDE, folders: &folders };
    let compare = |source: String| {
        let backend = Declarations::parse(&BTreeMap::from([(BACKEND.to_owned(), source)]))?;
        header::compare_all(&header, &backend, &Declarations::default())
    };
    let source = fs::read_to_string(shell::workspace_root().join(BACKEND))?;
    let altered = PLANTED.iter().fold(source.clone(), |text, (from, to, _)| text.replace(from, to));
    expect_planted(&compare(altered)?.0, &PLANTED.map(|(.., message)| message))?;
    let (found, summary) = compare(source)?;
    println!("cublas_api.h: {summary}, of which {} differ", found.len());
    Ok(found)
}
