//! The time for each token of the `generate` example on the host platform, and of candle on the CPU.

use std::process::Command;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::figures::Figures;
use crate::{check_generate, shell};

#[derive(Deserialize)]
struct Candle {
    dtype: String,
    tokens: Vec<u32>,
    seconds_per_token: f64,
}

/// The baseline is candle in whichever element type is fastest.
pub fn measure(figures: &mut Figures, rounds: usize) -> Result<()> {
    let (program, cases) = (check_generate::build()?, check_generate::cases()?);
    let (case, target) = (&cases[0], shell::target_dir().join("candle-llama"));
    let mut cargo = shell::cargo();
    cargo.current_dir(shell::workspace_root().join("xtask/candle-llama"));
    shell::run(cargo.args(["build", "--release", "--target-dir"]).arg(&target))?;

    eprintln!("measuring generate");
    for _ in 0..rounds {
        let ours = check_generate::decode(&mut check_generate::on_host(&program), &[case])?;
        figures.add_time("generate/ours", 1e9 / ours.tokens_per_second);

        let mut candle = Command::new(target.join("release/candle-llama"));
        candle.arg(ours.folder).arg(case.max_new.to_string());
        for line in super::quietly(candle.args(case.prompt.iter().map(u32::to_string)))?.lines() {
            let Candle { dtype, tokens, seconds_per_token } = serde_json::from_str(line)?;
            // With sums in 16 bits, it may choose other tokens.
            ensure!(dtype != "f32" || tokens == case.tokens, "candle gave {tokens:?}");
            eprintln!("candle in {dtype}: {:.1} ms a token", 1e3 * seconds_per_token);
            figures.add_time("generate/baseline", 1e9 * seconds_per_token);
        }
    }
    Ok(())
}
