//! A tiny model, and short ways to run it.

use std::process::{Command, Output, Stdio};

use anyhow::Result;
use generate::{Client, Config, Engine, Limits, Request};
use llama_reference::{Dtype, Llama};
use serde_json::{Value, json};
use tempfile::TempDir;
use test_support::Rig;
use xla_gpu::se_memory::{CommunicatorId, Device};
use xla_gpu::xla_literal::safetensors::Checkpoint;

pub const LIMITS: Limits = Limits { batch: 4, context: 64 };

/// `changes` replace or add settings, and the text "absent" removes one.
pub fn tiny(dtype: Dtype, changes: Value) -> Llama {
    let mut config = json!({
        "architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 40,
        "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2,
        "num_key_value_heads": 1, "max_position_embeddings": 512, "rms_norm_eps": 1e-3,
        "rope_theta": 100, "rope_scaling": null, "tie_word_embeddings": false, "eos_token_id": null,
    });
    let settings = config.as_object_mut().unwrap();
    settings.extend(changes.as_object().unwrap().clone());
    settings.retain(|_, value| value != "absent");
    Llama::random(config, dtype)
}

pub fn plain() -> Llama {
    tiny(Dtype::BF16, json!({}))
}

pub fn saved(model: &Llama) -> Result<TempDir> {
    let folder = TempDir::new()?;
    model.save(folder.path(), 1)?;
    Ok(folder)
}

pub fn devices(rig: &Rig, count: usize) -> Vec<Device> {
    if count > 1 && !rig.is_host() && rig.simulator().is_none() {
        rig.require(CommunicatorId::new(rig.platform()).is_ok(), "NCCL");
    }
    (0..count).map(|index| Device::new(rig.executor(index).clone())).collect()
}

pub fn open(folder: &TempDir, devices: &[Device], limits: Limits) -> Result<(Client, Engine)> {
    Engine::new(&Config::read(folder.path())?, &Checkpoint::open(folder)?, devices, limits)
}

/// Another prompt for each length.
pub fn prompt(len: u32) -> Vec<u32> {
    (0..len).map(|at| (len + 7 * at + at * at / 3) % 37).collect()
}

pub fn greedy(prompt: &[u32], max_new: usize) -> Request {
    Request { prompt: prompt.into(), max_new, ..Request::default() }
}

/// Runs requests together, to their ends.
pub fn answers(
    (mut client, engine): (Client, Engine),
    requests: &[Request],
) -> Result<Vec<Vec<u32>>> {
    let replies = requests.iter().map(|it| client.submit(it)).collect::<Result<Vec<_>>>()?;
    drop(client);
    engine.run()?;
    replies.into_iter().map(Iterator::collect).collect()
}

pub fn expected(model: &Llama, requests: &[Request]) -> Vec<Vec<u32>> {
    requests.iter().map(|it| model.generate(&it.prompt, it.max_new)).collect()
}

/// `cargo test` builds the example next to the tests, unless it is told to build only some targets.
pub fn example() -> Command {
    let test = std::env::current_exe().unwrap();
    let program = test.ancestors().nth(2).unwrap().join("examples/generate");
    assert!(program.exists(), "{} is not built: leave out `--test`", program.display());
    let mut command = Command::new(program);
    command.args(["--platform", "host"]);
    command
}

/// The exit code, standard output and standard error.
pub fn finish(command: &mut Command) -> (i32, String, String) {
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let Output { status, stdout, stderr } =
        test_support::watchdog(|| child.wait_with_output().unwrap());
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}
