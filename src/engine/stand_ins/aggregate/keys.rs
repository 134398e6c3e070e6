//! The form in which an aggregate holds and spills its keys.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BinaryViewArray, RecordBatch, UInt8Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::utils::normalize_float_zero;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::aggregates::{PhysicalGroupBy, evaluate_group_by};

/// More keys than this are packed into one, since a spilled block costs something for each column.
const MAX_UNPACKED: usize = 16;

pub(super) struct GroupKeys {
    pub group_by: PhysicalGroupBy,
    /// The keys as the aggregate returns them.
    pub schema: SchemaRef,
    /// The keys as they are held. There is always at least one.
    pub held_schema: SchemaRef,
    form: Form,
}

enum Form {
    /// There is no `GROUP BY`, so every row has the same key.
    Constant,
    Columns,
    /// Each row's keys are one value, in Arrow's row format.
    Packed(RowConverter),
}

impl GroupKeys {
    pub(super) fn try_new(group_by: PhysicalGroupBy, input: &Schema) -> Result<Self> {
        let schema = group_by.group_schema(input)?;
        let types = schema.fields().iter().map(|field| field.data_type());
        let is_flat =
            |kind: &DataType| !kind.is_nested() && !matches!(kind, DataType::Dictionary(..));
        let one_key = |kind| Arc::new(Schema::new(vec![Field::new("key", kind, true)]));
        let (form, held_schema) = match schema.fields().len() {
            0 => (Form::Constant, one_key(DataType::UInt8)),
            count if count > MAX_UNPACKED && types.clone().all(is_flat) => {
                let converter = RowConverter::new(types.cloned().map(SortField::new).collect())?;
                (Form::Packed(converter), one_key(DataType::BinaryView))
            }
            _ => (Form::Columns, Arc::clone(&schema)),
        };
        Ok(Self { group_by, schema, held_schema, form })
    }

    pub(super) fn exprs(&self) -> impl Iterator<Item = &Arc<dyn PhysicalExpr>> {
        self.group_by.expr().iter().map(|(key, _)| key)
    }

    pub(super) fn held_count(&self) -> usize {
        self.held_schema.fields().len()
    }

    /// The held keys of some rows, for each grouping set.
    pub(super) fn evaluate(&self, rows: &RecordBatch) -> Result<Vec<Vec<ArrayRef>>> {
        if let Form::Constant = self.form {
            return Ok(vec![vec![Arc::new(UInt8Array::from_value(0, rows.num_rows()))]]);
        }
        let held = |keys: Vec<ArrayRef>| {
            let keys = Vec::from_iter(keys.iter().map(normalize_float_zero));
            let Form::Packed(converter) = &self.form else { return Ok(keys) };
            let packed = converter.convert_columns(&keys)?.try_into_binary()?;
            Ok(vec![Arc::new(BinaryViewArray::from(&packed)) as ArrayRef])
        };
        evaluate_group_by(&self.group_by, rows)?.into_iter().map(held).collect()
    }

    /// Turns held keys into the columns that the aggregate returns.
    pub(super) fn to_columns(&self, held: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        Ok(match &self.form {
            Form::Constant => vec![],
            Form::Columns => held.to_vec(),
            Form::Packed(converter) => {
                let (parser, packed) = (converter.parser(), held[0].as_binary_view());
                converter.convert_rows(packed.iter().flatten().map(|row| parser.parse(row)))?
            }
        })
    }
}
