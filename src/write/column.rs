//! Encoding one column of a row group.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type, Schema};
use datafusion::error::Result;
use datafusion::parquet::arrow::ArrowSchemaConverter;
use datafusion::parquet::arrow::arrow_writer::{
    ArrowColumnWriter, ArrowRowGroupWriterFactory, PageStoreFactory, compute_leaves,
};
use datafusion::parquet::file::properties::WriterPropertiesBuilder;
use datafusion::parquet::file::writer::SerializedFileWriter;

use super::chunk::{ChecksummedPages, EncodedChunk};
use super::encodings::choose_encodings;
use crate::delta::protocol::parquet_format::ParquetFormat;
use crate::types::leaf_count;

/// Turns a column's values into a chunk for each of its leaves.
pub(super) struct ColumnEncoder {
    field: FieldRef,
    writers: Vec<ArrowColumnWriter>,
    pages: Arc<ChecksummedPages>,
    /// For each leaf.
    has_nan: Vec<bool>,
}

impl ColumnEncoder {
    /// Its encodings suit `sample`. Finished pages go to the stores of `pages`.
    pub(super) fn try_new(
        field: FieldRef,
        sample: &[ArrayRef],
        properties: WriterPropertiesBuilder,
        format: ParquetFormat,
        pages: Arc<dyn PageStoreFactory>,
    ) -> Result<Self> {
        let properties = choose_encodings(
            properties.set_compression(format.compression).set_writer_version(format.version),
            format,
            vec![field.name().clone()],
            sample,
        )?
        .build();
        // Column writers come only from a file writer. This one's schema is the column alone.
        let schema = Arc::new(Schema::new([Arc::clone(&field)]));
        let root = ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr();
        let file = SerializedFileWriter::new(std::io::sink(), root, Arc::new(properties))?;
        let pages = Arc::new(ChecksummedPages::new(pages));
        let writers = ArrowRowGroupWriterFactory::new(&file, schema)
            .with_page_store_factory(Arc::clone(&pages) as _)
            .create_column_writers(0)?;
        Ok(Self { field, has_nan: vec![false; writers.len()], writers, pages })
    }

    pub(super) fn write(&mut self, array: &ArrayRef) -> Result<()> {
        note_nans(array, &mut self.has_nan);
        for (writer, leaf) in self.writers.iter_mut().zip(compute_leaves(&self.field, array)?) {
            writer.write(&leaf)?;
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Vec<EncodedChunk>> {
        let close = |(writer, has_nan): (ArrowColumnWriter, bool)| {
            let mut close = writer.close()?.close().clone();
            if has_nan {
                // Parquet's bounds leave NaN out, and a reader that trusted them would lose it. The
                // log's come from these, so it has none either.
                close.metadata = close.metadata.into_builder().clear_statistics().build()?;
                close.column_index = None;
            }
            self.pages.next_chunk(close)
        };
        self.writers.into_iter().zip(self.has_nan).map(close).collect()
    }
}

/// Marks the leaves, outside lists and maps, in which an array has a NaN.
fn note_nans(array: &ArrayRef, mut leaves: &mut [bool]) {
    match array.data_type() {
        DataType::Float32 => {
            leaves[0] |= array.as_primitive::<Float32Type>().values().iter().any(|v| v.is_nan())
        }
        DataType::Float64 => {
            leaves[0] |= array.as_primitive::<Float64Type>().values().iter().any(|v| v.is_nan())
        }
        DataType::Struct(fields) => {
            for (field, child) in fields.iter().zip(array.as_struct().columns()) {
                note_nans(child, leaves);
                leaves = &mut leaves[leaf_count(std::slice::from_ref(field))..];
            }
        }
        _ => {}
    }
}
