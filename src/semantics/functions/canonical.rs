//! Giving equal floats and equal variants the same bits, so that they compare as SQL requires.
//!
//! Arrow orders floats by their bits. So -0.0 differs from 0, and a NaN with its sign set, which
//! is what x86 makes of `0.0 / 0.0`, is below every number. It compares variants by their bytes, which
//! depend on the writer.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, make_array};
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Cast, ColumnarValue, Expr, ExprSchemable};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::scalar::ScalarValue;
use serde::{Deserialize, Serialize};

use super::kernel::Kernel;
use crate::types::{has_nested_type, is_variant, variant_json};

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Canonical;

impl Kernel for Canonical {
    fn name(&self) -> String {
        "canonical".to_owned()
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        canonical_array(&ColumnarValue::values_to_arrays(arguments)?[0])
    }
}

/// Whether equal values of a type may have different bits.
fn has_many_forms(kind: &DataType) -> bool {
    has_nested_type(kind, |kind| {
        matches!(kind, DataType::Float32 | DataType::Float64) || is_variant(kind)
    })
}

fn canonical_array(values: &ArrayRef) -> Result<ArrayRef> {
    macro_rules! floats {
        ($kind:ty, $float:ty) => {{
            // Adding zero turns -0.0 into 0, and changes no other number.
            let canonical =
                |value: $float| if value.is_nan() { <$float>::NAN } else { value + 0.0 };
            Arc::new(values.as_primitive::<$kind>().unary::<_, $kind>(canonical))
        }};
    }
    Ok(match values.data_type() {
        DataType::Float32 => floats!(Float32Type, f32),
        DataType::Float64 => floats!(Float64Type, f64),
        kind if is_variant(kind) => variant_json::encode_again(values)?,
        nested if has_many_forms(nested) => {
            let data = values.to_data();
            let children = data.child_data().iter().cloned();
            let children = children.map(|child| Ok(canonical_array(&make_array(child))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => Arc::clone(values),
    })
}

/// Wraps a value so that its floats and variants compare, hash and sort as SQL requires.
pub(crate) fn canonical(value: Expr, schema: &DFSchema) -> Result<Expr> {
    if !has_many_forms(&value.get_type(schema)?) || Canonical::called_by(&value).is_some() {
        return Ok(value);
    }
    Ok(match value {
        Expr::Literal(literal, metadata) => {
            let literal = ScalarValue::try_from_array(&canonical_array(&literal.to_array()?)?, 0)?;
            Expr::Literal(literal, metadata)
        }
        Expr::Alias(mut alias) => {
            *alias.expr = canonical(std::mem::take(&mut alias.expr), schema)?;
            Expr::Alias(alias)
        }
        Expr::Cast(Cast { ref expr, .. }) if expr.get_type(schema)?.is_integer() => value,
        other => Canonical.call(vec![other]),
    })
}

/// Removes every call of [`canonical`] from a filter, so that it can be tested against bounds.
pub(crate) fn strip_canonical(filter: &Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
    let strip = |expr: Arc<dyn PhysicalExpr>| {
        Ok(match expr.downcast_ref::<ScalarFunctionExpr>() {
            Some(call) if Canonical::behind(call.fun()).is_some() => {
                Transformed::yes(Arc::clone(&call.args()[0]))
            }
            _ => Transformed::no(expr),
        })
    };
    Arc::clone(filter).transform_up(strip).data()
}
