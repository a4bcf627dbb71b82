//! Devices, values and work on them.

use se_memory::allocator::AllocatorOptions;
use se_memory::{Device, DeviceOptions, LaunchDims, Stream};
use test_support::{Gate, Kernels, Rig};
use xla_literal::{Literal, Shape};
use xla_service::*;

pub const ONE: LaunchDims = LaunchDims::single();

pub fn device(rig: &Rig) -> Device {
    Device::new(rig.executor(0).clone())
}

/// A device whose two pinned pools each hold at most `bytes`.
pub fn device_pinning(rig: &Rig, bytes: usize) -> Device {
    let limit = || AllocatorOptions::new().limit(bytes);
    let options = DeviceOptions::new().pinned(limit()).downloads(limit());
    Device::with_options(rig.executor(0).clone(), options)
}

pub fn scalar() -> Shape {
    Shape::scalar::<u32>()
}

pub fn shape(text: &str) -> Shape {
    text.parse().unwrap()
}

pub fn number(value: u32) -> Literal {
    Literal::scalar(value)
}

/// No two leaves, and no two nearby bytes, are alike.
pub fn patterned(text: &str) -> Result<Literal> {
    let mut literal = Literal::zeros(&shape(text))?;
    let bytes = literal.leaves_mut().flat_map(|(_, bytes)| bytes);
    bytes.enumerate().for_each(|(index, byte)| *byte = (index % 251) as u8);
    Ok(literal)
}

/// Adds to every element of leaf 0.
pub fn add_to(kernels: &Kernels, on: &Stream, value: &mut DeviceValue, addend: u32) -> Result<()> {
    let data = value.leaf_mut::<u32>(0)?;
    let len = data.len() as u32;
    // SAFETY: the kernel touches exactly `len` elements.
    unsafe { on.launch(&kernels.add_constant, ONE, (data, addend, len)) }
}

pub fn plus(kernels: &Kernels, on: &Stream, value: &DeviceValue, n: u32) -> Result<DeviceValue> {
    let mut sum = value.copy_to(on)?;
    add_to(kernels, on, &mut sum, n).map(|()| sum)
}

/// Fails the stream on the host, and the device on CUDA.
pub fn fault(kernels: &Kernels, on: &Stream) -> Result<()> {
    // SAFETY: the kernel touches nothing.
    unsafe { on.launch(&kernels.fault, ONE, ()) }
}

pub fn stall(rig: &Rig, stream: &Stream) -> Gate {
    // SAFETY: a gate touches no buffer.
    unsafe { stream.foreign((), |raw, _| Ok(rig.stall(raw))) }.unwrap()
}

pub fn upload(on: &Stream, literal: &Literal) -> Result<DeviceValue> {
    GenericTransferManager::new().transfer_literal_to_device(on, literal, literal.shape())
}

/// Growing a pool may wait for the device, so this comes before a gate is closed.
pub fn warm_up(device: &Device) {
    for pool in [device.allocator(), device.pinned_allocator(), device.download_allocator()] {
        pool.warm_up((pool.limit() / 2).min(4 << 20)).unwrap();
    }
}

pub fn behind_gate(rig: &Rig, device: &Device, value: u32) -> (DeviceValue, Gate) {
    warm_up(device);
    let stream = device.create_stream().unwrap();
    let gate = stall(rig, &stream);
    (upload(&stream, &number(value)).unwrap(), gate)
}

pub fn read(value: &DeviceValue) -> Result<Literal> {
    let Some(device) = value.device() else { return Literal::zeros(value.shape()) };
    let stream = device.create_stream()?;
    GenericTransferManager::new().transfer_literal_from_device(&stream, value, value.shape())
}
