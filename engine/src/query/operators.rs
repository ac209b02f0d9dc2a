//! Operators as Spark has them: `7 / 2` is 3.5, whole numbers fail on overflow, and subscripts start at 0.

use std::sync::Arc;

use arrow::array::{AsArray, Datum};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, GetFieldAccess, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, cast, lit, when,
};
use datafusion::physical_expr_common::datum::apply;
use datafusion::sql::sqlparser::ast::BinaryOperator;

#[derive(Debug)]
pub(super) struct SparkOperators;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked(Operation, Signature);

impl ExprPlanner for SparkOperators {
    fn plan_field_access(
        &self,
        mut access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> PlanResult<PlannerResult<RawFieldAccessExpr>> {
        if let (GetFieldAccess::ListIndex { key }, Ok(DataType::List(_))) =
            (&mut access.field_access, access.expr.get_type(schema))
        {
            **key = when(key.clone().gt_eq(lit(0)), *key.clone() + lit(1)).end()?;
        }
        Ok(PlannerResult::Original(access))
    }

    fn plan_binary_op(&self, expr: RawBinaryExpr, schema: &DFSchema) -> PlanResult<PlannerResult<RawBinaryExpr>> {
        let is_whole = |side: &Expr| side.get_type(schema).is_ok_and(|of| of.is_integer());
        if expr.op != BinaryOperator::Divide || !is_whole(&expr.left) || !is_whole(&expr.right) {
            return Ok(PlannerResult::Original(expr));
        }
        Ok(PlannerResult::Planned(
            Operation::Divide.of(cast(expr.left, DataType::Float64), cast(expr.right, DataType::Float64)),
        ))
    }
}

/// For a plan whose operands have been brought to one type.
pub(super) fn check_overflow(expr: Expr, schema: &DFSchema) -> PlanResult<Transformed<Expr>> {
    let Expr::BinaryExpr(binary) = &expr else { return Ok(Transformed::no(expr)) };
    let operation = match binary.op {
        Operator::Plus => Operation::Add,
        Operator::Minus => Operation::Subtract,
        Operator::Multiply => Operation::Multiply,
        _ => return Ok(Transformed::no(expr)),
    };
    let of = binary.right.get_type(schema)?;
    match expr {
        Expr::BinaryExpr(binary) if of.is_integer() && binary.left.get_type(schema)? == of => {
            Ok(Transformed::yes(operation.of(*binary.left, *binary.right)))
        }
        other => Ok(Transformed::no(other)),
    }
}

impl Operation {
    fn of(self, left: Expr, right: Expr) -> Expr {
        ScalarUDF::from(Checked(self, Signature::any(2, Volatility::Immutable))).call(vec![left, right])
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        ["add", "subtract", "multiply", "divide"][self.0 as usize]
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, arguments: &[DataType]) -> PlanResult<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> PlanResult<ColumnarValue> {
        let kernel = match self.0 {
            Operation::Add => numeric::add,
            Operation::Subtract => numeric::sub,
            Operation::Multiply => numeric::mul,
            Operation::Divide => divide,
        };
        apply(&call.args[0], &call.args[1], kernel)
    }
}

/// Of two whole numbers, only a zero divisor gives a quotient that is not finite.
fn divide(left: &dyn Datum, right: &dyn Datum) -> Result<Arc<dyn arrow::array::Array>, ArrowError> {
    let quotients = numeric::div(left, right)?;
    let is_finite = quotients.as_primitive::<Float64Type>().iter().flatten().all(f64::is_finite);
    if is_finite { Ok(quotients) } else { Err(ArrowError::DivideByZero) }
}
