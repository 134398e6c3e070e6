//! Turning a statement's file rows into new manifests, and a list of the old files that it touches.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::internal_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use percent_encoding::percent_decode_str;

use super::delete_files::DeleteFiles;
use super::output::{ManifestSink, Manifests, Output};
use super::touched::{Fate, TouchedFiles};
use crate::engine::memory::{Share, Sorter};
use crate::error::error;
use crate::iceberg::file_row::{FileBatcher, Metrics, files_in, parse_partition};
use crate::iceberg::manifest::{DataFile, Entry, Status};
use crate::pause::pause;
use crate::table::{ActionPurpose, FileAction, FileRows, Outcome, file_rows};

/// Sums over some files, for a snapshot's summary. Each array is by `FileKind`.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Totals {
    pub files: [i64; 3],
    pub records: [i64; 3],
    pub bytes: i64,
}

impl Totals {
    pub(super) fn add(&mut self, file: &DataFile) {
        self.files[file.kind as usize] += 1;
        let records = &mut self.records[file.kind as usize];
        *records = records.saturating_add(file.record_count);
        self.bytes = self.bytes.saturating_add(file.content_size.unwrap_or(file.size));
    }
}

/// What a statement does to a table's files. It is good for every attempt at the commit.
pub(super) struct Changes {
    /// Those of the new files, whose entries inherit the commit's sequence number.
    pub manifests: Manifests,
    pub added: Totals,
    pub touched: TouchedFiles,
    pub outcome: Outcome,
}

impl Changes {
    pub(super) fn is_empty(&self) -> bool {
        self.outcome.files.added + self.outcome.files.remove_actions == 0
    }
}

/// New data files go straight into manifests. The rows of old files are sorted, so that a `remove`
/// meets the `add` of the same file with a new vector.
pub(super) struct ChangesBuilder<'a> {
    new_files: NewEntries<'a>,
    old_files: Sorter,
    batcher: FileBatcher,
    outcome: Outcome,
    /// The data sequence number of the new data files, unless it is to be the commit's.
    pub data_sequence: Option<i64>,
}

struct NewEntries<'a> {
    output: Output<'a>,
    sink: ManifestSink<'a>,
    totals: Totals,
}

impl NewEntries<'_> {
    async fn add(&mut self, file: DataFile, data_sequence: Option<i64>) -> Result<()> {
        self.totals.add(&file);
        let (status, snapshot_id) = (Status::Added, self.output.snapshot_id);
        self.sink
            .push(&Entry { status, snapshot_id, data_sequence, file_sequence: None, file })
            .await
    }
}

impl<'a> ChangesBuilder<'a> {
    pub(super) fn try_new(output: Output<'a>) -> Result<Self> {
        let (budget, order) = (output.budget, vec![file_rows::PATH, file_rows::REMOVED]);
        Ok(Self {
            new_files: NewEntries {
                output,
                sink: ManifestSink::try_new(output)?,
                totals: Totals::default(),
            },
            old_files: Sorter::try_new(
                budget,
                budget.share(Share::FileSort),
                &file_rows::schema(),
                order,
            )?,
            batcher: FileBatcher::new(budget),
            outcome: Outcome::default(),
            data_sequence: None,
        })
    }

    /// Adds file rows, sums any counts among them, and returns how many were files.
    pub(super) async fn push(&mut self, rows: RecordBatch) -> Result<usize> {
        let mut count = 0;
        for file in FileRows(&rows).actions() {
            if file.purpose == ActionPurpose::Counts {
                self.outcome.rows.add(&file)?;
                continue;
            }
            count += 1;
            let metrics = Metrics::parse(file.stats.as_deref());
            self.outcome.files.count(&file, || metrics.rows);
            match file.removed || file.deletion_vector.is_some() {
                true => {
                    self.batcher.push(file)?.map_or(Ok(()), |rows| self.old_files.push(rows))?
                }
                false => {
                    self.new_files
                        .add(self.new_data_file(file, metrics)?, self.data_sequence)
                        .await?
                }
            }
        }
        Ok(count)
    }

    fn new_data_file(&self, file: FileAction, metrics: Metrics) -> Result<DataFile> {
        let (rows, metrics) = (metrics.rows.zip(metrics.new_file))
            .ok_or_else(|| internal_datafusion_err!("'{}' is no new file", file.path))?;
        Ok(DataFile {
            path: self
                .new_files
                .output
                .table
                .recorded_path(&percent_decode_str(&file.path).decode_utf8_lossy()),
            format: "PARQUET".to_owned(),
            partition: parse_partition(&file)?,
            record_count: rows as i64,
            size: file.bytes() as i64,
            metrics,
            tags: file.tags.and_then(|tags| serde_json::to_string(&tags).ok()),
            ..DataFile::default()
        })
    }

    pub(super) async fn finish(mut self) -> Result<Changes> {
        self.batcher.flush()?.map_or(Ok(()), |rows| self.old_files.push(rows))?;
        let Self { old_files, mut new_files, outcome, .. } = self;
        let (output, sorted) = (new_files.output, old_files.finish().await?);
        let (mut deletes, mut touched) =
            (DeleteFiles::new(output), TouchedFiles::new(output.budget));
        let mut last = None::<(String, bool)>;
        for file in files_in(sorted) {
            let file = file?;
            match last.replace((file.path.clone(), file.removed)) {
                // The `remove` that follows a file's new vector.
                Some((path, false)) if path == file.path && file.removed => {}
                Some((path, _)) if path == file.path => return Err(repeated_file()),
                _ if file.removed => touched.push(&file.path, Fate::Removed)?,
                _ => {
                    touched.push(&file.path, Fate::NewDeletes)?;
                    for delete_file in deletes.push(&file).await? {
                        new_files.add(delete_file, None).await?;
                    }
                }
            }
            pause().await;
        }
        for delete_file in deletes.finish().await? {
            new_files.add(delete_file, None).await?;
        }
        Ok(Changes {
            manifests: new_files.sink.finish().await?,
            added: new_files.totals,
            touched,
            outcome,
        })
    }
}

/// Deletes name a data file by its path, and so cannot tell two entries of it apart.
pub(super) fn repeated_file() -> DataFusionError {
    error!(
        Unsupported,
        "it has one data file more than once, and the statement would change it; write its rows \
         again with INSERT OVERWRITE from a copy"
    )
}
