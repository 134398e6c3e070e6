//! A checkpoint's schema, and the conversion of actions to its rows.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, RecordBatch, StringViewArray, StructArray, new_null_array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::nullif;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use datafusion::arrow::json::ReaderBuilder;
use datafusion::error::Result;

use crate::delta::log::{ADD, DomainLine, Keyed, REMOVE, TxnLine};
use crate::delta::protocol::action::Action;
use crate::delta::protocol::definition::Definition;
use crate::delta::protocol::features;
use crate::delta::protocol::properties::{STATS_AS_JSON, STATS_AS_STRUCT};
use crate::delta::protocol::stats::{PARSED_STATS, ParsedStats, StatsWriter};
use crate::table::file_rows::string_map_type;
use crate::table::{FileRows, StatsEncoder, file_rows, partition_batch};

const PARSED_PARTITION: &str = "partitionValues_parsed";

// The file-row columns that an `add` and a `remove` have in a checkpoint.
const ADD_FIELDS: [usize; 11] = [
    file_rows::PATH,
    file_rows::PARTITION_VALUES,
    file_rows::SIZE,
    file_rows::MODIFICATION_TIME,
    file_rows::DATA_CHANGE,
    file_rows::STATS,
    file_rows::TAGS,
    file_rows::DELETION_VECTOR,
    file_rows::BASE_ROW_ID,
    file_rows::DEFAULT_ROW_COMMIT_VERSION,
    file_rows::CLUSTERING_PROVIDER,
];
const REMOVE_FIELDS: [usize; 9] = [
    file_rows::PATH,
    file_rows::DELETION_TIMESTAMP,
    file_rows::DATA_CHANGE,
    file_rows::EXTENDED_FILE_METADATA,
    file_rows::PARTITION_VALUES,
    file_rows::SIZE,
    file_rows::DELETION_VECTOR,
    file_rows::BASE_ROW_ID,
    file_rows::DEFAULT_ROW_COMMIT_VERSION,
];

/// Converts actions to batches in one table's checkpoint schema.
pub(super) struct CheckpointRows {
    pub schema: SchemaRef,
    definition: Arc<Definition>,
    parsed_stats: Option<ParsedStats>,
}

fn field(name: &str, kind: DataType) -> Field {
    Field::new(name, kind, true)
}

fn group(name: &str, fields: impl Into<Fields>) -> Field {
    field(name, DataType::Struct(fields.into()))
}

fn partition_fields(definition: &Definition) -> Fields {
    let schema = &definition.schema;
    let column = |&at: &usize| {
        field(schema.physical.field(at).name(), schema.logical.field(at).data_type().clone())
    };
    schema.partition_columns.iter().map(column).collect()
}

impl CheckpointRows {
    pub(crate) fn try_new(definition: &Arc<Definition>) -> Result<Self> {
        let (properties, protocol) = (definition.properties(), &definition.protocol);
        let text = |name| field(name, DataType::Utf8);
        let texts = |name| field(name, DataType::List(Arc::new(text("element"))));
        let long = |name| field(name, DataType::Int64);
        let map = |name| field(name, string_map_type());

        let mut add = file_rows::schema().project(&ADD_FIELDS)?.fields().to_vec();
        let has_json = properties.flag(STATS_AS_JSON)? != Some(false);
        add.retain(|field| has_json || field.name() != "stats");
        // Spark writes struct statistics unless told not to, so they are the default without JSON
        // ones. With both off, the row count is still written, as deletion vectors need it.
        let parsed_stats = match properties.flag(STATS_AS_STRUCT)?.unwrap_or(!has_json) {
            true => Some(ParsedStats(StatsWriter::try_new(definition)?.leaves())),
            false => (!has_json && protocol.supports(features::DELETION_VECTORS))
                .then(|| ParsedStats(vec![])),
        };
        if let Some(stats) = &parsed_stats {
            let partition = Some(partition_fields(definition)).filter(|fields| !fields.is_empty());
            add.extend(partition.map(|fields| Arc::new(group(PARSED_PARTITION, fields))));
            let kind = stats.of(&StringViewArray::new_null(0))?.data_type().clone();
            add.push(Arc::new(field(PARSED_STATS, kind)));
        }
        let metadata = vec![
            text("id"),
            text("name"),
            text("description"),
            group("format", vec![text("provider"), map("options")]),
            text("schemaString"),
            texts("partitionColumns"),
            long("createdTime"),
            map("configuration"),
        ];
        let versions = ["minReaderVersion", "minWriterVersion"].map(|v| field(v, DataType::Int32));
        let mut columns = vec![
            group(TxnLine::KIND.column, TxnLine::fields()),
            group(ADD.column, add),
            group(REMOVE.column, file_rows::schema().project(&REMOVE_FIELDS)?.fields().clone()),
            group("metaData", metadata),
            group("protocol", [versions, ["readerFeatures", "writerFeatures"].map(texts)].concat()),
        ];
        if protocol.supports(features::DOMAIN_METADATA) {
            columns.push(group(DomainLine::KIND.column, DomainLine::fields()));
        }
        if protocol.supports(features::V2_CHECKPOINT) {
            columns.push(group("checkpointMetadata", vec![long("version"), map("tags")]));
            let sidecar =
                vec![text("path"), long("sizeInBytes"), long("modificationTime"), map("tags")];
            columns.push(group("sidecar", sidecar));
        }
        let schema = Arc::new(Schema::new(columns));
        Ok(Self { schema, definition: Arc::clone(definition), parsed_stats })
    }

