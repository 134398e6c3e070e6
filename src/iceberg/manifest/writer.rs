//! Writing a manifest as a stream, and summing it up for its list.

use datafusion::error::Result;
use itertools::Itertools;
use serde_json::{Value, json};

use super::entry::*;
use super::list::{FieldSummary, Manifest};
use crate::error::{bail, error};
use crate::iceberg::avro::writer::{AvroWriter, Encoded, array, field, optional_field, record};
use crate::iceberg::spec::{
    Datum, PartitionField, PartitionSpec, Primitive, Schema, TableMetadata,
};
use crate::storage::Upload;

/// Writes the entries of one spec, and of either data files or delete files.
pub(crate) struct ManifestWriter {
    file: AvroWriter,
    is_version_3: bool,
    /// For each field of the spec, its type and its values so far.
    partitions: Vec<(Primitive, ValueRange)>,
    manifest: Manifest,
}

#[derive(Default)]
struct ValueRange {
    has_null: bool,
    has_nan: bool,
    bounds: Option<[Datum; 2]>,
}

impl ValueRange {
    fn add(&mut self, value: Option<&Datum>) {
        match (value, &mut self.bounds) {
            (None, _) => self.has_null = true,
            (Some(value), _) if value.is_nan() => self.has_nan = true,
            (Some(value), None) => self.bounds = Some([value.clone(), value.clone()]),
            (Some(value), Some([least, _])) if value.compare(least).is_lt() => {
                *least = value.clone()
            }
            (Some(value), Some([_, most])) if value.compare(most).is_gt() => *most = value.clone(),
            _ => {}
        }
    }
}

impl ManifestWriter {
    /// `manifest` has the path of `upload`, the spec, the content and the snapshot.
    pub(crate) fn try_new(
        upload: Upload,
        manifest: Manifest,
        table: &TableMetadata,
        schema: &Schema,
    ) -> Result<Self> {
        let spec = table.spec(manifest.spec_id.unwrap_or_default())?;
        let types: Vec<_> =
            spec.fields.iter().map(|own| partition_type(own, table, schema)).try_collect()?;
        let avro_field = |((field, kind), position): ((&PartitionField, _), i32)| {
            let id = field.field_id.unwrap_or(position);
            optional_field(id, &avro_name(&field.name), avro_type(kind, id))
        };
        let fields = spec.fields.iter().zip(&types).zip(PartitionSpec::FIRST_FIELD_ID..);
        let is_version_3 = table.format_version >= 3;
        let entry = entry_schema(fields.map(avro_field).collect(), is_version_3);
        let header = vec![
            ("schema", json!(schema).to_string()),
            ("schema-id", schema.schema_id.to_string()),
            ("partition-spec", json!(spec.fields).to_string()),
            ("partition-spec-id", spec.spec_id.to_string()),
            ("format-version", table.format_version.to_string()),
            ("content", if manifest.has_deletes { "deletes" } else { "data" }.to_owned()),
        ];
        Ok(Self {
            file: AvroWriter::new(upload, &entry, header),
            is_version_3,
            partitions: types.into_iter().map(|kind| (kind, ValueRange::default())).collect(),
            manifest: Manifest {
                files: [Some(0); 3],
                rows: [Some(0); 3],
                rows_without_ids: Some(0),
                min_sequence: i64::MAX,
                ..manifest
            },
        })
    }

    pub(crate) fn bytes_written(&self) -> u64 {
        self.file.bytes_sent
    }

