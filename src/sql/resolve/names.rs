//! Finding tables and columns whatever the letter case of their names.
//!
//! Delta's names ignore case but keep it, and DataFusion's must match exactly. A name that failed
//! to match in an inner scope could bind to an outer one, and `id IN (SELECT id FROM u)` would be
//! true of every row. So each name gets one spelling throughout a statement: that of the first
//! relation that has it. The statement's words are respelt so, and so are other relations' columns.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::Column;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::TableFactor;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Word};
use parking_lot::Mutex;

use super::row_ids::RowIds;
use crate::semantics::{Semantics, forget_dependencies};
use crate::sql::parse::{Role, roles};

/// The spellings of one statement's names. It learns them as the statement is planned.
#[derive(Debug)]
pub(crate) struct Names {
    tokens: Vec<(TokenWithSpan, Role)>,
    known: Mutex<KnownNames>,
    /// Set while a relation is handed back to DataFusion, which offers it to this planner again.
    is_delegating: AtomicBool,
    pub row_ids: RowIds,
}

/// All keys are in lower case.
#[derive(Debug, Default)]
struct KnownNames {
    tables: HashMap<String, String>,
    /// How the statement spells names that nothing else does.
    written: HashMap<String, String>,
    columns: HashMap<String, String>,
    /// By the names of a struct and of its field.
    fields: HashMap<(String, String), String>,
    /// Spellings that stand for themselves, as of columns that differ only in case.
    exact: HashSet<String>,
}

impl Names {
    /// The first `defining` tokens define a new table. If the session `lowers` unquoted names,
    /// those that the statement defines are lowered.
    pub(crate) fn new(
        mut tokens: Vec<TokenWithSpan>,
        defining: usize,
        tables: &[String],
        lowers: bool,
    ) -> Self {
        let roles = roles(&tokens, defining);
        let (mut known, mut ranks) = (KnownNames::default(), HashMap::new());
        for (at, role) in roles.iter().enumerate() {
            let is_call = tokens.get(at + 1).is_some_and(|next| *next == Token::LParen);
            let Token::Word(Word { value, quote_style, .. }) = &mut tokens[at].token else {
                continue;
            };
            let folded = value.to_lowercase();
            if lowers && quote_style.is_none() {
                value.clone_from(&folded);
            }
            if *role == Role::Table {
                let same = tables.iter().find(|table| *table == value);
                let table =
                    same.or_else(|| tables.iter().find(|table| table.to_lowercase() == folded));
                known.tables.extend(table.map(|table| (folded.clone(), table.clone())));
            }
            // A name is a better guide than a keyword or a function that shares its letters.
            let rank = (*role == Role::Table || !is_call, value.contains(char::is_lowercase));
            if (at >= defining || *role == Role::Table)
                && ranks.get(&folded).is_none_or(|best| rank > *best)
            {
                ranks.insert(folded.clone(), rank);
                known.written.insert(folded, value.clone());
            }
        }
        let (row_ids, tokens) = (RowIds::new(&tokens), tokens.into_iter().zip(roles).collect());
        Self { tokens, known: Mutex::new(known), is_delegating: AtomicBool::new(false), row_ids }
    }

    /// The statement, spelt by all that is known so far.
    pub(crate) fn tokens(&self) -> Vec<TokenWithSpan> {
        let known = self.known.lock();
        let respell = |(token, role): &(TokenWithSpan, Role)| {
            let mut token = token.clone();
            if let Token::Word(Word { value, .. }) = &mut token.token {
                let folded = value.to_lowercase();
                let column = || known.spelling(&folded).filter(|_| !known.exact.contains(value));
                let spelling = match role {
                    Role::Fixed => None,
                    Role::Table | Role::Qualifier => known.tables.get(&folded).or_else(column),
                    Role::Member(parent) => {
                        known.fields.get(&(parent.clone(), folded.clone())).or_else(column)
                    }
                    Role::Other => column(),
                };
                *value = spelling.unwrap_or(value).clone();
            }
            token
        };
        self.tokens.iter().map(respell).collect()
    }

    /// How the statement itself spells a name.
    pub(crate) fn as_written(&self, name: &str) -> String {
        self.known.lock().written.get(&name.to_lowercase()).map_or(name, |own| own).to_owned()
    }

    /// Takes note of a relation's columns, and returns their spellings in this statement.
    pub(super) fn learn(&self, columns: &Fields) -> Vec<String> {
        let known = &mut *self.known.lock();
        let mut seen = HashMap::new();
        for column in columns {
            if let Some(other) = seen.insert(column.name().to_lowercase(), column.name()) {
                known.exact.extend([other.clone(), column.name().clone()]);
            }
            known
                .columns
                .entry(column.name().to_lowercase())
                .or_insert_with(|| column.name().clone());
            known.learn_fields(column);
        }
        let spelling = |name: &String| {
            known
                .spelling(&name.to_lowercase())
                .filter(|_| !known.exact.contains(name))
                .unwrap_or(name)
                .clone()
        };
        columns.iter().map(|column| spelling(column.name())).collect()
    }

    /// Keeps the spelling of columns that cannot be renamed, as those of a table being written.
    pub(crate) fn insist_on(&self, columns: &Fields) {
        let respelt = self
            .learn(columns)
            .into_iter()
            .zip(columns)
            .filter(|(name, column)| name != column.name());
        let names: Vec<_> = respelt.map(|(_, column)| column.name().clone()).collect();
        self.known.lock().exact.extend(names);
    }

    fn respell(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let (columns, names) = (plan.schema().columns(), self.learn(plan.schema().fields()));
        if columns.iter().zip(&names).all(|(column, name)| column.name == *name) {
            return Ok(plan);
        }
        let rename = |(column, name): (Column, String)| match column.name == name {
            true => Expr::from(column),
            false => Expr::from(column.clone()).alias_qualified(column.relation, name),
        };
        LogicalPlanBuilder::from(plan).project(columns.into_iter().zip(names).map(rename))?.build()
    }
}

impl KnownNames {
    fn spelling(&self, folded: &str) -> Option<&String> {
        [&self.columns, &self.tables, &self.written].into_iter().find_map(|names| names.get(folded))
    }

    fn learn_fields(&mut self, parent: &Field) {
        if let DataType::Struct(fields) = parent.data_type() {
            for field in fields {
                let key = (parent.name().to_lowercase(), field.name().to_lowercase());
                self.fields.entry(key).or_insert_with(|| field.name().clone());
                self.learn_fields(field);
            }
        }
    }
}

impl RelationPlanner for Names {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let is_named = matches!(relation, TableFactor::Table { .. } | TableFactor::Derived { .. });
        if self.is_delegating.swap(false, Ordering::Relaxed) || !is_named {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        self.is_delegating.store(true, Ordering::Relaxed);
        let place = self.row_ids.place_of(&relation);
        let plan = self.respell(self.row_ids.show(place, context.plan(relation)?)?)?;
        let plan =
            Semantics::of(context.context_provider().options())?.with_settled_columns(plan)?;
        // A table's declared key lets a query select the other columns of its group.
        let is_table = plan.inputs().iter().all(|input| matches!(input, LogicalPlan::TableScan(_)));
        let plan = if is_table { plan } else { forget_dependencies(plan)? };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}
