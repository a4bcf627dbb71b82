//! Fetching a model by name, from a stand-in for the Hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::{fs, thread};

use anyhow::Result;

use crate::support::*;

/// Answers one request with a file of `folder`. A request for `/stop` gives false. A mirror names a
/// file's version only for a HEAD.
fn answer(mut connection: TcpStream, folder: &Path, is_mirror: bool) -> Result<bool> {
    let lines = BufReader::new(&connection).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let name = head[0].split(' ').nth(1).and_then(|path| path.rsplit('/').next()).unwrap();
    let (status, body) = fs::read(folder.join(name)).map_or((404, Vec::new()), |body| (200, body));
    let (len, is_get) = (body.len(), head[0].starts_with("GET"));
    let version = format!("ETag: {name}\r\nX-Repo-Commit: c0ffee\r\n");
    let head = format!(
        "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {len}\r\n\
         Content-Range: bytes 0-0/{len}\r\n{}\r\n",
        if is_mirror && is_get { "" } else { &version }
    );
    // A client that wants only the headers may hang up.
    let _ = connection.write_all(&[head.as_bytes(), if is_get { &body } else { &[] }].concat());
    Ok(name != "stop")
}

#[test]
fn a_model_is_fetched_once_and_then_needs_no_network() -> Result<()> {
    for (files, is_mirror) in [(1, false), (2, false), (2, true)] {
        let (model, folder, home) = (plain(), tempfile::tempdir()?, tempfile::tempdir()?);
        model.save(folder.path(), files)?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        let run = || {
            let mut command = example();
            command
                .env_clear()
                .env("HF_HOME", home.path())
                .env("HF_ENDPOINT", format!("http://{address}"));
            finish(command.args(["--model", "some/llama", "--tokens", "3", "--max-new", "1"]))
        };
        let hub = thread::spawn(move || {
            while answer(listener.accept()?.0, folder.path(), is_mirror)? {}
            anyhow::Ok(listener)
        });
        let fetched = run();
        TcpStream::connect(address)?.write_all(b"GET /stop HTTP/1.1\r\n\r\n")?;
        // The port stays ours, and nothing answers on it any more.
        let _listener = hub.join().unwrap()?;
        for (_, output, errors) in [fetched, run()] {
            assert_eq!(output, format!("{}\n", model.generate(&[3], 1)[0]), "{errors}");
        }
    }
    Ok(())
}

#[test]
fn a_missing_folder_is_not_taken_for_a_name() {
    for model in ["./absent", "/absent/folder", "a/b/c"] {
        let (code, _, errors) = finish(example().args(["--tokens", "1", "--model", model]));
        assert!(code == 1 && errors.contains("neither a folder nor a name"), "{errors}");
    }
}
