//! Matching position delete files and deletion vectors with their data files.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanBufferBuilder, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::error::Result;
use futures::TryStreamExt;
use itertools::Itertools;
use roaring::RoaringTreemap;

use super::context::{Context, with_vector};
use super::listed::ScanOf;
use crate::engine::memory::{Share, Sorter, Spool};
use crate::error::bail;
use crate::iceberg::definition::Definition;
use crate::iceberg::file_row::{FileBatcher, FileList, files_in, sequence_of};
use crate::iceberg::manifest::{FILE_PATH_ID, POSITION_ID};
use crate::iceberg::spec::{Field, Primitive, Type};
use crate::pause::pause;
use crate::table::{Descriptor, FileAction, FileCodec, FileRows, file_rows};

/// The tag of a position delete file that holds the path of its only data file.
const TARGET: &str = "target";
const PATH_FILTER_BITS: usize = 1 << 22;

/// How often a table with position deletes may have one data file. Each repeat holds a vector.
const MAX_REPEATS: usize = 4;

/// Joins deletes that name their data file with the data files, by sorting both by that path.
///
/// Each vector, and each run of positions in one data file, becomes a *mark*: a removed file row that
/// has the data file's path, the delete's sequence number, and the rows as its vector.
pub(super) struct PositionDeletes {
    marks: FileList,
    files: FileList,
    is_empty: bool,
}

/// A Bloom filter of the data files' paths, which saves reading the deletes of pruned files.
struct PathFilter(BooleanBufferBuilder, RandomState);

impl PathFilter {
    fn new() -> Self {
        let mut bits = BooleanBufferBuilder::new(PATH_FILTER_BITS);
        bits.append_n(PATH_FILTER_BITS, false);
        Self(bits, RandomState::new())
    }

    fn bit(&self, path: &str) -> usize {
        self.1.hash_one(path) as usize % PATH_FILTER_BITS
    }

    fn insert(&mut self, path: &str) {
        self.0.set_bit(self.bit(path), true);
    }

    fn may_have(&self, path: &str) -> bool {
        self.0.get_bit(self.bit(path))
    }
}

fn mark(path: String, sequence: i64, rows: Descriptor) -> FileAction {
    FileAction {
        path,
        default_row_commit_version: Some(sequence),
        deletion_vector: Some(rows),
        removed: true,
        ..FileAction::default()
    }
}

impl PositionDeletes {
    pub(super) fn new(context: &Context) -> Self {
        Self { marks: context.new_list(), files: context.new_list(), is_empty: true }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.is_empty
    }

    pub(super) fn add_vector(
        &mut self,
        target: String,
        vector: Descriptor,
        puffin: &FileAction,
    ) -> Result<()> {
        self.is_empty = false;
        self.marks.push(mark(target, sequence_of(puffin), vector))
    }

    pub(super) fn add_file(&mut self, file: FileAction, target: Option<String>) -> Result<()> {
        self.is_empty = false;
        self.files.push(FileAction { tags: Some([(TARGET.to_owned(), target)].into()), ..file })
    }

