use serde_json::{Value, json};

use super::{assert_refused, decode, labelled, skipped_lines, trees};
use crate::event::{DecimalMark, DecodeOptions};

#[test]
fn a_cell_is_a_number_only_where_nothing_is_lost() {
    let numbers = ["0", "-7", "12.50", "18446744073709551615", "1e-05", "1.5E+10", "1.234"];
    let texts = ["007", "+49123", "12E3", "1.", ".5", "1.2.3", "1e+999", "NaN", "-", "NA", "0x1f"];
    let long_id = "1".repeat(29);
    let cases = (numbers.iter().map(|&cell| (cell, cell.to_owned())))
        .chain(texts.into_iter().chain([&*long_id]).map(|cell| (cell, format!("\"{cell}\""))))
        .chain([("\"1,5\"", "\"1,5\"".into()), ("\" 1\"", "\" 1\"".into()), ("", "null".into())]);
    for (cell, expected) in cases {
        let decoded = decode(format!("k,v\nx,{cell}\n"), &labelled("text/csv"));
        assert_eq!(decoded.events.json(0), format!(r#"{{"k":"x","v":{expected}}}"#));
    }
}

#[test]
fn decimal_commas_are_read_by_what_the_column_shows() {
    let cases = [
        (';', ["1,234", "2,5"], json!([1.234, 2.5])),
        (';', ["1.234,5", "-0,25"], json!([1234.5, -0.25])),
        (';', ["1.234", "2.5"], json!([1.234, 2.5])),
        (';', ["1,234", "2.5"], json!(["1,234", 2.5])),
        (';', ["1,234.5", "10.0.0.1"], json!(["1,234.5", "10.0.0.1"])),
        ('\t', ["1,234", "2,5"], json!([1.234, 2.5])),
        ('\t', ["1.234", "2"], json!([1.234, 2])),
    ];
    for (delimiter, [first, second], expected) in cases {
        let table = format!("k{delimiter}v\nx{delimiter}{first}\ny{delimiter}{second}\n");
        let events = trees(&decode(&table, &labelled("text/csv")));
        assert_eq!(json!([events[0]["v"], events[1]["v"]]), expected, "{table}");
    }
}

#[test]
fn an_ambiguous_decimal_mark_is_refused_until_it_is_stated() {
    let cases = [
        ("k;v\nx;2\ny;1,234\n", [1234.0, 1.234]),
        ("k\tv\nx\t2\ny\t1,234\n", [1234.0, 1.234]),
        ("k;v\nx;2\ny;1.234\n", [1.234, 1234.0]),
        ("k\tv\nx\t1,5\ny\t1.234\n", [1.234, 1234.0]),
        ("k\tv\nx\t1,5\ny\t1,234\nz\t2.5\n", [1234.0, 1.234]),
    ];
    for (table, values) in cases {
        let options = DecodeOptions { skip_invalid: true, ..labelled("text/csv") };
        assert_refused(table, &options, &["line 3: the mark in `1", "`?decimal=comma`"]);
        for (mark, value) in [DecimalMark::Point, DecimalMark::Comma].into_iter().zip(values) {
            let decoded = decode(table, &DecodeOptions { decimal: Some(mark), ..options });
            assert_eq!(trees(&decoded)[1]["v"].as_f64(), Some(value), "{table}");
        }
    }
    let options = DecodeOptions { decimal: Some(DecimalMark::Comma), ..labelled("text/csv") };
    let decoded = decode("a,b,c,d\n\"12,5\",1.234.567,192.168.100.200,12.5\n", &options);
    let expected = json!([{"a": 12.5, "b": 1234567, "c": "192.168.100.200", "d": "12.5"}]);
    assert_eq!(trees(&decoded), expected);
}

#[test]
fn a_column_declared_as_text_is_read_as_it_was_written() {
    let text_columns = ["version".to_owned(), "id".to_owned()];
    let options = DecodeOptions { text_columns: &text_columns, ..labelled("text/csv") };
    for cell in ["1.10", "1,234", "1.234,50", "TRUE", "1e-05", "-0"] {
        let decoded = decode(format!("Version;id;ID;n\n{cell};1;2;\n;3;4;1,5\n"), &options);
        let expected = json!([
            {"Version": cell, "id": "1", "ID": 2, "n": null},
            {"Version": null, "id": "3", "ID": 4, "n": 1.5},
        ]);
        assert_eq!(trees(&decoded), expected);
    }
}

#[test]
fn unusual_layouts_are_read() {
    let cases: [(&str, Value); 15] = [
        ("a\nx\na\n", json!([{"a": "x"}, {"a": "a"}])),
        ("a\nx\n\u{feff}a\ny\n", json!([{"a": "x"}, {"a": "y"}])),
        ("a\n1\n\n2\n", json!([{"a": 1}, {"a": 2}])),
        ("a,b\n", json!([])),
        ("a,b\r1,2\r", json!([{"a": 1, "b": 2}])),
        (",a,b\n0,x,y\n", json!([{"column_1": 0, "a": "x", "b": "y"}])),
        (",a\n0,5\n", json!([{"column_1": 0, "a": 5}])),
        (",Sales\na,b\n0,5\n", json!([{"a": 0, "b": 5}])),
        ("a,b\nx,NA\ny,5\n", json!([{"a": "x", "b": "NA"}, {"a": "y", "b": 5}])),
        ("a,a\n1,2\n", json!([{"a_1": 1, "a": 2}])),
        ("a,a,a_1,a\n1,2,3,4\n", json!([{"a_1_": 1, "a_2": 2, "a_1": 3, "a": 4}])),
        (",column_1\n1,2\n", json!([{"column_1_": 1, "column_1": 2}])),
        ("sep=|\na|b\n1|2\n", json!([{"a": 1, "b": 2}])),
        ("land,2020\nDE,3\n", json!([{"land": "DE", "2020": 3}])),
        ("a,b\n1,2\n\u{feff}a,b\n3,4\n", json!([{"a": 1, "b": 2}, {"a": 3, "b": 4}])),
    ];
    for (table, expected) in cases {
        assert_eq!(trees(&decode(table, &labelled("text/csv"))), expected, "{table}");
    }
    let options = DecodeOptions { nulls: Some("NA,\\N"), ..labelled("text/csv") };
    let decoded = decode("a,b,c\nNA,\\N,na\n", &options);
    assert_eq!(trees(&decoded), json!([{"a": null, "b": null, "c": "na"}]));
}

#[test]
fn a_table_that_could_be_misread_is_refused() {
    let cases = [
        ("a,b1,23,4", "--data-binary"),
        ("1700000000,u1\n1700000001,u2\n", "looks like a value"),
        ("2024-01-01T00:00:00Z,u1\n2024-01-01T00:00:01Z,u2\n", "looks like a value"),
        ("amount\n1,5\n2,5\n", "line 2"),
        ("a|b\n1|2\n", "sep=|"),
        (",city\nalice,Paris\nbob,Rome\n", "line 2: this row may or may not be the header"),
        ("name,city\nLee, Jo,Paris\nDoe, Al,Rome\n", "line 2: this row may"),
        ("Sales, May 2024\nid,amount\n1,2\n", "line 1: this row may"),
        ("Customer,Acme\r\n,\r\nid,amount\r\n1,2\r\n", "line 1: this row may"),
        ("a,b;c\nx,y;z\n", "sep=;"),
    ];
    for (table, expected) in cases {
        assert_refused(table, &labelled("text/csv"), &[expected]);
    }
}

#[test]
fn a_bad_row_is_refused_with_its_line_or_skipped() {
    let cases = [
        ("1,2,3", "has 3 cells"),
        ("Total", "has 1 cells"),
        ("1,\"open", "never closed"),
        ("1,\"a\"b", "after its closing quote"),
    ];
    for (row, expected) in cases {
        let table = format!("a,b\r\n1,\"x\r\ny\"\r\n{row}\r\n2,z\r\n");
        assert_refused(&table, &labelled("text/csv"), &["line 4: ", expected]);
        let decoded = decode(&table, &DecodeOptions { skip_invalid: true, ..labelled("text/csv") });
        assert_eq!(trees(&decoded), json!([{"a": 1, "b": "x\ny"}, {"a": 2, "b": "z"}]));
        assert_eq!(skipped_lines(&decoded), [4]);
    }
}
