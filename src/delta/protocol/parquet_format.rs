//! How a table's new Parquet files are encoded.

use datafusion::error::Result;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterVersion;

use super::definition::Definition;
use super::features::DELETION_VECTORS;

/// What a table's properties and protocol allow of its data files and checkpoints.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ParquetFormat {
    pub compression: Compression,
    /// The version of the Parquet data pages.
    pub version: WriterVersion,
    /// Whether every reader of the table knows the `DELTA_*` encodings. Spark 3.3 does not.
    pub has_delta_encodings: bool,
}

impl Definition {
    pub(crate) fn parquet_format(&self) -> Result<ParquetFormat> {
        let asked = self.properties().parquet_version()?;
        // A table with deletion vectors disabled may be about to drop the feature, for old readers.
        let writes_vectors = self.writes_deletion_vectors()?;
        let mut reader_features = self.protocol.reader_features.iter().flatten();
        let has_recent_readers =
            reader_features.any(|feature| feature != DELETION_VECTORS || writes_vectors);
        Ok(ParquetFormat {
            compression: self.properties().compression()?,
            version: asked.unwrap_or(WriterVersion::PARQUET_1_0),
            has_delta_encodings: asked
                .map_or(has_recent_readers, |version| version == WriterVersion::PARQUET_2_0),
        })
    }
}
