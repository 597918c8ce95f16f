//! Turns the body of an append into events, whole or in pieces, and hands them to the service.

use std::sync::Arc;

use axum::body::Bytes;
use axum::http::HeaderMap;
use axum::http::header::{AsHeaderName, CONTENT_ENCODING, CONTENT_TYPE};
use utoipa::IntoParams;

use super::body::{Received, WHOLE_BYTES, decode_attribute};
use super::params::{Pairs, ReadParams};
use super::problem::Refusal;
use crate::event::{
    Caller, CloudEventHeaders, DecimalMark, DecodeLimits, DecodeOptions, Events, Shape, Skipped,
    decode_within, may_expand,
};
use crate::service::{Append, Appended, PartitionRoom, Sender, Service, Upload, Uploader};
use crate::wire::SkippedLine;

/// How often a request that skips is read again, because others took the last places for partitions.
const RACES_FOR_ROOM: u8 = 3;
/// A small body that may expand is first given this much, so that many are decoded at once.
const FIRST_ROOM_BYTES: usize = 256 << 10;

#[derive(Debug, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AppendParams {
    /// The partition of the events that name none.
    partition: Option<String>,
    /// `refuse` (the default) stores nothing if one event cannot be read. `skip` stores the others.
    #[param(rename = "on_invalid", value_type = Option<String>, pattern = "^(refuse|skip)$")]
    skip_invalid: bool,
    /// What a CSV cell holds for NULL besides nothing, with commas between: `NA,-`.
    null: Option<String>,
    /// A table's decimal mark, `point` or `comma`. By default it is the one that its numbers show.
    #[param(value_type = Option<String>, pattern = "^(point|comma)$")]
    decimal: Option<DecimalMark>,
    /// The events are history, and neither move nor hold any watermark. Open windows count them. The
    /// rest are rejected as `late`, until a repair brings them in.
    #[param(value_type = Option<bool>)]
    backfill: bool,
}

impl ReadParams for AppendParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        let partition = pairs.text("partition")?;
        let skip_invalid = pairs.choice("on_invalid", &[("refuse", false), ("skip", true)])?;
        let nulls = pairs.all("null")?;
        let marks = [("point", DecimalMark::Point), ("comma", DecimalMark::Comma)];
        let decimal = pairs.choice("decimal", &marks)?;
        let backfill = pairs.flag("backfill")?;
        pairs.allow_access_token()?;
        let null = (!nulls.is_empty()).then(|| nulls.join(","));
        Ok(Self { partition, skip_invalid: skip_invalid.unwrap_or(false), null, decimal, backfill })
    }
}

/// Why a body in memory was not stored.
enum Setback {
    Refused(Refusal),
    /// It expands beyond the room that it was given.
    Outgrown,
}

impl<T: Into<Refusal>> From<T> for Setback {
    fn from(cause: T) -> Self {
        Self::Refused(cause.into())
    }
}

/// All of a request but its body, ready to move to the thread that decodes it.
pub struct Decoder {
    shape: Shape,
    params: AppendParams,
    headers: HeaderMap,
    limits: DecodeLimits,
    /// The time and the partition key of a CloudEvent in binary mode.
    cloud_event: Option<(Option<String>, Option<String>)>,
    text_columns: Vec<String>,
}

impl Decoder {
    pub fn new(
        shape: Shape,
        params: AppendParams,
        headers: HeaderMap,
        limits: DecodeLimits,
    ) -> Result<Self, Refusal> {
        let decoded =
            |name, value: Option<_>| value.map(|it| decode_attribute(name, it)).transpose();
        let cloud_event = match cloud_event_as_sent(&headers)? {
            Some((time, key)) => {
                Some((decoded("ce-time", time)?, decoded("ce-partitionkey", key)?))
            }
            None => None,
        };
        Ok(Self { shape, params, headers, limits, cloud_event, text_columns: Vec::new() })
    }

    pub async fn append(
        mut self,
        service: &Service,
        stream: &str,
        idempotency_key: Option<String>,
        sender: Option<Arc<Sender>>,
        received: Received,
    ) -> Result<Appended, Refusal> {
        let variant = if idempotency_key.is_some() { self.variant()? } else { String::new() };
        let is_backfill = self.params.backfill;
        let mut request =
            Append { idempotency_key, variant, is_backfill, sender, ..Append::default() };
        let (mut spool, mut _share, mut expands) = (None, None, true);
        match received {
            Received::Disk(body) => spool = Some(body),
            Received::Memory(body, share) => {
                expands = may_expand(&body, &self.options(None)?);
                let is_small = body.len() <= FIRST_ROOM_BYTES / 4;
                request.grows_to =
                    expands.then_some(if is_small { FIRST_ROOM_BYTES } else { WHOLE_BYTES });
                (request.body, _share) = (body, Some(share));
            }
        }
        if expands {
            // Every table does.
            self.text_columns = service.text_columns(stream)?;
        }
        let (skips, this, mut races) = (self.params.skip_invalid, Arc::new(self), 0);
        loop {
            let partitions =
                (skips && !is_backfill).then(|| service.partition_room(stream)).transpose()?;
            let is_last = !skips && !expands;
            let attempt = if is_last { std::mem::take(&mut request) } else { request.clone() };
            let (this, room) = (Arc::clone(&this), attempt.grows_to.unwrap_or(usize::MAX));
            let outcome = if let Some(body) = spool.clone() {
                let Append { idempotency_key, variant, sender, .. } = attempt;
                let upload = Upload { body, idempotency_key, variant, is_backfill, sender };
                let decode = move |uploader: Uploader<'_>| this.in_pieces(uploader, partitions);
                // Boxed, so that other requests do not carry its state.
                Box::pin(service.upload(stream, upload, decode)).await.map_err(Setback::Refused)
            } else {
                let decode =
                    move |body, field: Option<&str>| this.whole(body, field, room, partitions);
                service.append(stream, attempt, decode).await
            };
            match outcome {
                Ok(appended) => return Ok(appended),
                Err(Setback::Outgrown) if room < WHOLE_BYTES => {
                    request.grows_to = Some(WHOLE_BYTES)
                }
                Err(Setback::Outgrown) => {
                    spool = Some(service.spool(None, std::mem::take(&mut request.body)).await?);
                    _share = None;
                }
                Err(Setback::Refused(refusal))
                    if skips && races < RACES_FOR_ROOM && refusal.is_for_limit() =>
                {
                    races += 1;
                }
                Err(Setback::Refused(refusal)) => return Err(refusal),
            }
        }
    }

