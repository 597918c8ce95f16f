//! The three ways to write a window in SQL: Flink's table functions, its older group windows, and
//! Spark's.

use sqlparser::ast::{self, Spanned};

use super::Lowering;
use super::binder::Names;
use super::block::NOT_FINAL;
use super::fill::AskedFill;
use super::group::{GroupWindow, Groups};
use super::names::Table;
use super::syntax::{Call, function_name};
use crate::expr::syntax::{self, SqlError};
use crate::expr::{Expr, Shift};
use crate::plan::Windows;
use crate::plan::fault::suggest;
use crate::plan::graph::{Rows, Variable};
use crate::plan::spec::FillMethod;
use crate::plan::sql::error_at;
use crate::plan::timing::field_text;
use crate::plan::window::{Shape, WindowLengths, signed_duration};
use crate::time::{Duration, Length, Zone};

/// Each table function and its parameters. All but an `offset` are required.
const TABLE_FUNCTIONS: [(&str, &[&str]); 4] = [
    ("TUMBLE", &["data", "timecol", "size", "offset"]),
    ("HOP", &["data", "timecol", "slide", "size", "offset"]),
    ("CUMULATE", &["data", "timecol", "step", "size", "offset"]),
    ("SESSION", &["data", "timecol", "gap"]),
];

const ZONE: &str = "timezone";
/// Parameters of each window that has an `offset`. They are given only by name.
const OPTIONS: [&str; 3] = [ZONE, "fill", "fill_for"];

/// The arguments of a window function, by parameter.
pub struct Arguments<'a> {
    given: Vec<(&'static str, &'a ast::Expr)>,
    usage: String,
    span: sqlparser::tokenizer::Span,
}

impl<'a> Arguments<'a> {
    pub fn of_table_function(
        name: &ast::ObjectName,
        arguments: &'a [ast::FunctionArg],
    ) -> Result<Self, SqlError> {
        let typed = name.to_string();
        let known =
            TABLE_FUNCTIONS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(&typed));
        let (known, parameters) = known.ok_or_else(|| {
            let suggestion = suggest(&typed, &TABLE_FUNCTIONS.map(|(name, _)| name));
            error_at(name.span(), format!("unknown table function `{typed}`: {suggestion}"))
        })?;
        Self::new(known, parameters, arguments, name.span())
    }

    fn new(
        name: &str,
        parameters: &[&'static str],
        arguments: &'a [ast::FunctionArg],
        span: sqlparser::tokenizer::Span,
    ) -> Result<Self, SqlError> {
        let usage = parameters.iter().map(|parameter| match *parameter {
            "data" => "TABLE t",
            "timecol" => "DESCRIPTOR(ts)",
            "offset" => "[offset]",
            other => other,
        });
        let usage = format!("call it as {name}({})", usage.collect::<Vec<_>>().join(", "));
        let mut given = Vec::new();
        for (position, argument) in arguments.iter().enumerate() {
            let (parameter, value) = match argument {
                ast::FunctionArg::Unnamed(value) => (parameters.get(position), value),
                ast::FunctionArg::Named { name, arg, operator: _ } => {
                    let options = OPTIONS.iter().filter(|_| parameters.contains(&"offset"));
                    let mut known = parameters.iter().chain(options);
                    (known.find(|known| known.eq_ignore_ascii_case(&name.value)), arg)
                }
                ast::FunctionArg::ExprNamed { arg, .. } => (None, arg),
            };
            match (parameter, value) {
                (Some(parameter), ast::FunctionArgExpr::Expr(value))
                    if given.iter().all(|(known, _)| known != parameter) =>
                {
                    given.push((*parameter, value));
                }
                _ => {
                    return Err(error_at(
                        span,
                        format!("{name} does not take `{argument}`: {usage}"),
                    ));
                }
            }
        }
        let arguments = Self { given, usage, span };
        for parameter in parameters.iter().filter(|parameter| **parameter != "offset") {
            arguments.required(parameter)?;
        }
        Ok(arguments)
    }

    pub fn get(&self, parameter: &str) -> Option<&'a ast::Expr> {
        self.given.iter().find(|(known, _)| *known == parameter).map(|(_, value)| *value)
    }

    pub fn required(&self, parameter: &str) -> Result<&'a ast::Expr, SqlError> {
        self.get(parameter)
            .ok_or_else(|| self.misuse(&format!("the argument `{parameter}` is missing")))
    }

    pub fn misuse(&self, cause: &str) -> SqlError {
        error_at(self.span, format!("{cause}: {}", self.usage))
    }

    fn length(&self, parameter: &str) -> Result<Length, SqlError> {
        let value = self.required(parameter)?;
        match quoted(value) {
            Some(text) => Length::parse(text).map_err(|error| SqlError::at(value, error)),
            None => syntax::interval(value),
        }
    }

    fn offset(&self) -> Result<Duration, SqlError> {
        let Some(value) = self.get("offset") else { return Ok(Duration::ZERO) };
        if let Some(text) = quoted(value) {
            return signed_duration(text).map_err(|error| SqlError::at(value, error));
        }
        match syntax::signed_interval(value)? {
            Some(Shift::Fixed(offset)) => Ok(offset),
            _ => Err(SqlError::at(
                value,
                "the offset must be a fixed length, such as INTERVAL '8' HOUR",
            )),
        }
    }

    /// The column within `DESCRIPTOR(…)`.
    pub fn descriptor(&self) -> Result<&'a ast::Expr, SqlError> {
        if let ast::Expr::Function(function) = self.required("timecol")?
            && function_name(function) == "descriptor"
            && let [column] = Call::plain(function)?.positional()?.as_slice()
        {
            return Ok(column);
        }
        Err(self.misuse("the time column must be given as DESCRIPTOR(name)"))
    }
}

