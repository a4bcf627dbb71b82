//! Matrix products, in stream order.

use std::fmt;
use std::sync::Arc;

use se_platform::{Element, Gemm, GemmElement, RawBlas, Result};

use super::{Activity, Mode, Stream};
use crate::storage::Use;
use crate::{ArgumentList, Device, View, ViewMut};

/// Multiplies matrices on one device: with cuBLAS on CUDA, and on the stream's thread on the host.
///
/// Clones share it, and any number of threads, streams and captures can use it at once.
///
/// ```
/// # use se_memory::{Blas, Device, Gemm, Platform};
/// # let device = Device::new(Platform::host().executor(0)?);
/// # let stream = device.create_stream()?;
/// let blas = Blas::new(&device)?;
/// let (a, b) = (stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?, stream.upload(&[10.0f32, 1.0])?);
/// let mut c = stream.allocate::<f32>(2)?;
/// blas.gemm(&stream, Gemm::new(2, 1, 2), &a, &b, &mut c)?;
/// assert_eq!(stream.download(&c)?, [12.0, 34.0]);
/// # Ok::<(), se_memory::Error>(())
/// ```
#[derive(Clone)]
pub struct Blas(Arc<RawBlas>);

impl Blas {
    /// Loads cuBLAS if this is a CUDA device. That may wait for the whole device, so do it up front.
    ///
    /// # Errors
    /// `Unavailable` if cuBLAS cannot be loaded, with how to install it, or its own error.
    pub fn new(device: &Device) -> Result<Self> {
        RawBlas::new(device.executor()).map(Arc::new).map(Self)
    }

    /// Queues a product of row-major matrices, ordered like a launch. `c` may be fresh unless the
    /// product has a [`beta`](Gemm::beta).
    ///
    /// cuBLAS's workspace is allocated on the stream for this call alone.
    ///
    /// # Errors
    /// `InvalidArgument` if a length is not what the product takes or something belongs to another
    /// device, `ResourceExhausted` if the workspace does not fit, cuBLAS's error, or as [`Stream::launch`].
    pub fn gemm<'a, T: GemmElement<C>, C: Element>(
        &self,
        stream: &Stream,
        gemm: Gemm,
        a: impl Into<View<'a, T>>,
        b: impl Into<View<'a, T>>,
        c: impl Into<ViewMut<'a, C>>,
    ) -> Result<()> {
        let (a, b, c) = (a.into(), b.into(), c.into());
        gemm.check_lengths([a.len(), b.len(), c.len()])?;
        let (own, other) = (self.0.executor(), stream.device().executor());
        if own != other {
            let message = format_args!("the stream is on {other}, but the `Blas` is of {own}");
            return Err(se_platform::Error::invalid(message));
        }
        let mut workspace = stream.allocate::<u8>(self.0.workspace_bytes())?;
        if let Mode::Capturing(capture) = &stream.0.mode {
            capture.keep(self.0.clone())?;
        }
        let mut list = ArgumentList::new();
        list.push((a, b));
        if gemm.reads_c() {
            list.push(c)
        } else {
            list.push(c.into_output())
        };
        let uses = &mut list.push(workspace.as_output()).uses;
        let [a, b, c, workspace] = std::array::from_fn(|index| Use::address(&uses[index]));
        // SAFETY: the lengths were checked, `submit_many` orders the buffers and keeps them alive, the
        // borrows keep the written ones apart, and a graph keeps the library.
        stream.submit_many(Activity::Gemm, uses, |raw| unsafe {
            self.0.gemm::<T, C>(raw, gemm, [a, b, c], workspace)
        })
    }
}

impl fmt::Debug for Blas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blas({})", self.0.executor())
    }
}
