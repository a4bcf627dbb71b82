//! A written file appears whole or not at all.

use std::{
    env,
    fs::{self, Permissions},
    os::unix::fs::{FileTypeExt, PermissionsExt, symlink},
    path::Path,
    process::Command,
};

use xla_literal::{
    Code, ElementType, Literal, Result,
    npy::{self, Writer},
    npz,
};

use crate::support::{Scratch, assert_refused, noise};

fn started(path: impl AsRef<Path>) -> Result<Writer> {
    let mut writer = Writer::create(path, ElementType::U8, &[])?;
    writer.write_rows(&[1u8, 2])?;
    Ok(writer)
}

#[track_caller]
fn assert_published(path: impl AsRef<Path>) {
    assert_eq!(npy::read(path).unwrap(), Literal::from(vec![1u8, 2]));
}

#[test]
fn the_old_file_stays_until_the_writer_finishes() {
    let scratch = Scratch::new();
    let path = scratch.file("out.npy", "old");
    drop(started(&path).unwrap());
    drop(started(scratch.path("new.npy")).unwrap());
    assert_eq!(scratch.names(), ["out.npy"]);

    let writer = started(&path).unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"old");
    writer.finish().unwrap();
    assert_published(&path);
    assert_eq!(scratch.names(), ["out.npy"]);
}

#[test]
fn a_full_disk_leaves_the_old_file_and_nothing_else() {
    const TARGET: &str = "XLA_LITERAL_LIMITED_TARGET";
    // The limit on file size is per process, so the test runs itself again under one.
    if let Some(path) = env::var_os(TARGET) {
        let large = noise("u8[300000]");
        let full =
            |result: Result<()>| assert_refused(result, Code::ResourceExhausted, "too large");
        full(npy::write(&path, &large.view().unwrap()));
        full(npz::write_compressed(&path, [("x", large.view().unwrap())]));
        #[cfg(feature = "safetensors")]
        full(xla_literal::safetensors::write(&path, [("x", large.view().unwrap())]));
        #[cfg(feature = "proto")]
        full(xla_literal::proto::write(&path, &large));
        let mut writer = started(&path).unwrap();
        full(writer.write_rows_bytes(large.as_bytes().unwrap()));
        full(writer.write_rows_bytes(&[1]));
        return full(writer.finish());
    }

    let scratch = Scratch::new();
    let path = scratch.file("out", "old");
    let child = Command::new("sh")
        .args(["-c", r#"trap '' XFSZ; ulimit -f 8; exec "$0" "$@""#])
        .arg(env::current_exe().unwrap())
        .args(["--exact", "publishing::a_full_disk_leaves_the_old_file_and_nothing_else"])
        .env(TARGET, &path)
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&child.stdout).contains("ok. 1 passed"), "{child:?}");
    assert_eq!((fs::read(&path).unwrap(), scratch.names()), (b"old".into(), vec!["out".into()]));
}

#[test]
fn a_failed_rename_leaves_no_draft() {
    let scratch = Scratch::new();
    let writer = started(scratch.path("out")).unwrap();
    fs::create_dir(scratch.path("out")).unwrap();
    assert_refused(writer.finish(), Code::InvalidArgument, "directory");
    assert_eq!(scratch.names(), ["out"]);
}

#[test]
fn an_impossible_path_is_refused_at_the_start() {
    let scratch = Scratch::new();
    symlink("loop", scratch.path("loop")).unwrap();
    assert_refused(started(scratch.path("missing/out.npy")), Code::NotFound, "No such file");
    assert_refused(started(scratch.path("")), Code::InvalidArgument, "directory");
    assert_refused(started(scratch.path("missing/")), Code::InvalidArgument, "directory");
    assert_refused(started(scratch.path("loop")), Code::Unknown, "symbolic links");
}

#[test]
fn links_are_written_through_even_if_they_dangle() {
    let scratch = Scratch::new();
    symlink("second", scratch.path("first")).unwrap();
    symlink("real.npy", scratch.path("second")).unwrap();
    for _ in 0..2 {
        started(scratch.path("first")).unwrap().finish().unwrap();
        assert!(scratch.path("first").is_symlink() && scratch.path("second").is_symlink());
        assert_published(scratch.file("copy", fs::read(scratch.path("real.npy")).unwrap()));
        scratch.file("real.npy", "old");
    }
}

#[test]
fn a_new_file_gets_the_usual_mode_and_an_old_one_keeps_its_own() {
    let scratch = Scratch::new();
    let mode = |name| fs::metadata(scratch.path(name)).unwrap().permissions().mode() & 0o777;
    started(scratch.path("new")).unwrap().finish().unwrap();
    let old = scratch.file("old", "old");
    assert_eq!(mode("new"), mode("old"));

    fs::set_permissions(&old, Permissions::from_mode(0o604)).unwrap();
    started(&old).unwrap().finish().unwrap();
    assert_eq!(mode("old"), 0o604);
}

#[test]
fn a_device_is_written_to_rather_than_replaced() {
    started("/dev/null").unwrap().finish().unwrap();
    npz::write("/dev/null", [("x", noise("u8[100000]").view().unwrap())]).unwrap();
    assert!(fs::metadata("/dev/null").unwrap().file_type().is_char_device());
}

#[cfg(target_os = "linux")]
#[test]
fn a_pipe_receives_only_a_finished_file() {
    use std::{io::Read, os::fd::AsRawFd};

    let (mut reader, writer) = std::io::pipe().unwrap();
    let path = format!("/proc/self/fd/{}", writer.as_raw_fd());
    drop(started(&path).unwrap());
    started(&path).unwrap().finish().unwrap();
    drop(writer);
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    assert_published(Scratch::new().file("piped", bytes));
}
