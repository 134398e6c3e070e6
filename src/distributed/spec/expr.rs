//! Expressions, as DataFusion's protobuf with Weir's description of each function.

use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{internal_datafusion_err, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{HigherOrderUDF, ScalarUDF};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion_proto::physical_plan::from_proto::parse_physical_expr;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::PhysicalExprNode;
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::dml::{JavaMath, Overlay, ParseText};
use crate::engine::exec::{Plan, Run};
use crate::semantics::{KernelCodec, KnownFunctions, ScalarSpec};
use crate::sql::{KERNELS, SCALAR_FUNCTIONS, SetField};

/// Protobuf's decoder takes a hundred levels, and each level of an expression is two or three.
const MAX_DEPTH: usize = 32;

static FUNCTIONS: LazyLock<KnownFunctions> = LazyLock::new(|| {
    let kernels = [
        KernelCodec::of::<Overlay>(),
        KernelCodec::of::<SetField>(),
        KernelCodec::of::<JavaMath>(),
        KernelCodec::of::<ParseText>(),
    ];
    KnownFunctions::with(&[&kernels, KERNELS].concat(), &SCALAR_FUNCTIONS)
});

pub(super) type Expr = Arc<dyn PhysicalExpr>;

/// The protobuf of an expression, in base 64.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ExprSpec(String);

impl ExprSpec {
    /// Fails unless the expression comes back from its description as it was.
    pub(super) fn of(expr: &Expr, input: &Schema) -> Result<Self> {
        static NO_SESSION: LazyLock<TaskContext> = LazyLock::new(TaskContext::default);
        if !is_within_depth(expr, MAX_DEPTH) {
            return not_impl_err!("an expression is over {MAX_DEPTH} levels deep");
        }
        let codec = FunctionCodec { memory_limit: usize::MAX };
        let spec =
            Self(BASE64_STANDARD.encode(serialize_physical_expr(expr, &codec)?.encode_to_vec()));
        match is_same(expr, &spec.parse(input, &NO_SESSION, &codec)?)? {
            true => Ok(spec),
            false => not_impl_err!("protobuf would change the expression {expr}"),
        }
    }

    pub(super) fn of_all<'a>(
        exprs: impl IntoIterator<Item = &'a Expr>,
        input: &Schema,
    ) -> Result<Vec<Self>> {
        exprs.into_iter().map(|expr| Self::of(expr, input)).collect()
    }

    pub(super) fn build(&self, input: &Schema, run: &Run) -> Result<Expr> {
        self.parse(input, &run.task, &FunctionCodec { memory_limit: run.budget.limit() })
    }

    pub(super) fn build_all(specs: &[Self], input: &Schema, run: &Run) -> Result<Vec<Expr>> {
        specs.iter().map(|spec| spec.build(input, run)).collect()
    }

    fn parse(&self, input: &Schema, task: &TaskContext, codec: &FunctionCodec) -> Result<Expr> {
        let bytes = BASE64_STANDARD.decode(&self.0).ok();
        let node = bytes.and_then(|bytes| PhysicalExprNode::decode(&bytes[..]).ok());
        let node = node.ok_or_else(|| internal_datafusion_err!("an expression is malformed"))?;
        parse_physical_expr(&node, task, input, codec)
    }
}

fn is_within_depth(expr: &Expr, depth: usize) -> bool {
    depth > 0 && expr.children().into_iter().all(|operand| is_within_depth(operand, depth - 1))
}

/// Like `==`, which would also compare the session options that each call of a function holds.
fn is_same(original: &Expr, copy: &Expr) -> Result<bool> {
    let (operands, copies) = (original.children(), copy.children());
    if operands.len() != copies.len() {
        return Ok(false);
    }
    for (operand, copy) in operands.iter().zip(copies) {
        if !is_same(operand, copy)? {
            return Ok(false);
        }
    }
    if original.is::<ScalarFunctionExpr>() {
        let no_input = Schema::empty();
        return Ok(original.return_field(&no_input)? == copy.return_field(&no_input)?);
    }
    Ok(*original == Arc::clone(copy).with_new_children(operands.into_iter().cloned().collect())?)
}

#[derive(Debug)]
struct FunctionCodec {
    memory_limit: usize,
}

impl PhysicalExtensionCodec for FunctionCodec {
    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        let spec = FUNCTIONS.describe(function)?;
        Ok(serde_json::to_writer(bytes, &spec).map_err(std::io::Error::from)?)
    }

    fn try_decode_udf(&self, _: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        let spec: ScalarSpec = serde_json::from_slice(bytes).map_err(std::io::Error::from)?;
        FUNCTIONS.make(spec, self.memory_limit)
    }

    fn try_encode_higher_order_function(
        &self,
        own: &HigherOrderUDF,
        _: &mut Vec<u8>,
    ) -> Result<()> {
        not_impl_err!("workers do not have the function {}", own.name())
    }

    fn try_encode(
        &self,
        _: Plan,
        _: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        not_impl_err!("an expression holds a plan")
    }

    fn try_decode(
        &self,
        _: &[u8],
        _: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        not_impl_err!("an expression holds a plan")
    }
}
