//! The JSON index of a sharded checkpoint, which says what file holds each tensor.

use std::{
    collections::BTreeMap,
    path::{Component, Path},
};

use super::MAX_SAFETENSORS_HEADER_BYTES;
use crate::{
    Error, ReadOptions, Result,
    error::check_limit,
    file::{in_member, one_line, quoted, read_file, wrong_format},
};

/// The names of the tensors in each shard.
pub(super) type Index = BTreeMap<String, Vec<String>>;

#[derive(serde::Deserialize)]
struct Json {
    weight_map: BTreeMap<String, String>,
}

/// The files that an index names, relative to its folder, so that they can be fetched.
///
/// # Errors
/// If the index cannot be read, is not one, or names a file outside its folder.
pub fn shard_names(index: impl AsRef<Path>) -> Result<Vec<String>> {
    Ok(read(index.as_ref())?.into_keys().collect())
}

pub(super) fn read(path: &Path) -> Result<Index> {
    read_file(path, &ReadOptions::new(), |input| {
        check_limit("the size of the index", input.len, MAX_SAFETENSORS_HEADER_BYTES as u64)?;
        let mut text = vec![0; input.len as usize];
        input.read_at(0, &mut text)?;
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        if !text.trim_ascii_start().starts_with(b"{") {
            return Err(wrong_format("a safetensors index", &input.start));
        }
        let json: Json = serde_json::from_slice(text).map_err(|error| {
            Error::invalid(format_args!("invalid safetensors index: {}", one_line(&error)))
        })?;

        let mut index = Index::new();
        for (tensor, shard) in json.weight_map {
            check_within_folder(&shard).map_err(|error| in_member(&tensor, error))?;
            index.entry(shard).or_default().push(tensor);
        }
        Ok(index)
    })
}

/// Only the name is checked. The file may be a link to anywhere, as it is in Hugging Face's cache.
fn check_within_folder(shard: &str) -> Result<()> {
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if shard.is_empty()
        || shard.contains(char::is_control)
        || !Path::new(shard).components().all(descends)
    {
        let shard = quoted(shard);
        return Err(Error::invalid(format!("its shard {shard} is no file in the index's folder")));
    }
    Ok(())
}
