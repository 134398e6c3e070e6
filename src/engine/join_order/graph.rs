//! A tree of inner joins, as the relations that it joins and the conditions between them.
//!
//! The columns of all the relations are numbered in one sequence, and expressions use those numbers.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, Literal, NotExpr,
};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::joins::utils::{JoinFilter, JoinOnRef};
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;

use crate::engine::exec::Plan;
use crate::engine::join::renumber;

/// A set of relations, with a bit for each.
pub(super) type RelationSet = u64;

#[derive(Default)]
pub(super) struct JoinGraph {
    pub relations: Vec<Plan>,
    /// For each column, its relation, and its position there.
    pub columns: Vec<(usize, usize)>,
    pub keys: Vec<Equality>,
    pub conditions: Vec<Condition>,
    /// The columns that the tree returns.
    pub output: Vec<usize>,
}

/// An equijoin key.
pub(super) struct Equality {
    /// Each side's column, and the expression that compares it.
    pub sides: [(usize, Arc<dyn PhysicalExpr>); 2],
    pub nulls_equal: bool,
}

/// A conjunct of a join's residual filter.
pub(super) struct Condition {
    pub test: Arc<dyn PhysicalExpr>,
    pub columns: Vec<usize>,
    /// The relations that must have been joined before it is evaluated.
    pub needs: RelationSet,
}

/// An inner join that can be moved, in the terms that DataFusion's operators have in common.
#[derive(Default)]
struct InnerJoin<'a> {
    on: JoinOnRef<'a>,
    nulls_equal: bool,
    filter: Option<&'a JoinFilter>,
    projection: Option<&'a [usize]>,
}

/// What a node of a plan is to the tree.
enum JoinTreeNode<'a> {
    Join(InnerJoin<'a>),
    /// A projection of only these columns of another node of the tree.
    Columns(Vec<usize>),
    Relation,
}

impl<'a> JoinTreeNode<'a> {
    fn of(plan: &'a Plan) -> Self {
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let index = |expr: &Arc<dyn PhysicalExpr>| expr.downcast_ref().map(Column::index);
            let columns = projection.expr().iter().map(|column| index(&column.expr)).collect();
            return match (columns, Self::of(projection.input())) {
                (None, _) | (_, Self::Relation) => Self::Relation,
                (Some(columns), _) => Self::Columns(columns),
            };
        }
        let is_movable = |join: &InnerJoin| {
            let sides = plan.children();
            let is_plain = |(left, right): &(_, _)| {
                let left = plain_key_type(left, &sides[0].schema());
                left.is_some() && left == plain_key_type(right, &sides[1].schema())
            };
            plan.fetch().is_none()
                && !plan.boundedness().is_unbounded()
                && join.on.iter().all(is_plain)
                && !join.filter.is_some_and(|filter| is_volatile(filter.expression()))
        };
        InnerJoin::of(plan).filter(is_movable).map_or(Self::Relation, Self::Join)
    }
}

impl<'a> InnerJoin<'a> {
    fn of(plan: &'a Plan) -> Option<Self> {
        if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            (join.join_type == JoinType::Inner).then(|| Self {
                on: &join.on,
                nulls_equal: join.null_equality == NullEquality::NullEqualsNull,
                filter: join.filter(),
                projection: join.projection.as_deref(),
            })
        } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            let (filter, projection) = (join.filter(), join.projection().as_deref());
            (*join.join_type() == JoinType::Inner).then(|| Self {
                filter,
                projection,
                ..Self::default()
            })
        } else {
            plan.is::<CrossJoinExec>().then(Self::default)
        }
    }
}

fn uncast(key: &Arc<dyn PhysicalExpr>) -> &Arc<dyn PhysicalExpr> {
    key.downcast_ref::<CastExpr>().map_or(key, CastExpr::expr)
}

/// The type of a key that fails on no row: a column, or a cast of one that loses nothing.
fn plain_key_type(key: &Arc<dyn PhysicalExpr>, schema: &Schema) -> Option<DataType> {
    let from = schema.field(uncast(key).downcast_ref::<Column>()?.index()).data_type();
    let to = key.data_type(schema).ok()?;
    (CastExpr::check_bigger_cast(&to, from) || from.is_string() && to.is_string()).then_some(to)
}

