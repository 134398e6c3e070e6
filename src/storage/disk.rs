//! Small operations on a local file system.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::{fs, io};

use bytes::Bytes;

pub(super) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Turns the error of a missing file or folder into `None`.
pub(super) fn if_present<T>(found: io::Result<T>) -> io::Result<Option<T>> {
    found.map(Some).or_else(|cause| if is_absent(&cause) { Ok(None) } else { Err(cause) })
}

/// Makes the names in a folder durable. Only Unix can open a folder in order to sync it.
pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

/// Removes the checksum that Hadoop keeps beside each local file. A stale one makes Spark refuse
/// the file that has taken its place, and keeps its folder from being empty.
pub(super) fn remove_hadoop_checksum(path: &Path) {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let _ = fs::remove_file(path.with_file_name(format!(".{name}.crc")));
}

/// Reads a range of a file, without using the position that its other readers share.
#[cfg(unix)]
pub(super) fn read_at(file: &File, range: Range<u64>) -> io::Result<Bytes> {
    use rustix::buffer::spare_capacity;
    use rustix::io::{pread, retry_on_intr};
    // The standard library reads only into memory that has been zeroed first.
    let length = (range.end - range.start) as usize;
    let mut bytes = Vec::with_capacity(length);
    while bytes.len() < length {
        let position = range.start + bytes.len() as u64;
        if retry_on_intr(|| pread(file, spare_capacity(&mut bytes), position))? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    bytes.truncate(length);
    Ok(bytes.into())
}

#[cfg(windows)]
pub(super) fn read_at(file: &File, range: Range<u64>) -> io::Result<Bytes> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    if std::os::windows::fs::FileExt::seek_read(file, &mut bytes, range.start)? < bytes.len() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(bytes.into())
}
