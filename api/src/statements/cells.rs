//! Values as text and as JSON, the same for the API and the shell.
//!
//! Arrow's own JSON writer will not do: it turns NaN into null, and refuses maps whose keys are not text.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::prelude::{BASE64_STANDARD, Engine};

type Result<T> = std::result::Result<T, ArrowError>;

static OPTIONS: FormatOptions<'static> = FormatOptions::new();

/// The values of one column.
pub struct Cells<'a> {
    nulls: Option<NullBuffer>,
    shape: Shape<'a>,
}

enum Shape<'a> {
    Simple(&'a DataType, ArrayFormatter<'a>),
    Binary(&'a arrow::array::BinaryArray),
    List(&'a [i32], Box<Cells<'a>>),
    Map(&'a [i32], Box<[Cells<'a>; 2]>),
    Struct(Vec<(&'a str, Cells<'a>)>),
}

impl<'a> Cells<'a> {
    pub fn of_batch(batch: &'a RecordBatch) -> Result<Vec<Self>> {
        batch.columns().iter().map(|column| Self::new(column)).collect()
    }

    pub fn new(array: &'a dyn Array) -> Result<Self> {
        let shape = match array.data_type() {
            DataType::Binary => Shape::Binary(array.as_binary()),
            DataType::List(_) => Shape::List(
                array.as_list::<i32>().value_offsets(),
                Box::new(Self::new(array.as_list::<i32>().values())?),
            ),
            DataType::Map(..) => {
                let map = array.as_map();
                Shape::Map(map.value_offsets(), Box::new([Self::new(map.keys())?, Self::new(map.values())?]))
            }
            DataType::Struct(fields) => {
                let members = fields.iter().zip(array.as_struct().columns());
                Shape::Struct(
                    members
                        .map(|(field, values)| Ok((field.name().as_str(), Self::new(values)?)))
                        .collect::<Result<_>>()?,
                )
            }
            other => Shape::Simple(other, ArrayFormatter::try_new(array, &OPTIONS)?),
        };
        Ok(Self { nulls: array.logical_nulls(), shape })
    }

    /// Binary is Base64, and a nested value is JSON.
    pub fn text(&self, row: usize) -> Result<Option<String>> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(None);
        }
        let within = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
        let entry = |key: &str, value: String| format!("{}:{value}", quoted(key));
        Ok(Some(match &self.shape {
            Shape::Simple(data_type, values) if data_type.is_floating() => {
                values.value(row).try_to_string()?.replace("inf", "Infinity")
            }
            Shape::Simple(_, values) => values.value(row).try_to_string()?,
            Shape::Binary(values) => BASE64_STANDARD.encode(values.value(row)),
            Shape::List(offsets, elements) => format!("[{}]", joined(within(offsets).map(|at| elements.json(at)))?),
            Shape::Map(offsets, pair) => {
                let entries =
                    within(offsets).map(|at| Ok(entry(&pair[0].text(at)?.unwrap_or_default(), pair[1].json(at)?)));
                format!("{{{}}}", joined(entries)?)
            }
            Shape::Struct(members) => {
                format!("{{{}}}", joined(members.iter().map(|(name, values)| Ok(entry(name, values.json(row)?))))?)
            }
        }))
    }

    pub fn json(&self, row: usize) -> Result<String> {
        let Some(text) = self.text(row)? else { return Ok("null".to_owned()) };
        let is_text = match &self.shape {
            Shape::Simple(DataType::Boolean, _) => false,
            Shape::Simple(data_type, _) => !data_type.is_numeric() || text.contains(['N', 'I']),
            Shape::Binary(_) => true,
            Shape::List(..) | Shape::Map(..) | Shape::Struct(_) => false,
        };
        Ok(if is_text { quoted(&text) } else { text })
    }
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn joined(items: impl Iterator<Item = Result<String>>) -> Result<String> {
    Ok(items.collect::<Result<Vec<_>>>()?.join(","))
}
