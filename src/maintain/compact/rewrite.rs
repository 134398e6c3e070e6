//! Writing the live rows of some files to new ones: the work of one commit.

use std::ops::RangeBounds;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use futures::stream::{BoxStream, Peekable};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::curve::Curve;
use super::order::{Order, RowSort};
use super::rewrite_plan::PlannedRewrite;
use crate::engine::exec::{Batches, Emitter, Meter, Operator, Run, detail, produce};
use crate::engine::memory::Budget;
use crate::maintain::context::is_past;
use crate::scan::{FileReader, FileTask, ReadAhead};
use crate::table::{FileAction, StringMap, TableSnapshot, file_rows, tags};
use crate::write::{FileOptions, WriteKind, Writer};

/// Rewrites the files of its input, which has [`PlannedRewrite`]s, until it is time to commit. It
/// produces a `remove` for each old file, and an `add` for each new file of their live rows.
///
/// # Algorithm
///
/// A *bin* is a set of old files whose rows go to the same new files. Files are read a few ahead,
/// and a bin's rows keep their order unless they are sorted. Once `commit_after` has passed, the
/// operator stops at the end of a bin, or at the end of any old file if the open new file is not
/// small. So several commits leave no more small files than one would. With no `time_left`, it
/// stops as soon as it has made any progress.
///
/// # When memory runs out
///
/// The operator holds the pages and deletion vectors of the files being read, a [`Writer`]'s
/// buffers, and a [`RowSort`], which spills.
pub(crate) struct RewriteExec {
    pub base: Arc<TableSnapshot>,
    pub target_size: u64,
    pub order: Option<Arc<Order>>,
    pub commit_after: Duration,
    pub time_left: Option<Duration>,
    pub max_sort_bytes: u64,
    /// Whether a bin of `max_sort_bytes` in the input may be only a part of one.
    pub has_split_bins: bool,
}

/// An extension by which a maintenance call shows its rewrites' progress and metrics as its own.
pub(crate) struct RewriteObserver {
    pub meter: Meter,
    pub parent: Run,
}

/// One execution of a [`RewriteExec`].
struct Rewriter {
    base: Arc<TableSnapshot>,
    target_size: u64,
    order: Option<Arc<Order>>,
    commit_at: Option<Instant>,
    deadline: Option<Instant>,
    max_sort_bytes: u64,
    has_split_bins: bool,
    meter: Meter,
    budget: Budget,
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

/// One execution of the input.
type PlannedRewrites = Peekable<BoxStream<'static, Result<PlannedRewrite>>>;

fn entries(run: &Run) -> Result<PlannedRewrites> {
    let entries = |rows| stream::iter(PlannedRewrite::all_of(rows).map(Ok));
    Ok(run.input(0)?.map_ok(entries).try_flatten().boxed().peekable())
}

/// Takes the next entry if it is in one of these bins, or is an error.
async fn next_in(
    entries: &mut PlannedRewrites,
    bins: impl RangeBounds<u64>,
) -> Result<Option<PlannedRewrite>> {
    let is_wanted = |entry: &Result<PlannedRewrite>| {
        !entry.as_ref().is_ok_and(|entry| !bins.contains(&entry.bin))
    };
    Pin::new(entries).next_if(is_wanted).await.transpose()
}

/// Reads the files of some entries, a [`ReadGroup`] at a time.
struct BinReader<'a> {
    entries: &'a mut PlannedRewrites,
    last_bin: u64,
    reads: ReadAhead<ReadGroup>,
    /// A group takes no more files once it has this many bytes.
    max_bytes: u64,
}

