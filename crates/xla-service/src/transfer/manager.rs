//! The interface by which a service moves values.

use std::fmt::Debug;

use se_memory::{Device, Stream, View, ViewMut};
use xla_literal::{Literal, Shape};

use super::{Download, Staging};
use crate::{Code, DeviceValue, Error, Extensions, Result, Signature};

/// Moves values between the host and devices.
///
/// Every method has a default. Those for plain transfers work on every platform, and those for
/// queues give `Unimplemented`: `xla-gpu`'s `GpuTransferManager` supplies them.
pub trait TransferManager: Debug + Send + Sync {
    /// Queues a literal's upload as `device_shape`, changing its layout on the way if need be.
    ///
    /// The literal is free on return, and the value can be used at once on any stream. A dynamic
    /// dimension takes the literal's size, here and in a download.
    ///
    /// # Errors
    /// `InvalidArgument` unless the two shapes are compatible, or those of [`Stream::upload`].
    fn transfer_literal_to_device(
        &self,
        stream: &Stream,
        literal: &Literal,
        device_shape: &Shape,
    ) -> Result<DeviceValue> {
        Staging::upload_literal(stream, literal, device_shape)
            .map_err(|error| error.context(format_args!("transferring to {}", stream.device())))
    }

    /// Downloads a value as `host_shape`, after the work already on the stream, and waits for it.
    ///
    /// # Errors
    /// `InvalidArgument` if the shapes are not compatible or the stream is another device's, or those
    /// of [`Stream::read`].
    fn transfer_literal_from_device(
        &self,
        stream: &Stream,
        value: &DeviceValue,
        host_shape: &Shape,
    ) -> Result<Literal> {
        Download::literal_of(stream, value, host_shape)
    }

    /// Queues copying bytes to the start of device memory, which may be larger.
    ///
    /// # Errors
    /// `FailedPrecondition`, with both sizes, if it is smaller, or those of [`Stream::write`].
    fn transfer_buffer_to_device(
        &self,
        stream: &Stream,
        from: &[u8],
        to: ViewMut<'_, u8>,
    ) -> Result<()> {
        check_fits(from.len(), to.len())?;
        stream.write(from, to.slice(..from.len())?)
    }

    /// Copies bytes from the start of device memory, which may be larger, and waits for them.
    ///
    /// # Errors
    /// `FailedPrecondition`, with both sizes, if it is smaller, or those of [`Stream::read`].
    fn transfer_buffer_from_device(
        &self,
        stream: &Stream,
        from: View<'_, u8>,
        to: &mut [u8],
    ) -> Result<()> {
        check_fits(to.len(), from.len())?;
        stream.read(from.slice(..to.len())?, to)
    }

    /// Sends a literal to the device's default infeed, waiting while that is full.
    ///
    /// # Errors
    /// `FailedPrecondition` if the queue is closed, its failure, or the upload's error.
    fn transfer_literal_to_infeed(&self, device: &Device, literal: &Literal) -> Result<()> {
        let _ = (device, literal);
        Err(no_queues(self))
    }

    /// Sends bytes to the device's default infeed, as a `u8` vector.
    ///
    /// # Errors
    /// As [`Self::transfer_literal_to_infeed`].
    fn transfer_buffer_to_infeed(&self, device: &Device, bytes: &[u8]) -> Result<()> {
        let _ = (device, bytes);
        Err(no_queues(self))
    }

    /// Waits for the next value of the device's default outfeed. `None` once it is closed and empty.
    ///
    /// # Errors
    /// The failure of the queue, or of the work that wrote the value.
    fn transfer_literal_from_outfeed(&self, device: &Device) -> Result<Option<Literal>> {
        let _ = device;
        Err(no_queues(self))
    }

    /// Closes the device's queues and drops what they hold.
    ///
    /// # Errors
    /// None by default, as there are no queues to close.
    fn reset_device(&self, device: &Device) -> Result<()> {
        let _ = device;
        Ok(())
    }

    /// Adds what the manager offers to a replica that is about to be launched, such as its queues.
    fn prepare_execution(
        &self,
        device: &Device,
        signature: &Signature,
        extensions: &mut Extensions,
    ) {
        let _ = (device, signature, extensions);
    }
}

fn check_fits(copy: usize, memory: usize) -> Result<()> {
    if copy <= memory {
        return Ok(());
    }
    let message = format!("copying {copy} bytes, but the device memory has {memory}");
    Err(Error::new(Code::FailedPrecondition, message))
}

fn no_queues(manager: &(impl Debug + ?Sized)) -> Error {
    Error::new(Code::Unimplemented, format!("{manager:?} has no infeed or outfeed"))
}

/// The transfer manager with no queues.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct GenericTransferManager;

impl GenericTransferManager {
    /// It has no state, so one serves every platform.
    pub fn new() -> Self {
        Self
    }
}

impl TransferManager for GenericTransferManager {}