    pub(crate) async fn push(&mut self, entry: &Entry) -> Result<()> {
        let (file, metrics, mut to) = (&entry.file, &entry.file.metrics, Encoded::default());
        to.long(entry.status as i64);
        for number in [Some(entry.snapshot_id), entry.data_sequence, entry.file_sequence] {
            to.optional(number, Encoded::long);
        }
        to.long(file.kind as i64);
        to.bytes(&file.path);
        to.bytes(&file.format);
        for ((kind, range), value) in self.partitions.iter_mut().zip(&file.partition.1) {
            range.add(value.as_ref());
            to.long(value.is_some().into());
            if value.as_ref().is_some_and(|value| put_datum(&mut to, value, kind).is_none()) {
                bail!(
                    Unsupported,
                    "a partition value of '{}' does not fit its type, {kind}",
                    file.path
                );
            }
        }
        to.long(file.record_count);
        to.long(file.size);
        let FileMetrics { column_sizes, value_counts, null_counts, nan_counts, .. } = metrics;
        for counts in [column_sizes, value_counts, null_counts, nan_counts] {
            to.optional_array(counts, |to, &(id, count)| {
                to.long(id.into());
                to.long(count);
            });
        }
        for bounds in [&metrics.lower_bounds, &metrics.upper_bounds] {
            to.optional_array(bounds, |to, (id, bound)| {
                to.long((*id).into());
                to.bytes(bound);
            });
        }
        to.optional(file.key_metadata.as_ref(), Encoded::bytes);
        for numbers in [&metrics.split_offsets, &file.equality_ids] {
            to.optional_array(numbers, |to, number| to.long(*number));
        }
        to.optional(file.sort_order_id, Encoded::long);
        to.optional(file.referenced_data_file.as_ref(), Encoded::bytes);
        if self.is_version_3 {
            for number in [file.first_row_id, file.content_offset, file.content_size] {
                to.optional(number, Encoded::long);
            }
        }
        to.optional(file.tags.as_ref(), Encoded::bytes);
        self.count(entry);
        self.file.push(to).await
    }

    fn count(&mut self, entry: &Entry) {
        let (manifest, rows) = (&mut self.manifest, entry.file.record_count);
        let add =
            |total: &mut Option<i64>, more| *total = total.map(|own| own.saturating_add(more));
        add(&mut manifest.files[entry.status as usize], 1);
        add(&mut manifest.rows[entry.status as usize], rows);
        if entry.status != Status::Deleted {
            manifest.min_sequence =
                manifest.min_sequence.min(entry.data_sequence.unwrap_or(i64::MAX));
            if entry.file.first_row_id.is_none() {
                add(&mut manifest.rows_without_ids, rows);
            }
        }
    }

    /// The manifest. Its commit gives it a sequence number, and lowers its least one to that.
    pub(crate) async fn finish(self) -> Result<Manifest> {
        let summary = |(kind, range): (Primitive, ValueRange)| FieldSummary {
            may_have_null: range.has_null,
            has_nan: Some(range.has_nan),
            bounds: range
                .bounds
                .map_or([None, None], |both| both.map(|own| Some(own.to_bytes(&kind)))),
        };
        let partitions = Some(self.partitions.into_iter().map(summary).collect());
        Ok(Manifest { length: self.file.finish().await? as i64, partitions, ..self.manifest })
    }
}

/// The type of a partition field's values. Its column may have been dropped from `schema`.
pub(crate) fn partition_type(
    field: &PartitionField,
    table: &TableMetadata,
    schema: &Schema,
) -> Result<Primitive> {
    let mut schemas = [schema].into_iter().chain(table.schemas.iter().rev());
    let source = schemas.find_map(|own| own.field(field.source_id?)?.primitive());
    source.and_then(|source| field.transform.result_type(source)).ok_or_else(|| {
        let PartitionField { name, transform, .. } = field;
        error!(
            Unsupported,
            "Weir does not implement the transform {transform} of its partition field '{name}'"
        )
    })
}

/// The bytes of the `fixed` in which Avro has a decimal of this precision.
fn decimal_bytes(precision: u8) -> usize {
    let bits = u128::BITS - (10_u128.pow(precision.into()) - 1).leading_zeros();
    bits as usize / 8 + 1
}

