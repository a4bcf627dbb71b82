//! Runs the Rust in the READMEs and under `docs/` as doctests.
//!
//! The pages lie outside every published package, so no published crate can include them.

#![forbid(unsafe_code)]

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../../../", $path))]
        struct $name;
    )*};
}

pages! {
    Readme: "README.md",
    Collectives: "docs/collectives.md",
    Executions: "docs/executions.md",
    GettingStarted: "docs/getting-started.md",
    Graphs: "docs/graphs.md",
    Infeed: "docs/infeed.md",
    Interop: "docs/interop.md",
    Kernels: "docs/kernels.md",
    Memory: "docs/memory.md",
    Programs: "docs/programs.md",
    TestingWithoutAGpu: "docs/testing-without-a-gpu.md",
    Tracing: "docs/tracing.md",
    Values: "docs/values.md",
    CudaSim: "crates/cuda-sim/README.md",
    PtxVm: "crates/ptx-vm/README.md",
    SeMemory: "crates/se-memory/README.md",
    XlaGpu: "crates/xla-gpu/README.md",
    XlaLiteral: "crates/xla-literal/README.md",
    XlaService: "crates/xla-service/README.md",
}
