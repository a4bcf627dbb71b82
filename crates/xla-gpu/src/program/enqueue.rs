//! The steps that queue work and wait for nothing.

use se_base::unwind::catch;
use se_memory::{ArgumentList, Indirect, Stream};
use se_platform::Access;
use smallvec::SmallVec;
use xla_service::TupleTables;

use super::Size;
use super::frame::{Buffer, Frame, writable};
use super::sizes::Sizes;
use super::thunk::{Action, Argument, Binding, LibraryCall, Thunk, kernel_for};
use crate::Result;

pub(super) fn enqueue(thunk: &Thunk, stream: &Stream, frame: &mut Frame) -> Result<()> {
    match &thunk.action {
        Action::Kernel { kernels, grid, .. } => {
            let kernel = kernel_for(kernels, stream.device())?;
            with_arguments(thunk, stream, frame, |list, sizes| {
                let dims = grid.dims(|size| sizes.get(size), list.as_raw())?;
                thunk.check_grid(&dims, |array| sizes.bytes_of(array))?;
                // SAFETY: whoever added the step vouched for it with buffers of these shapes. Or else it
                // was refused any indirect output, and is a typed kernel whose contract has just been
                // checked, or a host kernel, which sees only slices.
                unsafe { stream.launch(kernel, dims, list) }
            })
        }
        #[cfg(feature = "blas")]
        Action::Gemm { gemm, queue } => {
            let [a, b, c] = [0, 1, 2].map(|operand| thunk.binding(operand).arrays[0]);
            let (gemm, loaded) = (frame.sizes.evaluate(gemm)?, frame.loaded.clone());
            let (a, b) = (frame.get(a, stream)?.clone(), frame.get(b, stream)?.clone());
            let blas = loaded.blas.as_ref().expect("loading made one for this step");
            queue(
                blas,
                stream,
                gemm,
                [a.as_view(), b.as_view()],
                writable(frame.get(c, stream)?).into(),
            )
        }
        Action::LibraryCall { sizes, work } => call_library(thunk, sizes, &**work, stream, frame),
        Action::Copy => copy(thunk, stream, frame),
        Action::Fill(fill) => {
            fill(stream, writable(frame.get(thunk.binding(0).arrays[0], stream)?).into())
        }
        _ => unreachable!("{} waits on the host", thunk.label),
    }
}

fn copy(thunk: &Thunk, stream: &Stream, frame: &mut Frame) -> Result<()> {
    let (from, to) = (thunk.binding(0), thunk.binding(1));
    if !to.shape.is_static() {
        let shape = frame.sizes.shape_of(&from.shape, &from.arrays)?;
        frame.resize(thunk, frame.sizes.receiving(&thunk.changes, to.paired_with(&shape))?);
    }
    from.arrays.iter().zip(&to.arrays).try_for_each(|(&from, &to)| {
        let from = frame.get(from, stream)?.clone();
        stream.copy(&*from, writable(frame.get(to, stream)?))
    })
}

fn call_library(
    thunk: &Thunk,
    sizes: &[Size],
    work: &LibraryCall,
    stream: &Stream,
    frame: &mut Frame,
) -> Result<()> {
    let sizes: SmallVec<[_; 4]> = sizes.iter().map(|&size| frame.sizes.get(size)).collect();
    let mut has_begun = false;
    let outcome = with_arguments(thunk, stream, frame, |list, _| {
        let work = |raw: &_, addresses: &_| {
            has_begun = true;
            work(raw, addresses, &sizes)
        };
        // SAFETY: whoever added the step vouched for it with buffers of these shapes.
        catch("it", || unsafe { stream.foreign(list, work) })?
    });
    if outcome.is_err() && has_begun {
        let written = thunk.bindings().filter(|binding| binding.access != Access::Read);
        written.for_each(|binding| frame.discard(&binding.arrays, stream));
    }
    outcome
}

/// Gives `queue` the step's arguments. Those that it writes leave the frame meanwhile.
fn with_arguments(
    thunk: &Thunk,
    stream: &Stream,
    frame: &mut Frame,
    queue: impl FnOnce(ArgumentList<'_>, &Sizes) -> Result<()>,
) -> Result<()> {
    let (mut buffers, mut tables) = (SmallVec::<[Buffer; 16]>::new(), Vec::new());
    for binding in thunk.bindings() {
        let first = buffers.len();
        for &array in &binding.arrays {
            buffers.push(frame.get(array, stream)?.clone());
        }
        if binding.as_table {
            let addresses = buffers[first..].iter().map(|buffer| buffer.address());
            tables.push(TupleTables::write_addresses(stream, &binding.shape, addresses)?);
        }
    }
    thunk.bindings().for_each(|binding| frame.release(&binding.arrays));
    let outcome = list_of(thunk, &frame.sizes, &mut buffers, &tables)
        .and_then(|list| queue(list, &frame.sizes));
    let mut buffers = buffers.into_iter();
    thunk.bindings().for_each(|binding| frame.put(&binding.arrays, buffers.by_ref()));
    outcome
}

fn list_of<'a>(
    thunk: &Thunk,
    sizes: &Sizes,
    buffers: &'a mut [Buffer],
    tables: &'a [TupleTables],
) -> Result<ArgumentList<'a>> {
    let (mut list, mut buffers, mut tables) =
        (ArgumentList::new(), buffers.iter_mut(), tables.iter());
    let mut push_buffers = |list: &mut ArgumentList<'a>, binding: &Binding| {
        for buffer in buffers.by_ref().take(binding.arrays.len()) {
            match binding.access {
                Access::Read => list.push(&**buffer),
                Access::Overwrite => list.push(writable(buffer).as_output()),
                _ => list.push(writable(buffer)),
            };
        }
    };
    for argument in &thunk.arguments {
        match argument {
            Argument::Value(bytes) => _ = list.push_bytes(bytes),
            Argument::Dynamic(value) => _ = list.push_bytes(&sizes.evaluate(value)?),
            Argument::Buffer(binding) if binding.as_table => {
                let mut leaves = ArgumentList::new();
                push_buffers(&mut leaves, binding);
                list.push((tables.next().expect("each has a table").buffer(), Indirect(leaves)));
            }
            Argument::Buffer(binding) => push_buffers(&mut list, binding),
        }
    }
    Ok(list)
}
