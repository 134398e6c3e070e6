//! RESTORE: returning a table to an earlier version.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::delta::commit::Work;
use crate::delta::log::{FileActionSorter, FirstAndLast, Log, Snapshot, write_key};
use crate::delta::protocol::stats::with_wide_bounds;
use crate::delta::transaction::Transaction;
use crate::engine::exec::{Batches, Emitter, Operator, Run, produce};
use crate::engine::memory::Budget;
use crate::error::bail;
use crate::scan::footer_rows;
use crate::table::{
    ActionPurpose, ActionSink, Effect, FileAction, FileRows, Operation, ReplayExec, Report,
    RowDefaults, TableDefinition, file_rows,
};

/// How many files are checked for existence concurrently.
const HEADS_AT_ONCE: usize = 16;

pub(crate) const RESTORE_REPORT: Report = &[
    ("files_added", |done| done.files.entries_added().files),
    ("files_removed", |done| done.files.entries_removed().files),
];

/// Plans `replay, replay → restore`.
pub(crate) fn plan_restore(
    earlier: Arc<Snapshot>,
    log: &Arc<Log>,
    base: &Arc<Snapshot>,
) -> Result<Work> {
    let parameters = vec![("version", earlier.version().to_string())];
    let operation = Operation { name: "RESTORE", parameters };
    let transaction = Transaction::begin(log, base, operation, Effect::REPLACE)?;
    earlier.definition.check_write(Effect::NONE)?;
    let definition = Arc::new(base.definition.restored_to(&earlier.definition)?);
    let files = [ReplayExec { stats: false, ..base.replay() }, earlier.replay()];
    let restore = RestoreExec { earlier, assigns_row_ids: definition.assigns_row_ids()? }
        .over(files.map(|files| files.over(vec![])).to_vec());
    let transaction = Transaction { definition, revives: true, ..transaction };
    Ok(Work { transaction, inputs: vec![restore] })
}

/// Produces a `remove` for each file that only the current version (input 0) has, and an `add` for
/// each that only the earlier version (input 1) has. It fails if a file to add no longer exists.
/// Both inputs go through one external sort.
struct RestoreExec {
    earlier: Arc<Snapshot>,
    assigns_row_ids: bool,
}

impl RestoreExec {
    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let mut sorted = FileActionSorter::try_new(&run.budget)?;
        for input in 0..2 {
            let mut files = run.input(input)?;
            while let Some(files) = files.try_next().await? {
                for file in FileRows(&files).actions() {
                    let action = match input {
                        0 => file.removal(true),
                        _ => FileAction { data_change: true, ..file },
                    };
                    sorted.push(action.decoded_path(), action)?;
                }
            }
        }
        let changes = sorted.finish().await?.map_ok(difference).flatten_ok();
        let budget = run.budget.clone();
        let check = move |file| Arc::clone(&self).check(file, budget.clone());
        let mut checked = stream::iter(changes).map(check).buffered(HEADS_AT_ONCE).boxed();
        let mut actions = ActionSink::new(output, &run.budget);
        while let Some(file) = checked.try_next().await? {
            actions.push(file).await?;
        }
        actions.flush().await
    }

    /// Fails if the files of an `add` are gone, and gives it a row count if it needs one.
    async fn check(
        self: Arc<Self>,
        file: Result<FileAction>,
        budget: Budget,
    ) -> Result<FileAction> {
        let mut file = file?;
        let vector = file.vector_path()?;
        if file.removed {
            return Ok(file);
        }
        for path in std::iter::once(&file.path).chain(&vector) {
            let object = self.earlier.store.resolve(path)?;
            if object.head().await?.is_none() {
                let version = self.earlier.version();
                bail!(
                    NotFound,
                    "version {version} needs '{object}', which is gone, as after a vacuum; \
                     restore a later version"
                );
            }
        }
        let needs_count = file.deletion_vector.is_some() || self.assigns_row_ids;
        if needs_count && file.stored_rows().is_none() {
            let rows = footer_rows(&self.earlier.store, &file, &budget).await?;
            file.stats = Some(with_wide_bounds(file.stats.as_deref(), rows));
        }
        Ok(file)
    }
}

/// The actions that restore one path, given the `remove` of its current entry, the `add` of its
/// earlier entry, or both. Entries with the same deletion vector and row ids cancel out.
fn difference((first, last): FirstAndLast) -> Vec<FileAction> {
    let Some(mut add) = last else { return vec![first] };
    let [present, earlier] = [&first, &add].map(|file| {
        let mut key = String::new();
        write_key(&mut key, "", file.deletion_vector.as_ref());
        key
    });
    // A file that had no row ids in the earlier version keeps those assigned since.
    add.base_row_id = add.base_row_id.or(first.base_row_id);
    add.default_row_commit_version =
        add.default_row_commit_version.or(first.default_row_commit_version);
    match (present == earlier, RowDefaults::of(&first) == RowDefaults::of(&add)) {
        (false, _) => vec![first, add],
        (true, false) => {
            vec![FileAction { data_change: false, purpose: ActionPurpose::RowIdBackfill, ..add }]
        }
        (true, true) => vec![],
    }
}

impl Operator for RestoreExec {
    const NAME: &'static str = "WeirRestoreExec";

    fn schema(&self) -> SchemaRef {
        file_rows::schema()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }

    fn details(&self) -> String {
        format!("version={}", self.earlier.version())
    }
}
