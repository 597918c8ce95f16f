//! `/v1/feed`: the results of several queries on one connection.

use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::future;
use utoipa::IntoParams;

use super::feeds::{read_last_event_id, read_start};
use super::filter::{self, FilterParams};
use super::table::routes;
use super::{Routes, State};
use crate::api::access::{AnyFeedCaller, Caller, Scope};
use crate::api::params::{Pairs, Params, ReadParams, bad_parameter};
use crate::api::problem::Refusal;
use crate::api::snapshot::{Opening, SnapshotParams};
use crate::api::sse::Part;
use crate::api::{Api, sse};
use crate::service::{
    EndReason, Error, ErrorKind, FeedEvent, FeedKind, Items, ReadFrom, ResultFilter,
};
use crate::time::Timestamp;

/// Each adds a number to the id of every event.
const MOST_QUERIES: usize = 100;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(stream_queries))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct JointParams {
    /// The queries to follow.
    #[param(explode = false, min_items = 1, max_items = 100, example = json!(["per_page", "per_user"]))]
    queries: Vec<String>,
    /// Gives what follows this cursor: a `seq` for each of `queries`, joined by commas.
    #[param(value_type = Option<String>, pattern = "^[0-9]{1,19}(,[0-9]{1,19})*$")]
    after: Option<Vec<u64>>,
    /// `latest` skips what is there, in place of `after`. The default is `earliest`.
    #[param(value_type = Option<String>, pattern = "^(earliest|latest)$")]
    start: ReadFrom,
}

/// With whether it asks for snapshots.
struct Subscribe(JointParams, ResultFilter, bool);

impl ReadParams for Subscribe {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        let queries = pairs.list("queries", MOST_QUERIES)?;
        let is_repeated = |(index, name)| queries[..index].contains(name);
        if queries.is_empty() || queries.iter().enumerate().any(is_repeated) {
            return Err(bad_parameter("queries", "name each query once, as in `queries=a,b`"));
        }
        let after = pairs.parsed("after", |text| read_cursor(text, queries.len()).ok_or(CURSOR))?;
        let start = read_start(pairs, after.is_some())?;
        let filter = FilterParams::read(pairs)?;
        let snapshots = SnapshotParams::read(pairs, after.is_some() || start == ReadFrom::Latest)?;
        pairs.allow_access_token()?;
        Ok(Self(JointParams { queries, after, start }, filter, snapshots))
    }
}

const CURSOR: &str = "give one `seq` for each of `queries`, joined by commas";

fn read_cursor(text: &str, queries: usize) -> Option<Vec<u64>> {
    let seqs: Option<Vec<u64>> = text.split(',').map(|seq| seq.parse().ok()).collect();
    seqs.filter(|seqs| seqs.len() == queries)
}

/// Subscribe to several queries
///
/// Server-sent events on one connection, since a browser opens only six. The data of each unnamed
/// event is a `FeedResult`, and its `id` is the cursor: the last `seq` of each query, joined by
/// commas. `watermark`, `gap` and `end` are as in one query's feed, and name their `query`. The
/// connection closes once every query has ended.
#[utoipa::path(
    get, path = "/v1/feed", tag = "results",
    security(("bearer" = ["read"]), ("query_token" = ["read"])),
    params(
        JointParams, SnapshotParams, FilterParams,
        ("Last-Event-ID" = Option<String>, Header, nullable = false, pattern = "^[0-9]{1,19}(,[0-9]{1,19})*$",
         description = "The last `id` received, which wins over `after` and `start`."),
    ),
    responses(
        (status = 200, description = "The feed.", content_type = "text/event-stream", body = String,
         example = json!("id: 1,0\ndata: {\"query\":\"per_page\",\"result\":{\"seq\":1,…}}\n\n")),
        (status = 204, description = "Every query has ended and nothing follows."),
        (status = 404, description = "`query_not_found`."),
        (status = 429, description = "`too_many_feeds`: each query counts as one."),
    ),
)]
async fn stream_queries(
    AnyFeedCaller(caller): AnyFeedCaller,
    Params(Subscribe(JointParams { queries, after, start }, mut filter, snapshots)): Params<
        Subscribe,
    >,
    api: State,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    queries.iter().try_for_each(|name| caller.require(Scope::Read, name))?;
    queries.iter().try_for_each(|name| {
        filter::confine(&api, &caller, name, FeedKind::Results, &mut filter)
    })?;
    let resumed = read_last_event_id(&headers, |text| read_cursor(text, queries.len()))?;
    let slots = sse::take_slots(&api, queries.len())?;
    let (is_resumed, after) = (resumed.is_some(), resumed.or(after));
    let mut opening = Opening::new(snapshots);
    let parts = async {
        let mut parts = Vec::new();
        for (index, name) in queries.iter().enumerate() {
            let from = after.as_ref().map_or(start, |seqs| ReadFrom::After(seqs[index]));
            let from = opening.begin(&api.service, (name, &filter), from, around(name)).await?;
            parts.push(open_part(&api, name, from, is_resumed));
        }
        future::try_join_all(parts).await
    };
    let has_ended = |(_, part): &(u64, Part)| matches!(part, Part::Ended(_));
    let (seqs, parts) = match parts.await {
        Ok(parts) if parts.iter().all(has_ended) && !opening.has_snapshots() => {
            return Ok(StatusCode::NO_CONTENT.into_response());
        }
        Ok(parts) => parts.into_iter().unzip(),
        Err(error) if error.kind() == ErrorKind::Unavailable => return Ok(sse::come_back_later()),
        Err(error) => return Err(error.into()),
    };
    let writer = Writer { api: Arc::clone(&api), caller, queries, seqs, filter, is_refused: false };
    opening.id = Some(writer.id());
    Ok(sse::respond(api.service.clone(), parts, writer, opening, slots))
}

