//! Writes arrays of every type and layout in each format, for `scripts/check_readback.py`.
//!
//! Element `i`, counted in row-major order, is made of the bytes `i * size .. (i + 1) * size`
//! modulo 251 (modulo 2 for predicates), so the script works out what to expect from a name alone.

use std::{collections::BTreeMap, env, error::Error, fs, path::PathBuf};

use xla_literal::{ArrayShape, ElementType, Literal, npy, npz, safetensors};

const FORMS: &[&str] = &["[]", "[7]", "[0,3]", "[2,3,4]", "[2,3,4]{0,1,2}", "[2,3,4]{1,0,2}"];

const NOT_IN_SAFETENSORS: &[ElementType] =
    &[ElementType::C128, ElementType::F8E3M4, ElementType::F8E4M3, ElementType::F8E4M3B11Fnuz];

fn sample(shape: ArrayShape) -> xla_literal::Result<Literal> {
    let modulus = if shape.element_type() == ElementType::Pred { 2 } else { 251 };
    let bytes: Vec<_> = (0..shape.byte_size()).map(|index| (index % modulus) as u8).collect();
    Literal::from_bytes(shape.to_row_major(), &bytes)?.relayout(&shape.into())
}

fn main() -> Result<(), Box<dyn Error>> {
    let directory = PathBuf::from(env::args_os().nth(1).ok_or("usage: write_samples DIRECTORY")?);
    fs::create_dir_all(&directory)?;

    let mut samples = Vec::new();
    for element_type in ElementType::ALL {
        for form in FORMS {
            samples.push(sample(format!("{element_type}{form}").parse()?)?);
        }
    }
    let mut arrays = Vec::new();
    for literal in &samples {
        let (name, array) = (literal.shape().to_string(), literal.view()?);
        npy::write(directory.join(format!("{name}.npy")), &array)?;
        if let [_, row_dims @ ..] = array.shape().dims()
            && array.shape().layout().is_row_major()
        {
            let path = directory.join(format!("{name}.rows.npy"));
            let mut writer = npy::Writer::create(path, array.shape().element_type(), row_dims)?;
            writer.write_rows_bytes(array.as_bytes())?;
            writer.finish()?;
        }
        arrays.push((name, array));
    }

    npz::write(directory.join("plain.npz"), arrays.clone())?;
    npz::write_compressed(directory.join("compressed.npz"), arrays.clone())?;
    arrays.retain(|(_, array)| !NOT_IN_SAFETENSORS.contains(&array.shape().element_type()));
    let metadata = BTreeMap::from([("arrays".to_owned(), arrays.len().to_string())]);
    safetensors::write_with_metadata(directory.join("all.safetensors"), arrays, &metadata)?;
    Ok(())
}