fn avro_type(kind: &Primitive, field_id: i32) -> Value {
    let name = format!("fixed_{field_id}");
    match *kind {
        Primitive::Date => json!({"type": "int", "logicalType": "date"}),
        Primitive::Time => json!({"type": "long", "logicalType": "time-micros"}),
        Primitive::Timestamp { is_nanos, has_zone } => {
            let unit = if is_nanos { "timestamp-nanos" } else { "timestamp-micros" };
            json!({"type": "long", "logicalType": unit, "adjust-to-utc": has_zone})
        }
        Primitive::Decimal(precision, scale) => json!({
            "type": "fixed", "name": name, "size": decimal_bytes(precision),
            "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
        Primitive::Uuid => {
            json!({"type": "fixed", "name": name, "size": 16, "logicalType": "uuid"})
        }
        Primitive::Fixed(size) => json!({"type": "fixed", "name": name, "size": size}),
        Primitive::Binary => json!("bytes"),
        _ => json!(kind.to_string()),
    }
}

/// Gives `None` for a value that is not of type `kind`.
fn put_datum(to: &mut Encoded, value: &Datum, kind: &Primitive) -> Option<()> {
    use Primitive::*;
    match (value, kind) {
        (Datum::Long(value), Int | Long | Date | Time | Timestamp { .. }) => to.long(*value),
        (Datum::Decimal(unscaled), Decimal(precision, _)) => {
            let size = Some(decimal_bytes(*precision))
                .filter(|size| value.to_bytes(kind).len() <= *size)?;
            to.0.extend(&unscaled.to_be_bytes()[16 - size..]);
        }
        (Datum::Bytes(bytes), String | Binary) => to.bytes(bytes),
        (Datum::Bytes(bytes), Uuid) if bytes.len() == 16 => to.0.extend(bytes),
        (Datum::Bytes(bytes), Fixed(size)) if bytes.len() == *size => to.0.extend(bytes),
        (Datum::Boolean(_), Boolean) | (Datum::Double(_), Float | Double) => {
            to.0.extend(value.to_bytes(kind))
        }
        _ => return None,
    }
    Some(())
}

/// A name that Avro takes, escaped as Java's Iceberg escapes it.
fn avro_name(name: &str) -> String {
    let escape = |(at, own): (usize, char)| match own {
        '0'..='9' if at == 0 => format!("_{own}"),
        _ if own.is_ascii_alphanumeric() || own == '_' => own.to_string(),
        _ => format!("_x{:X}", u32::from(own)),
    };
    name.chars().enumerate().map(escape).collect()
}

fn entry_schema(partition: Vec<Value>, is_version_3: bool) -> Value {
    let map = |id: i32, name, key_id: i32, values| {
        let pair = vec![field(key_id, "key", "int"), field(key_id + 1, "value", values)];
        let pair = record(&format!("k{key_id}_v{}", key_id + 1), pair);
        optional_field(id, name, json!({"type": "array", "logicalType": "map", "items": pair}))
    };
    let mut file = vec![
        field(CONTENT, "content", "int"),
        field(PATH, "file_path", "string"),
        field(FORMAT, "file_format", "string"),
        field(PARTITION, "partition", record("r102", partition)),
        field(RECORD_COUNT, "record_count", "long"),
        field(SIZE, "file_size_in_bytes", "long"),
        map(COLUMN_SIZES, "column_sizes", 117, "long"),
        map(VALUE_COUNTS, "value_counts", 119, "long"),
        map(NULL_COUNTS, "null_value_counts", 121, "long"),
        map(NAN_COUNTS, "nan_value_counts", 138, "long"),
        map(LOWER_BOUNDS, "lower_bounds", 126, "bytes"),
        map(UPPER_BOUNDS, "upper_bounds", 129, "bytes"),
        optional_field(KEY_METADATA, "key_metadata", "bytes"),
        optional_field(SPLIT_OFFSETS, "split_offsets", array(133, "long")),
        optional_field(EQUALITY_IDS, "equality_ids", array(136, "int")),
        optional_field(SORT_ORDER_ID, "sort_order_id", "int"),
        optional_field(REFERENCED_DATA_FILE, "referenced_data_file", "string"),
    ];
    if is_version_3 {
        file.extend([
            optional_field(FIRST_ROW_ID, "first_row_id", "long"),
            optional_field(CONTENT_OFFSET, "content_offset", "long"),
            optional_field(CONTENT_SIZE, "content_size_in_bytes", "long"),
        ]);
    }
    file.push(optional_field(TAGS, "weir_tags", "string"));
    let entry = vec![
        field(STATUS, "status", "int"),
        optional_field(SNAPSHOT_ID, "snapshot_id", "long"),
        optional_field(DATA_SEQUENCE, "sequence_number", "long"),
        optional_field(FILE_SEQUENCE, "file_sequence_number", "long"),
        field(DATA_FILE, "data_file", record("r2", file)),
    ];
    record("manifest_entry", entry)
}
