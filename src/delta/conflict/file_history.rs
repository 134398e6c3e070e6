//! Grouping by data file what a statement and the winners, its concurrent commits, did.

use std::iter::Peekable;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, RecordBatch, StringArray, UInt8Array, UInt64Array,
};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt8Type, UInt64Type};
use datafusion::error::Result;
use itertools::Itertools;
use percent_encoding::percent_decode_str;

use crate::delta::log::{Insertion, SeenFiles, write_key};
use crate::engine::memory::{Budget, Share, Sorter};
use crate::table::{FileAction, FileRows, Version, file_rows};

/// The positions of the sort's extra columns, which follow those of a file row.
const KEY: usize = file_rows::REMOVED + 1;
const VERSION: usize = KEY + 1;
const EVENT: usize = KEY + 2;

/// What the statement or a winner did with a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FileEvent {
    /// The statement read the file.
    Read,
    /// Concurrent maintenance added the file, and the statement would have read it.
    Inherited,
    /// The statement removes or adds the file.
    Ours,
    Removed,
    Added,
    /// A winner added the file, and the statement would have read it.
    AddedWanted,
}

const EVENTS: [FileEvent; 6] = [
    FileEvent::Read,
    FileEvent::Inherited,
    FileEvent::Ours,
    FileEvent::Removed,
    FileEvent::Added,
    FileEvent::AddedWanted,
];

/// One row of the sort.
struct EventRow {
    key: String,
    action: FileAction,
    version: Version,
    event: FileEvent,
}

/// Everything that the statement and the winners did with one data file.
#[derive(Default)]
pub(super) struct FileHistory {
    pub path: String,
    pub is_read: bool,
    pub is_inherited: bool,
    /// The statement's `remove`, and its `add` with a new deletion vector.
    pub ours: Vec<FileAction>,
    /// What the winners did, in order.
    pub steps: Vec<WinnerStep>,
}

/// What one winner did with a file.
#[derive(Default)]
pub(super) struct WinnerStep {
    pub version: Version,
    pub is_removed: bool,
    pub added: Option<FileAction>,
    pub is_wanted: bool,
}

/// An external sort of file events by path and version. It holds at most an eighth of the limit.
///
/// The winners' actions are pushed first, and their paths go into a set. The statement's events are
/// sorted only if their path is in the set, or if the set was refused memory and is incomplete.
pub(super) struct FileEventSort {
    theirs: SeenFiles,
    is_set_whole: bool,
    is_empty: bool,
    pending: Vec<EventRow>,
    pending_bytes: usize,
    batch_bytes: usize,
    schema: SchemaRef,
    sorter: Sorter,
}

impl FileEventSort {
    pub(crate) fn try_new(budget: &Budget) -> Result<Self> {
        let added =
            [("key", DataType::Utf8), ("version", DataType::UInt64), ("event", DataType::UInt8)];
        let mut fields = file_rows::schema().fields().to_vec();
        fields.extend(added.map(|(name, kind)| Arc::new(Field::new(name, kind, false))));
        let schema = Arc::new(Schema::new(fields));
        let limit = budget.share(Share::FileSort);
        let sorter = Sorter::try_new(budget, limit, &schema, vec![KEY, VERSION])?;
        Ok(Self {
            theirs: SeenFiles::new(budget),
            is_set_whole: true,
            is_empty: true,
            pending: vec![],
            pending_bytes: 0,
            batch_bytes: budget.batch_bytes(),
            schema,
            sorter,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.is_empty
    }

    pub(super) fn push_theirs(
        &mut self,
        action: FileAction,
        version: Version,
        event: FileEvent,
    ) -> Result<()> {
        let key = key_of(&action.path);
        self.is_set_whole &= !matches!(self.theirs.insert(&key), Insertion::Refused);
        self.is_empty = false;
        self.push(EventRow { key, action, version, event })
    }

    /// Adds an event of the statement, unless no winner touched the file. Returns whether it did.
    pub(super) fn push_ours(
        &mut self,
        path: &str,
        event: FileEvent,
        action: impl FnOnce() -> FileAction,
    ) -> Result<bool> {
        let key = key_of(path);
        if self.is_set_whole && !self.theirs.contains(&key) {
            return Ok(false);
        }
        self.push(EventRow { key, action: action(), version: 0, event }).map(|()| true)
    }

    fn push(&mut self, row: EventRow) -> Result<()> {
        self.pending_bytes += row.action.memory_size();
        self.pending.push(row);
        if self.pending_bytes < self.batch_bytes { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<()> {
        self.pending_bytes = 0;
        let rows = std::mem::take(&mut self.pending);
        let added: [ArrayRef; 3] = [
            Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.key))),
            Arc::new(UInt64Array::from_iter_values(rows.iter().map(|row| row.version))),
            Arc::new(UInt8Array::from_iter_values(rows.iter().map(|row| row.event as u8))),
        ];
        let actions: Vec<_> = rows.into_iter().map(|row| row.action).collect();
        let columns = [file_rows::encode(&actions)?.columns(), &added].concat();
        self.sorter.push(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }

    pub(super) async fn by_file(
        mut self,
    ) -> Result<impl Iterator<Item = Result<FileHistory>> + Send> {
        self.flush()?;
        drop(self.theirs);
        let mut rows = self.sorter.finish().await?.map_ok(decode).flatten_ok().peekable();
        Ok(std::iter::from_fn(move || next_file(&mut rows).transpose()))
    }
}

/// A path's sort key. It is decoded first, since writers may escape one path in different ways.
fn key_of(path: &str) -> String {
    let mut key = String::new();
    write_key(&mut key, &percent_decode_str(path).decode_utf8_lossy(), None);
    key
}

fn decode(batch: RecordBatch) -> impl Iterator<Item = EventRow> + Send {
    (0..batch.num_rows()).map(move |row| EventRow {
        key: batch.column(KEY).as_string::<i32>().value(row).to_owned(),
        action: FileRows(&batch).action(row),
        version: batch.column(VERSION).as_primitive::<UInt64Type>().value(row),
        event: EVENTS[usize::from(batch.column(EVENT).as_primitive::<UInt8Type>().value(row))],
    })
}

fn next_file(
    rows: &mut Peekable<impl Iterator<Item = Result<EventRow>>>,
) -> Result<Option<FileHistory>> {
    let Some(first) = rows.next().transpose()? else { return Ok(None) };
    let key = first.key.clone();
    let mut file = FileHistory { path: first.action.path.clone(), ..FileHistory::default() };
    file.note(first);
    while let Some(row) = rows.next_if(|next| next.as_ref().map_or(true, |next| next.key == key)) {
        file.note(row?);
    }
    Ok(Some(file))
}

impl FileHistory {
    fn note(&mut self, EventRow { action, version, event, .. }: EventRow) {
        match event {
            FileEvent::Read => self.is_read = true,
            FileEvent::Inherited => self.is_inherited = true,
            FileEvent::Ours => self.ours.push(action),
            FileEvent::Removed => self.step_of(version).is_removed = true,
            FileEvent::Added | FileEvent::AddedWanted => {
                let step = self.step_of(version);
                (step.added, step.is_wanted) = (Some(action), event == FileEvent::AddedWanted);
            }
        }
    }

    /// The step of the winner at `version`, which is the last so far or a new one.
    fn step_of(&mut self, version: Version) -> &mut WinnerStep {
        let step = self.steps.pop_if(|step| step.version == version);
        self.steps.push_mut(step.unwrap_or(WinnerStep { version, ..WinnerStep::default() }))
    }
}
