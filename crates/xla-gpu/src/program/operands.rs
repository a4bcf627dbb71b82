//! What a step is given, and what it says about each buffer.

use se_memory::{Arguments, Pod, ValueList};
use se_platform::Access;
use smallvec::SmallVec;

use super::var::VarId;
use super::{Dynamic, Untyped, Var};

/// Operands gathered at run time. A step takes any [`Arguments`] that can be appended to this.
///
/// | Operand | The step |
/// |---|---|
/// | a number, or a struct in [`Value`](se_memory::Value) | receives a copy |
/// | a [`Dynamic`] number or struct | receives its value for the present sizes |
/// | a [`Var`] | reads it |
/// | [`var.updated()`](Var::updated) | reads and writes it |
/// | [`var.output()`](Var::output) | writes all of it before reading any |
/// | any of those three, of a tuple | receives each leaf, depth first |
/// | [`.table()`](Var::table) of those | receives one pointer, to the tuple's table of addresses |
/// | a tuple of up to 16, an array, a `Vec` or an [`OperandList`] | receives each |
#[derive(Clone, Debug, Default)]
pub struct OperandList(pub(super) Vec<Operand>);

pub(super) type ValueBytes = SmallVec<[u8; 16]>;

#[derive(Clone, Debug)]
pub(super) enum Operand {
    Value(Box<[u8]>),
    Dynamic(Dynamic<ValueBytes>),
    Buffer { id: VarId, access: Access, as_table: bool },
}

impl OperandList {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends one or more operands.
    pub fn push(&mut self, operands: impl Arguments<'static, OperandList>) -> &mut Self {
        operands.append_to(self);
        self
    }

    /// Appends a number or a struct whose type is not known until run time.
    pub fn push_bytes(&mut self, value: &[u8]) -> &mut Self {
        self.push_value(value);
        self
    }
}

impl ValueList for OperandList {
    fn push_value(&mut self, value: &[u8]) {
        self.0.push(Operand::Value(value.into()));
    }
}

/// A buffer that a step writes, from [`Var::output`] or [`Var::updated`].
#[derive(Clone, Copy, Debug)]
#[must_use = "it does nothing until it is passed to a step"]
pub struct Written<T = Untyped> {
    pub(super) var: Var<T>,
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

impl<T> Arguments<'static, OperandList> for Var<T> {
    fn append_to(self, list: &mut OperandList) {
        list.0.push(Operand::Buffer { id: self.id, access: Access::Read, as_table: false });
    }
}

impl<T> Arguments<'static, OperandList> for Written<T> {
    fn append_to(self, list: &mut OperandList) {
        list.0.push(Operand::Buffer { id: self.var.id, access: self.access, as_table: false });
    }
}

impl<T: Pod> Arguments<'static, OperandList> for Dynamic<T> {
    fn append_to(self, list: &mut OperandList) {
        let bytes = self.and_then(|value| Ok(ValueBytes::from_slice(bytemuck::bytes_of(&value))));
        list.0.push(Operand::Dynamic(bytes));
    }
}

impl Arguments<'static, OperandList> for Table {
    fn append_to(self, list: &mut OperandList) {
        list.0.push(Operand::Buffer { id: self.id, access: self.access, as_table: true });
    }
}

impl Arguments<'static, OperandList> for OperandList {
    fn append_to(mut self, list: &mut OperandList) {
        list.0.append(&mut self.0);
    }
}
