//! Appending steps.

use std::{fmt, mem};

use se_memory::typed::Call;
use se_memory::{Arguments, DeviceAddress, HostKernel, Kernel, LaunchDims, RawStream};
use xla_literal::{NativeType, Pred};
use xla_service::RunContext;

use super::callback::Literals;
use super::operands::Operand;
use super::thunk::{Action, Grid, Loop};
use super::{Dynamic, HostOperands, OperandList, ProgramBuilder, Size, Var};
use crate::Result;

/// A step as it was appended, not yet checked.
pub(super) struct Draft {
    pub(super) name: Option<String>,
    pub(super) action: Action,
    pub(super) operands: Vec<Operand>,
    pub(super) body: Vec<Draft>,
}

/// The step that was just appended.
pub struct Step<'a>(&'a mut Draft);

impl Step<'_> {
    /// Gives it a name, which messages show beside its number and kind.
    pub fn named(self, name: impl Into<String>) -> Self {
        self.0.name = Some(name.into());
        self
    }
}

impl fmt::Debug for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Step({})", self.0.action.describe())
    }
}

impl ProgramBuilder {
    /// Launches a [typed kernel](se_memory::kernel), as in `launch(axpy.bind(2.0, x, y.updated(), n))`.
    ///
    /// | The parameter | Takes |
    /// |---|---|
    /// | `&[T]` | a `Var<T>` |
    /// | `&mut [T]`, `&out [T]` | its [`updated`](Var::updated) or [`output`](Var::output). The declaration decides which it is |
    /// | a scalar | itself, a [`Dynamic`] of it, or for an integer a [`Size`] |
    ///
    /// Its lengths and conditions are checked when the program is built, at the sizes' bounds, and again
    /// at each launch.
    ///
    /// ```compile_fail,E0277
    /// # se_memory::kernel! { struct Scale(x: &mut [f32; n], n: u32) { grid: [n], block: [1] } }
    /// # fn build(scale: &Scale, builder: &mut xla_gpu::ProgramBuilder) {
    /// let x = builder.in_place::<f32>([4]);
    /// builder.launch(scale.bind(x, 4)); // The kernel writes `x`.
    /// # }
    /// ```
    /// ```compile_fail,E0277
    /// # se_memory::kernel! { struct Scale(x: &mut [f32; n], n: u32) { grid: [n], block: [1] } }
    /// # fn build(scale: &Scale, builder: &mut xla_gpu::ProgramBuilder) {
    /// let x = builder.in_place::<i32>([4]);
    /// builder.launch(scale.bind(x.updated(), 4)); // The kernel takes `f32`.
    /// # }
    /// ```
    pub fn launch(&mut self, call: Call<OperandList>) -> Step<'_> {
        let (contract, operands) = call.into_parts();
        let (kernels, grid) = (contract.kernels().to_vec(), Grid::Declared(contract));
        self.append(Action::Kernel { kernels, grid, is_vouched_for: false }, operands)
    }

    /// Launches a kernel of any platform. Give one for each device that the program will run on; a
    /// host kernel serves every host device. The grid may [follow sizes](Size::map).
    ///
    /// # Safety
    /// With these dimensions and values, at any sizes, and whatever the buffers hold when the step runs, each kernel
    /// touches only the buffers among its [operands](OperandList), within their bounds and as each is marked, and
    /// writes every output whole. A buffer's address may change from one step to the next, and an
    /// argument's need only be aligned to the size of its elements.
    pub unsafe fn kernel<'k>(
        &mut self,
        kernels: impl IntoIterator<Item = &'k Kernel>,
        dims: impl Into<Dynamic<LaunchDims>>,
        operands: impl Arguments<'static, OperandList>,
    ) -> Step<'_> {
        let (kernels, grid) = (kernels.into_iter().cloned().collect(), Grid::Given(dims.into()));
        self.append(Action::Kernel { kernels, grid, is_vouched_for: true }, operands)
    }

    /// Launches a host kernel, which is safe because it sees its memory as slices.
    pub fn host_kernel(
        &mut self,
        kernel: &HostKernel,
        operands: impl Arguments<'static, OperandList>,
    ) -> Step<'_> {
        let (kernels, grid) =
            (vec![kernel.clone().into()], Grid::Given(LaunchDims::single().into()));
        self.append(Action::Kernel { kernels, grid, is_vouched_for: false }, operands)
    }

    /// Multiplies matrices, as [`Blas::gemm`](se_memory::Blas::gemm) does. The product may
    /// [follow sizes](Size::map), and `c` is [`updated`](Var::updated) if it has a `beta`.
    #[cfg(feature = "blas")]
    pub fn gemm<T: se_memory::GemmElement<C>, C: se_memory::Element>(
        &mut self,
        gemm: impl Into<Dynamic<se_memory::Gemm>>,
        a: Var<T>,
        b: Var<T>,
        c: super::Written<C>,
    ) -> Step<'_> {
        let queue: super::thunk::QueueGemm = |blas, stream, gemm, [a, b], c| {
            blas.gemm(stream, gemm, a.cast::<T>()?, b.cast::<T>()?, c.cast::<C>()?)
        };
        self.append(Action::Gemm { gemm: gemm.into(), queue }, (a, b, c))
    }

    /// Gives the raw stream and some buffers to foreign work, such as a cuDNN call.
    ///
    /// `work` receives the address of each array among `buffers`, in order. It is called on the thread
    /// that queues the run, so it should queue its work and not wait for it.
    ///
    /// # Safety
    /// Each call of `work` touches these buffers only through work queued on the given stream before it
    /// returns, within their bounds and as each is marked, and writes every output whole.
    pub unsafe fn library_call(
        &mut self,
        buffers: impl Arguments<'static, OperandList>,
        work: impl Fn(&RawStream, &[DeviceAddress]) -> Result<()> + Send + Sync + 'static,
    ) -> Step<'_> {
        // SAFETY: the caller's contract.
        unsafe { self.library_call_with_sizes(buffers, [], move |raw, at, []| work(raw, at)) }
    }

    /// [`Self::library_call`] for buffers whose sizes vary: `work` also receives each of `sizes`.
    ///
    /// # Safety
    /// As [`Self::library_call`], at any sizes.
    pub unsafe fn library_call_with_sizes<const N: usize>(
        &mut self,
        buffers: impl Arguments<'static, OperandList>,
        sizes: [Size; N],
        work: impl Fn(&RawStream, &[DeviceAddress], [usize; N]) -> Result<()> + Send + Sync + 'static,
    ) -> Step<'_> {
        let work = Box::new(move |raw: &_, addresses: &_, sizes: &[usize]| {
            work(raw, addresses, std::array::from_fn(|index| sizes[index]))
        });
        self.append(Action::LibraryCall { sizes: sizes.into(), work }, buffers)
    }

    /// Copies a buffer to another of the same shape, layout included, or of one that admits it.
    pub fn copy<T>(&mut self, from: Var<T>, to: Var<T>) -> Step<'_> {
        self.append(Action::Copy, (from, to.output()))
    }

    /// Sets every element.
    pub fn fill<T: NativeType>(&mut self, to: Var<T>, value: T) -> Step<'_> {
        let fill = Action::Fill(Box::new(move |stream, to| stream.fill(to.cast()?, value)));
        self.append(fill, to.output())
    }

    /// Calls a function on a thread that may block, once every earlier step has finished and before
    /// any later one starts.
    ///
    /// It receives the contents of `buffers` as [slices](HostOperands), and what it leaves in the
    /// written ones is uploaded. An error or a panic fails the execution. It should wait only through
    /// [`RunContext::block_on`], which can be cancelled.
    pub fn host_callback<B: HostOperands>(
        &mut self,
        buffers: B,
        callback: impl Fn(&RunContext<'_>, B::Slices<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Step<'_> {
        let call = Action::HostCallback(Box::new(move |context, literals| {
            callback(context, B::borrow(&mut Literals(literals.iter_mut()))?)
        }));
        self.append(call, buffers)
    }

    /// Waits for the device, and sets a size to the one element of `count`.
    ///
    /// The run fails with `InvalidArgument` if that is negative or above the bound.
    pub fn set_size<T: NativeType + Into<i128>>(&mut self, size: Size, count: Var<T>) -> Step<'_> {
        let decode = |bytes: &[u8]| bytemuck::pod_read_unaligned::<T>(bytes).into();
        self.append(Action::SetSize { size, decode }, count)
    }

    /// Waits for the infeed's next item, whose device memory becomes `into` without a copy.
    ///
    /// The run fails with `OutOfRange` if the feed has ended, and with `InvalidArgument` if the item
    /// has another shape or a size that does not fit, in which case it stays in the queue.
    pub fn infeed<T>(&mut self, into: Var<T>) -> Step<'_> {
        self.append(Action::Infeed, into.output())
    }

    /// Waits for room in the outfeed, and queues the download of what `value` now holds.
    pub fn outfeed<T>(&mut self, value: Var<T>) -> Step<'_> {
        self.append(Action::Outfeed, value)
    }

    /// Runs the steps that `body` appends `count` times.
    pub fn repeat(&mut self, count: u64, body: impl FnOnce(&mut Self)) -> Step<'_> {
        self.append_loop(Loop::Repeat(count), (), body)
    }

    /// Runs the steps that `body` appends for as long as a predicate of one element is true. The host
    /// reads it from the device before each iteration.
    pub fn while_true(&mut self, predicate: Var<Pred>, body: impl FnOnce(&mut Self)) -> Step<'_> {
        self.append_loop(Loop::WhileTrue, predicate, body)
    }

    /// Until the infeed ends, takes each item as [`Self::infeed`] does and runs the steps that `body`
    /// appends.
    pub fn for_each_infeed<T>(&mut self, into: Var<T>, body: impl FnOnce(&mut Self)) -> Step<'_> {
        self.append_loop(Loop::ForEachInfeed, into.output(), body)
    }

    fn append_loop(
        &mut self,
        kind: Loop,
        operands: impl Arguments<'static, OperandList>,
        body: impl FnOnce(&mut Self),
    ) -> Step<'_> {
        let outer = mem::take(&mut self.drafts);
        body(self);
        let inner = mem::replace(&mut self.drafts, outer);
        let step = self.append(Action::Loop(kind), operands);
        step.0.body = inner;
        step
    }

    pub(super) fn append(
        &mut self,
        action: Action,
        operands: impl Arguments<'static, OperandList>,
    ) -> Step<'_> {
        let mut list = OperandList::new();
        list.push(operands);
        let index = self.drafts.len();
        self.drafts.push(Draft { name: None, action, operands: list.0, body: Vec::new() });
        Step(&mut self.drafts[index])
    }
}
