//! Files that have a schema of their own: Parquet, and Arrow's files and streams.

use std::io::{self, Read};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Fields;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::error::Result;
use tokio::runtime::Handle;

use super::files::File;
use super::input::Input;
use super::{Format, ReadOptions};
use crate::exec::{Batches, Emitter, Meter, produce};
use crate::memory::{Budget, SpillCopy, Whole, batch};
use crate::storage::parquet::{GroupReader, ParquetFile, Projection};
use crate::storage::{ArrowFile, Object};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Parquet,
    Arrow,
    ArrowStream,
}

pub(super) struct Typed {
    kind: Kind,
    file: File,
    /// The contents of a compressed file that is read out of order. `file` is this, if it is there.
    _copy: Option<SpillCopy>,
    budget: Budget,
}

impl Typed {
    /// Opens a file, unless it is text.
    pub(super) async fn open(
        file: &File,
        options: &ReadOptions,
        budget: &Budget,
    ) -> Result<Option<Self>> {
        let format = options.format.or(file.format());
        if matches!(format, Some(Format::Csv | Format::Json)) {
            return Ok(None);
        }
        let budget = budget.clone();
        let open = move |mut input: Input, file: &File| {
            let kind = match &input.start[..] {
                [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..] => Kind::Arrow,
                [0xff, 0xff, 0xff, 0xff, ..] => Kind::ArrowStream,
                start if start.starts_with(b"PAR1") || format.is_some() => Kind::Parquet,
                _ => return Ok(None),
            };
            let mut file = file.clone();
            let mut copy = None;
            if input.is_compressed && kind != Kind::ArrowStream {
                let made =
                    SpillCopy::of(&mut input.bytes, &budget, |cause| file.unreadable(cause))?;
                (file.object, file.size) = (Object::Local(made.path.clone()), made.bytes);
                copy = Some(made);
            }
            Ok(Some(Self { kind, file, _copy: copy, budget }))
        };
        file.read(&Meter::default(), open).await
    }

    pub(super) async fn fields(&self) -> Result<Fields> {
        let File { object, size, .. } = &self.file;
        match self.kind {
            Kind::Parquet => self.parquet().await?.fields(|_| false),
            Kind::Arrow => Ok(ArrowFile::schema(object, *size, &self.budget).await?.fields),
            Kind::ArrowStream => {
                let budget = self.budget.clone();
                let fields = move |input, file: &File| {
                    Ok(open_stream(input, file, &budget)?.schema().fields.clone())
                };
                self.file.read(&Meter::default(), fields).await
            }
        }
    }

    /// The file's rows, with at least the columns that it has and `is_wanted` accepts.
    pub(super) fn rows(self, is_wanted: impl Fn(&str) -> bool + Send + Sync + 'static) -> Batches {
        produce(|output| async move {
            match self.kind {
                Kind::Parquet => self.read_parquet(is_wanted, output).await,
                Kind::Arrow => self.read_arrow(is_wanted, output).await,
                Kind::ArrowStream => self.read_stream(output).await,
            }
        })
    }

    async fn parquet(&self) -> Result<ParquetFile> {
        ParquetFile::open(self.file.object.clone(), Some(self.file.size), &self.budget).await
    }

    async fn read_parquet(&self, is_wanted: impl Fn(&str) -> bool, output: Emitter) -> Result<()> {
        let parquet = Arc::new(self.parquet().await?);
        let schema = parquet.schema();
        let leaves = 0..schema.num_columns();
        let leaves =
            leaves.filter(|&leaf| is_wanted(schema.get_column_root(leaf).name())).collect();
        let projection = Projection::try_new(schema, &parquet.fields(|_| false)?, leaves)?;
        for group in 0..parquet.metadata().num_row_groups() {
            let mut reader =
                GroupReader::new(&parquet, group, &projection, None, batch::MAX_ROWS, &self.budget);
            while let Some(rows) = reader.next().await? {
                output.emit(rows).await?;
            }
        }
        Ok(())
    }

    async fn read_arrow(&self, is_wanted: impl Fn(&str) -> bool, output: Emitter) -> Result<()> {
        let (File { object, size, name, .. }, budget) = (&self.file, &self.budget);
        let schema = ArrowFile::schema(object, *size, budget).await?;
        let columns = (0..schema.fields.len()).filter(|&at| is_wanted(schema.field(at).name()));
        let columns = Vec::from_iter(columns);
        let (arrow, blocks) =
            ArrowFile::open(object.clone(), *size, &schema, &columns, budget).await?;
        for block in blocks {
            budget.admit(Whole::Batch, arrow.bytes_of(&block)?, format_args!("'{name}'"))?;
            if let Some(rows) = arrow.read(&block).await? {
                emit_in_pieces(rows, budget, &output).await?;
            }
        }
        Ok(())
    }

    async fn read_stream(&self, output: Emitter) -> Result<()> {
        let (budget, runtime) = (self.budget.clone(), Handle::current());
        let read = move |input, file: &File| {
            let mut stream = open_stream(input, file, &budget)?;
            loop {
                stream.get_mut().left = budget.allowance(Whole::Batch);
                match file.object.decode("Arrow", || stream.next().transpose())? {
                    Some(rows) => runtime.block_on(emit_in_pieces(rows, &budget, &output))?,
                    None => return Ok(()),
                }
            }
        };
        self.file.read(&Meter::default(), read).await
    }
}

async fn emit_in_pieces(rows: RecordBatch, budget: &Budget, output: &Emitter) -> Result<()> {
    let _memory = budget.hold("Weir Arrow batches", batch::held_bytes(&rows));
    for piece in batch::split(rows, budget.batch_bytes()) {
        // A slice would keep the whole batch while the next is read.
        output.emit(batch::compact(piece)?).await?;
    }
    Ok(())
}

fn open_stream(input: Input, file: &File, budget: &Budget) -> Result<StreamReader<Rationed>> {
    let bytes = Rationed { bytes: input.bytes, left: budget.allowance(Whole::Batch) };
    file.object.decode("Arrow", || -> Result<_, ArrowError> { StreamReader::try_new(bytes, None) })
}

/// Fails before one batch of a stream takes too much.
struct Rationed {
    bytes: Box<dyn Read + Send>,
    left: usize,
}

impl Read for Rationed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.left = self.left.checked_sub(count).ok_or_else(|| {
            io::Error::other("it is past the limit on one Arrow batch; raise the memory limit")
        })?;
        Ok(count)
    }
}
