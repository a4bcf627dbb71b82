//! The graph functions whose parameters differ from the driver's: those of kernels, copies and fills.

use super::call::driver;
use super::copy::{Copy3D, within};
use super::registration::{function, stub};
use crate::api::header::CUDA_KERNEL_NODE_PARAMS_v1 as KernelParameters;
use crate::api::pointer::{In, Out};
use crate::code::Result;
use crate::handle::Handle;
use crate::params::CUDA_MEMCPY3D;

/// Calls a driver function with `leading` and then a kernel's parameters, which name a stub.
fn with_kernel(name: &'static str, leading: &[u64], given: In<KernelParameters>) -> Result {
    let mut parameters = given.get()?;
    parameters.func = Handle(function(parameters.func.0)?);
    driver(name, &[leading, &[&raw const parameters as u64]].concat())
}

/// Calls a driver function with `leading`, a copy's parameters and the current context.
fn with_copy(name: &'static str, leading: &[u64], copy: Copy3D) -> Result {
    let copy = copy.for_driver()?;
    driver(name, &[leading, &[&raw const copy as u64, get!(u64, cuCtxGetCurrent())?]].concat())
}

functions! {
    Context fn cudaGraphAddKernelNode(node: u64, graph: u64, after: u64, count: u64, kernel: In<KernelParameters>) {
        with_kernel("cuGraphAddKernelNode", &[node, graph, after, count], kernel)
    }
    Context fn cudaGraphKernelNodeSetParams(node: u64, kernel: In<KernelParameters>) {
        with_kernel("cuGraphKernelNodeSetParams", &[node], kernel)
    }
    Context fn cudaGraphExecKernelNodeSetParams(executable: u64, node: u64, kernel: In<KernelParameters>) {
        with_kernel("cuGraphExecKernelNodeSetParams", &[executable, node], kernel)
    }
    Context fn cudaGraphKernelNodeGetParams(node: u64, kernel: Out<KernelParameters>) {
        cu!(cuGraphKernelNodeGetParams(node, kernel))?;
        kernel.cast().put(stub(kernel.input().get()?.func.0))
    }

    Context fn cudaGraphAddMemcpyNode(node: u64, graph: u64, after: u64, count: u64, copy: In<Copy3D>) {
        with_copy("cuGraphAddMemcpyNode", &[node, graph, after, count], copy.get()?)
    }
    Context fn cudaGraphAddMemcpyNode1D(node: u64, graph: u64, after: u64, count: u64, to: u64, from: u64, bytes: u64, kind: u32) {
        with_copy("cuGraphAddMemcpyNode", &[node, graph, after, count], Copy3D::flat(to, from, bytes, kind))
    }
    Context fn cudaGraphAddMemcpyNodeToSymbol(node: u64, graph: u64, after: u64, count: u64, symbol: u64, from: u64, bytes: u64, offset: u64, kind: u32) {
        let to = within(symbol, offset, bytes, kind, false)?;
        cudaGraphAddMemcpyNode1D(node, graph, after, count, to, from, bytes, kind)
    }
    Context fn cudaGraphAddMemcpyNodeFromSymbol(node: u64, graph: u64, after: u64, count: u64, to: u64, symbol: u64, bytes: u64, offset: u64, kind: u32) {
        let from = within(symbol, offset, bytes, kind, true)?;
        cudaGraphAddMemcpyNode1D(node, graph, after, count, to, from, bytes, kind)
    }
    Context fn cudaGraphMemcpyNodeSetParams(node: u64, copy: In<Copy3D>) {
        with_copy("cuGraphMemcpyNodeSetParams", &[node], copy.get()?)
    }
    Context fn cudaGraphMemcpyNodeSetParams1D(node: u64, to: u64, from: u64, bytes: u64, kind: u32) {
        with_copy("cuGraphMemcpyNodeSetParams", &[node], Copy3D::flat(to, from, bytes, kind))
    }
    Context fn cudaGraphExecMemcpyNodeSetParams(executable: u64, node: u64, copy: In<Copy3D>) {
        with_copy("cuGraphExecMemcpyNodeSetParams", &[executable, node], copy.get()?)
    }
    Context fn cudaGraphExecMemcpyNodeSetParams1D(executable: u64, node: u64, to: u64, from: u64, bytes: u64, kind: u32) {
        with_copy("cuGraphExecMemcpyNodeSetParams", &[executable, node], Copy3D::flat(to, from, bytes, kind))
    }
    Context fn cudaGraphMemcpyNodeGetParams(node: u64, copy: Out<Copy3D>) {
        let mut found = CUDA_MEMCPY3D::default();
        cu!(cuGraphMemcpyNodeGetParams(node, &raw mut found))?;
        copy.put(Copy3D::from_driver(&found))
    }

    Context fn cudaGraphAddMemsetNode(node: u64, graph: u64, after: u64, count: u64, fill: u64) {
        cu!(cuGraphAddMemsetNode(node, graph, after, count, fill, get!(u64, cuCtxGetCurrent())?))
    }
    Context fn cudaGraphExecMemsetNodeSetParams(executable: u64, node: u64, fill: u64) {
        cu!(cuGraphExecMemsetNodeSetParams(executable, node, fill, get!(u64, cuCtxGetCurrent())?))
    }
}
