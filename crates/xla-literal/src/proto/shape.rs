//! Converts between shapes and `ShapeProto`.

use prost::{Message, encoding::WireType};

use super::wire;
use crate::{
    ArrayShape, ElementType, Layout, Result, Shape,
    error::{check_limit, invalid_shape, unsupported},
    limits::MAX_DESCRIPTION_BYTES,
    shape::{check_nesting, check_rank},
};

const ELEMENT_TYPE: u32 = 2;
const TUPLE_SHAPES: u32 = 4;

/// XLA's size for a dimension that it prints as `?`.
const UNBOUNDED: i64 = i64::MIN;

/// The fields that describe dense values. Others are skipped.
#[derive(Message)]
pub(super) struct ShapeProto {
    #[prost(int32, tag = "2")]
    element_type: i32,
    #[prost(int64, repeated, tag = "3")]
    dimensions: Vec<i64>,
    #[prost(bytes = "vec", repeated, tag = "4")]
    tuple_shapes: Vec<Vec<u8>>,
    #[prost(message, optional, tag = "5")]
    layout: Option<LayoutProto>,
    #[prost(bool, repeated, tag = "6")]
    is_dynamic_dimension: Vec<bool>,
}

#[derive(Message)]
struct LayoutProto {
    #[prost(int64, repeated, tag = "1")]
    minor_to_major: Vec<i64>,
    #[prost(message, repeated, tag = "6")]
    tiles: Vec<()>,
    #[prost(int64, tag = "7")]
    element_size_in_bits: i64,
    #[prost(int64, tag = "16")]
    tail_padding_alignment: i64,
}

/// The names of XLA's primitive types, indexed by their numbers.
#[rustfmt::skip]
const PRIMITIVE_TYPES: &[&str] = &[
    "", "pred", "s8", "s16", "s32", "s64", "u8", "u16", "u32", "u64",
    "f16", "f32", "f64", "tuple", "opaque", "c64", "bf16", "token", "c128", "f8e5m2",
    "f8e4m3fn", "s4", "u4", "f8e4m3b11fnuz", "f8e5m2fnuz", "f8e4m3fnuz", "s2", "u2", "f8e4m3", "f8e3m4",
    "s1", "u1", "f4e2m1fn", "f8e8m0fnu", "buffer", "f6e3m2fn", "f6e2m3fn",
];

pub(super) fn to_message(shape: &Shape) -> ShapeProto {
    let of_type = |name: &str| {
        let number = PRIMITIVE_TYPES.iter().position(|known| *known == name);
        ShapeProto { element_type: number.unwrap_or_default() as i32, ..ShapeProto::default() }
    };
    let signed = |numbers: &[usize]| numbers.iter().map(|&number| number as i64).collect();
    match shape {
        Shape::Token => of_type("token"),
        Shape::Tuple(tuple) => {
            let encode = |element| to_message(element).encode_to_vec();
            ShapeProto {
                tuple_shapes: tuple.elements().iter().map(encode).collect(),
                ..of_type("tuple")
            }
        }
        Shape::Array(array) => ShapeProto {
            dimensions: signed(array.dims()),
            layout: Some(LayoutProto {
                minor_to_major: signed(array.layout().minor_to_major()),
                tail_padding_alignment: 1,
                ..LayoutProto::default()
            }),
            is_dynamic_dimension: (0..array.rank())
                .map(|it| array.is_dynamic_dimension(it))
                .collect(),
            ..of_type(array.element_type().name())
        },
    }
}

/// Decodes one shape, counting its nodes against the limits.
#[derive(Default)]
pub(super) struct ShapeDecoder {
    nodes: usize,
}

impl ShapeDecoder {
    pub fn decode(&mut self, message: &[u8], depth: usize) -> Result<Shape> {
        let mut number = 0;
        for payload in wire::payloads(message, ELEMENT_TYPE, WireType::Varint) {
            number = wire::varint(&mut payload?)? as i32;
        }
        match usize::try_from(number).ok().and_then(|number| PRIMITIVE_TYPES.get(number)).copied() {
            Some("") => Err(invalid_shape("no element type")),
            None => Err(invalid_shape(format!("unknown element type number {number}"))),
            Some(name @ ("opaque" | "buffer")) => {
                Err(unsupported(format!("{name} shapes are not supported")))
            }
            Some("token") => Ok(Shape::Token),
            Some("tuple") => {
                self.nodes += wire::count_messages(message, TUPLE_SHAPES)?;
                check_nesting(depth + 1, self.nodes)?;
                let elements =
                    wire::messages(message, TUPLE_SHAPES).map(|it| self.decode(it?, depth + 1));
                Shape::tuple(elements.collect::<Result<Vec<_>>>()?)
            }
            Some(name) => array_shape(name.parse()?, message).map(Shape::Array),
        }
    }
}

fn array_shape(element_type: ElementType, message: &[u8]) -> Result<ArrayShape> {
    let what = "the size of an array's type, dimensions and layout";
    check_limit(what, message.len() as u64, MAX_DESCRIPTION_BYTES)?;
    let message = ShapeProto::decode(message).map_err(|_| wire::malformed())?;
    if message.dimensions.contains(&UNBOUNDED) {
        return Err(unsupported("dimensions without a bound are not supported"));
    }
    let mut shape = ArrayShape::new(element_type, &unsigned(&message.dimensions, "dimension")?)?;
    for (dimension, _) in message.is_dynamic_dimension.iter().enumerate().filter(|(_, is)| **is) {
        shape = shape.with_dynamic_dimension(dimension)?;
    }
    let Some(layout) = &message.layout else {
        return Err(invalid_shape(format!(
            "the {element_type} array of {:?} has no layout",
            shape.dims()
        )));
    };
    let natural_bits = 8 * element_type.byte_size() as i64;
    if !layout.tiles.is_empty() || ![0, natural_bits].contains(&layout.element_size_in_bits) {
        return Err(unsupported("tiled and packed layouts are not supported"));
    }
    shape.with_layout(Layout::new(&unsigned(&layout.minor_to_major, "layout entry")?)?)
}

fn unsigned(numbers: &[i64], what: &str) -> Result<Vec<usize>> {
    check_rank(numbers.len())?;
    let convert = |&number: &i64| {
        usize::try_from(number)
            .map_err(|_| invalid_shape(format!("{what} {number} is negative or too large")))
    };
    numbers.iter().map(convert).collect()
}
