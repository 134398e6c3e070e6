//! Reading a manifest's entries.

use std::ops::Range;
use std::sync::Arc;

use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, future, stream};
use itertools::Itertools;

use super::list::{Manifest, required};
use crate::engine::memory::Budget;
use crate::error::bail;
use crate::iceberg::avro::{Records, Value, read_records};
use crate::iceberg::paths::Paths;
use crate::iceberg::spec::{Datum, Partition, PartitionField, TableMetadata};

/// The ids of the two columns of a position delete file.
pub(crate) const FILE_PATH_ID: i32 = 2_147_483_546;
pub(crate) const POSITION_ID: i32 = 2_147_483_545;

const STATUS: i32 = 0;
const DATA_FILE: i32 = 2;
const DATA_SEQUENCE: i32 = 3;
const PATH: i32 = 100;
const FORMAT: i32 = 101;
const PARTITION: i32 = 102;
const RECORD_COUNT: i32 = 103;
const SIZE: i32 = 104;
const NULL_COUNTS: i32 = 110;
const LOWER_BOUNDS: i32 = 125;
const UPPER_BOUNDS: i32 = 128;
const CONTENT: i32 = 134;
const EQUALITY_IDS: i32 = 135;
const REFERENCED_DATA_FILE: i32 = 143;
const CONTENT_OFFSET: i32 = 144;
const CONTENT_SIZE: i32 = 145;

/// What a file holds.
pub(crate) enum Content<'a> {
    Data,
    /// A deletion vector of the data file `target`, at these bytes of a Puffin file.
    Vector {
        target: &'a str,
        bytes: Range<i64>,
    },
    /// Position deletes, and the only data file that they are of, if the entry shows that.
    Positions {
        target: Option<&'a str>,
    },
    /// Equality deletes, by the columns with these ids.
    Equality(Vec<i32>),
}

/// Some entries of one manifest.
pub(crate) struct Entries {
    records: Records,
    pub spec_id: i32,
    /// For each field of the spec, each entry's value.
    pub partitions: Vec<Vec<Option<Datum>>>,
    /// The positions of the entries whose files are in the snapshot.
    pub live: Vec<usize>,
    inherited_sequence: i64,
}

/// Streams a manifest's entries. The first are read at once, in the background.
pub(crate) fn read_entries(
    manifest: Manifest,
    table: &Arc<TableMetadata>,
    paths: &Paths,
    budget: &Budget,
) -> Result<BoxStream<'static, Result<Entries>>> {
    let (table, object) = (Arc::clone(table), paths.object(&manifest.path)?);
    let (batches, expected) = (read_records(object.clone(), budget), manifest.live_files);
    // An Avro file that is cut between two blocks is still valid, so the entries are counted.
    let entries = batches.map(Some).chain(stream::iter([None])).scan(0, move |count, records| {
        future::ready(match records {
            Some(records) => {
                let entries = records.and_then(|own| Entries::try_new(own, &manifest, &table));
                Some(entries.inspect(|own| *count += own.live.len() as i64))
            }
            None => expected.filter(|expected| *count < *expected).map(|expected| {
                bail!(
                    Damaged,
                    "'{object}' has {count} of its {expected} files; restore it from a backup"
                )
            }),
        })
    });
    Ok(entries.boxed())
}

impl Entries {
    fn try_new(records: Records, manifest: &Manifest, table: &TableMetadata) -> Result<Self> {
        let spec_id = manifest.spec_id.or(records.spec_id).unwrap_or(0);
        let values = |(at, field): (usize, &PartitionField)| {
            let value = |row| {
                let tuple = records.get(row).field(DATA_FILE)?.field(PARTITION)?;
                field.field_id.and_then(|id| tuple.field(id)).or_else(|| tuple.parts().nth(at))
            };
            (0..records.len())
                .map(|row| required(value(row), &field.name).map(Value::datum))
                .collect::<Result<_>>()
        };
        let partitions =
            table.spec(spec_id)?.fields.iter().enumerate().map(values).try_collect()?;
        let mut live = vec![];
        for row in 0..records.len() {
            match required(records.get(row).field(STATUS).and_then(Value::long), "status")? {
                0 | 1 => live.push(row),
                2 => {}
                other => bail!(Damaged, "a manifest's entry has the status {other}"),
            }
        }
        Ok(Self { records, spec_id, partitions, live, inherited_sequence: manifest.sequence })
    }

