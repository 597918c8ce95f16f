//! `tidegate mint` and `tidegate whoami`

use std::io::{self, Write};

use clap::Args;
use serde_json::{Map, Value};

use super::Failure;
use super::connection::Connection;
use super::output::tell;
use crate::wire::{RateLimit, TokenRequest};

#[derive(Args)]
#[command(after_help = "The token goes to stdout and is stored nowhere. Example:\n  \
                        tidegate mint --scope read:usage --bind tenant=t1 --expires-in 15m")]
pub struct Mint {
    /// ingest, heartbeat, read, inspect or admin; `:PATTERN` limits it to matching names
    #[arg(long = "scope", value_name = "SCOPE[:PATTERN]", required = true, value_delimiter = ',')]
    scopes: Vec<String>,

    /// Let it read and send only what has this value. May be repeated, for other fields
    #[arg(long, value_name = "FIELD=VALUE", value_parser = bound_value)]
    bind: Vec<(String, Value)>,

    /// By default an hour
    #[arg(long, value_name = "DURATION")]
    expires_in: Option<String>,

    /// How many events it may send, such as 600/1m
    #[arg(long, value_name = "EVENTS/DURATION", value_parser = rate_limit, requires = "bind")]
    rate_limit: Option<RateLimit>,

    #[command(flatten)]
    connection: Connection,
}

fn bound_value(text: &str) -> Result<(String, Value), &'static str> {
    let (field, value) = text.split_once('=').ok_or("give a field and a value, as in tenant=t1")?;
    Ok((field.to_owned(), value.into()))
}

fn rate_limit(text: &str) -> Result<RateLimit, &'static str> {
    let parts = text.split_once('/').and_then(|(events, per)| Some((events.parse().ok()?, per)));
    let (events, per) = parts.ok_or("give a count and a duration, as in 600/1m")?;
    Ok(RateLimit { events, per: per.to_owned() })
}

impl Mint {
    pub fn run(self) -> Result<(), Failure> {
        let Self { scopes, bind, expires_in, rate_limit, connection } = self;
        let (given, fields) = (bind.len(), Map::from_iter(bind));
        if fields.len() < given {
            return Err("--bind takes one value for each field".into());
        }
        let bind = (given > 0).then(|| fields.into());
        let request = TokenRequest { scopes, bind, expires_in, rate_limit };
        connection.run(async |client| {
            let minted = client.mint_token(&request).await?;
            writeln!(io::stdout(), "{}", minted.token)?;
            tell(format_args!("It expires at {}.", minted.expires));
            Ok(())
        })
    }
}

#[derive(Args)]
pub struct Whoami {
    #[command(flatten)]
    connection: Connection,
}

impl Whoami {
    pub fn run(self) -> Result<(), Failure> {
        self.connection.run(async |client| {
            let identity = serde_json::to_string_pretty(&client.whoami().await?)?;
            Ok(writeln!(io::stdout(), "{identity}")?)
        })
    }
}
