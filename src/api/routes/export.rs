//! `/v1/queries/{query}/export`

use axum::Json;
use utoipa::IntoParams;

use super::table::routes;
use super::{Routes, State};
use crate::api::access::{Permitted, Scope, need};
use crate::api::params::{Pairs, Params, ReadParams, bad_parameter};
use crate::api::problem::Refusal;
use crate::export::{Medium, Wiring};
use crate::wire::{Export, ExportInput};

const DEFAULT_BROKERS: &str = "localhost:9092";

pub fn routes() -> Routes {
    Routes::new().routes(routes!(export_query))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct ExportParams {
    /// The engine to write for. There is only `flink`, which is the default.
    #[expect(dead_code, reason = "it has one value")]
    target: Option<String>,
    /// Kafka's brokers as Flink reaches them, with commas between. Default: `localhost:9092`.
    brokers: Option<String>,
    /// Use folders under this path or URL, as Flink reaches it, and not Kafka.
    folder: Option<String>,
    /// Has the job read what is there, close every window and end.
    #[param(required = false)]
    bounded: bool,
}

impl ReadParams for ExportParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        let address = |text: &str| match text.trim().is_empty() || text.contains(char::is_control) {
            true => Err("give one line that is not empty"),
            false => Ok(text.to_owned()),
        };
        let params = Self {
            target: pairs.choice("target", &[("flink", "flink")])?.map(str::to_owned),
            brokers: pairs.parsed("brokers", address)?,
            folder: pairs.parsed("folder", address)?,
            bounded: pairs.flag("bounded")?,
        };
        if params.brokers.is_some() && params.folder.is_some() {
            return Err(bad_parameter("folder", "it takes the place of `brokers`; give only one"));
        }
        Ok(params)
    }
}

/// Export a query to Flink
///
/// A Flink SQL script that gives the query's rows, with the queries that it reads written into it.
/// Types that a stream does not declare are inferred from its last 1,000 events, so the token must
/// also be able to inspect those streams, and to read those queries. The server contacts neither
/// the brokers nor the folder.
#[utoipa::path(
    get, path = "/v1/queries/{query}/export", tag = "queries", security(("bearer" = ["read"])),
    params(ExportParams),
    responses(
        (status = 200, description = "The script.", body = Export),
        (status = 404, description = "`query_not_found`."),
        (status = 422, description = "`not_exportable`, which names what Flink SQL cannot express."),
    ),
)]
async fn export_query(
    query: Permitted<need::Read>,
    Params(params): Params<ExportParams>,
    api: State,
) -> Result<Json<Export>, Refusal> {
    let lineage = api.service.lineage(&query.name)?;
    lineage.queries.iter().try_for_each(|(name, _)| query.caller.require(Scope::Read, name))?;
    lineage.streams.iter().try_for_each(|name| query.caller.require(Scope::Inspect, name))?;
    let medium = match params.folder {
        Some(root) => Medium::Folder { root },
        None => Medium::Kafka { brokers: params.brokers.unwrap_or(DEFAULT_BROKERS.to_owned()) },
    };
    let export = api.service.export(lineage, Wiring { medium, is_bounded: params.bounded }).await?;
    let inputs = export.inputs.into_iter().map(|input| ExportInput {
        format: input.format().to_owned(),
        stream: input.stream,
        location: input.location,
    });
    Ok(Json(Export {
        script: export.script,
        inputs: inputs.collect(),
        output: export.output,
        differences: export.differences,
    }))
}