    pub(crate) fn path(&self, row: usize) -> Result<&str> {
        required(self.text(PATH, row), "file_path")
    }

    /// The recorded size of the file, which some writers get wrong.
    pub(crate) fn size(&self, row: usize) -> Option<i64> {
        self.long(SIZE, row)
    }

    /// The data sequence number, which says which deletes apply to which data files.
    pub(crate) fn sequence(&self, row: usize) -> i64 {
        self.records
            .get(row)
            .field(DATA_SEQUENCE)
            .and_then(Value::long)
            .unwrap_or(self.inherited_sequence)
    }

    pub(crate) fn partition(&self, row: usize) -> Partition {
        Partition(self.spec_id, self.partitions.iter().map(|values| values[row].clone()).collect())
    }

    pub(crate) fn record_count(&self, row: usize) -> Option<u64> {
        self.long(RECORD_COUNT, row)?.try_into().ok()
    }

    pub(crate) fn null_count(&self, column: i32, row: usize) -> Option<u64> {
        self.metric(NULL_COUNTS, column, row)?.long()?.try_into().ok()
    }

    /// A column's lower and upper bound.
    pub(crate) fn bounds(&self, column: i32, row: usize) -> [Option<&[u8]>; 2] {
        [LOWER_BOUNDS, UPPER_BOUNDS].map(|field| self.metric(field, column, row)?.bytes())
    }

    /// A column's value in one of an entry's maps, which are arrays of pairs.
    fn metric(&self, field: i32, column: i32, row: usize) -> Option<Value<'_>> {
        self.field(field, row)?.parts().find_map(|pair| {
            let (key, value) = pair.parts().next_tuple()?;
            (key.long()? == i64::from(column)).then_some(value)
        })
    }

    /// A field of an entry's `data_file`.
    fn field(&self, id: i32, row: usize) -> Option<Value<'_>> {
        self.records.get(row).field(DATA_FILE)?.field(id)
    }

    fn long(&self, id: i32, row: usize) -> Option<i64> {
        self.field(id, row)?.long()
    }

    fn text(&self, id: i32, row: usize) -> Option<&str> {
        self.field(id, row)?.text()
    }

    /// The ids of the columns by which an equality delete file's rows match.
    fn equality_ids(&self, row: usize) -> impl Iterator<Item = i32> {
        let ids = self.field(EQUALITY_IDS, row).into_iter().flat_map(Value::parts);
        ids.filter_map(|id| Some(id.long()? as i32))
    }

    /// What an entry's file holds. It fails if Weir cannot read the file.
    pub(crate) fn content(&self, row: usize) -> Result<Content<'_>> {
        let long = |field| self.long(field, row);
        let format = required(self.text(FORMAT, row), "file_format")?;
        let target = self.text(REFERENCED_DATA_FILE, row);
        Ok(match long(CONTENT).unwrap_or(0) {
            1 if format.eq_ignore_ascii_case("puffin") => {
                let start = required(long(CONTENT_OFFSET), "content_offset")?;
                let size = required(long(CONTENT_SIZE), "content_size_in_bytes")?;
                let target = required(target, "referenced_data_file")?;
                Content::Vector { target, bytes: start..start.saturating_add(size) }
            }
            _ if !format.eq_ignore_ascii_case("parquet") => bail!(
                Unsupported,
                "Weir does not implement data or delete files in {}, such as '{}'; rewrite them as Parquet",
                format.to_uppercase(),
                self.path(row)?
            ),
            0 => Content::Data,
            1 => {
                let [lower, upper] = self.bounds(FILE_PATH_ID, row);
                let only =
                    lower.filter(|_| lower == upper).and_then(|own| str::from_utf8(own).ok());
                Content::Positions { target: target.or(only) }
            }
            2 => {
                let ids = self.equality_ids(row).sorted().dedup().collect_vec();
                Content::Equality(required(
                    Some(ids).filter(|own| !own.is_empty()),
                    "equality_ids",
                )?)
            }
            other => bail!(Unsupported, "Weir does not implement files of content {other}"),
        })
    }
}
