//! `tidegate rows`

use clap::Args;
use serde::Deserialize;

use super::Failure;
use super::connection::Connection;
use super::output::{Output, fields, tell, warn};
use super::tail::key;
use crate::client::{Client, ClientError, RowOptions, Verbatim};

const PAGE_ROWS: u64 = 10_000;

#[derive(Args)]
#[command(after_help = "Examples:\n  tidegate rows usage --key tenant=t1 --latest\n  \
                        tidegate rows usage --from 2024-01-01T00:00:00Z --format csv > usage.csv")]
pub struct Rows {
    query: String,

    /// Only rows with this in their key. Repeat it for more values or fields
    #[arg(long = "key", value_name = "FIELD=VALUE", value_parser = key)]
    keys: Vec<(String, String)>,

    /// Only windows that start at this RFC 3339 time or later
    #[arg(long, value_name = "TIME")]
    from: Option<String>,

    /// Only windows that start before this RFC 3339 time
    #[arg(long, value_name = "TIME")]
    to: Option<String>,

    /// By time and then by key
    #[arg(long, value_parser = ["asc", "desc"], default_value = "asc")]
    order: String,

    /// Only the newest row of each key
    #[arg(long)]
    latest: bool,

    /// Stop after this many
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Deserialize)]
struct Page {
    rows: Vec<Verbatim>,
    next_cursor: Option<String>,
    caught_up: bool,
}

impl Rows {
    pub fn run(self) -> Result<(), Failure> {
        let mut printer = self.output.printer();
        self.connection.run(async |client| {
            let (mut cursor, mut left) = (None, self.limit.unwrap_or(u64::MAX));
            loop {
                let page = self.page(client, cursor.as_deref(), left.min(PAGE_ROWS)).await?;
                if !page.caught_up && cursor.is_none() {
                    warn(format_args!("`{}` has yet to read some events", self.query));
                }
                page.rows.iter().try_for_each(|row| printer.item(row.get(), fields::of_result))?;
                left = left.saturating_sub(page.rows.len() as u64);
                cursor = page.next_cursor.filter(|_| left > 0);
                if cursor.is_none() {
                    return Ok(printer.flush()?);
                }
            }
        })
    }

    /// The server waits for its index for some seconds each time, so this does not.
    async fn page(
        &self,
        client: &Client,
        cursor: Option<&str>,
        rows: u64,
    ) -> Result<Page, ClientError> {
        let options = self.options().limit(rows);
        loop {
            match client.look_up(&self.query, &options, cursor).await {
                Err(error) if error.problem().is_some_and(|it| it.code == "index_building") => {
                    tell(error)
                }
                outcome => return outcome,
            }
        }
    }

    fn options(&self) -> RowOptions {
        let keys = self.keys.iter();
        let options = keys.fold(RowOptions::default(), |it, (field, value)| it.key(field, value));
        let options = self.from.iter().fold(options, |options, time| options.since(time));
        let options = self.to.iter().fold(options, |options, time| options.before(time));
        let options = if self.order == "desc" { options.descending() } else { options };
        if self.latest { options.latest() } else { options }
    }
}
