//! The service's ways of moving data.

use std::sync::Arc;

use se_memory::Device;
use xla_literal::{Literal, Shape};

use super::Service;
use crate::{
    Code, DeviceValue, Download, Error, Executable, ExecuteOptions, GlobalDataHandle, Result,
};

impl Service {
    /// Uploads a literal to one device, waits for it, and gives it a handle.
    ///
    /// # Errors
    /// `InvalidArgument` if there is no such device, `ResourceExhausted`, or the driver's error.
    pub fn transfer_to_device(&self, literal: &Literal, device: usize) -> Result<GlobalDataHandle> {
        self.transfer_to_replicas([(literal, device)])
    }

    /// Uploads one literal for each replica, each to its device, under one handle.
    ///
    /// # Errors
    /// As [`Self::transfer_to_device`], and `InvalidArgument` if there is none or their shapes differ in
    /// more than sizes and layouts.
    pub fn transfer_to_replicas<'a>(
        &self,
        replicas: impl IntoIterator<Item = (&'a Literal, usize)>,
    ) -> Result<GlobalDataHandle> {
        self.backend.check_process()?;
        self.free_abandoned();
        let (mut streams, mut values) = (Vec::new(), Vec::<DeviceValue>::new());
        for (literal, device) in replicas {
            let stream = self.backend.borrow_stream(device)?;
            let shape = match values.first() {
                Some(first) => in_layouts_of(first.shape(), literal.shape())?,
                None => literal.shape().clone(),
            };
            values.push(
                self.backend
                    .transfer_manager()
                    .transfer_literal_to_device(&stream, literal, &shape)?,
            );
            streams.push(stream);
        }
        streams.iter().try_for_each(|stream| stream.block_host_until_done())?;
        self.data.register(&values)
    }

    /// Waits for one replica of a value and downloads it, in the device's layout.
    ///
    /// # Errors
    /// Those of [`AllocationTracker::resolve`](crate::AllocationTracker::resolve), the failure of the
    /// work that wrote the value, or the driver's error.
    pub fn transfer_from_device(
        &self,
        handle: GlobalDataHandle,
        replica: usize,
    ) -> Result<Literal> {
        self.backend.check_process()?;
        let value = self.data.resolve(handle, replica)?;
        let stream = self.backend.borrow_stream_of(value.device())?;
        self.backend.transfer_manager().transfer_literal_from_device(&stream, &value, value.shape())
    }

    /// Uploads the arguments, runs an executable on one device and downloads its result.
    ///
    /// It leaves no handle behind, whatever fails, which suits a server's request. Updates to an
    /// argument are lost with it.
    ///
    /// # Errors
    /// `InvalidArgument` unless `options` name exactly one device, or those of
    /// [`Self::transfer_to_device`], [`Self::execute`] and [`Self::transfer_from_device`].
    pub fn execute_and_transfer(
        &self,
        executable: Arc<dyn Executable>,
        arguments: &[&Literal],
        options: ExecuteOptions,
    ) -> Result<Literal> {
        let mut handles = Vec::with_capacity(arguments.len() + 1);
        let uploaded = match options.devices[..] {
            [device] => arguments.iter().try_for_each(|argument| {
                self.transfer_to_device(argument, device).map(|handle| handles.push(handle))
            }),
            ref devices => Err(Error::invalid(format_args!(
                "`execute_and_transfer` runs on 1 device, not {}",
                devices.len()
            ))),
        };
        let finished = match uploaded {
            Ok(()) => self.execute(executable, &handles, options),
            Err(error) => Err(options.refuse(error)),
        };
        let result = finished.and_then(|finished| {
            handles.push(finished.result);
            self.transfer_from_device(finished.result, 0)
        });
        // The launch has already freed those that were donated.
        handles.into_iter().for_each(|handle| drop(self.unregister(handle)));
        result
    }

