//! File actions as rows of Arrow batches, the form in which they pass between operators.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int32Array, Int64Array, MapBuilder, MapFieldNames,
    RecordBatch, StringArray, StringBuilder, StringViewArray, StructArray,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{
    DataType, Field, Fields, Int32Type, Int64Type, Schema, SchemaRef,
};
use datafusion::error::Result;

use super::file::{ActionPurpose, Descriptor, FileAction, StringMap};
use super::row_ids::RowDefaults;

pub(crate) const PATH: usize = 0;
pub(crate) const PARTITION_VALUES: usize = 1;
pub(crate) const SIZE: usize = 2;
pub(crate) const MODIFICATION_TIME: usize = 3;
pub(crate) const DATA_CHANGE: usize = 4;
pub(crate) const STATS: usize = 5;
pub(crate) const TAGS: usize = 6;
pub(crate) const DELETION_VECTOR: usize = 7;
pub(crate) const BASE_ROW_ID: usize = 8;
pub(crate) const DEFAULT_ROW_COMMIT_VERSION: usize = 9;
pub(crate) const CLUSTERING_PROVIDER: usize = 10;
pub(crate) const DELETION_TIMESTAMP: usize = 11;
pub(crate) const EXTENDED_FILE_METADATA: usize = 12;
const PURPOSE: usize = 13;
pub(crate) const REMOVED: usize = 14;

/// The Arrow type of a [`StringMap`], with the names that Parquet gives its parts.
pub(crate) fn string_map_type() -> DataType {
    let key = Field::new("key", DataType::Utf8, false);
    let value = Field::new("value", DataType::Utf8, true);
    DataType::Map(Arc::new(Field::new_struct("key_value", vec![key, value], false)), false)
}

fn descriptor_fields() -> Fields {
    Fields::from(vec![
        Field::new("storageType", DataType::Utf8, true),
        Field::new("pathOrInlineDv", DataType::Utf8, true),
        Field::new("offset", DataType::Int32, true),
        Field::new("sizeInBytes", DataType::Int32, true),
        Field::new("cardinality", DataType::Int64, true),
    ])
}

/// The schema of file rows, which has the fields of a [`FileAction`].
pub(crate) fn schema() -> SchemaRef {
    static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
        let columns = [
            ("path", DataType::Utf8),
            ("partitionValues", string_map_type()),
            ("size", DataType::Int64),
            ("modificationTime", DataType::Int64),
            ("dataChange", DataType::Boolean),
            ("stats", DataType::Utf8View),
            ("tags", string_map_type()),
            ("deletionVector", DataType::Struct(descriptor_fields())),
            ("baseRowId", DataType::Int64),
            ("defaultRowCommitVersion", DataType::Int64),
            ("clusteringProvider", DataType::Utf8),
            ("deletionTimestamp", DataType::Int64),
            ("extendedFileMetadata", DataType::Boolean),
            ("purpose", DataType::Int64),
            ("removed", DataType::Boolean),
        ];
        Arc::new(Schema::new(columns.map(|(name, kind)| Field::new(name, kind, true)).to_vec()))
    });
    Arc::clone(&SCHEMA)
}

