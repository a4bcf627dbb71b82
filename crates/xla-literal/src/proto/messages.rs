//! The fields of XLA's messages that describe dense values. Others are skipped.
//!
//! A tuple's elements stay encoded until they are visited, so that depth and count are checked
//! before anything is built from them.

use prost::{Message, bytes::Bytes};

use crate::ElementType;

#[derive(Message)]
pub(super) struct LayoutProto {
    #[prost(int64, repeated, tag = "1")]
    pub minor_to_major: Vec<i64>,
    #[prost(message, repeated, tag = "6")]
    pub tiles: Vec<()>,
    #[prost(int64, tag = "7")]
    pub element_size_in_bits: i64,
    #[prost(int64, tag = "16")]
    pub tail_padding_alignment: i64,
}

#[derive(Message)]
pub(super) struct ShapeProto {
    #[prost(int32, tag = "2")]
    pub element_type: i32,
    #[prost(int64, repeated, tag = "3")]
    pub dimensions: Vec<i64>,
    #[prost(bytes = "bytes", repeated, tag = "4")]
    pub tuple_shapes: Vec<Bytes>,
    #[prost(message, optional, tag = "5")]
    pub layout: Option<LayoutProto>,
    #[prost(bool, repeated, tag = "6")]
    pub is_dynamic_dimension: Vec<bool>,
}

/// Reads a [`ShapeProto`] only to count its elements, which takes no memory.
#[derive(Message)]
pub(super) struct ShapeCensus {
    #[prost(message, repeated, tag = "4")]
    pub tuple_shapes: Vec<()>,
}

/// The same for a [`LiteralProto`].
#[derive(Message)]
pub(super) struct LiteralCensus {
    #[prost(message, optional, tag = "1")]
    pub shape: Option<ShapeCensus>,
    #[prost(message, repeated, tag = "10")]
    pub tuple_literals: Vec<()>,
}

/// A repeated field of numbers, seen as native-endian elements.
pub(super) trait Numbers {
    fn as_bytes(&self) -> &[u8];
    fn assign(&mut self, bytes: &[u8]);
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Numbers for Vec<$number> {
            fn as_bytes(&self) -> &[u8] {
                bytemuck::cast_slice(self)
            }

            fn assign(&mut self, bytes: &[u8]) {
                *self = bytemuck::pod_collect_to_vec(bytes);
            }
        }
    )*};
}

numbers!(i32, i64, u32, u64, f32, f64);

impl Numbers for Vec<bool> {
    fn as_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }

    fn assign(&mut self, bytes: &[u8]) {
        *self = bytes.iter().map(|&byte| byte != 0).collect();
    }
}

/// The field that holds the values of one element type.
pub(super) enum Values<'a> {
    Numbers(&'a mut dyn Numbers),
    LittleEndian(&'a mut Bytes),
}

macro_rules! literal_proto {
    (
        numbers { $($number:ident: $kind:ident($native:ty) = $number_tag:tt for $number_type:ident,)* }
        strings { $($string:ident = $string_tag:tt for $string_type:ident,)* }
    ) => {
        #[derive(Message)]
        pub(super) struct LiteralProto {
            #[prost(message, optional, tag = "1")]
            pub shape: Option<ShapeProto>,
            #[prost(bytes = "bytes", repeated, tag = "10")]
            pub tuple_literals: Vec<Bytes>,
            $(#[prost($kind, repeated, tag = $number_tag)] pub $number: Vec<$native>,)*
            $(#[prost(bytes = "bytes", tag = $string_tag)] pub $string: Bytes,)*
        }

        impl LiteralProto {
            pub fn values(&mut self, element_type: ElementType) -> Values<'_> {
                match element_type {
                    $(ElementType::$number_type => Values::Numbers(&mut self.$number),)*
                    $(ElementType::$string_type => Values::LittleEndian(&mut self.$string),)*
                }
            }
        }
    };
}

literal_proto! {
    numbers {
        preds: bool(bool) = "2" for Pred,
        s32s: int32(i32) = "4" for S32,
        s64s: int64(i64) = "5" for S64,
        u32s: uint32(u32) = "6" for U32,
        u64s: uint64(u64) = "7" for U64,
        f32s: float(f32) = "8" for F32,
        f64s: double(f64) = "9" for F64,
        c64s: float(f32) = "12" for C64,
        c128s: double(f64) = "18" for C128,
    }
    strings {
        u8s = "3" for U8,
        f16s = "11" for F16,
        bf16s = "13" for Bf16,
        s8s = "15" for S8,
        u16s = "16" for U16,
        s16s = "17" for S16,
        f8e5m2s = "19" for F8E5M2,
        f8e4m3fns = "20" for F8E4M3Fn,
        f8e4m3b11fnuzs = "23" for F8E4M3B11Fnuz,
        f8e5m2fnuzs = "24" for F8E5M2Fnuz,
        f8e4m3fnuzs = "25" for F8E4M3Fnuz,
        f8e4m3s = "28" for F8E4M3,
        f8e3m4s = "29" for F8E3M4,
        f8e8m0fnus = "33" for F8E8M0Fnu,
    }
}
