use super::{Declared, Definition, FunctionKind, RunawayWatch, Script};
use crate::expr::{DataType, Expr, Scope, Value};
use crate::time::{ClockTime, Timestamp, Watermark};

fn scalar(takes: Option<DataType>, returns: Option<DataType>, code: &str) -> Script {
    let parameters = vec![Declared { name: "x".into(), data_type: takes }];
    let (name, code) = ("f".into(), code.into());
    Definition { name, parameters, returns, code, ..Definition::default() }.into()
}

/// The result as JSON, or the message.
fn apply(script: &Script, json: &str) -> String {
    let now = ClockTime(Timestamp::EPOCH);
    let scope = Scope { watermark: Watermark::Unknown, now, bad_is_null: false };
    let (call, row) = (script.call(vec![Expr::Column(0)]), [Value::from_json(json)]);
    call.eval(&row, &scope).map_or_else(|bad| bad.to_string(), |value| value.to_json())
}

fn run(code: &str) -> String {
    apply(&scalar(None, None, code), "1")
}

fn on_a_new_thread(work: impl FnOnce() -> String + Send) -> String {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[test]
fn values_cross_intact() {
    let money = DataType::Decimal { precision: 38, scale: 18 };
    let cases = [
        (None, "9223372036854775807", "bigint"),
        (None, "-99999999999999999999999999999999999999", "bigint"),
        (None, "9007199254740991", "number"),
        (None, "0.1", "number"),
        (None, "1234567890.1234567890123", "object"),
        (None, r#""é\u0000😀""#, "string"),
        (
            None,
            r#"{"__proto__":[18446744073709551615,0.10000000000000000001,null],"é":{}}"#,
            "object",
        ),
        (Some(DataType::BigInt), "-9223372036854775808", "bigint"),
        (Some(DataType::BigInt), "1", "bigint"),
        (Some(money), "-99999999999999999999.999999999999999999", "object"),
        (Some(DataType::Timestamp), r#""2024-05-17T10:00:00.123Z""#, "object"),
        (Some(DataType::Int), "null", "object"),
    ];
    for (data_type, json, kind) in cases {
        let same = scalar(data_type.clone(), data_type.clone(), "return x");
        assert_eq!(apply(&same, json), json);
        assert_eq!(apply(&scalar(data_type, None, "return typeof x"), json), format!("\"{kind}\""));
    }
}

#[test]
fn code_computes() {
    let cases = [
        ("function F(x) { return x + 1 }", "2"),
        ("return new Decimal('0.1').plus(0.2).times('3').minus(1n)", "-0.1"),
        ("return [new Decimal(2).dividedBy(3, 4), new Decimal('-2.5').round()]", "[0.6667,-3]"),
        ("return [new Decimal('1e3').compare(1000), new Decimal(1).compare('1.01')]", "[0,-1]"),
        ("return [new Map([[1, new Set([2])]]), undefined]", r#"[{"1":[2]},null]"#),
        (
            "const n = {}; n.toString = n.constructor = 1; return n",
            r#"{"constructor":1,"toString":1}"#,
        ),
        (
            "return [[1, [2]], , 3].flat().flatMap((n) => [n]).join('-').split('-')",
            r#"["1","2","3"]"#,
        ),
        ("return 'a1b22'.replace(/\\d+/g, (d) => d.length) + String.raw`\\n${x}`", r#""a1b2\\n1""#),
        ("return new Date(2024, 0, 31, 23).toISOString()", r#""2024-01-31T23:00:00.000Z""#),
        ("return new Date('2024-03-01 10:30').getHours()", "10"),
        ("return Date.parse('Thu, 01 Jan 1970 01:00:00 +0100')", "0"),
        ("return Number.isNaN(Date.parse('Jan 1 2024'))", "true"),
        ("return new Date(new Date(5)) instanceof Date", "true"),
    ];
    for (code, expected) in cases {
        assert_eq!(run(code), expected, "{code}");
    }
}

#[test]
fn an_exception_names_its_line() {
    let cases = [
        ("\nconst y = null;\nreturn y.z", "function `f`, line 3: TypeError"),
        ("function inner() {\n throw 'no'\n}\ninner()", "function `f`, line 2: no"),
        (
            "class Own extends Error { constructor() { super('m'); this.name = 'Own' } }\nthrow new Own()",
            "Own: m",
        ),
        ("\nreturn new Decimal('x')", "function `f`, line 2: RangeError"),
        ("return 0 / 0", "function `f`: it gives NaN"),
        ("const a = []; a.push(a); return a", "holds itself"),
        ("return () => 1", "cannot be given"),
        ("return (async () => 1)()", "cannot be given"),
        ("return 'x'.repeat(2 ** 21)", "more than 1024 KiB"),
        ("const g = (n) => g(n + 1) + 1; return g(0)", "line 1: RangeError"),
    ];
    for (code, expected) in cases {
        assert!(run(code).contains(expected), "{code}: {}", run(code));
    }
    let mistyped = apply(&scalar(None, Some(DataType::Int), "return 'a'"), "1");
    assert_eq!(mistyped, "function `f`: it gives \"a\", which is not a valid INT");
}

#[test]
fn there_is_no_clock_randomness_or_outside() {
    let calls = [
        "Date.now()",
        "new Date()",
        "Date()",
        "new (new Date(0).constructor)()",
        "Math.random()",
        "performance.now()",
        "new WeakRef({})",
        "new FinalizationRegistry(() => {})",
        "new SharedArrayBuffer(1)",
        "queueMicrotask(() => {})",
        "eval('1')",
        "(() => {}).constructor('return 1')()",
        "fetch",
        "require",
    ];
    for call in calls {
        assert!(run(&format!("return typeof {call}.x")).contains("Error"), "{call}");
    }
}

#[test]
fn nothing_carries_between_calls() {
    let places = [
        "globalThis",
        "Math",
        "Object.prototype",
        "Object.prototype.toString",
        "Array.prototype.join",
        "Decimal",
        "Date.prototype.getHours",
        "Object.getPrototypeOf([].values())",
        "Object.getPrototypeOf([].values().map((it) => it))",
        "Object.getPrototypeOf(Iterator.from({ next() {} }))",
        "Object.getPrototypeOf('a'.matchAll(/a/g))",
        "Object.getPrototypeOf(function* () {}).prototype",
        "Object.getPrototypeOf(async function* () {}).prototype",
        "(async () => {})().constructor",
        "Object.getOwnPropertyDescriptor(arguments, 'callee').get",
        "Object.getOwnPropertyDescriptor(Object.prototype, 'valueOf').set",
        "((strings) => strings)`a`",
        "((strings) => strings.raw)`a`",
    ];
    for place in places {
        assert!(run(&format!("({place}).n = 1")).contains("TypeError"), "{place}");
    }
    let own = [
        "var n; n = (n ?? 0) + 1; return n",
        "function g() {} g.n = (g.n ?? 0) + 1; return g.n",
        "const pattern = /a/g; pattern.test('aaa'); return pattern.lastIndex",
        "let n = 1; (async () => { await 0; n++ })(); return n",
    ];
    for code in own {
        assert_eq!([run(code), run(code), run(code)], ["1"; 3], "{code}");
    }
    let escape = "}, ((n) => function () { return n++ })(0) || function () {";
    assert!(scalar(None, None, escape).check().unwrap_err().message.contains("closes nothing"));
}

#[test]
fn long_work_of_any_kind_is_stopped() {
    let steps = [
        "while (true) {}",
        "for (;;) try { for (;;) {} } catch {}",
        "try { for (;;) {} } finally { return 1 }",
        "return /^(a+)+$/.test('a'.repeat(60) + 'b')",
        "return Array(2 ** 32 - 1).join('')",
        "return Array.prototype.reverse.call({ length: 2 ** 52 })",
        "return [Array(2 ** 32 - 1)].flat()",
        "return [].concat(Array(2 ** 31))",
        "const s = 'a'.repeat(2e6); return s.indexOf(s.slice(1e6) + 'b')",
        "for (;;) 'a'.repeat(1e6)",
        "const n = 1n << 50000n; for (;;) n * n",
        "throw { toString() { for (;;) {} } }",
        "return { get a() { for (;;) {} } }",
    ];
    for code in steps {
        assert!(run(code).contains("steps"), "{code}: {}", run(code));
    }
    for code in ["new ArrayBuffer(1e9)", "try { 'a'.repeat(1e8) } catch {} return 1"] {
        assert!(run(code).contains("64 MiB"), "{code}: {}", run(code));
    }
    assert_eq!(run("return x"), "1");
}

#[test]
fn a_call_at_a_limit_ends_the_same_whatever_ran_before() {
    let codes = [
        "for (let i = 0; i < x; i++) {} return 1",
        "const all = []; for (let i = 0; i < x / 50; i++) all.push('a'.repeat(3000) + i); return 1",
        "const g = (n) => (n ? g(n - 1) * 1 : 1); return g(x)",
    ];
    let litter =
        scalar(None, None, "for (let i = 0; i < x; i++) { const a = { ['k' + i]: i }; a.a = a }");
    for code in codes {
        let script = scalar(None, None, code);
        let at = |count: u64| apply(&script, &count.to_string());
        let (mut passes, mut fails) = (0, 1 << 21);
        while passes + 1 < fails {
            let middle = u64::midpoint(passes, fails);
            *(if at(middle) == "1" { &mut passes } else { &mut fails }) = middle;
        }
        let refusal = on_a_new_thread(|| at(fails));
        assert!(passes > 10 && refusal != "1", "{code}");
        assert_eq!(on_a_new_thread(|| at(passes)), "1", "{code}");
        for before in ["1", "777", "4321"] {
            apply(&litter, before);
            assert_eq!(at(passes), "1", "{code}");
            apply(&litter, before);
            assert_eq!(at(fails), refusal, "{code}");
        }
    }
}

#[test]
fn too_many_runaways_end_all_calls_until_the_watch_ends() {
    let watch = RunawayWatch::allowing(1);
    run("for (;;) {}");
    assert_eq!((run("return 1").as_str(), watch.has_cut_off()), ("1", false));
    let (name, code) = ("second".into(), "for (;;) {}".into());
    let second = Script::from(Definition { name, code, ..Definition::default() });
    assert!(second.run(&[]).is_err());
    assert!(run("return 1") != "1" && watch.has_cut_off());
    let last = watch.end().unwrap_err();
    assert!(last.starts_with("function `second`: the call took more than"), "{last}");
    assert_eq!(run("return 1"), "1");
}

#[test]
fn code_is_checked_for_its_kind() {
    let flaw = scalar(None, None, "\n\nreturn )").check().unwrap_err();
    assert!(flaw.message.starts_with("SyntaxError") && flaw.line == Some(3), "{flaw:?}");
    let code = "function init() {} const add = () => 1".into();
    let script =
        Script::from(Definition { kind: FunctionKind::Aggregate, code, ..Default::default() });
    assert!(script.check().unwrap_err().message.starts_with("`merge` is not declared"));
}

#[test]
fn a_whole_result_loses_nothing_to_the_error_of_a_double() {
    let cents = scalar(None, Some(DataType::BigInt), "return x * 100");
    assert_eq!([apply(&cents, "19.99"), apply(&cents, "-19.99")], ["1999", "-1999"]);
    assert!(apply(&cents, "0.125").contains("12.5, which is not whole"));
}

#[test]
fn a_scalar_that_only_declares_a_function_calls_it_or_is_refused() {
    for code in
        ["const f = x => x * 2", "let f = function (y) { return y * 2 }", "const f = (y) => y * 2;"]
    {
        assert_eq!(run(code), "2");
    }
    let flaw = scalar(None, None, "function g(x) { return x }").check().unwrap_err();
    assert!(flaw.message.contains("never calls `g`"), "{flaw:?}");
    for sound in [
        "function g() {}\nreturn x",
        "function g() { g() }\ng()",
        "const f = [1].map((y) => y);\nreturn f",
    ] {
        assert_eq!(scalar(None, None, sound).check(), Ok(()));
    }
}

#[test]
fn a_date_is_not_shown_in_a_zone_that_it_would_ignore() {
    let shown = run("return new Date(0).toLocaleString('en-US', { timeZone: 'Asia/Tokyo' })");
    assert!(shown.contains("no locales or zones"), "{shown}");
}
