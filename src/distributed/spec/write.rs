//! The operators that check, write and change rows.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{internal_err, not_impl_err};
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

use super::expr::{Expr, ExprSpec};
use super::schema::SchemaSpec;
use super::table::DefinitionSpec;
use crate::distributed::fragment::Reader;
use crate::dml::{
    ApplyExec, BoundClause, Check, MatchExec, PartialUpdate, Rules, RulesExec, WriteExec,
};
use crate::engine::exec::{Operator, Plan, Run, operator_of};
use crate::settings::UpdateMethod;
use crate::table::{Identity, Rule, TableSnapshot};

/// The fields of each are those of its operator.
#[derive(Serialize, Deserialize)]
pub(super) enum WriteStep {
    Rules(RulesSpec),
    Write {
        definition: DefinitionSpec,
        has_feed: bool,
    },
    Match {
        clauses: ClausesSpec,
        file_column: usize,
        source_marker: Option<usize>,
    },
    Apply {
        definition: DefinitionSpec,
        clauses: ClausesSpec,
        file_column: usize,
        key_columns: Vec<usize>,
        rules: Option<RulesSpec>,
        has_feed: bool,
        partial: Option<Box<PartialUpdateSpec>>,
        method: UpdateMethod,
    },
}

impl WriteStep {
    /// `None` if the node is none of these operators.
    pub(super) fn of(node: &Plan, reader: Reader) -> Result<Option<Self>> {
        let input = node.children()[0].schema();
        Ok(Some(if let Some(RulesExec { rules }) = operator_of(node) {
            if rules.numbers_rows() {
                return not_impl_err!("identity values are given out by one process");
            }
            Self::Rules(RulesSpec::of(rules, &input)?)
        } else if let Some(WriteExec { definition, has_feed }) = operator_of(node) {
            Self::Write { definition: DefinitionSpec::of(definition)?, has_feed: *has_feed }
        } else if let Some(MatchExec { clauses, file_column, source_marker, .. }) =
            operator_of(node)
        {
            let clauses = ClausesSpec::of(clauses, &input)?;
            Self::Match { clauses, file_column: *file_column, source_marker: *source_marker }
        } else if let Some(apply) = operator_of::<ApplyExec>(node) {
            Self::of_apply(apply, &input, reader)?
        } else {
            return Ok(None);
        }))
    }

    /// Its rules may have identity columns, since only the coordinator inserts a MERGE's rows.
    fn of_apply(apply: &ApplyExec, input: &Schema, reader: Reader) -> Result<Self> {
        let reads_target = matches!(reader, Reader::Scan(scan) if Arc::ptr_eq(&scan.request.snapshot, &apply.base));
        if apply.is_upsert || !reads_target {
            return not_impl_err!("its rows do not come from the target's files");
        } else if apply.base.definition.partitioner_needs_old_files() {
            return not_impl_err!("the spelling of a partition depends on all of the old files");
        }
        let rules = apply.rules.as_ref().map(|rules| RulesSpec::of(rules, &rules.schema));
        Ok(Self::Apply {
            definition: DefinitionSpec::of(&apply.definition)?,
            clauses: ClausesSpec::of(&apply.clauses, input)?,
            file_column: apply.file_column,
            key_columns: apply.key_columns.clone(),
            rules: rules.transpose()?,
            has_feed: apply.has_feed,
            partial: apply.partial.as_ref().map(PartialUpdateSpec::of).transpose()?.map(Box::new),
            method: apply.method,
        })
    }

