//! Each kind of checkpoint that is taken, whole or split over devices, and each that is refused.

use std::fs;

use anyhow::Result;
use llama_reference::{Dtype, Llama};
use serde_json::{Value, json};
use test_support::{Rig, on_every_platform};

use crate::support::*;

/// A prompt of more than a tile, and then decode steps of two rows and of one.
fn agrees(rig: &Rig, model: &Llama, files: usize, shards: usize) -> Result<()> {
    let (folder, requests) = (tempfile::tempdir()?, [greedy(&prompt(5), 6), greedy(&prompt(2), 3)]);
    model.save(folder.path(), files)?;
    let found = answers(open(&folder, &devices(rig, shards), LIMITS)?, &requests)?;
    assert_eq!(found, expected(model, &requests), "{}", model.config);
    Ok(())
}

fn llama3() -> Value {
    // Of a head's four frequencies, the first stays, the second is blended and the others are divided.
    json!({
        "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 32,
    })
}

on_every_platform!(
    #[with(seeds(1))]
    fn each_stored_type_and_a_mixture(rig: &Rig) -> Result<()> {
        for dtype in [Dtype::F32, Dtype::F16, Dtype::BF16] {
            // More neurons than a warp loads at once, and enough for teams of less than a warp.
            agrees(
                rig,
                &tiny(dtype, json!({"intermediate_size": 264, "num_hidden_layers": 1})),
                1,
                1,
            )?;
            // Rows that do not suit wide loads, and odd numbers of them.
            let odd = json!({"hidden_size": 13, "intermediate_size": 35, "vocab_size": 37, "head_dim": 6});
            agrees(rig, &tiny(dtype, odd), 1, 1)?;
        }
        let mut mixed = plain();
        let norms = mixed.tensors.iter_mut().filter(|(name, _)| name.contains("norm"));
        norms.for_each(|(_, tensor)| tensor.0 = Dtype::F32);
        agrees(rig, &mixed, 1, 1)
    }

    #[with(seeds(1))]
    fn sharded_files_with_a_tensor_that_nothing_needs(rig: &Rig) -> Result<()> {
        let (mut model, unused) = (plain(), (Dtype::F64, vec![1], vec![1.0]));
        model.tensors.insert("model.layers.0.self_attn.rotary_emb.inv_freq".into(), unused);
        agrees(rig, &model, 3, 1)
    }

    #[with(seeds(1))]
    fn tied_embeddings_and_each_arrangement_of_heads(rig: &Rig) -> Result<()> {
        for changes in [
            json!({"tie_word_embeddings": true}),
            json!({"num_attention_heads": 4, "num_key_value_heads": 2}),
            json!({"num_attention_heads": 3, "num_key_value_heads": 3, "head_dim": 12}),
            json!({"num_attention_heads": 1, "head_dim": 256, "num_hidden_layers": 1}),
        ] {
            agrees(rig, &tiny(Dtype::BF16, changes), 1, 1)?;
        }
        Ok(())
    }

    #[with(seeds(1))]
    fn llama3_rope_scaling_in_either_spelling(rig: &Rig) -> Result<()> {
        let model = tiny(Dtype::BF16, json!({"rope_scaling": llama3()}));
        assert_ne!(model.generate(&prompt(5), 6), plain().generate(&prompt(5), 6));
        agrees(rig, &model, 1, 1)?;
        let mut parameters = llama3();
        parameters["rope_theta"] = 100.into();
        let changes = json!({"rope_parameters": parameters, "rope_theta": "absent"});
        agrees(rig, &tiny(Dtype::BF16, changes), 1, 1)
    }

    #[with(seeds(1))]
    fn absent_keys_have_their_defaults(rig: &Rig) -> Result<()> {
        let mut model = tiny(Dtype::BF16, json!({"num_key_value_heads": null}));
        let settings = model.config.as_object_mut().unwrap();
        settings.retain(|key, _| key.ends_with("_size") || key.starts_with("num_"));
        agrees(rig, &model, 1, 1)?;
        assert_eq!(generate::Config::read(saved(&model)?.path())?.positions(), 2048);
        Ok(())
    }

    #[with(seeds(1))]
    fn one_end_token_or_a_list(rig: &Rig) -> Result<()> {
        let (mut model, request) = (plain(), [greedy(&prompt(5), 6)]);
        let all = model.generate(&prompt(5), 6);
        assert!((1..4).all(|at| !all[..at].contains(&all[at])), "{all:?} repeats a token");
        for (ends, len) in [(json!(all[3]), 4), (json!([all[3], all[1]]), 2)] {
            model.config["eos_token_id"] = ends;
            assert_eq!(
                answers(open(&saved(&model)?, &devices(rig, 1), LIMITS)?, &request)?,
                [&all[..len]]
            );
        }
        // As an editor on Windows saves it.
        let (folder, text) =
            (saved(&model)?, format!("\u{feff}{{\r\n\"eos_token_id\": {}}}", all[2]));
        fs::write(folder.path().join("generation_config.json"), text)?;
        assert_eq!(answers(open(&folder, &devices(rig, 1), LIMITS)?, &request)?, [&all[..3]]);
        Ok(())
    }

    #[with(seeds(1), devices(2))]
    fn two_shards_give_the_tokens_of_one_device(rig: &Rig) -> Result<()> {
        for changes in [
            json!({"num_attention_heads": 9, "num_key_value_heads": 3, "head_dim": 4, "vocab_size": 39}),
            json!({"num_attention_heads": 3, "head_dim": 6, "intermediate_size": 11, "tie_word_embeddings": true}),
        ] {
            agrees(rig, &tiny(Dtype::BF16, changes), 2, 2)?;
        }
        Ok(())
    }

    #[with(seeds(1), devices(3))]
    fn a_kv_head_may_serve_two_shards(rig: &Rig) -> Result<()> {
        let changes = json!({"num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 4});
        agrees(rig, &tiny(Dtype::F16, changes), 1, 3)?;
        let error = open(&saved(&plain())?, &devices(rig, 3), LIMITS).unwrap_err();
        assert_eq!(error.to_string(), "this model splits into at most 2 shards, not 3");
        Ok(())
    }

    #[with(seeds(1))]
    fn anything_else_is_refused_by_name(rig: &Rig) -> Result<()> {
        let refused = |model: &Llama, cause: &str| {
            let error = open(&saved(model)?, &devices(rig, 1), LIMITS).unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{cause:?} is not in {error:#}");
            anyhow::Ok(())
        };
        for (key, value, cause) in [
            ("model_type", json!("qwen2"), "model_type \"qwen2\""),
            ("architectures", json!(["LlamaForSequenceClassification"]), "SequenceClassification"),
            ("hidden_act", json!("gelu"), "hidden_act \"gelu\""),
            ("attention_bias", json!(true), "attention_bias true"),
            ("mlp_bias", json!(true), "mlp_bias true"),
            ("partial_rotary_factor", json!(0.5), "partial_rotary_factor 0.5"),
            ("sliding_window", json!(8), "sliding_window 8"),
            ("quantization_config", json!({"quant_method": "gptq"}), "quantization_config"),
            ("rope_scaling", json!({"type": "linear", "factor": 2}), "\"linear\" is not supported"),
            ("rope_parameters", json!({"rope_type": "yarn"}), "\"yarn\" is not supported"),
            ("rope_scaling", json!({"rope_type": "llama3"}), "lacks low_freq_factor"),
            ("rope_theta", json!(0), "rope_theta is 0"),
            ("num_key_value_heads", json!(3), "no multiple of num_key_value_heads"),
            ("num_attention_heads", json!(0), "num_attention_heads is 0"),
            ("head_dim", json!(7), "head_dim 7"),
            ("head_dim", json!(258), "head_dim 258"),
            ("vocab_size", json!("many"), "vocab_size: invalid type"),
            ("eos_token_id", json!([-1]), "eos_token_id: invalid value"),
            ("intermediate_size", json!(32), "mlp.gate_proj.weight is bf16[24,16]"),
            ("num_hidden_layers", json!(1 << 24), "no array is named \"model.layers.2."),
        ] {
            let mut model = plain();
            model.config[key] = value;
            refused(&model, cause)?;
        }
        for (name, dtype, dims, cause) in [
            ("model.norm.weight", Dtype::F64, vec![16], "model.norm.weight is of type f64"),
            (
                "model.layers.1.mlp.up_proj.weight",
                Dtype::F32,
                vec![24, 16],
                "up_proj.weight is of type f32",
            ),
            ("model.layers.0.self_attn.q_proj.bias", Dtype::BF16, vec![16], "q_proj.bias is not"),
        ] {
            let (mut model, ones) = (plain(), vec![1.0; dims.iter().product()]);
            model.tensors.insert(name.into(), (dtype, dims, ones));
            refused(&model, cause)?;
        }
        let mut untied = plain();
        untied.tensors.remove("lm_head.weight");
        refused(&untied, "no array is named \"lm_head.weight\"")
    }
);
