//! `ALTER TABLE … RENAME TO` for the tables of a warehouse, whose names are those of their folders.

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;

use super::dropped::DropContext;
use super::schema::SchemaFolder;
use crate::delta::log::Log;
use crate::engine::exec::Operator;
use crate::error::{bail, in_table};
use crate::provider::budget;
use crate::storage::is_absolute;
use crate::table::{FileRows, ReplayExec};

impl SchemaFolder {
    /// Moves the table `name`, which has this `log`, to a free name of the schema `to`.
    pub(crate) async fn rename(
        &self,
        name: &str,
        log: &Log,
        to: &Self,
        new_name: &str,
        state: &SessionState,
    ) -> Result<()> {
        let rename = async {
            if !log.store.is_local() {
                bail!(
                    Unsupported,
                    "an object store cannot rename a folder, and a commit made during a move would be lost; stop its writers, DEEP CLONE it, and DROP it"
                );
            }
            check_relative_paths(log, state).await?;
            to.prepare_for(new_name, state).await?;
            let context = DropContext::begin(self, name, state).await?;
            let moved = context.move_to(log, to.store(new_name)?).await;
            context.end().await;
            // After a failure the table may be whole or dropped, so the next statement looks again.
            self.note(name, None);
            moved
        };
        rename.await.map_err(|error| in_table(error, log.name()))?;
        to.refresh(&[new_name]).await
    }
}

/// Refuses a table whose log names one of its own files by a path that would no longer lead to it.
async fn check_relative_paths(log: &Log, state: &SessionState) -> Result<()> {
    let files = ReplayExec { stats: false, ..log.latest(&budget(state)).await?.replay() };
    let mut files = execute_stream(files.over(vec![]), state.task_ctx())?;
    while let Some(files) = files.try_next().await? {
        for file in FileRows(&files).actions() {
            let mut paths = file.vector_path()?.into_iter().chain([file.path]);
            let is_tied = |path: &String| match log.store.path_inside(path) {
                Some(_) => is_absolute(path),
                None => !is_absolute(path),
            };
            if let Some(path) = paths.find(is_tied) {
                bail!(
                    Unsupported,
                    "its log names '{path}', which would not be found from another folder; DEEP CLONE it, and DROP it"
                );
            }
        }
    }
    Ok(())
}