/// What stands before and after a result in an event's data. A query's name needs no escaping.
fn around(query: &str) -> [String; 2] {
    [format!(r#"{{"query":"{query}","result":"#), "}".to_owned()]
}

/// With the seq that it goes on after.
async fn open_part(
    api: &Api,
    name: &str,
    from: ReadFrom,
    is_resumed: bool,
) -> Result<(u64, Part), Error> {
    match (api.service.subscribe(name, FeedKind::Results, from).await, from) {
        (Ok(Some(open)), _) => Ok((open.after(), Part::Open(Box::new(open)))),
        (Ok(None), ReadFrom::After(seq)) => Ok((seq, Part::Ended(EndReason::Finished))),
        (Ok(None), _) => {
            Ok((api.service.query(name).await?.last_seq, Part::Ended(EndReason::Finished)))
        }
        (Err(Error::QueryNotFound(_)), ReadFrom::After(seq)) if is_resumed => {
            Ok((seq, Part::Ended(EndReason::Deleted)))
        }
        (Err(error), _) => Err(error),
    }
}

/// Renders the events of all parts, and keeps the cursor at what it has rendered.
struct Writer {
    api: Arc<Api>,
    caller: Caller,
    queries: Vec<String>,
    seqs: Vec<u64>,
    filter: ResultFilter,
    /// A query was replaced by one that the caller cannot read.
    is_refused: bool,
}

impl sse::Writer for Writer {
    fn write(&mut self, index: usize, event: &FeedEvent) -> serde_json::Result<Bytes> {
        if let FeedEvent::Gap { next, .. } = event {
            self.seqs[index] = next - 1;
        }
        let query = self.queries[index].clone();
        self.is_refused |= filter::renew(&self.api, &query, &mut self.filter).is_err();
        sse::render(event, Some(&query), |items| self.results(index, items))
    }

    fn framing(&self) -> usize {
        let digits = |seq: &u64| seq.checked_ilog10().unwrap_or(0) as usize + 1;
        let longest_name = self.queries.iter().map(String::len).max().unwrap_or(0);
        let id: usize = self.seqs.iter().map(|seq| digits(seq) + 1).sum();
        id + longest_name + r#"{"query":"","result":}"#.len()
    }

    fn is_allowed(&self) -> bool {
        !self.is_refused && self.caller.still_may(&self.api.access, Scope::Read, &self.queries)
    }

    fn expires(&self) -> Option<Timestamp> {
        self.caller.expires()
    }
}

impl Writer {
    fn id(&self) -> String {
        Vec::from_iter(self.seqs.iter().map(u64::to_string)).join(",")
    }

    fn results(&mut self, index: usize, items: &Items) -> Bytes {
        let before: String = self.seqs[..index].iter().map(|seq| format!("{seq},")).collect();
        let behind: String = self.seqs[index + 1..].iter().map(|seq| format!(",{seq}")).collect();
        let [head, tail] = around(&self.queries[index]);
        self.seqs[index] = items.last().map_or(self.seqs[index], |(seq, _)| seq);
        sse::unnamed(items, &self.filter, [&before, &behind], [&head, &tail])
    }
}
