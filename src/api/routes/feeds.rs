//! Reading a query: results and rejects, by polling or as server-sent events, and its table.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use utoipa::IntoParams;

use super::filter::{self, FilterParams};
use super::table::routes;
use super::{DEFAULT_PAGE, Routes, State, read_limit, text};
use crate::api::access::need::{self, Need, OrBound};
use crate::api::access::{Caller, Permitted, Scope};
use crate::api::params::{Pairs, Params, ReadParams, bad_parameter};
use crate::api::problem::Refusal;
use crate::api::render::Object;
use crate::api::snapshot::{Opening, SnapshotParams};
use crate::api::{Api, sse};
use crate::service::{EndReason, Error, ErrorKind, FeedEvent, FeedKind, ReadFrom, ResultFilter};
use crate::time::Timestamp;
use crate::wire::{RejectPage, ResultPage, TablePage};

/// A longer `wait` counts as this.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_results))
        .routes(routes!(stream_results))
        .routes(routes!(get_rejects))
        .routes(routes!(stream_rejects))
        .routes(routes!(get_table))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct StartParams {
    /// Gives what follows this `seq`, which must have been given out. By default, all that is held.
    after: Option<u64>,
    /// `latest` skips what is there, in place of `after`. The default is `earliest`.
    #[param(value_type = Option<String>, pattern = "^(earliest|latest)$")]
    start: ReadFrom,
}

impl StartParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<ReadFrom, Refusal> {
        let after = pairs.number("after", 0..=u64::MAX)?;
        let Self { after, start } = Self { after, start: read_start(pairs, after.is_some())? };
        Ok(after.map_or(start, ReadFrom::After))
    }
}

pub fn read_start(pairs: &mut Pairs<'_>, has_after: bool) -> Result<ReadFrom, Refusal> {
    let starts = [("earliest", ReadFrom::Earliest), ("latest", ReadFrom::Latest)];
    match pairs.choice("start", &starts)? {
        Some(_) if has_after => Err(bad_parameter("start", "give it or `after`, not both")),
        start => Ok(start.unwrap_or(ReadFrom::Earliest)),
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct PageParams {
    /// The most items to give, by default 1,000. Large items make a page shorter.
    #[param(minimum = 1)]
    limit: Option<usize>,
    /// If there is nothing yet, waits this long for it, up to 5 minutes.
    #[param(value_type = Option<String>, example = "1s")]
    wait: Option<Duration>,
}

struct Poll(ReadFrom, PageParams);

impl ReadParams for Poll {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        let from = StartParams::read(pairs)?;
        let limit = read_limit(pairs)?;
        let wait = pairs.parsed("wait", |text| {
            let wait = text.parse::<crate::time::Duration>().map_err(|error| error.to_string())?;
            let millis = u64::try_from(wait.millis()).map_err(|_| "it must not be negative")?;
            Ok::<_, String>(Duration::from_millis(millis).min(LONGEST_WAIT))
        })?;
        Ok(Self(from, PageParams { limit, wait }))
    }
}

struct Subscribe(ReadFrom);

/// With whether it asks for a snapshot.
struct Follow(Filtered<Subscribe>, bool);

impl ReadParams for Follow {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        let params = Filtered::<Subscribe>::read(pairs)?;
        SnapshotParams::read(pairs, params.0.0 != ReadFrom::Earliest).map(|it| Self(params, it))
    }
}

impl ReadParams for Subscribe {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        let from = StartParams::read(pairs)?;
        pairs.allow_access_token().map(|()| Self(from))
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
struct FeedHeaders {
    /// The last `seq` received, which wins over `after` and `start`. `EventSource` sends it itself.
    #[param(rename = "Last-Event-ID", value_type = Option<String>, nullable = false, pattern = "^[0-9]{1,19}$")]
    last_event_id: Option<u64>,
}

impl FeedHeaders {
    fn read(headers: &HeaderMap) -> Result<Self, Refusal> {
        Ok(Self { last_event_id: read_last_event_id(headers, |id| id.parse().ok())? })
    }
}

pub fn read_last_event_id<T>(
    headers: &HeaderMap,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, Refusal> {
    let given = headers.get("last-event-id").filter(|id| !id.is_empty());
    let detail = "`Last-Event-ID` must be the `id` of an event of this feed";
    let refusal = || Refusal::bad_request("bad_header", detail);
    given.map(|id| id.to_str().ok().and_then(parse).ok_or_else(refusal)).transpose()
}

/// The parameters of a route for results, which can also be filtered.
struct Filtered<T>(T, ResultFilter);

impl<T: ReadParams> ReadParams for Filtered<T> {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        Ok(Self(T::read(pairs)?, FilterParams::read(pairs)?))
    }
}

/// Poll for results
#[utoipa::path(
    get, path = "/v1/queries/{query}/results", tag = "results", security(("bearer" = ["read"])),
    params(StartParams, PageParams, FilterParams),
    responses(
        (status = 200, description = "Results in order of `seq`.", body = ResultPage),
        (status = 404, description = "`query_not_found`."),
        (status = 410, description = "`cursor_expired`: retention took results that follow `after`. `cursor_withdrawn`: the server has lost the result `after`, as by a restore."),
        (status = 429, description = "`too_many_feeds`: only with `wait`."),
    ),
)]
async fn get_results(
    query: Permitted<OrBound<need::Read>>,
    Params(params): Params<Filtered<Poll>>,
    api: State,
) -> Result<Object, Refusal> {
    poll(&api, &query, FeedKind::Results, params).await
}

