//! Where pip, conda, the toolkit and Debian put NVRTC and its headers.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Code, Error, Result};

const VARIABLE: &str = "SE_NVRTC";

pub(super) const HOW_TO_INSTALL: &str = "Install NVRTC and the headers with `pip install \
    nvidia-cuda-nvrtc nvidia-cuda-runtime nvidia-cuda-crt nvidia-cuda-cccl`, with `conda install -c \
    conda-forge cuda-nvrtc cuda-cudart-dev cuda-crt cuda-cccl`, or with the CUDA toolkit. If they \
    are somewhere unusual, set SE_NVRTC to that folder.";

/// Where the library is, from the folder that something was installed to.
const LIBRARY_FOLDERS: [&str; 7] = [
    "lib/python*/site-packages/nvidia/*/lib",
    "nvidia/*/lib",
    "targets/*/lib",
    "lib64",
    "lib",
    "lib/*-linux-gnu",
    "",
];

/// Where headers are: how many folders above the library's, and from there.
const HEADER_FOLDERS: [(usize, &str); 8] = [
    (1, "targets/*/include"),
    (1, "targets/*/include/cccl"),
    (1, "include"),
    (1, "include/cccl"),
    // pip's packages for CUDA 12 have a folder each.
    (2, "cuda_runtime/include"),
    (2, "cuda_nvcc/include"),
    (2, "cuda_cccl/include"),
    // Debian.
    (2, "include"),
];

