//! A two-layer network, and the executable that runs it on every batch of an infeed.

use std::path::Path;

use anyhow::{Context, bail};
use se_memory::Device;
use xla_gpu::{Error, Queues, Result};
use xla_literal::{Literal, Shape, safetensors};
use xla_service::{DeviceValue, Executable, RunContext, Signature};

use super::dense::Dense;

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
    dense: Dense,
    scale: f32,
    inputs: u32,
    hidden: u32,
    classes: u32,
}

fn narrow(size: usize) -> Result<u32> {
    size.try_into().map_err(|_| Error::invalid(format_args!("{size} is too large for the kernel")))
}

impl Classifier {
    pub fn new(model: &Model, scale: f32, devices: &[Device]) -> Result<Self> {
        Ok(Self {
            signature: Signature::new()
                .parameter(model.weights.shape().clone())
                .with_infeed()
                .with_outfeed(),
            dense: Dense::for_devices(devices)?,
            scale,
            inputs: narrow(model.inputs)?,
            hidden: narrow(model.hidden)?,
            classes: narrow(model.classes)?,
        })
    }
}

impl Executable for Classifier {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn run(&self, context: &RunContext<'_>, arguments: &mut [DeviceValue]) -> Result<DeviceValue> {
        let (stream, dense, model) = (context.stream(), &self.dense, &arguments[0]);
        let Self { inputs, hidden, classes, scale, .. } = *self;

        while let Some(batch) = context.recv_infeed()? {
            let x = batch.leaf::<f32>(0)?;
            let count = x.len() / inputs as usize;
            let mut middle = stream.temporaries().allocate_array(count * hidden as usize)?;
            let mut logits =
                DeviceValue::allocate(stream, &Shape::array::<f32>(&[count, classes as usize])?)?;

            let [w1, b1, w2, b2] = [model.leaf(0)?, model.leaf(1)?, model.leaf(2)?, model.leaf(3)?];
            let (rows, y) = (narrow(count)?, logits.leaf_mut(0)?);
            dense.launch(stream, x, w1, b1, &mut middle, rows, inputs, hidden, scale, 1)?;
            dense.launch(stream, &middle, w2, b2, y, rows, hidden, classes, 1.0, 0)?;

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
