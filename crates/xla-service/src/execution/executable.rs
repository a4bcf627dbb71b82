//! What a service can run.

use std::pin::Pin;

use xla_literal::Shape;

use super::{AsyncRunContext, RunContext};
use crate::data::empty_tuple;
use crate::{DeviceValue, Result};

/// What [`Executable::run_async`] gives.
pub type RunFuture<'a> = Pin<Box<dyn Future<Output = Result<DeviceValue>> + Send + 'a>>;

/// Something that queues work on a stream. `xla-gpu` builds them from steps, or write your own.
pub trait Executable: Send + Sync + 'static {
    /// What it takes and gives. Arguments are checked against this before it runs.
    fn signature(&self) -> &Signature;

    /// Queues one replica's work on [`RunContext::stream`] and returns its result, without waiting for
    /// the device.
    ///
    /// An argument that is [in place](Passing::InPlace) or [donated](Passing::Donated) is writable. An
    /// error or a panic fails the execution and cancels its other replicas.
    ///
    /// # Errors
    /// Any, which every waiter then receives.
    fn run(&self, context: &RunContext<'_>, arguments: &mut [DeviceValue]) -> Result<DeviceValue>;

    /// [`Self::run`] as a future, which the service calls if the executable
    /// [waits on the host](Self::waits_on_host).
    ///
    /// By default it waits for one of the few threads that may block, and calls `run` there. Override it
    /// to hold no thread and no stream while waiting, so that any number can wait at once. It may be
    /// polled on the launching thread until it first has to wait, [paces](AsyncRunContext::pace) a loop or
    /// calls [code that blocks](AsyncRunContext::blocking).
    fn run_async<'a>(
        &'a self,
        context: &'a mut AsyncRunContext<'_>,
        arguments: &'a mut [DeviceValue],
    ) -> RunFuture<'a> {
        Box::pin(context.start_blocking(|context| self.run(context, arguments)))
    }

    /// Whether it may wait, on a queue or on a device's answer. If not, it runs on the launching thread
    /// whenever its arguments are issued and a stream is free, which is much quicker.
    fn waits_on_host(&self) -> bool {
        true
    }

    /// What to call it in messages.
    fn name(&self) -> &str {
        std::any::type_name::<Self>()
    }
}

impl RunContext<'_> {
    /// Runs an executable's [future](Executable::run_async) to its end on this thread and stream. One that
    /// overrides `run_async` implements [`run`](Executable::run) with this.
    ///
    /// # Errors
    /// The executable's.
    pub fn block_on_run(
        &self,
        executable: &dyn Executable,
        arguments: &mut [DeviceValue],
    ) -> Result<DeviceValue> {
        se_base::block_on(executable.run_async(&mut self.to_async(), arguments))
    }
}

/// What an execution may do to an argument.
///
/// Whoever else shares its buffers never sees a change: they are copied first in that case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Passing {
    /// Only reads it.
    Shared,
    /// Updates it. From the launch on, its handle names the updated value. If the execution stops
    /// early, that is the value as the work queued until then leaves it.
    InPlace,
    /// Takes it over, and may make it the result. The launch frees its handle.
    Donated,
}

/// One parameter of a [`Signature`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// The shape that the argument must have, layout included. A dynamic dimension is a bound.
    pub shape: Shape,
    /// What may be done to it.
    pub passing: Passing,
}

/// The parameters, the result and the queues of an [`Executable`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Signature {
    parameters: Vec<Parameter>,
    result: Shape,
    reads_infeed: bool,
    writes_outfeed: bool,
}

impl Signature {
    /// No parameters, and the empty tuple as result.
    pub fn new() -> Self {
        Self {
            parameters: Vec::new(),
            result: empty_tuple(),
            reads_infeed: false,
            writes_outfeed: false,
        }
    }

    /// Adds a parameter that is only read.
    pub fn parameter(self, shape: Shape) -> Self {
        self.parameter_passed(shape, Passing::Shared)
    }

    /// Adds a parameter.
    pub fn parameter_passed(mut self, shape: Shape, passing: Passing) -> Self {
        self.parameters.push(Parameter { shape, passing });
        self
    }

    /// Sets the result's shape.
    pub fn returning(mut self, shape: Shape) -> Self {
        self.result = shape;
        self
    }

    /// Declares that it reads an infeed: the device's default one, unless the launch gives another.
    pub fn with_infeed(mut self) -> Self {
        self.reads_infeed = true;
        self
    }

    /// Declares that it writes an outfeed: the device's default one, unless the launch gives another.
    pub fn with_outfeed(mut self) -> Self {
        self.writes_outfeed = true;
        self
    }

    /// Whether it reads an infeed.
    pub fn reads_infeed(&self) -> bool {
        self.reads_infeed
    }

    /// Whether it writes an outfeed.
    pub fn writes_outfeed(&self) -> bool {
        self.writes_outfeed
    }

    /// The parameters, in order.
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// The result's shape.
    pub fn result(&self) -> &Shape {
        &self.result
    }
}

impl Default for Signature {
    fn default() -> Self {
        Self::new()
    }
}
