//! A CHAR(n) value is stored padded with spaces, so text that is compared with one is padded too, as in Spark.

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, ExprSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use lakewarden_formats::CHAR_LENGTH_KEY;

use super::floats::rewrite_expressions;

#[derive(Debug)]
pub(super) struct CharPadding;

impl AnalyzerRule for CharPadding {
    fn name(&self) -> &str {
        "char_padding"
    }

    fn analyze(&self, plan: LogicalPlan, _config: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|plan| rewrite_expressions(plan, pad)).data()
    }
}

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
