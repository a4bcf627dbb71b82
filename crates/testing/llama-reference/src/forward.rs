//! The forward pass.

use std::f64::consts::PI;

use serde_json::Value;

use crate::Llama;

/// Logits that are closer than this might change places under the rounding of `f32`.
const MARGIN: f64 = 1e-4;

/// For each layer, the keys and the values of each position.
type Past = Vec<Vec<[Vec<f64>; 2]>>;

impl Llama {
    /// The new tokens of greedy decoding, up to and including an end token.
    ///
    /// # Panics
    /// If rounding could change one of them. Another prompt is then needed.
    pub fn generate(&self, prompt: &[u32], max_new: usize) -> Vec<u32> {
        let (mut past, mut new) = (vec![Vec::new(); self.layers()], Vec::new());
        while new.len() < max_new && !new.last().is_some_and(|&token| self.ends_with(token)) {
            let input = if new.is_empty() { prompt } else { &new[new.len() - 1..] };
            let mut ranked: Vec<_> = self.feed(input, &mut past).into_iter().zip(0..).collect();
            ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
            assert!(ranked[0].0 - ranked[1].0 > MARGIN, "a tie after {prompt:?} and {new:?}");
            new.push(ranked[0].1);
        }
        new
    }

    /// The logits of the token after `prompt`.
    pub fn logits(&self, prompt: &[u32]) -> Vec<f64> {
        self.feed(prompt, &mut vec![Vec::new(); self.layers()])
    }

    fn ends_with(&self, token: u32) -> bool {
        match self.config.get("eos_token_id") {
            None => token == 2,
            Some(Value::Array(tokens)) => tokens.contains(&token.into()),
            Some(only) => *only == token,
        }
    }

    fn feed(&self, tokens: &[u32], past: &mut Past) -> Vec<f64> {
        let mut x = Vec::new();
        for &token in tokens {
            let (_, dims, table) = &self.tensors["model.embed_tokens.weight"];
            x = table[token as usize * dims[1]..][..dims[1]].iter().map(|&it| it.into()).collect();
            for (layer, past) in past.iter_mut().enumerate() {
                let name = |part| format!("model.layers.{layer}.{part}");
                let input = self.normalize(&name("input_layernorm"), &x);
                let [q, k, v] = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]
                    .map(|part| self.linear(&name(part), &input));
                let position = past.len();
                past.push([self.rotate(&k, position), v]);
                let attended = self.attend(&self.rotate(&q, position), past);
                add(&mut x, &self.linear(&name("self_attn.o_proj"), &attended));

                let input = self.normalize(&name("post_attention_layernorm"), &x);
                let [gate, up] =
                    ["mlp.gate_proj", "mlp.up_proj"].map(|part| self.linear(&name(part), &input));
                let gated: Vec<_> =
                    gate.iter().zip(up).map(|(g, u)| u * g / (1.0 + (-g).exp())).collect();
                add(&mut x, &self.linear(&name("mlp.down_proj"), &gated));
            }
        }
        let output = if self.is_tied() { "model.embed_tokens" } else { "lm_head" };
        self.linear(output, &self.normalize("model.norm", &x))
    }

    fn weights(&self, name: &str) -> &[f32] {
        &self.tensors[&format!("{name}.weight")].2
    }

    fn linear(&self, name: &str, x: &[f64]) -> Vec<f64> {
        self.weights(name).chunks(x.len()).map(|row| dot(row, x)).collect()
    }

    fn normalize(&self, name: &str, x: &[f64]) -> Vec<f64> {
        let epsilon = self.config["rms_norm_eps"].as_f64().unwrap_or(1e-6);
        let root = (dot(x, x) / x.len() as f64 + epsilon).sqrt();
        x.iter().zip(self.weights(name)).map(|(x, &weight)| f64::from(weight) * x / root).collect()
    }

    fn attend(&self, queries: &[f64], past: &[[Vec<f64>; 2]]) -> Vec<f64> {
        let (dim, mut output) = (self.head_dim(), Vec::new());
        for (head, query) in queries.chunks(dim).enumerate() {
            let start = head * self.kv_heads() / self.heads() * dim;
            let score = |keys: &[f64]| dot(query, &keys[start..]) / (dim as f64).sqrt();
            let weights: Vec<_> = past.iter().map(|[keys, _]| score(keys).exp()).collect();
            let total: f64 = weights.iter().sum();
            output.extend((start..start + dim).map(|at| {
                past.iter().zip(&weights).map(|([_, values], it)| it * values[at]).sum::<f64>()
                    / total
            }));
        }
        output
    }

    fn rotate(&self, x: &[f64], position: usize) -> Vec<f64> {
        let half = self.head_dim() / 2;
        let rotated = |at: usize| {
            let (sin, cos) = (position as f64 * self.frequency(at % half)).sin_cos();
            let partner = if at % (2 * half) < half { -x[at + half] } else { x[at - half] };
            x[at] * cos + partner * sin
        };
        (0..x.len()).map(rotated).collect()
    }

    fn frequency(&self, pair: usize) -> f64 {
        let places = [&self.config["rope_parameters"], &self.config["rope_scaling"], &self.config];
        let number = |key: &str| places.iter().find_map(|place| place[key].as_f64());
        let plain =
            number("rope_theta").unwrap_or(1e4).powf(-2.0 * pair as f64 / self.head_dim() as f64);
        let keys =
            ["factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"];
        let [Some(factor), Some(low), Some(high), Some(original)] = keys.map(number) else {
            return plain;
        };
        let wavelength = 2.0 * PI / plain;
        let smooth = ((original / wavelength - low) / (high - low)).clamp(0.0, 1.0);
        plain * (smooth + (1.0 - smooth) / factor)
    }
}

fn dot<T: Copy + Into<f64>>(a: &[T], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(&a, b)| a.into() * b).sum()
}

fn add(x: &mut [f64], more: &[f64]) {
    x.iter_mut().zip(more).for_each(|(x, more)| *x += more);
}
