//! Writing a result as Parquet, to somewhere that `COPY` cannot name.

use std::io::Write;

use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::SessionContext;

use crate::engine::stand_ins::ParquetEncoder;
use crate::provider::budget;

/// Writes rows as one Parquet file, as `COPY` would with the session's settings, and inside its memory
/// limit. `output` may be a pipe. If the rows fail, it is left with no footer. Returns their count.
pub async fn write_parquet(
    context: &SessionContext,
    rows: SendableRecordBatchStream,
    output: &mut (dyn Write + Send),
) -> Result<u64> {
    let state = context.state();
    let options = state.default_table_options().parquet;
    let encoder = ParquetEncoder {
        schema: rows.schema(),
        options,
        order: None,
        open_files: 1,
        budget: budget(&state),
    };
    encoder.encode(Box::pin(rows), &mut { output }).await
}
