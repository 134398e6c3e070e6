//! What an Iceberg table answers to the operators that write: it refuses them all.

use std::sync::Arc;

use datafusion::arrow::datatypes::Fields;
use datafusion::error::Result;

use super::definition::{Definition, read_only};
use crate::table::{
    Effect, Identity, ParquetFormat, Rule, TableDefinition, TableRules, TableSchema,
};

impl TableDefinition for Definition {
    fn schema(&self) -> &TableSchema {
        &self.schema
    }

    fn clustering(&self) -> &[Vec<String>] {
        &[]
    }

    fn tracked(&self) -> Option<Arc<dyn TableDefinition>> {
        None
    }

    fn was_widened(&self, _: usize) -> bool {
        true
    }

    fn check_write(&self, _: Effect) -> Result<()> {
        Err(read_only())
    }

    fn evolved(&self, _: &Fields) -> Result<Option<Arc<dyn TableDefinition>>> {
        Err(read_only())
    }

    fn of_changes(&self) -> Result<Arc<dyn TableDefinition>> {
        Err(read_only())
    }

    fn writes_deletion_vectors(&self) -> Result<bool> {
        Err(read_only())
    }

    fn has_change_feed(&self) -> Result<bool> {
        Err(read_only())
    }

    fn may_have_dropped_fields(&self) -> Result<bool> {
        Err(read_only())
    }

    fn parquet_format(&self) -> Result<ParquetFormat> {
        Err(read_only())
    }

    fn bloom_filter_columns(&self) -> Result<Option<Vec<usize>>> {
        Err(read_only())
    }

    fn target_file_size(&self) -> Result<u64> {
        Err(read_only())
    }

    fn max_pending(&self) -> Result<Option<u64>> {
        Err(read_only())
    }

    fn auto_compaction(&self) -> Result<Option<u64>> {
        Err(read_only())
    }
}

impl TableRules for Definition {
    fn checks(&self) -> Result<Vec<Rule>> {
        Err(read_only())
    }

    fn length_limits(&self) -> Vec<Rule> {
        vec![]
    }

    fn generation(&self, _: usize) -> Option<Rule> {
        None
    }

    fn default(&self, _: usize) -> Option<Rule> {
        None
    }

    fn identity(&self, _: usize) -> Result<Option<Identity>> {
        Ok(None)
    }
}
