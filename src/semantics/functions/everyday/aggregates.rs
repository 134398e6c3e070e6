//! `count_if`, `max_by` and `min_by`, which stand for calls of DataFusion's own aggregates.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::functions_window::nth_value::first_value_udwf;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::function::{AccumulatorArgs, AggregateFunctionSimplification};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, Signature, SortExpr, Volatility,
    WindowFrame, WindowFunctionDefinition, lit, when,
};
use datafusion::scalar::ScalarValue;

use crate::error::bail;

/// An aggregate that is replaced with another before it runs, as a `Macro` is.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct AggregateMacro {
    kind: Aggregation,
    signature: Signature,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Aggregation {
    CountIf,
    MaxBy,
    MinBy,
}

impl AggregateMacro {
    pub(crate) fn all() -> [Arc<AggregateUDF>; 3] {
        [(Aggregation::CountIf, 1), (Aggregation::MaxBy, 2), (Aggregation::MinBy, 2)].map(
            |(kind, arguments)| {
                let signature = Signature::any(arguments, Volatility::Immutable);
                Arc::new(Self { kind, signature }.into())
            },
        )
    }

    pub(crate) fn is_called_by(expr: &Expr) -> bool {
        Aggregation::of(expr).is_some()
    }

    /// Replaces a call of one of these aggregates. Any other expression is kept.
    pub(crate) fn expand(call: Expr) -> Result<Expr> {
        match (Aggregation::of(&call), call) {
            (Some(kind), Expr::AggregateFunction(call)) => kind.aggregate(call),
            (Some(kind), Expr::WindowFunction(call)) => kind.window(*call),
            (_, other) => Ok(other),
        }
    }
}

impl Aggregation {
    fn of(call: &Expr) -> Option<Self> {
        let function = match call {
            Expr::AggregateFunction(call) => &call.func,
            Expr::WindowFunction(call)
                if let WindowFunctionDefinition::AggregateUDF(function) = &call.fun =>
            {
                function
            }
            _ => return None,
        };
        function.inner().downcast_ref::<AggregateMacro>().map(|own| own.kind)
    }

    fn name(self) -> &'static str {
        match self {
            Self::CountIf => "count_if",
            Self::MaxBy => "max_by",
            Self::MinBy => "min_by",
        }
    }

    fn aggregate(self, mut call: AggregateFunction) -> Result<Expr> {
        let params = &mut call.params;
        if self == Self::CountIf {
            (call.func, params.args) = (count_udaf(), true_or_null(&params.args)?);
        } else {
            let (value, keys) = self.first_in_order(&params.args, None)?;
            params.order_by.splice(..0, keys);
            (call.func, params.args, params.distinct) = (first_value_udaf(), vec![value], false);
        }
        Ok(Expr::AggregateFunction(call))
    }

    fn window(self, mut call: WindowFunction) -> Result<Expr> {
        let params = &mut call.params;
        if self == Self::CountIf {
            (call.fun, params.args) = (count_udaf().into(), true_or_null(&params.args)?);
            return Ok(call.into());
        }
        let frame = &params.window_frame;
        if !frame.start_bound.is_unbounded() || !frame.end_bound.is_unbounded() {
            bail!(
                Unsupported,
                "Weir implements {} only over a window's whole partition; leave out its ORDER BY \
                 and frame, or join each row to those of its frame and group them",
                self.name()
            );
        }
        let (value, keys) =
            self.first_in_order(&params.args, params.filter.take().map(|own| *own))?;
        params.order_by.splice(..0, keys);
        (params.args, params.distinct) = (vec![value], false);
        (call.fun, params.window_frame) = (first_value_udwf().into(), WindowFrame::new(Some(true)));
        Ok(call.into())
    }

    /// The value and sort keys with which `first_value` gives `max_by` or `min_by` of the rows that
    /// pass `filter`. The value is null if no row has a key.
    fn first_in_order(self, args: &[Expr], filter: Option<Expr>) -> Result<(Expr, Vec<SortExpr>)> {
        let [value, key] = args else {
            bail!(InvalidInput, "{} takes a value and a key", self.name())
        };
        let key =
            filter.map_or_else(|| Ok(key.clone()), |passes| when(passes, key.clone()).end())?;
        if key.is_volatile() {
            bail!(
                Unsupported,
                "Weir does not implement {} with a volatile key; compute the key in a subquery",
                self.name()
            );
        }
        let value = when(key.clone().is_not_null(), value.clone()).end()?;
        // A null key comes last, but a null inside a key such as `(a, b)` is its least value.
        Ok(match self {
            Self::MinBy => {
                (value, vec![key.clone().is_null().sort(true, false), key.sort(true, true)])
            }
            _ => (value, vec![key.sort(false, false)]),
        })
    }
}

/// The argument with which `count` counts the rows in which a condition is true.
fn true_or_null(conditions: &[Expr]) -> Result<Vec<Expr>> {
    conditions.iter().map(|condition| when(condition.clone(), lit(true)).end()).collect()
}

impl AggregateUDFImpl for AggregateMacro {
    fn name(&self) -> &str {
        self.kind.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match (self.kind, &arguments[0]) {
            (Aggregation::CountIf, DataType::Boolean | DataType::Null) => Ok(DataType::Int64),
            (Aggregation::CountIf, other) => {
                bail!(InvalidInput, "count_if takes a condition, and was given {other}")
            }
            (_, value) => Ok(value.clone()),
        }
    }

    fn is_nullable(&self) -> bool {
        self.kind != Aggregation::CountIf
    }

    fn default_value(&self, kind: &DataType) -> Result<ScalarValue> {
        if self.is_nullable() { kind.try_into() } else { ScalarValue::new_zero(kind) }
    }

    /// Expands a call in a host's query that names none of Weir's tables, and so was not analyzed.
    fn simplify(&self) -> Option<AggregateFunctionSimplification> {
        let kind = self.kind;
        Some(Box::new(move |call, _| kind.aggregate(call)))
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        bail!(Unsupported, "{} over this window needs datafusion_weir::sql", self.name())
    }
}