    /// `files` is the plan of the task's files, and `table` is what its reader reads.
    pub(super) fn build(
        self,
        rows: Plan,
        files: &Plan,
        table: Option<&Arc<TableSnapshot>>,
        run: &Run,
    ) -> Result<Plan> {
        let input = rows.schema();
        Ok(match self {
            Self::Rules(rules) => rules.build(Some(&input), run)?.always_over(rows),
            Self::Write { definition, has_feed } => {
                WriteExec { definition: definition.build()?, has_feed }.over(vec![rows])
            }
            Self::Match { clauses, file_column, source_marker } => {
                MatchExec::plan(rows, &clauses.build(&input, run)?, file_column, source_marker)
            }
            Self::Apply {
                definition,
                clauses,
                file_column,
                key_columns,
                rules,
                has_feed,
                partial,
                method,
            } => {
                let Some(base) = table.cloned() else { return internal_err!("no table to change") };
                let apply = ApplyExec {
                    definition: definition.build()?,
                    base,
                    clauses: clauses.build(&input, run)?,
                    file_column,
                    key_columns,
                    rules: rules.map(|rules| rules.build(None, run)).transpose()?,
                    has_feed,
                    partial: partial.map(|update| update.build(run)).transpose()?,
                    method,
                    is_upsert: false,
                };
                apply.over(vec![rows, Arc::clone(files)])
            }
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct ClausesSpec(Vec<BoundClause<ExprSpec>>);

impl ClausesSpec {
    fn of(clauses: &[BoundClause<Expr>], input: &Schema) -> Result<Self> {
        let each = clauses.iter().map(|own| own.clone().try_map(|expr| ExprSpec::of(&expr, input)));
        each.collect::<Result<_>>().map(Self)
    }

    fn build(self, input: &Schema, run: &Run) -> Result<Arc<[BoundClause<Expr>]>> {
        self.0.into_iter().map(|clause| clause.try_map(|expr| expr.build(input, run))).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct RulesSpec {
    schema: SchemaSpec,
    blanks: Vec<usize>,
    identities: Vec<(usize, Identity)>,
    generated: Vec<(usize, Rule, ExprSpec)>,
    checks: Vec<(Rule, ExprSpec, Vec<usize>)>,
}

impl RulesSpec {
    fn of(rules: &Rules, input: &Schema) -> Result<Self> {
        let generated = |(column, rule, value): &(usize, Rule, Expr)| {
            Ok((*column, rule.clone(), ExprSpec::of(value, input)?))
        };
        let check = |Check { rule, condition, shown }: &Check| {
            Ok((rule.clone(), ExprSpec::of(condition, input)?, shown.clone()))
        };
        Ok(Self {
            schema: SchemaSpec(rules.schema()),
            blanks: rules.blanks.clone(),
            identities: rules.identities.clone(),
            generated: rules.generated.iter().map(generated).collect::<Result<_>>()?,
            checks: rules.checks.iter().map(check).collect::<Result<_>>()?,
        })
    }

    /// An `input` may have more columns than the rules give.
    fn build(self, input: Option<&Schema>, run: &Run) -> Result<Rules> {
        let Self { schema: SchemaSpec(schema), blanks, identities, generated, checks } = self;
        let input = input.unwrap_or(&schema);
        let generated =
            generated.into_iter().map(|(at, rule, value)| Ok((at, rule, value.build(input, run)?)));
        let checks = checks.into_iter().map(|(rule, condition, shown)| {
            Ok(Check { rule, condition: condition.build(input, run)?, shown })
        });
        let (generated, checks) =
            (generated.collect::<Result<_>>()?, checks.collect::<Result<_>>()?);
        Ok(Rules { schema, blanks, identities, generated, checks })
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct PartialUpdateSpec {
    changed: Vec<usize>,
    computed: Vec<usize>,
    rules: RulesSpec,
    schema: SchemaSpec,
    is_in_order: bool,
}

impl PartialUpdateSpec {
    fn of(update: &PartialUpdate) -> Result<Self> {
        Ok(Self {
            changed: update.changed.to_vec(),
            computed: update.computed.clone(),
            rules: RulesSpec::of(&update.rules, &update.rules.schema)?,
            schema: SchemaSpec(Arc::clone(&update.schema)),
            is_in_order: update.is_in_order,
        })
    }

    fn build(self, run: &Run) -> Result<PartialUpdate> {
        let Self { changed, computed, rules, schema: SchemaSpec(schema), is_in_order } = self;
        let rules = rules.build(None, run)?;
        Ok(PartialUpdate { changed: changed.into(), computed, rules, schema, is_in_order })
    }
}
