//! Skipping reads fewer files, and never changes a result.

use lakewarden_storage::Call;

use crate::lake::Lake;

#[tokio::test(flavor = "multi_thread")]
async fn only_files_that_can_match_are_opened() {
    let lake = Lake::start().await;
    lake.sql("CREATE TABLE t (id INT, d DOUBLE, s STRING, ts TIMESTAMP, n DECIMAL(9, 2), p INT) PARTITIONED BY (p)")
        .await;
    for at in 1..=4 {
        lake.sql(&format!("INSERT INTO t VALUES ({at}, {at}, 's{at}', '2020-01-0{at}', nullif({at}, 4), {at} % 2)"))
            .await;
    }
    let long_list = format!("p IN ({})", Vec::from_iter((1..50).map(|value| value.to_string())).join(","));
    for (filter, files) in [
        ("true", 4),
        ("p = 1", 2),
        (&long_list, 2),
        ("p = 0 AND id > 2", 1),
        ("id = 9", 0),
        ("d >= 3.5", 1),
        ("s IN ('s1', 's2')", 2),
        ("ts < '2020-01-01 12:00:00'", 1),
        ("n BETWEEN 2 AND 3", 2),
        ("n IS NULL", 1),
    ] {
        lake.hooks.take(Call::Read, "");
        let rows = lake.sql(&format!("SELECT id FROM t WHERE {filter}")).await.len();
        assert_eq!((rows, lake.hooks.take(Call::Read, "part-").len()), (files, files), "{filter}");
    }
}

/// Each value is in a file of its own and in one with its neighbour, as a column and as a partition value. A filter
/// must select the rows that the same condition selects when no scan can see it.
#[tokio::test(flavor = "multi_thread")]
async fn edge_values_of_every_type_are_found() {
    let long = "x".repeat(32);
    let (longer, longest) = (format!("{long}a"), format!("{long}{}", char::MAX));
    let cases: [(&str, &[&str]); 8] = [
        ("BIGINT", &["-9223372036854775808", "9223372036854775807", "0"]),
        ("DOUBLE", &["1", "NaN", "-0.0", "0.0", "-inf", "0.1"]),
        ("FLOAT", &["0.1", "NaN", "inf"]),
        ("DECIMAL(38, 2)", &["0.01", "-999999999999999999999999999999999999.99", "12345678901234567890.12"]),
        ("STRING", &[&long, &longer, &longest, "é"]),
        ("DATE", &["0001-01-01", "9999-12-31", "1969-12-31"]),
        ("TIMESTAMP", &["1969-12-31 23:59:59.999001", "2020-01-01 00:00:00.000999", "9999-12-31 23:59:59.999999"]),
        ("TIMESTAMP_NTZ", &["2020-01-01 00:00:00.000001", "2020-01-01 00:00:00.001"]),
    ];
    let lake = Lake::start().await;
    for (data_type, values) in cases {
        let values: Vec<_> =
            values.iter().map(|value| format!("CAST('{value}' AS {data_type})")).chain(["NULL".to_owned()]).collect();
        let rows = values.iter().enumerate().flat_map(|(at, value)| {
            let neighbour = &values[(at + 1) % values.len()];
            [(value, 2 * at), (value, 2 * at + 1), (neighbour, 2 * at + 1)]
        });
        let rows: Vec<_> = rows.enumerate().map(|(id, (value, file))| format!("({id}, {value}, {file})")).collect();
        for layout in ["file", "v"] {
            lake.sql(&format!("CREATE OR REPLACE TABLE t (id INT, v {data_type}, file INT) PARTITIONED BY ({layout})"))
                .await;
            lake.sql(&format!("INSERT INTO t VALUES {}", rows.join(", "))).await;
            let comparisons =
                values.iter().flat_map(|value| ["=", "<", ">", "<>"].map(|operator| format!("v {operator} {value}")));
            let filters: Vec<_> = comparisons.chain(["v IS NULL".to_owned(), "v IS NOT NULL".to_owned()]).collect();
            let verdicts = lake.sql(&format!("SELECT id, {} FROM t ORDER BY id", filters.join(", "))).await;
            assert_eq!(verdicts.len(), rows.len());
            for (at, filter) in filters.iter().enumerate() {
                let rows = verdicts.iter().map(|row| row.split(' ').collect::<Vec<_>>());
                let expected: Vec<_> = rows.filter(|row| row[at + 1] == "true").map(|row| row[0]).collect();
                assert_eq!(
                    lake.ids(&format!("t WHERE {filter}")).await,
                    expected.join(","),
                    "{filter}, partitioned by {layout}"
                );
            }
        }
    }
}
