//! `kinds` and `key`, which polls and feeds of results share.

use utoipa::IntoParams;

use crate::api::Api;
use crate::api::access::Caller;
use crate::api::params::{Pairs, bad_parameter};
use crate::api::problem::Refusal;
use crate::service::{Error, FeedKind, ResultFilter};

const KINDS: [&str; 8] =
    ["early", "on_time", "late", "correction", "retract", "snapshot", "reset", "erased"];

// A filter has no `example`, since `/docs` would fill it in and hide rows.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FilterParams {
    /// Gives only results of these kinds, such as `on_time,late`. A `reset` always passes.
    #[param(value_type = Option<Vec<String>>, explode = false)]
    kinds: Vec<String>,
    /// `FIELD:VALUE`, such as `page:/a`, gives only results whose `key` has that value. Repeat it to
    /// allow several values of a field, or to test several fields. A `reset` always passes.
    #[param(value_type = Option<Vec<String>>)]
    key: Vec<String>,
}

impl FilterParams {
    pub fn read(pairs: &mut Pairs<'_>) -> Result<ResultFilter, Refusal> {
        let Self { kinds, key } =
            Self { kinds: pairs.list("kinds", KINDS.len())?, key: pairs.all("key")? };
        if kinds.iter().any(|kind| !KINDS.contains(&kind.as_str())) {
            return Err(bad_parameter("kinds", format!("choose from `{}`", KINDS.join("`, `"))));
        }
        let mut filter = ResultFilter { kinds: kinds.into_iter().collect(), ..Default::default() };
        for test in key {
            let (field, value) = (test.split_once(':'))
                .ok_or_else(|| bad_parameter("key", "give a field and a value, as in `page:/a`"))?;
            filter.keys.entry(field.to_owned()).or_default().insert(value.to_owned());
        }
        Ok(filter)
    }
}

/// Confines a bound caller to its own, or refuses it the query. One that is not there is left for the
/// read to report.
pub fn confine(
    api: &Api,
    caller: &Caller,
    query: &str,
    feed: FeedKind,
    filter: &mut ResultFilter,
) -> Result<(), Refusal> {
    filter.view = caller.view(feed);
    renew(api, query, filter)?;
    check(api, query, filter)
}

/// For each chunk of a feed, once it is read. Of a query that is gone, a bound caller gets nothing.
pub fn renew(api: &Api, query: &str, filter: &mut ResultFilter) -> Result<(), Error> {
    match filter.renew(&api.service, query) {
        Err(error @ Error::Forbidden(_)) => Err(error),
        _ => Ok(()),
    }
}

/// Refuses a field that the query's keys lack, which no row would ever pass. A query that is not
/// there is left for the read to report.
fn check(api: &Api, query: &str, filter: &ResultFilter) -> Result<(), Refusal> {
    if filter.keys.is_empty() {
        return Ok(());
    }
    let Ok(known) = api.service.key_fields(query) else { return Ok(()) };
    let Some(field) = filter.keys.keys().find(|field| !known.contains(field)) else {
        return Ok(());
    };
    let remedy = if known.is_empty() {
        format!("the rows of query `{query}` have no key fields; give it a `where` instead")
    } else {
        let (field, known) = (String::from_iter(field.chars().take(64)), known.join("`, `"));
        format!("query `{query}` has no key field `{field}`; it has `{known}`")
    };
    Err(bad_parameter("key", remedy))
}