/// Poll for rejects
///
/// These are the events that the query set aside: late, from the future, or unreadable.
#[utoipa::path(
    get, path = "/v1/queries/{query}/rejects", tag = "results", security(("bearer" = ["inspect"])),
    params(StartParams, PageParams),
    responses(
        (status = 200, description = "Rejects in order of `seq`.", body = RejectPage),
        (status = 404, description = "`query_not_found`."),
        (status = 410, description = "`cursor_expired`: retention took rejects that follow `after`. `cursor_withdrawn`: the server has lost the reject `after`, as by a restore."),
        (status = 429, description = "`too_many_feeds`: only with `wait`."),
    ),
)]
async fn get_rejects(
    query: Permitted<OrBound<need::Inspect>>,
    Params(params): Params<Poll>,
    api: State,
) -> Result<Object, Refusal> {
    poll(&api, &query, FeedKind::Rejects, Filtered(params, ResultFilter::default())).await
}

async fn poll<N: Need + Sync>(
    api: &Api,
    Permitted { name: query, caller, .. }: &Permitted<N>,
    feed: FeedKind,
    Filtered(Poll(from, PageParams { limit, wait }), mut filter): Filtered<Poll>,
) -> Result<Object, Refusal> {
    filter::confine(api, caller, query, feed, &mut filter)?;
    let (limit, wait) = (limit.unwrap_or(DEFAULT_PAGE), wait.unwrap_or_default());
    let _slot = (!wait.is_zero()).then(|| sse::take_slots(api, 1)).transpose()?;
    let name = match feed {
        FeedKind::Results => "results",
        FeedKind::Rejects => "rejects",
    };
    let read = async {
        Ok::<_, Refusal>(if filter.is_empty() {
            let page = api.service.poll(query, feed, from, limit, wait).await?;
            let items = page.items.joined();
            let object = Object::with_room(items.len()).raw(name, &[b"[", &items, b"]"]);
            (object, page.next, page.watermark, page.caught_up)
        } else {
            let page = api.service.poll_filtered(query, from, filter, limit, wait).await?;
            let object = Object::with_room(page.results.len()).raw(name, &[&page.results]);
            (object, page.next, page.watermark, page.caught_up)
        })
    };
    let read = tokio::select! {
        biased;
        read = read => Some(read?),
        () = api.service.until(caller.expires()) => None,
    };
    caller.require_still(&api.access, N::SCOPE, query)?;
    let (object, next, watermark, caught_up) = read.ok_or_else(Refusal::internal)?;
    object
        .member("next", next)?
        .member("watermark", text(watermark))?
        .member("caught_up", caught_up)
}

/// Subscribe to results
///
/// Server-sent events. Each result is an unnamed event whose `id` is its `seq` and whose data is a
/// `QueryResult`. The named events `watermark`, `gap` and `end` have no `id`, and carry a
/// `WatermarkEvent`, a `GapEvent` and an `EndEvent`.
#[utoipa::path(
    get, path = "/v1/queries/{query}/results/stream", tag = "results",
    security(("bearer" = ["read"]), ("query_token" = ["read"])),
    params(StartParams, SnapshotParams, FilterParams, FeedHeaders),
    responses(
        (status = 200, description = "The feed.", content_type = "text/event-stream", body = String,
         example = json!("id: 1\ndata: {\"seq\":1,\"kind\":\"on_time\",…}\n\nevent: end\ndata: {\"reason\":\"finished\"}\n\n")),
        (status = 204, description = "The query has ended and nothing follows."),
        (status = 404, description = "`query_not_found`."),
        (status = 429, description = "`too_many_feeds`."),
    ),
)]
async fn stream_results(
    query: Permitted<OrBound<need::ReadFeed>>,
    Params(params): Params<Follow>,
    api: State,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    subscribe(api.0, query, FeedKind::Results, params, FeedHeaders::read(&headers)?).await
}

