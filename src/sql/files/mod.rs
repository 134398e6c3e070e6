//! `FROM 'path'`, `read_csv`, `read_json` and `read_parquet`.
//!
//! DataFusion's planner cannot wait for files to be read. So a relation of files that have not
//! been surveyed is noted and left to fail, and the statement is planned again once they have.

mod destination;
mod header;
mod options;
mod table;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{Ident, ObjectNamePart, TableFactor};
use parking_lot::Mutex;

pub(super) use self::destination::Uses;
pub(super) use self::header::check_header;
pub(super) use self::options::READERS;
use self::options::Reader;
pub(super) use self::table::FileTable;
use super::catalog::KeptView;
use super::planner::SqlPlanner;
use super::table::budget;
use super::{Table, relation};
use crate::exec::Meter;
use crate::load::{Files, ReadOptions, Survey};
use crate::storage::{FileSet, file_name};
use crate::zone::Zone;

/// The files that one statement reads.
#[derive(Debug)]
pub(super) struct FileRelations {
    /// Those whose names the session has no function of.
    readers: Vec<&'static Reader>,
    known: Mutex<Known>,
}

#[derive(Debug, Default)]
struct Known {
    found: Vec<Found>,
    wanted: Option<Request>,
    /// Counts the changes that call for planning again.
    revision: usize,
}

#[derive(Debug, Clone, PartialEq)]
enum Request {
    Path(String),
    Call(&'static Reader, Vec<Expr>),
}

#[derive(Debug)]
struct Found {
    request: Request,
    /// What its columns are qualified by, if it has no alias.
    name: TableReference,
    table: Arc<dyn TableProvider>,
}

impl FileRelations {
    pub(super) fn new(state: &SessionState) -> Self {
        let is_free = |reader: &&Reader| !state.table_functions().contains_key(reader.name);
        Self { readers: READERS.iter().filter(is_free).collect(), known: Mutex::default() }
    }

    pub(super) fn revision(&self) -> usize {
        self.known.lock().revision
    }

    pub(super) fn is_empty(&self) -> bool {
        self.known.lock().found.is_empty()
    }

    /// Surveys the files that planning failed for want of, if it did.
    pub(super) async fn find_wanted(&self, planner: &SqlPlanner) -> Result<()> {
        let Some(request) = self.known.lock().wanted.take() else { return Ok(()) };
        let (location, options) = match &request {
            Request::Path(path) => (path.clone(), None),
            Request::Call(reader, arguments) => {
                reader.parse(arguments, planner).map(|(path, options)| (path, Some(options)))?
            }
        };
        let stem = file_name(location.trim_end_matches('/')).split('.').find(|own| !own.is_empty());
        let name = TableReference::bare(stem.unwrap_or("files"));
        let location = match KeptView::of(&planner.state) {
            Some(view) => view.locate(location),
            None => location,
        };
        let table = open(location, options, &planner.state).await?;
        let mut known = self.known.lock();
        known.found.push(Found { request, name, table });
        known.revision += 1;
        Ok(())
    }

    /// Reads each column of text as the type that the statement stores it as, from now on.
    pub(super) fn fit(&self, uses: &Uses) -> Result<()> {
        let Known { found, revision, .. } = &mut *self.known.lock();
        for Found { table, .. } in found {
            if let Some(files) = table.downcast_ref::<FileTable>()
                && let Some(fitted) = uses.fit(files)?
            {
                *table = Arc::new(fitted);
                *revision += 1;
            }
        }
        Ok(())
    }

    fn request(
        &self,
        relation: &TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<Option<Request>> {
        let TableFactor::Table { name, args, version: None, sample: None, partitions, .. } =
            relation
        else {
            return Ok(None);
        };
        let ([ObjectNamePart::Identifier(Ident { value, quote_style, .. })], []) =
            (&name.0[..], &partitions[..])
        else {
            return Ok(None);
        };
        let is_table =
            || context.context_provider().get_table_source(TableReference::bare(&**value)).is_ok();
        let reader = self.readers.iter().find(|own| own.name.eq_ignore_ascii_case(value));
        Ok(match (args, reader) {
            (None, _) if *quote_style == Some('\'') && !is_table() => {
                Some(Request::Path(value.clone()))
            }
            (Some(args), Some(reader)) => Some(Request::Call(
                reader,
                relation::arguments(reader.name, args.args.clone(), context)?,
            )),
            _ => None,
        })
    }
}

/// A bare path, which has no options, may be that of a Delta table.
async fn open(
    location: String,
    options: Option<ReadOptions>,
    state: &SessionState,
) -> Result<Arc<dyn TableProvider>> {
    let (set, budget) = (FileSet::try_new(&location, state.runtime_env()).await?, budget(state));
    if options.is_none() && set.is_folder() && set.folder.has_log().await? {
        return Ok(Arc::new(Table::load(state, &location).await?));
    }
    let meter = Meter::start(state.config(), "survey", &location);
    let files = Files::list(set, &location, &budget).await?;
    let options =
        ReadOptions { zone: Zone::of(state.config_options())?, ..options.unwrap_or_default() };
    let survey = Survey::take(location, files, options, &budget, meter).await?;
    Ok(Arc::new(FileTable::new(survey)))
}

impl RelationPlanner for FileRelations {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let (Some(request), TableFactor::Table { alias, .. }) =
            (self.request(&relation, context)?, &relation)
        else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let mut known = self.known.lock();
        let Some(Found { name, table, .. }) = known.found.iter().find(|own| own.request == request)
        else {
            known.wanted = Some(request);
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let scan =
            LogicalPlanBuilder::scan(name.clone(), provider_as_source(Arc::clone(table)), None)?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(scan.build()?, alias.clone()))))
    }
}
