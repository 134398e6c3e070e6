//! Writing a copy of a data file in which some columns are new.

use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Fields, Schema};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::parquet::arrow::ArrowSchemaConverter;
use datafusion::parquet::schema::types::Type;

use super::chunk::EncodedChunk;
use super::data_files::new_path;
use super::parquet_file::{GroupWriter, ParquetWriter, WrittenFile};
use crate::engine::memory::{Budget, Reservation};
use crate::storage::{ChunkCopier, NewFiles, ParquetFile};
use crate::types::{LegacyCalendar, leaf_count};

/// Where a column of the new file comes from.
pub(crate) enum Origin {
    /// Copied from the old file's column at this position, with its Parquet type unchanged.
    Copied(usize),
    Encoded(FieldRef),
}

impl Origin {
    /// For each leaf of `columns`, its position among the old file's leaves, or `None` if encoded.
    pub(crate) fn leaves(columns: &[Self], old: &Fields) -> Vec<Option<usize>> {
        let count = |field: &FieldRef| leaf_count(std::slice::from_ref(field));
        let mut starts = vec![0];
        old.iter().for_each(|field| starts.push(starts[starts.len() - 1] + count(field)));
        let leaves = |column: &Self| match column {
            Self::Copied(at) => (starts[*at]..starts[at + 1]).map(Some).collect(),
            Self::Encoded(field) => vec![None; count(field)],
        };
        columns.iter().flat_map(leaves).collect()
    }
}

/// A new file with the same row groups as an old one, whose column chunks are copied or replaced.
/// It holds its footer, a read buffer for the old file, and a part of its upload.
pub(crate) struct Splice {
    old: Arc<ParquetFile>,
    leaves: Arc<[Option<usize>]>,
    file: ParquetWriter,
    budget: Budget,
    /// Reserves memory for the copies of the old file's page indexes.
    _memory: Reservation,
}

impl Splice {
    /// Starts the new file in `folder`, and also returns its path. `fields` are the old file's.
    pub(crate) fn start(
        old: &Arc<ParquetFile>,
        fields: &Fields,
        columns: &[Origin],
        folder: &str,
        files: &NewFiles,
        budget: &Budget,
    ) -> Result<(String, Self)> {
        let describe = |column: &Origin| -> Result<_> {
            Ok(match column {
                Origin::Copied(at) => Arc::clone(&old.schema().root_schema().get_fields()[*at]),
                Origin::Encoded(field) => {
                    let alone =
                        ArrowSchemaConverter::new().convert(&Schema::new([Arc::clone(field)]))?;
                    Arc::clone(&alone.root_schema().get_fields()[0])
                }
            })
        };
        let root = Type::group_type_builder(old.schema().name())
            .with_fields(columns.iter().map(describe).collect::<Result<_>>()?)
            .build()?;
        let path = new_path(folder);
        let mut file = ParquetWriter::with_root(files.create(&path)?, Arc::new(root), budget)?;
        let entries = old.metadata().file_metadata().key_value_metadata().into_iter().flatten();
        for entry in entries.filter(|entry| LegacyCalendar::is_calendar_key(entry)) {
            file.append_key_value(entry.clone());
        }
        let leaves = Origin::leaves(columns, fields).into();
        let _memory = budget.hold("Weir Parquet footer", old.metadata().memory_size());
        Ok((path, Self { old: Arc::clone(old), leaves, file, budget: budget.clone(), _memory }))
    }

    /// Appends one of the old file's row groups, given the chunks of the encoded columns in order.
    pub(crate) async fn append(self, group: usize, encoded: Vec<EncodedChunk>) -> Result<Self> {
        let (old, leaves, budget) =
            (Arc::clone(&self.old), Arc::clone(&self.leaves), self.budget.clone());
        let fill = move |to: &mut GroupWriter| {
            let copier = ChunkCopier::new(&old, group, &budget);
            let mut encoded = encoded.into_iter();
            for leaf in leaves.iter() {
                if let Some(leaf) = leaf {
                    to.copy(&copier, *leaf)?;
                    continue;
                }
                let missing = || internal_datafusion_err!("a column was not encoded");
                let mut chunk = encoded.next().ok_or_else(missing)?;
                // A file has a page index for all of its columns, or for none.
                if old.metadata().offset_index().is_none() {
                    (chunk.close.offset_index, chunk.close.column_index) = (None, None);
                }
                to.append(chunk)?;
            }
            Ok(())
        };
        Ok(Self { file: self.file.append_with(fill).await?, ..self })
    }

    pub(crate) async fn finish(self) -> Result<WrittenFile> {
        self.file.finish().await
    }
}
