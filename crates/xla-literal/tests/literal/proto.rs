//! `LiteralProto` and `ShapeProto`.

use std::fs;

use xla_literal::{Code, ElementType, Literal, Shape, proto};

use crate::support::{
    MAX_DEPTH, Scratch, assert_refused, data, field, index, noise, peak_bytes, shape, shape_cases,
    text, unhex,
};

const SHAPE: u8 = 1;
const U8_VALUES: u8 = 3;
const TUPLE_SHAPES: u8 = 4;
const TUPLE_LITERALS: u8 = 10;

fn shape_field(text: &str) -> Vec<u8> {
    field(SHAPE, &proto::encode_shape(&shape(text)))
}

#[test]
fn shapes_encode_and_decode_as_xlas_do() {
    for case in shape_cases().iter().filter(|case| case["valid"] == true) {
        let bytes = unhex(&case["shape_proto_hex"]);
        match text(&case["input"]).parse::<Shape>() {
            Ok(shape) => {
                assert_eq!(proto::encode_shape(&shape), bytes, "{shape}");
                assert_eq!(proto::decode_shape(&bytes).unwrap(), shape);
            }
            Err(_) => {
                assert_refused(proto::decode_shape(&bytes), Code::Unimplemented, "not supported")
            }
        }
    }
}

#[test]
fn xlas_literals_keep_their_layout_and_encode_to_the_same_bytes() {
    for (path, entry) in index("literals").iter().filter(|(_, entry)| entry["valid"] == true) {
        let literal = proto::read(path).unwrap();
        assert_eq!(literal.shape().to_string(), entry["shape"]);
        if text(&entry["made_by"]).ends_with("0.10.2") {
            assert_eq!(proto::encode(&literal).unwrap(), fs::read(path).unwrap(), "{path:?}");
        }
    }
}

#[test]
fn every_numeric_type_uses_xlas_numbers_and_fields() {
    let messages = fs::read(data("powers_of_two.json")).unwrap();
    let messages: serde_json::Value = serde_json::from_slice(&messages).unwrap();
    for &element_type in ElementType::ALL.iter().filter(|&&known| known != ElementType::Pred) {
        let bytes = unhex(&messages[element_type.name()]);
        let literal = proto::decode(&bytes).unwrap();
        assert_eq!(*literal.shape(), shape(&format!("{element_type}[2]")));
        assert_eq!(proto::encode(&literal).unwrap(), bytes);
        if !element_type.is_complex() {
            assert_eq!(literal.to_f32_vec().unwrap(), [1.0, 2.0], "{element_type}");
        }
    }
}

#[test]
fn every_type_and_the_deepest_tuple_come_back() {
    let scratch = Scratch::new();
    let all = ElementType::ALL
        .iter()
        .map(|name| format!("({name}[2,3,4]{{0,2,1}}, {name}[], {name}[0]), "));
    let deepest = format!("{}u8[1]{}", "(".repeat(MAX_DEPTH), ")".repeat(MAX_DEPTH));
    for text in [format!("({}token[], ())", all.collect::<String>()), deepest, "token[]".into()] {
        let literal = noise(&text);
        proto::write(scratch.path("value.pb"), &literal).unwrap();
        assert_eq!(proto::read(scratch.path("value.pb")).unwrap(), literal);
    }
}

#[test]
fn unpacked_values_unknown_fields_and_any_field_order_are_accepted() {
    let (value, unknown) = (4 << 3, [0xf8, 0x07, 1]);
    let bytes = [&[value, 7][..], &unknown, &field(4, &[8, 9]), &shape_field("s32[3]")].concat();
    assert_eq!(proto::decode(&bytes).unwrap(), Literal::from(vec![7, 8, 9]));
    let floats =
        [&[8 << 3 | 5][..], &0.5f32.to_le_bytes(), &field(8, &2f32.to_le_bytes())].concat();
    let bytes = [shape_field("f32[2]"), floats].concat();
    assert_eq!(proto::decode(&bytes).unwrap(), Literal::from(vec![0.5f32, 2.0]));
}

#[test]
fn a_literal_that_disagrees_with_its_shape_is_refused_before_memory_is_taken() {
    let fixture = |name: &str| fs::read(data("literals").join(name)).unwrap();
    let element = field(TUPLE_LITERALS, &proto::encode(&Literal::scalar(1u8)).unwrap());
    for (bytes, cause) in [
        (fixture("bad_no_layout.pb"), "no layout"),
        (fixture("bad_too_few_values.pb"), "takes 6 values, but 5"),
        (fixture("bad_truncated.pb"), "truncated"),
        (Vec::new(), "no shape"),
        (shape_field("f32[1000000000]"), "takes 1000000000 values, but 0"),
        ([shape_field("u8[1000000000]"), field(U8_VALUES, &[1])].concat(), "bytes, but 1"),
        ([shape_field("u8[1]"), field(U8_VALUES, &[1, 2])].concat(), "bytes, but 2"),
        ([shape_field("(u8[], u8[])"), element.clone()].concat(), "2 tuple elements, but 1"),
        ([shape_field("()"), element.clone()].concat(), "0 tuple elements, but 1"),
        ([shape_field("(s8[])"), element].concat(), "s8[], found u8[]"),
        (proto::encode(&Literal::scalar(1u8)).unwrap().repeat(2), "two shapes"),
        ([shape_field("f32[1]"), field(8, &[0; 5])].concat(), "malformed"),
        ([shape_field("f32[1]"), vec![8 << 3, 1]].concat(), "malformed"),
        ([shape_field("s32[1]"), field(4, &[1, 0x80])].concat(), "malformed"),
        (field(SHAPE, &[0x10, 99]), "type number 99"),
        (field(SHAPE, &[&[0x10, 6, 0x18][..], &[0xff; 9], &[1]].concat()), "dimension -1"),
        (
            field(
                SHAPE,
                &[&[0x10, 6][..], &field(3, &[1, 1]), &field(5, &field(1, &[0, 0]))].concat(),
            ),
            "repeats",
        ),
    ] {
        let (result, peak) = peak_bytes(|| proto::decode(&bytes));
        assert_refused(result, Code::InvalidArgument, cause);
        assert!(peak < 1 << 14, "{cause}: {peak}");
    }
}

#[test]
fn deep_and_wide_messages_are_refused_cheaply() {
    let tuple = [0x10, 13];
    let deep_shape = (0..5000)
        .fold(tuple.to_vec(), |inner, _| [&tuple[..], &field(TUPLE_SHAPES, &inner)].concat());
    assert_refused(proto::decode(&field(SHAPE, &deep_shape)), Code::ResourceExhausted, "depth");

    let outer = shape_field("(())");
    let deep_literal = (0..5000)
        .fold(Vec::new(), |inner, _| [outer.clone(), field(TUPLE_LITERALS, &inner)].concat());
    assert_refused(
        proto::decode(&deep_literal),
        Code::InvalidArgument,
        "expected a value of shape ()",
    );

    let wide_shape = [&tuple[..], &field(TUPLE_SHAPES, &[]).repeat(300_000)].concat();
    for wide in [field(SHAPE, &wide_shape), field(TUPLE_LITERALS, &[]).repeat(300_000)] {
        let (result, peak) = peak_bytes(|| proto::decode(&wide));
        assert_refused(result, Code::ResourceExhausted, "values in a tuple");
        assert!(peak < 2 * wide.len() as u64, "{peak}");
    }
}