/// A folder of the toolkit's headers has one of these.
const LANDMARKS: [&str; 3] = ["cuda_fp16.h", "crt/host_defines.h", "cub/version.cuh"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Installation {
    pub(super) library: PathBuf,
    pub(super) headers: Vec<PathBuf>,
}

/// What matches `pattern` under `folder`, in order of name.
pub(super) fn matches(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten().collect()
}

/// The first installation that `open` accepts.
pub(super) fn find<T>(open: impl Fn(&Path) -> Result<T>) -> Result<(Installation, T)> {
    match env::var_os(VARIABLE).filter(|place| !place.is_empty()) {
        Some(place) => first_of([place.into()], open).map_err(|error| error.context(VARIABLE)),
        // Python takes a while to start, so it is asked last.
        None => first_of(usual_places().chain(std::iter::once_with(python_path).flatten()), open),
    }
}

fn first_of<T>(
    places: impl IntoIterator<Item = PathBuf>,
    open: impl Fn(&Path) -> Result<T>,
) -> Result<(Installation, T)> {
    let (mut searched, mut refusals) = (Vec::new(), String::new());
    for place in places {
        for installation in installations_in(&place) {
            match open(&installation.library) {
                Ok(opened) => return Ok((installation, opened)),
                Err(error) => {
                    refusals += &format!(" {:?} is of no use: {error}.", installation.library)
                }
            }
        }
        searched.push(place);
    }
    let message = format_args!("there is no NVRTC in {searched:?}.{refusals} {HOW_TO_INSTALL}");
    Err(Error::new(Code::Unavailable, message))
}

fn usual_places() -> impl Iterator<Item = PathBuf> {
    let folders =
        |variable| Vec::from_iter(env::split_paths(&env::var_os(variable).unwrap_or_default()));
    let named = ["CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "LD_LIBRARY_PATH"];
    let nvcc = folders("PATH").into_iter().filter(|folder| folder.is_absolute());
    let nvcc = nvcc.filter_map(|folder| folder.join("nvcc").canonicalize().ok());
    named
        .into_iter()
        .flat_map(folders)
        .chain(nvcc.filter_map(|nvcc| Some(nvcc.ancestors().nth(2)?.into())))
        .chain(["/usr/local/cuda", "/opt/cuda", "/usr"].map(PathBuf::from))
        // An empty entry would load code from the working folder.
        .filter(|place| !place.as_os_str().is_empty())
}

fn python_path() -> Vec<PathBuf> {
    let mut python = Command::new("python3");
    python.args(["-c", "import sys; print(*sys.path, sep='\\n')"]).stdin(Stdio::null());
    let printed = python.output().map(|output| output.stdout).unwrap_or_default();
    let folders =
        printed.split(|&byte| byte == b'\n').map(|line| Path::new(OsStr::from_bytes(line)));
    folders.filter(|folder| folder.is_absolute()).map(PathBuf::from).collect()
}

/// The newest comes first.
fn installations_in(place: &Path) -> Vec<Installation> {
    let mut libraries = match place.is_file() {
        true => vec![place.to_owned()],
        false => LIBRARY_FOLDERS
            .iter()
            .flat_map(|folder| matches(place, &format!("{folder}/libnvrtc.so.[0-9][0-9]")))
            .collect(),
    };
    libraries.sort_by(|a, b| b.file_name().cmp(&a.file_name()));
    // A toolkit has several links to the one file.
    let mut libraries: Vec<_> = libraries.iter().flat_map(|it| it.canonicalize()).collect();
    libraries.dedup();
    libraries
        .into_iter()
        .map(|library| Installation { headers: headers(&library), library })
        .collect()
}

fn headers(library: &Path) -> Vec<PathBuf> {
    HEADER_FOLDERS
        .iter()
        .filter_map(|&(up, pattern)| Some(matches(library.ancestors().nth(up + 1)?, pattern)))
        .flatten()
        .filter(|folder| LANDMARKS.iter().any(|landmark| folder.join(landmark).exists()))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Installs `files`, of which the first is the library, and expects the others' folders.
    #[track_caller]
    fn assert_found(prefix: &str, files: &[&str]) {
        let root = tempfile::Builder::new().prefix("odd [name]*").tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        let files: Vec<_> = files.iter().map(|file| root.join(prefix).join(file)).collect();
        for file in &files {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        let folder = |file: &PathBuf| {
            file.ancestors()
                .find(|it| it.ends_with("include") || it.ends_with("cccl"))
                .unwrap()
                .into()
        };
        let expected = Installation {
            library: files[0].clone(),
            headers: files[1..].iter().map(folder).collect(),
        };
        assert_eq!(installations_in(&files[0]), std::slice::from_ref(&expected));
        assert_eq!(installations_in(&root), [expected]);
    }

    #[test]
    fn each_layout_is_found() {
        let cuda_13 = ["lib/libnvrtc.so.13", "include/cuda_fp16.h", "include/cccl/cub/version.cuh"];
        for prefix in
            ["nvidia/cu13", "lib/python3.12/site-packages/nvidia/cu13", "targets/x86_64-linux"]
        {
            assert_found(prefix, &cuda_13);
        }
        let pip_12 = [
            "cuda_nvrtc/lib/libnvrtc.so.12",
            "cuda_runtime/include/cuda_fp16.h",
            "cuda_nvcc/include/crt/host_defines.h",
            "cuda_cccl/include/cub/version.cuh",
        ];
        assert_found("nvidia", &pip_12);
        assert_found("", &["lib64/libnvrtc.so.12", "include/cuda_fp16.h"]);
        assert_found("", &["lib/libnvrtc.so.12", "targets/x86_64-linux/include/cuda_fp16.h"]);
        assert_found("", &["lib/x86_64-linux-gnu/libnvrtc.so.12", "include/cuda_fp16.h"]);
    }

    #[test]
    fn without_a_usable_library_the_error_says_how_to_install_one() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("libnvrtc.so.13"), "a download that broke off").unwrap();
        let found = first_of([root.path().into()], crate::nvrtc::Library::open);
        let error = found.map(drop).unwrap_err();
        assert_eq!(error.code(), Code::Unavailable);
        for text in ["libnvrtc.so.13\" is of no use", "pip install nvidia-cuda-nvrtc", VARIABLE] {
            assert!(error.to_string().contains(text), "{error}");
        }
    }
}
