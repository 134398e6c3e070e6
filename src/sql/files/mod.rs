//! `FROM 'path'`, `read_csv`, `read_json` and `read_parquet`.
//!
//! DataFusion's planner cannot wait for files to be read. So a relation of files that have not
//! been surveyed is noted and left to fail, and the statement is planned again once they have.

mod blame;
mod column_use;
mod destination;
mod header;
mod options;
mod retry;

use std::sync::Arc;

use datafusion::arrow::datatypes::Fields;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{Ident, ObjectNamePart, TableFactor};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Word};
use parking_lot::Mutex;

pub(crate) use self::destination::Uses;
pub(crate) use self::header::check_header;
pub(crate) use self::options::READERS;
use self::options::Reader;
pub(super) use self::retry::{plan_again, with_retry};
use super::entry::Planned;
use super::plan::SqlPlanner;
use super::resolve::relation;
use crate::catalog::StoredViewContext;
use crate::engine::exec::Meter;
use crate::load::{Expectations, FileSource, FileTable, Files, ReadOptions, Survey};
use crate::provider::{Table, budget};
use crate::storage::{FileSet, file_name};
use crate::zone::Zone;

/// The files that one statement reads.
#[derive(Debug)]
pub(crate) struct FileRelations {
    /// Those whose names the session has no function of.
    readers: Vec<&'static Reader>,
    known: Mutex<KnownFiles>,
}

#[derive(Debug, Default)]
struct KnownFiles {
    found: Vec<FoundFiles>,
    wanted: Option<FileRequest>,
    /// Counts the changes that call for planning again.
    revision: usize,
    /// The columns of the existing table that the statement writes to.
    target: Option<Fields>,
    is_write: bool,
    /// Whether it may stop early, or reads what might not give the same rows twice, as a stream.
    needs_all: bool,
    /// Whether samples have been given up.
    reads_all: bool,
}

#[derive(Debug, Clone, PartialEq)]
enum FileRequest {
    Path(String),
    Call(&'static Reader, Vec<Expr>),
}

#[derive(Debug)]
struct FoundFiles {
    request: FileRequest,
    /// What its columns are qualified by, if it has no alias.
    name: TableReference,
    table: Arc<dyn TableProvider>,
}

impl FileRelations {
    pub(crate) fn new(state: &SessionState) -> Self {
        let is_free = |reader: &&Reader| !state.table_functions().contains_key(reader.name);
        Self { readers: READERS.iter().filter(is_free).collect(), known: Mutex::default() }
    }

    pub(super) fn revision(&self) -> usize {
        self.known.lock().revision
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.known.lock().found.is_empty()
    }

    pub(super) fn note_target(&self, columns: &Fields) {
        self.known.lock().target.get_or_insert_with(|| columns.clone());
    }

    /// Whether the statement writes the rows of files to a table.
    pub(super) fn is_write(&self) -> bool {
        self.known.lock().is_write
    }

    fn tables(&self) -> Vec<FileTable> {
        self.known.lock().found.iter().filter_map(|own| own.table.downcast_ref().cloned()).collect()
    }

    pub(super) fn is_sampled(&self) -> bool {
        self.tables().iter().any(|table| table.survey.sampled_rows.is_some())
    }

    /// Whether a statement that has been planned from samples can be run so.
    pub(super) fn allows_samples(&self, planned: &Planned, state: &SessionState) -> bool {
        let may_stop_early = |query| retry::may_stop_early(query, true, state);
        match planned {
            Planned::Create(create) if create.query.iter().any(may_stop_early) => false,
            _ if self.is_write() => !self.known.lock().needs_all,
            Planned::Logical(query) => retry::is_within_sample(query, None),
            _ => false,
        }
    }

    /// Takes types from every value, in place of samples.
    pub(super) async fn survey_all(&self, planner: &SqlPlanner) -> Result<()> {
        self.known.lock().reads_all = true;
        let tables =
            Vec::from_iter(self.known.lock().found.iter().map(|own| Arc::clone(&own.table)));
        for (at, table) in tables.iter().enumerate() {
            if let Some(FileTable { survey, .. }) = table.downcast_ref()
                && survey.sampled_rows.is_some()
            {
                let table = self.survey(Arc::clone(&survey.source), planner).await?;
                self.known.lock().found[at].table = table;
            }
        }
        Ok(())
    }

    async fn survey(
        &self,
        source: Arc<FileSource>,
        planner: &SqlPlanner,
    ) -> Result<Arc<dyn TableProvider>> {
        let (target, may_sample) = {
            let known = self.known.lock();
            (known.target.clone(), !known.reads_all)
        };
        let adds_columns = target.is_none() || planner.merges_schema();
        let expected =
            Expectations { target, adds_columns, ..expectations(&planner.names.tokens()) };
        let meter = Meter::start(planner.state.config(), "survey", &source.location);
        let survey =
            Survey::take(source, may_sample, &expected, &budget(&planner.state), meter).await?;
        Ok(Arc::new(FileTable::new(survey)))
    }

