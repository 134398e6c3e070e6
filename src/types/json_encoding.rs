//! Writing values as JSON that loses nothing, and showing variants as JSON.

use std::fmt::Write;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, MapArray, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType::{self, Date32, Date64, Timestamp};
use datafusion::arrow::datatypes::{Field, FieldRef, Float64Type, Int64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder,
};
use datafusion::arrow::util::display::{
    ArrayFormatter, ArrayFormatterFactory, DisplayIndex, FormatOptions, FormatResult,
};

use super::variant::is_variant;
use super::variant_json;

/// Options for Arrow's JSON encoders, with which a load reads back the same values. They keep nulls,
/// NaN, the infinities, maps with any keys, and the bytes of variants.
pub fn json_options() -> EncoderOptions {
    options(Lossless { prints_variants: false })
}

/// Like [`json_options`], but a variant is written as the JSON that it holds.
pub(crate) fn json_options_for_variants() -> EncoderOptions {
    options(Lossless { prints_variants: true })
}

fn options(encoders: Lossless) -> EncoderOptions {
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(encoders))
}

/// A formatter that shows each variant in `values` as JSON, and all else as Arrow does.
pub fn formatter<'a>(
    values: &'a dyn Array,
    null: &'a str,
) -> Result<ArrayFormatter<'a>, ArrowError> {
    let options = FormatOptions::new().with_null(null).with_formatter_factory(Some(&Variants));
    let own = Variants.create_array_formatter(values, &options, None)?;
    own.map_or_else(|| ArrayFormatter::try_new(values, &options), Ok)
}

#[derive(Debug)]
struct Variants;

impl ArrayFormatterFactory for Variants {
    fn create_array_formatter<'a>(
        &self,
        array: &'a dyn Array,
        options: &FormatOptions<'a>,
        _: Option<&'a Field>,
    ) -> Result<Option<ArrayFormatter<'a>>, ArrowError> {
        let texts =
            is_variant(array.data_type()).then(|| variant_json::print(array)).transpose()?;
        let shown = texts.map(|texts| Box::new(Shown { texts, null: options.null() }));
        Ok(shown.map(|shown| ArrayFormatter::new(shown, options.safe())))
    }
}

struct Shown<'a> {
    texts: StringArray,
    null: &'a str,
}

impl DisplayIndex for Shown<'_> {
    fn write(&self, at: usize, out: &mut dyn Write) -> FormatResult {
        Ok(out.write_str(if self.texts.is_null(at) { self.null } else { self.texts.value(at) })?)
    }
}

/// Arrow writes NaN and the infinities as null, and refuses a map whose keys are not text. This
/// writes each as a string.
#[derive(Debug)]
struct Lossless {
    prints_variants: bool,
}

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
            None if self.prints_variants && is_variant(array.data_type()) => {
                Box::new(JsonTexts(variant_json::print(array)?))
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

struct JsonTexts(StringArray);

impl Encoder for JsonTexts {
    fn encode(&mut self, at: usize, out: &mut Vec<u8>) {
        out.extend(self.0.value(at).bytes());
    }
}
