//! Shapes and their text.

use std::{collections::HashSet, iter};

use xla_literal::{ArrayShape, Code, ElementType, Layout, Shape};

use crate::support::{MAX_DEPTH, assert_refused, shape, shape_cases, text};

const MAX_NODES: usize = 262_144;
const MAX_RANK: usize = 64;

#[test]
fn element_types_have_xlas_names_and_sizes() {
    let sizes = [
        (
            1,
            "pred s8 u8 f8e3m4 f8e4m3 f8e4m3fn f8e4m3fnuz f8e4m3b11fnuz f8e5m2 f8e5m2fnuz f8e8m0fnu",
        ),
        (2, "s16 u16 f16 bf16"),
        (4, "s32 u32 f32"),
        (8, "s64 u64 f64 c64"),
        (16, "c128"),
    ];
    let mut seen = HashSet::new();
    for (size, names) in sizes {
        for name in names.split(' ') {
            let element_type: ElementType = name.parse().unwrap();
            assert_eq!((element_type.byte_size(), element_type.to_string()), (size, name.into()));
            seen.insert(element_type);
        }
    }
    assert_eq!(seen, ElementType::ALL.iter().copied().collect());
}

#[test]
fn text_and_sizes_agree_with_xla() {
    let cases = shape_cases();
    assert_eq!(cases.len(), 55);
    for case in cases {
        let input = text(&case["input"]);
        let parsed = input.parse::<Shape>();
        if case["valid"] == false {
            assert_refused(parsed, Code::InvalidArgument, "invalid shape");
        } else if input.contains("<=") {
            assert_eq!(parsed.unwrap().to_string(), case["canonical"]);
        } else if case["tier"] == "extended" && !input.starts_with("f8") {
            assert_refused(parsed, Code::Unimplemented, "not supported");
        } else {
            let parsed = parsed.unwrap();
            assert_eq!(parsed.to_string(), case["canonical"]);
            assert_eq!(parsed.byte_size(), case["byte_size"], "{input}");
            assert_eq!(parsed.leaf_bytes(), *case.get("leaf_bytes").unwrap_or(&case["byte_size"]));
            assert_eq!(shape(text(&case["canonical"])), parsed);
        }
    }
}

#[test]
fn blanks_and_comments_between_items_are_skipped() {
    let spaced = "/* a */ (\tf32 [ 2 /*b*/, 3 ] { 0 , 1 } ,\r\n /*index=1*/ token [ ], ( ) ) // c";
    assert_eq!(shape(spaced).to_string(), "(f32[2,3]{0,1}, token[], ())");
}

#[test]
fn every_fifth_tuple_element_is_printed_with_its_index() {
    let tuple = Shape::tuple(iter::repeat_n(Shape::scalar::<u8>(), 11)).unwrap();
    let five = "u8[], u8[], u8[], u8[], u8[], ";
    assert_eq!(tuple.to_string(), format!("({five}/*index=5*/{five}/*index=10*/u8[])"));
}

#[test]
fn malformed_text_is_refused_with_its_cause() {
    for (input, cause) in [
        ("F32[2]", "unknown element type \"F32\""),
        ("f32[2", "expected ']' at byte 5"),
        ("f32[-1]", "not negative"),
        ("f32[2,3]{1,0,}", "expected a dimension number"),
        ("(f32[],)", "expected an element type"),
        ("(,)", "expected an element type"),
        ("(f32[] f32[])", "expected ',' or ')'"),
        ("f32[]{}", "no layout after a scalar"),
        ("f32[2]{}", "rank 0"),
        ("f32[2,3]{0,2}", "names dimension 2"),
        ("f32[2,3]{1,1}", "repeats dimension 1"),
        ("token[1]", "expected ']'"),
        ("f32[2] /* open", "ends with '*/'"),
        ("f32[é]\n", "expected a dimension"),
        ("f32[99999999999999999999]", "overflows"),
    ] {
        assert_refused(input.parse::<Shape>(), Code::InvalidArgument, cause);
    }
    assert_refused("(f32[])".parse::<ArrayShape>(), Code::InvalidArgument, "expected an array");
}

#[test]
fn sizes_stop_at_63_bits() {
    let most = i64::MAX as usize;
    assert_eq!(Shape::array::<u8>(&[most]).unwrap().byte_size(), most);
    assert_eq!(Shape::array::<f32>(&[most / 4]).unwrap().byte_size(), most - 3);
    assert_eq!(Shape::array::<f32>(&[most, most, 0]).unwrap().byte_size(), 0);
    for refused in [
        Shape::array::<f32>(&[most / 4 + 1]),
        Shape::array::<u8>(&[1 << 32, 1 << 32]),
        Shape::array::<u8>(&[0, most + 1]),
        Shape::tuple([Shape::array::<u8>(&[most]).unwrap(), Shape::scalar::<u8>()]),
    ] {
        assert_refused(refused, Code::InvalidArgument, "overflows");
    }
}

