//! Binds the expressions of `DEFINE` and `MEASURES`, whose columns are readings of a match so far.

use sqlparser::ast::{self, Spanned};

use super::{position, term_named};
use crate::expr::syntax::{self, Defined, Resolver, SqlError};
use crate::expr::{Expr, Value};
use crate::plan::graph::{NodeId, Rows};
use crate::plan::lower::binder::Names;
use crate::plan::lower::names::Table;
use crate::plan::lower::script::is_any_aggregate;
use crate::plan::lower::syntax::{Call, function_name, whole_number};
use crate::plan::lower::{Lowering, MOST_COLUMNS, TOO_LARGE, aggregate};
use crate::plan::sql::{Recognition, error_at};
use crate::plan::{MOST_PATTERN_OFFSET, Neighbour, OverCall, Read, Reading, Sequence};

/// The column of `MATCH_ROWTIME()`.
const TIME: usize = usize::MAX;

/// Gives its column.
pub fn note(readings: &mut Vec<Reading>, reading: Reading) -> usize {
    readings.iter().position(|known| *known == reading).unwrap_or_else(|| {
        readings.push(reading);
        readings.len() - 1
    })
}

/// The rows in order, the node that sorted them, and how they lie. `PREV` adds its steps to them.
type Input<'a> = (&'a mut Rows, Option<NodeId>, &'a Sequence);

pub struct Reader<'a, 'context> {
    lowering: &'a mut Lowering<'context>,
    clause: &'a Recognition,
    table: &'a Table,
    input: Input<'a>,
    /// The term whose definition is being bound.
    defining: Option<usize>,
    readings: Vec<Reading>,
}

/// Finds the pattern variables that an expression names.
struct Variables<'a>(&'a Recognition, Vec<(usize, ast::Ident)>);

impl Resolver for Variables<'_> {
    fn defined(&mut self, _: &str) -> Defined {
        Defined::Perhaps
    }

    fn intercept(&mut self, expr: &ast::Expr) -> Result<Option<Expr>, SqlError> {
        let ast::Expr::Function(function) = expr else { return Ok(None) };
        let name = function_name(function);
        if aggregate::is_aggregate(&name) || NAVIGATIONS.contains(&name.as_str()) {
            let message = format!(
                "{} is not supported within an aggregate, FIRST, LAST or PREV",
                function.name
            );
            return Err(error_at(function.name.span(), message));
        }
        Ok(None)
    }

    fn column(&mut self, path: &[ast::Ident]) -> Result<(Expr, usize), SqlError> {
        if let [first, _, ..] = path {
            self.1.extend(position(&self.0.terms, first).map(|term| (term, first.clone())));
        }
        Ok((Expr::Column(0), 1))
    }
}

const NAVIGATIONS: [&str; 5] = ["first", "last", "prev", "next", "classifier"];

impl<'a, 'context> Reader<'a, 'context> {
    pub fn new(
        lowering: &'a mut Lowering<'context>,
        clause: &'a Recognition,
        table: &'a Table,
        input: Input<'a>,
    ) -> Self {
        Self { lowering, clause, table, input, defining: None, readings: Vec::new() }
    }

    pub fn bind(&mut self, expr: &ast::Expr, defining: Option<usize>) -> Result<Expr, SqlError> {
        self.defining = defining;
        syntax::bind(expr, self)
    }

    /// The columns of what was bound since the last call.
    pub fn take_readings(&mut self) -> Vec<Reading> {
        std::mem::take(&mut self.readings)
    }

    fn read(&mut self, term: Option<usize>, what: Read) -> Expr {
        Expr::Column(note(&mut self.readings, Reading { term, what }))
    }

    /// The one term whose rows these are of, and the input under that term's name.
    fn subject(&self, values: &[&ast::Expr]) -> Result<(Option<usize>, [Table; 1]), SqlError> {
        let mut variables = Variables(self.clause, Vec::new());
        for value in values {
            syntax::bind(value, &mut variables)?;
        }
        let Some((term, name)) = variables.1.first() else {
            return Ok((None, [self.table.clone()]));
        };
        if let Some((_, other)) = variables.1.iter().find(|(other, _)| other != term) {
            let message = format!("this is of the rows of `{name}`, and so cannot read `{other}`");
            return Err(error_at(other.span, message));
        }
        Ok((Some(*term), [Table { qualifier: Some(name.value.clone()), ..self.table.clone() }]))
    }

    fn value(&mut self, value: &ast::Expr) -> Result<(Option<usize>, Expr), SqlError> {
        let (term, tables) = self.subject(&[value])?;
        Ok((term, self.lowering.try_bind(value, Names::of(&tables))?))
    }

    fn navigation(&mut self, name: &str, function: &ast::Function) -> Result<Expr, SqlError> {
        let call = Call::plain(function)?;
        let (value, offset) = match call.positional()?[..] {
            [value] => (value, Some(u64::from(name == "prev"))),
            [value, offset] => (value, whole_number(offset)),
            _ => return Err(error_at(call.span, format!("call it as {}(x [, n])", function.name))),
        };
        let offset = offset.filter(|it| *it <= MOST_PATTERN_OFFSET as u64).ok_or_else(|| {
            let message = format!("the offset must be a whole number up to {MOST_PATTERN_OFFSET}");
            error_at(call.span, message)
        })?;
        let (term, value) = self.value(value)?;
        let what = match (name, offset) {
            ("first", _) => Read::First(value, offset as usize),
            ("last", _) | (_, 0) => Read::Last(value, offset as usize),
            _ => {
                let (rows, sort, sequence) = &mut self.input;
                let lag = Neighbour { value, offset, default: Expr::Literal(Value::Null) };
                let lag = self.lowering.graph.over(rows, *sort, sequence, OverCall::Lag(lag));
                Read::Last(Expr::Column(lag), 0)
            }
        };
        Ok(self.read(term, what))
    }

