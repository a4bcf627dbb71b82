//! A dense layer, as a CUDA kernel and as a host kernel with the same signature.

use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView2, ArrayViewMut2};
use se_memory::{
    Device, Error, HostKernel, Kernel, LaunchDims, PlatformKind, Result, Stream, View, ViewMut,
};

/// The side of a block of threads in `dense.cu`.
const TILE: u32 = 16;

/// `y = scale * x @ weights + bias`, then `max(y, 0)` if `rectify` is set.
pub struct Layer<'a> {
    pub weights: View<'a, f32>,
    pub bias: View<'a, f32>,
    pub scale: f32,
    pub rectify: bool,
}

/// The layer's kernel on one device.
pub struct Dense(Kernel);

impl Dense {
    pub fn load(device: &Device) -> Result<Self> {
        Ok(Self(match device.executor().platform().kind() {
            PlatformKind::Cuda => {
                device.executor().load_ptx(include_str!("dense.ptx"))?.kernel("dense")?
            }
            _ => HostKernel::new("dense", dense_on_host).into(),
        }))
    }

    /// Queues the layer on every row of `x`, and gives `y` as many rows.
    pub fn launch(
        &self,
        stream: &Stream,
        layer: Layer<'_>,
        x: View<'_, f32>,
        y: ViewMut<'_, f32>,
    ) -> Result<()> {
        let outputs = layer.bias.len();
        let (rows, inputs) = (y.len() / outputs, layer.weights.len() / outputs);
        if x.len() != rows * inputs || y.len() != rows * outputs {
            let (given, taken) = (x.len(), y.len());
            return Err(Error::other(format!(
                "a layer of {inputs} by {outputs} cannot make {taken} values of {given}"
            )));
        }
        let narrow = |size: usize| u32::try_from(size).map_err(Error::other);
        let (rows, inputs, outputs) = (narrow(rows)?, narrow(inputs)?, narrow(outputs)?);

        let dims =
            LaunchDims::new([rows.div_ceil(TILE), outputs.div_ceil(TILE), 1], [TILE, TILE, 1]);
        let buffers = (x, layer.weights, layer.bias, y.into_output());
        let numbers = (rows, inputs, outputs, layer.scale, u32::from(layer.rectify));
        // SAFETY: the sizes are the buffers' own. The kernel stays within them and writes all of `y`.
        unsafe { stream.launch(&self.0, dims, (buffers, numbers)) }
    }
}

#[expect(clippy::too_many_arguments, reason = "it has the CUDA kernel's signature")]
pub fn dense_on_host(
    x: &[f32],
    weights: &[f32],
    bias: &[f32],
    y: &mut [f32],
    rows: u32,
    inputs: u32,
    outputs: u32,
    scale: f32,
    rectify: u32,
) -> Result<()> {
    let [rows, inputs, outputs] = [rows, inputs, outputs].map(|size| size as usize);
    y.chunks_exact_mut(outputs).for_each(|row| row.copy_from_slice(bias));

    let x = ArrayView2::from_shape((rows, inputs), x).map_err(Error::other)?;
    let weights = ArrayView2::from_shape((inputs, outputs), weights).map_err(Error::other)?;
    let mut sums = ArrayViewMut2::from_shape((rows, outputs), &mut *y).map_err(Error::other)?;
    general_mat_mul(scale, &x, &weights, 1.0, &mut sums);

    if rectify != 0 {
        // A comparison, not `max`, so that a NaN stays one.
        y.iter_mut().for_each(|y| *y = if *y < 0.0 { 0.0 } else { *y });
    }
    Ok(())
}
