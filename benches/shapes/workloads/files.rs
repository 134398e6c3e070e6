//! Writing a table's log directly, as another engine would.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::parquet::arrow::ArrowWriter;

use super::list;

/// File systems allow a file only so many names.
const MAX_LINKS: usize = 30_000;

pub fn commit_path(table: &Path, version: usize) -> PathBuf {
    table.join(format!("_delta_log/{version:020}.json"))
}

pub fn commit(table: &Path, version: usize, actions: impl IntoIterator<Item = String>) {
    let mut file = BufWriter::new(File::create(commit_path(table, version)).unwrap());
    actions.into_iter().for_each(|action| writeln!(file, "{action}").unwrap());
    file.flush().unwrap();
}

/// Gives the contents of a file to each of `copies`, in little time and space.
pub fn duplicate(original: &Path, copies: impl Iterator<Item = PathBuf>) {
    let mut linked = PathBuf::new();
    for (count, copy) in copies.enumerate() {
        if count % MAX_LINKS == 0 {
            fs::copy(original, &copy).unwrap();
            linked = copy;
        } else {
            fs::hard_link(&linked, copy).unwrap();
        }
    }
}

/// Copies a data file of the table under each number, and returns the actions that add them.
pub fn copies(
    table: &Path,
    original: &str,
    numbers: Range<usize>,
) -> impl Iterator<Item = String> + use<> {
    let original = table.join(original);
    duplicate(&original, numbers.clone().map(|number| table.join(format!("{number}.parquet"))));
    let size = original.metadata().unwrap().len();
    numbers.map(move |number| add(number, size, "null"))
}

/// Writes files of two rows, in which `c0` counts up and `c1` is 0. Returns their actions.
pub fn pairs(table: &Path, files: usize) -> impl Iterator<Item = String> {
    (0..files).map(move |number| {
        let first = 2 * number as i64;
        let column = |values: [i64; 2]| Arc::new(Int64Array::from(values.to_vec())) as ArrayRef;
        let rows = RecordBatch::try_from_iter([
            ("c0", column([first, first + 1])),
            ("c1", column([0, 0])),
        ])
        .unwrap();
        let mut writer = ArrowWriter::try_new(vec![], rows.schema(), None).unwrap();
        writer.write(&rows).unwrap();
        let bytes = writer.into_inner().unwrap();
        fs::write(table.join(format!("{number}.parquet")), &bytes).unwrap();
        add(number, bytes.len() as u64, r#""{\"numRecords\":2}""#)
    })
}

/// Adds a file that does not exist, and says that its 1,000 rows are beyond any that do, in each of
/// the columns `c0`, `c1` and so on.
pub fn add_absent(number: usize, columns: usize) -> String {
    let each = |value: usize| list(columns, |column| format!(r#"\"c{column}\":{value}"#));
    let (min, max, nulls) = (each(1000 * number + 1000), each(1000 * number + 1999), each(0));
    let stats = format!(
        r#""{{\"numRecords\":1000,\"minValues\":{{{min}}},\"maxValues\":{{{max}}},\"nullCount\":{{{nulls}}}}}""#
    );
    add(number, 1 << 20, &stats)
}

fn add(number: usize, size: u64, stats: &str) -> String {
    format!(
        r#"{{"add":{{"path":"{number}.parquet","partitionValues":{{}},"size":{size},"modificationTime":1,"dataChange":true,"stats":{stats}}}}}"#
    )
}

/// Removes a file just now, so that checkpoints must keep its tombstone.
pub fn remove(number: usize) -> String {
    let now = chrono::Utc::now().timestamp_millis();
    format!(
        r#"{{"remove":{{"path":"{number}.parquet","deletionTimestamp":{now},"dataChange":true}}}}"#
    )
}
