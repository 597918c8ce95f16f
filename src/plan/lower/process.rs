//! The call of a process function, in FROM or in the JSON form's `process`.

use sqlparser::ast::{self, Spanned};

use super::names::{Table, find_column};
use super::query::{Queries, Sight, fault_at};
use super::syntax::{Clause, column_path};
use super::{Lowering, Relation};
use crate::expr::syntax::table_argument;
use crate::expr::{Expr, FunctionKind, Script};
use crate::plan::Fault;
use crate::plan::fault::suggest;
use crate::plan::graph::Rows;
use crate::plan::spec::ProcessSpec;

/// The column with the time of the event or the timer that a row came from.
const TIME: &str = "rowtime";

struct Processing<'a> {
    script: Script,
    keys: Vec<Clause<'a>>,
    /// Each with the name of its parameter.
    arguments: Vec<(&'a str, Clause<'a>)>,
    place: Fault,
}

impl<'q> Queries<'q, '_, '_> {
    /// `f(TABLE t PARTITION BY k, x => …)`. `None` unless a user has defined a function of this name.
    pub(super) fn processed(
        &mut self,
        name: &ast::ObjectName,
        arguments: &'q [ast::FunctionArg],
        sight: Sight,
    ) -> Option<Result<Relation, Fault>> {
        let typed = name.to_string().replace(['`', '"'], "").to_lowercase();
        self.lowering.context.catalog.function(&typed)?;
        Some(self.process_table((&typed, fault_at(name.span(), "")), arguments, sight))
    }

    fn process_table(
        &mut self,
        (name, place): (&str, Fault),
        arguments: &'q [ast::FunctionArg],
        sight: Sight,
    ) -> Result<Relation, Fault> {
        use ast::FunctionArg::{Named, Unnamed};
        use ast::FunctionArgExpr::Expr as Given;
        let script = self.lowering.script_of_kind(name, FunctionKind::Process);
        let script = script.map_err(|message| place.saying(message))?;
        let misuse = || {
            place.saying(format!(
                "call it as {name}(TABLE t PARTITION BY key, parameter => value, …): a parameter \
                 that is not named reads the column of its own name"
            ))
        };
        let [Unnamed(Given(data)), rest @ ..] = arguments else { return Err(misuse()) };
        let data = table_argument(data).ok_or_else(misuse)?;
        let named = rest.iter().map(|argument| match argument {
            Named { name, arg: Given(value), .. } => Ok((name.value.as_str(), Clause::sql(value))),
            _ => Err(misuse()),
        });
        let arguments = named.collect::<Result<_, _>>()?;
        let Relation { rows, table } = self.named(data.name, sight)?;
        let keys = data.partition_by.iter().map(Clause::sql).collect();
        self.lowering.process(Processing { script, keys, arguments, place }, rows, &[table])
    }
}

impl Lowering<'_> {
    pub(super) fn json_process(
        &mut self,
        ProcessSpec { function, partition_by, arguments }: &ProcessSpec,
        rows: Rows,
        tables: &[Table],
    ) -> Result<Relation, Fault> {
        let place = Fault::new("process.function", "");
        let name = function.as_ref().ok_or_else(|| place.saying("is required: name a function"))?;
        let script = self.script_of_kind(name, FunctionKind::Process);
        let script = script.map_err(|message| place.saying(message))?;
        let keys =
            self.parse_list("process.partition_by", partition_by.as_deref().unwrap_or_default());
        let arguments = Vec::from_iter(arguments.iter().flatten().map(|(name, text)| {
            (name.as_str(), self.parse(format!("process.arguments.{name}"), text))
        }));
        let keys = keys.iter().map(Clause::from).collect();
        let arguments = arguments.iter().map(|(name, value)| (*name, value.into())).collect();
        self.process(Processing { script, keys, arguments, place }, rows, tables)
    }

    fn process(
        &mut self,
        call: Processing<'_>,
        rows: Rows,
        tables: &[Table],
    ) -> Result<Relation, Fault> {
        let Processing { script, keys, place, .. } = &call;
        let time = rows.time.or(rows.times.first().copied()).filter(|_| !rows.is_running);
        let time = time.ok_or_else(|| {
            place.saying("a process function needs rows that have an event time, and never change")
        })?;
        let arguments = self.process_arguments(&call, tables)?;
        let key_values = keys.iter().map(|key| self.bind(*key, tables)).collect();
        let (rows, variables) = self.graph.process((rows, time), script, key_values, arguments);
        let (of_keys, emitted) = variables.split_at(keys.len());
        let emitted = script.columns.iter().map(|it| it.name.clone()).zip(emitted.iter().copied());
        let emitted = Vec::from_iter(emitted);
        let is_free = |name: &str| find_column(name, &emitted).is_none();
        // A key that is an expression has no name.
        let named_keys = keys.iter().zip(of_keys).filter_map(|(key, variable)| {
            let name = &column_path(key.syntax)?.last()?.value;
            is_free(name).then(|| (name.clone(), *variable))
        });
        let time = rows.time.filter(|_| is_free(TIME)).map(|time| (TIME.to_owned(), time));
        let columns = named_keys.chain(emitted.iter().cloned()).chain(time).collect();
        Ok(Relation { rows, table: Table { columns, ..Table::default() } })
    }

    fn process_arguments(
        &mut self,
        Processing { script, arguments, place, .. }: &Processing<'_>,
        tables: &[Table],
    ) -> Result<Vec<Expr>, Fault> {
        let known = Vec::from_iter(script.parameters.iter().map(|it| it.name.as_str()));
        let mut given = vec![None; known.len()];
        for (name, value) in arguments {
            let position = known.iter().position(|known| known.eq_ignore_ascii_case(name));
            let position = position.ok_or_else(|| {
                value
                    .fault(format!("there is no parameter `{name:.64}`: {}", suggest(name, &known)))
            })?;
            if given[position].replace(*value).is_some() {
                return Err(value.fault(format!("`{name}` is given twice")));
            }
        }
        let at =
            sqlparser::tokenizer::Location::new(place.line.unwrap_or(0), place.column.unwrap_or(0));
        let values = known.iter().zip(given).map(|(name, given)| {
            let own = ast::Expr::Identifier(ast::Ident::with_span(at.span_to(at), *name));
            self.bind(given.unwrap_or(Clause { path: &place.path, syntax: &own }), tables)
        });
        Ok(script.typed(values.collect()))
    }
}
