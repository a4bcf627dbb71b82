//! NumPy's type strings, such as `<f4`.

use crate::{
    ElementType, Error, Result,
    error::{Excerpt, unsupported},
    file::ByteOrder,
};

const CODES: &[(&str, ElementType)] = &[
    ("b1", ElementType::Pred),
    ("i1", ElementType::S8),
    ("i2", ElementType::S16),
    ("i4", ElementType::S32),
    ("i8", ElementType::S64),
    ("u1", ElementType::U8),
    ("u2", ElementType::U16),
    ("u4", ElementType::U32),
    ("u8", ElementType::U64),
    ("f2", ElementType::F16),
    ("f4", ElementType::F32),
    ("f8", ElementType::F64),
    ("c8", ElementType::C64),
    ("c16", ElementType::C128),
];

pub(super) fn parse(
    descr: &str,
    untyped_as: Option<ElementType>,
) -> Result<(ElementType, ByteOrder)> {
    let (order, code) = match descr.split_at_checked(1) {
        Some(("<", code)) => (ByteOrder::Little, code),
        Some((">", code)) => (ByteOrder::Big, code),
        Some(("|" | "=", code)) => (ByteOrder::NATIVE, code),
        _ => (ByteOrder::NATIVE, descr),
    };
    let descr = Excerpt(descr);
    let element_type = match (CODES.iter().find(|(known, _)| *known == code), code) {
        (Some(&(_, element_type)), _) => element_type,
        // ml_dtypes saves its e5m2 as `f1`, which NumPy does not define.
        (None, "V1" | "f1") => name_untyped(&descr, 1, untyped_as)?,
        (None, "V2") => name_untyped(&descr, 2, untyped_as)?,
        (None, _) => {
            let kind = match code.as_bytes() {
                [b'O', ..] => "holds Python objects as a pickle, which is never evaluated",
                [b'U' | b'S' | b'a', ..] => "holds strings, which have no XLA element type",
                [b'M' | b'm', ..] => {
                    "holds datetimes or timedeltas, which have no XLA element type"
                }
                [b'V', ..] => "holds opaque bytes, which have no XLA element type",
                b"f12" | b"f16" | b"c24" | b"c32" => {
                    "holds long doubles, which have no XLA element type"
                }
                _ => return Err(Error::invalid(format!("unknown dtype {descr}"))),
            };
            return Err(unsupported(format!("dtype {descr} {kind}")));
        }
    };
    Ok((element_type, order))
}

fn name_untyped(
    descr: &Excerpt<'_>,
    size: usize,
    named: Option<ElementType>,
) -> Result<ElementType> {
    match named {
        Some(named) if named.byte_size() == size => Ok(named),
        Some(named) => Err(Error::invalid(format!(
            "dtype {descr} has {size}-byte elements, but {named} takes {}",
            named.byte_size()
        ))),
        None => Err(Error::invalid(format!(
            "dtype {descr} does not say what its elements are (NumPy saves {} this way): \
             name the element type with `ReadOptions::untyped_as`, or use safetensors",
            if size == 2 { "bfloat16" } else { "8-bit floats" }
        ))),
    }
}

/// The little-endian type string. Types that NumPy lacks become opaque bytes, as with ml_dtypes.
pub(super) fn print(element_type: ElementType) -> String {
    let size = element_type.byte_size();
    match CODES.iter().find(|(_, known)| *known == element_type) {
        Some((code, _)) if size == 1 => format!("|{code}"),
        Some((code, _)) => format!("<{code}"),
        None => format!("<V{size}"),
    }
}
