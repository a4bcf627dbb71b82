//! Short ways to say what most tests need.

use std::fmt::Debug;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;
use se_memory::allocator::AllocatorOptions;
use se_memory::{Device, DeviceOptions, LaunchDims, Stream};
use test_support::{Gate, Kernels, Rig};
use xla_gpu::{GpuTransferManager, InfeedManager, InfeedProducer, QueueOptions, Queues};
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

pub fn infeed_of(device: &Device, items: usize) -> (InfeedProducer, InfeedManager) {
    InfeedManager::open(device, QueueOptions::new().max_items(items))
}

/// A service with default queues.
pub struct Site {
    pub service: Service,
    pub manager: Arc<GpuTransferManager>,
    pub device: Device,
}

impl Site {
    pub fn new(rig: &Rig) -> Self {
        Self::with_devices(rig, 1)
    }

    pub fn with_devices(rig: &Rig, count: usize) -> Self {
        let manager = Arc::new(GpuTransferManager::new());
        let devices = (0..count).map(|index| Device::new(rig.executor(index).clone()));
        let backend = Backend::new(devices).unwrap().with_transfer_manager(manager.clone());
        Self { device: backend.devices()[0].clone(), service: Service::new(backend), manager }
    }

    pub fn put(&self, value: u32) -> GlobalDataHandle {
        self.transfer_to_device(&number(value), 0).unwrap()
    }

    pub fn get(&self, handle: GlobalDataHandle) -> Result<u32> {
        Ok(self.transfer_from_device(handle, 0)?.to_scalar()?)
    }

    /// A value that is not written until the gate opens, which holds back whatever reads it.
    pub fn put_behind_gate(&self, rig: &Rig, value: u32) -> (GlobalDataHandle, Gate) {
        let (value, gate) = behind_gate(rig, &self.device, value);
        (self.allocation_tracker().register(&[value]).unwrap(), gate)
    }

    pub fn start(&self, script: &Arc<Script>, arguments: &[GlobalDataHandle]) -> ExecutionHandle {
        self.start_with(script, arguments, ExecuteOptions::new())
    }

    pub fn start_with(
        &self,
        script: &Arc<Script>,
        arguments: &[GlobalDataHandle],
        options: ExecuteOptions,
    ) -> ExecutionHandle {
        self.execute_async(script.clone(), arguments, options).unwrap()
    }

    pub fn answer(&self, execution: ExecutionHandle) -> Result<u32> {
        self.get(self.wait(execution)?.result)
    }

    pub fn live_bytes(&self) -> usize {
        self.device.allocator().stats().live_bytes
    }
}

impl std::ops::Deref for Site {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.service
    }
}

