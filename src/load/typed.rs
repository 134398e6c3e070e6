//! Files that have a schema of their own: Parquet, and Arrow's files and streams.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use datafusion::arrow::ipc;
use datafusion::error::Result;
use datafusion::parquet::arrow::{ARROW_SCHEMA_META_KEY, parquet_to_arrow_schema};
use datafusion::parquet::file::metadata::KeyValue;
use futures::TryStreamExt;
use itertools::Itertools;
use tokio::runtime::Handle;

use super::files::File;
use super::input::Input;
use super::options::{Format, ReadOptions};
use super::types::{merge, plain_type};
use super::value::Positions;
use crate::engine::memory::{AdaptiveSlicer, Budget, RawSpillFile, batch};
use crate::error::bail;
use crate::storage::{ArrowFile, ArrowStream, Object, ParquetFile};

/// Marks what may be Polars' `Int128`, which Parquet stores as bytes and Arrow cannot describe.
const WIDE_INTEGER: &str = "weir.wide_integer";
/// Marks a duration in a file whose Arrow schema cannot be read, as when it has an `Int128`.
const UNREAD_DURATION: &str = "weir.unread_duration";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TypedFormat {
    Parquet,
    Arrow,
    ArrowStream,
}

/// The format of a file, unless it is text.
pub(super) fn format_of(input: &Input, named: Option<Format>) -> Option<TypedFormat> {
    match (&input.start[..], named) {
        (_, Some(Format::Csv | Format::Json)) => None,
        ([b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..], _) => Some(TypedFormat::Arrow),
        ([0xff, 0xff, 0xff, 0xff, ..], _) => Some(TypedFormat::ArrowStream),
        (start, _) => {
            (start.starts_with(b"PAR1") || named.is_some()).then_some(TypedFormat::Parquet)
        }
    }
}

type BatchIterator<'a> = Box<dyn FnMut() -> Result<Option<RecordBatch>> + 'a>;

/// Sends the `wanted` columns in plain layouts, with the number of each batch's first row. With no
/// `wanted`, sends the whole schema as one empty batch. Returns whether it read from `input`.
pub(super) fn read(
    format: TypedFormat,
    mut input: Input,
    file: &File,
    wanted: Option<&Positions>,
    options: &ReadOptions,
    budget: &Budget,
    send: impl Fn(RecordBatch, u64) -> Result<()>,
) -> Result<bool> {
    let (runtime, name) = (&Handle::current(), &file.name);
    let needs_copy = !input.is_seekable && format != TypedFormat::ArrowStream;
    let copy =
        needs_copy.then(|| RawSpillFile::of(&mut input.bytes, budget, |e| file.unreadable(e)));
    let copy = copy.transpose()?;
    let (object, size) = match &copy {
        Some(copy) => (Object::Local(copy.path.clone()), copy.bytes),
        None => (file.object.clone(), file.size),
    };
    let is_wanted = |name: &str| wanted.is_some_and(|names| names.find(name).is_some());

    let (fields, mut next): (Fields, BatchIterator) = match format {
        TypedFormat::Parquet => {
            let parquet =
                Arc::new(runtime.block_on(ParquetFile::open(object, Some(size), budget))?);
            let stored = parquet.fields(|path| path.len() == 1)?;
            let groups = 0..parquet.metadata().num_row_groups();
            let mut batches =
                Arc::clone(&parquet).read_columns(&stored, &is_wanted, groups.collect(), budget)?;
            let next = move || runtime.block_on(batches.try_next());
            (with_arrow_meanings(stored, &parquet), Box::new(next))
        }
        TypedFormat::Arrow => {
            let schema = runtime.block_on(ArrowFile::schema(&object, size, budget))?;
            let columns = schema.fields.iter().positions(|field| is_wanted(field.name()));
            let columns = columns.collect_vec();
            let (arrow, blocks) =
                runtime.block_on(ArrowFile::open(object, size, &schema, &columns, budget))?;
            let read = move |block| runtime.block_on(arrow.read(&block, budget)).transpose();
            let mut batches = blocks.into_iter().filter_map(read);
            (schema.fields, Box::new(move || batches.next().transpose()))
        }
        TypedFormat::ArrowStream => {
            let mut stream = ArrowStream::open(input.bytes, object, budget)?;
            (stream.schema.fields.clone(), Box::new(move || stream.next()))
        }
    };

    for field in fields.iter().filter(|field| is_wanted(field.name())) {
        let remedy = match field.extension_type_name() {
            _ if options.type_of(field.name()).is_some() => continue,
            _ if has_period(field) => "holds a pandas period; save it with .dt.to_timestamp()",
            Some(WIDE_INTEGER) => "may hold integers of 128 bits; save it as a decimal",
            Some(UNREAD_DURATION) => "holds durations; save the file with no 128-bit integers",
            _ => continue,
        };
        bail!(Unsupported, "'{name}', column '{}': it {remedy}, or leave it out", field.name());
    }
    let is_survey = wanted.is_none();
    let fields = fields.iter().filter(|field| is_survey || is_wanted(field.name()));
    let fields = fields.map(|field| Field::new(field.name(), plain_type(field.data_type()), true));
    let schema = Arc::new(Schema::new(fields.collect_vec()));
    let to_plain = |rows: &RecordBatch| {
        let columns = rows.schema_ref().fields().iter().zip(rows.columns());
        let columns = columns.filter(|(from, _)| is_wanted(from.name())).zip(schema.fields());
        let columns = columns.map(|((_, values), to)| cast(values, to.data_type()));
        let columns = columns.collect::<Result<_, _>>()?;
        // A slice would keep the whole batch while the next is read.
        batch::compact(batch::assemble(Arc::clone(&schema), columns, rows.num_rows())?)
    };
    if is_survey {
        send(RecordBatch::new_empty(Arc::clone(&schema)), 1)?;
    }
    let (mut slicer, mut first) = (AdaptiveSlicer::new(budget), 1);
    while !is_survey && let Some(rows) = next()? {
        let _memory = budget.hold("Weir Arrow batches", batch::held_bytes(&rows));
        for mut rows in batch::split(rows, budget.batch_bytes()) {
            while let Some(plain) = slicer.next(&mut rows, to_plain)? {
                let count = plain.num_rows() as u64;
                send(plain, first)?;
                first += count;
            }
        }
    }
    Ok(needs_copy || format == TypedFormat::ArrowStream)
}

