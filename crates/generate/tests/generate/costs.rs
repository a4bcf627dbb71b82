//! What a decode step asks of the driver and the allocators, and how much memory a model takes.

use std::fs::File;
use std::io::Write;
use std::thread;

use anyhow::Result;
use generate::{Engine, Limits, MAX_ROWS, Reply};
use llama_reference::Dtype;
use serde_json::json;
use tempfile::TempDir;
use test_support::{Rig, eventually, on_every_platform, on_host, on_simulator};
use xla_gpu::se_memory::Device;

use crate::support::*;

/// The cache grows once in 16 steps. These are the steps between.
const STEADY_STEPS: usize = 15;

/// Three requests of different lengths, just after a step in which their cache grew.
fn decoding(devices: &[Device]) -> Result<(Engine, Vec<Reply>)> {
    let model = tiny(Dtype::BF16, json!({"num_hidden_layers": 1}));
    let (mut client, mut engine) = open(&saved(&model)?, devices, LIMITS)?;
    let replies = [1, 6, 12].into_iter().map(|len| client.submit(&greedy(&prompt(len), 50)));
    let replies = replies.collect::<Result<_>>()?;
    (0..17).try_for_each(|_| engine.step().map(drop))?;
    // That step is longer than the others, and a host stream's queue would grow to hold it and the next.
    devices[0].executor().synchronize()?;
    Ok((engine, replies))
}

on_simulator!(
    fn a_decode_step_makes_four_driver_calls_and_takes_no_memory(rig: &Rig) -> Result<()> {
        let devices = devices(rig, 1);
        let (mut engine, _replies) = decoding(&devices)?;
        let allocations = devices[0].allocator().stats().allocations;
        for _ in 0..STEADY_STEPS {
            rig.lease().reset_calls();
            assert!(engine.step()?);
            let calls = rig.lease().calls();
            // As in all our counts, reading which context the thread has is left out.
            let counted = calls.total() - calls.count("cuCtxGetCurrent");
            assert!(calls.count("cuGraphLaunch") == 1 && counted <= 4, "{calls:?}");
        }
        assert_eq!(devices[0].allocator().stats().allocations, allocations);
        Ok(())
    }

    fn the_cache_grows_once_for_the_whole_batch(rig: &Rig) -> Result<()> {
        let (mut engine, _replies) = decoding(&devices(rig, 1))?;
        (0..STEADY_STEPS).try_for_each(|_| engine.step().map(drop))?;
        assert_eq!(format!("{engine:?}"), "Engine(3 requests, 8 blocks)");
        rig.lease().reset_calls();
        engine.step()?;
        assert_eq!(format!("{engine:?}"), "Engine(3 requests, 11 blocks)");
        let calls = rig.lease().calls();
        assert_eq!(
            calls.count("cuMemsetD8Async") + calls.count("cuMemsetD32Async"),
            1,
            "{calls:?}"
        );
        Ok(())
    }

    /// Only the simulator can stop a stream that the test cannot reach.
    fn a_step_is_queued_before_the_last_one_has_run(rig: &Rig) -> Result<()> {
        let (mut engine, _replies) = decoding(&devices(rig, 1))?;
        rig.lease().reset_calls();
        thread::scope(|scope| {
            let gate = rig.lease().stall_all();
            let steps = scope.spawn(|| (0..3).try_for_each(|_| engine.step().map(drop)));
            assert!(eventually(|| rig.lease().calls().count("cuGraphLaunch") >= 2));
            // No further, so that a request that ends or is cancelled wastes at most one step.
            assert_eq!(rig.lease().calls().count("cuGraphLaunch"), 2);
            gate.open();
            steps.join().unwrap()
        })
    }
);

on_host!(
    /// The simulated driver uses the heap on its caller's thread, so this cannot be told there.
    fn a_decode_step_does_not_use_the_heap(rig: &Rig) -> Result<()> {
        let (mut engine, _replies) = decoding(&devices(rig, 1))?;
        let steps = || (0..STEADY_STEPS).for_each(|_| assert!(engine.step().unwrap()));
        assert_eq!(allocation_counter::measure(steps).count_total, 0);
        Ok(())
    }
);

/// Large enough that pages of 2 MiB are a small part of it. It is a sparse file of zeros, so it ends
/// every request with its first token. Returns the weights' size too.
fn large_checkpoint() -> Result<(TempDir, usize)> {
    let changes = json!({
        "num_hidden_layers": 1, "num_key_value_heads": 2, "head_dim": 32, "tie_word_embeddings": true,
        "max_position_embeddings": 1 << 16, "eos_token_id": 0,
    });
    let mut model = tiny(Dtype::F32, changes);
    (model.config["hidden_size"], model.config["vocab_size"]) = (4096.into(), 10240.into());
    let (folder, mut header, mut end) = (saved(&model)?, json!({}), 0);
    for (name, (_, dims, _)) in &model.tensors {
        let dims = dims.iter().map(|&size| match size {
            16 => 4096,
            40 => 10240,
            _ => size,
        });
        let start = end;
        end += 4 * dims.clone().product::<usize>();
        header[name] =
            json!({"dtype": "F32", "shape": Vec::from_iter(dims), "data_offsets": [start, end]});
    }
    let (header, mut file) =
        (header.to_string(), File::create(folder.path().join("model.safetensors"))?);
    file.write_all(&[&header.len().to_le_bytes(), header.as_bytes()].concat())?;
    file.set_len((8 + header.len() + end) as u64)?;
    Ok((folder, end))
}

on_every_platform!(
    /// The request may grow to a cache of 32 MiB, and uses one block.
    #[with(seeds(1))]
    fn a_device_holds_little_beside_the_weights_and_the_cache_in_use(rig: &Rig) -> Result<()> {
        let ((folder, weights), devices) = (large_checkpoint()?, devices(rig, 1));
        let opened = open(&folder, &devices, Limits { batch: 1, context: 1 << 16 })?;
        assert_eq!(answers(opened, &[greedy(&[1], usize::MAX)])?, [[0]]);
        let (cache, logits) = (16 * 2 * 64 * 4, MAX_ROWS * 10240 * 4);
        let (peak, needed) =
            (devices[0].allocator().stats().peak_reserved_bytes, weights + cache + logits);
        assert!(peak * 100 <= needed * 105, "{peak} bytes for {needed}");
        assert!(devices[0].pinned_allocator().stats().peak_reserved_bytes < 128 << 20);
        Ok(())
    }

    #[with(seeds(1), devices(2))]
    fn each_shard_holds_only_its_slice(rig: &Rig) -> Result<()> {
        let ((folder, weights), devices) = (large_checkpoint()?, devices(rig, 2));
        let _loaded = open(&folder, &devices, Limits { batch: 1, context: 1 })?;
        for device in &devices {
            let peak = device.allocator().stats().peak_reserved_bytes;
            assert!((weights / 2..weights * 55 / 100).contains(&peak), "{peak} of {weights} bytes");
        }
        Ok(())
    }
);
