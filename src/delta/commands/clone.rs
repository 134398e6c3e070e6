//! `CLONE`: a new table with the rows of one version of another.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};

use crate::delta::commit::Work;
use crate::delta::log::{Log, Snapshot};
use crate::delta::protocol::definition::Definition;
use crate::delta::protocol::stats::with_wide_bounds;
use crate::delta::transaction::Transaction;
use crate::engine::exec::{Batches, Emitter, Operator, Run, produce};
use crate::engine::memory::{Budget, Share};
use crate::error::{bail, in_table};
use crate::scan::footer_rows;
use crate::storage::{NewFiles, encode_path};
use crate::table::{
    ActionSink, Effect, FileAction, FileCodec, FileRows, Operation, Report, TableDefinition,
    file_rows,
};
use crate::write::{VectorWriter, new_path};

/// The most files that are copied at once, and the memory that each copy is given.
const MAX_COPIES: usize = 8;
const COPY_BYTES: usize = 24 << 20;
const CHUNK_BYTES: usize = 1 << 20;

pub(crate) const CLONE_REPORT: Report = &[("files_added", |done| done.files.entries_added().files)];

/// Plans `replay → clone`, which makes the table of `log`. A clone that `is_deep` has copies of the
/// data files, and any other refers to those of `source`.
pub(crate) fn plan_clone(
    source: Arc<Snapshot>,
    is_deep: bool,
    definition: Arc<Definition>,
    log: &Arc<Log>,
) -> Result<Work> {
    definition.check_write(Effect::APPEND)?;
    if !is_deep && source.store.is_temporary() {
        bail!(InvalidInput, "the files of a TEMP table end with it; use DEEP CLONE");
    }
    let parameters = vec![
        ("source", source.store.name().to_owned()),
        ("sourceVersion", source.version().to_string()),
        ("isShallow", (!is_deep).to_string()),
    ];
    let (files, assigns_row_ids) = (source.replay().over(vec![]), definition.assigns_row_ids()?);
    let clone = CloneExec { source, is_deep, assigns_row_ids }.over(vec![files]);
    let transaction = Transaction::create(log, definition, Operation { name: "CLONE", parameters });
    Ok(Work { transaction, inputs: vec![clone] })
}

/// Produces an `add` for each file row of its input. Deletion vectors are always written again, so
/// only data files are ever shared. It holds a chunk of each file that it is copying.
struct CloneExec {
    source: Arc<Snapshot>,
    is_deep: bool,
    assigns_row_ids: bool,
}

impl CloneExec {
    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let (budget, new_files) = (&run.budget, run.given::<NewFiles>()?);
        let Snapshot { store, definition, .. } = &*self.source;
        let of_source = |error| in_table(error, store.name());
        let at_once = (budget.share(Share::ReadAhead) / COPY_BYTES).clamp(1, MAX_COPIES);
        let _memory = budget.hold("Weir clone", at_once * CHUNK_BYTES);
        let files = run
            .input(0)?
            .map_ok(|rows| stream::iter(Vec::from_iter(FileRows(&rows).actions())).map(Ok));
        let place = |file| Arc::clone(&self).place(file, Arc::clone(&new_files), budget.clone());
        let mut placed = files.try_flatten().map(place).buffered(at_once).boxed();
        let mut vectors = VectorWriter::try_new(&**definition, Arc::clone(&new_files), budget)?;
        let mut actions = ActionSink::new(output, budget);
        while let Some((file, path)) = placed.try_next().await? {
            let deleted = definition.deleted_rows(store, &file, budget).await.map_err(of_source)?;
            let stored_rows = file.stored_rows();
            let add = FileAction {
                path,
                data_change: true,
                deletion_vector: None,
                base_row_id: None,
                default_row_commit_version: None,
                ..file
            };
            let add = match stored_rows.filter(|_| !deleted.is_empty()) {
                Some(rows) => vectors.hide(add, deleted, rows).await?,
                None => Some(add),
            };
            if let Some(add) = add {
                actions.push(add).await?;
            }
        }
        vectors.finish().await?;
        actions.flush().await
    }

    /// Gives a file a count of rows if it needs one, and returns its path in the clone's log too.
    async fn place(
        self: Arc<Self>,
        file: Result<FileAction>,
        new_files: Arc<NewFiles>,
        budget: Budget,
    ) -> Result<(FileAction, String)> {
        let (mut file, Snapshot { store, definition, .. }) = (file?, &*self.source);
        // A deletion vector is trusted to leave no row only if the footer agrees.
        let is_counted = file.stored_rows().is_some_and(|rows| rows > file.deleted_rows());
        if !is_counted && (file.deletion_vector.is_some() || self.assigns_row_ids) {
            let rows = footer_rows(store, &file, &budget).await?;
            file.stats = Some(with_wide_bounds(file.stats.as_deref(), rows));
        }
        let object = store.resolve(&file.path)?;
        if !self.is_deep {
            let uri = store.absolute(&file.path)?;
            if new_files.store.path_inside(&uri).is_some() {
                bail!(
                    InvalidInput,
                    "its folder holds '{object}' of its source, which VACUUM might delete; choose another"
                );
            } else if new_files.store.resolve(&uri)?.head().await?.is_none() {
                bail!(
                    NotFound,
                    "its source needs '{object}', which is gone, as after a vacuum; clone a later version"
                );
            }
            return Ok((file, uri));
        }
        let folder = file.partition_values.as_ref().map(|values| definition.folder(values));
        let path = new_path(&folder.unwrap_or_default());
        let (mut chunks, mut upload) =
            (object.stream(CHUNK_BYTES).await?, new_files.create(&path)?);
        while let Some(bytes) = chunks.try_next().await? {
            upload.send(&bytes).await?;
        }
        upload.finish().await?;
        Ok((file, encode_path(&path)))
    }
}

impl Operator for CloneExec {
    const NAME: &'static str = "WeirCloneExec";

    fn schema(&self) -> SchemaRef {
        file_rows::schema()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }

    fn details(&self) -> String {
        let Self { source, is_deep, .. } = self;
        format!("source={}, version={}, deep={is_deep}", source.store.name(), source.version())
    }
}
