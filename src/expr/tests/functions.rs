use std::collections::BTreeSet;

use super::{check_errors, check_values, evaluate};
use crate::expr::syntax::call::function_names;

/// The signatures, example and value of each row of the manual's table.
fn manual() -> impl Iterator<Item = [&'static str; 3]> {
    let rows =
        include_str!("../../../docs/functions.md").lines().filter(|line| line.starts_with("| `"));
    rows.map(|row| {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        [cells[1], cells[3].trim_matches('`'), cells[4].trim_matches('`')]
    })
}

#[test]
fn every_example_in_the_manual_gives_its_value() {
    check_values(&manual().map(|[_, example, value]| (example, value)).collect::<Vec<_>>());
}

#[test]
fn the_manual_lists_exactly_the_functions_that_exist() {
    let signatures = manual().flat_map(|[signatures, ..]| signatures.split('`').skip(1).step_by(2));
    let listed: BTreeSet<_> =
        signatures.filter_map(|signature| signature.split('(').next()).collect();
    assert_eq!(listed, function_names().chain(["EXTRACT"]).collect());
}

#[test]
fn edges() {
    check_values(&[
        ("SUBSTRING('zoë!', -2)", r#""ë!""#),
        ("SUBSTRING('abc', 0, 2)", r#""ab""#),
        ("SUBSTRING('abc', 1, -1)", "null"),
        ("CONCAT('a', missing)", "null"),
        ("'abc' LIKE word", "true"),
        ("'abc' LIKE 'a.c'", "false"),
        ("SQRT(-1)", "null"),
        ("ROUND(-2.5)", "-3"),
        ("ROUND(1e-40, 2) + CEIL(1e-40)", "1"),
        ("WEEK('2021-01-03')", "53"),
        ("TIMESTAMPDIFF(MONTH, ts, '2024-01-20')", "-3"),
        ("JSON_VALUE('not json', '$.a')", "null"),
        ("JSON_VALUE(user, '$[''home town'']')", r#""Oslo""#),
        (
            "UNIX_MILLIS(TO_TIMESTAMP('1970-01-01T0:00:01.5Z', 'yyyy-MM-dd''T''H:mm:ss.SXXX'))",
            "1500",
        ),
    ]);
    check_errors(&[
        ("REPEAT('ab', 1e12)", "longer than 1 MiB"),
        ("LPAD('a', 1e12, 'b')", "longer than 1 MiB"),
        ("REPLACE(REPEAT('a', 9999), 'a', REPEAT('b', 9999))", "longer than 1 MiB"),
        ("REGEXP(word, '(')", "column 1: REGEXP: correct the regular expression: unclosed group"),
        ("REGEXP(word, '(a{999}){999}')", "too large"),
        ("REGEXP_EXTRACT(word, 'a', 1)", "no such group"),
        ("DATE_FORMAT(ts, 'YYYY')", "`YYYY` is not known"),
        ("TIMESTAMPADD(EON, 1, ts)", "unknown unit"),
        ("JSON_VALUE(user, '$.*')", "not a JSON path"),
        ("ABS(word)", r#"ABS: "abc" is not a number"#),
    ]);
}

#[test]
fn a_path_to_null_exists() {
    check_values(&[(r#"JSON_EXISTS('{"a": null}', '$.a')"#, "true")]);
}

/// `.ci/flink` compares these and many more with Flink itself.
#[test]
fn edges_are_as_in_flink() {
    check_values(&[
        ("REPLACE('ab', '', '-')", r#""-a-b-""#),
        ("OVERLAY('abc' PLACING 'X' FROM 4)", r#""abc""#),
        ("LOCATE('', 'abc', 3)", "1"),
        ("SPLIT('', ',')", "[]"),
        ("SPLIT_INDEX('a,b', 44, 1)", r#""b""#),
        ("SPLIT_INDEX('a b', '', 1)", r#""b""#),
        ("CHR(-1)", r#""""#),
        (r"REGEXP_REPLACE('a<', '<', '\<$5')", r#""a\\<$5""#),
        (r#"JSON_VALUE('{"A": 1}', '$.a')"#, "null"),
        ("CAST('Yes' AS BOOLEAN)", "true"),
        ("TO_TIMESTAMP(word)", "null"),
        ("TO_TIMESTAMP_LTZ(1e18, 0)", "null"),
        ("TO_DATE('17/05/24', 'dd/MM/yyyy')", "null"),
        ("TO_DATE('17/05/2024 8:30', 'dd/MM/yyyy')", r#""2024-05-17T00:00:00.000Z""#),
        ("HOUR(TO_TIMESTAMP('17/05/2024 20', 'dd/MM/yyyy[ hh[:mm]]'))", "20"),
        ("SECOND(TO_TIMESTAMP('2024-05-17 11:59:58.25', 'yyyy-MM-dd HH:mm:ss'))", "58"),
        ("DATE_FORMAT(ts, 'uuuu[-MM]')", r#""2024-05""#),
        ("FROM_UNIXTIME(0, '[u]')", r#""[4]""#),
    ]);
    check_errors(&[("UNIX_TIMESTAMP(word)", "is not a time"), ("TO_DATE(ts, '[HH]')", "pattern")]);
}

#[test]
fn extreme_arguments_give_valid_json_or_an_error() {
    let extremes = ["-9223372036854775808", "9223372036854775807", "1e308", "''", "'é'", "tags"];
    for name in function_names() {
        for first in ["'DAY'", "-9223372036854775808", "ts"] {
            for rest in extremes {
                for arguments in
                    [rest.into(), format!("{first}, {rest}"), format!("{first}, {rest}, {rest}")]
                {
                    if let Ok(json) = evaluate(&format!("{name}({arguments})"), false) {
                        assert!(
                            serde_json::from_str::<serde_json::Value>(&json).is_ok(),
                            "{name}({arguments})"
                        );
                    }
                }
            }
        }
    }
}
