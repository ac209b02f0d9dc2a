//! What a column demands of new values: NOT NULL at any depth, and the lengths of CHAR and VARCHAR.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{filter, is_not_null};
use lakewarden_catalog::{Error, Result};
use lakewarden_formats::{Field, TextLimit, Type};

use crate::error::Classify;

/// Returns the values as they are stored.
pub(super) fn enforce(column: &Field, values: ArrayRef) -> Result<ArrayRef> {
    check_nulls(column, &values, &column.name)?;
    let (Some(limit), Some(texts)) = (column.text_limit(), values.as_string_view_opt()) else { return Ok(values) };
    let fit = |text: &str| {
        let (TextLimit::Char(length) | TextLimit::Varchar(length)) = limit;
        // As in standard SQL, spaces beyond the length are dropped rather than refused.
        let (kept, excess) = text.split_at(text.char_indices().nth(length).map_or(text.len(), |(offset, _)| offset));
        if !excess.trim_start_matches(' ').is_empty() {
            let message = format!(
                "A value of {} characters is too long for {}, of type {limit}.",
                text.chars().count(),
                column.name
            );
            return Err(Error::invalid("DELTA_EXCEED_CHAR_VARCHAR_LIMIT", message));
        }
        let padding = if limit == TextLimit::Char(length) { length - kept.chars().count() } else { 0 };
        Ok(kept.to_owned() + &" ".repeat(padding))
    };
    Ok(Arc::new(texts.iter().map(|text| text.map(fit).transpose()).collect::<Result<StringViewArray>>()?))
}

fn check_nulls(field: &Field, values: &ArrayRef, path: &str) -> Result<()> {
    if !field.nullable && values.null_count() > 0 {
        return Err(Error::invalid(
            "DELTA_NOT_NULL_CONSTRAINT_VIOLATED",
            format!("Column {path} is NOT NULL, but a row has NULL in it."),
        ));
    }
    if field.descendants()[1..].iter().all(|member| member.nullable) {
        return Ok(());
    }
    let present = filter(values, &is_not_null(values).classify()?).classify()?;
    let check = |member: &Field, values: &ArrayRef| check_nulls(member, values, &format!("{path}.{}", member.name));
    let used = |values: &ArrayRef, offsets: &OffsetBuffer<i32>| {
        values.slice(offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize)
    };
    match &field.data_type {
        Type::Struct(members) => {
            members.iter().zip(present.as_struct().columns()).try_for_each(|(member, values)| check(member, values))
        }
        Type::Array(element) => {
            check(element, &used(present.as_list::<i32>().values(), present.as_list::<i32>().offsets()))
        }
        Type::Map(_, value) => check(value, &used(present.as_map().values(), present.as_map().offsets())),
        _ => Ok(()),
    }
}
