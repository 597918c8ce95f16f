use super::events_of;
use crate::event::FieldReader;
use crate::expr::Value;

/// For each event, the JSON of those fields with spaces between.
fn read(lines: &[&str], names: &[&str]) -> Vec<String> {
    let events = events_of(lines);
    let reader = FieldReader::new(names.iter().map(|&name| name.to_owned()).zip(0..).collect());
    let fields = reader.bind(&events);
    let mut row = vec![Value::Bool(true); names.len()];
    let spell = |value: &Value<'_>| {
        let mut json = Vec::new();
        value.write_json(&mut json);
        String::from_utf8(json).unwrap()
    };
    (0..events.len())
        .map(|event| {
            fields.read(event, &mut row);
            row.iter().map(spell).collect::<Vec<_>>().join(" ")
        })
        .collect()
}

#[test]
fn a_name_matches_exactly_or_else_as_the_only_one_in_another_case() {
    let cases = [
        (r#"{"page":1}"#, "1"),
        (r#"{"other":1}"#, "null"),
        (r#"{"Page":1}"#, "1"),
        (r#"{"page":1,"Page":2}"#, "1"),
        (r#"{"Page":2,"page":null}"#, "null"),
        (r#"{"Page":1,"PAGE":2}"#, "null"),
        (r#"{"page":1,"page":2}"#, "2"),
        (r#"{"Page":1,"Page":2}"#, "2"),
        (r#"{"page":1,"p\u0061ge":2}"#, "2"),
    ];
    for (event, expected) in cases {
        assert_eq!(read(&[event], &["page"]), [expected], "{event}");
    }
    // What else is in the batch makes no difference.
    let (events, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_eq!(read(&events, &["page"]), expected);
}

#[test]
fn several_columns_may_want_kindred_names() {
    let events = [r#"{"é":1,"É":2}"#, r#"{"É":3}"#, "{}"];
    assert_eq!(read(&events, &["É", "é", "É"]), ["2 1 2", "3 3 3", "null null null"]);
}

#[test]
fn a_name_is_not_taken_for_the_one_that_was_expected() {
    let events = [
        r#"{"a_name_of_some_length":1,"id":2,"padding":"................"}"#,
        r#"{"a_name_of_some_lengths":3,"ids":4,"padding":"................"}"#,
        r#"{"a_name_of_some_length" :5,"i":6,"padding":"................"}"#,
        r#"{"x\":1,\"id":7,"padding":"................"}"#,
        r#"{"x":1,"id":8,"padding":"................"}"#,
    ];
    let last = format!("{{{:100}}}", "");
    let events = [&events[..], &[&last]].concat();
    let expected = ["1 2", "null null", "5 null", "null null", "null 8", "null null"];
    assert_eq!(read(&events, &["a_name_of_some_length", "id"]), expected);
}

#[test]
fn names_need_not_repeat() {
    let lines: Vec<_> = (0..20_000).map(|n| format!(r#"{{"name{n}":0,"n":{n}}}"#)).collect();
    let lines: Vec<_> = lines.iter().map(String::as_str).collect();
    let rows = read(&lines, &["n", "NAME19999"]);
    assert_eq!([&*rows[17], &*rows[19_999]], ["17 null", "19999 0"]);
}

#[test]
fn reading_by_column_gives_what_reading_by_event_does() {
    let values = [
        "0",
        "7",
        "12345678",
        "123456789",
        "1234567890123456",
        "12345678901234567",
        "0.5",
        "12.30",
        "123456.7",
        "1234567.8",
        "0.000001",
        "-1",
        "-1.5",
        "1e3",
        "1.5E2",
        "true",
        "null",
        r#""a""#,
        r#""\n""#,
        "[1]",
    ];
    let same = values.map(|value| format!(r#"{{"a":1,"b":"x","a":{value},"c":{value}}}"#));
    let mut mixed = same.clone();
    mixed[3] = r#"{"b":"x","a":1,"a":12345678,"d":1}"#.to_owned();
    for lines in [&same, &mixed] {
        let events = events_of(&lines.each_ref().map(String::as_str));
        let names = ["a", "missing", "c"].map(str::to_owned);
        let fields = FieldReader::new(names.into_iter().zip(0..).collect()).bind(&events);
        let mut columns = [(); 3].map(|()| Vec::new());
        fields.read_columns(1..values.len(), &mut columns);
        for event in 1..values.len() {
            let row = Vec::from_iter(columns.iter().map(|column| column[event - 1].clone()));
            let mut alone = vec![Value::Null; 3];
            fields.read(event, &mut alone);
            assert_eq!(row, alone);
            if lines[event] == same[event] {
                assert_eq!(
                    format!("{:?}", row[0]),
                    format!("{:?}", Value::from_json(values[event]))
                );
            }
        }
    }
}

impl<'a> crate::event::Cells<'a> for Vec<Value<'a>> {
    fn push(&mut self, value: &Value<'a>) {
        Vec::push(self, value.clone());
    }
}
