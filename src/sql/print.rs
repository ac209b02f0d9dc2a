//! Writing a result to standard output.

use std::io::{BufWriter, ErrorKind, Write, stdout};
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::ipc::writer::StreamWriter;
use arrow::util::pretty::pretty_format_batches_with_schema;
use lakewarden_api::statements::Cells;
use lakewarden_engine::Output;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    /// With a header; NULL is an empty field, and empty text is ""
    Csv,
    /// One object per row
    Json,
    /// An IPC stream of the last statement's result
    Arrow,
}

pub fn print(output: &Output, format: Format) -> Result<()> {
    let mut out = BufWriter::new(stdout().lock());
    let written = match format {
        Format::Arrow => arrow(output, &mut out),
        _ if output.schema.fields().is_empty() => Ok(()),
        Format::Table => table(output, &mut out),
        Format::Csv => csv(output, &mut out),
        Format::Json => json(output, &mut out),
    };
    // A reader such as `head` may have had enough.
    let is_closed = |cause: &(dyn std::error::Error + 'static)| {
        cause.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    };
    written
        .and_then(|()| Ok(out.flush()?))
        .or_else(|error| if error.chain().any(is_closed) { Ok(()) } else { Err(error) })
}

fn arrow(output: &Output, out: &mut impl Write) -> Result<()> {
    let mut writer = StreamWriter::try_new(out, &output.schema)?;
    output.batches.iter().try_for_each(|batch| writer.write(batch))?;
    Ok(writer.finish()?)
}

fn table(output: &Output, out: &mut impl Write) -> Result<()> {
    // A control character in a value must not reach the terminal as a command.
    let shown = |text: &str| {
        text.chars()
            .map(|c| if c.is_control() && c != '\n' { c.escape_debug().to_string() } else { c.into() })
            .collect::<String>()
    };
    let schema =
        Arc::new(Schema::new(Vec::from_iter(names(output).map(|name| Field::new(shown(name), DataType::Utf8, false)))));
    let mut batches = Vec::new();
    for batch in &output.batches {
        let column = |cells: &Cells| {
            let texts = (0..batch.num_rows()).map(|row| Ok(Some(shown(cells.text(row)?.as_deref().unwrap_or("NULL")))));
            Ok(Arc::new(texts.collect::<Result<StringArray>>()?) as ArrayRef)
        };
        batches.push(RecordBatch::try_new(
            schema.clone(),
            Cells::of_batch(batch)?.iter().map(column).collect::<Result<_>>()?,
        )?);
    }
    Ok(writeln!(out, "{}", pretty_format_batches_with_schema(schema, &batches)?)?)
}

fn csv(output: &Output, out: &mut impl Write) -> Result<()> {
    // CSV libraries write NULL and empty text alike.
    let field = |text: &str| match text.is_empty() || text.contains([',', '"', '\n', '\r']) {
        true => format!("\"{}\"", text.replace('"', "\"\"")),
        false => text.to_owned(),
    };
    writeln!(out, "{}", names(output).map(field).collect::<Vec<_>>().join(","))?;
    each_row(
        output,
        |cells, _, row| Ok(cells.text(row)?.as_deref().map(field).unwrap_or_default()),
        |line| writeln!(out, "{line}"),
    )
}

fn json(output: &Output, out: &mut impl Write) -> Result<()> {
    let keys: Vec<_> = names(output).map(|name| serde_json::Value::from(name).to_string()).collect();
    each_row(
        output,
        |cells, column, row| Ok(format!("{}:{}", keys[column], cells.json(row)?)),
        |line| writeln!(out, "{{{line}}}"),
    )
}

/// Gives `write` each row's fields, joined by commas. `field` takes a column, its position and a row.
fn each_row(
    output: &Output,
    field: impl Fn(&Cells, usize, usize) -> Result<String>,
    mut write: impl FnMut(String) -> std::io::Result<()>,
) -> Result<()> {
    for batch in &output.batches {
        let columns = Cells::of_batch(batch)?;
        for row in 0..batch.num_rows() {
            let fields = columns.iter().enumerate().map(|(position, cells)| field(cells, position, row));
            write(fields.collect::<Result<Vec<_>>>()?.join(","))?;
        }
    }
    Ok(())
}

fn names(output: &Output) -> impl Iterator<Item = &str> {
    output.schema.fields().iter().map(|field| field.name().as_str())
}
