//! Finding the line of the row that a table has refused, or that a cast has failed on.
//!
//! Rows do not carry their lines through a plan. So the files are read once more, for the row that
//! has the refused row's values, or whose value fails the same cast.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_comparator};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use futures::TryStreamExt;

use super::FileTable;
use crate::error::{Error, RefusedValue, at_place};
use crate::exec::Operator;
use crate::load::{Load, PLACE};
use crate::semantics::convert_array;

pub(super) async fn blame(
    error: DataFusionError,
    tables: &[FileTable],
    state: &SessionState,
) -> DataFusionError {
    for table in tables {
        if let Ok(Some(place)) = find(&error, table, state).await {
            return at_place(error, &place);
        }
    }
    match tables {
        [only] if !Error::refused_row(&error).is_empty() => {
            at_place(error, &format!("'{}'", only.survey.location))
        }
        _ => error,
    }
}

async fn find(
    error: &DataFusionError,
    table: &FileTable,
    state: &SessionState,
) -> Result<Option<String>> {
    let (refused, message, zone) =
        (Error::refused_row(error), error.to_string(), &table.survey.options.zone);
    // Each column that may show the row, the type that it is given, and the value that it had.
    let clues = table.destinations.iter().filter_map(|(at, to)| {
        let value = refused.iter().find(|own| own.column == *to.name());
        let is_cast = refused.is_empty() && table.schema.field(*at).data_type() != to.data_type();
        (value.is_some() || is_cast).then_some((*at, to.data_type(), value))
    });
    let clues = Vec::from_iter(clues);
    let is_traced = |own: &RefusedValue| {
        clues.iter().any(|clue| clue.2.is_some_and(|clue| clue.column == own.column))
    };
    if clues.is_empty() || !refused.iter().filter(|own| own.is_at_fault).all(is_traced) {
        return Ok(None);
    }
    let fields = clues.iter().map(|clue| table.schema.field(clue.0).clone());
    let schema = Arc::new(Schema::new(Vec::from_iter(fields.chain([Field::new(
        PLACE,
        DataType::Utf8,
        true,
    )]))));
    let load = Load {
        survey: Arc::clone(&table.survey),
        schema,
        needs_guess: table.needs_guess.clone(),
        limit: None,
    };
    let (mut batches, mut best) = (load.over(vec![]).execute(0, state.task_ctx())?, (0, None));
    while best.0 < clues.len()
        && let Some::<RecordBatch>(rows) = batches.try_next().await?
    {
        let place = |row| Some(rows.column(clues.len()).as_string::<i32>().value(row).to_owned());
        // How many of its values each row shares with the refused one, if it has those at fault.
        let mut scores = vec![Some(0); rows.num_rows()];
        for ((_, to, value), values) in clues.iter().zip(rows.columns()) {
            let convert = |values: &ArrayRef| convert_array(values, to, zone);
            match (value, convert(values)) {
                (Some(value), converted) => {
                    // A row that the statement passed over may not fit the table.
                    let values = converted.unwrap_or_else(|_| Arc::clone(values));
                    let refused = convert_array(&value.value, values.data_type(), zone)?;
                    let compare = make_comparator(&values, &refused, Default::default())?;
                    for (row, score) in scores.iter_mut().enumerate() {
                        let is_same = compare(row, 0).is_eq();
                        *score = score
                            .filter(|_| is_same || !value.is_at_fault)
                            .map(|own| own + usize::from(is_same));
                    }
                }
                (None, Ok(_)) => {}
                (None, Err(_)) => {
                    let is_shown = |row| {
                        array_value_to_string(values, row).is_ok_and(|own| message.contains(&own))
                    };
                    if let Some(row) = (0..values.len())
                        .find(|&row| convert(&values.slice(row, 1)).is_err() && is_shown(row))
                    {
                        return Ok(place(row));
                    }
                }
            }
        }
        if let Some((row, &Some(score))) = scores.iter().enumerate().rev().max_by_key(|own| own.1)
            && score > best.0
        {
            best = (score, place(row));
        }
    }
    Ok(best.1)
}
