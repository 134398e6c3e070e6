//! Reading and writing a snapshot's manifest list.

use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future, stream};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::entry::Status;
use crate::engine::memory::Budget;
use crate::error::{bail, error};
use crate::iceberg::avro::writer::{Encoded, array, field, optional_field, record};
use crate::iceberg::avro::{Records, Value, read_records};
use crate::iceberg::paths::Paths;
use crate::iceberg::spec::Snapshot;

const PATH: i32 = 500;
const LENGTH: i32 = 501;
const SPEC_ID: i32 = 502;
const SNAPSHOT_ID: i32 = 503;
const PARTITIONS: i32 = 507;
const CONTAINS_NULL: i32 = 509;
const BOUNDS: [i32; 2] = [510, 511];
const SEQUENCE: i32 = 515;
const MIN_SEQUENCE: i32 = 516;
const CONTENT: i32 = 517;
const CONTAINS_NAN: i32 = 518;
const KEY_METADATA: i32 = 519;
const FIRST_ROW_ID: i32 = 520;

/// The counts of files and of rows, by [`Status`].
const FILE_COUNTS: [i32; 3] = [505, 504, 506];
const ROW_COUNTS: [i32; 3] = [513, 512, 514];

/// The order in which a list has those counts, and their names there.
const COUNTED: [(Status, &str); 3] =
    [(Status::Added, "added"), (Status::Existing, "existing"), (Status::Deleted, "deleted")];

/// A manifest, as its list describes it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub path: String,
    pub length: i64,
    /// Without a list, only the manifest's own header has it.
    pub spec_id: Option<i32>,
    /// Whether its files are delete files, and not data files.
    pub has_deletes: bool,
    /// That of the snapshot that added it, which its entries inherit if they have none.
    pub snapshot_id: i64,
    /// Inherited in the same way.
    pub sequence: i64,
    /// The least data sequence number of its live entries.
    pub min_sequence: i64,
    /// How many files and rows it has of each [`Status`]. Version 1 may not say.
    pub files: [Option<i64>; 3],
    pub rows: [Option<i64>; 3],
    /// For each field of the spec, the values that its files have.
    pub partitions: Option<Vec<FieldSummary>>,
    pub key_metadata: Option<Vec<u8>>,
    /// The first id for the rows of its files that have none of their own.
    pub first_row_id: Option<i64>,
    /// How many rows those are, if Weir has just written the manifest.
    pub rows_without_ids: Option<i64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct FieldSummary {
    pub may_have_null: bool,
    pub has_nan: Option<bool>,
    /// The lower and the upper bound of the values that are neither null nor NaN.
    pub bounds: [Option<Vec<u8>>; 2],
}

fn live(counts: [Option<i64>; 3]) -> Option<i64> {
    Some(counts[Status::Existing as usize]?.saturating_add(counts[Status::Added as usize]?))
}

impl Manifest {
    pub(crate) fn live_files(&self) -> Option<i64> {
        live(self.files)
    }

    pub(crate) fn live_rows(&self) -> Option<i64> {
        live(self.rows)
    }

    /// Whether it has all that a list of version 2 requires.
    pub(crate) fn is_described(&self) -> bool {
        self.spec_id.is_some() && self.files.iter().chain(&self.rows).all(Option::is_some)
    }

    fn read(record: Value) -> Result<Self> {
        let long = |id| record.field(id)?.long();
        let summary = |own: Value| FieldSummary {
            may_have_null: own.field(CONTAINS_NULL).and_then(Value::flag) != Some(false),
            has_nan: own.field(CONTAINS_NAN).and_then(Value::flag),
            bounds: BOUNDS.map(|id| own.field(id)?.bytes().map(Vec::from)),
        };
        Ok(Self {
            path: required(record.field(PATH).and_then(Value::text), "manifest_path")?.to_owned(),
            length: long(LENGTH).unwrap_or(0),
            spec_id: long(SPEC_ID).map(|id| id as i32),
            has_deletes: long(CONTENT).is_some_and(|content| content != 0),
            snapshot_id: long(SNAPSHOT_ID).unwrap_or(0),
            sequence: long(SEQUENCE).unwrap_or(0),
            min_sequence: long(MIN_SEQUENCE).unwrap_or(0),
            files: FILE_COUNTS.map(long),
            rows: ROW_COUNTS.map(long),
            partitions: (record.field(PARTITIONS).filter(|own| !own.is_null()))
                .map(|own| own.parts().map(summary).collect()),
            key_metadata: record.field(KEY_METADATA).and_then(Value::bytes).map(Vec::from),
            first_row_id: long(FIRST_ROW_ID),
            rows_without_ids: None,
        })
    }

