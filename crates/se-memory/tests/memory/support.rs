//! Short ways to say what most tests need.

use std::fmt::Debug;
use std::pin::{Pin, pin};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};

use se_memory::allocator::AllocatorOptions;
use se_memory::{
    Code, Device, DeviceBuffer, DeviceOptions, Error, LaunchDims, Result, Stream, View, ViewMut,
};
use test_support::{Gate, Kernels, Rig};

pub const ONE: LaunchDims = LaunchDims::single();

pub const MIB: usize = 1 << 20;
pub const PAGE: usize = 2 * MIB;

pub fn device_with(rig: &Rig, memory: AllocatorOptions) -> Device {
    Device::with_options(rig.executor(0).clone(), DeviceOptions::new().memory(memory))
}

/// Only the test itself gives its cache back, so that its figures are exact.
pub fn device_of(rig: &Rig, limit: usize) -> Device {
    device_with(rig, AllocatorOptions::new().limit(limit).release_after(None))
}

/// The bytes that are live, and those that the allocator holds from the driver.
pub fn live_and_held(device: &Device) -> [usize; 2] {
    let stats = device.allocator().stats();
    [stats.live_bytes, stats.reserved_bytes]
}

pub fn device(rig: &Rig) -> Device {
    warm_device(rig, 0)
}

/// A driver may wait for the device as it maps memory, so a pool must not grow behind a gate.
pub fn warm_device(rig: &Rig, index: usize) -> Device {
    let device = Device::new(rig.executor(index).clone());
    device.allocator().warm_up(1).expect("a page of device memory");
    device
}

pub fn streams<const N: usize>(device: &Device) -> [Stream; N] {
    std::array::from_fn(|_| device.create_stream().expect("a stream"))
}

/// Holds back whatever is queued from now on.
pub fn stall(rig: &Rig, stream: &Stream) -> Gate {
    // SAFETY: a gate touches no buffer.
    unsafe { stream.foreign((), |raw, _| Ok(rig.stall(raw))) }.expect("a healthy stream")
}

pub fn kernels<'a>(rig: &'a Rig, stream: &Stream) -> &'a Kernels {
    rig.kernels((0..).find(|&index| rig.executor(index) == stream.device().executor()).unwrap())
}

pub fn counting(first: u32, len: usize) -> Vec<u32> {
    (0..len as u32).map(|index| first.wrapping_add(index)).collect()
}

/// Makes a kernel write [`counting`] numbers.
pub fn iota<'a>(rig: &Rig, on: &Stream, to: impl Into<ViewMut<'a, u32>>, first: u32) -> Result<()> {
    let to = to.into();
    let len = to.len() as u32;
    // SAFETY: the kernel writes exactly `len` elements.
    unsafe { on.launch(&kernels(rig, on).iota, ONE, (to.into_output(), first, len)) }
}

pub fn new_iota(rig: &Rig, on: &Stream, first: u32, len: usize) -> Result<DeviceBuffer<u32>> {
    let mut buffer = on.allocate(len)?;
    iota(rig, on, &mut buffer, first).map(|()| buffer)
}

pub fn add_constant<'a>(
    rig: &Rig,
    on: &Stream,
    to: impl Into<ViewMut<'a, u32>>,
    value: u32,
) -> Result<()> {
    let to = to.into();
    let len = to.len() as u32;
    // SAFETY: the kernel touches exactly `len` elements.
    unsafe { on.launch(&kernels(rig, on).add_constant, ONE, (to, value, len)) }
}

pub fn add<'a>(
    rig: &Rig,
    on: &Stream,
    a: impl Into<View<'a, u32>>,
    b: impl Into<View<'a, u32>>,
    sum: impl Into<ViewMut<'a, u32>>,
) -> Result<()> {
    let (a, b, sum) = (a.into(), b.into(), sum.into());
    let len = sum.len();
    assert_eq!((a.len(), b.len()), (len, len));
    // SAFETY: the kernel touches exactly `len` elements of each, and writes the last whole.
    unsafe { on.launch(&kernels(rig, on).add, ONE, (a, b, sum.into_output(), len as u32)) }
}

pub fn launch_empty(rig: &Rig, on: &Stream) -> Result<()> {
    // SAFETY: the kernel touches nothing.
    unsafe { on.launch(&kernels(rig, on).empty, ONE, ()) }
}

/// Queues a kernel that fails the stream on the host, and the device on CUDA.
pub fn fault(rig: &Rig, on: &Stream) -> Result<()> {
    // SAFETY: the kernel touches nothing.
    unsafe { on.launch(&kernels(rig, on).fault, ONE, ()) }
}

/// Fails one stream, on any platform, and leaves its device well.
pub fn fail_by_callback(stream: &Stream) -> Error {
    stream.on_complete(|_| Err(Error::new(Code::Aborted, "disk full"))).expect("a healthy stream");
    stream.block_host_until_done().expect_err("the callback failed")
}

#[track_caller]
pub fn code<T: Debug>(result: Result<T>) -> Code {
    result.expect_err("it should have been refused").code()
}

#[track_caller]
pub fn assert_fails_with<T: Debug>(result: Result<T>, expected: &Error) {
    let error = result.expect_err("it should have failed");
    assert_eq!((error.code(), error.to_string()), (expected.code(), expected.to_string()));
}

struct OnWake<F>(F);

impl<F: Fn() + Send + Sync + 'static> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        (self.0)();
    }
}

pub fn waker(on_wake: impl Fn() + Send + Sync + 'static) -> Waker {
    Arc::new(OnWake(on_wake)).into()
}

pub fn poll<F: Future>(future: Pin<&mut F>, waker: &Waker) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(waker))
}

/// An executor that polls again only when woken, so that a lost wake-up is a hang.
pub fn run<F: IntoFuture>(future: F) -> F::Output {
    let (wake, woken) = mpsc::channel();
    let waker = waker(move || wake.send(()).unwrap_or(()));
    let mut future = pin!(future.into_future());
    loop {
        match poll(future.as_mut(), &waker) {
            Poll::Ready(output) => return output,
            Poll::Pending => woken.recv().expect("the waker is alive"),
        }
    }
}

pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// The first copy from one GPU to another links them, which may wait for the source's work.
pub fn link(to: &Stream, from: &Stream) -> Result<()> {
    to.copy(&from.zeros::<u32>(1)?, &mut to.allocate(1)?)?;
    to.block_host_until_done()
}