    pub(super) fn of_actions(&self, actions: &[Action]) -> Result<RecordBatch> {
        let mut lines = vec![];
        actions.iter().try_for_each(|action| action.write_line(&mut lines))?;
        let mut decoder = ReaderBuilder::new(self.schema.clone())
            .with_batch_size(actions.len())
            .build_decoder()?;
        decoder.decode(&lines)?;
        Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(self.schema.clone())))
    }

    pub(super) fn of_keyed<Line: Keyed>(&self, actions: RecordBatch) -> Result<RecordBatch> {
        let (rows, actions) = (actions.num_rows(), Arc::new(StructArray::from(actions)));
        self.assemble(rows, |name, _| Ok((name == Line::KIND.column).then(|| actions.clone() as _)))
    }

    pub(super) fn of_files(&self, files: &RecordBatch) -> Result<RecordBatch> {
        let removed = FileRows(files).removed().values();
        let action = |fields: &Fields, present: BooleanBuffer| -> Result<Option<ArrayRef>> {
            let columns =
                fields.iter().map(|field| self.member(field, files)).collect::<Result<_>>()?;
            Ok(Some(Arc::new(StructArray::try_new(fields.clone(), columns, Some(present.into()))?)))
        };
        self.assemble(files.num_rows(), |name, fields| match name {
            "add" => action(fields, !removed),
            "remove" => action(fields, removed.clone()),
            _ => Ok(None),
        })
    }

    /// The values of one field of the `add` or `remove` struct.
    fn member(&self, field: &Field, files: &RecordBatch) -> Result<ArrayRef> {
        Ok(match (field.name().as_str(), &self.parsed_stats) {
            ("dataChange", _) => Arc::new(BooleanArray::from(vec![false; files.num_rows()])),
            (PARSED_STATS, Some(stats)) => stats.of(FileRows(files).stats())?,
            (PARSED_PARTITION, _) => {
                // A tombstone's partition values may predate a REPLACE, so they are not parsed.
                let mut live = files.columns().to_vec();
                let values = &mut live[file_rows::PARTITION_VALUES];
                *values = nullif(values, FileRows(files).removed())?;
                let live = RecordBatch::try_new(files.schema(), live)?;
                let values = partition_batch(&live, &*self.definition)?.columns().to_vec();
                Arc::new(StructArray::try_new(partition_fields(&self.definition), values, None)?)
            }
            (name, _) => Arc::clone(files.column(files.schema_ref().index_of(name)?)),
        })
    }

    /// Builds a checkpoint batch. An action's column is null if `column` returns `None` for it.
    fn assemble(
        &self,
        rows: usize,
        column: impl Fn(&str, &Fields) -> Result<Option<ArrayRef>>,
    ) -> Result<RecordBatch> {
        let column = |field: &FieldRef| {
            let given = match field.data_type() {
                DataType::Struct(fields) => column(field.name(), fields)?,
                _ => None,
            };
            Ok(given.unwrap_or_else(|| new_null_array(field.data_type(), rows)))
        };
        let columns = self.schema.fields().iter().map(column).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}
