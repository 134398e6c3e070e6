//! Weir's errors, which travel inside [`DataFusionError::External`].

use std::fmt;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::FieldRef;
use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;

/// A failure that Weir can explain: its kind, its table, and a message with the cause and remedy.
///
/// Weir's functions return DataFusion's error type, as the plans that they run do.
/// [`Error::find`] gets at the Weir error inside one.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    table: Option<String>,
    message: String,
    conflict: Option<Conflict>,
    may_have_committed: bool,
    refused_row: RefusedRow,
    /// The name in the statement that was not found, if that is the cause.
    unknown_name: Option<String>,
}

/// The values of a row that a table has refused, by which it can be found in its source.
#[derive(Clone, Default)]
struct RefusedRow(Vec<RefusedValue>);

#[derive(Clone)]
pub(crate) struct RefusedValue {
    pub column: String,
    /// An array of one.
    pub value: ArrayRef,
    /// Whether the rule that the row broke is about this column.
    pub is_at_fault: bool,
}

/// A log of an error is no place for a row.
impl fmt::Debug for RefusedRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} values", self.0.len())
    }
}

/// What went wrong, for callers that act on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no such table or version.
    NotFound,
    /// There is already a table with that name or at that location.
    AlreadyExists,
    /// The statement, its options or its rows are not valid for the table.
    InvalidInput,
    /// The table's log or files are missing or malformed.
    Damaged,
    /// The table or the statement needs a feature that Weir does not implement.
    Unsupported,
    /// Another writer changed the table first. Nothing was committed, and a retry is safe.
    Conflict,
    /// The object store or the disk failed.
    Storage,
    /// Something that must be in memory whole, such as one row, is too large for the memory limit.
    TooLarge,
    /// The statement would write, and the session is read-only.
    ReadOnly,
}

impl ErrorKind {
    /// The kind of any error that a statement gives, whether Weir or DataFusion found the fault.
    /// There is none for a bug, or for a failure that DataFusion gives only as text.
    ///
    /// ```
    /// use datafusion_weir::datafusion::prelude::SessionContext;
    /// use datafusion_weir::{ErrorKind, Table};
    ///
    /// # #[tokio::main]
    /// # async fn main() {
    /// let context = SessionContext::new();
    /// let error = Table::open(&context, "no/such/table").await.unwrap_err();
    /// assert_eq!(ErrorKind::of(&error), Some(ErrorKind::NotFound));
    /// let error = datafusion_weir::sql(&context, "SELECT nothing").await.unwrap_err();
    /// assert_eq!(ErrorKind::of(&error), Some(ErrorKind::InvalidInput));
    /// # }
    /// ```
    pub fn of(error: &DataFusionError) -> Option<Self> {
        use DataFusionError as Cause;
        if let Some(ours) = Error::find(error) {
            return Some(ours.kind);
        }
        Some(match error.find_root() {
            Cause::SQL(..) | Cause::Plan(_) | Cause::SchemaError(..) | Cause::Configuration(_) => {
                Self::InvalidInput
            }
            Cause::ArrowError(cause, _) => match **cause {
                ArrowError::CastError(_)
                | ArrowError::ParseError(_)
                | ArrowError::DivideByZero
                | ArrowError::ArithmeticOverflow(_) => Self::InvalidInput,
                ArrowError::IoError(..) => Self::Storage,
                _ => return None,
            },
            Cause::NotImplemented(_) => Self::Unsupported,
            Cause::ObjectStore(_) | Cause::IoError(_) => Self::Storage,
            Cause::ResourcesExhausted(_) => Self::TooLarge,
            _ => return None,
        })
    }
}

/// The commit that a statement lost to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conflict {
    /// The version that the other writer committed.
    pub version: u64,
    /// Why the statement could not follow it.
    pub reason: ConflictReason,
}

