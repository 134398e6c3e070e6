//! The folder of a temporary table, which is among the session's spill files.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::error::Result;
use datafusion::execution::disk_manager::DiskManager;
use uuid::Uuid;

use crate::error::{bail, error};

/// A session extension: the bytes of data files that have been written to its temporary tables.
#[derive(Debug, Default)]
pub(crate) struct ScratchSpace(AtomicU64);

/// A folder that is removed when this is dropped, or with the spill folder.
pub(super) struct Scratch {
    pub path: PathBuf,
    disk: Arc<DiskManager>,
    space: Arc<ScratchSpace>,
    /// This table's part of the bytes counted in `space`.
    written: AtomicU64,
}

impl Scratch {
    pub(super) fn try_new(disk: &Arc<DiskManager>, space: Arc<ScratchSpace>) -> Result<Self> {
        // The disk manager makes its folder when it is first asked for a file.
        let file = disk.create_tmp_file("keeping a temporary table")?;
        let beside = file.path().ok_or_else(|| {
            error!(Unsupported, "temporary tables are local files; give the disk manager a folder")
        })?;
        let path = beside.with_file_name(format!("table-{}", Uuid::new_v4()));
        Ok(Self { path, disk: Arc::clone(disk), space, written: AtomicU64::default() })
    }

    /// Counts `bytes` as written. Fails if temporary tables and spill files together would pass the
    /// disk manager's limit.
    pub(super) fn charge(&self, bytes: u64) -> Result<()> {
        let written = self.space.0.load(Ordering::Relaxed) + bytes;
        if written + self.disk.used_disk_space() > self.disk.max_temp_directory_size() {
            bail!(
                Storage,
                "temporary tables need more disk than is allowed; DROP one, or raise --max-spill"
            );
        }
        self.space.0.fetch_add(bytes, Ordering::Relaxed);
        self.written.fetch_add(bytes, Ordering::Relaxed);
        Ok(())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.space.0.fetch_sub(*self.written.get_mut(), Ordering::Relaxed);
        // Anything that cannot be removed now is removed with the spill folder.
        let _ = std::fs::remove_dir_all(&self.path);
    }
}