    /// The Avro schema of a list's records.
    pub(crate) fn schema(is_version_3: bool) -> serde_json::Value {
        let counts = |ids: [i32; 3], unit: &str, kind: &str| {
            COUNTED.map(|(status, name)| {
                field(ids[status as usize], &format!("{name}_{unit}_count"), kind)
            })
        };
        let summary = vec![
            field(CONTAINS_NULL, "contains_null", "boolean"),
            optional_field(CONTAINS_NAN, "contains_nan", "boolean"),
            optional_field(BOUNDS[0], "lower_bound", "bytes"),
            optional_field(BOUNDS[1], "upper_bound", "bytes"),
        ];
        let mut fields = vec![
            field(PATH, "manifest_path", "string"),
            field(LENGTH, "manifest_length", "long"),
            field(SPEC_ID, "partition_spec_id", "int"),
            field(CONTENT, "content", "int"),
            field(SEQUENCE, "sequence_number", "long"),
            field(MIN_SEQUENCE, "min_sequence_number", "long"),
            field(SNAPSHOT_ID, "added_snapshot_id", "long"),
        ];
        fields.extend(counts(FILE_COUNTS, "files", "int"));
        fields.extend(counts(ROW_COUNTS, "rows", "long"));
        fields.push(optional_field(PARTITIONS, "partitions", array(508, record("r508", summary))));
        fields.push(optional_field(KEY_METADATA, "key_metadata", "bytes"));
        fields.extend(is_version_3.then(|| optional_field(FIRST_ROW_ID, "first_row_id", "long")));
        record("manifest_file", fields)
    }

    /// Its record of [`Self::schema`]. It must be [described](Self::is_described).
    pub(crate) fn encode(&self, is_version_3: bool) -> Encoded {
        let (mut to, spec_id) = (Encoded::default(), self.spec_id.unwrap_or(0).into());
        to.bytes(&self.path);
        let content = self.has_deletes.into();
        for number in
            [self.length, spec_id, content, self.sequence, self.min_sequence, self.snapshot_id]
        {
            to.long(number);
        }
        for counts in [self.files, self.rows] {
            COUNTED.iter().for_each(|(status, _)| to.long(counts[*status as usize].unwrap_or(0)));
        }
        to.optional(self.partitions.as_ref(), |to, summaries| {
            to.array(summaries, |to, summary| {
                to.flag(summary.may_have_null);
                to.optional(summary.has_nan, Encoded::flag);
                summary.bounds.iter().for_each(|bound| to.optional(bound.as_ref(), Encoded::bytes));
            })
        });
        to.optional(self.key_metadata.as_ref(), Encoded::bytes);
        if is_version_3 {
            to.optional(self.first_row_id, Encoded::long);
        }
        to
    }
}

/// Streams a snapshot's manifests.
pub(crate) fn read_manifests(
    snapshot: &Snapshot,
    paths: &Paths,
    budget: &Budget,
) -> Result<BoxStream<'static, Result<Manifest>>> {
    let batches: BoxStream<Result<Vec<Manifest>>> = match (
        &snapshot.manifest_list,
        &snapshot.manifests,
    ) {
        (Some(list), _) => {
            let (list, expected) = (paths.object(list)?, snapshot.file_counts());
            let batches = read_records(list.clone(), budget).map(Some).chain(stream::iter([None]));
            // An Avro file that is cut between two blocks is still valid, so the files are counted.
            let read = move |counts: &mut [i64; 2], records: Option<Result<Records>>| {
                let Some(records) = records.transpose()? else {
                    if counts.iter().zip(expected).any(|(count, expected)| *count < expected) {
                        bail!(
                            Damaged,
                            "'{list}' lists fewer files than its snapshot has; restore it from a backup"
                        );
                    }
                    return Ok(vec![]);
                };
                let manifests: Vec<_> =
                    (0..records.len()).map(|row| Manifest::read(records.get(row))).try_collect()?;
                for manifest in &manifests {
                    let count = &mut counts[usize::from(manifest.has_deletes)];
                    *count = count.saturating_add(manifest.live_files().unwrap_or(i64::MAX));
                }
                Ok(manifests)
            };
            batches
                .scan([0; 2], move |counts, records| future::ready(Some(read(counts, records))))
                .boxed()
        }
        (None, Some(all)) => {
            let manifest = |path: &String| Manifest {
                path: path.clone(),
                snapshot_id: snapshot.snapshot_id as i64,
                ..Manifest::default()
            };
            stream::iter([Ok(all.iter().map(manifest).collect())]).boxed()
        }
        (None, None) => bail!(Damaged, "its snapshot {} has no manifests", snapshot.snapshot_id),
    };
    Ok(batches.map_ok(|some| stream::iter(some).map(Ok)).try_flatten().boxed())
}

/// The value of a field that the specification requires.
pub(super) fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| {
        error!(Damaged, "a manifest, or the list of them, has no {name}; restore it from a backup")
    })
}
