//! `inspect` on the files that NumPy, safetensors and XLA wrote.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::{example, refusal_of, stdout_of};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../xla-literal/tests/data").join(name)
}

fn inspect(file: &Path) -> Command {
    let mut command = example("inspect");
    command.args(["--platform", "host"]).arg(file);
    command
}

/// The index also spells the values out, which `--json` does not.
fn without_values(mut value: Value) -> Value {
    fn strip(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.remove("values");
                fields.values_mut().for_each(strip);
            }
            Value::Array(elements) => elements.iter_mut().for_each(strip),
            _ => {}
        }
    }
    strip(&mut value);
    value
}

#[test]
fn every_file_gives_its_listed_value_or_a_refusal() {
    let (mut loaded, mut refused) = (0, 0);
    for folder in ["arrays", "literals"].map(fixture) {
        let index: Vec<Value> =
            serde_json::from_slice(&std::fs::read(folder.join("index.json")).unwrap()).unwrap();
        for entry in index {
            let name = entry["file"].as_str().unwrap();
            let mut command = inspect(&folder.join(name));
            command.arg("--json");
            if entry["outcome"] != "load" && entry["valid"] != true {
                assert!(refusal_of(&mut command).contains(name));
                refused += 1;
            }
            let expected = match (&entry["expect"], &entry["members"]) {
                (Value::Null, Value::Null) => continue,
                (Value::Null, members) => json!({ "members": members }),
                (value, _) => value.clone(),
            };
            if entry["outcome"] == "needs_type" {
                command.args(["--type", expected["type"].as_str().unwrap()]);
            }
            assert_eq!(
                serde_json::from_str::<Value>(&stdout_of(&mut command)).unwrap(),
                without_values(expected),
                "{name}"
            );
            loaded += 1;
        }
    }
    assert_eq!((loaded, refused), (35, 10));
}

#[test]
fn values_are_printed_row_by_row_whatever_the_layout() {
    let column_major = stdout_of(&mut inspect(&fixture("literals/f32_column_major.pb")));
    assert_eq!(column_major, "f32[2,3]{0,1} = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]\n");
    let named = stdout_of(&mut inspect(&fixture("arrays/bf16_and_pred.safetensors")));
    assert!(named.contains("w: bf16[2,2]{1,0} = [1.0, 2.0, -3.0, 0.5]\n"), "{named}");
    assert!(named.contains("mask: pred[3]{0} = [true, false, true]\n"), "{named}");
}

#[test]
fn an_array_of_an_unsupported_type_is_named_beside_the_others() {
    let header = r#"{"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},
        "odd":{"dtype":"F4","shape":[2],"data_offsets":[1,2]}}"#;
    let file = tempfile::NamedTempFile::new().unwrap();
    let bytes = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[5, 0]].concat();
    std::fs::write(&file, bytes).unwrap();

    let printed = stdout_of(&mut inspect(file.path()));
    assert!(printed.starts_with("a: u8[1]{0} = [5]\narray \"odd\": "), "{printed}");
    let json: Value = serde_json::from_str(&stdout_of(inspect(file.path()).arg("--json"))).unwrap();
    assert_eq!(json["members"]["a"]["row_major_le_hex"], "05");
    assert!(json["members"]["odd"]["error"].as_str().unwrap().contains("F4"), "{json}");
}

#[test]
fn a_shape_is_printed_in_canonical_form() {
    let printed = stdout_of(example("inspect").args(["--shape", " ( f32[2 , 3] /* x */, s8[] )"]));
    assert_eq!(printed, "(f32[2,3]{1,0}, s8[])\n");
    assert!(refusal_of(example("inspect").args(["--shape", "f32[2,3]{0,0}"])).contains("layout"));
    assert!(refusal_of(example("inspect").args(["--shape", ""])).contains("shape"));
}
