//! Writes the simulator's libraries to a folder, and makes a program load them.

use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use cuda_sim::__private::{PRELOAD, SHIMS};

const SIMULATOR: &str = "libcuda-sim.so";
const PRELOAD_NAME: &str = "libcuda-sim-preload.so";

/// Writes a folder that works without the command.
pub fn export(folder: &Path) -> Result<()> {
    write(folder, |command, place| fs::copy(command, place).map(drop))
        .with_context(|| format!("cannot write the libraries to {}", folder.display()))
}

/// Gives a folder that holds the libraries. It is in the user's cache, since a server that the
/// program starts may outlive the run. For a user without a home it is in `scratch`.
pub fn prepare(scratch: &Path) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    (env::current_exe()?, PRELOAD).hash(&mut hasher);
    SHIMS.iter().for_each(|shim| shim.image.hash(&mut hasher));
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));

    let fill = |parent: &Path| {
        let folder =
            std::path::absolute(parent)?.join(format!("cuda-sim/{:016x}", hasher.finish()));
        let has_separator = folder.as_os_str().as_bytes().iter().any(|byte| b" :;".contains(byte));
        ensure!(!has_separator, "LD_PRELOAD cannot name {}: set XDG_CACHE_HOME", folder.display());
        if !names().all(|name| folder.join(name).exists()) {
            write(&folder, |command, place| symlink(command, place))
                .with_context(|| format!("cannot write the libraries to {}", folder.display()))?;
        }
        Ok(folder)
    };
    cache.and_then(|cache| fill(&cache).ok()).map_or_else(|| fill(scratch), Ok)
}

fn sonames() -> impl Iterator<Item = &'static OsStr> {
    SHIMS.iter().map(|shim| OsStr::from_bytes(shim.soname.to_bytes()))
}

fn names() -> impl Iterator<Item = &'static OsStr> {
    let link_names = SHIMS.iter().map(|shim| shim.link_name);
    sonames().chain(link_names.chain([PRELOAD_NAME, SIMULATOR]).map(OsStr::new))
}

fn write(folder: &Path, put_command: fn(&Path, &Path) -> io::Result<()>) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    // Renamed into place, since writing over a library crashes a program that has it loaded.
    let scratch = tempfile::tempdir_in(folder)?;
    let place = |name: &OsStr| scratch.path().join(name);
    put_command(&env::current_exe()?, &place(SIMULATOR.as_ref()))?;
    fs::write(place(PRELOAD_NAME.as_ref()), PRELOAD)?;
    for (shim, soname) in SHIMS.iter().zip(sonames()) {
        fs::write(place(soname), shim.image)?;
        if !place(shim.link_name.as_ref()).exists() {
            symlink(soname, place(shim.link_name.as_ref()))?;
        }
    }
    let mut names = names().filter(|name| place(name).symlink_metadata().is_ok());
    names.try_for_each(|name| fs::rename(place(name), folder.join(name)))
}

/// Makes the libraries in `folder` win over NVIDIA's, wherever those are.
pub fn impose(folder: &Path, command: &mut Command) {
    let mut set = |variable: &str, ours: Vec<OsString>, goes_first: bool| {
        let theirs = Vec::from_iter(env::var_os(variable).filter(|value| !value.is_empty()));
        let parts = if goes_first { [ours, theirs] } else { [theirs, ours] };
        command.env(variable, parts.concat().join(OsStr::new(":")));
    };
    // The loader prefers what is loaded already to a program's RPATH, which no search path beats.
    let preloads = sonames().chain([OsStr::new(PRELOAD_NAME)]).map(|name| folder.join(name).into());
    set("LD_PRELOAD", preloads.collect(), false);
    // For bindings that search it themselves.
    set("LD_LIBRARY_PATH", vec![folder.into()], true);
    // So that `-lcuda` links on a machine with no toolkit.
    set("LIBRARY_PATH", vec![folder.into()], false);
    // AddressSanitizer wants to be loaded first, though ours replace none of its allocation functions.
    set("ASAN_OPTIONS", vec!["verify_asan_link_order=0".into()], true);
}
