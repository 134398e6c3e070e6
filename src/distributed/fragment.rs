//! A chain of operators that reads files, and that could be run on each share of them apart.

use std::sync::Arc;

use datafusion::error::Result;

use super::feed::{FILES, FeedExec};
use crate::dml::{ApplyExec, WriteExec};
use crate::engine::exec::{Operator, Plan, operator_of, with_inputs};
use crate::engine::join::{JoinExec, JoinKind};
use crate::engine::stand_ins::{BoundedFilterExec, PartialAggregate};
use crate::load::{FileListExec, LoadExec};
use crate::maintain::RewriteExec;
use crate::scan::ScanExec;
use crate::storage::Store;

/// A reader of files and the operators above it, each of which has the one before as its first
/// input. Whether workers can run them is for [`FragmentSpec::of`](super::spec::FragmentSpec::of)
/// to say.
pub(super) struct Fragment<'a> {
    pub reader: Reader<'a>,
    /// The reader's node comes first.
    pub nodes: Vec<&'a Plan>,
}

#[derive(Clone, Copy)]
pub(super) enum Reader<'a> {
    Scan(&'a ScanExec),
    Rewrite(&'a RewriteExec),
    Load(&'a LoadExec),
}

impl<'a> Reader<'a> {
    fn of(plan: &'a Plan) -> Option<Self> {
        (operator_of(plan).map(Self::Scan))
            .or_else(|| operator_of(plan).map(Self::Rewrite))
            .or_else(|| operator_of(plan).map(Self::Load))
    }

    /// The folder of its files.
    pub(super) fn store(self) -> &'a Store {
        match self {
            Self::Scan(scan) => &scan.request.snapshot.store,
            Self::Rewrite(rewrite) => &rewrite.base.store,
            Self::Load(load) => &load.survey.source.files.folder,
        }
    }

    /// The path of a file in its folder, by which a worker can tell that it has the same folder.
    pub(super) fn landmark(self) -> Result<Option<String>> {
        match self {
            Self::Scan(scan) => Ok(scan.request.snapshot.index.landmark()),
            Self::Rewrite(rewrite) => Ok(rewrite.base.index.landmark()),
            Self::Load(load) => load.survey.source.files.first_path(),
        }
    }
}

impl<'a> Fragment<'a> {
    /// The chain that ends in `top`, if its first inputs lead to a reader.
    pub(super) fn at(top: &'a Plan) -> Option<Self> {
        let (mut nodes, mut node) = (vec![], top);
        loop {
            nodes.push(node);
            if let Some(reader) = Reader::of(node) {
                nodes.reverse();
                return Some(Self { reader, nodes });
            }
            node = node.children().first().copied()?;
        }
    }

    /// The plan that lists its files.
    pub(super) fn files(&self) -> Plan {
        match (self.nodes[0].children().first(), self.reader) {
            (Some(&files), _) => Arc::clone(files),
            (None, Reader::Load(load)) => {
                FileListExec(Arc::clone(&load.survey.source.files)).over(vec![])
            }
            (None, _) => unreachable!("only a load can list its own files"),
        }
    }

    /// Its joins, from the lowest.
    pub(super) fn joins(&self) -> Vec<(&'a Plan, &'a JoinExec)> {
        self.nodes.iter().filter_map(|&node| Some((node, operator_of(node)?))).collect()
    }

    /// The positions among [`Self::joins`] of those that also give their unmatched build rows.
    pub(super) fn joins_keeping_build(&self) -> Vec<usize> {
        let keeps = |(at, (_, join)): (usize, (_, &JoinExec))| {
            matches!(join.kind, JoinKind::Pairs { keep_build: true, .. }).then_some(at)
        };
        self.joins().into_iter().enumerate().filter_map(keeps).collect()
    }

    pub(super) fn find<O: Operator>(&self) -> Option<&'a O> {
        self.nodes.iter().find_map(|&node| operator_of(node))
    }

    pub(super) fn writes(&self) -> bool {
        matches!(self.reader, Reader::Rewrite(_))
            || self.find::<WriteExec>().is_some()
            || self.find::<ApplyExec>().is_some()
    }

    /// Whether it does more than pass its files' rows on, which the coordinator could read as soon.
    pub(super) fn is_worth_sending(&self) -> bool {
        self.writes()
            || matches!(self.reader, Reader::Scan(scan) if scan.filters_rows())
            || self.find::<BoundedFilterExec>().is_some()
            || self.find::<JoinExec>().is_some()
            || self.nodes.iter().any(|node| PartialAggregate::of(node).is_some())
    }

    /// The same plan, with a [`FeedExec`] above each of its inputs. Build sides pass through
    /// `rewrite` first.
    pub(super) fn with_feeds(&self, rewrite: impl Fn(&Plan) -> Result<Plan>) -> Result<Plan> {
        let (mut plan, mut last_input) = (FeedExec::of(FILES, &self.files()), FILES);
        for &node in &self.nodes {
            let second = match node.children().get(1) {
                Some(build) if operator_of::<JoinExec>(node).is_some() => {
                    last_input += 1;
                    Some(FeedExec::of(last_input, &rewrite(build)?))
                }
                // An apply reads its scan's files again.
                files => files.map(|files| FeedExec::of(FILES, files)),
            };
            plan = with_inputs(node, [plan].into_iter().chain(second).collect())?;
        }
        Ok(plan)
    }
}
