//! Which types and futures may cross threads. Losing that breaks users without changing a signature.
//!
//! The compiler makes these checks, so nothing here runs.

use xla_gpu::se_memory::{self, allocator, recording, se_platform};
use xla_gpu::xla_literal::{self, Literal, Shape};
use xla_gpu::{program, xla_service};

const fn shareable<T: Send + Sync>() {}
const fn sendable<T: Send>() {}
const fn error<T: std::error::Error + Send + Sync + 'static>() {}

macro_rules! check {
    ($bound:ident: $($module:ident::{$($name:ident $(<$argument:tt>)?),* $(,)?}),* $(,)?) => {
        const _: () = { $($($bound::<$module::$name $(<$argument>)?>();)*)* };
    };
}

check!(shareable:
    se_platform::{
        AddressRange, DeviceMemory, Discovery, HostKernel, Kernel, Module, PinnedMemory, Platform,
        RawArguments, RawCapture, RawEvent, RawGraph, RawStream, StreamExecutor,
    },
    se_memory::{
        ArgumentList, Completion, Device, DeviceBuffer<f32>, DeviceOptions, Event, Graph<()>, Output<f32>,
        PinnedBuffer<f32>, PooledStream, Stream, StreamPool, TemporaryDeviceMemory<f32>,
        TemporaryMemoryManager, View<f32>, ViewMut<f32>,
    },
    allocator::{Allocation, BfcAllocator, CudaHostAllocator, DeviceSubAllocator, Region, Snapshot, Trace},
    recording::{Recording, Timeline},
    xla_literal::{ArrayView, Literal, NamedArrays, Shape},
    xla_service::{
        AllocationTracker, AsyncExecution, Backend, CancellationToken, DeviceValue, Download,
        ExecutionTracker, Finished, Service, Signature, Staging, TupleTables,
    },
    xla_gpu::{
        GpuTransferManager, InfeedBuffer, InfeedManager, InfeedProducer, InfeedSlot, InfeedTurn,
        OutfeedManager, OutfeedProducer, Program, ProgramBuilder,
    },
    program::{OperandList, Var<f32>, Written<f32>},
    cuda_sim::{Builder, Finding, Gate, Lease, Trigger},
    ptx_vm::{FlatMemory, Kernel, Module},
);

check!(sendable: xla_service::{ExecuteOptions, Extensions});

check!(error:
    se_memory::{Error, Rejected<()>},
    allocator::{Exhaustion},
    xla_literal::{Error},
    xla_service::{Error},
    cuda_sim::{Error},
    ptx_vm::{Fault, ParseError},
);

fn spawnable(_: impl IntoFuture<IntoFuture: Send>) {}

const _: fn(se_memory::Stream, se_memory::Event, se_memory::PinnedBuffer<f32>) =
    |stream, event, buffer| {
        spawnable(stream.done());
        spawnable(event);
        spawnable(buffer.ready());
    };

const _: fn(xla_service::Service, xla_service::AsyncExecution, xla_service::Download) =
    |service, execution, download| {
        spawnable(service.wait_async(xla_service::ExecutionHandle::new(1)));
        spawnable(service.download_async(execution.result(), 0));
        spawnable(service.allocation_tracker().resolve_async(execution.result(), 0));
        spawnable(execution.done());
        spawnable(download.ready());
        spawnable(xla_service::CancellationToken::new().cancelled());
    };

const _: fn(xla_gpu::InfeedProducer, xla_gpu::InfeedManager) = |producer, infeed| {
    spawnable(producer.send_async(&Literal::token()));
    spawnable(producer.reserve_async(&Shape::Token));
    spawnable(producer.take_turn().reserve_async(&Shape::Token));
    spawnable(infeed.recv_async());
};

const _: fn(xla_gpu::OutfeedProducer, xla_gpu::OutfeedManager) = |producer, outfeed| {
    spawnable(producer.send_async(&xla_service::DeviceValue::unit()));
    spawnable(outfeed.recv_async());
};
