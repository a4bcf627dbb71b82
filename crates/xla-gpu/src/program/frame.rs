//! The buffers of one run.

use std::mem;
use std::sync::Arc;

use se_memory::{DeviceBuffer, Event, Stream};
use smallvec::SmallVec;
use xla_literal::Shape;
use xla_service::{DeviceValue, Passing};

use super::sizes::Sizes;
use super::thunk::{ArrayKind, Thunk};
use super::{Loaded, Program};
use crate::Result;

/// Between steps, the frame is the only owner of a buffer that steps may write.
pub(super) type Buffer = Arc<DeviceBuffer<u8>>;

pub(super) struct Frame<'a> {
    pub(super) program: &'a Program,
    #[cfg_attr(
        not(feature = "blas"),
        expect(dead_code, reason = "only a matrix product needs it")
    )]
    pub(super) loaded: Arc<Loaded>,
    pub(super) sizes: Sizes<'a>,
    /// The collectives that the run's stream has not been made to wait for.
    pub(super) unjoined: Vec<Event>,
    /// One for each array, which gets its memory when a step first uses it.
    buffers: SmallVec<[Option<Buffer>; 16]>,
}

impl<'a> Frame<'a> {
    /// Shares the constants and the arguments that are only read, and moves the other arguments in.
    pub(super) fn new(
        program: &'a Program,
        arguments: &mut [DeviceValue],
        stream: &Stream,
    ) -> Result<Self> {
        let sizes = Sizes::of_arguments(program, arguments.iter().map(DeviceValue::shape))
            .map_err(|error| error.context(program.label()))?;
        let buffers = SmallVec::from_elem(None, program.arrays.len());
        let loaded = program.loaded_on(stream.device())?;
        let mut frame =
            Self { program, loaded: loaded.clone(), sizes, unjoined: Vec::new(), buffers };
        for (constant, (_, arrays)) in loaded.constants.iter().zip(&program.constants) {
            frame.put(arrays, constant.leaves().iter().cloned());
        }
        let parameters = program.signature.parameters().iter().zip(&program.parameters);
        // Before any is moved, so that a failure loses none.
        for (argument, (parameter, _)) in arguments.iter_mut().zip(parameters.clone()) {
            if parameter.passing != Passing::Shared {
                argument.make_unique(stream)?;
            }
        }
        for (argument, (parameter, arrays)) in arguments.iter_mut().zip(parameters) {
            if parameter.passing == Passing::Shared {
                frame.put(arrays, argument.leaves().iter().cloned());
            } else {
                frame.put(arrays, mem::replace(argument, DeviceValue::unit()).into_leaves());
            }
        }
        Ok(frame)
    }

    /// Moves the arguments that were updated in place back out, however far the run came.
    pub(super) fn give_back(&mut self, arguments: &mut [DeviceValue]) {
        let parameters = self.program.signature.parameters().iter().zip(&self.program.parameters);
        for (argument, (parameter, arrays)) in arguments.iter_mut().zip(parameters) {
            let leaves = arrays.iter().filter_map(|&array| self.buffers[array].take());
            if parameter.passing == Passing::InPlace
                && let Ok(shape) = self.sizes.shape_of(&parameter.shape, arrays)
                && let Ok(value) = DeviceValue::from_leaves(shape, leaves)
            {
                *argument = value;
            }
        }
    }

    /// Makes arrays unreadable that a step may have left half written.
    pub(super) fn discard(&mut self, arrays: &[usize], stream: &Stream) {
        self.release(arrays);
        arrays.iter().for_each(|&array| _ = self.get(array, stream));
    }

    pub(super) fn get(&mut self, array: usize, stream: &Stream) -> Result<&mut Buffer> {
        let (buffer, label) = (&mut self.buffers[array], &self.program.arrays[array].label);
        let allocate = || stream.allocate(self.sizes.bytes_of(array)).map(Arc::new);
        let held = buffer.take().map_or_else(allocate, Ok);
        Ok(buffer.insert(held.map_err(|error| error.context(format_args!("allocating {label}")))?))
    }

    /// Takes on the sizes that a step has changed.
    pub(super) fn resize(&mut self, thunk: &Thunk, sizes: Sizes<'a>) {
        self.sizes = sizes;
        self.release(&thunk.resizes);
    }

    pub(super) fn put(&mut self, arrays: &[usize], buffers: impl Iterator<Item = Buffer>) {
        arrays.iter().zip(buffers).for_each(|(&array, buffer)| self.buffers[array] = Some(buffer));
    }

    pub(super) fn release(&mut self, arrays: &[usize]) {
        arrays.iter().for_each(|&array| self.buffers[array] = None);
    }

    /// Gives back an array's memory if it was allocated ahead of its first write.
    pub(super) fn release_if_unwritten(&mut self, array: usize) {
        let is_ours =
            matches!(self.program.arrays[array].kind, ArrayKind::Result | ArrayKind::Temporary);
        self.buffers[array].take_if(|buffer| is_ours && buffer.last_writes().next().is_none());
    }

    pub(super) fn buffers_mut(&mut self) -> &mut [Option<Buffer>] {
        &mut self.buffers
    }

    /// The value must be dropped before a step writes any of these arrays.
    pub(super) fn share(
        &mut self,
        shape: &Shape,
        arrays: &[usize],
        stream: &Stream,
    ) -> Result<DeviceValue> {
        let shape = self.sizes.shape_of(shape, arrays)?;
        let leaves = arrays.iter().map(|&array| self.get(array, stream).cloned());
        DeviceValue::from_leaves(shape, leaves.collect::<Result<SmallVec<[_; 4]>>>()?)
    }
}

pub(super) fn writable(buffer: &mut Buffer) -> &mut DeviceBuffer<u8> {
    Arc::get_mut(buffer).expect("building refuses a step that shares what it writes")
}