/// Turns actions into file rows.
pub(crate) fn encode(actions: &[FileAction]) -> Result<RecordBatch> {
    fn column<'a, A: Array + FromIterator<T> + 'static, T>(
        actions: &'a [FileAction],
        value: impl Fn(&'a FileAction) -> T,
    ) -> ArrayRef {
        Arc::new(actions.iter().map(value).collect::<A>())
    }
    let vectors = vec![
        column::<StringArray, _>(actions, |a| Some(&a.deletion_vector.as_ref()?.storage_type)),
        column::<StringArray, _>(actions, |a| Some(&a.deletion_vector.as_ref()?.path_or_inline_dv)),
        column::<Int32Array, _>(actions, |a| a.deletion_vector.as_ref()?.offset),
        column::<Int32Array, _>(actions, |a| Some(a.deletion_vector.as_ref()?.size_in_bytes)),
        column::<Int64Array, _>(actions, |a| Some(a.deletion_vector.as_ref()?.cardinality)),
    ];
    let has_vector: NullBuffer = actions.iter().map(|a| a.deletion_vector.is_some()).collect();
    let columns = vec![
        column::<StringArray, _>(actions, |a| Some(&a.path)),
        encode_maps(actions.iter().map(|a| a.partition_values.as_ref()))?,
        column::<Int64Array, _>(actions, |a| a.size),
        column::<Int64Array, _>(actions, |a| a.modification_time),
        column::<BooleanArray, _>(actions, |a| Some(a.data_change)),
        column::<StringViewArray, _>(actions, |a| a.stats.as_deref()),
        encode_maps(actions.iter().map(|a| a.tags.as_ref()))?,
        Arc::new(StructArray::try_new(descriptor_fields(), vectors, Some(has_vector))?),
        column::<Int64Array, _>(actions, |a| a.base_row_id),
        column::<Int64Array, _>(actions, |a| a.default_row_commit_version),
        column::<StringArray, _>(actions, |a| a.clustering_provider.as_deref()),
        column::<Int64Array, _>(actions, |a| a.deletion_timestamp),
        column::<BooleanArray, _>(actions, |a| a.extended_file_metadata),
        column::<Int64Array, _>(actions, |a| Some(a.purpose as i64)),
        column::<BooleanArray, _>(actions, |a| Some(a.removed)),
    ];
    Ok(RecordBatch::try_new(schema(), columns)?)
}

fn encode_maps<'a>(maps: impl Iterator<Item = Option<&'a StringMap>>) -> Result<ArrayRef> {
    let names =
        MapFieldNames { entry: "key_value".into(), key: "key".into(), value: "value".into() };
    let strings = || StringBuilder::with_capacity(0, 0);
    let mut builder = MapBuilder::new(Some(names), strings(), strings());
    for map in maps {
        for (key, value) in map.into_iter().flatten() {
            builder.keys().append_value(key);
            builder.values().append_option(value.as_ref());
        }
        builder.append(map.is_some())?;
    }
    Ok(Arc::new(builder.finish()))
}

/// A view of a batch whose leading columns are those of [`schema`].
#[derive(Clone, Copy)]
pub(crate) struct FileRows<'a>(pub &'a RecordBatch);

