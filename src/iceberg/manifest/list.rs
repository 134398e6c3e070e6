//! Reading a snapshot's manifest list.

use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, future, stream};
use itertools::Itertools;

use crate::engine::memory::Budget;
use crate::error::{bail, error};
use crate::iceberg::avro::{Records, Value, read_records};
use crate::iceberg::paths::Paths;
use crate::iceberg::spec::Snapshot;

const PATH: i32 = 500;
const SPEC_ID: i32 = 502;
const ADDED_FILES: i32 = 504;
const EXISTING_FILES: i32 = 505;
const PARTITIONS: i32 = 507;
const CONTAINS_NULL: i32 = 509;
const BOUNDS: [i32; 2] = [510, 511];
const SEQUENCE: i32 = 515;
const CONTENT: i32 = 517;

/// A manifest, as its list describes it.
#[derive(Debug, Default)]
pub(crate) struct Manifest {
    pub(super) path: String,
    /// Without a list, only the manifest's own header has it.
    pub spec_id: Option<i32>,
    /// Whether its files are delete files, and not data files.
    pub has_deletes: bool,
    /// The data sequence number of its entries that have none of their own.
    pub(super) sequence: i64,
    /// How many live files it has. Version 1 may not say.
    pub live_files: Option<i64>,
    /// For each field of the spec, the values that its files have.
    pub partitions: Vec<FieldSummary>,
}

#[derive(Debug)]
pub(crate) struct FieldSummary {
    pub may_have_null: bool,
    /// The lower and the upper bound of the values that are neither null nor NaN.
    pub bounds: [Option<Vec<u8>>; 2],
}

impl Manifest {
    fn read(record: Value) -> Result<Self> {
        let long = |id| record.field(id)?.long();
        let summary = |own: Value| FieldSummary {
            may_have_null: own.field(CONTAINS_NULL).and_then(Value::flag) != Some(false),
            bounds: BOUNDS.map(|id| own.field(id)?.bytes().map(Vec::from)),
        };
        Ok(Self {
            path: required(record.field(PATH).and_then(Value::text), "manifest_path")?.to_owned(),
            spec_id: long(SPEC_ID).map(|id| id as i32),
            has_deletes: long(CONTENT).is_some_and(|content| content != 0),
            sequence: long(SEQUENCE).unwrap_or(0),
            live_files: long(ADDED_FILES)
                .zip(long(EXISTING_FILES))
                .map(|(a, b)| a.saturating_add(b)),
            partitions: record
                .field(PARTITIONS)
                .into_iter()
                .flat_map(Value::parts)
                .map(summary)
                .collect(),
        })
    }
}

/// Streams a snapshot's manifests, some at a time.
pub(crate) fn read_manifests(
    snapshot: &Snapshot,
    paths: &Paths,
    budget: &Budget,
) -> Result<BoxStream<'static, Result<Vec<Manifest>>>> {
    Ok(match (&snapshot.manifest_list, &snapshot.manifests) {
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
                    *count = count.saturating_add(manifest.live_files.unwrap_or(i64::MAX));
                }
                Ok(manifests)
            };
            batches
                .scan([0; 2], move |counts, records| future::ready(Some(read(counts, records))))
                .boxed()
        }
        (None, Some(all)) => {
            let manifest = |path: &String| Manifest { path: path.clone(), ..Manifest::default() };
            stream::iter([Ok(all.iter().map(manifest).collect())]).boxed()
        }
        (None, None) => bail!(Damaged, "its snapshot {} has no manifests", snapshot.snapshot_id),
    })
}

/// The value of a field that the specification requires.
pub(super) fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| {
        error!(Damaged, "a manifest, or the list of them, has no {name}; restore it from a backup")
    })
}
