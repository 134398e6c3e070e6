//! Preparing a warehouse folder for CREATE TABLE.

use datafusion::error::Result;
use datafusion::execution::SessionState;
use futures::{TryStreamExt, future};

use super::dropped::DropContext;
use super::names::SCHEMA_MARKER;
use super::schema::SchemaFolder;
use crate::delta::log::{has_log, is_in_log};
use crate::error::{error, in_table};
use crate::settings::Settings;
use crate::storage::{ObjectInfo, file_name, is_hidden};
use crate::write::is_new_path;

impl SchemaFolder {
    /// Prepares to create a table. Its folder must hold nothing that vacuum might delete.
    pub(crate) async fn prepare_for(&self, name: &str, state: &SessionState) -> Result<()> {
        let store = self.store(name)?;
        let settings = Settings::of(state.config_options());
        store.check_writes(&settings).map_err(|error| in_table(error, store.name()))?;
        if DropContext::is_unfinished(&store).await? {
            let dropped = DropContext::begin(self, name, state).await?;
            let finished = dropped.finish().await;
            dropped.end().await;
            finished?;
        }
        let is_foreign = |(path, info): &(String, ObjectInfo)| {
            let is_temporary = is_hidden(file_name(path)) && path.ends_with(".tmp");
            // In an object store, an empty object may stand for a folder.
            let is_folder = path.ends_with('/') || info.size == 0 && !store.is_local();
            future::ready(!(is_folder || is_in_log(path) || is_temporary || is_new_path(path)))
        };
        if let Some((path, _)) =
            store.everything("", |_| true)?.try_filter(is_foreign).try_next().await?
            && !has_log(&store).await?
        {
            let cause = match store.object(SCHEMA_MARKER)?.head().await? {
                Some(_) => {
                    error!(AlreadyExists, "that is the folder of a schema; choose another name")
                }
                None => error!(
                    AlreadyExists,
                    "its folder holds other files, such as '{path}', which VACUUM might delete; \
                     choose another name, or move them"
                ),
            };
            return Err(in_table(cause, store.name()));
        }
        self.mark().await
    }
}