impl<'a> FileRows<'a> {
    /// Every row, as an action.
    pub(crate) fn actions(self) -> impl Iterator<Item = FileAction> + 'a {
        (0..self.0.num_rows()).map(move |row| self.action(row))
    }

    /// One row, as an action.
    pub(crate) fn action(self, row: usize) -> FileAction {
        let column = |index| self.0.column(index);
        FileAction {
            path: self.path(row).to_owned(),
            partition_values: map_at(column(PARTITION_VALUES), row),
            size: long_at(column(SIZE), row),
            modification_time: long_at(column(MODIFICATION_TIME), row),
            data_change: flag_at(column(DATA_CHANGE), row).unwrap_or(false),
            stats: self.stats().is_valid(row).then(|| self.stats().value(row).to_owned()),
            tags: map_at(column(TAGS), row),
            deletion_vector: self.deletion_vector(row),
            base_row_id: long_at(column(BASE_ROW_ID), row),
            default_row_commit_version: long_at(column(DEFAULT_ROW_COMMIT_VERSION), row),
            clustering_provider: text_at(column(CLUSTERING_PROVIDER), row).map(str::to_owned),
            deletion_timestamp: long_at(column(DELETION_TIMESTAMP), row),
            extended_file_metadata: flag_at(column(EXTENDED_FILE_METADATA), row),
            removed: self.removed().value(row),
            purpose: ActionPurpose::ALL[long_at(column(PURPOSE), row).unwrap_or(0) as usize],
        }
    }

    /// The path of one row, as logged.
    pub(crate) fn path(self, row: usize) -> &'a str {
        text_at(self.0.column(PATH), row).unwrap_or_default()
    }

    /// The statistics of every row, in the format's spelling.
    pub(crate) fn stats(self) -> &'a StringViewArray {
        self.0.column(STATS).as_string_view()
    }

    /// The size of each row's data file.
    pub(crate) fn sizes(self) -> impl Iterator<Item = u64> + 'a {
        let sizes = self.0.column(SIZE).as_primitive::<Int64Type>();
        sizes.iter().map(|size| size.unwrap_or(0).max(0) as u64)
    }

    /// Which rows are tombstones.
    pub(crate) fn removed(self) -> &'a BooleanArray {
        self.0.column(REMOVED).as_boolean()
    }

    /// How many rows of one row's file are deleted.
    pub(crate) fn deleted_rows(self, row: usize) -> u64 {
        let vectors = self.0.column(DELETION_VECTOR);
        let count = vectors.is_valid(row).then(|| long_at(vectors.as_struct().column(4), row));
        count.flatten().unwrap_or(0).max(0) as u64
    }

    /// The `baseRowId` and `defaultRowCommitVersion` of one row's file.
    pub(crate) fn fresh(self, row: usize) -> RowDefaults {
        let [first_id, version] =
            [BASE_ROW_ID, DEFAULT_ROW_COMMIT_VERSION].map(|at| long_at(self.0.column(at), row));
        RowDefaults { first_id, version }
    }

    /// The deletion vector of one row.
    pub(crate) fn deletion_vector(self, row: usize) -> Option<Descriptor> {
        let vectors = self.0.column(DELETION_VECTOR);
        let fields = vectors.is_valid(row).then(|| vectors.as_struct().columns())?;
        let int_at = |array: &ArrayRef| {
            array.is_valid(row).then(|| array.as_primitive::<Int32Type>().value(row))
        };
        Some(Descriptor {
            storage_type: text_at(&fields[0], row)?.to_owned(),
            path_or_inline_dv: text_at(&fields[1], row).unwrap_or_default().to_owned(),
            offset: int_at(&fields[2]),
            size_in_bytes: int_at(&fields[3]).unwrap_or(0),
            cardinality: long_at(&fields[4], row).unwrap_or(0),
        })
    }

    /// Each row's logged value of the partition column with this physical name.
    pub(crate) fn partition_values(self, column: &'a str) -> impl Iterator<Item = Option<&'a str>> {
        let maps = self.0.column(PARTITION_VALUES).as_map();
        let (keys, values) = (maps.keys().as_string::<i32>(), maps.values());
        maps.value_offsets().windows(2).enumerate().map(move |(row, ends)| {
            let mut entries = maps.is_valid(row).then_some(ends[0] as usize..ends[1] as usize)?;
            let entry = entries.find(|&entry| keys.value(entry).eq_ignore_ascii_case(column))?;
            text_at(values, entry).filter(|value| !value.is_empty())
        })
    }
}

fn text_at(array: &ArrayRef, row: usize) -> Option<&str> {
    array.is_valid(row).then(|| array.as_string::<i32>().value(row))
}

fn long_at(array: &ArrayRef, row: usize) -> Option<i64> {
    array.is_valid(row).then(|| array.as_primitive::<Int64Type>().value(row))
}

fn flag_at(array: &ArrayRef, row: usize) -> Option<bool> {
    array.is_valid(row).then(|| array.as_boolean().value(row))
}

fn map_at(array: &ArrayRef, row: usize) -> Option<StringMap> {
    let maps = array.is_valid(row).then(|| array.as_map())?;
    let entries = maps.value_offsets()[row] as usize..maps.value_offsets()[row + 1] as usize;
    let entry = |at| {
        let key = text_at(maps.keys(), at)?.to_owned();
        Some((key, text_at(maps.values(), at).map(str::to_owned)))
    };
    Some(entries.filter_map(entry).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn actions_survive_the_round_trip() {
        let add: FileAction = serde_json::from_str(
            r#"{"path":"a%20b","partitionValues":{"p":null,"q":"1"},"size":5,"modificationTime":6,
                "dataChange":true,"stats":"{}","tags":{"k":"v"},"baseRowId":7,
                "defaultRowCommitVersion":8,"clusteringProvider":"liquid","deletionVector":
                {"storageType":"u","pathOrInlineDv":"x","offset":1,"sizeInBytes":2,"cardinality":3}}"#,
        )
        .unwrap();
        let actions = [add.removal(true), add, FileAction::default()];
        let batch = encode(&actions).unwrap();
        assert_eq!(FileRows(&batch).actions().collect::<Vec<_>>(), actions);
        let values: Vec<_> = FileRows(&batch).partition_values("q").collect();
        assert_eq!(values, [Some("1"), Some("1"), None]);
    }
}
