//! Encoding one column of a row group.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type, Schema};
use datafusion::error::Result;
use datafusion::parquet::arrow::ArrowSchemaConverter;
use datafusion::parquet::arrow::arrow_writer::{
    ArrowColumnWriter, ArrowRowGroupWriterFactory, PageStoreFactory, compute_leaves,
};
use datafusion::parquet::bloom_filter::Sbbf;
use datafusion::parquet::file::properties::WriterPropertiesBuilder;
use datafusion::parquet::file::writer::SerializedFileWriter;

use super::bloom;
use super::chunk::{ChecksummedPages, EncodedChunk};
use super::encodings::choose_encodings;
use crate::table::ParquetFormat;
use crate::types::leaf_count;

/// Turns a column's values into a chunk for each of its leaves.
pub(super) struct ColumnEncoder {
    field: FieldRef,
    writers: Vec<ArrowColumnWriter>,
    pages: Arc<ChecksummedPages>,
    /// Whether each leaf has had a NaN.
    has_nan: Vec<bool>,
    /// A column of one leaf may be given an empty filter, before any row is written.
    pub bloom_filter: Option<Sbbf>,
}

impl ColumnEncoder {
    /// Chooses the encodings from `sample`. Finished pages go to the stores that `pages` creates.
    pub(super) fn try_new(
        field: FieldRef,
        sample: &[ArrayRef],
        properties: WriterPropertiesBuilder,
        format: ParquetFormat,
        pages: Arc<dyn PageStoreFactory>,
    ) -> Result<Self> {
        let properties =
            properties.set_compression(format.compression).set_writer_version(format.version);
        let properties =
            choose_encodings(properties, format, vec![field.name().clone()], sample)?.build();
        // Only a file writer can create column writers, so use a dummy whose schema is this column.
        let schema = Arc::new(Schema::new([Arc::clone(&field)]));
        let root = ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr();
        let file = SerializedFileWriter::new(std::io::sink(), root, Arc::new(properties))?;
        let pages = Arc::new(ChecksummedPages::new(pages));
        let writers = ArrowRowGroupWriterFactory::new(&file, schema)
            .with_page_store_factory(Arc::clone(&pages) as _)
            .create_column_writers(0)?;
        Ok(Self { field, has_nan: vec![false; writers.len()], writers, pages, bloom_filter: None })
    }

    pub(super) fn write(&mut self, array: &ArrayRef) -> Result<()> {
        mark_nans(array, &mut self.has_nan);
        self.bloom_filter.iter_mut().try_for_each(|filter| bloom::insert(filter, array))?;
        for (writer, leaf) in self.writers.iter_mut().zip(compute_leaves(&self.field, array)?) {
            writer.write(&leaf)?;
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Vec<EncodedChunk>> {
        let close = |(writer, has_nan): (ArrowColumnWriter, bool)| {
            let mut close = writer.close()?.close().clone();
            close.bloom_filter = self.bloom_filter.take();
            if has_nan {
                // Parquet's min and max ignore NaN, so a reader that pruned by them would lose
                // rows. The log's statistics come from the footer, so they get no bounds either.
                close.metadata = close.metadata.into_builder().clear_statistics().build()?;
                close.column_index = None;
            }
            self.pages.next_chunk(close)
        };
        self.writers.into_iter().zip(self.has_nan).map(close).collect()
    }
}

/// Marks the leaves, outside lists and maps, in which an array has a NaN.
fn mark_nans(array: &ArrayRef, mut leaves: &mut [bool]) {
    match array.data_type() {
        DataType::Float32 => {
            leaves[0] |= array.as_primitive::<Float32Type>().values().iter().any(|v| v.is_nan())
        }
        DataType::Float64 => {
            leaves[0] |= array.as_primitive::<Float64Type>().values().iter().any(|v| v.is_nan())
        }
        DataType::Struct(fields) => {
            for (field, child) in fields.iter().zip(array.as_struct().columns()) {
                mark_nans(child, leaves);
                leaves = &mut leaves[leaf_count(std::slice::from_ref(field))..];
            }
        }
        _ => {}
    }
}
