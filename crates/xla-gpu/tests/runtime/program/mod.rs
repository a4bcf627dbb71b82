//! Executables built from steps.

mod buffers;
mod collectives;
mod feeds;
mod loops;
mod model;
mod refusals;
#[cfg(feature = "cuda")]
mod replays;
mod sharing;
mod sizes;
mod steps;
mod stopping;
mod typed;

use std::sync::Arc;

use se_memory::{Arguments, Device, Kernel, LaunchDims};
use test_support::{Kernels, Rig};
use xla_gpu::program::{OperandList, Step};
use xla_gpu::{Code, GpuTransferManager, Program, ProgramBuilder, Result};
use xla_literal::Literal;
use xla_service::{Backend, ExecuteOptions, GlobalDataHandle, Service};

/// A service on a rig's first devices, and those devices' kernels.
struct Bench {
    service: Service,
    kernels: Vec<Kernels>,
}

impl Bench {
    fn new(rig: &Rig) -> Result<Self> {
        Self::with_devices(rig, 1)
    }

    fn with_devices(rig: &Rig, count: usize) -> Result<Self> {
        let devices = (0..count).map(|index| Device::new(rig.executor(index).clone()));
        let backend =
            Backend::new(devices)?.with_transfer_manager(Arc::new(GpuTransferManager::new()));
        let kernels = (0..count).map(|index| rig.kernels(index).clone()).collect();
        Ok(Self { service: Service::new(backend), kernels })
    }

    fn device(&self, number: usize) -> &Device {
        &self.service.backend().devices()[number]
    }

    /// Appends one of the test kernels, for every device.
    fn kernel<'a>(
        &self,
        builder: &'a mut ProgramBuilder,
        which: fn(&Kernels) -> &Kernel,
        operands: impl Arguments<'static, OperandList>,
    ) -> Step<'a> {
        // SAFETY: each test passes its buffers' own lengths, or never runs the step.
        unsafe { builder.kernel(self.kernels.iter().map(which), LaunchDims::single(), operands) }
    }

    fn upload(&self, values: &[u32]) -> Result<GlobalDataHandle> {
        self.service.transfer_to_device(&Literal::from(values.to_vec()), 0)
    }

    fn run(
        &self,
        program: &Arc<Program>,
        arguments: &[GlobalDataHandle],
    ) -> Result<GlobalDataHandle> {
        Ok(self.service.execute(program.clone(), arguments, ExecuteOptions::new())?.result)
    }

    /// Every element of every leaf.
    fn read(&self, handle: GlobalDataHandle) -> Result<Vec<u32>> {
        let literal = self.service.transfer_from_device(handle, 0)?;
        let words = literal.leaves().flat_map(|(_, bytes)| bytes.chunks(size_of::<u32>()));
        Ok(words.map(bytemuck::pod_read_unaligned::<u32>).collect())
    }

    /// Builds and runs a program with no parameters, and reads its result.
    fn evaluate(&self, builder: ProgramBuilder) -> Result<Vec<u32>> {
        self.read(self.run(&built(builder)?, &[])?)
    }
}

fn built(builder: ProgramBuilder) -> Result<Arc<Program>> {
    builder.build().map(Arc::new)
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T>, code: Code, message: &str) {
    let error = outcome.expect_err(message);
    assert!(error.to_string().contains(message), "`{error}` does not say `{message}`");
    assert_eq!(error.code(), code, "{error}");
}
