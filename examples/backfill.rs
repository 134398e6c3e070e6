//! Filling a new column of a table with a function of the application's.
//!
//! The update reads the column that the function needs and writes the new one. The other columns
//! are copied without being decoded.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Int64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::SessionContext;
use datafusion_weir::{Options, sql};

/// Stands in for a model.
fn count_words(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    let texts = ColumnarValue::values_to_arrays(arguments)?.remove(0);
    let count = |text: Option<&str>| Some(text?.split_whitespace().count() as i64);
    Ok(ColumnarValue::Array(Arc::new(
        texts.as_string::<i32>().iter().map(count).collect::<Int64Array>(),
    )))
}

#[tokio::main]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let context = SessionContext::new();
    let options = Options::new()
        .with_warehouse(folder.path().to_string_lossy())
        .with_memory_budget(128 << 20);
    datafusion_weir::register_with(&context, options)?;
    let (input, output) = (vec![DataType::Utf8], DataType::Int64);
    context.register_udf(create_udf(
        "count_words",
        input,
        output,
        Volatility::Immutable,
        Arc::new(count_words),
    ));

    let rows = "SELECT value AS id, value % 4 AS part, repeat('very ', value % 9) || 'good' AS body FROM range(100000)";
    sql(&context, &format!("CREATE TABLE reviews PARTITIONED BY (part) AS {rows}")).await?;
    sql(&context, "ALTER TABLE reviews ADD COLUMN words BIGINT").await?;

    // A commit for each partition, so that a run that is stopped keeps its work, and the next skips it.
    for part in 0..4 {
        let update = format!(
            "UPDATE reviews SET words = count_words(body) WHERE part = {part} AND words IS NULL"
        );
        sql(&context, &update).await?.show().await?;
    }

    let filled = sql(&context, "SELECT * FROM reviews WHERE words = id % 9 + 1").await?;
    assert_eq!(filled.count().await?, 100_000);
    Ok(())
}
