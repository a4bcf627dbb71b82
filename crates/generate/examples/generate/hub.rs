//! Finds a model's folder, and fetches it from the Hugging Face Hub if need be.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use generate::Config;
use hf_hub::api::sync::{ApiBuilder, ApiError};
use hf_hub::{Repo, RepoType};
use xla_gpu::xla_literal::safetensors::{self, Checkpoint};

/// A model whose files are all in the cache needs no network.
pub fn locate(model: &str, needs_tokenizer: bool) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(model.into());
    }
    let is_word = |word: &str| {
        word.starts_with(char::is_alphanumeric)
            && word.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
    };
    let is_name = model.split('/').count() <= 2 && model.split('/').all(is_word);
    ensure!(
        is_name && !Path::new(model).exists(),
        "{model} is neither a folder nor a name on the Hub"
    );
    fetch(model, needs_tokenizer)
        .with_context(|| format!("{model} is no folder, and fetching it failed"))
}

fn fetch(model: &str, needs_tokenizer: bool) -> Result<PathBuf> {
    let mut api = ApiBuilder::from_env();
    if let Ok(token) = std::env::var("HF_TOKEN") {
        api = api.with_token(Some(token));
    }
    let api = api.build()?;
    let folder = api.model(model.into()).get("config.json")?.with_file_name("");
    // What cannot be run is refused before its weights are fetched.
    Config::read(&folder)?;

    // The folder is named after its commit. The other files must be of that one too.
    let commit = folder.file_name().context("the cache has no snapshot")?.to_string_lossy();
    let repo = api.repo(Repo::with_revision(model.into(), RepoType::Model, commit.into()));
    let has = |name: &str| folder.join(name).exists();
    let get_if_present = |name: &str| match (!has(name)).then(|| repo.download(name)).transpose() {
        Err(ApiError::RequestError(error)) if matches!(*error, ureq::Error::Status(404, _)) => {
            Ok(false)
        }
        found => found.map(|_| true).with_context(|| name.to_owned()),
    };
    let get = |name: &str| {
        get_if_present(name)?.then_some(()).with_context(|| format!("it has no {name}"))
    };

    if !has(Checkpoint::FILE_NAME) && !has(Checkpoint::INDEX_NAME) {
        get_if_present("generation_config.json")?;
    }
    if !has(Checkpoint::FILE_NAME) && get_if_present(Checkpoint::INDEX_NAME)? {
        let shards = safetensors::shard_names(folder.join(Checkpoint::INDEX_NAME))?;
        shards.iter().try_for_each(|name| get(name))?;
    } else {
        get(Checkpoint::FILE_NAME)?;
    }
    if needs_tokenizer {
        get("tokenizer.json")?;
    }
    Ok(folder)
}
