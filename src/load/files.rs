//! The list of the files that a load reads, and the formats and partition values in their paths.

use std::sync::Arc;
use std::{fmt, io};

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::error::{DataFusionError, Result};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use percent_encoding::percent_decode_str;

use super::options::Format;
use super::value::{TextRows, Value, ValueKind};
use crate::engine::exec::{Batches, Operator, Run, produce};
use crate::engine::memory::{Budget, Share, Sorter, Spool};
use crate::error::{bail, error};
use crate::pause::pause;
use crate::storage::{
    Entry, FileSet, NULL_FOLDER, Object, Pipe, Store, encode_path, table_of_metadata_file,
};
use crate::types::is_same_name;

const COMPRESSED: [&str; 6] = ["gz", "gzip", "bz2", "xz", "zst", "zstd"];
const LISTED_AT_ONCE: usize = 512;

/// Files in the order of their paths. The list spills.
pub(crate) struct Files {
    pub folder: Store,
    list: Spool,
    pipe: Option<Arc<Pipe>>,
    /// The total size of the files, and the size of the largest.
    pub(super) bytes: u64,
    pub(super) largest: usize,
}

pub(super) struct File {
    pub object: Object,
    pub pipe: Option<Arc<Pipe>>,
    pub size: u64,
    /// The file's full path or URL.
    pub name: String,
    /// The names and values from Hive partition folders in the path, such as `day=2025-01-31`.
    partition: Vec<(String, String)>,
}

fn list_schema() -> SchemaRef {
    let path = Field::new("path", DataType::Utf8, false);
    Arc::new(Schema::new(vec![path, Field::new("size", DataType::UInt64, false)]))
}

/// Produces the path and the size of each of some files, in order.
pub(crate) struct FileListExec(pub Arc<Files>);

impl FileListExec {
    pub(crate) const SIZE: usize = 1;
}

impl Operator for FileListExec {
    const NAME: &'static str = "WeirFileListExec";

    fn schema(&self) -> SchemaRef {
        list_schema()
    }

    fn start(self: Arc<Self>, _: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| async move { output.emit_all(self.0.list.batches()).await })])
    }

    fn details(&self) -> String {
        format!("files={}", self.0.count())
    }
}

impl Files {
    pub(super) fn none_in(folder: &Store, budget: &Budget) -> Self {
        let list = Spool::new(budget, "Weir list of files", budget.share(Share::List));
        Self { folder: folder.same(), list, pipe: None, bytes: 0, largest: 0 }
    }

    /// The files under the same folder that some rows of a [`FileListExec`] name.
    pub(super) async fn chosen(&self, mut rows: Batches, budget: &Budget) -> Result<Self> {
        let mut chosen = Self::none_in(&self.folder, budget);
        while let Some(listed) = rows.try_next().await? {
            for &size in listed.column(FileListExec::SIZE).as_primitive::<UInt64Type>().values() {
                chosen.bytes += size;
                chosen.largest = chosen.largest.max(size as usize);
            }
            chosen.list.push(listed)?;
        }
        Ok(chosen)
    }

    pub(crate) fn is_pipe(&self) -> bool {
        self.pipe.is_some()
    }

    /// The path of the first file, under the folder.
    pub(crate) fn first_path(&self) -> Result<Option<String>> {
        let first = self.list.batches().next().transpose()?;
        Ok(first.map(|listed| listed.column(0).as_string::<i32>().value(0).to_owned()))
    }

    pub(crate) async fn list(set: FileSet, location: &str, budget: &Budget) -> Result<Self> {
        let schema = list_schema();
        let mut sorter = Sorter::try_new(budget, budget.share(Share::KeySort), &schema, vec![0])?;
        let entries = set.entries_to_read(|path| format_by_extension(path).is_some()).await?;
        let mut entries = entries.chunks(LISTED_AT_ONCE).map(Result::from_iter);
        let (mut bytes, mut largest) = (0, 0);
        while let Some::<Vec<Entry>>(found) = entries.try_next().await? {
            let (mut paths, mut sizes) = (vec![], vec![]);
            for entry in found {
                match entry {
                    Entry::File(path, _)
                        if table_of_metadata_file(&path)
                            .is_some_and(|table| set.takes_whole(table)) =>
                    {
                        bail!(
                            InvalidInput,
                            "'{location}' holds '{path}' of an Iceberg table, whose files may have rows \
                         that it has deleted; name the table, or the files with a glob"
                        )
                    }
                    Entry::File(path, info) => {
                        paths.push(path);
                        sizes.push(info.size);
                    }
                    Entry::Table(path) if set.takes_whole(&path) => bail!(
                        InvalidInput,
                        "'{location}' holds the Delta table '{path}', whose files have rows that it \
                         has deleted; name the table, or the files with a glob"
                    ),
                    Entry::Table(_) => {}
                    Entry::Link(path) => bail!(
                        InvalidInput,
                        "'{location}' holds '{path}', a link to a folder, whose files might be read \
                         twice; load that folder by itself, or leave it out with a glob"
                    ),
                }
            }
            bytes += sizes.iter().sum::<u64>();
            largest = sizes.iter().fold(largest, |most, &size| most.max(size as usize));
            let columns: Vec<ArrayRef> =
                vec![Arc::new(StringArray::from(paths)), Arc::new(UInt64Array::from(sizes))];
            sorter.push(RecordBatch::try_new(Arc::clone(&schema), columns)?)?;
            pause().await;
        }
        let list = sorter.into_spool("Weir list of files", budget.share(Share::List)).await?;
        if list.rows() == 0 {
            bail!(NotFound, "there is no file or Delta table at '{location}'; check the path");
        }
        let pipe = set.pipe.map(|path| Pipe::open(path, budget)).transpose()?;
        let largest = if pipe.is_some() { usize::MAX } else { largest };
        Ok(Self { folder: set.folder, list, pipe, bytes, largest })
    }

