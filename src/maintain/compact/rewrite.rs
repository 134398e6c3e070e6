//! Writing the live rows of some files to new ones: the work of one commit.

use std::fmt;
use std::iter::Peekable;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use futures::TryStreamExt;
use tokio::time::Instant;

use super::curve::Curve;
use super::order::{Order, RowSort};
use super::policy::Policy;
use super::rewrite_plan::{PlannedRewrite, RewritePlan};
use super::roles::FileRole;
use crate::engine::exec::{Batches, Emitter, Meter, Operator, Run, produce};
use crate::maintain::context::is_past;
use crate::scan::{FileReader, FileTask, ReadAhead};
use crate::table::{FileAction, StringMap, TableSnapshot, file_rows, tags};
use crate::write::{FileOptions, WriteKind, Writer};

/// Rewrites files from a rewrite plan until it is time to commit. It produces a `remove` for each
/// old file, and an `add` for each new file of their live rows.
///
/// # Algorithm
///
/// A *bin* is a set of old files whose rows go to the same new files. Files are read a few ahead,
/// and a bin's rows keep their order unless they are sorted. Once `commit_at` has passed, the
/// operator stops at the end of a bin, or at the end of any old file if the open new file is not
/// small. So several commits leave no more small files than one would. Past the `deadline`, it
/// stops as soon as it has made any progress.
///
/// # When memory runs out
///
/// The operator holds the pages and deletion vectors of the files being read, a [`Writer`]'s
/// buffers, and a [`RowSort`], which spills.
pub(super) struct RewriteExec {
    pub base: Arc<TableSnapshot>,
    pub policy: Policy,
    pub rewrite_plan: Arc<RewritePlan>,
    pub range: Range<usize>,
    pub commit_at: Instant,
    pub deadline: Option<Instant>,
    pub max_sort_bytes: u64,
    pub meter: Meter,
    /// The `Run` of the operator that shows this one's metrics.
    pub parent: Run,
}

/// Consecutive files of one bin, which one task reads.
struct ReadGroup {
    first: PlannedRewrite,
    removals: Vec<FileAction>,
    bytes: u64,
    closes_bin: bool,
}

/// The bin that is being read.
#[derive(Default)]
struct Bin {
    files: u64,
    bytes: u64,
    rows: u64,
    sort: Option<RowSort>,
    /// When to stop reading.
    deadline: Option<Instant>,
}

/// Reads a rewrite plan's entries, a stretch at a time.
struct BinReader<Entries: Iterator> {
    entries: Peekable<Entries>,
    reads: ReadAhead<ReadGroup>,
    /// A stretch takes no more files once it has this many bytes.
    max_bytes: u64,
}

impl<Entries: Iterator<Item = Result<PlannedRewrite>>> BinReader<Entries> {
    fn next(&mut self) -> Result<Option<(ReadGroup, Batches)>> {
        while self.reads.has_room()
            && let Some(first) = self.entries.next().transpose()?
        {
            let (mut files, mut bytes) = (vec![first.row.file()], first.row.candidate.bytes);
            let goes_on =
                |entry: &Result<PlannedRewrite>| !entry.as_ref().is_ok_and(|entry| entry.opens_bin);
            while !self.reads.is_run(files.len(), bytes)
                && bytes < self.max_bytes
                && let Some(entry) = self.entries.next_if(goes_on).transpose()?
            {
                files.push(entry.row.file());
                bytes = bytes.saturating_add(entry.row.candidate.bytes);
            }
            let removals = files.iter().map(|file| file.removal(false)).collect();
            let closes_bin = !self.entries.peek().is_some_and(goes_on);
            self.reads.start(
                ReadGroup { first, removals, bytes, closes_bin },
                files.into_iter().map(FileTask::from).collect(),
            );
        }
        Ok(self.reads.take())
    }
}

