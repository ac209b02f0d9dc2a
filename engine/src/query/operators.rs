//! Operators as Spark has them: `7 / 2` is 3.5, whole numbers fail on overflow, and subscripts start at 0.

use std::sync::Arc;

use arrow::array::{AsArray, Datum};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;
use datafusion::common::DFSchema;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr};
use datafusion::logical_expr::type_coercion::binary::binary_numeric_coercion;
use datafusion::logical_expr::{
    ColumnarValue, ExprSchemable, GetFieldAccess, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
    cast, lit, when,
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
        let operation = match expr.op {
            BinaryOperator::Plus => Operation::Add,
            BinaryOperator::Minus => Operation::Subtract,
            BinaryOperator::Multiply => Operation::Multiply,
            BinaryOperator::Divide => Operation::Divide,
            _ => return Ok(PlannerResult::Original(expr)),
        };
        let whole = |side: &datafusion::logical_expr::Expr| side.get_type(schema).ok().filter(DataType::is_integer);
        let Some((right, left)) = whole(&expr.right).and_then(|right| Some((right, whole(&expr.left)?))) else {
            return Ok(PlannerResult::Original(expr));
        };
        let common = if operation == Operation::Divide {
            Some(DataType::Float64)
        } else {
            binary_numeric_coercion(&left, &right)
        };
        let Some(common) = common else { return Ok(PlannerResult::Original(expr)) };
        let sides = [(expr.left, left), (expr.right, right)]
            .map(|(side, of)| if of == common { side } else { cast(side, common.clone()) });
        let function = ScalarUDF::from(Checked(operation, Signature::any(2, Volatility::Immutable)));
        Ok(PlannerResult::Planned(function.call(sides.into())))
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
