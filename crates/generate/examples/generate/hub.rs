//! Finds a model's folder, and fetches it from the Hugging Face Hub if need be.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use generate::Config;
use hf_hub::api::Progress;
use hf_hub::api::sync::{ApiBuilder, ApiError, ApiRepo};
use hf_hub::{Cache, Repo, RepoType};
use indicatif::ProgressBar;
use tempfile::NamedTempFile;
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
    let latest = Revision::new(Repo::model(model.into()))?;
    let config = match latest.cache.repo(latest.repo.clone()).get("config.json") {
        Some(cached) => cached,
        None => latest.download("config.json")?.context("it has no config.json")?,
    };
    let folder = config.with_file_name("");
    // What cannot be run is refused before its weights are fetched.
    Config::read(&folder)?;

    // The folder is named after its commit. The other files must be of that one too.
    let commit = folder.file_name().context("the cache has no snapshot")?.to_string_lossy();
    let pinned = Revision::new(Repo::with_revision(model.into(), RepoType::Model, commit.into()))?;
    let has = |name: &str| folder.join(name).exists();
    let get_if_present = |name: &str| anyhow::Ok(has(name) || pinned.download(name)?.is_some());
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

/// A branch or a commit of a model.
struct Revision {
    repo: Repo,
    api: ApiRepo,
    cache: Cache,
    token: Option<String>,
}

impl Revision {
    fn new(repo: Repo) -> Result<Self> {
        let cache = Cache::from_env();
        let token = std::env::var("HF_TOKEN").ok().or_else(|| cache.token());
        let api = ApiBuilder::from_env().with_token(token.clone()).build()?.repo(repo.clone());
        Ok(Self { repo, api, cache, token })
    }

    /// `None` if there is no such file.
    fn download(&self, name: &str) -> Result<Option<PathBuf>> {
        let path = match self.api.download(name) {
            Err(ApiError::RequestError(error)) if matches!(*error, ureq::Error::Status(404, _)) => {
                return Ok(None);
            }
            Err(ApiError::MissingHeader(_)) => self.download_from_mirror(name),
            outcome => outcome.map_err(anyhow::Error::from),
        };
        path.map(Some).with_context(|| name.to_owned())
    }

    /// hf-hub expects a file's commit in the answer to a GET. Some mirrors give it only for a HEAD, which
    /// is what the Python client sends.
    fn download_from_mirror(&self, name: &str) -> Result<PathBuf> {
        let agent = ureq::builder().try_proxy_from_env(true).build();
        let call = |method| {
            let mut request = agent.request(method, &self.api.url(name));
            if let Some(token) = &self.token {
                request = request.set("Authorization", &format!("Bearer {token}"));
            }
            anyhow::Ok(request.call()?)
        };
        let head = call("HEAD")?;
        let commit =
            head.header("X-Repo-Commit").filter(|it| it.chars().all(|it| it.is_ascii_hexdigit()));
        let commit = commit.context("the server names no commit")?;
        let snapshots = self.cache.path().join(self.repo.folder_name()).join("snapshots");
        let path = snapshots.join(commit).join(name);
        fs::create_dir_all(path.with_file_name(""))?;

        let (mut progress, mut draft) = (ProgressBar::new(0), NamedTempFile::new_in(&snapshots)?);
        progress
            .init(head.header("Content-Length").and_then(|it| it.parse().ok()).unwrap_or(0), name);
        io::copy(&mut progress.wrap_read(call("GET")?.into_reader()), &mut draft)?;
        ProgressBar::finish(&progress);
        draft.persist(&path)?;
        self.cache.repo(self.repo.clone()).create_ref(commit)?;
        Ok(path)
    }
}