fn quoted(expr: &ast::Expr) -> Option<&str> {
    match expr {
        ast::Expr::Value(ast::ValueWithSpan {
            value: ast::Value::SingleQuotedString(text),
            ..
        }) => Some(text),
        _ => None,
    }
}

/// The parameters of a window in GROUP BY, and the column by which Spark's syntax names it.
fn group_function(
    name: &str,
    arguments: usize,
) -> Option<(&'static [&'static str], Option<&'static str>)> {
    Some(match name {
        "tumble" => (&["ts", "size", "offset"], None),
        "hop" => (&["ts", "slide", "size", "offset"], None),
        "session" => (&["ts", "gap"], None),
        "window" if arguments <= 2 => (&["ts", "size"], Some("window")),
        "window" => (&["ts", "size", "slide", "offset"], Some("window")),
        "session_window" => (&["ts", "gap"], Some("session_window")),
        _ => return None,
    })
}

/// The group function that a function such as `TUMBLE_START` belongs to, and which bound it gives.
fn bound_function(name: &str) -> Option<(&str, usize)> {
    let (group, bound) = name.rsplit_once('_')?;
    let bound = ["start", "end", "rowtime", "proctime"].iter().position(|it| *it == bound)?.min(2);
    matches!(group, "tumble" | "hop" | "session").then_some((group, bound))
}

pub fn is_bound_function(name: &str) -> bool {
    bound_function(name).is_some() || group_function(name, 0).is_some() || name == "window_time"
}

