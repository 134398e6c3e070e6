//! The counts of each maintenance step, and the result rows that report them.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::scalar::ScalarValue;

use super::step::Step;
use crate::table::FileCounts;

#[derive(Debug, Clone, Default)]
pub(crate) struct StepCounts {
    /// The files that the step rewrote or deleted.
    pub files: u64,
    pub bytes: u64,
    pub files_written: u64,
    pub bytes_written: u64,
    /// The deleted rows that the step dropped from files.
    pub cleared: u64,
    /// The removed files, or old log versions, that the step could not yet delete.
    pub spared: u64,
    /// The removed files that are outside the table's folder.
    pub outside: u64,
    /// What the step left undone, and why.
    pub note: Option<String>,
}

impl StepCounts {
    pub(super) fn add(&mut self, counts: &FileCounts) {
        self.files += counts.removed();
        self.bytes += counts.bytes_removed();
        self.files_written += counts.added;
        self.bytes_written += counts.bytes_added;
        self.cleared += counts.backlog_removed;
    }
}

/// One step's counts, and the table's deleted rows (`backlog`) after the step.
pub(super) struct ReportLine {
    pub step: Step,
    pub done: StepCounts,
    pub time: Duration,
    pub backlog: u64,
    /// The part of `backlog` in partitions that the filter leaves out.
    pub backlog_elsewhere: u64,
    pub is_dry: bool,
}

/// The columns of a function's result, which has a row for each step.
#[derive(Clone, Copy)]
pub(crate) struct ReportLayout(&'static [ReportColumn]);

type ReportColumn = (&'static str, DataType, fn(&ReportLine) -> ScalarValue);

const fn count(name: &'static str, value: fn(&ReportLine) -> ScalarValue) -> ReportColumn {
    (name, DataType::UInt64, value)
}

const BEFORE: ReportColumn =
    count("deleted_rows_before", |line| (line.backlog + line.done.cleared).into());
const AFTER: ReportColumn = count("deleted_rows_after", |line| line.backlog.into());
const REWRITTEN: ReportColumn = count("files_rewritten", |line| line.done.files.into());

impl ReportLayout {
    pub(crate) const COMPACT: Self = Self(&[
        count("files_in", |line| line.done.files.into()),
        count("files_out", |line| line.done.files_written.into()),
        count("bytes_in", |line| line.done.bytes.into()),
        count("bytes_out", |line| line.done.bytes_written.into()),
        BEFORE,
        AFTER,
    ]);
    /// This layout counts deleted rows only in the partitions that the filter selects.
    pub(crate) const REWRITE: Self = Self(&[
        REWRITTEN,
        count("deleted_rows_before", |line| (line.backlog_chosen() + line.done.cleared).into()),
        count("deleted_rows_after", |line| line.backlog_chosen().into()),
    ]);
    pub(crate) const REWRITE_TO_CAP: Self = Self(&[
        REWRITTEN,
        BEFORE,
        AFTER,
        ("note", DataType::Utf8, |line| line.done.note.as_deref().into()),
    ]);
    pub(crate) const DELETE: Self = Self(&[
        count("files_removed", |line| line.done.files.into()),
        count("bytes_removed", |line| line.done.bytes.into()),
    ]);
    pub(crate) const STEPS: Self = Self(&[
        ("step", DataType::Utf8, |line| line.step.name().into()),
        ("seconds", DataType::Float64, |line| (line.time.as_millis() as f64 / 1e3).into()),
        count("files", |line| line.done.files.into()),
        count("bytes", |line| line.done.bytes.into()),
        count("files_written", |line| line.known(line.done.files_written)),
        count("bytes_written", |line| line.known(line.done.bytes_written)),
        BEFORE,
        AFTER,
        ("note", DataType::Utf8, |line| {
            let is_idle = line.done.files + line.done.files_written == 0;
            line.done.note.as_deref().or(is_idle.then_some("nothing to do")).into()
        }),
    ]);

    pub(crate) fn schema(self) -> SchemaRef {
        let is_optional = |name| ["note", "files_written", "bytes_written"].contains(&name);
        let field =
            |(name, kind, _): &ReportColumn| Field::new(*name, kind.clone(), is_optional(*name));
        Arc::new(Schema::new(Vec::from_iter(self.0.iter().map(field))))
    }

    pub(super) fn has_backlog(self) -> bool {
        self.0.iter().any(|(name, ..)| *name == AFTER.0)
    }

    pub(super) fn has_note(self) -> bool {
        self.0.iter().any(|(name, ..)| *name == "note")
    }

    pub(super) fn to_batch(self, lines: &[ReportLine]) -> Result<RecordBatch> {
        let column =
            |(.., value): &ReportColumn| ScalarValue::iter_to_array(lines.iter().map(value));
        Ok(RecordBatch::try_new(self.schema(), self.0.iter().map(column).collect::<Result<_>>()?)?)
    }
}

impl ReportLine {
    fn backlog_chosen(&self) -> u64 {
        self.backlog.saturating_sub(self.backlog_elsewhere)
    }

    /// The count, or null in a dry run, which cannot tell what it would write.
    fn known(&self, count: u64) -> ScalarValue {
        ScalarValue::UInt64((!self.is_dry).then_some(count))
    }
}
