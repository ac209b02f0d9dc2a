//! The errors of DataFusion, Arrow and Parquet, given a class.

use arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use lakewarden_catalog::{Error, ErrorKind, Result};
use parquet::errors::ParquetError;

pub(crate) trait Classify<T> {
    fn classify(self) -> Result<T>;
}

impl<T> Classify<T> for Result<T, DataFusionError> {
    fn classify(self) -> Result<T> {
        self.map_err(|error| of_query(&error))
    }
}

impl<T> Classify<T> for Result<T, ArrowError> {
    fn classify(self) -> Result<T> {
        self.map_err(|error| of_arrow(&error))
    }
}

impl<T> Classify<T> for Result<T, ParquetError> {
    fn classify(self) -> Result<T> {
        self.map_err(|error| Error::invalid("FAILED_WRITE_FILE", error))
    }
}

impl<T> Classify<T> for Result<T, ParserError> {
    fn classify(self) -> Result<T> {
        self.map_err(|error| match error {
            ParserError::TokenizerError(message) | ParserError::ParserError(message) => syntax(message),
            ParserError::RecursionLimitExceeded => syntax("The statement is nested too deeply."),
        })
    }
}

pub(crate) fn syntax(message: impl ToString) -> Error {
    Error::invalid("PARSE_SYNTAX_ERROR", message)
}

/// Carries one of our errors through DataFusion.
pub(crate) fn external(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

fn of_query(error: &DataFusionError) -> Error {
    let root = error.find_root();
    let message = root.message();
    match root {
        DataFusionError::External(inner) => match inner.downcast_ref::<Error>() {
            Some(ours) => ours.clone(),
            None => Error::invalid("QUERY_FAILED", message),
        },
        DataFusionError::Collection(errors) if !errors.is_empty() => of_query(&errors[0]),
        DataFusionError::ArrowError(inner, _) => of_arrow(inner),
        DataFusionError::SchemaError(inner, _) => match **inner {
            SchemaError::FieldNotFound { .. } => Error::invalid("UNRESOLVED_COLUMN", message),
            _ => Error::invalid("AMBIGUOUS_REFERENCE", message),
        },
        DataFusionError::SQL(..) => syntax(message),
        DataFusionError::Plan(_) => Error::invalid("ANALYSIS_ERROR", message),
        DataFusionError::NotImplemented(_) => Error::new(ErrorKind::Unsupported, "UNSUPPORTED_FEATURE", message),
        DataFusionError::ResourcesExhausted(_) => Error::invalid("MEMORY_LIMIT_EXCEEDED", message),
        DataFusionError::ParquetError(_) | DataFusionError::ObjectStore(_) | DataFusionError::IoError(_) => {
            Error::damaged("FAILED_READ_FILE", error)
        }
        _ => Error::invalid("QUERY_FAILED", message),
    }
}

fn of_arrow(error: &ArrowError) -> Error {
    let class = match error {
        ArrowError::CastError(_) | ArrowError::ParseError(_) => "CAST_INVALID_INPUT",
        ArrowError::DivideByZero => "DIVIDE_BY_ZERO",
        ArrowError::ArithmeticOverflow(_) => "ARITHMETIC_OVERFLOW",
        ArrowError::ParquetError(_) => return Error::damaged("FAILED_READ_FILE", error),
        _ => "QUERY_FAILED",
    };
    Error::invalid(class, error)
}
