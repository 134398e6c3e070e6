//! The functions that analysis puts in the place of DataFusion's operators and functions, and those
//! that Weir adds.

mod aggregate;
mod arithmetic;
mod calls;
mod canonical;
mod counted;
mod everyday;
mod expanding;
mod interval;
mod json;
mod kernel;
mod macros;
mod null_lists;
mod pattern;
mod percentile;
mod planning;
mod quantified;
mod repeated;
mod series;
mod similar;
mod sliding;
mod small_decimals;
mod sum;
mod time;
mod time_calls;
mod values;

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::functions::core::{coalesce, greatest, least, nvl, nvl2};
use datafusion::functions::datetime::to_char::ToCharFunc;

pub(crate) use self::aggregate::Repair as AggregateRepair;
pub(super) use self::aggregate::Repaired;
pub(crate) use self::arithmetic::Checked;
pub(crate) use self::canonical::{canonical, strip_canonical};
pub(crate) use self::everyday::{AggregateMacro, EVERYDAY_FUNCTIONS};
pub(super) use self::expanding::{Expanding, share_size_limit};
pub(crate) use self::interval::orderable;
pub(crate) use self::json::{
    JsonOperators, JsonStep, json_functions, json_text, parse_json_path, to_json,
};
pub(crate) use self::kernel::{Kernel, KernelCodec, for_each_text};
pub(crate) use self::macros::{Call, Macro};
pub(super) use self::null_lists::NullLists;
use self::pattern::FormatTime;
pub(crate) use self::pattern::java_to_chrono;
use self::planning::{CommonTypeCall, Labelled, Signed};
pub(crate) use self::planning::{LABELLED, SIGNED};
use self::quantified::COMPARISONS;
pub(crate) use self::quantified::{AnyItem, any_function};
pub(crate) use self::series::exact_series;
pub(crate) use self::similar::{SimilarToRegex, with_backslash_escape};
pub(super) use self::sum::CheckedSum;
pub(crate) use self::time::{AT_TIME_ZONE, AddDays, AddInterval, AtTimeZone};
pub(crate) use self::values::{InValues, OnceBetween, OnlyRow, SpreadNulls};

/// The kernels that can be sent to workers. A call of any other stays on the coordinator.
pub(super) const KERNELS: &[KernelCodec] = &[
    KernelCodec::of::<AddDays>(),
    KernelCodec::of::<AddInterval>(),
    KernelCodec::of::<AnyItem>(),
    KernelCodec::of::<AtTimeZone>(),
    KernelCodec::of::<Checked>(),
    KernelCodec::of::<FormatTime>(),
    KernelCodec::of::<InValues>(),
    KernelCodec::of::<Labelled>(),
    KernelCodec::of::<OnceBetween>(),
    KernelCodec::of::<OnlyRow>(),
    KernelCodec::of::<Signed>(),
    KernelCodec::of::<SimilarToRegex>(),
    KernelCodec::of::<SpreadNulls>(),
    KernelCodec::of::<everyday::Extract>(),
    KernelCodec::of::<everyday::Split>(),
    KernelCodec::of::<canonical::Canonical>(),
    KernelCodec::of::<interval::Justified>(),
    KernelCodec::of::<json::JsonGet>(),
    KernelCodec::of::<json::ToJson>(),
    KernelCodec::of::<pattern::ParseTime>(),
    KernelCodec::of::<series::Series>(),
    KernelCodec::of::<time::DateBin>(),
    KernelCodec::of::<time::DateTrunc>(),
    KernelCodec::of::<values::OnceCoalesce>(),
    KernelCodec::of::<values::StructField>(),
];

/// Registers the functions that Weir's SQL is planned with. They keep distinctions that
/// DataFusion's own functions would lose.
pub(crate) fn register_sql_functions(state: &mut SessionState) -> Result<()> {
    state.register_udf(Arc::new(AtTimeZone.into_udf()))?;
    state.register_udf(Arc::new(Labelled.into_udf()))?;
    state.register_udf(Arc::new(Signed.into_udf()))?;
    for op in COMPARISONS {
        state.register_udf(Arc::new(AnyItem(op).into_udf()))?;
    }
    let choosers = [("coalesce", coalesce()), ("greatest", greatest()), ("least", least())];
    for (name, function) in
        choosers.into_iter().chain([("ifnull", nvl()), ("nvl", nvl()), ("nvl2", nvl2())])
    {
        if state.udf(name).is_ok_and(|known| known == function) {
            let function = if function == nvl() { coalesce() } else { function };
            state.register_udf(Arc::new(CommonTypeCall { name, function }.into()))?;
        }
    }
    for takes_java in [true, false] {
        let function = FormatTime { takes_java, zone: None }.into_udf();
        if state.udf(function.name()).is_ok_and(|known| known.inner().is::<ToCharFunc>()) {
            state.register_udf(Arc::new(function))?;
        }
    }
    expanding::register_size_checks(state)
}