type Body = dyn Fn(&RunContext<'_>, &mut [DeviceValue]) -> Result<DeviceValue> + Send + Sync;

/// An executable made of a closure.
pub struct Script {
    signature: Signature,
    is_hosted: bool,
    body: Box<Body>,
}

impl Script {
    pub fn new(
        signature: Signature,
        is_hosted: bool,
        body: impl Fn(&RunContext<'_>, &mut [DeviceValue]) -> Result<DeviceValue>
        + Send
        + Sync
        + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { signature, is_hosted, body: Box::new(body) })
    }
}

impl Executable for Script {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn run(&self, context: &RunContext<'_>, arguments: &mut [DeviceValue]) -> Result<DeviceValue> {
        (self.body)(context, arguments)
    }

    fn waits_on_host(&self) -> bool {
        self.is_hosted
    }

    fn name(&self) -> &str {
        "script"
    }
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

/// From one number to another.
pub fn unary() -> Signature {
    Signature::new().parameter(scalar()).returning(scalar())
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

/// Gives its argument plus 1, queued on the caller's thread.
pub fn increment(rig: &Rig) -> Arc<Script> {
    let kernels = rig.kernels(0).clone();
    Script::new(unary(), false, move |run, x| plus(&kernels, run.stream(), &x[0], 1))
}

/// Sends each infeed item, plus 100, to the outfeed, until the feed ends.
pub fn relay(rig: &Rig, devices: usize) -> Arc<Script> {
    let kernels: Vec<_> = (0..devices).map(|index| rig.kernels(index).clone()).collect();
    Script::new(Signature::new().with_infeed().with_outfeed(), true, move |run, _| {
        while let Some(mut item) = run.recv_infeed()? {
            add_to(&kernels[run.replica()], run.stream(), &mut item, 100)?;
            run.send_outfeed(&item)?;
        }
        Ok(DeviceValue::unit())
    })
}

/// Holds executions back on the host.
#[derive(Clone, Default)]
pub struct Latch(CancellationToken);

impl Latch {
    pub fn open(&self) {
        self.0.cancel();
    }

    pub fn pass(&self, run: &RunContext<'_>) -> Result<()> {
        run.block_on(async {
            self.0.cancelled().await;
            Ok(())
        })
    }
}

/// Like [`increment`], but its result is unissued until the latch opens.
pub fn latched_increment(rig: &Rig) -> (Arc<Script>, Latch) {
    let (kernels, latch) = (rig.kernels(0).clone(), Latch::default());
    let inner = latch.clone();
    let script = Script::new(unary(), true, move |run, x| {
        inner.pass(run)?;
        plus(&kernels, run.stream(), &x[0], 1)
    });
    (script, latch)
}

pub fn stall(rig: &Rig, stream: &Stream) -> Gate {
    // SAFETY: a gate touches no buffer.
    unsafe { stream.foreign((), |raw, _| Ok(rig.stall(raw))) }.unwrap()
}

pub fn upload(on: &Stream, literal: &Literal) -> Result<DeviceValue> {
    GenericTransferManager::new().transfer_literal_to_device(on, literal, literal.shape())
}

pub fn behind_gate(rig: &Rig, device: &Device, value: u32) -> (DeviceValue, Gate) {
    let stream = device.create_stream().unwrap();
    let gate = stall(rig, &stream);
    (upload(&stream, &number(value)).unwrap(), gate)
}

pub fn read(value: &DeviceValue) -> Result<Literal> {
    let Some(device) = value.device() else { return Ok(Literal::zeros(value.shape())?) };
    let stream = device.create_stream()?;
    GenericTransferManager::new().transfer_literal_from_device(&stream, value, value.shape())
}

/// The number in an item that must be there.
#[track_caller]
pub fn taken(item: Result<Option<xla_gpu::InfeedBuffer>>) -> u32 {
    read(&item.unwrap().expect("an item")).unwrap().to_scalar().unwrap()
}

/// The number in an outfeed item that must be there.
#[track_caller]
pub fn landed(item: Result<Option<Download>>) -> u32 {
    item.unwrap().expect("an item").leaf::<u32>(0).unwrap()[0]
}

/// Every number up to the end of the feed.
pub fn drain(infeed: &InfeedManager) -> Result<Vec<u32>> {
    let items = std::iter::from_fn(|| infeed.recv().transpose());
    items.map(|item| Ok(read(&*item?)?.to_scalar()?)).collect()
}

pub fn disk_full() -> Error {
    Error::new(Code::Unavailable, "the disk is full")
}

/// Checks the code, and that the message has each of the facts.
#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T>, code: Code, facts: &[&str]) {
    let error = result.expect_err("it should have been refused");
    assert_eq!(error.code(), code, "{error}");
    assert!(facts.iter().all(|fact| error.to_string().contains(fact)), "{facts:?} in: {error}");
}

#[track_caller]
pub fn assert_fails_with<T: Debug>(result: Result<T>, first: &Error) {
    let error = result.expect_err("it should have failed");
    assert_eq!((error.code(), error.to_string()), (first.code(), first.to_string()));
}

/// A waker that notes which thread woke it, each time.
#[derive(Default)]
pub struct Wakes(pub Mutex<Vec<ThreadId>>);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.lock().push(thread::current().id());
    }
}

impl Wakes {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    /// Polls a future once, and gives it back, which shows that it is waiting and can be sent.
    #[track_caller]
    pub fn waiting<F: Future + Send>(self: &Arc<Self>, future: F) -> Pin<Box<F>> {
        let (mut future, waker) = (Box::pin(future), Waker::from(self.clone()));
        let polled = future.as_mut().poll(&mut Context::from_waker(&waker));
        assert!(matches!(polled, Poll::Pending), "it should have waited");
        future
    }
}

#[track_caller]
pub fn waiting<F: Future + Send>(future: F) -> Pin<Box<F>> {
    Wakes::new().waiting(future)
}
