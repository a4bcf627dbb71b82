//! Matrix products: cuBLAS's on CUDA, and the `matrixmultiply` crate's on the host.

#[cfg(feature = "cuda")]
mod cublas;
#[cfg(feature = "cuda")]
mod functions;
mod gemm;
mod host;

use std::fmt;

use self::gemm::RawGemm;
pub use self::gemm::{Gemm, GemmElement};
use crate::{DeviceAddress, Element, RawStream, Result, StreamExecutor};

/// A device's library of matrix products. Any number of threads and streams can use it at once.
///
/// On CUDA, dropping it does not wait: cuBLAS's handles go once the device has finished its work.
pub struct RawBlas {
    executor: StreamExecutor,
    #[cfg(feature = "cuda")]
    cublas: Option<cublas::Cublas>,
}

impl RawBlas {
    /// Loads cuBLAS if this is a CUDA device. That may wait for the whole device, so do it up front.
    ///
    /// # Errors
    /// `Unavailable` if cuBLAS cannot be loaded, with how to install it, or its own error.
    pub fn new(executor: &StreamExecutor) -> Result<Self> {
        executor.check_process()?;
        Ok(Self {
            executor: executor.clone(),
            #[cfg(feature = "cuda")]
            cublas: (executor.platform().kind() == crate::PlatformKind::Cuda)
                .then(|| cublas::Cublas::new(executor))
                .transpose()?,
        })
    }

    /// The device that it serves.
    pub fn executor(&self) -> &StreamExecutor {
        &self.executor
    }

    /// The scratch memory that one product takes: on CUDA, what NVIDIA recommends for the device.
    pub fn workspace_bytes(&self) -> usize {
        match self.executor.description().compute_capability {
            Some((9.., _)) => 32 << 20,
            Some(_) => 4 << 20,
            None => 0,
        }
    }

    /// Queues a product of the matrices at `[a, b, c]`.
    ///
    /// # Safety
    /// They are aligned, of lengths that [`Gemm::check_lengths`] accepts, and `workspace` has
    /// [`Self::workspace_bytes`] and is aligned to 256. Until the work has stopped all four stay valid,
    /// nothing writes `a` or `b`, and nothing else touches the other two. If it is captured, this
    /// outlives the graph.
    ///
    /// # Errors
    /// `InvalidArgument` for another device's stream, the stream's failure, or cuBLAS's error.
    pub unsafe fn gemm<T: GemmElement<C>, C: Element>(
        &self,
        stream: &RawStream,
        gemm: Gemm,
        addresses: [DeviceAddress; 3],
        workspace: DeviceAddress,
    ) -> Result<()> {
        self.executor.check_owns("stream", stream.executor())?;
        stream.check()?;
        let count = gemm.batch * gemm.m * gemm.n;
        if count == 0 || (gemm.k == 0 && !gemm.reads_c()) {
            // SAFETY: `c` has this many elements.
            return unsafe { stream.fill(addresses[2], bytemuck::bytes_of(&C::zeroed()), count) };
        }
        let product = RawGemm { gemm, input: T::TYPE, output: C::TYPE, addresses };
        #[cfg(feature = "cuda")]
        if let Some(cublas) = &self.cublas {
            // SAFETY: the caller's contract.
            return unsafe { cublas.gemm(stream, product, (workspace, self.workspace_bytes())) };
        }
        let _ = workspace;
        // SAFETY: the caller's contract.
        unsafe { host::gemm(stream, product) }
    }
}

impl fmt::Debug for RawBlas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawBlas({})", self.executor)
    }
}
