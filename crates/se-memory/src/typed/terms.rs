//! Evaluating a contract on the arguments of one launch.

use std::cell::Cell;

use bytemuck::Pod;
use se_platform::{DeviceAddress, Error, LaunchDims, RawArguments, Result};

use super::{Integer, Number};
use crate::buffer::element_size;

/// A buffer, as a contract's expressions see it.
#[derive(Clone, Copy, Debug)]
pub struct Elements<'t> {
    address: DeviceAddress,
    len: usize,
    terms: &'t Terms<'t>,
}

impl<'t> Elements<'t> {
    /// How many elements were passed.
    #[inline]
    pub fn len(self) -> Number<'t> {
        self.terms.number(self.len)
    }

    /// Whether the first one's address is a multiple of `bytes`, as vector loads need.
    #[inline]
    pub fn is_aligned_to(self, bytes: u64) -> bool {
        self.address.get().is_multiple_of(bytes)
    }
}

/// A struct, as a contract's expressions see it.
#[derive(Clone, Copy, Debug)]
pub struct Fields<'t, T> {
    value: T,
    terms: &'t Terms<'t>,
}

impl<'t, T> Fields<'t, T> {
    /// One of its integers, as in `shape.field(|shape| shape.rows)`.
    #[inline]
    pub fn field<I: Integer>(&self, pick: impl FnOnce(&T) -> I) -> Number<'t> {
        self.terms.number(pick(&self.value))
    }
}

/// Hands out the arguments in order, and judges expressions over them.
#[derive(Debug)]
pub struct Terms<'a> {
    arguments: &'a RawArguments,
    next: Cell<usize>,
    compared_undefined: Cell<bool>,
}

impl<'a> Terms<'a> {
    #[inline]
    pub(super) fn new(arguments: &'a RawArguments) -> Self {
        Self { arguments, next: Cell::new(0), compared_undefined: Cell::new(false) }
    }

    #[inline]
    pub(super) fn number(&self, value: impl Integer) -> Number<'_> {
        Number::new(value, &self.compared_undefined)
    }

    #[inline]
    fn next<T>(&self, read: impl FnOnce(usize) -> Option<T>) -> Result<T> {
        let index = self.next.replace(self.next.get() + 1);
        read(index).ok_or_else(|| {
            Error::invalid(format_args!("argument {index} is not what the declaration says"))
        })
    }

    #[inline]
    pub(super) fn next_value<T: Pod>(&self) -> Result<T> {
        self.next(|index| bytemuck::try_pod_read_unaligned(self.arguments.value(index)?).ok())
    }

    #[inline]
    pub(super) fn next_struct<T: Pod>(&self) -> Result<Fields<'_, T>> {
        Ok(Fields { value: self.next_value()?, terms: self })
    }

    #[inline]
    pub(super) fn next_buffer<T>(&self) -> Result<Elements<'_>> {
        let size = element_size::<T>();
        let whole = |index| self.arguments.memory(index).filter(|it| it.1.is_multiple_of(size));
        self.next(whole).map(|(address, bytes)| Elements {
            address,
            len: bytes / size,
            terms: self,
        })
    }

    #[inline]
    fn evaluate(&self, text: &str, expression: impl Integer) -> Result<i64> {
        expression
            .checked()
            .filter(|_| !self.compared_undefined.get())
            .ok_or_else(|| Error::invalid(format_args!("`{text}` overflows or divides by zero")))
    }

    /// # Errors
    /// `InvalidArgument` unless the buffer has that many elements.
    #[inline]
    pub fn check_length(
        &self,
        (name, buffer): (&str, Elements<'_>),
        (text, length): (&str, impl Integer),
    ) -> Result<()> {
        let (given, length) = (buffer.len, self.evaluate(text, length)?);
        if usize::try_from(length) == Ok(given) {
            return Ok(());
        }
        Err(Error::invalid(format_args!("`{name}` has {given} elements, but `{text}` is {length}")))
    }

    /// `values` gives the integers and lengths by name, for the message.
    ///
    /// # Errors
    /// `InvalidArgument` unless the condition holds.
    #[inline]
    pub fn require(&self, text: &str, holds: bool, values: impl FnOnce() -> Values) -> Result<()> {
        match self.evaluate(text, holds)? {
            0 => Err(unmet(text, values())),
            _ => Ok(()),
        }
    }

    /// # Errors
    /// `InvalidArgument` unless the expression fits a `u32`.
    #[inline]
    pub fn extent(&self, text: &str, expression: impl Integer) -> Result<u32> {
        let value = self.evaluate(text, expression)?;
        u32::try_from(value).map_err(|_| {
            Error::invalid(format_args!("`{text}` is {value}, which is no size of a launch"))
        })
    }

    /// Axes that are left out are 1.
    #[inline]
    pub fn dims<const G: usize, const B: usize>(grid: [u32; G], block: [u32; B]) -> LaunchDims {
        const { assert!(G <= 3 && B <= 3, "a grid or a block has at most three axes") };
        let pad = |axes: &[u32]| std::array::from_fn(|axis| axes.get(axis).copied().unwrap_or(1));
        LaunchDims::new(pad(&grid), pad(&block))
    }
}

type Values = Vec<(&'static str, Option<String>)>;

#[cold]
fn unmet(condition: &str, values: Values) -> Error {
    let mentions = |name: &str| {
        condition.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name)
    };
    let values = values.into_iter().filter(|(name, _)| mentions(name));
    let values: String =
        values.filter_map(|(name, value)| Some(format!("; `{name}` {}", value?))).collect();
    Error::invalid(format_args!("it requires `{condition}`{values}"))
}

impl Elements<'_> {
    pub(super) fn describe(&self) -> String {
        format!("has {} elements at {:?}", self.len, self.address)
    }
}
