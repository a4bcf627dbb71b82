//! Hashing every file that a source can include, which NVRTC has no way to list.
//!
//! This ignores conditions and comments, and counts each file that a name could mean. So it may
//! take in files that the compiler never reads, which costs only a needless compilation.

use std::collections::HashSet;
use std::fs;
use std::hash::{Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::CudaSource;
use super::installation::matches;

/// Stands for the contents of an installed file, which are not edited twice in one clock tick.
#[derive(Hash)]
pub(super) struct Stamp(u64, [i64; 4]);

impl Stamp {
    pub(super) fn of(path: &Path) -> Option<Self> {
        let it = fs::metadata(path).ok()?;
        Some(Self(it.len(), [it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()]))
    }
}

enum Include<'a> {
    Quoted(&'a str),
    Bracketed(&'a str),
    /// The name comes from a macro.
    Computed,
}

/// Finds `#include`, `#include_next` and `__has_include`.
fn includes(text: &str) -> impl Iterator<Item = Include<'_>> {
    text.match_indices("include").filter_map(|(at, word)| {
        let (before, after) = (text[..at].trim_end_matches([' ', '\t']), &text[at + word.len()..]);
        let name = after.trim_start_matches("_next").trim_start_matches([' ', '\t', '(']);
        let until = |end| name[1..].split([end, '\n']).next().unwrap_or_default();
        let is_directive = || {
            let indent = before.strip_suffix('#').and_then(|it| it.rsplit('\n').next());
            indent.is_some_and(|indent| indent.trim().is_empty())
        };
        match name.chars().next() {
            Some('"') => Some(Include::Quoted(until('"'))),
            Some('<') => Some(Include::Bracketed(until('>'))),
            _ => (before.ends_with("__has_") || is_directive()).then_some(Include::Computed),
        }
    })
}

struct Search<'a, H> {
    source: &'a CudaSource,
    toolkit: &'a [PathBuf],
    hasher: &'a mut H,
    /// Names that have been looked for in the include folders.
    names: HashSet<String>,
    seen: HashSet<PathBuf>,
    unread: Vec<PathBuf>,
}

/// `None` if the result depends on something that cannot be hashed.
pub(super) fn hash_all(
    source: &CudaSource,
    toolkit: &[PathBuf],
    hasher: &mut impl Hasher,
) -> Option<()> {
    let toolkit: Vec<_> = toolkit.iter().flat_map(|folder| folder.canonicalize()).collect();
    let (names, seen, unread) = Default::default();
    let mut search = Search { source, toolkit: &toolkit, hasher, names, seen, unread };

    let headers = source.headers.iter().map(|(name, text)| (name, text));
    for (name, text) in headers.chain([(&source.name, &source.text)]) {
        search.scan(&Path::new(".").join(name), text, None)?;
    }
    while let Some(path) = search.unread.pop() {
        search.read(&path)?;
    }
    Some(())
}

impl<H: Hasher> Search<'_, H> {
    fn read(&mut self, path: &Path) -> Option<()> {
        let bytes = fs::read(path).ok()?;
        let root = self.toolkit.iter().filter(|root| path.starts_with(root)).max();
        match root {
            Some(_) => Stamp::of(path).hash(self.hasher),
            None => bytes.hash(self.hasher),
        }
        self.scan(path, &String::from_utf8_lossy(&bytes), root)
    }

    /// `root` is the toolkit's folder that holds the file, if one does.
    fn scan(&mut self, path: &Path, text: &str, root: Option<&PathBuf>) -> Option<()> {
        if root.is_none() && ["__DATE__", "__TIME"].iter().any(|clock| text.contains(clock)) {
            return None;
        }
        for include in includes(text) {
            match include {
                Include::Quoted(name) => {
                    self.consider(path.with_file_name(name));
                    self.look_up(name);
                }
                Include::Bracketed(name) => {
                    if root.is_none() {
                        self.consider(path.with_file_name(name));
                    }
                    self.look_up(name);
                }
                // Thrust and CUB compute names within their own folders.
                Include::Computed => {
                    let library = root?.join(path.strip_prefix(root?).ok()?.components().next()?);
                    if self.seen.insert(library.clone()) {
                        matches(&library, "**/*")
                            .iter()
                            .for_each(|it| Stamp::of(it).hash(self.hasher));
                    }
                }
            }
        }
        Some(())
    }

    fn look_up(&mut self, name: &str) {
        if self.names.insert(name.into()) {
            let folders = self.source.include_folders.iter().chain(self.toolkit);
            folders.for_each(|folder| self.consider(folder.join(name)));
        }
    }

    fn consider(&mut self, path: PathBuf) {
        // Only the folder is resolved, since a linked file's own includes are looked for beside the link.
        let resolve = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        if let Some(file) = path.is_file().then(resolve).flatten() {
            file.hash(self.hasher);
            if self.seen.insert(file.clone()) {
                self.unread.push(file);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::hash::DefaultHasher;

    use super::*;

    struct Project(tempfile::TempDir);

    impl Project {
        fn write(&self, name: &str, text: &str) {
            let path = self.0.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }

        fn key(&self, text: &str) -> Option<u64> {
            let root = self.0.path();
            let source = CudaSource::new(root.join("src/main.cu").to_str().unwrap(), text)
                .header("embedded.h", "#include <from_embedded.h>")
                .include_folder(root.join("own"));
            let mut hasher = DefaultHasher::new();
            hash_all(&source, &[root.join("toolkit")], &mut hasher).map(|()| hasher.finish())
        }
    }

    #[test]
    fn every_file_that_can_be_included_changes_the_key() {
        let project = Project(tempfile::tempdir().unwrap());
        let text =
            "#include \"a.h\"\r\n  #  include<cub/b.h>\n#if __has_include( <maybe.h> )\n#endif";
        let mut keys = HashSet::from([project.key(text).unwrap()]);
        for (name, contents) in [
            ("src/a.h", "#include \"../src/a.h\"\n#include \"../above.h\""),
            ("above.h", "1"),
            ("above.h", "2"),
            ("toolkit/cub/b.h", "#include \"c.h\"\n#include COMPUTED"),
            ("toolkit/cub/c.h", "1"),
            ("toolkit/cub/c.h", "longer"),
            ("toolkit/cub/detail/computed.h", ""),
            ("own/cub/b.h", "hides the toolkit's"),
            ("own/maybe.h", ""),
            ("own/from_embedded.h", ""),
        ] {
            project.write(name, contents);
            assert!(keys.insert(project.key(text).unwrap()), "{name}");
        }
        let key = project.key(text);
        ["src/unrelated.h", "toolkit/unrelated.h"].iter().for_each(|name| project.write(name, ""));
        assert_eq!(project.key(text), key);
    }

    #[test]
    fn what_depends_on_a_macros_file_or_the_clock_has_no_key() {
        let project = Project(tempfile::tempdir().unwrap());
        for text in ["#include CONFIG", "#if __has_include(CONFIG)", "auto built = __TIME__;"] {
            assert_eq!(project.key(text), None, "{text}");
        }
        assert!(project.key("// Do not #include this, nor include it. é").is_some());
    }
}
