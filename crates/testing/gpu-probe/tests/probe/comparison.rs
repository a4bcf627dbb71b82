use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::{Bundle, job, outcome};

fn compare(bundle: &Bundle, report: &Value) -> (bool, String) {
    fs::write(bundle.path("compared.json"), report.to_string()).unwrap();
    outcome(bundle.probe().args(["compare", "compared.json", "--simulator", "sim"]))
}

/// `report` with only the named jobs.
fn only(report: &mut Value, names: &[&str]) -> Value {
    let jobs: Vec<_> = names.iter().map(|name| job(report, name).clone()).collect();
    let mut report = report.clone();
    report["jobs"] = jobs.into();
    report
}

/// Flips bits in the second byte of the 501st result of a form that has one 32-bit result.
fn flip(job: &mut Value, form: &str, bits: u8) {
    let results = &mut job["data"][form]["ran"]["results"];
    let mut bytes = BASE64_STANDARD.decode(results.as_str().unwrap()).unwrap();
    bytes[4 * 500 + 1] ^= bits;
    *results = BASE64_STANDARD.encode(bytes).into();
}

/// The report is made with every mode on, and compared with the simulator's defaults.
#[test]
fn the_simulator_agrees_with_itself_and_planted_differences_are_found() {
    let bundle = Bundle::new();
    let (passed, text) =
        outcome(&mut bundle.run(&["--only=driver,instructions", "--jobs=8", "--seed=7"]));
    assert!(passed && text.contains("SIMULATED") && !text.contains("not run"), "{text}");
    // The rest of a report's 16 MiB is for the tests and their logs.
    assert!(fs::metadata(bundle.path("gpu-report.json")).unwrap().len() < 12 << 20);
    let mut report = bundle.report();
    let (passed, text) = compare(&bundle, &report);
    assert!(passed && text.ends_with("0 checks were not run\nno difference\n"), "{text}");
    assert!(
        text.contains("whether cuMemFree blocks: as under CUDA_SIM_MODES=blocking-free"),
        "{text}"
    );
    assert!(text.contains("queue fills: as under CUDA_SIM_QUEUE_DEPTH"), "{text}");
    assert!(!text.contains("Not in the report"), "{text}");

    let names = ["device memory", "whether cuMemUnmap blocks", "bits", "approximate", "trap"];
    let mut planted = only(&mut report, &names);
    job(&mut planted, "device memory")["data"]["zero bytes"] = json!(0);
    job(&mut planted, "device memory")["data"]["a fresh word (unspecified)"] = json!(0);
    job(&mut planted, "whether cuMemUnmap blocks")["data"]["it blocks"] = json!("neither");
    job(&mut planted, "trap")["status"] = json!("hung");
    flip(job(&mut planted, "bits"), "brev.b32 x_b32, a_b32", 1);
    flip(job(&mut planted, "approximate"), "rcp.approx.f32 x_f32, a_f32", 1);
    flip(job(&mut planted, "approximate"), "tanh.approx.f32 x_f32, a_f32", 1);
    let (passed, text) = compare(&bundle, &planted);
    assert!(!passed && text.ends_with("differences: 5\n"), "{text}");
    let (notes, differences) = text.split_once("DIFFERENCES").unwrap();
    assert!(notes.contains("a fresh word"), "{text}");
    for expected in [
        "device memory, zero bytes: 0 on the card, 1 simulated",
        "nor does CUDA_SIM_MODES=blocking-mapping match",
        "driver trap: HUNG",
        "`brev.b32 x_b32, a_b32`: in 1 of its results, such as\n    thread 500 a_b32=",
        "`rcp.approx.f32 x_f32, a_f32`: in 1 of",
    ] {
        assert!(differences.contains(expected), "no `{expected}` in {text}");
    }

    let mut partial = only(&mut report, &["device memory", "trap"]);
    *job(&mut partial, "trap") =
        json!({"part": "driver", "name": "trap", "status": "pending", "seconds": 0});
    let (passed, text) = compare(&bundle, &partial);
    assert!(
        !passed && text.contains("trap: NOT STARTED") && !text.contains("DIFFERENCES"),
        "{text}"
    );
    assert!(!compare(&bundle, &only(&mut report, &[])).0);
}
