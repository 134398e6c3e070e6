//! Making a table quick to plan: no delete file that several data files share, and few manifests.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use futures::TryStreamExt;

use crate::engine::exec::{Batches, Emitter, Operator, Run, produce};
use crate::iceberg::catalog::CatalogTable;
use crate::iceberg::commit::{Upkeep, count_mergeable};
use crate::iceberg::index::ManifestIndex;
use crate::maintain::{Housekeeper, StepContext, StepCounts};
use crate::table::{
    ActionSink, Descriptor, FileRows, Footprint, Operation, PlannedWrite, ReplayExec, contention,
    file_rows,
};

/// Replaces equality deletes, and position delete files of several data files, with the deletes of
/// single files, and merges the small manifests, in one commit. The step's `files` are all of those.
pub(super) async fn run(table: Arc<CatalogTable>, context: &StepContext<'_>) -> Result<StepCounts> {
    let (run, max_attempts) = (context.run, context.run.settings().max_commit_attempts.0);
    let mut version = 0;
    for _ in 0..max_attempts {
        let base = Arc::clone(&table).newest(&run.budget).await?;
        let index = ManifestIndex::of(&base)?;
        let (files, bytes) = index.shared_deletes(&run.budget).await?;
        let mut done = StepCounts { files, bytes, ..StepCounts::default() };
        let has_shared = done.files > 0;
        done.files += count_mergeable(&index.file, &run.budget).await?;
        if done.files == 0 || context.is_dry {
            return Ok(done);
        }
        let files = ReplayExec { is_target: true, ..ReplayExec::of(&base) };
        let write = PlannedWrite {
            definition: Arc::clone(&base.definition),
            operation: Operation { name: "REWRITE MANIFESTS", parameters: vec![] },
            footprint: Footprint::Rearrangement,
            takes_app_versions: false,
            inputs: Vec::from_iter(
                has_shared.then(|| StoreVectorsExec.over(vec![files.over(vec![])])),
            ),
        };
        let drops_shared_deletes = has_shared.then_some(base.version as i64);
        let upkeep = Upkeep { merges_all: true, drops_shared_deletes, ..Upkeep::default() };
        let outcome = Arc::clone(&table).commit_with(&base, write, upkeep, run).await?;
        if !outcome.is_cut_short {
            return Ok(StepCounts { files_written: outcome.files.vectors_added, ..done });
        }
        version = outcome.version;
    }
    Err(contention(version, max_attempts, max_attempts - 1))
}

/// Adds again each file of its input whose vector is in no object, because the listing made it.
struct StoreVectorsExec;

impl StoreVectorsExec {
    async fn run(run: Run, output: Emitter) -> Result<()> {
        let (mut input, mut actions) = (run.input(0)?, ActionSink::new(output, &run.budget));
        while let Some(files) = input.try_next().await? {
            for file in FileRows(&files).actions() {
                if file.deletion_vector.as_ref().is_some_and(Descriptor::is_inline) {
                    actions.push(file.removal(false)).await?;
                    actions.push(file).await?;
                }
            }
        }
        actions.flush().await
    }
}

impl Operator for StoreVectorsExec {
    const NAME: &'static str = "WeirStoreVectorsExec";

    fn schema(&self) -> SchemaRef {
        file_rows::schema()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| Self::run(run, output))])
    }

    fn details(&self) -> String {
        String::new()
    }
}