    fn whole(
        &self,
        body: Bytes,
        partition_field: Option<&str>,
        room: usize,
        partitions: Option<PartitionRoom>,
    ) -> Result<(Events, String), Setback> {
        let decoded = decode_within(body, &self.options(partition_field)?, room)?;
        let mut decoded = decoded.ok_or(Setback::Outgrown)?;
        partitions.map_or(Ok(()), |mut partitions| partitions.fit(&mut decoded))?;
        let skipped = render_skipped(&decoded.skipped, decoded.skipped_count)?;
        Ok((decoded.events, skipped))
    }

    fn in_pieces(
        &self,
        uploader: Uploader<'_>,
        mut partitions: Option<PartitionRoom>,
    ) -> Result<String, Refusal> {
        let (options, mut skipped, mut count) =
            (self.options(uploader.partition_field())?, vec![], 0);
        uploader.read(&options, |piece| {
            partitions.as_mut().map_or(Ok(()), |partitions| partitions.fit(piece))?;
            skipped.append(&mut piece.skipped);
            skipped.truncate(Skipped::MAX_LISTED);
            count += piece.skipped_count;
            Ok::<_, Refusal>(())
        })?;
        render_skipped(&skipped, count)
    }

    fn options<'a>(
        &'a self,
        partition_field: Option<&'a str>,
    ) -> Result<DecodeOptions<'a>, Refusal> {
        Ok(DecodeOptions {
            shape: self.shape,
            content_type: header(&self.headers, CONTENT_TYPE)?,
            content_encoding: header(&self.headers, CONTENT_ENCODING)?,
            cloud_event: self.cloud_event.as_ref().map(CloudEventHeaders::of),
            partition: self.params.partition.as_deref(),
            partition_field,
            skip_invalid: self.params.skip_invalid,
            nulls: self.params.null.as_deref(),
            decimal: self.params.decimal,
            text_columns: &self.text_columns,
            csv: None,
            limits: self.limits,
            caller: Caller::Request,
        })
    }

    /// What besides the body decides the records. Its hash is stored, so its form must not change.
    fn variant(&self) -> Result<String, Refusal> {
        let AppendParams { partition, skip_invalid, null, decimal, backfill } = &self.params;
        let cloud_event = cloud_event_as_sent(&self.headers)?;
        let is_records = self.shape != Shape::Events;
        let variant = (is_records, partition, skip_invalid, null, cloud_event);
        let decimal = match decimal {
            None => "",
            Some(DecimalMark::Point) => ".",
            Some(DecimalMark::Comma) => ",",
        };
        Ok(serde_json::to_string(&variant)? + decimal + if *backfill { "backfill" } else { "" })
    }
}

/// The headers `ce-time` and `ce-partitionkey`.
type Attributes<'a> = (Option<&'a str>, Option<&'a str>);

fn cloud_event_as_sent(headers: &HeaderMap) -> Result<Option<Attributes<'_>>, Refusal> {
    if !headers.contains_key("ce-specversion") {
        return Ok(None);
    }
    Ok(Some((header(headers, "ce-time")?, header(headers, "ce-partitionkey")?)))
}

pub fn header<N>(headers: &HeaderMap, name: N) -> Result<Option<&str>, Refusal>
where
    N: AsHeaderName + Clone + std::fmt::Display,
{
    headers.get(name.clone()).map(|value| value.to_str()).transpose().map_err(|_| {
        Refusal::bad_request("bad_header", format!("the header `{name}` must be visible ASCII"))
    })
}

/// The rest of the answer after `"skipped":`, which a retry must get too. Empty if there is none.
fn render_skipped(listed: &[Skipped], count: usize) -> Result<String, Refusal> {
    if listed.is_empty() {
        return Ok(String::new());
    }
    let lines = listed.iter();
    let lines =
        lines.map(|line| SkippedLine { line: line.line as u64, detail: line.detail.clone() });
    let lines = serde_json::to_string(&lines.collect::<Vec<_>>())?;
    Ok(format!("{lines},\"skipped_count\":{count}"))
}
