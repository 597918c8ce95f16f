//! The present rows of a query, by key and time.

use std::sync::Arc;

use axum::BoxError;
use axum::body::{Body, Bytes};
use axum::http::header::{ACCEPT, CONTENT_TYPE, VARY};
use axum::http::{HeaderMap, HeaderName};
use axum::response::{AppendHeaders, IntoResponse, Response};
use futures_util::stream;
use utoipa::IntoParams;

use super::table::routes;
use super::{DEFAULT_PAGE, Routes, State, filter, read_limit};
use crate::api::Api;
use crate::api::access::need::OrBound;
use crate::api::access::{Permitted, Scope, need};
use crate::api::params::{Pairs, Params, ReadParams, bad_parameter};
use crate::api::problem::Refusal;
use crate::api::render::Object;
use crate::base::json;
use crate::expr::Search;
use crate::expr::json::{elements, members};
use crate::service::{
    CsvColumns, Extent, FeedKind, LARGE_ANSWER_BYTES, Listing, Lookup, ParkedAnswer, ResultFilter,
    Row, write_row,
};
use crate::time::Timestamp;
use crate::wire::RowPage;

const SEQ: HeaderName = HeaderName::from_static("tidegate-seq");
const NEXT_CURSOR: HeaderName = HeaderName::from_static("tidegate-next-cursor");
const CAUGHT_UP: HeaderName = HeaderName::from_static("tidegate-caught-up");
/// What NDJSON and CSV have in place of the members of a page.
pub const PAGE_HEADERS: [HeaderName; 3] = [SEQ, NEXT_CURSOR, CAUGHT_UP];

/// Of an answer that has all rows.
const CHUNK: Extent = Extent { items: usize::MAX, bytes: 60 << 10 };

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_query_rows))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Json,
    Ndjson,
    Csv,
}

impl Format {
    const ALL: [(&str, Self); 3] =
        [("json", Self::Json), ("ndjson", Self::Ndjson), ("csv", Self::Csv)];

    fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Ndjson => "application/x-ndjson",
            Self::Csv => "text/csv; charset=utf-8",
        }
    }

    /// The first that the request accepts by name.
    fn accepted(headers: &HeaderMap) -> Option<Self> {
        let listed =
            headers.get_all(ACCEPT).iter().flat_map(|it| it.to_str().unwrap_or("").split(','));
        let bare = |media: &str| media.split(';').next().unwrap_or("").trim().to_ascii_lowercase();
        let all = Self::ALL.map(|(_, format)| format);
        listed.map(bare).find_map(|name| all.into_iter().find(|it| bare(it.media_type()) == name))
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct RowsParams {
    /// `FIELD:VALUE`, such as `tenant:t1`, gives only rows whose `key` has that value. Repeat it to
    /// allow several values of a field, or to test several fields. Values with no `:` are those of the
    /// key's first fields, in order. One JSON object or array says the same.
    #[param(value_type = Option<Vec<String>>)]
    key: Vec<String>,
    /// Gives only windows that start at this time or later.
    #[param(value_type = Option<String>, format = DateTime)]
    from: Option<Timestamp>,
    /// Gives only windows that start before this time.
    #[param(value_type = Option<String>, format = DateTime)]
    to: Option<Timestamp>,
    /// Rows go by time and then by key. The default is `asc`.
    #[param(rename = "order", value_type = Option<String>, pattern = "^(asc|desc)$")]
    is_descending: bool,
    /// Gives only the newest row of each key.
    #[param(required = false)]
    latest: bool,
    /// The most rows to give. By default 1,000 as JSON, and all as NDJSON or CSV.
    #[param(minimum = 1)]
    limit: Option<usize>,
    /// The `next_cursor` of the page before. The other parameters must be the same as there.
    cursor: Option<String>,
    /// By default as `Accept` says, or else `json`.
    #[param(value_type = Option<String>, pattern = "^(json|ndjson|csv)$")]
    format: Option<Format>,
}

impl ReadParams for RowsParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        let params = Self {
            key: pairs.all("key")?,
            from: pairs.parsed("from", Timestamp::parse_rfc3339)?,
            to: pairs.parsed("to", Timestamp::parse_rfc3339)?,
            is_descending: pairs.choice("order", &[("asc", false), ("desc", true)])? == Some(true),
            latest: pairs.flag("latest")?,
            limit: read_limit(pairs)?,
            cursor: pairs.text("cursor")?,
            format: pairs.choice("format", &Format::ALL)?,
        };
        match params.from.zip(params.to) {
            Some((from, to)) if to < from => Err(bad_parameter("to", "it is before `from`")),
            _ => Ok(params),
        }
    }
}

