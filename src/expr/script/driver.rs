//! The JavaScript around a function's code, which calls what the code declares.

use super::crossing::Reader;
use super::running::{self, describe};
use super::{Definition, FunctionKind, Script};
use crate::expr::Value;
use crate::unchecked::javascript::{Source, Stop, Token};

/// The first argument of all but a scalar function: what is asked of it.
#[derive(Clone, Copy)]
pub(super) enum Request {
    /// It gives the name of a function that the code should declare and does not, if any.
    Check,
    Row,
    /// Of an aggregate a merge, and of a process function a timer.
    MergeOrTimer,
    Result,
}

impl Request {
    pub(super) fn token(self) -> Token<'static> {
        Token::Number(f64::from(self as u8))
    }
}

/// Why code cannot be a function of its kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    pub message: String,
    pub line: Option<u64>,
}

const MOST_DECLARATIONS_TRIED: usize = 16;

const AGGREGATE: &str = "
if ($a === undefined) $a = init();
if ($request === 3) return typeof result === 'function' ? result($a) : $a;
const $new = $request === 1 ? add($a, ARGUMENTS) : merge($a, $b);
return $new === undefined ? $a : $new;";

const PROCESS: &str = "
const $rows = [], $timers = [], $columns = COLUMNS;
const $time = (time) => {
  if (!(Math.abs(time ?? NaN) < 2.5e14)) throw new RangeError(`${time} is no time for a timer`);
  return Math.ceil(time);
};
const $context = {
  key: $a, time: $b, state: $c,
  emit(row) {
    if (Object(row) !== row) throw new TypeError('emit takes an object, with a member for each column');
    for (const name in row) {
      if (!$columns.includes(name)) throw new TypeError(`${name} is not a column: use ${$columns}`);
    }
    $rows.push($columns.map((name) => row[name]));
  },
  setTimer(time) {
    if (typeof onTimer !== 'function') throw new TypeError('a timer needs function onTimer(ctx)');
    $timers.push(true, $time(time));
  },
  clearTimer(time) { $timers.push(false, $time(time)); },
  clearTimers() { $timers.push(false, null); },
};
if ($request === 1) onEvent($context, ARGUMENTS); else onTimer($context);
return [$rows, $timers, $context.state];";

const WATERMARK: &str = "
const $context = { partition: $a, time: $b, state: $c };
const $mark = onEvent($context, ARGUMENTS) ?? null;
return [$mark === null ? null : Number($mark), $context.state];";

fn required(kind: FunctionKind) -> &'static [&'static str] {
    match kind {
        FunctionKind::Scalar => &[],
        FunctionKind::Aggregate => &["init", "add", "merge"],
        FunctionKind::Process | FunctionKind::Watermark => &["onEvent"],
    }
}

/// The code begins on the first line, so that its lines keep their numbers.
pub(super) fn source(definition: &Definition) -> Source {
    let Definition { name, kind, parameters, columns, code, .. } = definition;
    let (head, tail) = match kind {
        FunctionKind::Scalar => {
            let names = Vec::from_iter(parameters.iter().map(|it| it.name.as_str())).join(", ");
            let call = namesake(code, name).map(|inner| format!("return {inner}({names});"));
            (names, call.unwrap_or_default())
        }
        _ => {
            let values =
                Vec::from_iter((0..parameters.len()).map(|at| format!("${at}"))).join(", ");
            let checks = String::from_iter(required(*kind).iter().map(|function| {
                format!("if (typeof {function} !== 'function') return '{function}';")
            }));
            let columns = Vec::from_iter(columns.iter().map(|it| it.name.as_str()));
            let body = match kind {
                FunctionKind::Aggregate => AGGREGATE,
                FunctionKind::Process => PROCESS,
                _ => WATERMARK,
            };
            let body = body
                .replace("ARGUMENTS", &values)
                .replace("COLUMNS", &serde_json::json!(columns).to_string());
            (
                format!("$request, $a, $b, $c, {values}"),
                format!("if ($request === 0) {{ {checks} return; }}{body}"),
            )
        }
    };
    Source::new(format!("function ({head}) {{{code}\n;{tail}}}"), own_lines(code))
}

fn own_lines(code: &str) -> u64 {
    code.split('\n').count() as u64
}

fn is_in_name(next: char) -> bool {
    next.is_alphanumeric() || matches!(next, '_' | '$')
}

/// The names of the functions that the code declares at the start of a line.
fn declared(code: &str) -> impl Iterator<Item = &str> {
    code.lines().filter_map(|line| {
        let (keyword, rest) = line.trim_start().split_once(' ')?;
        let rest = rest.trim_start();
        let (name, after) = rest.split_at(rest.find(|next| !is_in_name(next))?);
        let value = after.trim_start().strip_prefix('=').map(str::trim_start);
        let is_function = |value: &str| {
            let parameters = value.split_once("=>").map(|(before, _)| before.trim_end());
            value.starts_with("function")
                || parameters.is_some_and(|it| {
                    it.chars().all(is_in_name) || it.rfind('(') == Some(0) && it.ends_with(')')
                })
        };
        let is_bound = matches!(keyword, "const" | "let" | "var") && value.is_some_and(is_function);
        (keyword == "function" || is_bound).then_some(name)
    })
}

/// A scalar's code may declare a function of the scalar's own name in place of returning a value.
fn namesake<'a>(code: &'a str, name: &str) -> Option<&'a str> {
    declared(code).find(|declared| declared.eq_ignore_ascii_case(name))
}

impl Script {
    /// Compiles it, and looks for the functions that its kind needs.
    pub fn check(&self) -> Result<(), Flaw> {
        let flaw = |stop: Stop| Flaw {
            message: describe(&stop.cause),
            line: stop.line.map(|line| line.min(own_lines(&self.code))),
        };
        running::compile(&self.0.1).map_err(flaw)?;
        if self.kind == FunctionKind::Scalar {
            return self.check_result();
        }
        let answer = running::call(&self.0.1, &[Request::Check.token()]).map_err(flaw)?;
        let Ok(Value::Text(lacking)) = Reader::of(answer).value(None) else { return Ok(()) };
        let (kind, all) = (self.kind.word(), required(self.kind).join(", "));
        let message =
            format!("`{lacking}` is not declared: a function of the kind {kind} needs {all}");
        Err(Flaw { message, line: None })
    }

    /// A scalar whose code only declares a function of another name would give NULL for every row.
    fn check_result(&self) -> Result<(), Flaw> {
        let (code, own) = (&self.code, &self.name);
        let is_unused =
            |name: &&str| code.split(|it| !is_in_name(it)).filter(|it| it == name).count() == 1;
        let unused = declared(code).take(MOST_DECLARATIONS_TRIED).find(is_unused);
        // A static block takes any statement but `return`.
        let as_block =
            || Source::new(format!("function () {{ class $ {{ static {{{code}\n}} }} }}"), 0);
        match unused
            .filter(|_| namesake(code, own).is_none() && running::compile(&as_block()).is_ok())
        {
            Some(name) => {
                let message = format!(
                    "it never calls `{name}` and returns nothing: name that function `{own}`"
                );
                Err(Flaw { message, line: None })
            }
            None => Ok(()),
        }
    }
}
