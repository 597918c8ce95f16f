//! `tidegate sql`

use std::io::{self, IsTerminal};

use clap::Args;

use super::Failure;
use super::connection::Connection;
use super::definition::Text;
use super::output::{Format, Output, Printer, counted, tell, warn};
use super::replacing::{self, ReplaceFlags};
use crate::client::Verbatim;
use crate::expr::json::{elements, member, members};
use crate::wire::StatementResult;

#[derive(Args)]
#[command(
    after_help = "Example:\n  tidegate sql 'SELECT page, count(*) AS n FROM clicks GROUP BY page'"
)]
pub struct Sql {
    /// Statements with `;` between them, or a file of them. By default, standard input
    script: Option<String>,

    #[command(flatten)]
    replacing: ReplaceFlags,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    connection: Connection,
}

#[derive(serde::Deserialize)]
struct Answer {
    results: Vec<Verbatim>,
}

impl Sql {
    pub fn run(self) -> Result<(), Failure> {
        if self.script.is_none() && io::stdin().is_terminal() {
            tell("Reading SQL from the terminal. End it with Ctrl-D.");
        }
        let script = Text::read(self.script.as_deref().unwrap_or("-"))?;
        self.connection.run(async |client| {
            let answer: Answer = client.run_sql(&script.text, &self.replacing.options()).await?;
            let (mut printer, mut is_cut_short, mut has_table) =
                (self.output.printer(), false, false);
            for json in answer.results.iter().map(|result| result.get()) {
                let result: StatementResult = serde_json::from_str(json)?;
                result.warnings.iter().for_each(warn);
                is_cut_short |= result.truncated == Some(true);
                if result.name.is_none()
                    && std::mem::replace(&mut has_table, true)
                    && printer.format != Format::Ndjson
                {
                    printer.line("")?;
                }
                print(&result, json, &mut printer)?;
            }
            if is_cut_short {
                return Err(
                    "there are more rows than the server gives (--max-select-rows); ask for \
                            fewer, or register a view and tail it"
                        .into(),
                );
            }
            Ok(())
        })
    }
}

fn print(result: &StatementResult, json: &str, printer: &mut Printer) -> io::Result<()> {
    if let Some(name) = &result.name {
        tell(format_args!("`{name}`: {}.", result.kind.replace('_', " ")));
        result.replacement.iter().for_each(|it| replacing::report(name, it));
    }
    match &result.explanation {
        Some(plan) if printer.format == Format::Table => {
            plan.text.lines().try_for_each(|line| printer.remark(line))?
        }
        Some(_) => printer.details(member(json, "explanation").unwrap_or_default())?,
        None => {}
    }
    match &result.definition {
        Some(_) if printer.format == Format::Ndjson => printer.line(json)?,
        Some(text) => text.lines().try_for_each(|line| printer.line(line))?,
        None => {}
    }
    let rows = || elements(member(json, "rows").unwrap_or_default());
    if printer.format != Format::Ndjson {
        rows().flat_map(members).try_for_each(|(name, _)| printer.declare(&name))?;
    }
    rows().try_for_each(|row| printer.item(row, |row| members(row).collect()))?;
    if result.rows.as_ref().is_some_and(Vec::is_empty) {
        printer.remark("No rows.")?;
    }
    printer.end_table()?;
    if let Some(count @ 1..) = result.rejected {
        warn(format_args!(
            "{} left out, for a time or a value that cannot be read",
            counted(count, "event")
        ));
        result.reject_causes.iter().for_each(|cause| tell(format_args!("  {cause}")));
    }
    Ok(())
}
