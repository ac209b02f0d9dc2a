//! Forms that DataFusion would accept with another meaning than Spark gives them.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, ExactNumberInfo, Expr, FunctionArg, FunctionArguments, Ident, Query, SetExpr, Value, VisitorMut,
};
use lakewarden_formats::Type;

use crate::sql::column_type;

pub(super) struct SparkForms;

impl VisitorMut for SparkForms {
    type Break = ();

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::Function(call) = expr
            && let FunctionArguments::List(list) = &mut call.args
        {
            let every_match = Expr::value(Value::SingleQuotedString("g".to_owned()));
            match (call.name.to_string().to_lowercase().as_str(), list.args.len()) {
                ("log", 1) => call.name = Ident::new("ln").into(),
                ("regexp_replace", 3) => list.args.push(FunctionArg::Unnamed(every_match.into())),
                ("ltrim" | "rtrim", 2) => list.args.reverse(),
                _ => {}
            }
        }
        // A number with a point is a decimal, but one with an exponent is a double.
        if let Expr::Value(literal) = expr
            && let Value::Number(digits, _) = &literal.value
            && digits.contains(['e', 'E'])
        {
            *expr = as_double(Expr::value(Value::SingleQuotedString(digits.clone())));
        }
        ControlFlow::Continue(())
    }

    /// The planner types a VALUES list before `floats` can see it.
    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let SetExpr::Values(values) = &mut *query.body else { return ControlFlow::Continue(()) };
        for position in 0..values.rows.first().map_or(0, |row| row.len()) {
            if values.rows.iter().filter_map(|row| row.get(position)).any(is_float) {
                let cells = values.rows.iter_mut().filter_map(|row| row.get_mut(position));
                cells.filter(|cell| !is_float(cell)).for_each(|cell| *cell = as_double(cell.clone()));
            }
        }
        ControlFlow::Continue(())
    }
}

fn as_double(expr: Expr) -> Expr {
    Expr::Cast {
        kind: CastKind::Cast,
        expr: Box::new(expr),
        data_type: DataType::Double(ExactNumberInfo::None),
        format: None,
    }
}

fn is_float(expr: &Expr) -> bool {
    match expr {
        Expr::Cast { data_type, .. } => matches!(column_type(data_type), Ok(Type::Float | Type::Double)),
        Expr::UnaryOp { expr, .. } | Expr::Nested(expr) => is_float(expr),
        _ => false,
    }
}
