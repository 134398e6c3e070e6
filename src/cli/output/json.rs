//! JSON lines that read back to the same values.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, MapArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType::{self, Date32, Date64, Timestamp};
use datafusion::arrow::datatypes::{FieldRef, Float64Type, Int64Type, Schema};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, WriterBuilder,
    make_encoder,
};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use super::printer::{Printer, write};
use crate::cli::failure::Failure;

pub(super) struct Json {
    /// The name of each column's member.
    names: Vec<String>,
}

impl Json {
    /// A reader would see only one member of each name, so a second `id` becomes `id_1`.
    pub(super) fn new(schema: &Schema) -> Self {
        let mut taken = HashSet::<_>::from_iter(schema.fields().iter().map(|f| f.name().clone()));
        let mut seen = HashSet::new();
        let names = schema.fields().iter().map(|field| {
            let mut numbered = (1..).map(|number| format!("{}_{number}", field.name()));
            let name = match seen.insert(field.name()) {
                true => None,
                false => numbered.find(|name| taken.insert(name.clone())),
            };
            name.unwrap_or_else(|| field.name().clone())
        });
        Self { names: names.collect() }
    }
}

impl Printer for Json {
    fn push(&mut self, rows: RecordBatch) -> Result<(), Failure> {
        let builder = WriterBuilder::new().with_explicit_nulls(true);
        let mut writer =
            builder.with_encoder_factory(Arc::new(Lossless)).build::<_, LineDelimited>(vec![]);
        writer
            .write(&RecordBatch::try_from_iter(self.names.iter().zip(rows.columns().to_vec()))?)?;
        write(&writer.into_inner())
    }
}

/// The options of this format, with which CSV writes its nested values.
pub(super) fn options() -> EncoderOptions {
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Lossless))
}

/// Arrow writes NaN and the infinities as null, and refuses a map whose keys are not text. This
/// writes each as a string.
#[derive(Debug)]
struct Lossless;

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let texts = |array| ArrayFormatter::try_new(array, &const { FormatOptions::new() });
        let encoder: Box<dyn Encoder + 'a> = match array.as_map_opt() {
            Some(maps) if !maps.key_type().is_string() => {
                let values = make_encoder(field, maps.values(), options)?;
                Box::new(Maps { maps, keys: texts(maps.keys().as_ref())?, values })
            }
            None if array.data_type().is_floating() => {
                let doubles = cast(array, &DataType::Float64)?;
                let values = doubles.as_primitive::<Float64Type>().values();
                if values.iter().all(|value| value.is_finite()) {
                    return Ok(None);
                }
                Box::new(Floats { doubles, texts: texts(array)? })
            }
            None if matches!(array.data_type(), Date32 | Date64 | Timestamp(..)) => {
                return check_moments(field, array).map(|()| None);
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

/// Arrow writes a date or timestamp that is outside its calendar as the text of an error.
fn check_moments(field: &FieldRef, moments: &dyn Array) -> Result<(), ArrowError> {
    let counts = cast(moments, &DataType::Int64)?;
    let counts =
        || counts.as_primitive::<Int64Type>().iter().zip(0..).filter(|(count, _)| count.is_some());
    let texts = ArrayFormatter::try_new(moments, &const { FormatOptions::new() })?;
    for (_, at) in counts().min().into_iter().chain(counts().max()) {
        texts.value(at).try_to_string().map_err(|_| {
            let name = field.name();
            ArrowError::JsonError(format!("'{name}' is outside the calendar; CAST it to BIGINT"))
        })?;
    }
    Ok(())
}

struct Floats<'a> {
    doubles: ArrayRef,
    texts: ArrayFormatter<'a>,
}

impl Encoder for Floats<'_> {
    fn encode(&mut self, at: usize, out: &mut Vec<u8>) {
        let is_finite = self.doubles.as_primitive::<Float64Type>().value(at).is_finite();
        let quote = if is_finite { "" } else { "\"" };
        out.extend(format!("{quote}{}{quote}", self.texts.value(at)).bytes());
    }
}

struct Maps<'a> {
    maps: &'a MapArray,
    keys: ArrayFormatter<'a>,
    values: NullableEncoder<'a>,
}

impl Encoder for Maps<'_> {
    fn encode(&mut self, at: usize, out: &mut Vec<u8>) {
        let [start, end] = [at, at + 1].map(|at| self.maps.value_offsets()[at] as usize);
        out.push(b'{');
        for entry in start..end {
            let key = serde_json::Value::String(self.keys.value(entry).to_string());
            out.extend(format!("{}{key}:", if entry > start { "," } else { "" }).bytes());
            match self.values.is_null(entry) {
                true => out.extend(b"null"),
                false => self.values.encode(entry, out),
            }
        }
        out.push(b'}');
    }
}
