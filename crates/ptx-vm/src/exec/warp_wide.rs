//! Ops whose results depend on the registers of every lane of a warp, as a matrix product's do.

use super::step::Runner;
use super::threads::Active;
use super::{Outcome, stop};
use crate::FaultKind;
use crate::ir::WarpWide;
use crate::lanes::{Mask, Row, WARP_SIZE};

impl Runner<'_, '_> {
    pub fn warp_wide(&mut self, op: &WarpWide, active: &Active) -> Outcome {
        let masks = &active.threads.0;
        if let Some(warp) = masks.iter().position(|&mask| mask != 0 && mask != Mask::MAX) {
            let thread = warp * WARP_SIZE + masks[warp].trailing_zeros() as usize;
            let message = format!(
                "a matrix instruction needs its whole warp, but has only lanes {:#010x}",
                masks[warp]
            );
            return Err(stop(FaultKind::IllegalInstruction, thread, message));
        }

        // Each warp's words lie together.
        let (warps, halves) = (&active.warps, op.outputs[0].bits as usize / 32);
        let [input_words, output_words] = [op.inputs.len(), op.outputs.len()].map(|it| it * halves);
        let mut inputs = vec![Row::ZERO; warps.len() * input_words];
        let mut outputs = vec![Row::ZERO; warps.len() * output_words];
        for (nth, &src) in op.inputs.iter().enumerate() {
            let (table, spare) = (&self.workspace.offsets, &mut self.workspace.operands[0]);
            let words = self.block.registers.words(&self.scope, src, table, warps, spare);
            for (warp, inputs) in warps.clone().zip(inputs.chunks_mut(input_words)) {
                for half in 0..halves {
                    inputs[nth * halves + half] = *words[half].of(warp);
                }
            }
        }
        let each_warp = inputs.chunks(input_words).zip(outputs.chunks_mut(output_words));
        for (warp, (inputs, outputs)) in warps.clone().zip(each_warp) {
            if masks[warp] != 0 {
                (op.f)(inputs, outputs);
            }
        }
        for (nth, &dst) in op.outputs.iter().enumerate() {
            for half in 0..halves {
                let results = self.workspace.results[0].half(half, self.workspace.warps);
                for (warp, outputs) in warps.clone().zip(outputs.chunks(output_words)) {
                    results[warp] = outputs[nth * halves + half];
                }
            }
            self.commit(dst, 0, active);
        }
        Ok(())
    }
}
