//! Bounded dynamic dimensions.

use xla_literal::{ArrayShape, ArrayView, BoundExceeded, Code, Literal, Shape};

use crate::support::{assert_refused, shape};

#[test]
fn a_bound_is_part_of_the_shape_and_of_its_text() {
    let parsed: ArrayShape = "f32[ <= 32, 64,<=0]{0,1,2}".parse().unwrap();
    assert_eq!(parsed.to_string(), "f32[<=32,64,<=0]{0,1,2}");
    assert_eq!(Vec::from_iter(parsed.dynamic_dimensions()), [0, 2]);
    assert_eq!(parsed.to_row_major().to_string(), "f32[<=32,64,<=0]{2,1,0}");
    assert_ne!(shape("f32[<=2]"), shape("f32[2]"));
    assert!(!shape("(f32[], (s8[<=1]))").is_static() && shape("(f32[], (s8[1]))").is_static());

    let widest = ArrayShape::of::<u8>(&[1; 64]).unwrap();
    assert!(widest.with_dynamic_dimension(63).unwrap().to_string().contains(",<=1]"));
    assert_refused(widest.with_dynamic_dimension(64), Code::InvalidArgument, "no dimension 64");
    assert_refused("f32[?]".parse::<Shape>(), Code::Unimplemented, "without a bound");
    for malformed in ["f32[<=]", "f32[<3]", "f32[<=-1]", "f32[<=<=1]"] {
        assert_refused(malformed.parse::<Shape>(), Code::InvalidArgument, "expected a dimension");
    }
}

#[test]
fn a_shape_admits_sizes_up_to_its_bounds_and_nothing_else() {
    let batch = shape("(f32[<=32,64], token[], s32[])");
    let with = |first: &str| batch.check_admits(&shape(&format!("({first}, token[], s32[])")));
    for admitted in ["f32[0,64]", "f32[32,64]", "f32[<=8,64]"] {
        with(admitted).unwrap();
    }
    for (refused, cause) in [
        ("f32[33,64]", "dimension 0 has size 33, above its bound of 32"),
        ("f32[3,63]", "differ in dimension 1"),
        ("f32[3,<=64]", "differ in dimension 1"),
        ("f32[3,64]{0,1}", "layout"),
        ("f64[3,64]", "element type"),
        ("f32[3]", "rank"),
        ("(f32[3,64])", "structure"),
    ] {
        assert_refused(with(refused), Code::InvalidArgument, cause);
    }
    let error = with("f32[40,64]").unwrap_err();
    let detail: &BoundExceeded = error.detail().unwrap();
    assert_eq!((detail.dimension, detail.size, detail.bound), (0, 40, 32));
}

#[test]
fn sizes_make_a_static_shape_in_the_same_layouts() {
    let bounded = shape("(f32[<=4,<=5]{0,1}, s8[7], (u8[2,<=6]))");
    let sized = shape("(f32[1,2]{0,1}, s8[7], (u8[2,0]))");
    assert_eq!(bounded.with_sizes(&[1, 2, 0]).unwrap(), sized);
    assert_eq!(bounded.with_sizes_of(&shape("(f32[1,2], s8[7], (u8[2,0]))")).unwrap(), sized);
    assert_refused(bounded.with_sizes(&[1, 2]), Code::InvalidArgument, "3 dynamic dimensions");
    assert_refused(
        bounded.with_sizes(&[1, 2, 7]),
        Code::InvalidArgument,
        "7, above its bound of 6",
    );

    let covering = shape("(f32[3,2], s8[<=1])").covering(&shape("(f32[5,2], s8[1])"));
    assert_eq!(covering.unwrap(), shape("(f32[<=5,2], s8[<=1])"));
    assert_refused(shape("f32[3]").covering(&shape("s32[3]")), Code::InvalidArgument, "differ");
}

#[test]
fn no_value_has_a_dynamic_shape() {
    let bounded: ArrayShape = "u8[<=2]".parse().unwrap();
    for refused in [
        Literal::new(bounded.clone(), vec![0u8; 2]),
        Literal::from_bytes(bounded.clone(), &[0; 2]),
        ArrayView::new(bounded.clone(), &[0u8; 2]).and_then(|view| view.to_literal()),
        Literal::zeros(&shape("(u8[<=2])")),
        Literal::from(vec![0u8; 2]).relayout(&bounded.into()),
    ] {
        assert_refused(refused, Code::InvalidArgument, "needs its actual sizes");
    }
}

#[cfg(feature = "proto")]
#[test]
fn a_padded_literal_proto_is_refused() {
    let padded = xla_literal::proto::encode_shape(&shape("u8[<=2]"));
    let message = [&[0x0a, padded.len() as u8], &padded[..], &[0x1a, 2, 7, 0]].concat();
    assert_refused(xla_literal::proto::decode(&message), Code::Unimplemented, "u8[<=2]");
}
