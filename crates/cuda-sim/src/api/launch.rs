//! Launching kernels.

use std::sync::Arc;

use super::call::{Call, Via, enter};
use super::device::{MAX_BLOCK, MAX_GRID, MAX_THREADS_PER_BLOCK};
use super::header::*;
use super::pointer::In;
use crate::code::{Code, Result, valid};
use crate::engine::{Body, Function, Launch, Work};
use crate::handle::Handle;
use crate::image::Signature;

struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: Handle,
}

type Pointers = In<In<u8>>;

impl Config {
    fn check(&self, function: &Function) -> Result {
        let fits = |shape: [u32; 3], limits: [u32; 3]| {
            (0..3).all(|axis| (1..=limits[axis]).contains(&shape[axis]))
        };
        valid(fits(self.grid, MAX_GRID) && fits(self.block, MAX_BLOCK))?;
        let threads: u32 = self.block.iter().product();
        valid(
            threads <= MAX_THREADS_PER_BLOCK && self.shared_bytes <= function.max_dynamic_shared,
        )?;
        valid(function.signature.required_block.is_none_or(|required| required == self.block))?;
        valid(threads <= function.max_threads())
    }
}

impl Call<'_> {
    fn launch(
        &mut self,
        function: Handle,
        config: Config,
        pointers: Pointers,
        extra: Pointers,
    ) -> Result {
        let (function, stream) = (self.function(function)?, self.stream(config.stream)?);
        self.current()?;
        if function.context != self.streams[&stream].context {
            return Err(self.violation(
                Code::INVALID_HANDLE,
                "the kernel and the stream are of different contexts",
            ));
        }
        config.check(&function)?;
        let signature = &*function.signature;
        let launch = Launch {
            body: self.body(&function)?,
            grid: config.grid,
            block: config.block,
            shared_bytes: config.shared_bytes,
            arguments: self.arguments(signature, pointers, extra)?,
            layout: Arc::clone(&signature.layout),
        };
        self.submit(stream, signature.name.as_str(), Work::Kernel(Arc::new(launch)))?;
        self.throttle(stream);
        Ok(())
    }

    fn body(&mut self, function: &Function) -> Result<Body> {
        let Signature { name, code, .. } = &*function.signature;
        if let Some(stand_in) = self.stand_ins.get(name) {
            return Ok(Body::StandIn(Arc::clone(stand_in)));
        }
        let reason = match code.as_ref().map(|kernel| (kernel, kernel.unsupported())) {
            Some((kernel, None)) => {
                let variable_addresses = Arc::clone(&function.variable_addresses);
                return Ok(Body::Ptx { kernel: kernel.clone(), variable_addresses });
            }
            Some((_, Some(error))) => error.to_string(),
            None => "it is machine code".to_owned(),
        };
        Err(self.lacks(format_args!("the kernel {name} without a stand-in: {reason}")))
    }

    /// Packs the arguments from whichever of the two forms was used.
    fn arguments(
        &mut self,
        signature: &Signature,
        pointers: Pointers,
        extra: Pointers,
    ) -> Result<Vec<u8>> {
        let mut packed = vec![0; signature.layout.iter().map(|place| place.end).max().unwrap_or(0)];
        valid(pointers.is_null() || extra.is_null())?;
        if extra.is_null() {
            for (index, place) in signature.layout.iter().enumerate() {
                packed[place.clone()].copy_from_slice(pointers.at(index)?.bytes(place.len())?);
            }
        } else if !packed.is_empty() {
            let ((buffer, given), needed) = (argument_buffer(extra)?, packed.len());
            if given < needed {
                let what = format_args!(
                    "{} takes {needed} bytes of arguments, not {given}",
                    signature.name
                );
                return Err(self.violation(Code::INVALID_VALUE, what));
            }
            packed.copy_from_slice(buffer.bytes(needed)?);
        }
        Ok(packed)
    }
}

/// Reads the list of keys and values that ends with a null key.
fn argument_buffer(extra: Pointers) -> Result<(In<u8>, usize)> {
    let (mut buffer, mut size) = (None, None);
    for key in (0..).step_by(2) {
        match extra.at(key)?.address() {
            CU_LAUNCH_PARAM_END => break,
            CU_LAUNCH_PARAM_BUFFER_POINTER => buffer = Some(extra.at(key + 1)?),
            CU_LAUNCH_PARAM_BUFFER_SIZE => size = Some(extra.at(key + 1)?.cast::<usize>().get()?),
            _ => return Err(Code::INVALID_VALUE),
        }
    }
    buffer.zip(size).ok_or(Code::INVALID_VALUE)
}

pub extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Handle,
    pointers: Pointers,
    extra: Pointers,
) -> Code {
    let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
    let config = Config { grid, block, shared_bytes, stream };
    enter("cuLaunchKernel", Via::Handle(function), |call| {
        call.launch(function, config, pointers, extra)
    })
}

pub extern "C" fn cuLaunchKernelEx(
    config: In<CUlaunchConfig>,
    function: Handle,
    pointers: Pointers,
    extra: Pointers,
) -> Code {
    enter("cuLaunchKernelEx", Via::Handle(function), |call| {
        let given = config.get()?;
        if given.numAttrs > 0 {
            return Err(call.lacks("launch attributes"));
        }
        let config = Config {
            grid: [given.gridDimX, given.gridDimY, given.gridDimZ],
            block: [given.blockDimX, given.blockDimY, given.blockDimZ],
            shared_bytes: given.sharedMemBytes,
            stream: given.hStream,
        };
        call.launch(function, config, pointers, extra)
    })
}
