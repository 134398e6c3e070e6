//! Comparing more rows than are worth holding.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader};
use std::path::Path;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

/// Hashes of some rows as text: of the set, and of the sequence.
#[derive(Default)]
pub struct Digest {
    rows: u64,
    set: u64,
    sequence: DefaultHasher,
}

impl Digest {
    /// That of the first `columns` of a file with a header, none of which is quoted.
    pub fn of_csv(path: &Path, columns: usize) -> Self {
        let mut digest = Self::default();
        for line in BufReader::new(File::open(path).unwrap()).lines().skip(1) {
            let line = line.unwrap();
            let end = line.match_indices(',').nth(columns - 1).map_or(line.len(), |(at, _)| at);
            digest.add(&line[..end]);
        }
        digest
    }

    fn add(&mut self, row: &str) {
        let mut hasher = DefaultHasher::new();
        row.hash(&mut hasher);
        self.rows += 1;
        self.set = self.set.wrapping_add(hasher.finish());
        self.sequence.write_u64(hasher.finish());
    }

    pub fn compare(&self, expected: &Self, in_order: bool) -> Result<(), String> {
        if self.rows != expected.rows {
            Err(format!("it has {} rows, not {}", self.rows, expected.rows))
        } else if self.set != expected.set {
            Err("it has wrong rows".to_owned())
        } else if in_order && self.sequence.finish() != expected.sequence.finish() {
            Err("its rows are out of order".to_owned())
        } else {
            Ok(())
        }
    }
}

impl Extend<RecordBatch> for Digest {
    fn extend<T: IntoIterator<Item = RecordBatch>>(&mut self, batches: T) {
        batches.into_iter().for_each(|batch| for_each_line(&batch, |row| self.add(row)));
    }
}

/// Visits each row's values as text, with commas between them.
pub fn for_each_line(batch: &RecordBatch, mut visit: impl FnMut(&str)) {
    let (options, mut line) = (FormatOptions::new(), String::new());
    let columns = batch.columns().iter().map(|c| ArrayFormatter::try_new(c, &options).unwrap());
    let columns: Vec<_> = columns.collect();
    for row in 0..batch.num_rows() {
        line.clear();
        for column in &columns {
            column.value(row).write(&mut line).unwrap();
            line.push(',');
        }
        visit(&line[..line.len() - 1]);
    }
}