impl RowsParams {
    fn lookup(&self, api: &Api, query: &str, filter: &ResultFilter) -> Result<Lookup, Refusal> {
        // A query that is not there is left for the read to report.
        let (has_key, has_time) = api.service.row_shape(query).unwrap_or((true, true));
        if has_key && !has_time && self.from.or(self.to).is_some() {
            let name = if self.from.is_some() { "from" } else { "to" };
            return Err(bad_parameter(name, format!("the rows of query `{query}` have no window")));
        } else if self.latest && !has_key {
            let remedy = format!("the rows of query `{query}` have no key; use `order=desc`");
            return Err(bad_parameter("latest", remedy));
        }
        let (mut lookup, is_descending) = (filter.lookup(), self.is_descending);
        (lookup.search.from, lookup.search.to) = (self.from, self.to);
        Ok(Lookup { is_descending, is_latest: self.latest && has_time, ..lookup })
    }

    /// What `key` asks for.
    fn search(&self, api: &Api, query: &str) -> Result<Search, Refusal> {
        // Each value in order comes with whether it is JSON.
        let (mut search, mut in_order) = (Search::default(), Vec::new());
        for key in &self.key {
            let is_json = serde_json::from_str::<serde::de::IgnoredAny>(key).is_ok();
            match (key.as_bytes(), key.split_once(':')) {
                ([b'{', ..], _) if is_json => {
                    members(key).for_each(|(field, raw)| search.allow_json(field.into(), raw));
                }
                ([b'[', ..], _) if is_json => in_order.extend(elements(key).map(|it| (it, true))),
                (_, Some((field, value))) => search.allow_text(field.to_owned(), value),
                (_, None) => in_order.push((key.as_str(), false)),
            }
        }
        if !in_order.is_empty() {
            let fields = api.service.key_fields(query)?;
            if in_order.len() > fields.len() {
                let remedy = format!("the key of query `{query}` has fewer fields than that");
                return Err(bad_parameter("key", remedy));
            }
            for (field, (value, is_json)) in fields.into_iter().zip(in_order) {
                if is_json {
                    search.allow_json(field, value);
                } else {
                    search.allow_text(field, value);
                }
            }
        }
        Ok(search)
    }
}

/// Look rows up
///
/// The present value of each row, of closed windows and open ones, from an index on disk. As NDJSON
/// or CSV, the headers `Tidegate-Seq`, `Tidegate-Next-Cursor` and `Tidegate-Caught-Up` have what a
/// page has besides its rows.
#[utoipa::path(
    get, path = "/v1/queries/{query}/rows", tag = "results", security(("bearer" = ["read"])),
    params(RowsParams),
    responses(
        (status = 200, description = "The rows.", content(
            (RowPage = "application/json"),
            (String = "application/x-ndjson", example = json!("{\"window\":null,\"key\":{\"page\":\"/a\"},\"row\":{\"page\":\"/a\",\"n\":3},\"final\":false}\n")),
            (String = "text/csv", example = json!("page,n\n/a,3\n")),
        )),
        (status = 404, description = "`query_not_found`."),
        (status = 410, description = "`cursor_expired`: the query was replaced. Start again from the first page."),
        (status = 422, description = "`limit_exceeded`: the rows have too many columns for CSV."),
        (status = 503, description = "`index_building`: the index is far behind the results, as at the first lookup. Retry."),
        (status = 507, description = "`disk_full`: there is no room to build the index."),
    ),
)]
async fn get_query_rows(
    query: Permitted<OrBound<need::Read>>,
    Params(params): Params<RowsParams>,
    api: State,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let Search { keys, identities, .. } = params.search(&api, &query.name)?;
    let mut filter = ResultFilter { keys, ..ResultFilter::default() };
    filter::confine(&api, &query.caller, &query.name, FeedKind::Results, &mut filter)?;
    let mut lookup = params.lookup(&api, &query.name, &filter)?;
    lookup.search.identities = identities;
    let format = params.format.or_else(|| Format::accepted(&headers)).unwrap_or(Format::Json);
    let limit = params.limit.or((format == Format::Json).then_some(DEFAULT_PAGE));
    let (extent, cursor) = (limit.map_or(CHUNK, Extent::page), params.cursor.as_deref());
    let (rows, listing) =
        api.service.find_rows_within((&query.name, &filter), &lookup, cursor, extent).await?;
    query.caller.require_still(&api.access, Scope::Read, &query.name)?;
    let next_cursor = limit.map(|_| listing.cursor()).transpose()?.flatten();
    let vary = [(VARY, "accept")];
    if format == Format::Json {
        let mut array = json::Array::new();
        rows.iter().for_each(|row| write_row(row, array.element()));
        let page = Object::with_room(array.bytes()).raw("rows", &[&array.finish()]);
        let page = page.member("seq", listing.seq)?.member("next_cursor", next_cursor)?;
        return Ok((vary, page.member("caught_up", listing.caught_up)?).into_response());
    }
    let page = [(SEQ, listing.seq.to_string()), (CAUGHT_UP, listing.caught_up.to_string())];
    let page = AppendHeaders(page.into_iter().chain(next_cursor.map(|it| (NEXT_CURSOR, it))));
    let rest = (limit.is_none() && !listing.is_over()).then_some(listing);
    let mut first = Vec::new();
    let columns = match format {
        Format::Csv => Some(csv_columns(&api, &query.name, &rows, rest.clone()).await?),
        Format::Json | Format::Ndjson => None,
    };
    columns.iter().for_each(|columns| columns.write_header(&mut first));
    write_lines(&rows, columns.as_ref(), &mut first);
    let body = match rest {
        None => Body::from(first),
        Some(listing) => {
            let (api, due) = (Arc::clone(&api), Some(first));
            Download { api, query, listing, columns, due, parked: None }.into_body()
        }
    };
    Ok((vary, [(CONTENT_TYPE, format.media_type())], page, body).into_response())
}

