//! Our memory in the shape of cudarc's traits.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut, DeviceSlice, HostSlice, SyncOnDrop};
use se_platform::DeviceAddress;

use super::OtherStreams;
use crate::storage::{Target, Use};
use crate::{ArgumentList, DeviceBuffer, PinnedBuffer, View, ViewMut};

/// What [`SharedStream::lend`](super::SharedStream::lend) takes.
///
/// | Lent | cudarc receives |
/// |---|---|
/// | `&buffer`, a [`View`] | a [`Loan`], which is a `DevicePtr` |
/// | `&mut buffer`, a [`ViewMut`] | a [`LoanMut`], which is a `DevicePtrMut` too |
/// | `&mut pinned` | a [`PinnedLoan`], which is a `HostSlice` |
/// | a tuple of up to 8 of these, or a `Vec` | the same of their loans |
pub trait Lend<'a>: sealed::Sealed {
    /// What stands for it while it is lent.
    type Loans<'s>;

    #[doc(hidden)]
    fn lend<'s>(self, streams: &'s OtherStreams, list: &mut ArgumentList<'a>) -> Self::Loans<'s>;
}

mod sealed {
    pub trait Sealed {}
}

/// Device memory that cudarc may read.
#[derive(Debug)]
pub struct Loan<'s, T>(Lent<'s, T>);

/// Device memory that cudarc may read and write.
#[derive(Debug)]
pub struct LoanMut<'s, T>(Lent<'s, T>);

/// Pinned memory that cudarc may copy to and from, without waiting for the copy.
///
/// Lend it instead of passing its slice: cudarc takes a copy from a slice to be over when the call
/// returns, which is true of pageable memory only.
#[derive(Debug)]
pub struct PinnedLoan<'s, T>(Lent<'s, T>);

struct Lent<'s, T> {
    address: DeviceAddress,
    len: usize,
    streams: &'s OtherStreams,
    element: PhantomData<fn() -> T>,
}

impl<'s, T> Lent<'s, T> {
    fn new<'a>(
        target: Target<'a>,
        bytes: Range<usize>,
        streams: &'s OtherStreams,
        list: &mut ArgumentList<'a>,
    ) -> Self {
        let (len, usage) = (bytes.len() / size_of::<T>(), Use::reading(target, bytes));
        let address = usage.address();
        list.uses.push(usage);
        Self { address, len, streams, element: PhantomData }
    }

    /// The traits cannot fail, so work that could not be ordered is given no memory to race on.
    fn pointer<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        let entered = self.streams.enter(stream).map(|guard| (self.address.get(), guard));
        entered.unwrap_or((0, SyncOnDrop::Sync(None)))
    }

    fn elements<'a>(&'a self, stream: &'a CudaStream) -> (*mut [T], SyncOnDrop<'a>) {
        let (start, len, guard) = match self.pointer(stream) {
            (0, guard) => (std::ptr::dangling_mut(), 0, guard),
            (_, guard) => (self.address.as_ptr().cast(), self.len, guard),
        };
        (std::ptr::slice_from_raw_parts_mut(start, len), guard)
    }
}

impl<T> fmt::Debug for Lent<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}; {}] at {:?}", std::any::type_name::<T>(), self.len, self.address)
    }
}

macro_rules! readable {
    ($($loan:ident),*) => {$(
        impl<T> DeviceSlice<T> for $loan<'_, T> {
            fn len(&self) -> usize {
                self.0.len
            }

            fn stream(&self) -> &Arc<CudaStream> {
                self.0.streams.shared()
            }
        }

        impl<T> DevicePtr<T> for $loan<'_, T> {
            fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
                self.0.pointer(stream)
            }
        }
    )*};
}

readable!(Loan, LoanMut);

impl<T> DevicePtrMut<T> for LoanMut<'_, T> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.0.pointer(stream)
    }
}

impl<T> HostSlice<T> for PinnedLoan<'_, T> {
    fn len(&self) -> usize {
        self.0.len
    }

    unsafe fn stream_synced_slice<'a>(
        &'a self,
        stream: &'a CudaStream,
    ) -> (&'a [T], SyncOnDrop<'a>) {
        let (elements, guard) = self.0.elements(stream);
        // SAFETY: the buffer is borrowed for the loan, and the caller uses it only on `stream`.
        (unsafe { &*elements }, guard)
    }

    unsafe fn stream_synced_mut_slice<'a>(
        &'a mut self,
        stream: &'a CudaStream,
    ) -> (&'a mut [T], SyncOnDrop<'a>) {
        let (elements, guard) = self.0.elements(stream);
        // SAFETY: as above, and that borrow is exclusive.
        (unsafe { &mut *elements }, guard)
    }
}

macro_rules! lendable {
    ($($lent:ty => $loan:ident($target:ident, $view:expr);)*) => {$(
        impl<'a, T: Pod> sealed::Sealed for $lent {}

        impl<'a, T: Pod> Lend<'a> for $lent {
            type Loans<'s> = $loan<'s, T>;

            fn lend<'s>(self, streams: &'s OtherStreams, list: &mut ArgumentList<'a>) -> $loan<'s, T> {
                let view = $view(self);
                $loan(Lent::new(Target::$target(view.storage), view.range, streams, list))
            }
        }
    )*};
}

lendable! {
    View<'a, T> => Loan(Read, std::convert::identity);
    &'a DeviceBuffer<T> => Loan(Read, View::from);
    ViewMut<'a, T> => LoanMut(Write, std::convert::identity);
    &'a mut DeviceBuffer<T> => LoanMut(Write, ViewMut::from);
    &'a mut PinnedBuffer<T> => PinnedLoan(Write, ViewMut::from);
}

impl<B: sealed::Sealed> sealed::Sealed for Vec<B> {}

impl<'a, B: Lend<'a>> Lend<'a> for Vec<B> {
    type Loans<'s> = Vec<B::Loans<'s>>;

    fn lend<'s>(self, streams: &'s OtherStreams, list: &mut ArgumentList<'a>) -> Self::Loans<'s> {
        self.into_iter().map(|buffers| buffers.lend(streams, list)).collect()
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> sealed::Sealed for ($first, $($rest),*) {}

        impl<'a, $first: Lend<'a>, $($rest: Lend<'a>),*> Lend<'a> for ($first, $($rest),*) {
            type Loans<'s> = ($first::Loans<'s>, $($rest::Loans<'s>),*);

            #[allow(non_snake_case)]
            fn lend<'s>(self, streams: &'s OtherStreams, list: &mut ArgumentList<'a>) -> Self::Loans<'s> {
                let ($first, $($rest),*) = self;
                ($first.lend(streams, list), $($rest.lend(streams, list)),*)
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H);
