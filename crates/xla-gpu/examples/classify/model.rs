//! A two-layer network, and the executable that runs it on every batch of an infeed.

use std::path::Path;

use anyhow::{Context, bail};
use se_memory::Device;
use xla_gpu::{Queues, Result};
use xla_literal::{Literal, Shape, safetensors};
use xla_service::{DeviceValue, Executable, RunContext, Signature};

use super::dense::{Dense, Layer};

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
}

/// Takes `f32[rows, inputs]` batches until its infeed closes, and sends `f32[rows, classes]` for each.
///
/// Its one argument is the model's weights.
pub struct Classifier {
    signature: Signature,
    /// One for each replica.
    kernels: Vec<Dense>,
    scale: f32,
    inputs: usize,
    hidden: usize,
    classes: usize,
}

impl Classifier {
    pub fn new(model: &Model, scale: f32, devices: &[Device]) -> Result<Self> {
        Ok(Self {
            signature: Signature::new()
                .parameter(model.weights.shape().clone())
                .with_infeed()
                .with_outfeed(),
            kernels: devices.iter().map(Dense::load).collect::<se_memory::Result<_>>()?,
            scale,
            inputs: model.inputs,
            hidden: model.hidden,
            classes: model.classes,
        })
    }
}

impl Executable for Classifier {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn run(&self, context: &RunContext<'_>, arguments: &mut [DeviceValue]) -> Result<DeviceValue> {
        let (stream, dense, model) =
            (context.stream(), &self.kernels[context.replica()], &arguments[0]);

        while let Some(batch) = context.recv_infeed()? {
            let x = batch.leaf::<f32>(0)?;
            let rows = x.len() / self.inputs;
            let mut hidden = stream.temporaries().allocate_array::<f32>(rows * self.hidden)?;
            let mut logits =
                DeviceValue::allocate(stream, &Shape::array::<f32>(&[rows, self.classes])?)?;

            let first = Layer {
                weights: model.leaf(0)?,
                bias: model.leaf(1)?,
                scale: self.scale,
                rectify: true,
            };
            dense.launch(stream, first, x, hidden.as_view_mut())?;
            let second =
                Layer { weights: model.leaf(2)?, bias: model.leaf(3)?, scale: 1.0, rectify: false };
            dense.launch(stream, second, hidden.as_view(), logits.leaf_mut(0)?)?;

            // Nothing has been waited for. All three buffers are dropped here, and live until their work ends.
            context.send_outfeed(&logits)?;
        }
        context.outfeed()?.close();
        Ok(DeviceValue::unit())
    }

    fn name(&self) -> &str {
        "classifier"
    }
}
