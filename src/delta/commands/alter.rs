//! ALTER TABLE, and checking that the existing rows and files allow the change.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::logical_expr::Operator as Op;
use datafusion::physical_expr::expressions::{binary, lit};
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;

use super::assign_row_ids::NumberRowsExec;
use crate::delta::commit::Work;
use crate::delta::log::{Log, Snapshot};
use crate::delta::protocol::alter::{Alteration, ColumnChange};
use crate::delta::protocol::properties::ROW_TRACKING;
use crate::delta::protocol::rules::quote_path;
use crate::delta::transaction::Transaction;
use crate::dml::{Check, Planner, check_default, columns};
use crate::engine::exec::{Batches, Operator, Run, produce};
use crate::error::bail;
use crate::scan::ScanRequest;
use crate::table::{Effect, Operation, ReplayExec, Rule, TableRules, file_rows};

pub(crate) fn plan_alteration(
    alteration: Alteration,
    log: &Arc<Log>,
    base: &Arc<Snapshot>,
    planner: Planner,
) -> Result<Work> {
    let (name, parameters) = alteration.describe();
    let transaction = Transaction::begin(log, base, Operation { name, parameters }, Effect::NONE)?;
    let (old, new) = (&base.definition, alteration.clone().apply(&base.definition)?);
    if old.mapping != new.mapping && !matches!(alteration, Alteration::Set(_)) {
        tracing::warn!(
            "this turns column mapping on for '{}', which all of its readers then need",
            log.name()
        );
    }
    let names_tracking = |(key, _): &(String, _)| key.eq_ignore_ascii_case(ROW_TRACKING);
    let sets_tracking =
        matches!(&alteration, Alteration::Set(given) if given.iter().any(names_tracking));
    let no_vectors = matches!(alteration, Alteration::DropDeletionVectors).then(|| {
        VerifyNoVectorsExec.over(vec![ReplayExec { stats: false, ..base.replay() }.over(vec![])])
    });
    let rule = match alteration {
        Alteration::AddCheck { name, condition } => {
            Some(Rule { name: format!("the constraint {name}"), sql: condition })
        }
        Alteration::Change(path, ColumnChange::Nullable(false)) => {
            let outer =
                (1..path.len()).map(|depth| format!("{} IS NULL OR ", quote_path(&path[..depth])));
            let sql = format!("{}{} IS NOT NULL", outer.collect::<String>(), quote_path(&path));
            Some(Rule { name: "NOT NULL".to_owned(), sql })
        }
        Alteration::Change(_, ColumnChange::Default(_)) => {
            let sql = |rule: Rule| rule.sql;
            let mut changed = (0..new.schema.logical.fields().len())
                .filter(|&c| new.default(c).map(sql) != old.default(c).map(sql));
            changed.try_for_each(|column| check_default(&new, column, planner))?;
            None
        }
        _ => None,
    };
    let verify = rule.map(|rule| VerifyRowsExec::plan(rule, base, planner)).transpose()?;
    let new = Arc::new(new);
    let number = (sets_tracking && new.tracks_rows()).then(|| NumberRowsExec::plan(base, &new));
    let inputs = verify.into_iter().chain(number).chain(no_vectors).collect();
    Ok(Work { transaction: Transaction { definition: new, ..transaction }, inputs })
}

/// Fails if its input, the rows that violate a constraint, is not empty. It produces no actions.
struct VerifyRowsExec(Check);

impl VerifyRowsExec {
    /// Plans `replay → scan → verify`.
    fn plan(rule: Rule, base: &Arc<Snapshot>, planner: Planner) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = columns(&*base.definition)?;
        let check = Check::try_new(rule, &columns, planner)?;
        let breaks =
            binary(Arc::clone(&check.condition), Op::IsDistinctFrom, lit(true), columns.inner())?;
        let scan = ScanRequest {
            snapshot: base.to_table(),
            projection: check.shown.clone(),
            filters: vec![breaks],
            limit: Some(1),
            is_target: false,
            keeps_files_whole: false,
            partitions: planner.partitions(),
        };
        Ok(Self(check).over(vec![scan.plan()?]))
    }
}

impl Operator for VerifyRowsExec {
    const NAME: &'static str = "WeirVerifyExec";

    fn schema(&self) -> SchemaRef {
        file_rows::schema()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|_| async move {
            match run.input(0)?.try_next().await? {
                Some(rows) => Err(self.0.violation("a row of the table", &rows)?),
                None => Ok(()),
            }
        })])
    }

    fn details(&self) -> String {
        self.0.rule.to_string()
    }
}

/// Fails if its input, the table's files, has a deletion vector. It produces no actions.
struct VerifyNoVectorsExec;

impl Operator for VerifyNoVectorsExec {
    const NAME: &'static str = "WeirVerifyExec";

    fn schema(&self) -> SchemaRef {
        file_rows::schema()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|_| async move {
            let mut input = run.input(0)?;
            while let Some(files) = input.try_next().await? {
                if files.column(file_rows::DELETION_VECTOR).null_count() < files.num_rows() {
                    bail!(
                        Conflict,
                        "another writer added a deletion vector; run DROP FEATURE again"
                    );
                }
            }
            Ok(())
        })])
    }

    fn details(&self) -> String {
        "no deletion vectors".to_owned()
    }
}
