//! Results on disk, one file for each key.
//!
//! A file is renamed into place, so another process sees all of it or none. It carries a checksum,
//! so one that a crash has damaged is a miss. No failure here is an error: it costs a compilation.

use std::cmp::Reverse;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs, io};

use xxhash_rust::xxh3::xxh3_128;

use super::compiled::Output;
use super::installation::matches;

/// Part of every key, so that releases which write files differently do not read each other's.
pub(super) const FORMAT: u32 = 1;

const EXTENSION: &str = ".se-kernel";
const LIMIT_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub(super) struct Cache {
    folder: PathBuf,
    limit_bytes: u64,
}

fn header(key: u128, body: &str) -> String {
    format!("{key:032x} {:032x}", xxh3_128(body.as_bytes()))
}

impl Cache {
    pub(super) fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), limit_bytes: LIMIT_BYTES }
    }

    pub(super) fn for_user() -> Option<Self> {
        if let Some(folder) = env::var_os("SE_KERNEL_CACHE") {
            return (!folder.is_empty()).then(|| Self::new(folder.as_ref()));
        }
        let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
        let caches = named.or_else(|| Some(env::home_dir()?.join(".cache")))?;
        Some(Self::new(&caches.join("se-platform/kernels")))
    }

    fn path(&self, key: u128) -> PathBuf {
        self.folder.join(format!("{key:032x}{EXTENSION}"))
    }

    pub(super) fn fetch(&self, key: u128) -> Option<Output> {
        let path = self.path(key);
        let text = fs::read_to_string(&path).ok()?;
        let (_, body) =
            text.split_once('\n').filter(|&(first, body)| first == header(key, body))?;
        // Marks it as recently used.
        let _ = fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        let mut parts = body.split('\0').map(String::from);
        Some(Output { ptx: parts.next()?, log: parts.next()?, mangled: parts.collect() })
    }

    pub(super) fn store(&self, key: u128, output: &Output) {
        let parts = [&output.ptx, &output.log].into_iter().chain(&output.mangled);
        let body = Vec::from_iter(parts.map(String::as_str)).join("\0");
        let write = || -> io::Result<()> {
            fs::create_dir_all(&self.folder)?;
            // With the extension, what a killed process leaves behind is removed in its turn.
            let mut file = tempfile::Builder::new().suffix(EXTENSION).tempfile_in(&self.folder)?;
            write!(file, "{}\n{body}", header(key, &body))?;
            Ok(file.persist(self.path(key)).map(drop)?)
        };
        let _ = write();
        self.remove_least_used();
    }

    fn remove_least_used(&self) {
        let describe = |path: PathBuf| {
            let about = fs::metadata(&path).ok()?;
            Some((Reverse(about.modified().ok()?), about.len(), path))
        };
        let files = matches(&self.folder, &format!("*{EXTENSION}")).into_iter();
        let (mut files, mut kept) = (Vec::from_iter(files.filter_map(describe)), 0);
        files.sort_unstable();
        for (_, bytes, path) in files {
            kept += bytes;
            if kept > self.limit_bytes {
                let _ = fs::remove_file(path);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output(ptx: &str) -> Output {
        Output { ptx: ptx.into(), log: "a warning\n".into(), mangled: vec!["_Z1k".into()] }
    }

    #[test]
    fn a_damaged_or_misplaced_file_is_a_miss_and_is_replaced() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let cache = Cache::new(&folder.path().join("new"));
        cache.store(1, &output("ret;\n"));
        let whole = fs::read(cache.path(1))?;
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&whole[..at], &flipped] {
                fs::write(cache.path(1), damaged)?;
                assert_eq!(cache.fetch(1), None, "byte {at}");
            }
        }
        cache.store(1, &output("ret;\n"));
        assert_eq!(cache.fetch(1), Some(output("ret;\n")));
        fs::rename(cache.path(1), cache.path(2))?;
        assert_eq!(cache.fetch(2), None);
        Ok(())
    }

    #[test]
    fn a_reader_never_misses_while_others_replace_the_file() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let (cache, large) = (Cache::new(folder.path()), output(&"ret;\n".repeat(2000)));
        let write_and_read = || {
            for _ in 0..20 {
                cache.store(1, &large);
                assert_eq!(cache.fetch(1).as_ref(), Some(&large));
            }
        };
        std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(write_and_read)));
        assert_eq!(fs::read_dir(folder.path())?.count(), 1);
        Ok(())
    }

    #[test]
    fn past_the_limit_the_least_used_files_go_and_others_stay() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let (cache, entry) =
            (Cache { limit_bytes: 2500, ..Cache::new(folder.path()) }, output(&"x".repeat(1000)));
        let theirs = folder.path().join("theirs.ptx");
        fs::write(&theirs, [0; 3000])?;
        for key in [1, 2] {
            cache.store(key, &entry);
            fs::File::open(cache.path(key))?.set_modified(SystemTime::UNIX_EPOCH)?;
        }
        cache.fetch(1);
        cache.store(3, &entry);
        assert_eq!([1, 2, 3].map(|key| cache.fetch(key).is_some()), [true, false, true]);
        assert!(theirs.exists());
        Ok(())
    }
}