#[test]
fn layouts_list_each_dimension_once_and_default_to_row_major() {
    let matrix = ArrayShape::of::<f32>(&[2, 3]).unwrap();
    assert_eq!(matrix.layout().minor_to_major(), [1, 0]);
    assert_eq!(Layout::column_major(2).unwrap(), Layout::new(&[0, 1]).unwrap());
    let mixed = Layout::new(&[0, 2, 1]).unwrap();
    assert!(!mixed.is_row_major() && !mixed.is_column_major());
    assert_refused(matrix.with_layout(mixed), Code::InvalidArgument, "rank 3");
    assert_refused(Layout::new(&[0, 0]), Code::InvalidArgument, "repeats");
}

#[test]
fn compatible_shapes_may_differ_only_in_layout() {
    let ours = shape("(f32[2,3], (token[], s8[]))");
    let transposed = shape("(f32[2,3]{0,1}, (token[], s8[]))");
    assert!(ours.is_compatible(&transposed) && ours != transposed);
    assert_eq!(HashSet::from([ours.clone(), shape(&ours.to_string())]).len(), 1);
    for other in [
        "(f32[3,2], (token[], s8[]))",
        "(s32[2,3], (token[], s8[]))",
        "(f32[2,3], token[], s8[])",
        "(f32[2,3], (token[], s8[], ()))",
        "(f32[2,3], ((), s8[]))",
        "f32[2,3]",
    ] {
        assert!(
            !ours.is_compatible(&shape(other)) && !shape(other).is_compatible(&ours),
            "{other}"
        );
    }
}

#[test]
fn leaves_are_the_arrays_depth_first() {
    let nested = shape("((s8[1], (token[], s8[2])), (), s8[3])");
    assert_eq!(nested.leaves().map(ArrayShape::byte_size).collect::<Vec<_>>(), [1, 2, 3]);
    assert_eq!(Shape::Token.leaves().len(), 0);
}

#[test]
fn cloning_comparing_and_walking_allocate_nothing() {
    let text = "(f32[1,2,3,4,5,6,7,8,9], (s8[], token[]))";
    let (ours, theirs) = (shape(text), shape(text));
    let usage = allocation_counter::measure(|| {
        let copy = ours.clone();
        assert!(copy == theirs && copy.is_compatible(&theirs));
        assert_eq!(copy.leaves().cloned().map(Shape::from).filter(|leaf| *leaf != ours).count(), 2);
    });
    assert_eq!(usage.count_total, 0);
}

#[test]
fn limits_hold_for_text_and_for_constructors() {
    let nested = |depth| "(".repeat(depth) + &")".repeat(depth);
    let deepest = shape(&nested(MAX_DEPTH));
    let error = Layout::row_major(MAX_RANK + 3).unwrap_err();
    let passed = error.detail::<xla_literal::LimitExceeded>().unwrap();
    assert_eq!((passed.found, passed.limit), (67, 64));
    assert_refused(Shape::tuple([deepest]), Code::ResourceExhausted, "depth of tuples is 65");
    assert_refused(nested(1_000_000).parse::<Shape>(), Code::ResourceExhausted, "limit of 64");

    assert_eq!(ArrayShape::of::<u8>(&[1; MAX_RANK]).unwrap().rank(), MAX_RANK);
    assert_refused(Shape::array::<u8>(&[1; MAX_RANK + 1]), Code::ResourceExhausted, "dimensions");
    for layout in [Layout::row_major, Layout::column_major] {
        assert_refused(layout(usize::MAX), Code::ResourceExhausted, "dimensions");
    }
    let long = format!("u8[{}1]", "1,".repeat(1_000_000));
    assert_refused(long.parse::<Shape>(), Code::ResourceExhausted, "dimensions is 65");

    assert_refused(
        Shape::tuple(iter::repeat(Shape::Token)),
        Code::ResourceExhausted,
        "values in a tuple",
    );
    let wide = format!("({}())", "token[],".repeat(MAX_NODES));
    assert_refused(wide.parse::<Shape>(), Code::ResourceExhausted, "values in a tuple");
    // Shared halves take little memory, but a walk would visit each of them.
    let doubled = (0..40).try_fold(Shape::Token, |half, _| Shape::tuple([half.clone(), half]));
    assert_refused(doubled, Code::ResourceExhausted, "values in a tuple");
}

#[cfg(feature = "serde")]
#[test]
fn serde_uses_the_text() {
    let value = (shape("(f32[2], token[])"), ElementType::Bf16);
    let json = serde_json::to_string(&value).unwrap();
    assert_eq!(json, r#"["(f32[2]{0}, token[])","bf16"]"#);
    assert_eq!(serde_json::from_str::<(Shape, ElementType)>(&json).unwrap(), value);
    let error = serde_json::from_str::<Shape>(r#""f32[2,3]{0,0}""#).unwrap_err();
    assert!(error.to_string().contains("repeats dimension 0"));
}
