//! `weir health`: a table's files, drawn.

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::prelude::SessionContext;
use itertools::Itertools;

use super::failure::Failure;
use super::quote::{literal, shell_word};
use super::units::{bytes, count};

/// The bounds between the bars for sizes, in bytes.
const SIZES: [u64; 6] = [64 << 10, 1 << 20, 8 << 20, 32 << 20, 128 << 20, 512 << 20];
/// The same for deleted rows, in percent. Files with none have a bar before these.
const SHARES: [u64; 4] = [1, 10, 25, 50];
const BAR_WIDTH: u64 = 30;

/// The files of a bar, and their bytes or deleted rows.
#[derive(Clone, Copy, Default)]
struct Bar {
    files: u64,
    amount: u64,
}

/// The query for a table's one row of figures.
pub(super) fn summary(table: &str) -> String {
    format!("SELECT * FROM lake_health({})", literal(table))
}

pub(super) async fn report(context: &SessionContext, table: &str) -> Result<String, Failure> {
    let health = query(context, &summary(table)).await?;
    let number = |name| numbers(&health, name).next().flatten();
    let known = |name| number(name).unwrap_or(0);
    let (sizes, shares) = bars(context, table, known("version")).await?;
    let rows = number("live_rows").map_or("rows not counted".to_owned(), |rows| count(rows, "row"));
    let shares_from = ranges(&SHARES, |share| format!("{share}%"));
    let advice = health["advice"].as_string::<i32>().iter().flatten().next();
    let advice = match advice.and_then(|advice| advice.split("; run ").next()) {
        Some(findings) => format!("{findings}.\nRun: weir maintain {}", shell_word(table)),
        None => "nothing needs doing.".to_owned(),
    };
    Ok(format!(
        "{table}, version {}\n  {rows} in {}, {}\n  {}, taking about {}\n  {} since a checkpoint\n\n\
         File sizes\n{}\nDeleted rows in each file\n{}\nAdvice: {advice}\n",
        known("version"),
        count(known("files"), "file"),
        bytes(known("size_bytes")),
        count(known("deleted_rows"), "deleted row"),
        bytes(known("reclaimable_bytes")),
        count(known("commits_since_checkpoint"), "commit"),
        draw(&ranges(&SIZES, bytes), &sizes, bytes),
        draw(&[vec!["none".to_owned()], shares_from].concat(), &shares, |rows| count(rows, "row")),
    ))
}

async fn query(context: &SessionContext, text: &str) -> Result<RecordBatch, Failure> {
    let frame = crate::sql(context, text).await?;
    let schema = frame.schema().inner().clone();
    let batches = frame.collect().await?;
    Ok(concat_batches(&batches.first().map_or(schema, RecordBatch::schema), &batches)?)
}

fn numbers<'a>(rows: &'a RecordBatch, name: &str) -> impl Iterator<Item = Option<u64>> + use<'a> {
    rows[name].as_primitive::<UInt64Type>().iter()
}

/// Counts the files by size, and by their share of deleted rows, in one pass over the log.
async fn bars(
    context: &SessionContext,
    table: &str,
    version: u64,
) -> Result<(Vec<Bar>, Vec<Bar>), Failure> {
    let passed = |tests: &[String]| {
        tests.iter().map(|test| format!("CAST(({test}) IS TRUE AS INT)")).join(" + ")
    };
    let size = passed(&SIZES.map(|size| format!("size_bytes >= {size}")));
    let share = passed(&SHARES.map(|share| format!("100 * deleted_rows >= {share} * rows")));
    let text = format!(
        "SELECT CAST({size} AS BIGINT UNSIGNED) AS size_bar,
                CAST(CASE WHEN deleted_rows > 0 THEN 1 + {share} ELSE 0 END AS BIGINT UNSIGNED) AS share_bar,
                CAST(count(*) AS BIGINT UNSIGNED) AS files,
                CAST(sum(size_bytes) AS BIGINT UNSIGNED) AS total_bytes,
                CAST(sum(deleted_rows) AS BIGINT UNSIGNED) AS total_rows
         FROM lake_files({}, version => {version}) GROUP BY 1, 2",
        literal(table)
    );
    let groups = query(context, &text).await?;
    let column = |name| numbers(&groups, name).map(Option::unwrap_or_default);
    let tally = |bar, amount, length| {
        let mut bars = vec![Bar::default(); length];
        for ((at, files), amount) in column(bar).zip(column("files")).zip(column(amount)) {
            bars[at as usize].files += files;
            bars[at as usize].amount += amount;
        }
        bars
    };
    let sizes = tally("size_bar", "total_bytes", SIZES.len() + 1);
    Ok((sizes, tally("share_bar", "total_rows", SHARES.len() + 2)))
}

/// The labels of the bars below, between and above `bounds`.
fn ranges(bounds: &[u64], show: impl Fn(u64) -> String) -> Vec<String> {
    let first = bounds.first().map(|&bound| format!("under {}", show(bound)));
    let between = bounds.windows(2).map(|pair| format!("{} to {}", show(pair[0]), show(pair[1])));
    let last = bounds.last().map(|&bound| format!("{} or more", show(bound)));
    first.into_iter().chain(between).chain(last).collect()
}

fn draw(labels: &[String], bars: &[Bar], show: impl Fn(u64) -> String) -> String {
    let most = bars.iter().map(|bar| bar.files).max().unwrap_or(0).max(1);
    let line = |(label, &Bar { files, amount }): (&String, &Bar)| {
        let bar = "█".repeat((files * BAR_WIDTH).div_ceil(most) as usize);
        let figures = match (files, amount) {
            (0, _) => String::new(),
            (_, 0) => format!(" {}", count(files, "file")),
            _ => format!(" {}, {}", count(files, "file"), show(amount)),
        };
        format!("{label:>20} |{bar}{figures}\n")
    };
    labels.iter().zip(bars).map(line).collect()
}
