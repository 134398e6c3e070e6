//! Finding the line of the row that a table has refused, or that a cast has failed on.
//!
//! Rows do not carry their lines through a plan. So the files are read once more, for the row that
//! has the refused row's values, or whose value fails the same cast.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, make_comparator};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use futures::TryStreamExt;

use crate::error::{Error, RefusedValue, at_place};
use crate::load::{FileTable, ROW_LOCATION};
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
            at_place(error, &format!("'{}'", only.survey.source.location))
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
        (Error::refused_row(error), error.to_string(), &table.survey.source.options.zone);
    // Each column or field that may show the row, and the value that it had if that is known.
    let clues = table.destinations.iter().filter_map(|end| {
        let value = refused.iter().find(|value| value.column == *end.to.name());
        let is_cast =
            refused.is_empty() && table.schema.field(end.column).data_type() != end.to.data_type();
        (value.is_some() || is_cast).then_some((end, value))
    });
    let clues = Vec::from_iter(clues);
    let is_traced =
        |value: &RefusedValue| clues.iter().any(|(end, _)| *end.to.name() == value.column);
    if clues.is_empty() || !refused.iter().filter(|own| own.is_at_fault).all(is_traced) {
        return Ok(None);
    }
    let place = Field::new(ROW_LOCATION, DataType::Utf8, true);
    let fields = clues.iter().map(|(end, _)| table.schema.field(end.column).clone()).chain([place]);
    let load = table.load(Arc::new(Schema::new(Vec::from_iter(fields))), None);
    let (mut batches, mut best, mut ties) = (load.execute(0, state.task_ctx())?, (0, None), 0);
    while let Some(rows) = batches.try_next().await? {
        // How many clues each row fits, unless it lacks a value that was at fault.
        let mut scores = vec![Some(0); rows.num_rows()];
        for ((end, value), column) in clues.iter().zip(rows.columns()) {
            let Some(values) = end
                .path
                .iter()
                .try_fold(column, |parent, name| parent.as_struct_opt()?.column_by_name(name))
            else {
                return Ok(None);
            };
            let convert = |values: &ArrayRef| convert_array(values, end.to.data_type(), zone);
            let fits: Box<dyn Fn(usize) -> bool> = match (value, convert(values)) {
                (Some(value), converted) => {
                    // A row that the statement passed over may not fit the table.
                    let values = converted.unwrap_or_else(|_| Arc::clone(values));
                    let refused = convert_array(&value.value, values.data_type(), zone)?;
                    let compare = make_comparator(&values, &refused, Default::default())?;
                    Box::new(move |row| compare(row, 0).is_eq())
                }
                (None, Ok(_)) => continue,
                (None, Err(_)) => Box::new(|row| {
                    array_value_to_string(values, row).is_ok_and(|shown| message.contains(&shown))
                        && convert(&values.slice(row, 1)).is_err()
                }),
            };
            for (row, score) in scores.iter_mut().enumerate() {
                let (fits, must_fit) = (fits(row), value.is_some_and(|value| value.is_at_fault));
                *score = score.filter(|_| fits || !must_fit).map(|score| score + usize::from(fits));
            }
        }
        for (score, place) in scores.into_iter().zip(rows.column(clues.len()).as_string::<i32>()) {
            match score {
                Some(score) if score > best.0 => {
                    (best, ties) = ((score, place.map(str::to_owned)), 0)
                }
                _ => ties += usize::from(score == Some(best.0)),
            }
        }
    }
    // The statement may have passed over the first of them.
    Ok(best
        .1
        .map(|place| if ties > 0 { format!("{place}, or a later row like it") } else { place }))
}
