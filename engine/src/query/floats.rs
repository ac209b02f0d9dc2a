//! Where a float meets a decimal, both become doubles, as in Spark.
//!
//! DataFusion would round the float to 15 places instead, so that `1e-20 > 0.0` is false and a NaN is an error.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Union, cast};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::{TypeCoercion, TypeCoercionRewriter};

/// Functions whose arguments must come to one type.
const UNIFYING: [&str; 11] =
    ["array", "coalesce", "greatest", "if", "least", "make_array", "mod", "nanvl", "nullif", "nvl", "pmod"];

/// Brings the operands of every expression to one type.
pub(super) fn coerce(plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
    let plan = plan.transform_up_with_subqueries(widen_plan).data()?;
    let asked_for = float_to_decimal_casts(&plan)?;
    let plan = TypeCoercion::new().analyze(plan, config)?;
    if float_to_decimal_casts(&plan)? > asked_for {
        return plan_err!(
            "The query mixes a floating-point number with a decimal in a way that needs a CAST of one of them."
        );
    }
    Ok(plan)
}

fn widen_plan(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::Union(union) = plan {
        return widen_union(union).map(Transformed::yes);
    }
    rewrite_expressions(plan, widen_operands)
}

/// Rewrites the expressions of one node from the leaves up, keeping the names of its columns.
pub(super) fn rewrite_expressions(
    plan: LogicalPlan,
    rewrite: fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
    let whole = |expr: Expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(|expr| rewrite(expr, &schema))?.update_data(|expr| name.restore(expr)))
    };
    let each = |expr: Expr| if matches!(expr, Expr::GroupingSet(_)) { expr.map_children(whole) } else { whole(expr) };
    plan.map_expressions(each)?.map_data(LogicalPlan::recompute_schema)
}

fn widen_operands(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let operands: Vec<&mut Expr> = match &mut expr {
        Expr::BinaryExpr(binary) => vec![&mut binary.left, &mut binary.right],
        Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
        Expr::InList(list) => list.list.iter_mut().chain([&mut *list.expr]).collect(),
        Expr::Case(case) => {
            case.when_then_expr.iter_mut().map(|(_, then)| &mut **then).chain(case.else_expr.as_deref_mut()).collect()
        }
        Expr::ScalarFunction(call) if UNIFYING.contains(&call.name()) => call.args.iter_mut().collect(),
        _ => Vec::new(),
    };
    let types: Vec<_> = operands.iter().map(|operand| operand.get_type(schema).unwrap_or(DataType::Null)).collect();
    let is_mixed = types.iter().any(DataType::is_floating) && types.iter().any(DataType::is_decimal);
    for (operand, _) in operands.into_iter().zip(&types).filter(|(_, of)| is_mixed && of.is_decimal()) {
        *operand = cast(std::mem::take(operand), DataType::Float64);
    }
    Ok(Transformed::new_transformed(expr, is_mixed))
}

fn widen_union(union: Union) -> Result<LogicalPlan> {
    let has_float =
        |position| union.inputs.iter().any(|input| input.schema().field(position).data_type().is_floating());
    let widen = |input: &Arc<LogicalPlan>| {
        let is_widened = |position| input.schema().field(position).data_type().is_decimal() && has_float(position);
        if !(0..input.schema().fields().len()).any(is_widened) {
            return Ok(input.clone());
        }
        let columns =
            input.schema().columns().into_iter().enumerate().map(|(position, column)| match is_widened(position) {
                true => cast(column.clone().into(), DataType::Float64).alias_qualified(column.relation, column.name),
                false => column.into(),
            });
        LogicalPlanBuilder::from(input.clone()).project(columns)?.build().map(Arc::new)
    };
    let inputs = union.inputs.iter().map(widen).collect::<Result<_>>()?;
    // Coercion widens a union's own types further, but never back from a decimal.
    let fields = union.schema.iter().enumerate().map(|(position, (table, field))| {
        match field.data_type().is_decimal() && has_float(position) {
            true => (table.cloned(), Arc::new(field.as_ref().clone().with_data_type(DataType::Float64))),
            false => (table.cloned(), field.clone()),
        }
    });
    let schema = Arc::new(DFSchema::new_with_metadata(fields.collect(), union.schema.metadata().clone())?);
    TypeCoercionRewriter::coerce_union(Union { inputs, schema })
}

fn float_to_decimal_casts(plan: &LogicalPlan) -> Result<usize> {
    let mut count = 0;
    plan.apply_with_subqueries(|plan| {
        let schema = merge_schema(&plan.inputs());
        let mut note = |expr: &Expr| {
            if let Expr::Cast(cast) = expr
                && cast.field.data_type().is_decimal()
            {
                count += usize::from(cast.expr.get_type(&schema).is_ok_and(|of| of.is_floating()));
            }
            Ok(TreeNodeRecursion::Continue)
        };
        plan.apply_expressions(|expr| expr.apply(&mut note))
    })?;
    Ok(count)
}
