//! A kernel's parameters, as its user declares them.

use std::any::{TypeId, type_name};
use std::fmt;

use bytemuck::Pod;
use half::{bf16, f16};

use crate::{Access, DeviceAddress};

/// One parameter of a kernel, for [`Module::declared_kernel`](crate::Module::declared_kernel).
/// It prints as it is declared: `y: &mut [f32]`.
#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    name: &'static str,
    /// Of the value, or of a buffer's elements.
    pub(crate) ty: Type,
    /// `None` for a value.
    pub(crate) access: Option<Access>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Type {
    name: &'static str,
    pub(crate) class: Class,
    pub(crate) size: usize,
    pub(crate) alignment: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Float,
    Integer,
    Address,
    /// A struct or an array.
    Aggregate,
}

impl Type {
    fn of<T: Pod>() -> Self {
        macro_rules! is {
            ($($ty:ty),*) => { [$(TypeId::of::<$ty>()),*].contains(&TypeId::of::<T>()) };
        }
        let class = match () {
            () if is!(f16, bf16, f32, f64) => Class::Float,
            () if is!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize) => Class::Integer,
            () if is!(DeviceAddress) => Class::Address,
            () => Class::Aggregate,
        };
        let name = match type_name::<T>() {
            name if name.contains(['<', '[']) => name,
            name => name.rsplit("::").next().unwrap_or(name),
        };
        Self { name, class, size: size_of::<T>(), alignment: align_of::<T>() }
    }
}

impl Parameter {
    /// A number, a [`DeviceAddress`] or a struct, of which the kernel receives a copy.
    pub fn value<T: Pod>(name: &'static str) -> Self {
        Self { name, ty: Type::of::<T>(), access: None }
    }

    /// A pointer to elements of type `T`.
    pub fn buffer<T: Pod>(name: &'static str, access: Access) -> Self {
        Self { name, ty: Type::of::<T>(), access: Some(access) }
    }

    /// The type of what the kernel receives.
    pub(crate) fn passed(&self) -> Type {
        if self.access.is_some() { Type::of::<DeviceAddress>() } else { self.ty }
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, ty) = (self.name, self.ty.name);
        match self.access {
            None => write!(f, "{name}: {ty}"),
            Some(Access::Read) => write!(f, "{name}: &[{ty}]"),
            Some(Access::ReadWrite) => write!(f, "{name}: &mut [{ty}]"),
            Some(Access::Overwrite) => write!(f, "{name}: &out [{ty}]"),
        }
    }
}