/// Subscribe to rejects
///
/// Server-sent events as for results, with a `Reject` as the data of each unnamed event.
#[utoipa::path(
    get, path = "/v1/queries/{query}/rejects/stream", tag = "results",
    security(("bearer" = ["inspect"]), ("query_token" = ["inspect"])),
    params(StartParams, FeedHeaders),
    responses(
        (status = 200, description = "The feed.", content_type = "text/event-stream", body = String,
         example = json!("id: 1\ndata: {\"seq\":1,\"reason\":\"late\",…}\n\n")),
        (status = 204, description = "The query has ended and nothing follows."),
        (status = 404, description = "`query_not_found`."),
        (status = 429, description = "`too_many_feeds`."),
    ),
)]
async fn stream_rejects(
    query: Permitted<OrBound<need::InspectFeed>>,
    Params(from): Params<Subscribe>,
    api: State,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let params = Follow(Filtered(from, ResultFilter::default()), false);
    subscribe(api.0, query, FeedKind::Rejects, params, FeedHeaders::read(&headers)?).await
}

async fn subscribe<N: Need>(
    api: Arc<Api>,
    Permitted { name, caller, .. }: Permitted<N>,
    feed: FeedKind,
    Follow(Filtered(Subscribe(from), mut filter), wants_snapshot): Follow,
    FeedHeaders { last_event_id }: FeedHeaders,
) -> Result<Response, Refusal> {
    filter::confine(&api, &caller, &name, feed, &mut filter)?;
    let slot = sse::take_slots(&api, 1)?;
    let from = last_event_id.map_or(from, ReadFrom::After);
    let mut opening = Opening::new(wants_snapshot);
    let part = async {
        let from = opening.begin(&api.service, (&name, &filter), from, Default::default()).await?;
        let subscription = api.service.subscribe(&name, feed, from).await?;
        opening.id = match from {
            ReadFrom::After(seq) if opening.has_snapshots() => Some(seq.to_string()),
            // `latest` is pinned to a number, which the client is told, so that a reconnect before
            // the first result does not skip what came in between.
            ReadFrom::Latest => subscription.as_ref().map(|it| it.after().to_string()),
            ReadFrom::After(_) | ReadFrom::Earliest => None,
        };
        let ended = opening.has_snapshots().then_some(sse::Part::Ended(EndReason::Finished));
        Ok::<_, Error>(subscription.map(|it| sse::Part::Open(Box::new(it))).or(ended))
    };
    match part.await {
        Ok(Some(part)) => {
            let service = api.service.clone();
            let writer = Writer { api, caller, scope: N::SCOPE, name, filter, is_refused: false };
            Ok(sse::respond(service, vec![part], writer, opening, slot))
        }
        Ok(None) => Ok(StatusCode::NO_CONTENT.into_response()),
        Err(error) => match error.kind() {
            ErrorKind::NotFound if last_event_id.is_some() => {
                Ok(StatusCode::NO_CONTENT.into_response())
            }
            ErrorKind::Unavailable => Ok(sse::come_back_later()),
            _ => Err(error.into()),
        },
    }
}

struct Writer {
    api: Arc<Api>,
    caller: Caller,
    scope: Scope,
    name: String,
    filter: ResultFilter,
    /// The query was replaced by one that the caller cannot read.
    is_refused: bool,
}

impl sse::Writer for Writer {
    fn write(&mut self, _: usize, event: &FeedEvent) -> serde_json::Result<Bytes> {
        self.is_refused |= filter::renew(&self.api, &self.name, &mut self.filter).is_err();
        sse::render(event, None, |items| sse::unnamed(items, &self.filter, [""; 2], [""; 2]))
    }

    fn framing(&self) -> usize {
        0
    }

    fn is_allowed(&self) -> bool {
        !self.is_refused && self.caller.still_may(&self.api.access, self.scope, &[&self.name])
    }

    fn expires(&self) -> Option<Timestamp> {
        self.caller.expires()
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct TableParams {
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// The most rows to give, by default 1,000.
    #[param(minimum = 1)]
    limit: Option<usize>,
}

impl ReadParams for TableParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        Ok(Self { cursor: pairs.text("cursor")?, limit: read_limit(pairs)? })
    }
}

/// Read the windows that are still held
///
/// The present value of each, whether or not a result has shown it yet.
#[utoipa::path(
    get, path = "/v1/queries/{query}/table", tag = "results", security(("bearer" = ["read"])),
    params(TableParams),
    responses(
        (status = 200, description = "A page of rows.", body = TablePage),
        (status = 404, description = "`query_not_found`."),
        (status = 409, description = "`query_not_readable`: it has failed."),
        (status = 410, description = "`cursor_expired`: start again from the first page."),
    ),
)]
async fn get_table(
    query: Permitted<OrBound<need::Read>>,
    Params(TableParams { cursor, limit }): Params<TableParams>,
    api: State,
) -> Result<Object, Refusal> {
    let limit = limit.unwrap_or(DEFAULT_PAGE);
    let page = match query.caller.binding() {
        Some(binding) => {
            api.service.table_for(binding, &query.name, cursor.as_deref(), limit).await?
        }
        None => api.service.table(&query.name, cursor.as_deref(), limit).await?,
    };
    Object::with_room(page.rows.len())
        .raw("rows", &[&page.rows])
        .member("seq", page.seq)?
        .member("next_cursor", page.next_cursor)?
        .member("caught_up", page.caught_up)
}
