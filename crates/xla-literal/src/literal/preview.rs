//! `Debug` output: a shape and the first few elements.

use std::fmt;

use super::{ArrayView, Literal};
use crate::{Complex32, Complex64, ElementType, Pred, bf16, f16};

/// The most elements that are shown of an array or a tuple.
const SHOWN: usize = 8;

/// Shows the shape and the first elements, in layout order.
impl fmt::Debug for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Err(unsupported) = self.check_supported() {
            return write!(f, "Literal({unsupported})");
        }
        write!(f, "Literal({} = ", self.shape())?;
        contents(f, self)?;
        f.write_str(")")
    }
}

/// Shows the shape and the first elements, in layout order.
impl fmt::Debug for ArrayView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Err(unsupported) = self.check_supported() {
            return write!(f, "ArrayView({unsupported})");
        }
        write!(f, "ArrayView({} = ", self.shape())?;
        elements(f, self)?;
        f.write_str(")")
    }
}

fn contents(f: &mut fmt::Formatter<'_>, literal: &Literal) -> fmt::Result {
    match (literal.view(), literal.elements()) {
        (Ok(array), _) => elements(f, &array),
        (_, Ok(members)) => list(f, ["(", ")"], members.iter(), contents),
        _ => f.write_str("token"),
    }
}

fn elements(f: &mut fmt::Formatter<'_>, array: &ArrayView<'_>) -> fmt::Result {
    let element_type = array.shape().element_type();
    let each = array.as_bytes().chunks_exact(element_type.byte_size());
    list(f, ["[", "]"], each, |f, bytes| {
        macro_rules! show {
            ($($element:ident => $native:ty),*) => {
                match element_type {
                    $(ElementType::$element => {
                        write!(f, "{}", bytemuck::pod_read_unaligned::<$native>(bytes))
                    })*
                    ElementType::Pred => write!(f, "{}", bool::from(*bytemuck::from_bytes::<Pred>(bytes))),
                    _ => write!(f, "{:#04x}", bytes[0]),
                }
            };
        }
        show!(
            S8 => i8, S16 => i16, S32 => i32, S64 => i64, U8 => u8, U16 => u16, U32 => u32, U64 => u64,
            F16 => f16, Bf16 => bf16, F32 => f32, F64 => f64, C64 => Complex32, C128 => Complex64
        )
    })
}

fn list<T>(
    f: &mut fmt::Formatter<'_>,
    [open, close]: [&str; 2],
    items: impl ExactSizeIterator<Item = T>,
    show: impl Fn(&mut fmt::Formatter<'_>, T) -> fmt::Result,
) -> fmt::Result {
    let more = if items.len() > SHOWN { ", .." } else { "" };
    f.write_str(open)?;
    for (index, item) in items.take(SHOWN).enumerate() {
        f.write_str(if index == 0 { "" } else { ", " })?;
        show(f, item)?;
    }
    write!(f, "{more}{close}")
}
