//! JSON lines that read back to the same values.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch, StructArray};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::arrow::json::writer::make_encoder;

use super::printer::{Printer, write};
use crate::cli::failure::Failure;
use crate::json_options;

pub(super) struct Json {
    /// The name of each column's member.
    names: Vec<String>,
}

impl Json {
    /// A reader would see only one member of each name, so a second `id` becomes `id_1`.
    pub(super) fn new(schema: &Schema) -> Self {
        let mut taken = HashSet::<_>::from_iter(schema.fields().iter().map(|f| f.name().clone()));
        let mut seen = HashSet::new();
        let names = schema.fields().iter().map(|field| {
            let mut numbered = (1..).map(|number| format!("{}_{number}", field.name()));
            let name = match seen.insert(field.name()) {
                true => None,
                false => numbered.find(|name| taken.insert(name.clone())),
            };
            name.unwrap_or_else(|| field.name().clone())
        });
        Self { names: names.collect() }
    }
}

impl Printer for Json {
    fn push(&mut self, rows: RecordBatch) -> Result<(), Failure> {
        let named = RecordBatch::try_from_iter(self.names.iter().zip(rows.columns().to_vec()))?;
        let (rows, options) = (StructArray::from(named), json_options());
        let field = Arc::new(Field::new("", rows.data_type().clone(), false));
        let (mut encoder, mut text) = (make_encoder(&field, &rows, &options)?, vec![]);
        for row in 0..rows.len() {
            encoder.encode(row, &mut text);
            text.push(b'\n');
        }
        write(&text)
    }
}
