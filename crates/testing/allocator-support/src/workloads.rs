//! The recorded traces, variations of them, and random ones.

use std::path::Path;

use crate::script::{Script, Step};

pub const TRACES: [&str; 5] =
    ["resnet50_train", "gpt2_train", "gpt2_generate", "bert_infer", "smollm2_serve"];

/// How many blocks each random trace keeps, and how large they get.
pub const RANDOM: [(u64, u64); 3] = [(300, 256 << 20), (3000, 16 << 20), (20_000, 1 << 20)];

pub fn recorded(name: &str) -> Script {
    let path =
        format!("{}/../../se-memory/data/traces/{name}.trace.gz", env!("CARGO_MANIFEST_DIR"));
    Script::load(Path::new(&path)).expect("a recorded trace")
}

/// Scrambles a number, as the last step of SplitMix64 does.
pub fn mix(number: u64) -> u64 {
    let number = (number ^ (number >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let number = (number ^ (number >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ (number >> 31)
}

/// The same program with other shapes: each distinct size is scaled by 0.8 to 1.2.
pub fn perturbed(script: Script, seed: u64) -> Script {
    scaled(script, |bytes| bytes * (800 + mix(mix(seed) ^ bytes as u64) as usize % 401) / 1000)
}

pub fn scaled(mut script: Script, scale: impl Fn(usize) -> usize) -> Script {
    for step in &mut script.steps {
        if let Step::Allocate { bytes, .. } = step {
            *bytes = scale(*bytes);
        }
    }
    script
}

/// From 256 bytes to `largest`, spread evenly over the powers of two.
pub fn random_size(seed: u64, largest: u64) -> u64 {
    let floor = 256 << (mix(!seed) % u64::from((largest / 256).ilog2()));
    floor + mix(seed << 20) % floor
}

/// Keeps `live` blocks of [random sizes](random_size), and replaces a random one `rounds` times.
pub fn churn(live: u64, rounds: u64, largest: u64, seed: u64) -> Script {
    let size = |round: u64| random_size(round + (seed << 32), largest);
    let filling = (0..live).map(|id| format!("a {id} {}\n", size(id)));
    let replacing = (live..live + rounds).map(|round| {
        let id = mix(round + (seed << 32)) % live;
        format!("f {id}\na {id} {}\n", size(round))
    });
    Script::new(&filling.chain(replacing).collect::<String>().parse().expect("a valid trace"))
}
