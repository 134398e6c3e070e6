//! How the paths and partition folders of a table are spelt.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub(crate) const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

pub(crate) const IN_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Leaves unescaped the punctuation that both Spark and delta-rs leave in a log path. delta-rs
/// re-encodes the path of a `remove`, which would then not match an `add` that escaped these.
const IN_PATH: &AsciiSet = &IN_NAME
    .remove(b'/')
    .remove(b'=')
    .remove(b'+')
    .remove(b',')
    .remove(b'(')
    .remove(b')')
    .remove(b'~')
    .remove(b'@')
    .remove(b'!')
    .remove(b'$')
    .remove(b'&')
    .remove(b'\'')
    .remove(b';');

/// Encodes a path inside the table as the log requires: as a relative URI.
pub(crate) fn encode_path(path: &str) -> String {
    // Before the first slash, a colon would end a URL's scheme.
    const AFTER_SLASH: &AsciiSet = &IN_PATH.remove(b':');
    let (first, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
    utf8_percent_encode(first, IN_PATH).chain(utf8_percent_encode(rest, AFTER_SLASH)).collect()
}

/// How the name of an Iceberg metadata file may end. Only the first is not compressed.
pub(crate) const METADATA_ENDINGS: [&str; 3] =
    [".metadata.json", ".gz.metadata.json", ".metadata.json.gz"];

/// Whether a name ends as that of an Iceberg metadata file does.
pub(crate) fn is_metadata_file(name: &str) -> bool {
    METADATA_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// The folder of an Iceberg table, if `path` is named as one of its metadata files: a numbered one
/// in a subfolder `metadata`. The folder is empty, or ends in a slash.
pub(crate) fn table_of_metadata_file(path: &str) -> Option<&str> {
    let (folder, name) = path.rsplit_once('/')?;
    let is_named = is_metadata_file(name)
        && name.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit());
    folder
        .strip_suffix("metadata")
        .filter(|table| is_named && (table.is_empty() || table.ends_with('/')))
}
