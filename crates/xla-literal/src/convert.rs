//! Converts real numbers of any element type to `f32`.

use bytemuck::{Pod, pod_read_unaligned};
use half::slice::HalfFloatSliceExt;

use crate::{ElementType, Error, Pred, Result, bf16, f16};

/// Converts native-endian elements, at any alignment, to as many `f32`s, the nearest to each.
pub(crate) type ToF32 = fn(&[u8], &mut [f32]);

pub(crate) fn to_f32(element_type: ElementType) -> Result<ToF32> {
    use ElementType as T;
    use Specials::{Ieee, NanIsAllOnes, NanIsNegativeZero};
    macro_rules! each {
        ($convert:expr) => {
            |bytes, floats| convert_each(bytes, floats, $convert)
        };
    }
    Ok(match element_type {
        T::Pred => each!(|x: Pred| f32::from(bool::from(x))),
        T::S8 => each!(|x: i8| f32::from(x)),
        T::S16 => each!(|x: i16| f32::from(x)),
        T::S32 => each!(|x: i32| x as f32),
        T::S64 => each!(|x: i64| x as f32),
        T::U8 => each!(|x: u8| f32::from(x)),
        T::U16 => each!(|x: u16| f32::from(x)),
        T::U32 => each!(|x: u32| x as f32),
        T::U64 => each!(|x: u64| x as f32),
        T::F16 => halves,
        T::Bf16 => each!(bf16::to_f32),
        T::F32 => each!(|x: f32| x),
        T::F64 => each!(|x: f64| x as f32),
        T::F8E3M4 => each!(|x| float8(x, 4, 3, Ieee)),
        T::F8E4M3 => each!(|x| float8(x, 3, 7, Ieee)),
        T::F8E4M3Fn => each!(|x| float8(x, 3, 7, NanIsAllOnes)),
        T::F8E4M3Fnuz => each!(|x| float8(x, 3, 8, NanIsNegativeZero)),
        T::F8E4M3B11Fnuz => each!(|x| float8(x, 3, 11, NanIsNegativeZero)),
        T::F8E5M2 => each!(|x| float8(x, 2, 15, Ieee)),
        T::F8E5M2Fnuz => each!(|x| float8(x, 2, 16, NanIsNegativeZero)),
        T::F8E8M0Fnu => each!(exponent_only),
        T::C64 | T::C128 => {
            return Err(Error::invalid(format!(
                "the elements are complex ({element_type}) and do not convert to f32"
            )));
        }
    })
}

fn convert_each<T: Pod>(bytes: &[u8], floats: &mut [f32], convert: impl Fn(T) -> f32) {
    for (float, element) in floats.iter_mut().zip(bytes.chunks_exact(size_of::<T>())) {
        *float = convert(pod_read_unaligned(element));
    }
}

/// Whole slices convert with vector instructions, but have to be aligned.
fn halves(bytes: &[u8], floats: &mut [f32]) {
    match bytemuck::try_cast_slice::<u8, f16>(bytes) {
        Ok(halves) => halves.convert_to_f32_slice(floats),
        Err(_) => convert_each(bytes, floats, f16::to_f32),
    }
}

/// Which bit patterns of an 8-bit float are not finite numbers.
#[derive(Clone, Copy)]
enum Specials {
    Ieee,
    NanIsAllOnes,
    NanIsNegativeZero,
}

#[inline]
fn float8(bits: u8, mantissa_bits: u8, bias: i32, specials: Specials) -> f32 {
    let magnitude = bits & 0x7f;
    let implicit_one = 1 << mantissa_bits;
    let (exponent, mantissa) = (magnitude >> mantissa_bits, magnitude % implicit_one);
    let ulp = |exponent: u8| power_of_two(i32::from(exponent) - bias - i32::from(mantissa_bits));
    let top_exponent = exponent == 0x7f >> mantissa_bits;
    let value = match specials {
        Specials::Ieee if top_exponent && mantissa == 0 => f32::INFINITY,
        Specials::Ieee if top_exponent => f32::NAN,
        Specials::NanIsAllOnes if magnitude == 0x7f => f32::NAN,
        Specials::NanIsNegativeZero if bits == 0x80 => f32::NAN,
        _ if exponent == 0 => f32::from(mantissa) * ulp(1),
        _ => f32::from(implicit_one + mantissa) * ulp(exponent),
    };
    if bits == magnitude { value } else { -value }
}

fn exponent_only(bits: u8) -> f32 {
    match bits {
        0 => f32::MIN_POSITIVE / 2.0,
        0xff => f32::NAN,
        _ => power_of_two(i32::from(bits) - 127),
    }
}

/// Exact, unlike `powi`, for the exponents of normal numbers.
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((exponent + 127) as u32) << 23)
}
