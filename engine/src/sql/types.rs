//! Column definitions and type names.

use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, CharacterLength, DataType as Sql, ExactNumberInfo, StructField, TimezoneInfo,
};
use lakewarden_catalog::{Error, Result};
use lakewarden_formats::{Field, TextLimit, Type};

use super::Cursor;
use super::tokens::tokenize;
use crate::Session;
use crate::error::Classify;

/// A nullable column of the type that `data_type` spells.
pub fn parse_column(name: &str, data_type: &str) -> Result<Field> {
    Cursor::parse(tokenize(data_type)?, &Session::default(), |cursor| cursor.typed(name))
}

pub(crate) fn parse_columns(text: &str) -> Result<Vec<Field>> {
    Cursor::parse(tokenize(text)?, &Session::default(), |cursor| cursor.list(Cursor::column))
}

impl Cursor<'_> {
    /// `name type [NOT NULL] [COMMENT 'text']`
    pub fn column(&mut self) -> Result<Field> {
        self.refuse(&["CONSTRAINT", "PRIMARY KEY", "FOREIGN KEY"])?;
        let name = self.identifier()?;
        let mut column = self.typed(&name)?;
        loop {
            self.refuse(&[
                "DEFAULT",
                "GENERATED",
                "PRIMARY KEY",
                "REFERENCES",
                "CHECK",
                "CONSTRAINT",
                "MASK",
                "COLLATE",
            ])?;
            if self.eat("NOT NULL") {
                column.nullable = false;
            } else if self.eat("COMMENT") {
                column.comment = Some(self.string()?);
            } else if !self.eat("NULL") {
                return Ok(column);
            }
        }
    }

    pub fn typed(&mut self, name: &str) -> Result<Field> {
        use CharacterLength::IntegerLength;
        let limit = match self.parser.parse_data_type().classify()? {
            Sql::Char(Some(IntegerLength { length, .. })) if length <= u16::MAX.into() => {
                TextLimit::Char(length as usize)
            }
            Sql::Varchar(Some(IntegerLength { length, .. })) => TextLimit::Varchar(length as usize),
            other => return Ok(Field::new(name, column_type(&other)?, true)),
        };
        let mut column = Field::new(name, Type::String, true);
        column.set_text_limit(limit);
        Ok(column)
    }
}

pub(crate) fn column_type(sql: &Sql) -> Result<Type> {
    let unsupported = || Error::invalid("UNSUPPORTED_DATATYPE", format!("The type {sql} is not supported here."));
    let member = |member: &StructField| {
        Ok(Field::new(
            &member.field_name.as_ref().ok_or_else(unsupported)?.value,
            column_type(&member.field_type)?,
            true,
        ))
    };
    Ok(match sql {
        Sql::Boolean | Sql::Bool => Type::Boolean,
        Sql::TinyInt(None) => Type::Byte,
        Sql::SmallInt(None) => Type::Short,
        Sql::Int(None) | Sql::Integer(None) => Type::Int,
        Sql::BigInt(None) => Type::Long,
        Sql::Float(ExactNumberInfo::None) | Sql::Real => Type::Float,
        Sql::Double(ExactNumberInfo::None) | Sql::DoublePrecision => Type::Double,
        Sql::Decimal(digits) | Sql::Dec(digits) | Sql::Numeric(digits) => match *digits {
            ExactNumberInfo::None => Type::Decimal(10, 0),
            ExactNumberInfo::Precision(precision) => Type::decimal(precision as i64, 0)?,
            ExactNumberInfo::PrecisionAndScale(precision, scale) => Type::decimal(precision as i64, scale)?,
        },
        Sql::String(None) | Sql::Text | Sql::Varchar(None) => Type::String,
        Sql::Binary(None) => Type::Binary,
        Sql::Date => Type::Date,
        Sql::Timestamp(None, TimezoneInfo::WithoutTimeZone) | Sql::TimestampNtz(None) => Type::TimestampNtz,
        Sql::Timestamp(None, _) => Type::Timestamp,
        Sql::Array(ArrayElemTypeDef::AngleBracket(element)) => Type::array(column_type(element)?, true),
        Sql::Map(key, value, _) => Type::map(column_type(key)?, column_type(value)?, true),
        Sql::Struct(members, _) => Type::Struct(members.iter().map(member).collect::<Result<_>>()?),
        Sql::Custom(name, arguments) if arguments.is_empty() => match name.to_string().to_ascii_lowercase().as_str() {
            "byte" => Type::Byte,
            "short" => Type::Short,
            "long" => Type::Long,
            "timestamp_ltz" => Type::Timestamp,
            _ => return Err(unsupported()),
        },
        _ => return Err(unsupported()),
    })
}