impl BinReader<'_> {
    async fn next(&mut self) -> Result<Option<(ReadGroup, Batches)>> {
        while self.reads.has_room()
            && let Some(first) = next_in(self.entries, ..=self.last_bin).await?
        {
            let (mut files, mut bytes) = (vec![first.file.clone()], first.candidate.bytes);
            while !self.reads.is_run(files.len(), bytes)
                && bytes < self.max_bytes
                && let Some(entry) = next_in(self.entries, ..=first.bin).await?
            {
                files.push(entry.file);
                bytes = bytes.saturating_add(entry.candidate.bytes);
            }
            let removals = files.iter().map(|file| file.removal(false)).collect();
            let next = Pin::new(&mut *self.entries).peek().await;
            let closes_bin =
                next.is_none_or(|next| next.as_ref().is_ok_and(|next| next.bin != first.bin));
            let files = files.into_iter().map(FileTask::from).collect();
            self.reads.start(ReadGroup { first, removals, bytes, closes_bin }, files);
        }
        Ok(self.reads.take())
    }
}

impl Rewriter {
    fn reader<'a>(
        &self,
        entries: &'a mut PlannedRewrites,
        last_bin: u64,
        files: FileReader,
    ) -> BinReader<'a> {
        let reads = ReadAhead::new(files, &self.budget);
        BinReader { entries, last_bin, reads, max_bytes: self.target_size.min(self.max_sort_bytes) }
    }

    async fn run(self, run: Run, actions: Emitter) -> Result<()> {
        let kind = WriteKind::Rearranged { target_size: self.target_size };
        let mut writer = Writer::try_new(&self.base.definition, kind, &run, actions.clone())?;
        // Sampling for a curve reads each bin before the rewrite does.
        let (mut to_rewrite, mut to_sample) = (entries(&run)?, entries(&run)?);
        let mut reader =
            self.reader(&mut to_rewrite, u64::MAX, FileReader::of_all_columns(&self.base)?);
        let mut bin = Bin::default();
        while let Some((ReadGroup { first, removals, bytes, closes_bin }, mut rows)) =
            reader.next().await?
        {
            if bin.files == 0 {
                bin = self.open(&run, &first, &mut to_sample, &mut writer).await?;
            }
            while let Some(rows) = rows.try_next().await? {
                bin.rows += rows.num_rows() as u64;
                match &mut bin.sort {
                    Some(sort) => sort.push(&rows).await?,
                    None => writer.write(rows).await?,
                }
            }
            actions.emit(file_rows::encode(&removals)?).await?;

            (bin.files, bin.bytes) =
                (bin.files + removals.len() as u64, bin.bytes.saturating_add(bytes));

            let is_late = bin.files > 1 && is_past(bin.deadline);
            let is_due = || is_past(self.commit_at) || is_past(self.deadline);
            let stops = if bin.sort.is_some() {
                self.meter.advance(0, bytes / 2);
                let is_full = bin.bytes >= self.max_sort_bytes;
                if closes_bin || is_full || is_late {
                    let is_cut = is_full && (!closes_bin || self.has_split_bins);
                    self.write_sorted(std::mem::take(&mut bin), is_cut, &mut writer).await?;
                }
                is_late || if closes_bin { is_due() } else { is_full }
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
        run: &Run,
        first: &PlannedRewrite,
        to_sample: &mut PlannedRewrites,
        writer: &mut Writer,
    ) -> Result<Bin> {
        let options = first.is_alone.then(|| self.options_alone(first));
        writer.begin(options.unwrap_or_default()).await?;
        writer.partitioner = self.base.definition.partitioner(run)?;
        writer
            .partitioner
            .note_rewritten(&file_rows::encode(std::slice::from_ref(&first.file))?)?;
        let Some(order) = self.order.as_ref().filter(|_| !first.is_alone) else {
            return Ok(Bin { deadline: self.deadline, ..Bin::default() });
        };
        // Sampling gets a quarter of the time left, and reading half of what then remains, since
        // writing takes about as long as reading.
        let part_way = |parts| {
            self.deadline
                .map(|end| Instant::now() + end.saturating_duration_since(Instant::now()) / parts)
        };
        let curve = self.curve(order, first.bin, to_sample, part_way(4)).await?;
        let (schema, budget) = (&self.base.definition.schema().logical, &run.budget);
        let sort = RowSort::try_new(order, curve, schema, budget)?;
        Ok(Bin { sort: Some(sort), deadline: part_way(2), ..Bin::default() })
    }

    /// A file rewritten alone becomes one file, or several of equal size if it is far too large.
    fn options_alone(&self, entry: &PlannedRewrite) -> FileOptions {
        let (candidate, target) = (entry.candidate, self.target_size);
        let FileAction { tags, clustering_provider, .. } = entry.file.clone();
        let mut tags = tags.unwrap_or_default();
        tags.retain(|tag, _| tags::is_about_order(tag));
        let size = match candidate.live_bytes.saturating_add(target / 2) / target {
            ..=1 => target.saturating_mul(2),
            pieces => candidate.live_bytes / pieces,
        };
        FileOptions { size: Some(size), is_final: !candidate.is_short, tags, clustering_provider }
    }

    /// Samples the keys of a bin, if the order needs that.
    async fn curve(
        &self,
        order: &Order,
        bin: u64,
        entries: &mut PlannedRewrites,
        deadline: Option<Instant>,
    ) -> Result<Option<Curve>> {
        let Some((columns, mut sample)) = order.sample()? else { return Ok(None) };
        while next_in(entries, ..bin).await?.is_some() {}
        let mut reader =
            self.reader(entries, bin, FileReader::try_new(&self.base, columns.clone())?);
        let mut bytes = 0u64;
        while let Some((group, mut rows)) = reader.next().await? {
            while let Some(rows) = rows.try_next().await? {
                let column = |column| rows.column(columns.partition_point(|&c| c < column));
                sample.push(&order.values(column)?)?;
            }
            bytes = bytes.saturating_add(group.bytes);
            if group.closes_bin || bytes >= self.max_sort_bytes || is_past(deadline) {
                break;
            }
        }
        Ok(Some(sample.finish()))
    }

    /// Sorts and writes a bin. If the bin `is_cut` at `max_sort_bytes`, its last file counts as
    /// full, so that it is not compacted with the rest of the bin later.
    async fn write_sorted(&self, bin: Bin, is_cut: bool, writer: &mut Writer) -> Result<()> {
        let (Some(sort), Some(order)) = (bin.sort, &self.order) else { return Ok(()) };
        let tags = [(tags::ORDER, order.tag.clone()), (tags::SORT, fastrand::u64(1..).to_string())];
        let is_clustered = !self.base.definition.clustering().is_empty();
        let options = FileOptions {
            size: None,
            is_final: is_cut,
            tags: StringMap::from(tags.map(|(tag, value)| (tag.to_owned(), Some(value)))),
            clustering_provider: is_clustered.then(|| tags::PROVIDER.to_owned()),
        };
        writer.begin(options).await?;
        let bytes_a_row = bin.bytes as f64 / 2.0 / bin.rows as f64;
        let mut sorted = sort.finish().await?;
        while let Some(rows) = sorted.try_next().await? {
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
        let (meter, run) = match run.extension::<RewriteObserver>() {
            Some(observer) => (observer.meter.clone(), run.counted_as(&observer.parent)),
            None => (run.meter("rewrite", self.base.store.name()), run),
        };
        Ok(vec![produce(move |actions| {
            let rewriter = Rewriter {
                base: Arc::clone(&self.base),
                target_size: self.target_size,
                order: self.order.clone(),
                commit_at: Instant::now().checked_add(self.commit_after),
                deadline: self.time_left.map(|left| Instant::now() + left),
                max_sort_bytes: self.max_sort_bytes,
                has_split_bins: self.has_split_bins,
                meter,
                budget: run.budget.clone(),
            };
            run.serial(rewriter.run(run.clone(), actions))
        })])
    }

    fn details(&self) -> String {
        format!("target_size={}{}", self.target_size, detail("order", self.order.as_ref()))
    }
}