    /// The data files, with their vectors.
    pub(super) async fn apply(self, data_files: Spool, context: &Context<'_>) -> Result<Spool> {
        if self.is_empty || data_files.rows() == 0 {
            return Ok(data_files);
        }
        let budget = &context.run.budget;
        let (schema, order) = (file_rows::schema(), vec![file_rows::PATH, file_rows::REMOVED]);
        let mut sorter = Sorter::try_new(budget, budget.share(Share::FileSort), &schema, order)?;
        let (mut paths, _memory) =
            (PathFilter::new(), budget.hold("Weir path filter", PATH_FILTER_BITS / 8));
        for batch in data_files.into_batches() {
            let batch = batch?;
            (0..batch.num_rows()).for_each(|row| paths.insert(FileRows(&batch).path(row)));
            sorter.push(batch)?;
            pause().await;
        }
        self.marks.finish()?.into_batches().try_for_each(|batch| sorter.push(batch?))?;

        let mut wanted = context.new_list();
        for file in files_in(self.files.finish()?.into_batches()) {
            let file = file?;
            let target = file.tags.as_ref().and_then(|tags| tags.get(TARGET)?.as_deref());
            if target.is_none_or(|path| paths.may_have(path)) {
                wanted.push(file)?;
            }
        }
        let column = |id, name, kind| Field::new(id, name, Type::Primitive(kind));
        let columns = vec![
            column(FILE_PATH_ID, "file_path", Primitive::String),
            column(POSITION_ID, "pos", Primitive::Long),
            Definition::sequence_column(),
        ];
        let mut rows = context.run.stream(context.scan(
            &Arc::new(wanted.finish()?),
            columns,
            ScanOf::Deletes,
        )?)?;
        let mut batcher = FileBatcher::new(budget);
        while let Some(batch) = rows.try_next().await? {
            for mark in marks_of(&batch, &paths, context)? {
                batcher.push(mark)?.into_iter().try_for_each(|batch| sorter.push(batch))?;
            }
        }
        batcher.flush()?.into_iter().try_for_each(|batch| sorter.push(batch))?;
        merge(files_in(sorter.finish().await?), context).await
    }
}

/// The marks for some rows of position delete files.
fn marks_of(rows: &RecordBatch, wanted: &PathFilter, context: &Context) -> Result<Vec<FileAction>> {
    if rows.columns().iter().any(|column| column.null_count() > 0) {
        bail!(
            Damaged,
            "a position delete file lacks a path or a position; restore it from a backup"
        );
    }
    let paths = rows.column(0).as_string_view();
    let [positions, sequences] = [1, 2].map(|at| rows.column(at).as_primitive::<Int64Type>());
    let mut marks = vec![];
    let runs = (0..rows.num_rows()).chunk_by(|&row| (paths.value(row), sequences.value(row)));
    for ((path, sequence), run) in &runs {
        // A path that cannot be resolved is not that of a live data file.
        if let Some(path) = context.paths.logged(path).ok().filter(|own| wanted.may_have(own)) {
            let deleted = run.filter_map(|row| u64::try_from(positions.value(row)).ok()).collect();
            marks.push(mark(path, sequence, Descriptor::inline(&deleted)?));
        }
    }
    Ok(marks)
}

/// Applies marks to the data files that they follow. A file may be in a table more than once.
async fn merge(
    sorted: impl Iterator<Item = Result<FileAction>>,
    context: &Context<'_>,
) -> Result<Spool> {
    let mut output = context.new_list();
    let mut finish = |(file, mut deleted): (FileAction, RoaringTreemap)| {
        // A deletion vector includes what the position delete files of its data file have.
        if file.deletion_vector.is_some() {
            return output.push(file);
        }
        deleted.remove_range(context.definition.stored_rows(&file).unwrap_or(u64::MAX)..);
        output.push(with_vector(file, deleted)?)
    };
    let mut same_path: Vec<(FileAction, RoaringTreemap)> = vec![];
    for row in sorted {
        let row = row?;
        if same_path.first().is_some_and(|(file, _)| file.path != row.path) {
            same_path.drain(..).try_for_each(&mut finish)?;
        }
        let Some(vector) = &row.deletion_vector else {
            if same_path.len() == MAX_REPEATS {
                bail!(
                    TooLarge,
                    "it has the data file '{}' more than {MAX_REPEATS} times",
                    row.path
                );
            }
            same_path.push((row, RoaringTreemap::new()));
            continue;
        };
        for (file, deleted) in
            same_path.iter_mut().filter(|(file, _)| sequence_of(file) <= sequence_of(&row))
        {
            if vector.is_inline() {
                *deleted |= vector.decode_inline()?;
                context.admit(file, deleted)?;
            } else if file.deletion_vector.replace(vector.clone()).is_some() {
                bail!(Damaged, "'{}' has two deletion vectors, and may have only one", file.path);
            }
        }
        pause().await;
    }
    same_path.into_iter().try_for_each(finish)?;
    output.finish()
}
