//! NumPy's `.npz` files: zip archives of named `.npy` arrays.

use std::{
    io::{self, BufReader, Read, Seek},
    path::Path,
};

use zip::{CompressionMethod, ZipArchive, ZipWriter, result::ZipError, write::SimpleFileOptions};

use crate::{
    ArrayView, Code, Error, Literal, NamedArrays, ReadOptions, Result,
    error::{check_limit, unsupported},
    file::{
        Format, Input, check_holds, collect_distinct, in_member, one_line, read_file, write_file,
        wrong_format,
    },
    npy,
};

/// No deflate stream expands by more: two bits stand for at most 258 bytes.
const MAX_DEFLATE_RATIO: u64 = 1032;

/// Members from this size get 64-bit sizes, well before incompressible data could pass 4 GiB.
const LARGE_MEMBER_BYTES: usize = 1 << 31;

const SUFFIX: &str = ".npy";

/// Reads every array, under its name without `.npy`.
///
/// A member that is not an array of a supported type gives its error when it is
/// [asked for](NamedArrays).
///
/// # Errors
/// If the file cannot be read, is damaged, passes a [limit](crate#limits), or has only such members.
pub fn read(path: impl AsRef<Path>) -> Result<NamedArrays> {
    read_with(path, &ReadOptions::new())
}

/// As [`read`], with options.
///
/// # Errors
/// As for [`read`].
pub fn read_with(path: impl AsRef<Path>, options: &ReadOptions) -> Result<NamedArrays> {
    read_file(path.as_ref(), options, |input| read_input(input, options))
}

/// Writes arrays as `numpy.savez` does, replacing the file only once it is complete.
///
/// # Errors
/// If two arrays share a name, a name does not fit a zip archive, or writing fails. The old file
/// is then as it was.
pub fn write<'a>(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (impl Into<String>, ArrayView<'a>)>,
) -> Result<()> {
    write_archive(path.as_ref(), arrays, CompressionMethod::Stored)
}

/// As [`write()`], compressed as by `numpy.savez_compressed`.
///
/// # Errors
/// As for [`write()`].
pub fn write_compressed<'a>(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (impl Into<String>, ArrayView<'a>)>,
) -> Result<()> {
    write_archive(path.as_ref(), arrays, CompressionMethod::Deflated)
}

fn write_archive<'a>(
    path: &Path,
    arrays: impl IntoIterator<Item = (impl Into<String>, ArrayView<'a>)>,
    method: CompressionMethod,
) -> Result<()> {
    write_file(path, |output| {
        let arrays = collect_distinct(arrays)?;
        let mut archive = ZipWriter::new(output);
        for (name, array) in arrays {
            let name = name + SUFFIX;
            check_limit("the length of a member's name", name.len() as u64, u16::MAX.into())?;
            if name.contains('\0') {
                return Err(Error::invalid(format!("NumPy cannot read the name {name:?}")));
            }
            let options = SimpleFileOptions::default()
                .compression_method(method)
                .large_file(array.as_bytes().len() >= LARGE_MEMBER_BYTES);
            archive.start_file(name, options).map_err(zip_error)?;
            npy::encode(&mut archive, &array)?;
        }
        archive.finish().map(drop).map_err(zip_error)
    })
}

pub(crate) fn read_input(input: Input, options: &ReadOptions) -> Result<NamedArrays> {
    if Format::of(&input.start) != Some(Format::Npz) {
        return Err(wrong_format("a .npz file", &input.start));
    }
    let mut archive = ZipArchive::new(BufReader::new(input.file)).map_err(zip_error)?;
    let mut named = NamedArrays::default();
    for (name, index) in list_arrays(&mut archive, input.len, options)? {
        let array = match index {
            Ok(index) => read_member(&mut archive, index, options)
                .map_err(|error| in_member(&name, report_as_corrupt(error)))?,
            Err(unsupported) => Err(unsupported),
        };
        named.insert(name, array)?;
    }
    named.unless_all_unsupported()
}

/// Each array's name, with its index or the reason why it cannot be expanded, once the directory's
/// sizes have been found credible.
fn list_arrays(
    archive: &mut ZipArchive<impl Read + Seek>,
    file_bytes: u64,
    options: &ReadOptions,
) -> Result<Vec<(String, Result<usize>)>> {
    let (mut arrays, mut stored, mut expanded) = (Vec::new(), 0u64, 0u64);
    for index in 0..archive.len() {
        let member = archive.by_index_raw(index).map_err(zip_error)?;
        let name = member.name().map_err(zip_error)?;
        if name.ends_with("/data.pkl") {
            return Err(unsupported(
                "this is a PyTorch checkpoint, whose pickle is never evaluated: save it as safetensors",
            ));
        }
        // Archiving tools add these when an archive is packed again.
        if name.ends_with('/') || (name.starts_with("__MACOSX/") && name.contains("/._")) {
            continue;
        }
        let name = name.strip_suffix(SUFFIX).unwrap_or(&name).to_owned();
        let ratio = match member.compression() {
            CompressionMethod::Stored => 1,
            CompressionMethod::Deflated => MAX_DEFLATE_RATIO,
            other => {
                let error = format!("only deflate compression is supported, not {other}");
                arrays.push((name, Err(unsupported(error))));
                continue;
            }
        };
        let most = member.compressed_size().saturating_mul(ratio);
        check_holds("the expanded member", member.size(), most)
            .map_err(|error| in_member(&name, error))?;
        stored = stored.saturating_add(member.compressed_size());
        expanded = expanded.saturating_add(member.size());
        arrays.push((name, Ok(index)));
    }
    // The sum also catches members that overlap to expand the same bytes many times.
    check_holds("the members' data", stored, file_bytes)?;
    options.check_expansion("the archive's expanded size in bytes", expanded, file_bytes)?;
    Ok(arrays)
}

/// The outer error is for damage or a passed limit. The inner one is for a member that is intact,
/// but is not an array of a supported type.
fn read_member(
    archive: &mut ZipArchive<impl Read + Seek>,
    index: usize,
    options: &ReadOptions,
) -> Result<Result<Literal>> {
    let member = archive.by_index(index).map_err(zip_error)?;
    let size = member.size();
    let mut member = member.take(size.saturating_add(1));
    let array = match npy::Header::read(&mut member, size, options) {
        Ok(header) => {
            header.check_data(size)?;
            let mut array = Literal::zeros(&header.shape.clone().into())?;
            let bytes = array.as_bytes_mut()?;
            member.read_exact(bytes)?;
            header.byte_order.convert(header.shape.element_type(), bytes);
            Ok(array.into_row_major()?)
        }
        Err(error) if error.code() == Code::ResourceExhausted => return Err(error),
        Err(error) if error.detail::<io::Error>().is_some() => return Err(error),
        Err(unsupported) => Err(unsupported),
    };

    // The checksum is verified on reaching the end.
    io::copy(&mut member, &mut io::sink())?;
    if member.limit() != 1 {
        return Err(Error::invalid(format!("the member does not have its stated {size} bytes")));
    }
    Ok(array)
}

fn zip_error(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) => report_as_corrupt(error.into()),
        ZipError::UnsupportedArchive(_) => unsupported(one_line(&error)),
        _ => Error::invalid(format!("the archive is truncated or corrupt: {}", one_line(&error))),
    }
}

/// The decompressor reports bad data as I/O errors, though none from the operating system.
fn report_as_corrupt(error: Error) -> Error {
    match error.detail::<io::Error>() {
        Some(cause) if cause.raw_os_error().is_none() => {
            Error::invalid(format!("the archive is truncated or corrupt: {}", one_line(cause)))
        }
        _ => error,
    }
}
