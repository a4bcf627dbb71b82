//! Kernels, and other people's work.

use se_platform::{Code, DeviceAddress, Error, HostKernel, Kernel, LaunchDims, RawStream, Result};
use smallvec::SmallVec;

use super::{Activity, Stream};
use crate::storage::Use;
use crate::{ArgumentList, Arguments};

impl Stream {
    /// Queues a kernel of any platform. On CUDA, in steady state, this is one driver call and no
    /// allocation. A kernel that is [declared](crate::kernel) needs no `unsafe` here.
    ///
    /// An empty grid succeeds and does nothing, so its outputs stay unwritten.
    ///
    /// # Safety
    /// With these dimensions and values, the kernel touches only the buffers among its
    /// [`Arguments`], within their bounds and as each is marked, and writes every output whole.
    ///
    /// # Errors
    /// `InvalidArgument` if the arguments differ from the kernel's signature, the launch passes the
    /// device's limits or something belongs to another device; `FailedPrecondition` if it would read
    /// unwritten memory; the failure of this stream or of an input's writer; or the driver's refusal.
    pub unsafe fn launch<'a>(
        &self,
        kernel: &Kernel,
        dims: LaunchDims,
        arguments: impl Arguments<'a>,
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.launch_list(kernel, dims, ArgumentList::new().push(arguments)) }
    }

    /// Queues a host kernel, which is safe because it sees its memory as slices.
    ///
    /// # Errors
    /// As [`Self::launch`], and `InvalidArgument` for an [indirect](crate::Indirect) output.
    pub fn launch_host<'a>(
        &self,
        kernel: &HostKernel,
        dims: LaunchDims,
        arguments: impl Arguments<'a>,
    ) -> Result<()> {
        let mut list = ArgumentList::new();
        if list.push(arguments).has_indirect_output {
            let message =
                format!("launching `{}`: an indirect output needs an unsafe launch", kernel.name());
            return Err(Error::new(Code::InvalidArgument, message));
        }
        // SAFETY: safe Rust reaches only the slices that it is given, and outputs are zeroed first.
        unsafe { self.launch_list(kernel, dims, &mut list) }
    }

    /// # Safety
    /// As [`Self::launch`].
    pub(crate) unsafe fn launch_list(
        &self,
        kernel: &Kernel,
        dims: LaunchDims,
        list: &mut ArgumentList<'_>,
    ) -> Result<()> {
        let ArgumentList { raw: arguments, uses, .. } = list;
        // Before the stream comes to depend on the inputs, so that a refusal leaves no trace.
        kernel.check_launch(self.device().executor(), &dims, arguments)?;
        if dims.is_empty() {
            return self.health();
        }
        // SAFETY: `submit` orders the buffers and keeps them and the module alive, borrows keep
        // written ones apart, the launch is checked, and the caller vouches for the kernel.
        self.submit(Activity::Launch(kernel), uses, |raw| unsafe {
            raw.launch_unchecked(kernel, dims, arguments)
        })
        .map(drop)
    }

    /// Lends the raw stream and some buffers to foreign work, such as a cuBLAS call.
    ///
    /// `work` receives the address of each buffer among `buffers`, in order. It runs on the calling
    /// thread, under no lock and with the device's context current. Whatever it queues is ordered and kept alive like a launch. If it
    /// fails or panics, its outputs count as unwritten.
    ///
    /// # Safety
    /// `work` touches these buffers only through work queued on the given stream before it returns,
    /// within their bounds and as each is marked, and writes every output whole.
    ///
    /// # Errors
    /// Those of `work`, and as [`Self::launch`] for the buffers and the stream.
    pub unsafe fn foreign<'a, R>(
        &self,
        buffers: impl Arguments<'a>,
        work: impl FnOnce(&RawStream, &[DeviceAddress]) -> Result<R>,
    ) -> Result<R> {
        let mut list = ArgumentList::new();
        let addresses: SmallVec<[_; 16]> =
            list.push(buffers).uses.iter().map(Use::address).collect();
        self.submit_many(Activity::Foreign, &mut list.uses, |raw| {
            let outcome = raw.executor().with_context(|| work(raw, &addresses));
            outcome.map_err(|error| self.refused(error, Activity::Foreign))?
        })
    }
}
