//! Decoded Avro records, held flat so that a value needs no allocation of its own.

use std::io::BufRead;

use datafusion::error::Result;

use super::encoding::{invalid, read_array, read_length, read_long, read_size};
use super::schema::Kind;
use crate::engine::memory::{Budget, InputLimit, Reservation};
use crate::iceberg::spec::Datum;

/// Some records of one file.
pub(crate) struct Records {
    /// Every value, with the parts of an array or a record straight after it.
    cells: Vec<Cell>,
    /// The contents of the values that are bytes.
    bytes: Vec<u8>,
    /// The position in `cells` of each record.
    starts: Vec<usize>,
    /// The header's `partition-spec-id`.
    pub spec_id: Option<i32>,
    budget: Budget,
    max_bytes: usize,
    _memory: Option<Reservation>,
}

struct Cell {
    /// The Iceberg id, if this is a field of a record.
    id: Option<i32>,
    content: Content,
}

#[derive(Clone, Copy)]
enum Content {
    Null,
    Boolean(bool),
    Long(i64),
    Double(f64),
    Bytes {
        start: usize,
        end: usize,
        is_decimal: bool,
    },
    /// An array or a record, whose parts are the cells before `end`.
    Parts {
        end: usize,
    },
}

impl Records {
    pub(super) fn new(spec_id: Option<i32>, budget: &Budget) -> Self {
        let (cells, bytes, starts, _memory) = Default::default();
        let max_bytes = budget.allowance(InputLimit::ManifestPart);
        Self { cells, bytes, starts, spec_id, budget: budget.clone(), max_bytes, _memory }
    }

    pub(crate) fn len(&self) -> usize {
        self.starts.len()
    }

    pub(crate) fn get(&self, row: usize) -> Value<'_> {
        Value { records: self, at: self.starts[row] }
    }

    pub(super) fn memory_size(&self) -> usize {
        size_of_val(&self.cells[..]) + size_of_val(&self.starts[..]) + self.bytes.len()
    }

    /// Takes the records so far, with their memory reserved.
    pub(super) fn take(&mut self) -> Self {
        let _memory = Some(self.budget.hold("Weir manifest", self.memory_size()));
        let empty = Self::new(self.spec_id, &self.budget);
        Self { _memory, ..std::mem::replace(self, empty) }
    }

    /// Decodes one more record.
    pub(super) fn read(&mut self, kind: &Kind, input: &mut impl BufRead) -> Result<()> {
        self.starts.push(self.cells.len());
        self.read_value(None, kind, input)
    }

    fn make_room(&self, bytes: usize) -> Result<()> {
        match self.memory_size().saturating_add(bytes) {
            total if total <= self.max_bytes => Ok(()),
            total => self.budget.admit(InputLimit::ManifestPart, total, "an entry of a manifest"),
        }
    }

    fn read_value(&mut self, id: Option<i32>, kind: &Kind, input: &mut impl BufRead) -> Result<()> {
        let (at, mut kind) = (self.cells.len(), kind);
        while let Kind::Union(branches) = kind {
            kind = branches
                .get(read_size(input)?)
                .ok_or_else(|| invalid("a union has no such branch"))?;
        }
        self.make_room(0)?;
        self.cells.push(Cell { id, content: Content::Null });
        self.cells[at].content = match kind {
            Kind::Null | Kind::Union(_) => Content::Null,
            Kind::Boolean => Content::Boolean(read_array(input)? != [0]),
            Kind::Long => Content::Long(read_long(input)?),
            Kind::Float => Content::Double(f32::from_le_bytes(read_array(input)?).into()),
            Kind::Double => Content::Double(f64::from_le_bytes(read_array(input)?)),
            &Kind::Bytes { size, is_decimal } => {
                let (start, size) = (self.bytes.len(), size.map_or_else(|| read_size(input), Ok)?);
                self.make_room(size)?;
                self.bytes.resize(start + size, 0);
                input.read_exact(&mut self.bytes[start..])?;
                Content::Bytes { start, end: start + size, is_decimal }
            }
            Kind::Array(item) => {
                while let count @ 1.. = read_length(input)? {
                    (0..count).try_for_each(|_| self.read_value(None, item, input))?;
                }
                Content::Parts { end: self.cells.len() }
            }
            Kind::Record(fields) => {
                fields.iter().try_for_each(|(id, kind)| self.read_value(*id, kind, input))?;
                Content::Parts { end: self.cells.len() }
            }
        };
        Ok(())
    }
}

/// A record, or a part of one. An accessor gives `None` for a null or a value of another type.
#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    records: &'a Records,
    at: usize,
}

impl<'a> Value<'a> {
    fn content(self) -> Content {
        self.records.cells[self.at].content
    }

    /// The position after this value and its parts.
    fn end(self) -> usize {
        if let Content::Parts { end } = self.content() { end } else { self.at + 1 }
    }

    /// The items of an array, or the fields of a record.
    pub(crate) fn parts(self) -> impl Iterator<Item = Self> {
        let end = self.end();
        let part = move |at| (at < end).then_some(Self { at, ..self });
        std::iter::successors(part(self.at + 1), move |last| part(last.end()))
    }

    pub(crate) fn field(self, id: i32) -> Option<Self> {
        self.parts().find(|part| self.records.cells[part.at].id == Some(id))
    }

    pub(crate) fn is_null(self) -> bool {
        matches!(self.content(), Content::Null)
    }

    pub(crate) fn flag(self) -> Option<bool> {
        if let Content::Boolean(value) = self.content() { Some(value) } else { None }
    }

    pub(crate) fn long(self) -> Option<i64> {
        if let Content::Long(value) = self.content() { Some(value) } else { None }
    }

    pub(crate) fn bytes(self) -> Option<&'a [u8]> {
        let Content::Bytes { start, end, .. } = self.content() else { return None };
        Some(&self.records.bytes[start..end])
    }

    pub(crate) fn text(self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    pub(crate) fn datum(self) -> Option<Datum> {
        match self.content() {
            Content::Null | Content::Parts { .. } => None,
            Content::Boolean(value) => Some(Datum::Boolean(value)),
            Content::Long(value) => Some(Datum::Long(value)),
            Content::Double(value) => Some(Datum::double(value)),
            Content::Bytes { is_decimal: true, .. } => Datum::decimal(self.bytes()?),
            Content::Bytes { .. } => Some(Datum::Bytes(self.bytes()?.to_vec())),
        }
    }
}
