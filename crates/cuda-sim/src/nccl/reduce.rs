//! Reducing the ranks' inputs, in order of rank and rounding at each step.

#![allow(non_upper_case_globals)]

use bytemuck::Pod;
use half::{bf16, f16};

use super::header::*;

pub fn can_reduce(data_type: u32) -> bool {
    data_type <= ncclBfloat16
}

pub fn reduce(inputs: &[Vec<u8>], data_type: u32, operator: u32) -> Vec<u8> {
    let ranks = inputs.len();
    macro_rules! integers {
        ($type:ty) => {{
            let divide = |sum| (i128::from(sum) / ranks as i128) as $type;
            fold(inputs, operator, <$type>::wrapping_add, <$type>::wrapping_mul, divide)
        }};
    }
    match data_type {
        ncclInt8 => integers!(i8),
        ncclUint8 => integers!(u8),
        ncclInt32 => integers!(i32),
        ncclUint32 => integers!(u32),
        ncclInt64 => integers!(i64),
        ncclUint64 => integers!(u64),
        ncclFloat16 => floats(inputs, operator, f16::from_f64(ranks as f64)),
        ncclBfloat16 => floats(inputs, operator, bf16::from_f64(ranks as f64)),
        ncclFloat32 => floats(inputs, operator, ranks as f32),
        _ => floats(inputs, operator, ranks as f64),
    }
}

fn floats<T>(inputs: &[Vec<u8>], operator: u32, ranks: T) -> Vec<u8>
where
    T: Pod + PartialOrd + std::ops::Add<Output = T> + std::ops::Mul<Output = T>,
    T: std::ops::Div<Output = T>,
{
    fold(inputs, operator, T::add, T::mul, |sum| sum / ranks)
}

fn fold<T: Pod + PartialOrd>(
    inputs: &[Vec<u8>],
    operator: u32,
    add: fn(T, T) -> T,
    multiply: fn(T, T) -> T,
    divide: impl Fn(T) -> T,
) -> Vec<u8> {
    let is_nan = |value: T| value.partial_cmp(&value).is_none();
    let mut totals: Vec<T> = bytemuck::pod_collect_to_vec(&inputs[0]);
    for input in &inputs[1..] {
        for (total, value) in totals.iter_mut().zip(bytemuck::pod_collect_to_vec::<_, T>(input)) {
            *total = match operator {
                ncclSum | ncclAvg => add(*total, value),
                ncclProd => multiply(*total, value),
                ncclMax if value > *total => value,
                ncclMin if value < *total => value,
                _ if is_nan(*total) => value,
                _ => *total,
            };
        }
    }
    if operator == ncclAvg {
        totals.iter_mut().for_each(|total| *total = divide(*total));
    }
    bytemuck::cast_slice(&totals).to_vec()
}
