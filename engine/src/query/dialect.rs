//! DataFusion, set up to mean by SQL what Spark means.

use std::sync::{Arc, LazyLock};

use arrow::array::AsArray;
use arrow::compute::try_binary;
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use arrow::error::ArrowError;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result as PlanResult;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, TypePlanner};
use datafusion::logical_expr::{ColumnarValue, ExprSchemable, ScalarUDF, Volatility, create_udf};
use datafusion::prelude::SessionConfig;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};
use lakewarden_catalog::Result;
use lakewarden_formats::Naming;

use crate::error::Classify;
use crate::sql::column_type;
use crate::{Context, EngineOptions};

const SETTINGS: [(&str, &str); 7] = [
    // Names are matched without regard to case by `spelling` instead, which keeps the case they were given in.
    ("datafusion.sql_parser.enable_ident_normalization", "false"),
    ("datafusion.sql_parser.parse_float_as_decimal", "true"),
    ("datafusion.sql_parser.default_null_ordering", "nulls_min"),
    ("datafusion.sql_parser.dialect", "databricks"),
    ("datafusion.catalog.create_default_catalog_and_schema", "false"),
    ("datafusion.execution.time_zone", "UTC"),
    ("datafusion.execution.enable_ansi_mode", "true"),
];

pub(crate) fn session_state(options: &EngineOptions, threads: usize) -> Result<SessionState> {
    let mut config = SessionConfig::new().with_target_partitions(threads);
    SETTINGS.iter().try_for_each(|(key, value)| config.options_mut().set(key, value)).classify()?;
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(FairSpillPool::new(options.memory_limit)))
        .with_temp_file_path(&options.spill_directory)
        .build_arc()
        .classify()?;
    let ours: [Arc<dyn ExprPlanner>; 2] = [Arc::new(Spark), Arc::new(datafusion_spark::planner::SparkFunctionPlanner)];
    let mut state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_default_features()
        .with_file_formats(Vec::new())
        .with_table_factories(Default::default())
        .with_expr_planners(ours.into_iter().chain(SessionStateDefaults::default_expr_planners()).collect())
        .with_type_planner(Arc::new(Spark))
        .build();
    for function in datafusion_spark::all_default_scalar_functions() {
        state.register_udf(function).classify()?;
    }
    // Spark's `avg` there would turn decimals into doubles.
    for function in datafusion_spark::all_default_aggregate_functions() {
        if state.udaf(function.name()).is_err() {
            state.register_udaf(function).classify()?;
        }
    }
    Ok(state)
}

/// The state of one query, which knows its time, caller and schema.
pub(super) fn statement_state(context: &Context) -> Result<SessionState> {
    let mut state = SessionState::clone(&context.engine.state);
    state.mark_start_execution();
    let (user, session) = (context.caller.name(), context.session);
    for (name, value) in
        [("current_user", user), ("current_catalog", &session.catalog), ("current_schema", &session.schema)]
    {
        let value = ScalarValue::from(value);
        let constant = Arc::new(move |_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(value.clone())));
        state
            .register_udf(Arc::new(create_udf(name, vec![], DataType::Utf8, Volatility::Stable, constant)))
            .classify()?;
    }
    Ok(state)
}

/// Divides whole numbers as doubles, but fails on zero as they do.
static DIVIDE: LazyLock<ScalarUDF> = LazyLock::new(|| {
    let divide = |arguments: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        let [left, right] = [0, 1].map(|side| arrays[side].as_primitive::<Float64Type>());
        let quotient =
            |left: f64, right: f64| if right == 0.0 { Err(ArrowError::DivideByZero) } else { Ok(left / right) };
        Ok(ColumnarValue::Array(Arc::new(try_binary::<_, _, _, Float64Type>(left, right, quotient)?)))
    };
    create_udf("divide", vec![DataType::Float64; 2], DataType::Float64, Volatility::Immutable, Arc::new(divide))
});

#[derive(Debug)]
struct Spark;

impl ExprPlanner for Spark {
    /// `7 / 2` is 3.5.
    fn plan_binary_op(&self, expr: RawBinaryExpr, schema: &DFSchema) -> PlanResult<PlannerResult<RawBinaryExpr>> {
        let is_integer = |side: &datafusion::logical_expr::Expr| side.get_type(schema).is_ok_and(|of| of.is_integer());
        if expr.op == BinaryOperator::Divide && is_integer(&expr.left) && is_integer(&expr.right) {
            return Ok(PlannerResult::Planned(DIVIDE.call(vec![expr.left, expr.right])));
        }
        Ok(PlannerResult::Original(expr))
    }
}

impl TypePlanner for Spark {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> PlanResult<Option<FieldRef>> {
        let column = column_type(sql_type).ok().map(|data_type| lakewarden_formats::Field::new("", data_type, true));
        Ok(column.map(|column| Arc::new(Field::new("", column.to_column(Naming::Logical).data_type().clone(), true))))
    }
}
