//! `tidegate tail`

use std::pin::pin;

use clap::Args;
use clap::error::ErrorKind;
use futures_util::future::poll_immediate;
use serde::Deserialize;

use super::Failure;
use super::connection::{Connection, describe};
use super::output::{Format, Output, Printer, fields, stdout_closed, tell, warn};
use crate::client::{Client, ClientError, Feed, FeedEvent, ReadOptions, Verbatim};
use crate::expr::json::member;
use crate::wire::GapEvent;

#[derive(Args)]
#[command(
    after_help = "Examples:\n  tidegate tail per_page --latest --kinds late --key page=/a\n  \
                        tidegate tail per_page --no-follow --format csv > per_page.csv"
)]
pub struct Tail {
    /// One query, or several, whose results are then marked with its name
    #[arg(value_name = "QUERY", required = true)]
    queries: Vec<String>,

    /// Print the events that the query set aside, and not its results
    #[arg(long, conflicts_with_all = ["kinds", "keys"])]
    rejects: bool,

    /// Begin after this seq, one for each query. By default, with the oldest that is held
    #[arg(long, value_name = "SEQ,...", value_delimiter = ',')]
    after: Vec<u64>,

    /// Skip what is there already
    #[arg(long, conflicts_with_all = ["after", "no_follow"])]
    latest: bool,

    /// Begin with the present rows, and not with the results that led to them
    #[arg(long, conflicts_with_all = ["after", "latest", "no_follow", "rejects"])]
    snapshot: bool,

    /// Only results of these kinds: early, on_time, late, correction, retract or snapshot. A reset always passes
    #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
    kinds: Vec<String>,

    /// Only results with this in their key. Repeat it for more values or fields
    #[arg(long = "key", value_name = "FIELD=VALUE", value_parser = key)]
    keys: Vec<(String, String)>,

    /// Stop after this many
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,

    /// Stop after what is there now, and do not wait for more
    #[arg(long)]
    no_follow: bool,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    connection: Connection,
}

pub fn key(text: &str) -> Result<(String, String), &'static str> {
    let (field, value) = text.split_once('=').ok_or("give a field and a value, as in page=/a")?;
    Ok((field.to_owned(), value.to_owned()))
}

/// Exits as for any other wrong command line.
fn misused(message: &str) -> ! {
    clap::Error::raw(ErrorKind::ArgumentConflict, format!("{message}\n")).exit()
}

#[derive(Deserialize)]
struct Page {
    #[serde(alias = "rejects")]
    results: Vec<Verbatim>,
    next: u64,
    caught_up: bool,
}

impl Tail {
    pub fn run(self) -> Result<(), Failure> {
        let mut printer = self.output.printer();
        if self.queries.len() > 1
            && (self.rejects || self.no_follow || printer.format == Format::Csv)
        {
            misused("--rejects, --no-follow and --format csv each take one query");
        }
        if !self.after.is_empty() && self.after.len() != self.queries.len() {
            misused("--after takes one seq for each query, with commas between");
        }
        self.connection.run(async |client| {
            let printing = async {
                match self.queries.as_slice() {
                    [query] if self.no_follow => self.print_held(client, query, &mut printer).await,
                    [query] => {
                        let feed = client.follow(query, self.resource(), &self.options()).await?;
                        self.print_feed(feed, &mut printer).await
                    }
                    many => {
                        self.print_feed(
                            client.follow_many(many, &self.options()).await?,
                            &mut printer,
                        )
                        .await
                    }
                }
            };
            tokio::select! {
                outcome = printing => outcome?,
                () = stdout_closed() => {}
            }
            Ok(printer.flush()?)
        })
    }

    fn resource(&self) -> &'static str {
        if self.rejects { "rejects" } else { "results" }
    }

    fn options(&self) -> ReadOptions {
        let options = match self.latest {
            true => ReadOptions::default().latest(),
            false if self.snapshot => ReadOptions::default().snapshot(),
            false => ReadOptions::default().after(self.after.iter().copied()),
        };
        let options = self.kinds.iter().fold(options, |options, kind| options.kind(kind));
        self.keys.iter().fold(options, |options, (field, value)| options.key(field, value))
    }

    async fn print_held(
        &self,
        client: &Client,
        query: &str,
        printer: &mut Printer,
    ) -> Result<(), Failure> {
        // A busy query always has more, so the end is fixed first.
        let Page { next: end, caught_up, .. } =
            client.poll(query, self.resource(), &ReadOptions::default().latest()).await?;
        if !caught_up {
            // A bound token cannot see the status.
            let state = client.query(query).await.map_or("behind".to_owned(), |it| it.state);
            warn(format_args!("`{query}` is {state} and has yet to read some events"));
        }
        let (mut after, mut left) = (self.after.first().copied(), self.limit.unwrap_or(u64::MAX));
        loop {
            let page: Page =
                client.poll(query, self.resource(), &self.options().after(after)).await?;
            for item in page.results.iter().take(left.try_into().unwrap_or(usize::MAX)) {
                self.print(item.get(), printer)?;
                left -= 1;
            }
            if left == 0 || page.next >= end || after.replace(page.next) == Some(page.next) {
                return Ok(());
            }
        }
    }

    async fn print_feed(
        &self,
        mut feed: Feed<Verbatim>,
        printer: &mut Printer,
    ) -> Result<(), Failure> {
        feed.watch(report_outage);
        let mut left = self.limit.unwrap_or(u64::MAX);
        while left > 0 {
            let mut next = pin!(feed.next());
            let event = match poll_immediate(&mut next).await {
                Some(event) => event,
                None => {
                    printer.flush()?;
                    next.await
                }
            };
            match event? {
                None => break,
                Some(FeedEvent::Item(item)) => {
                    self.print(item.get(), printer)?;
                    left -= 1;
                }
                Some(FeedEvent::Gap(GapEvent { query, kept: Some(kept), .. })) => {
                    printer.flush()?;
                    warn(format_args!(
                        "the server has lost what `{}` gave after seq {kept}, as by a restore; \
                         that no longer holds",
                        query.as_ref().unwrap_or(&self.queries[0]),
                    ));
                }
                Some(FeedEvent::Gap(gap)) => warn(format_args!(
                    "retention has removed what lay between seq {} and {} of `{}`",
                    gap.after,
                    gap.next,
                    gap.query.as_ref().unwrap_or(&self.queries[0]),
                )),
                Some(FeedEvent::End(end)) if end.reason == "deleted" => {
                    printer.flush()?;
                    warn(format_args!(
                        "`{}` was deleted",
                        end.query.as_ref().unwrap_or(&self.queries[0])
                    ));
                }
                Some(FeedEvent::End(_) | FeedEvent::Watermark(_)) => {}
            }
        }
        Ok(())
    }

    fn print(&self, item: &str, printer: &mut Printer) -> std::io::Result<()> {
        match self.queries.len() {
            1 if self.rejects => printer.item(item, fields::of_reject),
            1 => printer.result(item),
            _ => printer.item(item, |item| {
                let result = fields::of_result(member(item, "result").unwrap_or_default());
                [fields::chosen(item, &[("_query", "query")]), result].concat()
            }),
        }
    }
}

fn report_outage(cause: Option<&ClientError>) {
    match cause {
        Some(error) => warn(format_args!("trying again: {}", describe(error))),
        None => tell("Connected again."),
    }
}
