//! Reading a manifest's entries.

use std::ops::Range;
use std::sync::Arc;

use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, future, stream};
use itertools::Itertools;

use super::entry::*;
use super::list::{Manifest, required};
use crate::engine::memory::Budget;
use crate::error::bail;
use crate::iceberg::avro::{Records, Value, read_records};
use crate::iceberg::paths::Paths;
use crate::iceberg::spec::{Datum, Partition, PartitionField, TableMetadata};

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
    statuses: Vec<Status>,
    /// The id of each file's first row, which it may have inherited.
    first_row_ids: Vec<Option<i64>>,
    inherited_snapshot_id: i64,
    inherited_sequence: i64,
}

/// Streams a manifest's entries. The first are read at once, in the background.
pub(crate) fn read_entries(
    mut manifest: Manifest,
    table: &Arc<TableMetadata>,
    paths: &Paths,
    budget: &Budget,
) -> Result<BoxStream<'static, Result<Entries>>> {
    let (table, object) = (Arc::clone(table), paths.object(&manifest.path)?);
    let (batches, expected) = (read_records(object.clone(), budget), manifest.live_files());
    // An Avro file that is cut between two blocks is still valid, so the entries are counted.
    let entries = batches.map(Some).chain(stream::iter([None])).scan(0, move |count, records| {
        future::ready(match records {
            Some(records) => {
                let entries = records.and_then(|own| Entries::try_new(own, &mut manifest, &table));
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
    /// Advances the first row id of `manifest` past the ids that these entries inherit.
    fn try_new(records: Records, manifest: &mut Manifest, table: &TableMetadata) -> Result<Self> {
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
        let status =
            |row| match required(records.get(row).field(STATUS).and_then(Value::long), "status")? {
                0 => Ok(Status::Existing),
                1 => Ok(Status::Added),
                2 => Ok(Status::Deleted),
                other => bail!(Damaged, "a manifest's entry has the status {other}"),
            };
        let statuses: Vec<_> = (0..records.len()).map(status).try_collect()?;
        let mut this = Self {
            live: statuses.iter().positions(|own| *own != Status::Deleted).collect(),
            first_row_ids: vec![],
            inherited_snapshot_id: manifest.snapshot_id,
            inherited_sequence: manifest.sequence,
            records,
            spec_id,
            partitions,
            statuses,
        };
        // Without the manifest's first id, no file has ids.
        if let Some(next) = &mut manifest.first_row_id {
            let first_id = |row| {
                this.long(FIRST_ROW_ID, row).or_else(|| {
                    let rows = this
                        .long(RECORD_COUNT, row)
                        .filter(|_| this.status(row) != Status::Deleted)?;
                    Some(std::mem::replace(next, next.saturating_add(rows)))
                })
            };
            this.first_row_ids = (0..this.len()).map(first_id).collect();
        }
        Ok(this)
    }

    /// How many entries there are, live or not.
    pub(crate) fn len(&self) -> usize {
        self.records.len()
    }

    pub(crate) fn status(&self, row: usize) -> Status {
        self.statuses[row]
    }

    /// The snapshot that added the file, or that deleted it.
    pub(crate) fn snapshot_id(&self, row: usize) -> i64 {
        let own = self.records.get(row).field(SNAPSHOT_ID).and_then(Value::long);
        own.unwrap_or(self.inherited_snapshot_id)
    }

    pub(crate) fn first_row_id(&self, row: usize) -> Option<i64> {
        self.first_row_ids.get(row).copied().unwrap_or_else(|| self.long(FIRST_ROW_ID, row))
    }

    pub(crate) fn tags(&self, row: usize) -> Option<&str> {
        self.text(TAGS, row)
    }

    pub(crate) fn kind(&self, row: usize) -> Result<FileKind> {
        Ok(match self.long(CONTENT, row).unwrap_or(0) {
            0 => FileKind::Data,
            1 => FileKind::Positions,
            2 => FileKind::Equality,
            other => bail!(Unsupported, "Weir does not implement files of content {other}"),
        })
    }

    /// The only data file that some position deletes are of, if their entry shows that there is one.
    pub(crate) fn only_target(&self, row: usize) -> Option<&str> {
        let [lower, upper] = self.bounds(FILE_PATH_ID, row);
        let by_bounds = || str::from_utf8(lower.filter(|_| lower == upper)?).ok();
        let target = self.text(REFERENCED_DATA_FILE, row).or_else(by_bounds);
        target.filter(|_| matches!(self.kind(row), Ok(FileKind::Positions)))
    }

    /// An entry, with all that it inherits, to be written to another manifest.
    pub(crate) fn entry(&self, row: usize) -> Result<Entry> {
        let items = |field| self.field(field, row).into_iter().flat_map(Value::parts);
        let pairs = |field| items(field).filter_map(|pair| pair.parts().next_tuple::<(_, _)>());
        let counts = |field| {
            pairs(field).filter_map(|(id, own)| Some((id.long()? as i32, own.long()?))).collect()
        };
        let bounds = |field| {
            pairs(field)
                .filter_map(|(id, own)| Some((id.long()? as i32, own.bytes()?.into())))
                .collect()
        };
        let metrics = FileMetrics {
            column_sizes: counts(COLUMN_SIZES),
            value_counts: counts(VALUE_COUNTS),
            null_counts: counts(NULL_COUNTS),
            nan_counts: counts(NAN_COUNTS),
            lower_bounds: bounds(LOWER_BOUNDS),
            upper_bounds: bounds(UPPER_BOUNDS),
            split_offsets: items(SPLIT_OFFSETS).filter_map(Value::long).collect(),
        };
        let file = DataFile {
            kind: self.kind(row)?,
            path: self.path(row)?.to_owned(),
            format: required(self.text(FORMAT, row), "file_format")?.to_owned(),
            partition: self.partition(row),
            record_count: required(self.long(RECORD_COUNT, row), "record_count")?,
            size: required(self.size(row), "file_size_in_bytes")?,
            metrics,
            key_metadata: self.field(KEY_METADATA, row).and_then(Value::bytes).map(Vec::from),
            equality_ids: self.equality_ids(row).map(i64::from).collect(),
            sort_order_id: self.long(SORT_ORDER_ID, row),
            first_row_id: self.first_row_id(row),
            referenced_data_file: self.text(REFERENCED_DATA_FILE, row).map(str::to_owned),
            content_offset: self.long(CONTENT_OFFSET, row),
            content_size: self.long(CONTENT_SIZE, row),
            tags: self.tags(row).map(str::to_owned),
        };
        // Only an added entry inherits this one, unless the manifest is of version 1.
        let inherits = self.status(row) == Status::Added || self.inherited_sequence == 0;
        let file_sequence = self.records.get(row).field(FILE_SEQUENCE).and_then(Value::long);
        Ok(Entry {
            status: self.status(row),
            snapshot_id: self.snapshot_id(row),
            data_sequence: Some(self.sequence(row)),
            file_sequence: file_sequence.or(inherits.then_some(self.inherited_sequence)),
            file,
        })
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
        Ok(match self.kind(row)? {
            FileKind::Positions if format.eq_ignore_ascii_case("puffin") => {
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
            FileKind::Data => Content::Data,
            FileKind::Positions => Content::Positions { target: self.only_target(row) },
            FileKind::Equality => {
                let ids = self.equality_ids(row).sorted().dedup().collect_vec();
                Content::Equality(required(
                    Some(ids).filter(|own| !own.is_empty()),
                    "equality_ids",
                )?)
            }
        })
    }
}
