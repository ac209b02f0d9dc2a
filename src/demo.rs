//! The generated tables of `serve --demo`.

use lakewarden_catalog::{Caller, Result};
use lakewarden_engine::{Engine, Script, Session};

pub const FIRST_QUERY: &str =
    "SELECT country, sum(amount) AS sales FROM demo.orders JOIN demo.customers USING (customer_id) GROUP BY country";

/// Makes those that do not exist.
pub async fn load(engine: &Engine, admin: &Caller) -> Result<()> {
    let script = Script { text: include_str!("demo.sql").to_owned(), ..Script::default() };
    engine.execute(admin, &mut Session::default(), script).await.map(drop)
}