/// Whether a condition only compares columns and constants, and so fails on no row.
fn only_compares(test: &Arc<dyn PhysicalExpr>) -> bool {
    use Operator::*;
    let compares = |op: &Operator| {
        matches!(
            op,
            And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
        )
    };
    let is_safe = test.downcast_ref::<BinaryExpr>().is_some_and(|binary| compares(binary.op()))
        || test.is::<Column>()
        || test.is::<Literal>()
        || test.is::<InListExpr>()
        || test.is::<NotExpr>()
        || test.is::<IsNullExpr>()
        || test.is::<IsNotNullExpr>();
    is_safe && test.children().into_iter().all(only_compares)
}

impl JoinGraph {
    /// The tree whose root is `plan`, if that is one.
    pub(super) fn of(plan: &Plan) -> Result<Option<Self>> {
        if matches!(JoinTreeNode::of(plan), JoinTreeNode::Relation)
            || count(plan) > RelationSet::BITS as usize
        {
            return Ok(None);
        }
        let mut graph = Self::default();
        graph.output = graph.add(plan)?;
        Ok(Some(graph))
    }

    pub(super) fn relation_of(&self, column: usize) -> RelationSet {
        1 << self.columns[column].0
    }

    /// Adds a subtree, and returns the numbers of its columns.
    fn add(&mut self, plan: &Plan) -> Result<Vec<usize>> {
        let pick = |picks: &[usize], all: &[usize]| picks.iter().map(|&at| all[at]).collect();
        let join = match JoinTreeNode::of(plan) {
            JoinTreeNode::Join(join) => join,
            JoinTreeNode::Columns(picks) => {
                return Ok(pick(&picks, &self.add(plan.children()[0])?));
            }
            JoinTreeNode::Relation => {
                let (first, relation) = (self.columns.len(), self.relations.len());
                self.columns.extend((0..plan.schema().fields().len()).map(|at| (relation, at)));
                self.relations.push(Arc::clone(plan));
                return Ok((first..self.columns.len()).collect());
            }
        };
        let first = self.relations.len();
        let (left, right) = (self.add(plan.children()[0])?, self.add(plan.children()[1])?);
        let joined: RelationSet = (first..self.relations.len()).map(|relation| 1 << relation).sum();
        for (left_key, right_key) in join.on {
            let side = |key, columns: &[usize]| -> Result<_> {
                let key = renumber(key, |at| columns[at])?;
                Ok((uncast(&key).downcast_ref().map_or(0, Column::index), key))
            };
            let sides = [side(left_key, &left)?, side(right_key, &right)?];
            self.keys.push(Equality { sides, nulls_equal: join.nulls_equal });
        }
        if let Some(filter) = join.filter {
            let test = renumber(filter.expression(), |at| match &filter.column_indices()[at] {
                column if column.side == JoinSide::Left => left[column.index],
                column => right[column.index],
            })?;
            split_conjunction(&test).into_iter().for_each(|test| self.add_condition(test, joined));
        }
        let all = [left, right].concat();
        Ok(join.projection.map_or_else(|| all.clone(), |picks| pick(picks, &all)))
    }

    /// A condition that may fail waits for all the relations that were `joined` where it stood,
    /// since those joins may remove the rows that it fails on.
    fn add_condition(&mut self, test: &Arc<dyn PhysicalExpr>, joined: RelationSet) {
        let columns = Vec::from_iter(collect_columns(test).iter().map(Column::index));
        let used = columns.iter().fold(0, |used, &column| used | self.relation_of(column));
        let needs = if only_compares(test) && used.count_ones() > 1 { used } else { joined };
        self.conditions.push(Condition { test: Arc::clone(test), columns, needs });
    }

    /// The tree that this graph was made of, over the graph's present relations.
    pub(super) fn into_written_order(self, tree: Plan) -> Result<Plan> {
        replace_relations(tree, &mut self.relations.into_iter())
    }
}

fn count(tree: &Plan) -> usize {
    match JoinTreeNode::of(tree) {
        JoinTreeNode::Relation => 1,
        _ => tree.children().into_iter().map(count).sum(),
    }
}

fn replace_relations(tree: Plan, relations: &mut impl Iterator<Item = Plan>) -> Result<Plan> {
    if matches!(JoinTreeNode::of(&tree), JoinTreeNode::Relation) {
        return Ok(relations.next().unwrap_or(tree));
    }
    tree.map_children(|input| replace_relations(input, relations).map(Transformed::yes)).data()
}
