//! The names of the files in a log.

use std::fmt;
use std::ops::ControlFlow;

use datafusion::error::Result;

use crate::storage::Store;
use crate::table::Version;

pub(crate) const LOG_FOLDER: &str = "_delta_log";
pub(crate) const SIDECARS: &str = "_delta_log/_sidecars";
pub(crate) const LAST_CHECKPOINT: &str = "_delta_log/_last_checkpoint";

/// Marks a table as dropped, from the first step to the last of a drop that is not atomic.
pub(crate) const DROP_MARKER: &str = "_delta_log/_weir_dropped";

/// Whether a path relative to the table's root is the `_delta_log` folder, or inside it.
pub(crate) fn is_in_log(path: &str) -> bool {
    path.split('/').next() == Some(LOG_FOLDER)
}

/// Whether a name in a log's folder starts with the 20 digits of a version.
pub(crate) fn starts_with_version(name: &str) -> bool {
    name.bytes().take_while(u8::is_ascii_digit).count() == 20
}

/// Whether a folder has a Delta log with any versioned file, even if the log is incomplete.
pub(crate) async fn has_log(store: &Store) -> Result<bool> {
    let is_versioned = |name: &str, _| match starts_with_version(name) {
        true => ControlFlow::Break(()),
        false => ControlFlow::Continue(()),
    };
    Ok(store.list(LOG_FOLDER, "", is_versioned).await?.is_break())
}

pub(crate) fn commit_path(version: Version) -> String {
    format!("{LOG_FOLDER}/{version:020}.json")
}

pub(crate) fn checksum_path(version: Version) -> String {
    format!("{LOG_FOLDER}/{version:020}.crc")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Checkpoint {
    pub version: Version,
    pub naming: Naming,
}

/// How the files of a checkpoint are named.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Naming {
    Classic,
    /// A multi-part checkpoint of this many files.
    Parts(u32),
    /// A UUID-named V2 checkpoint. `id` is the text of the UUID.
    Unique {
        id: [u8; 36],
        is_json: bool,
    },
}

impl Checkpoint {
    pub(crate) fn classic(version: Version) -> Self {
        Self { version, naming: Naming::Classic }
    }

    pub(crate) fn parts(self) -> u32 {
        if let Naming::Parts(parts) = self.naming { parts } else { 1 }
    }

    /// The path of a part, counted from one.
    pub(crate) fn path(self, part: u32) -> String {
        let end = match self.naming {
            Naming::Classic => "parquet".to_owned(),
            Naming::Parts(parts) => format!("{part:010}.{parts:010}.parquet"),
            Naming::Unique { id, is_json } => {
                format!("{}.{}", id.escape_ascii(), if is_json { "json" } else { "parquet" })
            }
        };
        format!("{LOG_FOLDER}/{:020}.checkpoint.{end}", self.version)
    }

    pub(crate) fn paths(self) -> impl Iterator<Item = String> {
        (1..=self.parts()).map(move |part| self.path(part))
    }

    /// The checkpoint as a `JsonFile`, or `None` if it is Parquet.
    pub(crate) fn as_json(self) -> Option<JsonFile> {
        matches!(self.naming, Naming::Unique { is_json: true, .. })
            .then_some(JsonFile::Checkpoint(self))
    }

    pub(crate) async fn exists(self, store: &Store) -> Result<bool> {
        for path in self.paths() {
            if !has_bytes(store, &path).await? {
                return Ok(false);
            }
        }
        Ok(self.parts() > 0)
    }
}

/// Whether a file exists and is not empty. A writer that crashed may have left an empty one.
pub(super) async fn has_bytes(store: &Store, path: &str) -> Result<bool> {
    Ok(store.object(path)?.head().await?.is_some_and(|info| info.size > 0))
}

/// A file with an action on each line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum JsonFile {
    Commit(Version),
    /// A log compaction file, with the first and the last version that it covers.
    Compacted(Version, Version),
    Checkpoint(Checkpoint),
}

impl JsonFile {
    pub(crate) fn path(self) -> String {
        match self {
            Self::Commit(version) => commit_path(version),
            Self::Compacted(first, last) => {
                format!("{LOG_FOLDER}/{first:020}.{last:020}.compacted.json")
            }
            Self::Checkpoint(checkpoint) => checkpoint.path(1),
        }
    }

    /// The last version that the file covers.
    pub(crate) fn version(self) -> Version {
        match self {
            Self::Commit(version) | Self::Compacted(_, version) => version,
            Self::Checkpoint(checkpoint) => checkpoint.version,
        }
    }
}

impl From<Version> for JsonFile {
    fn from(version: Version) -> Self {
        Self::Commit(version)
    }
}

impl fmt::Display for JsonFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Commit(version) => write!(f, "commit {version}"),
            Self::Compacted(first, last) => {
                write!(f, "the compaction of commits {first} to {last}")
            }
            Self::Checkpoint(checkpoint) => write!(f, "checkpoint {}", checkpoint.version),
        }
    }
}

/// A parsed file name in `_delta_log`.
pub(crate) enum LogFileName {
    Commit(Version),
    Checksum(Version),
    Compacted(Version, Version),
    /// One file of a checkpoint, which may have several parts.
    Checkpoint(Checkpoint),
}

impl LogFileName {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let number = |text: &str, digits: usize| {
            let is_number = text.len() == digits && text.bytes().all(|b| b.is_ascii_digit());
            is_number.then(|| text.parse::<i64>().ok()).flatten().map(|number| number as u64)
        };
        let (version, rest) = name.split_once('.')?;
        let version = number(version, 20)?;
        let naming = match rest.split('.').collect::<Vec<_>>()[..] {
            ["json"] => return Some(Self::Commit(version)),
            ["crc"] => return Some(Self::Checksum(version)),
            [last, "compacted", "json"] => {
                let last = number(last, 20).filter(|&last| last > version)?;
                return Some(Self::Compacted(version, last));
            }
            ["checkpoint", "parquet"] => Naming::Classic,
            ["checkpoint", part, parts, "parquet"] => {
                let (part, parts) = (number(part, 10)?, number(parts, 10)?);
                Naming::Parts(u32::try_from(parts).ok().filter(|_| (1..=parts).contains(&part))?)
            }
            ["checkpoint", id, format @ ("parquet" | "json")]
                if uuid::Uuid::try_parse(id).is_ok() =>
            {
                Naming::Unique { id: id.as_bytes().try_into().ok()?, is_json: format == "json" }
            }
            _ => return None,
        };
        Some(Self::Checkpoint(Checkpoint { version, naming }))
    }

    /// The last version that the named file covers.
    pub(crate) fn version(&self) -> Version {
        match *self {
            Self::Commit(version) | Self::Checksum(version) | Self::Compacted(_, version) => {
                version
            }
            Self::Checkpoint(checkpoint) => checkpoint.version,
        }
    }
}
