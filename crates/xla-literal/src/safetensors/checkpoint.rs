//! A file or a set of shards, of which only the headers have been read.

use std::{collections::BTreeMap, fmt, path::Path, sync::Arc};

use super::{
    header::Header,
    index,
    tensor::{Shard, Tensor},
};
use crate::{
    Code, Error, ReadOptions, Result,
    file::{in_file, in_member, missing, named_twice, quoted, read_file},
};

/// Each tensor, or why it is unsupported.
type Tensors = BTreeMap<String, Result<Tensor>>;

/// An open safetensors file or sharded checkpoint, whose tensors are read only when asked for.
///
/// ```
/// use xla_literal::{Literal, safetensors};
///
/// # let folder = tempfile::tempdir()?;
/// # let matrix = Literal::from_vec(vec![1u8, 2, 3, 4, 5, 6], &[2, 3])?;
/// # safetensors::write(folder.path().join("model.safetensors"), [("w", matrix.view()?)])?;
/// let checkpoint = safetensors::Checkpoint::open(&folder)?;
/// let weight = checkpoint.tensor("w")?;
/// assert_eq!(weight.shape().dims(), [2, 3]);
/// assert_eq!(weight.slice(1, 1..3)?.read()?.as_slice::<u8>()?, [2, 3, 5, 6]);
/// # Ok::<(), xla_literal::Error>(())
/// ```
pub struct Checkpoint(Tensors);

impl Checkpoint {
    /// The name of an unsharded checkpoint in its folder.
    pub const FILE_NAME: &str = "model.safetensors";

    /// The name of a sharded checkpoint's index in its folder.
    pub const INDEX_NAME: &str = "model.safetensors.index.json";

    /// Opens a safetensors file, an index whose name ends in `.json`, or a folder that holds
    /// [`FILE_NAME`](Self::FILE_NAME) or else [`INDEX_NAME`](Self::INDEX_NAME).
    ///
    /// Every header is read and held to its file's length. The files stay open, so replacing or
    /// deleting them changes nothing. A sharded checkpoint has the tensors that its index lists.
    ///
    /// # Errors
    /// If a file is missing, truncated or invalid, or passes a [limit](crate#limits), or if the index
    /// names a file outside its folder or a tensor that its shard lacks.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if path.is_dir() {
            let names = [Self::FILE_NAME, Self::INDEX_NAME];
            let found = names.map(|name| path.join(name)).into_iter().find(|it| it.is_file());
            let message = format!("{}: it has no {}", path.display(), names.join(" and no "));
            Self::open(found.ok_or_else(|| Error::new(Code::NotFound, message))?)
        } else if path.extension().is_some_and(|extension| extension == "json") {
            open_shards(path).map(Self)
        } else {
            open_file(path).map(Self)
        }
    }

    /// The names of all tensors in order, those of unsupported types included.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Whether a tensor has this name.
    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The tensor of this name, unread.
    ///
    /// # Errors
    /// `NotFound` if there is none, and `Unimplemented` if its type is unsupported.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        self.0.get(name).ok_or_else(|| missing(name, self.names()))?.clone()
    }
}

fn open_file(path: &Path) -> Result<Tensors> {
    read_file(path, &ReadOptions::new(), |input| {
        let header = Header::read(&input)?;
        let shard = Arc::new(Shard { path: path.to_owned(), input });
        let mut tensors = Tensors::new();
        for entry in header.entries {
            if tensors.contains_key(&entry.name) {
                return Err(named_twice(&entry.name));
            }
            let offset = header.data_offset + entry.data.start;
            let tensor = match entry.shape {
                Ok(shape) => Ok(Tensor::whole(&shard, &entry.name, shape, offset)),
                Err(unsupported) => Err(in_member(&entry.name, unsupported)),
            };
            tensors.insert(entry.name, tensor);
        }
        Ok(tensors)
    })
}

fn open_shards(path: &Path) -> Result<Tensors> {
    let mut tensors = Tensors::new();
    for (shard, names) in index::read(path)? {
        in_file(path, || {
            let mut held = open_file(&path.with_file_name(&shard))?;
            for name in names {
                let Some(tensor) = held.remove(&name) else {
                    let cause = format!("its shard {} does not hold it", quoted(&shard));
                    return Err(in_member(&name, Error::invalid(cause)));
                };
                tensors.insert(name, tensor);
            }
            Ok(())
        })?;
    }
    Ok(tensors)
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Checkpoint({} tensors)", self.0.len())
    }
}
