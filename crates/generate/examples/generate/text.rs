//! Between tokens and what the user types and reads.

use std::io::{Write, stdout};
use std::path::Path;

use anyhow::{Context, Error, Result};
use tokenizers::{DecodeOptions, EncodeOptions, Override, Tokenizer};

pub enum Text {
    /// Tokens as numbers, with commas between.
    Numbers,
    Words(Tokenizer),
}

impl Text {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join("tokenizer.json");
        let tokenizer = tokenizers::from_file(&path).map_err(Error::from_boxed);
        Ok(Self::Words(tokenizer.with_context(|| path.display().to_string())?))
    }

    pub fn encode(&self, input: &str) -> Result<Vec<u32>> {
        let Self::Words(tokenizer) = self else {
            let parse = |it: &str| it.trim().parse().with_context(|| format!("{it:?} is no token"));
            return input.split_terminator(',').map(parse).collect();
        };
        let mut options = EncodeOptions::default();
        (options.padding, options.truncation) = (Override::Off, Override::Off);
        let encodings = tokenizer.encode(input, &options).wait().map_err(Error::from_boxed)?;
        Ok(encodings.iter().flat_map(|encoding| encoding.ids()).copied().collect())
    }

    /// Prints a reply as it comes, and ends the line.
    pub fn show(&self, prompt: Vec<u32>, reply: impl Iterator<Item = Result<u32>>) -> Result<()> {
        let shown = match self {
            Self::Numbers => reply.enumerate().try_for_each(|(index, token)| {
                print(&format!("{}{}", if index == 0 { "" } else { "," }, token?))
            }),
            Self::Words(tokenizer) => show_words(tokenizer, prompt, reply),
        };
        shown.and(print("\n"))
    }
}

/// A character that spans several tokens is printed once it is whole.
fn show_words(
    tokenizer: &Tokenizer,
    prompt: Vec<u32>,
    reply: impl Iterator<Item = Result<u32>>,
) -> Result<()> {
    let options = DecodeOptions::default();
    print(&tokenizer.decode(&prompt, &options).map_err(Error::from_boxed)?)?;
    let mut words = tokenizer.decode_stream(prompt, options);
    for token in reply {
        print(&words.step(&[token?]).map_err(Error::from_boxed)?.unwrap_or_default())?;
    }
    Ok(())
}

fn print(text: &str) -> Result<()> {
    let mut out = stdout();
    out.write_all(text.as_bytes()).and_then(|()| out.flush()).context("standard output")
}
