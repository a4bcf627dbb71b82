//! CUDA arrays. They can be copied to and from, but there are no textures or surfaces to read them.

use super::call::{Call, Via, enter};
use super::copy::{End, copy};
use super::header::*;
use super::memory::ALIGNMENT;
use super::pointer::{In, Out};
use crate::Mode;
use crate::code::{Code, Result, valid};
use crate::engine::Array;
use crate::handle::Handle;
use crate::memory::Class;
use crate::params::CUDA_ARRAY3D_DESCRIPTOR;

/// The most elements along any axis of an array, and the most layers.
pub(super) const MAX_ARRAY_SIDE: u32 = 16 << 10;
pub(super) const MAX_ARRAY_LAYERS: u32 = 2 << 10;

impl CUDA_ARRAY3D_DESCRIPTOR {
    fn has_valid_shape(&self) -> bool {
        let Self { Width, Height, Depth, Flags, .. } = *self;
        let (is_layered, faces) = (Flags & CUDA_ARRAY3D_LAYERED != 0, 6);
        let max_depth = if is_layered { MAX_ARRAY_LAYERS } else { MAX_ARRAY_SIDE };
        let fits = Width.max(Height) <= MAX_ARRAY_SIDE.into() && Depth <= max_depth.into();
        let agrees_with_flags = match (Flags & CUDA_ARRAY3D_CUBEMAP != 0, is_layered) {
            (true, true) => Width == Height && Depth > 0 && Depth % faces == 0,
            (true, false) => Width == Height && Depth == faces,
            (false, true) => Depth > 0,
            (false, false) => Height > 0 || Depth == 0,
        };
        let can_gather = Flags & CUDA_ARRAY3D_TEXTURE_GATHER == 0 || Height > 0 && Depth == 0;
        Width > 0 && fits && agrees_with_flags && can_gather
    }
}

impl Call<'_> {
    pub(super) fn array(&mut self, handle: Handle) -> Result<Array> {
        self.arrays.get(&handle).cloned().ok_or_else(|| self.stale("array", handle))
    }

    fn create_array(&mut self, array: Out<Handle>, descriptor: CUDA_ARRAY3D_DESCRIPTOR) -> Result {
        const KNOWN: u32 = CUDA_ARRAY3D_LAYERED
            | CUDA_ARRAY3D_SURFACE_LDST
            | CUDA_ARRAY3D_CUBEMAP
            | CUDA_ARRAY3D_TEXTURE_GATHER;
        let owner = self.current_outside_capture()?;
        let CUDA_ARRAY3D_DESCRIPTOR { Width, Height, Depth, Format, NumChannels, Flags } =
            descriptor;
        let channel_bytes = match Format {
            _ if Flags & !KNOWN != 0 => {
                return Err(self.lacks(format_args!("array flags {Flags:#x}")));
            }
            CU_AD_FORMAT_UNSIGNED_INT8 | CU_AD_FORMAT_SIGNED_INT8 => 1,
            CU_AD_FORMAT_UNSIGNED_INT16 | CU_AD_FORMAT_SIGNED_INT16 | CU_AD_FORMAT_HALF => 2,
            CU_AD_FORMAT_UNSIGNED_INT32 | CU_AD_FORMAT_SIGNED_INT32 | CU_AD_FORMAT_FLOAT => 4,
            _ => return Err(self.lacks(format_args!("array format {Format:#x}"))),
        };
        valid(
            !array.is_null() && [1, 2, 4].contains(&NumChannels) && descriptor.has_valid_shape(),
        )?;
        let extent = [Width * u64::from(channel_bytes * NumChannels), Height.max(1), Depth.max(1)];
        let region = self.allocate(owner, extent.iter().product(), ALIGNMENT, Class::Device)?;
        let handle = self.new_handle();
        self.arrays.insert(handle, Array { region, descriptor, extent });
        array.put(handle)
    }
}

pub extern "C" fn cuArray3DCreate_v2(
    array: Out<Handle>,
    shape: In<CUDA_ARRAY3D_DESCRIPTOR>,
) -> Code {
    enter("cuArray3DCreate", Via::Context, |call| call.create_array(array, shape.get()?))
}

pub extern "C" fn cuArrayCreate_v2(array: Out<Handle>, shape: In<CUDA_ARRAY_DESCRIPTOR>) -> Code {
    enter("cuArrayCreate", Via::Context, |call| {
        let CUDA_ARRAY_DESCRIPTOR { Width, Height, Format, NumChannels } = shape.get()?;
        let shape =
            CUDA_ARRAY3D_DESCRIPTOR { Width, Height, Depth: 0, Format, NumChannels, Flags: 0 };
        call.create_array(array, shape)
    })
}

pub extern "C" fn cuArray3DGetDescriptor_v2(
    shape: Out<CUDA_ARRAY3D_DESCRIPTOR>,
    array: Handle,
) -> Code {
    enter("cuArray3DGetDescriptor", Via::Handle(array), |call| {
        shape.put(call.array(array)?.descriptor)
    })
}

pub extern "C" fn cuArrayGetDescriptor_v2(
    shape: Out<CUDA_ARRAY_DESCRIPTOR>,
    array: Handle,
) -> Code {
    enter("cuArrayGetDescriptor", Via::Handle(array), |call| {
        let CUDA_ARRAY3D_DESCRIPTOR { Width, Height, Depth, Format, NumChannels, .. } =
            call.array(array)?.descriptor;
        valid(Depth == 0)?;
        shape.put(CUDA_ARRAY_DESCRIPTOR { Width, Height, Format, NumChannels })
    })
}

pub extern "C" fn cuArrayDestroy(array: Handle) -> Code {
    enter("cuArrayDestroy", Via::Handle(array), |call| {
        let address = call.array(array)?.region.start;
        call.synchronize_before_free(address);
        let region = call.array(array)?.region;
        call.arrays.remove(&array);
        call.free(&region);
        call.block_in_mode(Mode::BlockingFree, region.device);
        Ok(())
    })
}

pub extern "C" fn cuMemcpyHtoA_v2(to: Handle, offset: u64, from: u64, bytes: u64) -> Code {
    copy("cuMemcpyHtoA", End::Array(to, offset), End::Host(from), bytes, None)
}

pub extern "C" fn cuMemcpyAtoH_v2(to: u64, from: Handle, offset: u64, bytes: u64) -> Code {
    copy("cuMemcpyAtoH", End::Host(to), End::Array(from, offset), bytes, None)
}