    /// Downloads one replica of a value to pinned memory, on any async executor.
    ///
    /// Dropping the future affects nothing.
    ///
    /// # Errors
    /// As [`Self::transfer_from_device`], and `ResourceExhausted` if the download pool cannot hold it.
    pub async fn download_async(
        &self,
        handle: GlobalDataHandle,
        replica: usize,
    ) -> Result<Download> {
        self.backend.check_process()?;
        let value = self.data.resolve_async(handle, replica).await?;
        let stream = self.backend.borrow_stream_of(value.device())?;
        let download = Download::start_async(&stream, &value).await?;
        drop(stream);
        download.ready().await?;
        Ok(download)
    }

    /// Queues a copy of one replica of a value to a device, and gives the copy a handle.
    ///
    /// # Errors
    /// As [`Self::transfer_to_device`] and [`Self::transfer_from_device`].
    pub fn copy_to_device(
        &self,
        handle: GlobalDataHandle,
        replica: usize,
        device: usize,
    ) -> Result<GlobalDataHandle> {
        let stream = self.backend.borrow_stream(device)?;
        self.data.register(&[self.data.resolve(handle, replica)?.copy_to(&stream)?])
    }

    /// A new handle for each element of a tuple, without copying or waiting.
    ///
    /// # Errors
    /// An unknown or freed handle, or `InvalidArgument` if it is no tuple.
    pub fn deconstruct_tuple(&self, handle: GlobalDataHandle) -> Result<Vec<GlobalDataHandle>> {
        self.backend.check_process()?;
        self.data.deconstruct_tuple(handle)
    }

    /// Frees a data handle. Executions that took it keep its memory until they are done with it.
    ///
    /// # Errors
    /// `NotFound` if it was never issued, and `InvalidArgument` if it is already freed.
    pub fn unregister(&self, handle: GlobalDataHandle) -> Result<()> {
        self.backend.check_process()?;
        self.data.unregister(handle)
    }

    /// Sends a literal to the default infeed of the replica that runs on device number `replica`.
    ///
    /// # Errors
    /// `FailedPrecondition`, with the valid range, if there is no such replica, or those of
    /// [`TransferManager::transfer_literal_to_infeed`](crate::TransferManager::transfer_literal_to_infeed).
    pub fn transfer_to_infeed(&self, literal: &Literal, replica: usize) -> Result<()> {
        self.backend
            .transfer_manager()
            .transfer_literal_to_infeed(self.device_of_replica(replica)?, literal)
    }

    /// Waits for the next value of that replica's default outfeed. `None` once it is closed and empty.
    ///
    /// # Errors
    /// As [`Self::transfer_to_infeed`].
    pub fn transfer_from_outfeed(&self, replica: usize) -> Result<Option<Literal>> {
        self.backend
            .transfer_manager()
            .transfer_literal_from_outfeed(self.device_of_replica(replica)?)
    }

    fn device_of_replica(&self, replica: usize) -> Result<&Device> {
        self.backend.check_process()?;
        let devices = self.backend.devices();
        devices.get(replica).ok_or_else(|| {
            let message =
                format!("there is no replica {replica}: the replicas are 0..{}", devices.len());
            Error::new(Code::FailedPrecondition, message)
        })
    }
}

/// Gives each array of `shape` the layout of its counterpart in `model`, if it has one of its rank.
fn in_layouts_of(model: &Shape, shape: &Shape) -> Result<Shape> {
    match (model, shape) {
        (Shape::Array(model), Shape::Array(array)) if model.rank() == array.rank() => {
            array.with_layout(model.layout().clone()).map(Shape::Array)
        }
        (Shape::Tuple(model), Shape::Tuple(tuple))
            if model.elements().len() == tuple.elements().len() =>
        {
            let pairs = model.elements().iter().zip(tuple.elements());
            let elements = pairs.map(|(model, element)| in_layouts_of(model, element));
            Shape::tuple(elements.collect::<Result<Vec<_>>>()?)
        }
        _ => Ok(shape.clone()),
    }
}
