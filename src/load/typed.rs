//! Files that have a schema of their own: Parquet, and Arrow's files and streams.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use datafusion::error::Result;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use futures::TryStreamExt;
use tokio::runtime::Handle;

use super::files::File;
use super::input::Input;
use super::options::Format;
use super::pieces::{Piece, PieceReader, ReadExtent};
use super::types::{map_leaves, merge};
use crate::engine::memory::{AdaptiveSlicer, RawSpillFile, batch};
use crate::error::bail;
use crate::storage::{ArrowFile, ArrowStream, Object, ParquetFile};

/// Marks what may be Polars' `Int128`, which Parquet stores as bytes and Arrow cannot describe.
const WIDE_INTEGER: &str = "weir.wide_integer";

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

/// Sends a file's schema or its rows, in plain layouts. Says whether it read them from `input`.
pub(super) fn read<T>(
    format: TypedFormat,
    mut input: Input,
    file: &File,
    PieceReader { source, extent, budget, .. }: &PieceReader<T>,
    send: impl Fn(Piece) -> Result<()>,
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
    let is_wanted =
        |name: &str| matches!(extent, ReadExtent::Rows(own) if own.find(name).is_some());

    let (fields, mut next): (Fields, BatchIterator) = match format {
        TypedFormat::Parquet => {
            let parquet =
                Arc::new(runtime.block_on(ParquetFile::open(object, Some(size), budget))?);
            let (stored, groups) =
                (parquet.fields(|_| false)?, 0..parquet.metadata().num_row_groups());
            let mut batches =
                Arc::clone(&parquet).read_columns(&stored, &is_wanted, groups.collect(), budget)?;
            (
                with_arrow_meanings(stored, &parquet),
                Box::new(move || runtime.block_on(batches.try_next())),
            )
        }
        TypedFormat::Arrow => {
            let schema = runtime.block_on(ArrowFile::schema(&object, size, budget))?;
            let wanted = (0..schema.fields.len()).filter(|&at| is_wanted(schema.field(at).name()));
            let columns = Vec::from_iter(wanted);
            let (arrow, blocks) =
                runtime.block_on(ArrowFile::open(object, size, &schema, &columns, budget))?;
            let read = move |block| runtime.block_on(arrow.read_within(&block, budget)).transpose();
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
            _ if source.options.type_of(field.name()).is_some() => continue,
            _ if has_period(field) => "holds a pandas period; save it with .dt.to_timestamp()",
            Some(WIDE_INTEGER) => "may hold integers of 128 bits; save it as a decimal",
            _ => continue,
        };
        bail!(Unsupported, "'{name}', column '{}': it {remedy}, or leave it out", field.name());
    }
    let plain = |own: &FieldRef| {
        Field::new(own.name(), map_leaves(own.data_type(), &DataType::clone), true)
    };
    let is_survey = matches!(extent, ReadExtent::Survey(_));
    let fields = fields.iter().filter(|own| is_survey || is_wanted(own.name())).map(plain);
    let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    let to_plain = |rows: &RecordBatch| {
        let columns = rows.schema_ref().fields().iter().zip(rows.columns());
        let columns = columns.filter(|(own, _)| is_wanted(own.name())).zip(schema.fields());
        let columns = columns.map(|((_, values), to)| cast(values, to.data_type()));
        let columns = columns.collect::<Result<_, _>>()?;
        // A slice would keep the whole batch while the next is read.
        batch::compact(batch::assemble(Arc::clone(&schema), columns, rows.num_rows())?)
    };
    if is_survey {
        send(Piece::Typed(RecordBatch::new_empty(Arc::clone(&schema)), 1))?;
    }
    let (mut slicer, mut first) = (AdaptiveSlicer::new(budget), 1);
    while !is_survey && let Some(rows) = next()? {
        let _memory = budget.hold("Weir Arrow batches", batch::held_bytes(&rows));
        for mut rows in batch::split(rows, budget.batch_bytes()) {
            while let Some(plain) = slicer.next(&mut rows, to_plain)? {
                let count = plain.num_rows() as u64;
                send(Piece::Typed(plain, first))?;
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
        let mark = [("ARROW:extension:name".to_owned(), WIDE_INTEGER.to_owned())];
        let field = |field: &FieldRef| match field.data_type() {
            DataType::FixedSizeBinary(16) => Field::clone(field).with_metadata(mark.clone().into()),
            _ => Field::clone(field),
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
        let kind =
            merge(stored.data_type(), &map_leaves(noted.data_type(), &DataType::clone), &leaf);
        Field::clone(noted).with_data_type(kind.unwrap_or_else(|| stored.data_type().clone()))
    };
    stored.iter().zip(noted.fields()).map(field).collect()
}
