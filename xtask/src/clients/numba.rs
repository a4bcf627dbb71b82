//! numba-cuda's kernel and driver tests.
//!
//! nvJitLink is left out, since it turns PTX into machine code before the driver sees it. Without
//! it, numba-cuda links through the driver's `cuLink` functions.

use std::time::Duration;

use anyhow::Result;

use super::Client;
use super::pytest::Pytest;
use super::session::Session;
use crate::install;

pub(super) const CLIENT: Client = Client {
    name: "numba-cuda",
    run,
    sample: &["cudadrv/test_cuda_memory.py", "cudadrv/test_linker.py", "cudapy/test_sync.py"],
    devices: 2,
    timeout: Duration::from_secs(600),
};

const PACKAGES: &[&str] = &[
    "cffi==2.1.1",
    "cuda-bindings==13.0.3",
    "cuda-core==1.0.1",
    "cuda-pathfinder==1.10.2",
    "filecheck==1.0.6",
    "iniconfig==2.3.1",
    "llvmlite==0.47.0",
    "ml_dtypes==0.7.0",
    "numba==0.65.1",
    "numba-cuda==0.30.4",
    "numpy==2.3.5",
    "nvidia-cuda-cccl==13.0.85",
    "nvidia-cuda-nvrtc==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-nvvm==13.0.88",
    "packaging==26.4",
    "pluggy==1.7.0",
    "psutil==7.2.2",
    "pycparser==3.12",
    "Pygments==2.21.1",
    "pytest==8.4.2",
];

fn run(session: &mut Session) -> Result<()> {
    let python = install::python(&session.home, PACKAGES)?;
    let suite = Pytest {
        python: python.interpreter,
        root: python.site_packages.join("numba_cuda/numba/cuda/tests"),
        paths: &["cudadrv", "cudapy"],
        arguments: &["-p", "numba_fixtures", "-o", "consider_namespace_packages=true"],
        environment: &[],
    };
    suite.run(session)
}
