//! Launching kernels.

use std::sync::Arc;

use super::call::{Call, Via, enter};
use super::device::{MAX_BLOCK, MAX_GRID, MULTIPROCESSORS};
use super::header::*;
use super::pointer::In;
use crate::code::{Code, Result, valid};
use crate::engine::{Body, Function, Launch, Task, Work};
use crate::handle::Handle;
use crate::image::Signature;

pub(super) struct Config {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub cooperative: bool,
    /// The two forms of the arguments, of which one is null.
    pub pointers: Pointers,
    pub extra: Pointers,
}

type Pointers = In<In<u8>>;

impl Config {
    pub fn check(&self, function: &Function) -> Result {
        let fits = |shape: [u32; 3], limits: [u32; 3]| {
            (0..3).all(|axis| (1..=limits[axis]).contains(&shape[axis]))
        };
        valid(fits(self.grid, MAX_GRID) && fits(self.block, MAX_BLOCK))?;
        valid(function.signature.required_block.is_none_or(|required| required == self.block))?;
        let threads = self.block.iter().product();
        valid(threads <= function.signature.thread_limit())?;
        valid(self.shared_bytes <= function.max_dynamic_shared())?;
        let resident =
            function.resident_blocks(threads, self.shared_bytes.into()) * MULTIPROCESSORS;
        if self.cooperative && self.grid.map(u64::from).iter().product::<u64>() > resident.into() {
            return Err(Code::COOPERATIVE_LAUNCH_TOO_LARGE);
        }
        Ok(())
    }
}

impl Call<'_> {
    fn launch(&mut self, handle: Handle, config: &Config, stream: Handle) -> Result {
        let stream = self.stream(stream)?;
        let context = self.streams[&stream].context;
        let function = self.function_in(handle, context)?;
        self.current()?;
        if function.context != context {
            return Err(self.violation(
                Code::INVALID_HANDLE,
                "the kernel and the stream are of different contexts",
            ));
        }
        let (launch, name) = (self.prepare(&function, config)?, function.signature.name.as_str());
        if self.streams[&stream].capture.is_some() {
            return self.capture(stream, name, Task::kernel(launch, handle));
        }
        self.submit(stream, name, Work::Kernel(Arc::new(launch)))?;
        self.throttle(stream);
        Ok(())
    }

    pub(super) fn prepare(&mut self, function: &Function, config: &Config) -> Result<Launch> {
        config.check(function)?;
        Ok(Launch {
            body: self.body(function)?,
            grid: config.grid,
            block: config.block,
            shared_bytes: config.shared_bytes,
            cooperative: config.cooperative,
            arguments: self.arguments(&function.signature, config.pointers, config.extra)?,
            layout: Arc::clone(&function.signature.layout),
        })
    }

    /// Says whether an attribute makes a launch cooperative or not, unless it is only a hint.
    pub(super) fn launch_attribute(
        &mut self,
        id: u32,
        value: CUlaunchAttributeValue,
    ) -> Result<Option<bool>> {
        let words: [u32; 16] = bytemuck::cast(value.pad);
        match id {
            CU_LAUNCH_ATTRIBUTE_COOPERATIVE => Ok(Some(words[0] != 0)),
            CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION if words[..3] == [1; 3] => Ok(None),
            CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => Err(self.lacks("thread block clusters")),
            CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION if words[0] == 0 => Ok(None),
            CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION => {
                Err(self.lacks("programmatic dependent launches"))
            }
            CU_LAUNCH_ATTRIBUTE_IGNORE
            | CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
            | CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY
            | CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE
            | CU_LAUNCH_ATTRIBUTE_PRIORITY
            | CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP
            | CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN
            | CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => Ok(None),
            _ => Err(self.lacks(format_args!("launch attribute {id}"))),
        }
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
    let config = Config { grid, block, shared_bytes, cooperative: false, pointers, extra };
    enter("cuLaunchKernel", Via::Handle(function), |call| call.launch(function, &config, stream))
}

pub extern "C" fn cuLaunchCooperativeKernel(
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
) -> Code {
    let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
    let config = Config { grid, block, shared_bytes, cooperative: true, pointers, extra: In::NULL };
    enter("cuLaunchCooperativeKernel", Via::Handle(function), |call| {
        call.launch(function, &config, stream)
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
        let mut cooperative = false;
        for attribute in given.attrs.list(given.numAttrs as usize)? {
            cooperative =
                call.launch_attribute(attribute.id, attribute.value)?.unwrap_or(cooperative);
        }
        let config = Config {
            grid: [given.gridDimX, given.gridDimY, given.gridDimZ],
            block: [given.blockDimX, given.blockDimY, given.blockDimZ],
            shared_bytes: given.sharedMemBytes,
            cooperative,
            pointers,
            extra,
        };
        call.launch(function, &config, given.hStream)
    })
}
