//! A folder whose own folders are tables.

use std::ops::ControlFlow;
use std::{fs, io};

use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, future, stream};
use uuid::Uuid;

use super::object::is_absent;
use super::upload::on_disk;
use super::walk::{LOG_FOLDER, is_in_log};
use super::{Object, Store};
use crate::exec::Meter;

/// The most that S3 deletes in one request.
const DELETED_AT_ONCE: usize = 1000;

impl Store {
    /// The names of the folders directly inside this one.
    pub(crate) async fn folders(&self) -> Result<Vec<String>> {
        let root = self.root();
        match root {
            Object::Local(path) => {
                let list = || -> io::Result<_> {
                    let mut names = vec![];
                    for entry in fs::read_dir(path)? {
                        let entry = entry?;
                        let name = entry.file_name().into_string().ok();
                        names.extend(name.filter(|_| entry.path().is_dir()));
                    }
                    Ok(names)
                };
                match list() {
                    Err(cause) if is_absent(&cause) && !path.exists() => Ok(vec![]),
                    listed => listed.map_err(|cause| root.io_error("list", cause)),
                }
            }
            Object::Remote { store, path } => {
                let listed = store.list_with_delimiter(Some(path)).await;
                let folders =
                    listed.map_err(|cause| root.store_error("list", cause))?.common_prefixes;
                Ok(folders.iter().filter_map(|own| own.filename()).map(str::to_owned).collect())
            }
        }
    }

    /// Whether this is a Delta table's folder, be the table whole or not.
    pub(crate) async fn has_log(&self) -> Result<bool> {
        let is_versioned = |name: &str, _| match name.starts_with(|c: char| c.is_ascii_digit()) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        };
        Ok(self.list(LOG_FOLDER, "", is_versioned).await?.is_break())
    }

    /// Deletes this folder and all in it. Of a link to a folder, it deletes only the link.
    ///
    /// A local folder goes from view at once. In an object store the log goes last, so that what is
    /// left by a failure is still a table, to delete again.
    pub(crate) async fn delete_all(&self, meter: &Meter) -> Result<()> {
        if let Object::Local(path) = self.root().clone() {
            let hidden = path.with_file_name(format!(".dropped-{}", Uuid::new_v4()));
            let (to, remains) = (hidden.clone(), Object::Local(hidden.clone()));
            on_disk(self.root().clone(), move || fs::rename(path, to)).await?;
            return on_disk(remains, move || fs::remove_dir_all(hidden)).await;
        }
        for takes_log in [false, true] {
            let paths = self.everything("", |_| true)?.map_ok(|(path, _)| path);
            let is_due = move |path: &String| future::ready(takes_log || !is_in_log(path));
            let mut lots = paths.try_filter(is_due).chunks(DELETED_AT_ONCE).map(Result::from_iter);
            while let Some::<Vec<String>>(lot) = lots.try_next().await? {
                let count = lot.len();
                self.delete(stream::iter(lot).boxed()).await?;
                meter.add_files(count);
            }
        }
        Ok(())
    }
}