/// Whether a field, or any inside it, is a period, whose number would mean nothing by itself.
fn has_period(field: &FieldRef) -> bool {
    let is_period = |field: &&Field| field.extension_type_name() == Some("pandas.period");
    Schema::new([Arc::clone(field)]).flattened_fields().iter().any(is_period)
}

/// Parquet has no type for a duration or a period. Only the Arrow schema in its footer shows them.
fn with_arrow_meanings(stored: Fields, parquet: &ParquetFile) -> Fields {
    let notes = parquet.metadata().file_metadata().key_value_metadata();
    let noted =
        parquet.object().decode("Parquet", || parquet_to_arrow_schema(parquet.schema(), notes));
    let Ok(noted) = noted else {
        let durations = columns_with_durations(notes).unwrap_or_default();
        let field = |field: &FieldRef| {
            let mark = match field.data_type() {
                DataType::FixedSizeBinary(16) => WIDE_INTEGER,
                _ if durations.contains(field.name()) => UNREAD_DURATION,
                _ => return Field::clone(field),
            };
            let mark = [("ARROW:extension:name".to_owned(), mark.to_owned())];
            Field::clone(field).with_metadata(mark.into())
        };
        return stored.iter().map(field).collect();
    };
    let leaf = |stored: &DataType, noted: &DataType| {
        Some(if matches!(noted, DataType::Duration(_)) { noted } else { stored }.clone())
    };
    let field = |(stored, noted): (&FieldRef, &FieldRef)| {
        if has_period(noted) {
            return Field::clone(noted);
        }
        let kind = merge(stored.data_type(), &plain_type(noted.data_type()), &leaf);
        Field::clone(noted).with_data_type(kind.unwrap_or_else(|| stored.data_type().clone()))
    };
    stored.iter().zip(noted.fields()).map(field).collect()
}

/// The columns that hold a duration at any depth, by the undecoded Arrow schema of a footer.
fn columns_with_durations(notes: Option<&Vec<KeyValue>>) -> Option<Vec<String>> {
    fn has_duration(field: ipc::Field) -> bool {
        field.type_type() == ipc::Type::Duration
            || field.children().iter().flatten().any(has_duration)
    }
    let note = notes?.iter().find(|note| note.key == ARROW_SCHEMA_META_KEY)?;
    let bytes = BASE64_STANDARD.decode(note.value.as_ref()?).ok()?;
    // The message follows a continuation marker and its length.
    let fields = ipc::root_as_message(bytes.get(8..)?).ok()?.header_as_schema()?.fields()?;
    let names = fields.iter().filter(|&field| has_duration(field)).filter_map(|field| field.name());
    Some(names.map(str::to_owned).collect())
}
