//! `classify` as its users run it.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::tempdir;
use xla_literal::{Literal, npy, safetensors};

use super::{assert_close, digits, example, refusal_of, stdout_of};

fn classify() -> Command {
    let mut command = example("classify");
    command.args(["--platform", "host"]);
    command
}

fn floats(path: &Path) -> Vec<f32> {
    npy::read(path).unwrap().to_f32_vec().unwrap()
}

/// Written by hand, as our own writer only makes row-major, little-endian files.
fn write_npy(
    path: &Path,
    descr: &str,
    fortran_order: &str,
    shape: &str,
    data: impl IntoIterator<Item = u8>,
) {
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': {shape}, }}");
    let mut bytes = b"\x93NUMPY\x01\x00\x76\x00".to_vec();
    bytes.extend(format!("{header:117}\n").bytes().chain(data));
    fs::write(path, bytes).unwrap();
}

#[test]
fn with_no_flags_it_classifies_the_digits_and_says_where() {
    let report = stdout_of(example("classify").current_dir(std::env::temp_dir()));
    let platform = report.lines().next().unwrap();
    assert!(
        platform.starts_with("platform: host (no GPU: ")
            || platform == "platform: cuda (a GPU was found)",
        "{report}"
    );
    for expected in ["accuracy: 1763 of 1797", "rows per second", "profile:", "memory:"] {
        assert!(report.contains(expected), "{report}");
    }
}

#[test]
fn every_type_order_and_byte_order_gives_the_reference_logits() {
    let folder = tempdir().unwrap();
    let (input, output) = (folder.path().join("in.npy"), folder.path().join("out.npy"));
    let (images, reference) = (floats(&digits("images.npy")), floats(&digits("logits.npy")));
    let by_rows = || images[..50 * 64].iter().copied();
    let by_columns = || (0..50 * 64).map(|index| images[index % 50 * 64 + index / 50]);
    let files: [(_, _, _, Vec<u8>); 5] = [
        ("|u1", "True", "0.0625", by_columns().map(|x| x as u8).collect()),
        ("<f4", "False", "1", by_rows().flat_map(|x| (x / 16.0).to_le_bytes()).collect()),
        (">f4", "False", "0.0625", by_rows().flat_map(f32::to_be_bytes).collect()),
        ("<f8", "False", "-0.0625", by_rows().flat_map(|x| f64::from(-x).to_le_bytes()).collect()),
        (">f8", "True", "0.0625", by_columns().flat_map(|x| f64::from(x).to_be_bytes()).collect()),
    ];
    for (descr, fortran_order, scale, data) in files {
        write_npy(&input, descr, fortran_order, "(50, 64)", data);
        let report = stdout_of(
            classify()
                .args(["--scale", scale, "--batch", "16", "--input"])
                .arg(&input)
                .arg("--output")
                .arg(&output),
        );
        assert!(!report.contains("accuracy"), "there are no labels: {report}");
        assert_eq!(npy::read(&output).unwrap().shape().to_string(), "f32[50,10]{1,0}");
        assert_close(&floats(&output), &reference[..500]);
    }
}

#[test]
fn an_input_with_no_rows_gives_an_output_with_none() {
    let folder = tempdir().unwrap();
    let (input, output) = (folder.path().join("in.npy"), folder.path().join("out.npy"));
    write_npy(&input, "|u1", "False", "(0, 64)", []);
    stdout_of(classify().arg("--input").arg(&input).arg("--output").arg(&output));
    assert_eq!(npy::read(&output).unwrap().shape().to_string(), "f32[0,10]{1,0}");
}

#[test]
fn a_trace_shows_each_batch_on_all_three_streams() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("trace.json");
    stdout_of(classify().args(["--batch", "600", "--trace"]).arg(&path));
    let trace: serde_json::Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let count = |name: &str| events.iter().filter(|event| event["name"] == name).count();
    // The weights go up in one more copy.
    assert_eq!([count("upload"), count("dense"), count("download")], [4, 6, 3]);
}

#[test]
fn a_launched_job_shares_the_rows_out_by_rank() {
    let folder = tempdir().unwrap();
    let (mut logits, mut correct) = (Vec::new(), 0);
    for rank in ["0", "1"] {
        let mut command = classify();
        command.envs([("RANK", rank), ("LOCAL_RANK", rank), ("WORLD_SIZE", "2")]);
        let report = stdout_of(
            command
                .args(["--devices", "2", "--batch", "200", "--output"])
                .arg(folder.path().join("out.npy")),
        );
        correct += report
            .split("accuracy: ")
            .nth(1)
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .parse::<usize>()
            .unwrap();
        logits.extend(floats(&folder.path().join(format!("out.rank{rank}.npy"))));
    }
    assert_eq!(correct, 1763);
    assert_close(&logits, &floats(&digits("logits.npy")));
}

#[test]
fn bad_input_gives_one_line_and_leaves_the_old_output() {
    let (folder, outputs) = (tempdir().unwrap(), tempdir().unwrap());
    let file = |name: &str| folder.path().join(name);
    write_npy(&file("narrow.npy"), "|u1", "False", "(2, 63)", [0; 126]);
    write_npy(&file("flat.npy"), "|u1", "False", "(64,)", [0; 64]);
    write_npy(&file("complex.npy"), "<c8", "False", "(1, 64)", [0; 512]);
    write_npy(&file("short.npy"), "|u1", "False", "(1797, 64)", [0; 1000]);
    fs::write(file("text.npy"), "1,2,3\n").unwrap();
    fs::write(file("cut.safetensors"), &fs::read(digits("model.safetensors")).unwrap()[..9000])
        .unwrap();
    let model = safetensors::read(digits("model.safetensors")).unwrap();
    let wrong_bias = Literal::from(vec![0.0f32; 11]);
    let without_b2 = || model.views().filter(|(name, _)| *name != "b2");
    safetensors::write(file("no_b2.safetensors"), without_b2()).unwrap();
    safetensors::write(
        file("wide_b2.safetensors"),
        without_b2().chain([("b2", wrong_bias.view().unwrap())]),
    )
    .unwrap();

    let output = outputs.path().join("out.npy");
    fs::write(&output, "old").unwrap();
    for (flag, name, cause) in [
        ("--input", "narrow.npy", "u8[2, 63], but the model takes [rows, 64]"),
        ("--input", "flat.npy", "u8[64], but"),
        ("--input", "complex.npy", "c64[1, 64], but"),
        ("--input", "short.npy", "115008"),
        ("--input", "text.npy", ".npy file"),
        ("--input", "absent.npy", "No such file"),
        ("--labels", "flat.npy", "1797 rows"),
        ("--model", "cut.safetensors", "truncated"),
        ("--model", "no_b2.safetensors", "b2"),
        ("--model", "wide_b2.safetensors", "b2 [11]"),
    ] {
        let line = refusal_of(classify().arg(flag).arg(file(name)).arg("--output").arg(&output));
        assert!(line.contains(name) && line.contains(cause), "{line}");
        assert_eq!(fs::read(&output).unwrap(), b"old");
        assert_eq!(fs::read_dir(outputs.path()).unwrap().count(), 1);
    }
    assert!(refusal_of(classify().args(["--scale", "nan"])).contains("--scale"));
    assert!(refusal_of(classify().arg("--output").arg(file("absent/out.npy"))).contains("out.npy"));
}