impl RewriteExec {
    fn reader(
        &self,
        start: usize,
        files: FileReader,
    ) -> BinReader<impl Iterator<Item = Result<PlannedRewrite>> + Send + '_> {
        BinReader {
            entries: self.rewrite_plan.entries(start..self.range.end).peekable(),
            reads: ReadAhead::new(files, &self.parent.budget),
            max_bytes: self.policy.target_size.min(self.max_sort_bytes),
        }
    }

    async fn run(self: Arc<Self>, run: Run, actions: Emitter) -> Result<()> {
        let arrival = WriteKind::Rearranged { target_size: self.policy.target_size };
        let mut writer = Writer::try_new(&self.base.definition, arrival, &run, actions.clone())?;
        let mut reader = self.reader(self.range.start, FileReader::of_all_columns(&self.base)?);
        let (mut bin, mut position) = (Bin::default(), self.range.start);
        while let Some((ReadGroup { first, removals, bytes, closes_bin }, mut rows)) =
            reader.next()?
        {
            if bin.files == 0 {
                bin = self.open(&first, position, &mut writer).await?;
            }
            while let Some(rows) = rows.try_next().await? {
                bin.rows += rows.num_rows() as u64;
                match &mut bin.sort {
                    Some(sort) => sort.push(&rows)?,
                    None => writer.write(rows).await?,
                }
            }
            actions.emit(file_rows::encode(&removals)?).await?;
            position += removals.len();
            (bin.files, bin.bytes) =
                (bin.files + removals.len() as u64, bin.bytes.saturating_add(bytes));

            let is_late = bin.files > 1 && is_past(bin.deadline);
            let is_due = || is_past(Some(self.commit_at)) || is_past(self.deadline);
            let stops = if bin.sort.is_some() {
                self.meter.advance(0, bytes / 2);
                let is_cut = !closes_bin && bin.bytes >= self.max_sort_bytes;
                if closes_bin || is_cut || is_late {
                    self.write_sorted(std::mem::take(&mut bin), is_cut, &mut writer).await?;
                }
                is_cut || is_late || closes_bin && is_due()
            } else {
                self.meter.advance(removals.len() as u64, bytes);
                is_late || is_due() && (closes_bin || writer.wind_down().await?)
            };
            if stops {
                break;
            } else if closes_bin {
                bin = Bin::default();
            }
        }
        drop(reader);
        writer.finish().await
    }

    async fn open(
        &self,
        first: &PlannedRewrite,
        position: usize,
        writer: &mut Writer,
    ) -> Result<Bin> {
        let is_alone = first.role == FileRole::Alone;
        writer
            .begin(if is_alone { self.packing_alone(first) } else { FileOptions::default() })
            .await?;
        writer.partitioner = self.base.definition.partitioner(&self.parent);
        writer.partitioner.note_rewritten(&file_rows::encode(&[first.row.file()])?)?;
        let Some(order) = self.policy.order.as_ref().filter(|_| first.role == FileRole::Joined)
        else {
            return Ok(Bin { deadline: self.deadline, ..Bin::default() });
        };
        // Sampling gets a quarter of the time left, and reading half of what then remains, since
        // writing takes about as long as reading.
        let part_way = |parts| {
            self.deadline
                .map(|end| Instant::now() + end.saturating_duration_since(Instant::now()) / parts)
        };
        let curve = self.curve(order, position, part_way(4)).await?;
        let (schema, budget) = (&self.base.definition.schema().logical, &self.parent.budget);
        let sort = RowSort::try_new(order, curve, schema, budget)?;
        Ok(Bin { sort: Some(sort), deadline: part_way(2), ..Bin::default() })
    }

    /// A file rewritten alone becomes one file, or several of equal size if it is far too large.
    fn packing_alone(&self, entry: &PlannedRewrite) -> FileOptions {
        let (candidate, target) = (entry.row.candidate, self.policy.target_size);
        let FileAction { tags, clustering_provider, .. } = entry.row.file();
        let mut tags = tags.unwrap_or_default();
        tags.retain(|tag, _| tags::is_about_order(tag));
        let size = match candidate.live_bytes.saturating_add(target / 2) / target {
            ..=1 => target.saturating_mul(2),
            pieces => candidate.live_bytes / pieces,
        };
        FileOptions { size: Some(size), is_final: !candidate.is_short, tags, clustering_provider }
    }

    /// Samples the keys of the bin that starts at `position`, if the order needs that.
    async fn curve(
        &self,
        order: &Order,
        position: usize,
        deadline: Option<Instant>,
    ) -> Result<Option<Curve>> {
        let Some((columns, mut sample)) = order.sample()? else { return Ok(None) };
        let (mut reader, mut bytes) =
            (self.reader(position, FileReader::try_new(&self.base, columns.clone())?), 0u64);
        while let Some((stretch, mut rows)) = reader.next()? {
            while let Some(rows) = rows.try_next().await? {
                sample
                    .push(&order.values(|column| {
                        rows.column(columns.partition_point(|&c| c < column))
                    })?)?;
            }
            bytes = bytes.saturating_add(stretch.bytes);
            if stretch.closes_bin || bytes >= self.max_sort_bytes || is_past(deadline) {
                break;
            }
        }
        Ok(Some(sample.finish()))
    }

    /// Sorts and writes a bin. If the bin `is_cut` at `max_sort_bytes`, its last file counts as
    /// full, so that it is not compacted with the rest of the bin later.
    async fn write_sorted(&self, bin: Bin, is_cut: bool, writer: &mut Writer) -> Result<()> {
        let (Some(sort), Some(order)) = (bin.sort, &self.policy.order) else { return Ok(()) };
        let tags = [(tags::ORDER, order.tag.clone()), (tags::SORT, fastrand::u64(1..).to_string())];
        let is_clustered = !self.base.definition.clustering().is_empty();
        let packing = FileOptions {
            size: None,
            is_final: is_cut,
            tags: StringMap::from(tags.map(|(tag, value)| (tag.to_owned(), Some(value)))),
            clustering_provider: is_clustered.then(|| tags::PROVIDER.to_owned()),
        };
        writer.begin(packing).await?;
        let bytes_a_row = bin.bytes as f64 / 2.0 / bin.rows as f64;
        for rows in sort.finish().await? {
            let rows = rows?;
            self.meter.advance(0, (bytes_a_row * rows.num_rows() as f64) as u64);
            writer.write(rows).await?;
        }
        self.meter.advance(bin.files, 0);
        Ok(())
    }
}

impl Operator for RewriteExec {
    const NAME: &'static str = "WeirRewriteExec";

    fn schema(&self) -> SchemaRef {
        file_rows::schema()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let run = run.counted_as(&self.parent);
        Ok(vec![produce(move |actions| run.serial(self.run(run.clone(), actions)))])
    }
}

impl fmt::Display for RewriteExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.policy.fmt(f)
    }
}