/// Where rows are whole events, all are read once for their names.
async fn csv_columns(
    api: &Api,
    query: &str,
    first: &[Row],
    mut rest: Option<Listing>,
) -> Result<CsvColumns, Refusal> {
    let mut columns = api.service.csv_columns(query)?;
    if columns.are_open {
        columns.add_those_of(first)?;
        while let Some(listing) = rest.as_mut().filter(|listing| !listing.is_over()) {
            columns.add_those_of(&listing.next_rows(CHUNK).await?)?;
        }
    }
    Ok(columns)
}

/// As CSV if there are columns, and else as NDJSON.
fn write_lines(rows: &[Row], columns: Option<&CsvColumns>, out: &mut Vec<u8>) {
    for row in rows {
        if let Some(columns) = columns {
            columns.write_row(row, out);
        } else {
            write_row(row, out);
            out.push(b'\n');
        }
    }
}

/// All rows, each chunk read when the one before has left. A failure breaks the connection off, so
/// that the client does not take a part for the whole.
struct Download {
    api: Arc<Api>,
    query: Permitted<OrBound<need::Read>>,
    listing: Listing,
    columns: Option<CsvColumns>,
    due: Option<Vec<u8>>,
    /// The rest of a chunk with a large row.
    parked: Option<ParkedAnswer>,
}

impl Download {
    fn into_body(self) -> Body {
        Body::from_stream(stream::try_unfold(self, |mut download| async move {
            Ok::<_, BoxError>(download.next_piece().await?.map(|piece| (piece, download)))
        }))
    }

    async fn next_piece(&mut self) -> Result<Option<Bytes>, BoxError> {
        loop {
            if let Some(parked) = &mut self.parked
                && let Some(piece) = parked.next_piece().await?
            {
                return Ok(Some(piece));
            }
            self.parked = None;
            match self.due.take() {
                Some(chunk) if chunk.len() <= LARGE_ANSWER_BYTES => return Ok(Some(chunk.into())),
                Some(chunk) => self.parked = Some(self.api.service.park(chunk.into()).await?),
                None if self.listing.is_over() => return Ok(None),
                None => {
                    let rows = self.listing.next_rows(CHUNK).await?;
                    let Permitted { name, caller, .. } = &self.query;
                    if !caller.still_may(&self.api.access, Scope::Read, &[name]) {
                        return Err("the token is no longer valid".into());
                    }
                    write_lines(&rows, self.columns.as_ref(), self.due.insert(Vec::new()));
                }
            }
        }
    }
}