/// What another writer's commit did that rules a statement out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConflictReason {
    /// It changed the table's protocol.
    ProtocolChanged,
    /// It changed the table's schema, partitioning or properties.
    MetadataChanged,
    /// It added rows that the statement should have read.
    RowsAdded,
    /// It changed or removed a file that the statement read or changes.
    RowsChanged,
    /// It recorded another version for one of the statement's application ids.
    AppVersion,
    /// Nothing, but the statement has lost as many races as `lake.max_commit_attempts` allows.
    Contention,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        let (table, conflict, refused_row, unknown_name) = Default::default();
        Self {
            kind,
            table,
            message,
            conflict,
            may_have_committed: false,
            refused_row,
            unknown_name,
        }
    }

    /// The cause and the remedy, without the table.
    pub(crate) fn message(&self) -> &str {
        &self.message
    }

    pub(crate) fn unknown_name(error: &DataFusionError) -> Option<&str> {
        Self::find(error)?.unknown_name.as_deref()
    }

    /// The row that `error` is about, if a table refused one.
    pub(crate) fn refused_row(error: &DataFusionError) -> &[RefusedValue] {
        Self::find(error).map_or(&[], |ours| &ours.refused_row.0)
    }

    pub(crate) fn lost_to(version: u64, reason: ConflictReason, message: String) -> Self {
        let conflict = Some(Conflict { version, reason });
        Self { conflict, ..Self::new(ErrorKind::Conflict, message) }
    }

    /// An error that `cause` brought about after the point at which a write could be taken back.
    pub(crate) fn after_commit(cause: &DataFusionError, consequence: &str) -> Self {
        let (kind, cause) = match Self::find(cause) {
            Some(ours) => (ours.kind, ours.message.clone()),
            None => (ErrorKind::Storage, cause.to_string()),
        };
        Self { may_have_committed: true, ..Self::new(kind, format!("{consequence}: {cause}")) }
    }

    /// Finds the Weir error that caused `error`, if one did.
    pub fn find(error: &DataFusionError) -> Option<&Self> {
        let first: &(dyn std::error::Error + 'static) = error;
        std::iter::successors(Some(first), |error| error.source()).find_map(|e| e.downcast_ref())
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The location of the table that the error is about.
    pub fn table(&self) -> Option<&str> {
        self.table.as_deref()
    }

    /// The commit that won, if this is a [conflict](ErrorKind::Conflict) with a particular one.
    pub fn conflict(&self) -> Option<Conflict> {
        self.conflict
    }

    /// Whether the write may be in the table, whole, although it failed.
    ///
    /// That happens when the store stops answering during the commit. Running the write again is
    /// then safe only if it has an application version.
    pub fn may_have_committed(&self) -> bool {
        self.may_have_committed
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.table {
            Some(table) => write!(f, "{TABLE_PREFIX}{table}': {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

const TABLE_PREFIX: &str = "Table '";

/// Names `table` in an error that names none yet.
pub(crate) fn in_table(mut error: DataFusionError, table: &str) -> DataFusionError {
    let table = table.to_owned();
    if let DataFusionError::External(inner) = &mut error
        && let Some(ours) = inner.downcast_mut::<Error>()
    {
        ours.table.get_or_insert(table);
        return error;
    }
    match (Error::find(&error), &error) {
        (Some(Error { table: Some(_), .. }), _) => error,
        (Some(ours), _) => Error { table: Some(table), ..ours.clone() }.into(),
        (None, DataFusionError::Context(context, _)) if context.starts_with(TABLE_PREFIX) => error,
        (None, DataFusionError::ObjectStore(_) | DataFusionError::IoError(_)) => {
            Error { table: Some(table), ..Error::new(ErrorKind::Storage, error.to_string()) }.into()
        }
        (None, _) => error.context(format!("{TABLE_PREFIX}{table}'")),
    }
}

/// Notes which of some rows an error of Weir's is about, and the columns that were `at_fault`.
pub(crate) fn about_row(
    error: DataFusionError,
    rows: &RecordBatch,
    row: usize,
    at_fault: &[usize],
) -> DataFusionError {
    let Some(ours) = Error::find(&error) else { return error };
    let value = |(at, (field, values)): (usize, (&FieldRef, &ArrayRef))| RefusedValue {
        column: field.name().clone(),
        value: values.slice(row, 1),
        is_at_fault: at_fault.contains(&at),
    };
    let values = rows.schema_ref().fields().iter().zip(rows.columns()).enumerate().map(value);
    Error { refused_row: RefusedRow(values.collect()), ..ours.clone() }.into()
}

/// Notes that an error of Weir's is about a `name` in the statement, so that its position is given.
pub(crate) fn about_name(error: DataFusionError, name: &str) -> DataFusionError {
    let Some(ours) = Error::find(&error) else { return error };
    Error { unknown_name: Some(name.to_owned()), ..ours.clone() }.into()
}

/// Starts an error of bad input with the place in a file that it is about.
pub(crate) fn at_place(error: DataFusionError, place: &str) -> DataFusionError {
    let foreign = || Error::new(ErrorKind::InvalidInput, error.find_root().strip_backtrace());
    let ours = Error::find(&error).cloned().unwrap_or_else(foreign);
    Error { message: format!("{place}: {}", ours.message), ..ours }.into()
}

/// The end of a message about an unknown name, if it looks like a slip for a known one.
pub(crate) fn nearest(name: &str, known: impl IntoIterator<Item: AsRef<str>>) -> String {
    let name = name.to_lowercase();
    let likeness = |own: &str| strsim::normalized_damerau_levenshtein(&name, &own.to_lowercase());
    let known = known.into_iter().map(|own| (likeness(own.as_ref()), own));
    match known.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((0.6.., own)) => format!("; did you mean '{}'?", own.as_ref()),
        _ => String::new(),
    }
}

/// Builds a [`DataFusionError`] from an [`ErrorKind`] variant and a format string. Between them may
/// come `unknown = name`, for [`about_name`].
macro_rules! error {
    ($kind:ident, unknown = $name:expr, $($message:tt)+) => {
        $crate::error::about_name($crate::error::error!($kind, $($message)+), $name)
    };
    ($kind:ident, $($message:tt)+) => {
        datafusion::error::DataFusionError::from($crate::error::Error::new(
            $crate::error::ErrorKind::$kind,
            format!($($message)+),
        ))
    };
}

/// Returns early with an [`error!`].
macro_rules! bail {
    ($($arguments:tt)+) => {
        return Err($crate::error::error!($($arguments)+))
    };
}

pub(crate) use bail;
pub(crate) use error;
