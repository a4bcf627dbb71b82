//! A two-layer network, and the program that runs it on every batch of an infeed.

use std::path::Path;

use anyhow::{Context, bail};
use xla_gpu::se_memory::Device;
use xla_gpu::xla_literal::{Literal, safetensors};
use xla_gpu::{Program, ProgramBuilder, Result};

use crate::dense::Dense;

/// `logits = max(scale * x @ w1 + b1, 0) @ w2 + b2`
pub struct Model {
    /// The tuple `(w1, b1, w2, b2)`.
    pub weights: Literal,
    pub inputs: usize,
    pub hidden: usize,
    pub classes: usize,
}

impl Model {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let file = safetensors::read(path)?;
        let as_f32 = |name: &str| -> anyhow::Result<_> {
            let array = file.get(name)?.view()?;
            let dims = array.shape().dims().to_vec();
            Ok((Literal::from_vec(array.to_f32_vec().context(name.to_owned())?, &dims)?, dims))
        };
        let [w1, b1, w2, b2] =
            ["w1", "b1", "w2", "b2"].map(|name| as_f32(name).context(path.display().to_string()));
        let (w1, b1, w2, b2) = (w1?, b1?, w2?, b2?);

        match [&w1.1[..], &b1.1, &w2.1, &b2.1] {
            [&[inputs @ (1..), hidden @ (1..)], b1_dims, w2_dims, &[classes @ (1..)]]
                if b1_dims == [hidden] && w2_dims == [hidden, classes] =>
            {
                Ok(Self {
                    weights: Literal::tuple([w1.0, b1.0, w2.0, b2.0])?,
                    inputs,
                    hidden,
                    classes,
                })
            }
            [w1, b1, w2, b2] => bail!(
                "{}: w1 {w1:?}, b1 {b1:?}, w2 {w2:?} and b2 {b2:?} are not [inputs, hidden], [hidden], \
                 [hidden, classes] and [classes], each size at least 1",
                path.display()
            ),
        }
    }

    /// Takes `f32[<=max_rows, inputs]` batches until its infeed ends, and sends the logits of each.
    pub fn program(&self, scale: f32, max_rows: usize, devices: &[Device]) -> Result<Program> {
        let dense = Dense::for_devices(devices)?;
        let mut builder = ProgramBuilder::new("classifier");
        let weights = builder.constant(self.weights.clone());
        let [w1, b1, w2, b2] = [0, 1, 2, 3].map(|leaf| builder.leaf::<f32>(weights, leaf));

        let rows = builder.size(max_rows);
        let [x, middle, logits] = [self.inputs, self.hidden, self.classes]
            .map(|columns| builder.temporary::<f32>((rows, columns)));
        let [inputs, hidden, classes] = [x, middle, logits].map(|it| builder.dimension_size(it, 1));

        builder.for_each_infeed(x, |body| {
            body.launch(dense.bind(x, w1, b1, middle.output(), rows, inputs, hidden, scale, 1));
            body.launch(dense.bind(middle, w2, b2, logits.output(), rows, hidden, classes, 1.0, 0));
            body.outfeed(logits);
        });
        builder.build()
    }
}
