//! What can be passed for each kind of parameter.

use bytemuck::Pod;

use super::{In, InOut, Out, Scalar};
use crate::{
    ArgumentList, Arguments, DeviceBuffer, Indirect, Output, TemporaryDeviceMemory, Unordered,
    ValueList, View, ViewMut,
};

/// What a typed kernel takes for its [parameter](super::Parameter) `P`.
///
/// | Declared | `P` | Takes |
/// |---|---|---|
/// | `&[T]` | [`In`] | `&buffer`, a [`View`] or an [`Unordered`] |
/// | `&mut [T]` | [`InOut`] | `&mut buffer`, a [`ViewMut`] or an [`Unordered`] |
/// | `&out [T]` | [`Out`] | `&mut buffer`, a [`ViewMut`] or an [`Output`] |
/// | `Indirect` | `Indirect<()>` | [`Indirect`] of any [`Arguments`] |
/// | a [`Scalar`] | itself | itself |
///
/// # Safety
/// Safe launches rely on `append_to` appending one argument of `P`'s type, marked with at least the
/// access that `P` says. It marks an output only for [`Out`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed for a kernel's parameter `{P}`",
    note = "`In<T>` takes a `&DeviceBuffer<T>` or a `View<T>`",
    note = "`InOut<T>` and `Out<T>` take a `&mut DeviceBuffer<T>` or a `ViewMut<T>`"
)]
pub unsafe trait Argument<'a, P, List = ArgumentList<'a>> {
    /// Adds the argument to a list.
    fn append_to(self, list: &mut List);
}

// SAFETY: it appends its own bytes.
unsafe impl<T: Scalar, List: ValueList> Argument<'_, T, List> for T {
    #[inline]
    fn append_to(self, list: &mut List) {
        self.push_to(list);
    }
}

// SAFETY: the kernel is passed nothing, and only an unsafe launch has such a parameter.
unsafe impl<'a, A, List> Argument<'a, Indirect<()>, List> for Indirect<A>
where
    Self: Arguments<'a, List>,
{
    fn append_to(self, list: &mut List) {
        Arguments::append_to(self, list);
    }
}

macro_rules! buffers {
    ($($Parameter:ident: $($Buffer:ty),* => $mark:expr;)*) => {$($(
        // SAFETY: it appends one buffer of `T`, with the parameter's access or more.
        unsafe impl<'a, T: Pod> Argument<'a, $Parameter<T>> for $Buffer {
            #[inline]
            fn append_to(self, list: &mut ArgumentList<'a>) {
                list.push($mark(self));
            }
        }
    )*)*};
}

buffers! {
    In: &'a DeviceBuffer<T>, &'a TemporaryDeviceMemory<T>, View<'a, T>, Unordered<'a, T>
        => std::convert::identity;
    InOut: &'a mut DeviceBuffer<T>, &'a mut TemporaryDeviceMemory<T>, ViewMut<'a, T>, Unordered<'a, T>
        => std::convert::identity;
    Out: &'a mut DeviceBuffer<T>, &'a mut TemporaryDeviceMemory<T>, ViewMut<'a, T> => output;
    Out: Output<'a, T> => std::convert::identity;
}

fn output<'a, T: Pod>(buffer: impl Into<ViewMut<'a, T>>) -> Output<'a, T> {
    buffer.into().into_output()
}
