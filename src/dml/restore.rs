//! Making a table what it was at an earlier version.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use percent_encoding::percent_decode_str;

use crate::error::bail;
use crate::exec::{Batches, Emitter, Operator, Run, produce};
use crate::log::{ByKey, Log, Replay, Snapshot, write_key};
use crate::memory::Budget;
use crate::protocol::action::FileAction;
use crate::protocol::features::Effect;
use crate::protocol::file_rows::{self, FileRows};
use crate::protocol::stats::with_wide_bounds;
use crate::scan::footer_rows;
use crate::txn::{ActionSink, Operation, Report, Transaction, Work};

/// How many files are looked for at a time.
const LOOKS_AT_ONCE: usize = 16;

pub(crate) const RESTORE_REPORT: Report = &[
    ("files_added", |done| done.files.entries_added().0),
    ("files_removed", |done| done.files.entries_removed().0),
];

/// Plans `replay, replay → restore`.
pub(crate) fn plan_restore(
    earlier: Arc<Snapshot>,
    log: &Arc<Log>,
    base: &Arc<Snapshot>,
) -> Result<Work> {
    let parameters = vec![("version", earlier.version().to_string())];
    let transaction =
        Transaction::begin(log, base, Operation { name: "RESTORE", parameters }, Effect::REPLACE)?;
    earlier.definition.check_write(Effect::NONE)?;
    let definition = Arc::new(base.definition.restored_to(&earlier.definition)?);
    let files = [Replay { stats: false, ..Replay::of(base) }, Replay::of(&earlier)];
    let restore = Restore { earlier }.over(files.map(|files| files.over(vec![])).to_vec());
    Ok(Work {
        transaction: Arc::new(transaction.with_definition(definition).reviving_files()),
        inputs: vec![restore],
    })
}

/// Produces a `remove` for each file that only its first input has, and an `add` for each that only
/// its second has, if that is still there. Both go through one external sort.
struct Restore {
    earlier: Arc<Snapshot>,
}

impl Restore {
    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let mut sorted = ByKey::try_new(&run.budget)?;
        for input in 0..2 {
            let mut files = run.input(input)?;
            while let Some(files) = files.try_next().await? {
                for file in FileRows(&files).actions() {
                    let mut key = String::new();
                    write_key(
                        &mut key,
                        &percent_decode_str(&file.path).decode_utf8_lossy(),
                        file.deletion_vector.as_ref(),
                    );
                    sorted.push(
                        key,
                        if input == 0 {
                            file.removal(true)
                        } else {
                            FileAction { data_change: true, ..file }
                        },
                    )?;
                }
            }
        }
        let lone = sorted.finish().await?.filter(|ends| !matches!(ends, Ok((_, Some(_)))));
        let budget = run.budget.clone();
        let checked = stream::iter(lone)
            .map(move |ends| Arc::clone(&self).check(ends.map(|(file, _)| file), budget.clone()));
        let (mut checked, mut actions) =
            (checked.buffered(LOOKS_AT_ONCE).boxed(), ActionSink::new(output, &run.budget));
        while let Some(file) = checked.try_next().await? {
            actions.push(file).await?;
        }
        actions.flush().await
    }

    async fn check(
        self: Arc<Self>,
        file: Result<FileAction>,
        budget: Budget,
    ) -> Result<FileAction> {
        let mut file = file?;
        let vector =
            file.deletion_vector.as_ref().map(|vector| vector.path()).transpose()?.flatten();
        for path in
            [Some(file.path.clone()), vector].into_iter().flatten().filter(|_| !file.removed)
        {
            let object = self.earlier.store.resolve(&path)?;
            if object.head().await?.is_none() {
                let version = self.earlier.version();
                bail!(
                    NotFound,
                    "version {version} needs '{object}', which is gone, as after a vacuum; \
                     restore a later version"
                );
            }
        }
        if !file.removed && file.deletion_vector.is_some() && file.stored_rows().is_none() {
            let rows = footer_rows(&self.earlier.store, &file, &budget).await?;
            file.stats = Some(with_wide_bounds(file.stats.as_deref(), rows));
        }
        Ok(file)
    }
}

impl Operator for Restore {
    const NAME: &'static str = "WeirRestoreExec";

    fn schema(&self) -> SchemaRef {
        file_rows::schema()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }
}

impl fmt::Display for Restore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "version={}", self.earlier.version())
    }
}
