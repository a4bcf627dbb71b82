//! The example's command line, on the host platform. `cargo xtask check-examples` runs it on CUDA.

use std::fs;

use anyhow::Result;
use llama_reference::Dtype;
use serde_json::{Map, Value, json};

use crate::support::*;

fn last_line(output: &str) -> Value {
    output.lines().last().unwrap().parse().unwrap()
}

#[test]
fn tokens_need_no_tokenizer_and_come_back_in_order() -> Result<()> {
    let model = plain();
    let (folder, expected) =
        (saved(&model)?, [model.generate(&[1, 2, 3], 4), model.generate(&[9], 4)]);
    let run = |more: &[&str]| {
        let flags = ["--tokens", "1,2, 3", "--tokens", "9", "--max-new", "4", "--model"];
        finish(example().args(flags).arg(folder.path()).args(more))
    };
    for shards in ["1", "2"] {
        let (code, output, errors) = run(&["--json", "--shards", shards]);
        assert_eq!((code, last_line(&output)), (0, json!({"tokens": expected})), "{errors}");
    }
    let lines = expected.map(|tokens| format!("{tokens:?}").replace(['[', ' ', ']'], "") + "\n");
    assert_eq!(run(&[]).1, lines.concat());
    Ok(())
}

#[test]
fn a_trace_names_the_requests_of_each_step() -> Result<()> {
    let folder = saved(&plain())?;
    let [trace, allocations] = ["trace", "allocations"].map(|name| folder.path().join(name));
    let mut command = example();
    command.args(["--tokens=1,2", "--tokens=9", "--max-new=3", "--interval=1", "--model"]);
    command.arg(folder.path()).arg("--trace").arg(&trace).arg("--allocations").arg(&allocations);
    let (code, _, errors) = finish(&mut command);
    assert_eq!(code, 0, "{errors}");
    let trace: Value = serde_json::from_slice(&fs::read(trace)?)?;
    let steps =
        trace["traceEvents"].as_array().unwrap().iter().filter(|it| it["cat"] == "execution");
    let parts = Vec::from_iter(steps.flat_map(|step| step["name"].as_str().unwrap().split(", ")));
    for request in [" 1", " 2"] {
        let phases = Vec::from_iter(parts.iter().filter_map(|part| part.strip_suffix(request)));
        assert_eq!(phases, ["prompt", "decode", "decode"]);
    }
    assert!(fs::read_to_string(allocations)?.lines().count() > 10);
    Ok(())
}

#[test]
fn a_bad_request_fails_alone() -> Result<()> {
    let model = plain();
    let (folder, long) = (saved(&model)?, vec!["1"; 513].join(","));
    let requests = ["", "1,40", "1,x", &long, "4,5"].map(|tokens| ["--tokens", tokens]).concat();
    let (code, output, errors) = finish(
        example().args(requests).args(["--json", "--max-new=3", "--model"]).arg(folder.path()),
    );
    assert_eq!(last_line(&output), json!({"tokens": [[], [], [], [], model.generate(&[4, 5], 3)]}));
    for cause in [
        "1: the prompt is empty",
        "2: token 40",
        "3: \"x\" is no token",
        "4: the prompt has 513",
        "4 of 5",
    ] {
        assert!(errors.contains(cause), "{cause:?} is not in {errors}");
    }
    assert_eq!(code, 1);
    Ok(())
}

/// The tokens are `a` and the two bytes of `é`, and the model says those three in turn.
#[test]
fn text_is_printed_in_whole_characters() -> Result<()> {
    let mut model = tiny(Dtype::F32, json!({"vocab_size": 256}));
    let cycle = [b'a', 0xc3, 0xa9].map(usize::from);
    for (name, (_, _, values)) in &mut model.tensors {
        values.fill(if name.contains("norm") { 1.0 } else { 0.0 });
        for at in 0..3 {
            match name.as_str() {
                "model.embed_tokens.weight" => values[16 * cycle[at] + at] = 1.0,
                "lm_head.weight" => values[16 * cycle[(at + 1) % 3] + at] = 1.0,
                _ => {}
            }
        }
    }
    let folder = saved(&model)?;
    // A byte-level vocabulary spells the bytes that do not print as the characters from 256 on.
    let mut spare = (256..).flat_map(char::from_u32);
    let spell = |byte: u8| match byte {
        33..=126 | 161..=172 | 174.. => (char::from(byte).into(), byte.into()),
        _ => (spare.next().unwrap().into(), byte.into()),
    };
    let vocabulary: Map<String, Value> = (0..=255).map(spell).collect();
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true});
    let tokenizer = json!({
        "version": "1.0", "added_tokens": [], "pre_tokenizer": bytes, "decoder": bytes,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    });
    fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string())?;
    let (_, output, errors) =
        finish(example().args(["--prompt", "ü a", "--max-new=7", "--model"]).arg(folder.path()));
    assert_eq!(output, "ü aéaéa\n", "{errors}");
    Ok(())
}
