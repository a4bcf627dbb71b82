//! What a step is given, and what it says about each buffer.

use se_memory::{Pod, Value, bf16, f16};
use se_platform::Access;

use super::var::VarId;
use super::{Untyped, Var};

/// One operand of a step, or several in order.
///
/// | Operand | The step |
/// |---|---|
/// | a number, or a struct in [`Value`] | receives a copy |
/// | a [`Var`] | reads it |
/// | [`var.updated()`](Var::updated) | reads and writes it |
/// | [`var.output()`](Var::output) | writes all of it before reading any |
/// | any of those three, of a tuple | receives each leaf, depth first |
/// | [`.table()`](Var::table) of those | receives one pointer, to the tuple's table of addresses |
/// | a tuple of up to 16, an array, a `Vec` or an [`OperandList`] | receives each |
pub trait Operands {
    /// Adds the operands to a list. A type of the caller's own can [push](OperandList::push) its fields.
    fn append_to(self, list: &mut OperandList);
}

/// Operands gathered at run time.
#[derive(Clone, Debug, Default)]
pub struct OperandList(pub(super) Vec<Operand>);

#[derive(Clone, Debug)]
pub(super) enum Operand {
    Value(Box<[u8]>),
    Buffer { id: VarId, access: Access, as_table: bool },
}

impl OperandList {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends one or more operands.
    pub fn push(&mut self, operands: impl Operands) -> &mut Self {
        operands.append_to(self);
        self
    }

    /// Appends a number or a struct whose type is not known until run time.
    pub fn push_bytes(&mut self, value: &[u8]) -> &mut Self {
        self.0.push(Operand::Value(value.into()));
        self
    }
}

/// A buffer that a step writes, from [`Var::output`] or [`Var::updated`].
#[derive(Clone, Copy, Debug)]
#[must_use = "it does nothing until it is passed to a step"]
pub struct Written<T = Untyped> {
    var: Var<T>,
    access: Access,
}

/// A tuple that a kernel receives as one pointer, laid out as [`TupleTables`](xla_service::TupleTables).
#[derive(Clone, Copy, Debug)]
#[must_use = "it does nothing until it is passed to a step"]
pub struct Table {
    id: VarId,
    access: Access,
}

impl<T> Var<T> {
    /// Passes the buffer as one that the step writes whole, which makes it readable. A host kernel or
    /// callback receives it zeroed.
    pub fn output(self) -> Written<T> {
        Written { var: self, access: Access::Overwrite }
    }

    /// Passes the buffer as one that the step reads and writes.
    pub fn updated(self) -> Written<T> {
        Written { var: self, access: Access::ReadWrite }
    }
}

impl Var {
    /// Passes a tuple as its table of addresses, through which the kernel reads the leaves.
    pub fn table(self) -> Table {
        Table { id: self.id, access: Access::Read }
    }
}

impl Written {
    /// Passes a tuple as its table of addresses, through which the kernel writes the leaves.
    pub fn table(self) -> Table {
        Table { id: self.var.id, access: self.access }
    }
}

impl<T> Operands for Var<T> {
    fn append_to(self, list: &mut OperandList) {
        list.0.push(Operand::Buffer { id: self.id, access: Access::Read, as_table: false });
    }
}

impl<T> Operands for Written<T> {
    fn append_to(self, list: &mut OperandList) {
        list.0.push(Operand::Buffer { id: self.var.id, access: self.access, as_table: false });
    }
}

impl Operands for Table {
    fn append_to(self, list: &mut OperandList) {
        list.0.push(Operand::Buffer { id: self.id, access: self.access, as_table: true });
    }
}

impl Operands for OperandList {
    fn append_to(mut self, list: &mut OperandList) {
        list.0.append(&mut self.0);
    }
}

impl<A: Operands> Operands for Vec<A> {
    fn append_to(self, list: &mut OperandList) {
        self.into_iter().for_each(|operand| operand.append_to(list));
    }
}

impl<A: Operands, const N: usize> Operands for [A; N] {
    fn append_to(self, list: &mut OperandList) {
        Vec::from(self).append_to(list);
    }
}

impl<T: Pod> Operands for Value<T> {
    fn append_to(self, list: &mut OperandList) {
        list.push_bytes(bytemuck::bytes_of(&self.0));
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Operands for $number {
            fn append_to(self, list: &mut OperandList) {
                list.push(Value(self));
            }
        }
    )*};
}

numbers!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, f16, bf16, f32, f64);

impl Operands for () {
    fn append_to(self, _: &mut OperandList) {}
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Operands, $($rest: Operands),*> Operands for ($first, $($rest),*) {
            #[allow(non_snake_case)]
            fn append_to(self, list: &mut OperandList) {
                let ($first, $($rest),*) = self;
                list.push($first)$(.push($rest))*;
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P);
