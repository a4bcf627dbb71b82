//! Handwritten digits and a model for them, built in so that programs run from anywhere.

use std::path::Path;

/// Writes `model.safetensors`, `images.npy` and `labels.npy`.
pub fn unpack_into(folder: &Path) -> std::io::Result<()> {
    let write = |name: &str, bytes: &[u8]| std::fs::write(folder.join(name), bytes);
    write("model.safetensors", include_bytes!("../digits/model.safetensors"))?;
    write("images.npy", include_bytes!("../digits/images.npy"))?;
    write("labels.npy", include_bytes!("../digits/labels.npy"))
}