    /// Surveys the files that planning failed for want of, if it did.
    pub(super) async fn find_wanted(&self, planner: &SqlPlanner) -> Result<()> {
        let Some(request) = self.known.lock().wanted.take() else { return Ok(()) };
        let (location, options) = match &request {
            FileRequest::Path(path) => (path.clone(), None),
            FileRequest::Call(reader, arguments) => {
                reader.parse(arguments, planner).map(|(path, options)| (path, Some(options)))?
            }
        };
        let stem = file_name(location.trim_end_matches('/')).split('.').find(|own| !own.is_empty());
        let name = TableReference::bare(stem.unwrap_or("files"));
        let location = match StoredViewContext::of(&planner.state) {
            Some(view) => view.locate(location),
            None => location,
        };
        let state = &planner.state;
        let set = FileSet::try_new(&location, state).await?;
        // A bare path, which has no options, may be that of a Delta table.
        let table = if options.is_none() && set.is_folder() && set.folder.has_log().await? {
            Arc::new(Table::load(state, &location).await?)
        } else {
            // A pipe can be opened only once.
            let files =
                match self.tables().iter().find(|table| table.survey.source.location == location) {
                    Some(table) => Arc::clone(&table.survey.source.files),
                    None => Arc::new(Files::list(set, &location, &budget(state)).await?),
                };
            let zone = Zone::of(state.config_options())?;
            let options = ReadOptions { zone, ..options.unwrap_or_default() };
            self.survey(Arc::new(FileSource { location, files, options }), planner).await?
        };
        let mut known = self.known.lock();
        known.found.push(FoundFiles { request, name, table });
        known.revision += 1;
        Ok(())
    }

    /// Reads each column of text as the type that the statement stores it as, from now on.
    pub(super) fn fit(&self, uses: &Uses, state: &SessionState) -> Result<()> {
        let may_stop_early = self.is_sampled() && uses.may_stop_early(state);
        let KnownFiles { found, revision, is_write, needs_all, .. } = &mut *self.known.lock();
        *is_write = true;
        *needs_all |= may_stop_early;
        for FoundFiles { table, .. } in found {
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
    ) -> Result<Option<FileRequest>> {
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
                Some(FileRequest::Path(value.clone()))
            }
            (Some(args), Some(reader)) => Some(FileRequest::Call(
                reader,
                relation::arguments(reader.name, args.args.clone(), context)?,
            )),
            _ => None,
        })
    }
}

/// The compound names of a statement, and the names that it casts.
fn expectations(tokens: &[TokenWithSpan]) -> Expectations {
    let (mut expected, mut path) = (Expectations::default(), vec![]);
    for three in tokens.windows(3) {
        match [&three[0].token, &three[1].token, &three[2].token] {
            [_, Token::Period, Token::Word(Word { value: name, .. })]
            | [_, Token::LBracket, Token::SingleQuotedString(name)] => path.push(name.clone()),
            [Token::Period, ..] => {}
            [_, Token::Word(Word { value, .. }), _] => {
                expected.paths.push(std::mem::replace(&mut path, vec![value.clone()]))
            }
            _ => {}
        }
        match [&three[0].token, &three[1].token, &three[2].token] {
            [Token::Word(name), Token::DoubleColon, _]
            | [
                Token::Word(name),
                Token::Word(Word { keyword: Keyword::AS, .. }),
                Token::Word(Word { keyword: Keyword::STRUCT | Keyword::ARRAY, .. }),
            ] => expected.cast_names.push(name.value.clone()),
            _ => {}
        }
    }
    expected.paths.push(path);
    expected.paths.retain(|own| own.len() > 1);
    expected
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
            self.known.lock().needs_all |= match &relation {
                TableFactor::Table { name, args: None, .. } => {
                    let name = object_name_to_table_reference(name.clone(), false)?;
                    context
                        .context_provider()
                        .get_table_source(name)
                        .is_ok_and(|own| Table::behind(&own).is_none())
                }
                other => matches!(other, TableFactor::Table { .. } | TableFactor::Function { .. }),
            };
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let mut known = self.known.lock();
        let Some(FoundFiles { name, table, .. }) =
            known.found.iter().find(|own| own.request == request)
        else {
            known.wanted = Some(request);
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let scan =
            LogicalPlanBuilder::scan(name.clone(), provider_as_source(Arc::clone(table)), None)?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(scan.build()?, alias.clone()))))
    }
}