    /// Whether the file of this name in `folder` is one of them.
    pub(super) fn has(&self, folder: &Store, name: &str) -> Result<bool> {
        let Some(path) = self.folder.path_inside(&folder.absolute(&encode_path(name))?) else {
            return Ok(false);
        };
        let has = |listed: RecordBatch| {
            listed.column(0).as_string::<i32>().iter().any(|own| own == Some(&path))
        };
        self.list.batches().process_results(|mut batches| batches.any(has))
    }

    pub(super) fn count(&self) -> u64 {
        self.list.rows() as u64
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Result<File>> + Send + '_ {
        self.list.batches().flat_map(|listed| match listed {
            Ok(listed) => {
                let sizes = listed.column(1).as_primitive::<UInt64Type>().values();
                let paths = listed.column(0).as_string::<i32>().iter().flatten();
                paths.zip(sizes).map(|(path, &size)| self.file(path, size)).collect()
            }
            Err(error) => vec![Err(error)],
        })
    }

    fn file(&self, path: &str, size: u64) -> Result<File> {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let folders = path.rsplit_once('/').into_iter().flat_map(|(folders, _)| folders.split('/'));
        let partition = folders.filter_map(|folder| folder.split_once('='));
        Ok(File {
            object: self.folder.object(path)?,
            pipe: self.pipe.clone(),
            size,
            name: format!("{}/{path}", self.folder.name().trim_end_matches('/')),
            partition: partition.map(|(name, value)| (decoded(name), decoded(value))).collect(),
        })
    }
}

impl File {
    /// The format that the file's extension suggests.
    pub(super) fn format(&self) -> Option<Format> {
        format_by_extension(&self.name).flatten()
    }

    /// The file's name and a line number, for error messages.
    pub(super) fn line(&self, line: u64) -> impl fmt::Display {
        fmt::from_fn(move |f| write!(f, "'{}', line {line}", self.name))
    }

    /// The error for a failed read. An error that the object store has already explained is kept.
    pub(super) fn unreadable(&self, cause: io::Error) -> DataFusionError {
        let name = &self.name;
        match cause.downcast::<DataFusionError>() {
            Ok(error) => error,
            Err(cause) if cause.raw_os_error().is_some() => {
                error!(Storage, "cannot read '{name}': {cause}")
            }
            Err(cause) => error!(
                InvalidInput,
                "cannot read '{name}', which may be damaged or cut short: {cause}"
            ),
        }
    }

    /// Adds the file's partition columns to `rows`. A CSV file's own column of that name wins, as
    /// does a JSON row's own value.
    pub(super) fn add_partition<'a>(&'a self, rows: &mut TextRows<'a>, is_json: bool) {
        for (name, text) in &self.partition {
            let known = rows.columns.iter().position(|(column, _)| is_same_name(column, name));
            rows.columns.extend(known.is_none().then_some((&**name, vec![])));
            if !["", NULL_FOLDER].contains(&&**text) && (known.is_none() || is_json) {
                let at = known.unwrap_or(rows.columns.len() - 1);
                let value = |row| Value { text, row, kind: ValueKind::Field };
                let mut all = Vec::from_iter((0..rows.count as u32).map(value));
                rows.columns[at].1.iter().for_each(|given| all[given.row as usize] = *given);
                rows.columns[at].1 = all;
            }
        }
    }
}

/// `None` for an unknown extension. Arrow's give `Some(None)`, as its formats are told by content.
fn format_by_extension(path: &str) -> Option<Option<Format>> {
    let mut endings = path.rsplit('.').take(path.matches('.').count()).map(str::to_ascii_lowercase);
    match endings.find(|ending| !COMPRESSED.contains(&ending.as_str()))?.as_str() {
        "csv" | "tsv" | "tab" => Some(Some(Format::Csv)),
        "json" | "jsonl" | "ndjson" => Some(Some(Format::Json)),
        "parquet" | "pq" => Some(Some(Format::Parquet)),
        "arrow" | "arrows" | "feather" | "ipc" => Some(None),
        _ => None,
    }
}
