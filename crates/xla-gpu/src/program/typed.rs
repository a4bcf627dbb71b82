//! A program's operands as the arguments of typed kernels.

use se_memory::typed::{Argument, In, InOut, Out, Scalar};
use se_memory::{Arguments, DeviceAddress, Indirect, Pod, ValueList};

use super::operands::{Operand, ValueBytes};
use super::{Dynamic, OperandList, Size, Table, Var, Written};
use crate::Error;

// SAFETY: a `Var<T>` is one array of `T`, and it is appended as read.
unsafe impl<T: Pod> Argument<'static, In<T>, OperandList> for Var<T> {
    fn append_to(self, list: &mut OperandList) {
        list.push(self);
    }
}

// SAFETY: as above, and it is appended as updated, whatever the operand says.
unsafe impl<T: Pod> Argument<'static, InOut<T>, OperandList> for Written<T> {
    fn append_to(self, list: &mut OperandList) {
        list.push(self.var.updated());
    }
}

// SAFETY: as above, and it is appended as an output, whatever the operand says.
unsafe impl<T: Pod> Argument<'static, Out<T>, OperandList> for Written<T> {
    fn append_to(self, list: &mut OperandList) {
        list.push(self.var.output());
    }
}

// SAFETY: it is one buffer of addresses, which is read. Building refuses a table of outputs, since the
// kernel's declaration does not promise to write them.
unsafe impl Argument<'static, In<DeviceAddress>, OperandList> for Table {
    fn append_to(self, list: &mut OperandList) {
        list.push(self);
    }
}

/// A [`Table`] already says what is reached through it.
impl Arguments<'static, OperandList> for Indirect<()> {
    fn append_to(self, _: &mut OperandList) {}
}

struct OneValue(ValueBytes);

impl ValueList for OneValue {
    fn push_value(&mut self, value: &[u8]) {
        self.0 = value.into();
    }
}

// SAFETY: it gives the bytes of one `T`.
unsafe impl<T: Scalar + 'static> Argument<'static, T, OperandList> for Dynamic<T> {
    fn append_to(self, list: &mut OperandList) {
        list.0.push(Operand::Dynamic(self.and_then(|value| {
            let mut bytes = OneValue(ValueBytes::new());
            Argument::<T, _>::append_to(value, &mut bytes);
            Ok(bytes.0)
        })));
    }
}

macro_rules! sizes_as {
    ($($integer:ty),*) => {$(
        // SAFETY: it gives one integer of that type.
        unsafe impl Argument<'static, $integer, OperandList> for Size {
            fn append_to(self, list: &mut OperandList) {
                list.push(self.map(|size| size).and_then(|size| {
                    <$integer>::try_from(size).map_err(|_| {
                        Error::invalid(format_args!("a size of {size} does not fit {}", stringify!($integer)))
                    })
                }));
            }
        }
    )*};
}

sizes_as!(u8, u16, u32, u64, i8, i16, i32, i64);
