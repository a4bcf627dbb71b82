//! Small devices, kernels and races.

use std::sync::{Arc, Mutex};

use futures_lite::future::poll_once;
use se_memory::allocator::{AllocatorOptions, Growth};
use se_memory::{
    Code, Device, DeviceBuffer, DeviceOptions, Error, HostKernel, LaunchDims, Platform, Stream,
};
pub use shuttle::future::block_on;
use xla_literal::{Literal, Shape};
use xla_service::{Backend, DeviceValue, Executable, RunContext, Service, Signature};

/// Runs two things at once.
pub fn race<A: Send, B>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
    shuttle::thread::scope(|scope| {
        let first = scope.spawn(first);
        let second = second();
        (first.join().unwrap(), second)
    })
}

/// Polls a future once, and drops it.
pub fn poll_and_drop<F: Future>(future: F) -> Option<F::Output> {
    block_on(poll_once(future))
}

pub fn device() -> Device {
    device_with(AllocatorOptions::new().limit(8192).growth(Growth::Arena))
}

pub fn device_with(memory: AllocatorOptions) -> Device {
    let pinned = AllocatorOptions::new().limit(8192).growth(Growth::Arena);
    let options = DeviceOptions::new().memory(memory).pinned(pinned.clone()).downloads(pinned);
    Device::with_options(Platform::host().executor(0).unwrap(), options)
}

pub fn streams<const N: usize>(device: &Device) -> [Stream; N] {
    std::array::from_fn(|_| device.create_stream().unwrap())
}

pub fn filled(stream: &Stream, value: i32) -> DeviceBuffer<i32> {
    let mut buffer = stream.allocate(1).unwrap();
    stream.fill(&mut buffer, value).unwrap();
    buffer
}

pub fn failure() -> Error {
    Error::new(Code::Internal, "it broke")
}

/// What has happened, in order. The model does not see it, so it orders nothing.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<i32>>>);

impl Log {
    pub fn push(&self, entry: i32) {
        self.0.lock().unwrap().push(entry);
    }

    pub fn entries(&self) -> Vec<i32> {
        self.0.lock().unwrap().clone()
    }

    pub fn has(&self, entry: i32) -> bool {
        self.entries().contains(&entry)
    }

    /// Queues a kernel that logs `entry`.
    pub fn queue(&self, stream: &Stream, entry: i32) {
        let log = self.clone();
        let kernel = HostKernel::new("log", move |entry: i32| log.push(entry));
        stream.launch_host(&kernel, LaunchDims::single(), entry).unwrap();
    }

    /// Queues a kernel that logs what it finds in `buffer`.
    pub fn queue_read(&self, stream: &Stream, buffer: &DeviceBuffer<i32>) {
        let log = self.clone();
        let kernel = HostKernel::new("read", move |found: &[i32]| log.push(found[0]));
        stream.launch_host(&kernel, LaunchDims::single(), buffer).unwrap();
    }
}

pub fn scalar() -> Shape {
    Shape::array::<i32>(&[]).unwrap()
}

pub fn number(literal: &Literal) -> i32 {
    literal.as_slice::<i32>().unwrap()[0]
}

/// A scalar whose write is queued on `stream`.
pub fn value(stream: &Stream, number: i32) -> DeviceValue {
    DeviceValue::from_buffer(filled(stream, number), &[]).unwrap()
}

pub fn service(device: &Device) -> Service {
    Service::new(Backend::new([device.clone()]).unwrap())
}

type Body = fn(&RunContext<'_>, &mut [DeviceValue]) -> xla_service::Result<DeviceValue>;

struct Function {
    signature: Signature,
    waits_on_host: bool,
    body: Body,
}

impl Executable for Function {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn run(
        &self,
        context: &RunContext<'_>,
        arguments: &mut [DeviceValue],
    ) -> xla_service::Result<DeviceValue> {
        (self.body)(context, arguments)
    }

    fn waits_on_host(&self) -> bool {
        self.waits_on_host
    }
}

/// An executable that runs on a thread of its own.
pub fn hosted(signature: Signature, body: Body) -> Arc<dyn Executable> {
    Arc::new(Function { signature, waits_on_host: true, body })
}

/// An executable that is queued by the caller, once its arguments are.
pub fn straight(signature: Signature, body: Body) -> Arc<dyn Executable> {
    Arc::new(Function { signature, waits_on_host: false, body })
}
