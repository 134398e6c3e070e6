//! `from_json(text, 'type')`, which reads JSON by the rules of a load.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarUDF};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::{bail, error};
use crate::load::parse_json_texts;
use crate::semantics::{Call, Kernel, Macro, json_text};
use crate::sql::parse::{column_types, whole_type};
use crate::sql::types::to_type;
use crate::types::{arrow_serde, is_variant};
use crate::zone::Zone;

/// A type's name is planned in a session of its own, since a function has none at hand.
static SESSION: LazyLock<SessionState> = LazyLock::new(|| SessionStateBuilder::new().build());

pub(super) fn function() -> Arc<ScalarUDF> {
    Macro::udf(
        "from_json",
        "JSON text, and a literal such as 'id INT, tags ARRAY<STRING>'",
        |call| {
            call.exactly::<2>()?;
            from_json(call, json_text(call)?, named_type(call, 1)?)
        },
    )
}

/// The type that a literal argument names. A list of columns names a struct.
pub(super) fn named_type(call: &Call, at: usize) -> Result<DataType> {
    let text = call.literal(at)?;
    if let Some(kind) = whole_type(text) {
        return to_type(&kind, &SESSION);
    }
    let columns = column_types(text).ok_or_else(|| {
        error!(
            InvalidInput,
            "{} takes a type such as 'ARRAY<INT>', or fields such as 'id INT, name STRING', and \
             '{text}' is neither",
            call.name()
        )
    })?;
    let field = |(name, kind)| to_type(&kind, &SESSION).map(|kind| Field::new(name, kind, true));
    Ok(DataType::Struct(columns.into_iter().map(field).try_collect()?))
}

pub(super) fn from_json(call: &Call, text: Expr, to: DataType) -> Result<Expr> {
    let whole = Schema::new(vec![Field::new("", to.clone(), true)]);
    if whole.flattened_fields().iter().any(|field| is_variant(field.data_type())) {
        bail!(
            Unsupported,
            "Weir does not implement {} to a type that holds a VARIANT; read that part as a STRING, \
             or use parse_json",
            call.name()
        );
    }
    Ok(FromJson { to, zone: call.zone(), memory_limit: call.memory_limit() }.call(vec![text]))
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FromJson {
    #[serde(with = "arrow_serde")]
    to: DataType,
    zone: Zone,
    memory_limit: usize,
}

impl Kernel for FromJson {
    fn name(&self) -> String {
        format!("from_json<{}>", self.to)
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.clone())
    }

    fn makes_nulls(&self) -> bool {
        true
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let texts = &ColumnarValue::values_to_arrays(arguments)?[0];
        parse_json_texts(texts, &self.to, &self.zone, self.memory_limit)
    }
}