impl Lowering<'_> {
    pub(super) fn windows(&self, arguments: &Arguments<'_>) -> Result<Windows, SqlError> {
        let length =
            |parameter| arguments.get(parameter).map(|_| arguments.length(parameter)).transpose();
        let shape = match (length("size")?, length("slide")?, length("step")?) {
            (Some(size), Some(slide), _) => Shape::Sliding { size, slide },
            (Some(size), _, Some(step)) => Shape::Cumulative { size, step },
            (Some(size), ..) => Shape::Tumbling { size },
            (None, ..) => Shape::Session { gap: arguments.length("gap")? },
        };
        let zone = arguments.get(ZONE).map(|_| Zone::utc()).or_else(|| self.zone());
        let lengths = WindowLengths { shape, offset: arguments.offset()?, zone };
        lengths.check(self.context.limits).map_err(|(parameter, message)| {
            let message = format!("the window's {parameter} {message}");
            arguments
                .get(parameter)
                .map_or(error_at(arguments.span, &message), |value| SqlError::at(value, &message))
        })
    }

    /// Moves what [`Self::windows`] gave to the zone that the call names, if it does.
    pub(super) fn in_own_zone(
        &mut self,
        windows: Windows,
        arguments: &Arguments<'_>,
        tables: &[Table],
    ) -> Result<Windows, SqlError> {
        let Some(zone) = arguments.get(ZONE) else { return Ok(windows) };
        let name = self.try_bind(zone, Names::of(tables))?;
        windows.in_zone_of(name).map_err(|it| SqlError::at(zone, format!("the {ZONE}: {it}")))
    }

    pub(super) fn ask_fill(
        &mut self,
        time: Variable,
        windows: &Windows,
        arguments: &Arguments<'_>,
    ) -> Result<(), SqlError> {
        let (fill, lasting) = (arguments.get("fill"), arguments.get("fill_for"));
        let Some(first) = fill.or(lasting) else { return Ok(()) };
        let method = match fill.map_or(Some("null"), quoted).map(str::to_ascii_lowercase).as_deref()
        {
            Some("null") => FillMethod::Null,
            Some("zero") => FillMethod::Zero,
            Some("previous") => FillMethod::Previous,
            Some("linear") => FillMethod::Linear,
            _ => {
                return Err(SqlError::at(
                    first,
                    "fill with 'null', 'zero', 'previous' or 'linear'",
                ));
            }
        };
        let reach = lasting.map(|value| {
            let reach =
                arguments.length("fill_for")?.fixed().ok().filter(|it| *it > Duration::ZERO);
            reach.ok_or_else(|| SqlError::at(value, "fill_for must be a fixed length above zero"))
        });
        let (windows, place) = (windows.clone(), SqlError::at(first, "").into());
        self.fills.push(AskedFill { time, windows, method, reach: reach.transpose()?, place });
        Ok(())
    }

    /// The event time that `column` names.
    pub(super) fn time_column(
        &mut self,
        column: &ast::Expr,
        rows: &Rows,
        tables: &[Table],
    ) -> Result<Variable, SqlError> {
        let value = rows.canonical(self.try_bind(column, Names::of(tables))?);
        if rows.is_running && rows.times.is_empty() {
            return Err(SqlError::at(column, NOT_FINAL));
        }
        let is_event_time = matches!(value, Expr::Column(it) if rows.times.contains(&it));
        if !is_event_time && self.graph.is_proctime(&value) {
            return self.arrival_time(rows).map_err(|message| SqlError::at(column, message));
        } else if !is_event_time && self.inputs.iter().any(|input| input.goes_by_arrival) {
            return Err(SqlError::at(column, super::clocks::ONE_KIND_OF_TIME));
        }
        // The field of a declared ROW comes cast.
        let value = match value {
            Expr::Cast { value, .. }
                if self.graph.origin_of(&value).is_some_and(|it| it.path.len() > 1) =>
            {
                *value
            }
            value => value,
        };
        let mut remedy = "use a stream's time field, or the window_time of a subquery".to_owned();
        if let Expr::Column(variable) = value {
            if rows.times.contains(&variable) {
                return Ok(variable);
            }
            let fields = self.graph.fields_behind(variable).into_iter();
            let mut fields = Vec::from_iter(fields.map(|(source, name)| (source, vec![name])));
            // The field of an element.
            let nested = self.graph.origin_of(&value).filter(|origin| origin.path.len() > 1);
            fields.extend(nested.map(|origin| (origin.source, origin.path)));
            for (source, path) in fields {
                let field = Vec::from_iter(path.iter().map(|name| field_text(name))).join(".");
                let input = &self.inputs[source];
                if !input.has_time {
                    self.time_fields.insert(input.name.clone(), field);
                } else if input.is_stream() {
                    let (name, time) = (&input.name, input.time_name());
                    remedy = format!(
                        "that of `{name}` is `{time}`; name it, or set time.field to `{field}`"
                    );
                }
            }
        }
        Err(SqlError::at(column, format!("`{column}` is not an event time: {remedy}")))
    }

    /// The window that a key of GROUP BY makes, if it is one.
    pub(super) fn group_window(
        &mut self,
        key: &ast::Expr,
        rows: &Rows,
        tables: &[Table],
    ) -> Result<Option<GroupWindow>, SqlError> {
        match key {
            ast::Expr::Function(function) => {
                self.window_of_call(&function_name(function), function, rows, tables)
            }
            _ => Ok(None),
        }
    }

    fn window_of_call(
        &mut self,
        group: &str,
        function: &ast::Function,
        rows: &Rows,
        tables: &[Table],
    ) -> Result<Option<GroupWindow>, SqlError> {
        let count = Call::new(function).map_or(0, |call| call.arguments.len());
        let Some((parameters, name)) = group_function(group, count) else { return Ok(None) };
        let call = Call::plain(function)?;
        let arguments =
            Arguments::new(&function.name.to_string(), parameters, call.arguments, call.span)?;
        let windows = self.windows(&arguments)?;
        let windows = self.in_own_zone(windows, &arguments, tables)?;
        let time = self.time_column(arguments.required("ts")?, rows, tables)?;
        // `TUMBLE_START` and its kin only repeat the arguments.
        if function_name(function) == group {
            self.ask_fill(time, &windows, &arguments)?;
        }
        Ok(Some(GroupWindow::Time { time, windows, name }))
    }

    /// The bound that `TUMBLE_START(…)` and its kin, or Spark's `window_time(window)`, stand for.
    pub(super) fn window_bound(
        &mut self,
        name: &str,
        function: &ast::Function,
        groups: Option<&Groups>,
        tables: &[Table],
    ) -> Result<Variable, SqlError> {
        let call = Call::plain(function)?;
        let typed = &function.name;
        let own = groups.and_then(|groups| Some((groups, groups.own_window.as_ref()?)));
        let goes_by_arrival = self.inputs.iter().any(|input| input.goes_by_arrival);
        let message = match (bound_function(name), own) {
            (Some(_), _) if name.ends_with("proctime") && !goes_by_arrival => {
                format!("{typed} is supported only for a window by processing time")
            }
            (Some((group, bound)), Some((groups, (window, bounds))))
                if self.window_of_call(group, function, &groups.input, tables)?.as_ref()
                    == Some(window) =>
            {
                return Ok(bounds.all()[bound]);
            }
            (Some((group, _)), _) => {
                format!(
                    "{typed} needs GROUP BY {}(…) with the same arguments",
                    group.to_uppercase()
                )
            }
            (None, Some((groups, (_, bounds))))
                if name == "window_time"
                    && matches!(call.positional()?[..], [ast::Expr::Identifier(window)] if groups.is_window_name(&window.value)) =>
            {
                return Ok(bounds.time);
            }
            (None, _) if name == "window_time" => {
                "write window_time(window), with GROUP BY window(…)".to_owned()
            }
            (None, _) => {
                format!("{typed}(…) belongs in GROUP BY: select window_start and window_end")
            }
        };
        Err(error_at(call.span, message))
    }
}
