//! One rank's copy of the network, and its part in a training step.

use se_memory::{
    Collective, Communicator, DeviceBuffer, Priority, Reduction, Result, Stream, View,
};
use xla_literal::Literal;

use crate::data::{self, Digit, PIXELS};
use crate::kernels::Kernels;

const HIDDEN: u32 = 128;
const CLASSES: u32 = 10;
const MOMENTUM: f32 = 0.9;

/// Each buffer is `[inputs + 1, outputs]`: the weights, and then the bias.
struct Layer {
    parameters: DeviceBuffer<f32>,
    velocity: DeviceBuffer<f32>,
    gradient: DeviceBuffer<f32>,
    inputs: u32,
    outputs: u32,
}

/// `logits = max(x @ w1 + b1, 0) @ w2 + b2`
pub struct Replica<'a> {
    communicator: &'a Communicator,
    compute: Stream,
    /// Gradients travel on a stream of their own, beside the backward pass.
    exchange: Stream,
    kernels: Kernels,
    layers: [Layer; 2],
}

impl<'a> Replica<'a> {
    /// Rank 0 draws the first weights, and the others get them from it.
    pub fn new(communicator: &'a Communicator, seed: u64) -> Result<Self> {
        let device = communicator.device();
        let (compute, exchange) =
            (device.create_stream()?, device.create_stream_with_priority(Priority::High)?);
        compute.set_name("compute");
        exchange.set_name("exchange");

        let mut random = fastrand::Rng::with_seed(seed);
        let mut layer = |inputs: u32, outputs: u32, variance: f32| -> Result<_> {
            let (weights, len) = ((inputs * outputs) as usize, ((inputs + 1) * outputs) as usize);
            let mut parameters = exchange.zeros(len)?;
            if communicator.rank() == 0 {
                let bound = (3.0 * variance / inputs as f32).sqrt();
                let values: Vec<_> =
                    (0..weights).map(|_| bound * (2.0 * random.f32() - 1.0)).collect();
                exchange.write(&values, parameters.view_mut(..weights)?)?;
            }
            communicator.submit(&exchange, Collective::broadcast_in_place(&mut parameters, 0))?;
            let (velocity, gradient) = (compute.zeros(len)?, compute.allocate(len)?);
            Ok(Layer { parameters, velocity, gradient, inputs, outputs })
        };
        let layers = [layer(PIXELS as u32, HIDDEN, 2.0)?, layer(HIDDEN, CLASSES, 1.0 / 3.0)?];
        Ok(Self { communicator, compute, exchange, kernels: Kernels::load(device)?, layers })
    }

    /// The hidden activations and the logits.
    fn forward(&self, x: View<'_, f32>) -> Result<[DeviceBuffer<f32>; 2]> {
        let rows = (x.len() / PIXELS) as u32;
        let apply = |layer: &Layer, x: View<'_, f32>, rectify| -> Result<_> {
            let Layer { parameters, inputs, outputs, .. } = layer;
            let mut y = self.compute.allocate((rows * outputs) as usize)?;
            self.kernels.forward.launch(
                &self.compute,
                x,
                parameters,
                &mut y,
                rows,
                *inputs,
                *outputs,
                rectify,
            )?;
            Ok(y)
        };
        let hidden = apply(&self.layers[0], x, true)?;
        let logits = apply(&self.layers[1], hidden.as_view(), false)?;
        Ok([hidden, logits])
    }

    /// Queues one step on this rank's rows of a batch of `batch_rows`. Nothing here waits for the device,
    /// and the buffers put the two streams in order.
    pub fn step(
        &mut self,
        x: View<'_, f32>,
        labels: View<'_, u8>,
        batch_rows: usize,
        rate: f32,
    ) -> Result<()> {
        let [hidden, logits] = self.forward(x.clone())?;
        let Self { communicator, compute, exchange, kernels, layers: [first, second] } = self;
        let rows = labels.len() as u32;
        let share_gradient = |layer: &mut Layer, x: View<'_, f32>, dy: &DeviceBuffer<f32>| {
            let Layer { gradient, inputs, outputs, .. } = layer;
            kernels.parameter_gradient.launch(
                compute,
                x,
                dy,
                &mut *gradient,
                rows,
                *inputs,
                *outputs,
            )?;
            communicator.submit(exchange, Collective::all_reduce_in_place(gradient, Reduction::Sum))
        };

        // Scaled by the whole batch, the ranks' gradients add up to its mean however the rows are shared.
        let (mut d_logits, scale) = (compute.allocate(logits.len())?, 1.0 / batch_rows as f32);
        kernels.loss_gradient.launch(
            compute,
            &logits,
            labels,
            &mut d_logits,
            rows,
            CLASSES,
            scale,
        )?;
        share_gradient(second, hidden.as_view(), &d_logits)?;

        // The second layer's gradient is on its way while the first layer's is worked out.
        let mut d_hidden = compute.allocate(hidden.len())?;
        let weights = &second.parameters;
        kernels.input_gradient.launch(
            compute,
            &hidden,
            weights,
            &d_logits,
            &mut d_hidden,
            rows,
            HIDDEN,
            CLASSES,
        )?;
        share_gradient(first, x, &d_hidden)?;

        for Layer { parameters, velocity, gradient, .. } in [second, first] {
            let count = gradient.len() as u32;
            kernels
                .descend
                .launch(compute, parameters, velocity, &*gradient, count, rate, MOMENTUM)?;
        }
        Ok(())
    }

    /// How many of the digits it classifies rightly. Each rank tries its share.
    pub fn count_correct(&self, digits: &[Digit]) -> Result<u32> {
        let own = &digits[data::share_of(digits.len(), self.communicator)];
        let [_, logits] = self.forward(self.compute.upload(&data::pixels(own))?.as_view())?;
        let is_correct = |(logits, digit): &(&[f32], &Digit)| {
            let label = usize::from(digit.label);
            logits.iter().enumerate().all(|(class, &logit)| class == label || logit < logits[label])
        };
        let logits = self.compute.download(&logits)?;
        let correct = logits.chunks(CLASSES as usize).zip(own).filter(is_correct).count();

        let mut total = self.exchange.upload(&[correct as u32])?;
        self.communicator
            .submit(&self.exchange, Collective::all_reduce_in_place(&mut total, Reduction::Sum))?;
        Ok(self.exchange.download(&total)?[0])
    }

    /// The arrays of a model, under the names that `classify` reads.
    pub fn download(&self) -> Result<Vec<(String, Literal)>> {
        let mut arrays = Vec::new();
        for (layer, number) in self.layers.iter().zip(1..) {
            let (inputs, outputs) = (layer.inputs as usize, layer.outputs as usize);
            let mut weights = self.compute.download(&layer.parameters)?;
            let bias = weights.split_off(inputs * outputs);
            arrays.push((format!("w{number}"), Literal::from_vec(weights, &[inputs, outputs])?));
            arrays.push((format!("b{number}"), Literal::from_vec(bias, &[outputs])?));
        }
        Ok(arrays)
    }
}