    fn aggregate(&mut self, name: &str, function: &ast::Function) -> Result<Expr, SqlError> {
        let (mut function, mut starred) = (function.clone(), None);
        if function.over.is_some() {
            return Err(error_at(function.name.span(), "OVER is not supported in MATCH_RECOGNIZE"));
        }
        if let ast::FunctionArguments::List(list) = &mut function.args
            && let [ast::FunctionArg::Unnamed(argument)] = list.args.as_mut_slice()
            && let ast::FunctionArgExpr::QualifiedWildcard(qualifier) = argument
            && let [part] = qualifier.0.as_slice()
            && let Some(variable) = part.as_ident().cloned()
        {
            term_named(&self.clause.terms, &variable)?;
            starred = Some(ast::Expr::CompoundIdentifier(vec![variable.clone(), variable]));
            *argument = ast::FunctionArgExpr::Wildcard;
        }
        let arguments = match &function.args {
            ast::FunctionArguments::List(list) => list.args.as_slice(),
            _ => &[],
        };
        let values = arguments.iter().filter_map(|argument| {
            let (ast::FunctionArg::Unnamed(arg)
            | ast::FunctionArg::Named { arg, .. }
            | ast::FunctionArg::ExprNamed { arg, .. }) = argument;
            if let ast::FunctionArgExpr::Expr(value) = arg { Some(value) } else { None }
        });
        let values = Vec::from_iter(values.chain(&starred).chain(function.filter.as_deref()));
        let (term, tables) = self.subject(&values)?;
        let mut call = self.lowering.aggregate_call(name, &function, Names::of(&tables))?;
        if call.arguments.is_empty() {
            call.filter.get_or_insert(Expr::Literal(Value::Bool(true)));
        }
        let value = self.read(term, Read::Aggregate(call));
        Ok(self.lowering.outcome(name, value))
    }

    /// A function of the match as a whole.
    fn of_match(&mut self, name: &str, function: &ast::Function) -> Result<Expr, SqlError> {
        let (call, typed) = (Call::plain(function)?, &function.name);
        let has_time = self.input.2.time.is_some() && !self.input.2.is_per_window;
        let message = match (name, call.positional()?.as_slice(), self.defining) {
            ("classifier", [], Some(term)) => {
                let name = self.clause.terms[term].name.value.clone();
                return Ok(Expr::Literal(Value::Text(name.into())));
            }
            ("classifier", [], None) => return Ok(self.read(None, Read::Classifier)),
            (_, [], Some(_)) => format!("{typed}() belongs in MEASURES"),
            ("match_proctime", [], None) => return Ok(Expr::Now),
            ("match_timed_out", [], None) if self.clause.shows_timeouts.is_none() => {
                format!("{typed}() needs ONE ROW PER MATCH SHOW TIMEOUT MATCHES")
            }
            ("match_timed_out", [], None) => return Ok(self.read(None, Read::TimedOut)),
            ("match_rowtime", [] | [_], None) if !has_time => {
                format!("{typed} needs ORDER BY an event time: use MATCH_PROCTIME()")
            }
            ("match_rowtime", [], None) => return Ok(Expr::Column(TIME)),
            ("match_rowtime", [time], None) => {
                if Some(self.value(time)?.1) == self.input.2.time.map(Expr::Column) {
                    return Ok(Expr::Column(TIME));
                }
                format!("{typed} takes the time of ORDER BY, or no argument")
            }
            _ => format!("{typed} takes no argument here"),
        };
        Err(error_at(call.span, message))
    }
}

impl Resolver for Reader<'_, '_> {
    fn defined(&mut self, name: &str) -> Defined {
        self.lowering.script(name).map_or(Defined::No, Defined::Script)
    }

    fn intercept(&mut self, expr: &ast::Expr) -> Result<Option<Expr>, SqlError> {
        self.lowering.terms += 1;
        if self.lowering.is_too_large() || self.readings.len() > MOST_COLUMNS {
            return Err(SqlError::at(expr, TOO_LARGE));
        }
        let catalog = self.lowering.context.catalog;
        // A time that is written out, or `NOW()`, means what it does in any other clause.
        let mut as_usual = || self.lowering.try_bind(expr, Names::of(&[])).map(Some);
        let function = match expr {
            ast::Expr::Function(function) => function,
            ast::Expr::TypedString(_) => return as_usual(),
            _ => return Ok(None),
        };
        match function_name(function).as_str() {
            name @ ("first" | "last" | "prev") => self.navigation(name, function).map(Some),
            "next" | "match_number" => {
                Err(error_at(function.name.span(), format!("{} is not supported", function.name)))
            }
            "rand" | "rand_integer" | "uuid" => Err(error_at(
                function.name.span(),
                format!("{} is not supported in a pattern: select it in a subquery", function.name),
            )),
            name @ ("classifier" | "match_rowtime" | "match_proctime" | "match_timed_out") => {
                self.of_match(name, function).map(Some)
            }
            name if is_any_aggregate(name, catalog) => self.aggregate(name, function).map(Some),
            _ if matches!(&function.args, ast::FunctionArguments::List(it) if !it.args.is_empty()) => {
                Ok(None)
            }
            _ => as_usual(),
        }
    }

    fn column(&mut self, path: &[ast::Ident]) -> Result<(Expr, usize), SqlError> {
        let (term, value) = self.value(&ast::Expr::CompoundIdentifier(path.to_vec()))?;
        Ok((self.read(term, Read::Last(value, 0)), path.len()))
    }
}
