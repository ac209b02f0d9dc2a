//! Expressions whose meaning in Spark can be given only once their types are known.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, ExprSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::math::expr_fn::{floor, round};
use datafusion::logical_expr::expr::{Cast, TryCast};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, lit};
use datafusion::optimizer::AnalyzerRule;
use lakewarden_formats::CHAR_LENGTH_KEY;

use super::floats::{coerce, rewrite_expressions};
use super::operators::check_overflow;

/// Takes the place of DataFusion's type coercion. Before that, a column of a UNION has only its first input's type.
#[derive(Debug)]
pub(super) struct TypedForms;

impl AnalyzerRule for TypedForms {
    fn name(&self) -> &str {
        "type_coercion"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let padded = plan.transform_up_with_subqueries(|plan| rewrite_expressions(plan, pad)).data()?;
        let rewrite = |plan| {
            rewrite_expressions(plan, check_overflow)?
                .transform_data(|plan| rewrite_expressions(plan, count_seconds))?
                .transform_data(check_sums)
        };
        coerce(padded, config)?.transform_up_with_subqueries(rewrite).data()
    }
}

/// A CHAR(n) value is stored padded with spaces, so text that is compared with one is padded too.
fn pad(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let operands: Vec<&mut Expr> = match &mut expr {
        Expr::BinaryExpr(binary) if binary.op.swap().is_some() && binary.op.negate().is_some() => {
            vec![&mut binary.left, &mut binary.right]
        }
        Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
        Expr::InList(list) => list.list.iter_mut().chain([&mut *list.expr]).collect(),
        _ => Vec::new(),
    };
    let length_of = |operand: &&mut Expr| {
        schema.field_from_column(operand.try_as_col()?).ok()?.metadata().get(CHAR_LENGTH_KEY)?.parse().ok()
    };
    let length = operands.iter().find_map(length_of);
    for operand in operands {
        if let (Expr::Literal(ScalarValue::Utf8(Some(text)), _), Some(length)) = (operand, length) {
            text.truncate(text.trim_end_matches(' ').len());
            text.push_str(&" ".repeat(usize::saturating_sub(length, text.chars().count())));
        }
    }
    Ok(Transformed::new_transformed(expr, length.is_some()))
}

/// As a number, a timestamp is seconds since 1970.
fn count_seconds(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field })) = &mut expr else {
        return Ok(Transformed::no(expr));
    };
    **value = match (value.get_type(schema), field.data_type()) {
        (Ok(DataType::Timestamp(_, zone)), to) if to.is_numeric() => {
            let micros = cast(cast(*value.clone(), DataType::Timestamp(TimeUnit::Microsecond, zone)), DataType::Int64);
            let seconds = cast(micros, DataType::Float64) / lit(1e6);
            if to.is_integer() { floor(seconds) } else { seconds }
        }
        (Ok(from), DataType::Timestamp(TimeUnit::Microsecond, _)) if from.is_numeric() => {
            cast(round(vec![cast(*value.clone(), DataType::Float64) * lit(1e6)]), DataType::Int64)
        }
        _ => return Ok(Transformed::no(expr)),
    };
    Ok(Transformed::yes(expr))
}

/// DataFusion's sum of BIGINTs wraps around. As a sum of decimals it cannot, and the way back is checked.
fn check_sums(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let declared = plan.schema().clone();
    let widened = rewrite_expressions(plan, |mut expr, schema| {
        let arguments = match &mut expr {
            Expr::AggregateFunction(call) if call.func.name() == "sum" => call.params.args.as_mut_slice(),
            Expr::WindowFunction(call) if call.fun.name() == "sum" => call.params.args.as_mut_slice(),
            _ => &mut [],
        };
        let is_small = |term: &Expr| matches!(term, Expr::Cast(from) if matches!(from.expr.get_type(schema), Ok(DataType::Int8 | DataType::Int16 | DataType::Int32)));
        match arguments {
            [term] if term.get_type(schema)? == DataType::Int64 && !is_small(term) => {
                *term = cast(term.clone(), DataType::Decimal128(19, 0))
            }
            _ => return Ok(Transformed::no(expr)),
        }
        Ok(Transformed::yes(expr))
    })?;
    if !widened.transformed {
        return Ok(widened);
    }
    widened.map_data(|plan| {
        let columns = plan.schema().columns().into_iter().zip(plan.schema().fields()).zip(declared.fields());
        let narrowed = columns.map(|((column, now), before)| match now.data_type() == before.data_type() {
            true => column.into(),
            false => {
                cast(column.clone().into(), before.data_type().clone()).alias_qualified(column.relation, column.name)
            }
        });
        let narrowed: Vec<Expr> = narrowed.collect();
        LogicalPlanBuilder::from(plan).project(narrowed)?.build()
    })
}
