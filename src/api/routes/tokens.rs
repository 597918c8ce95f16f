//! `/v1/tokens` and `/v1/whoami`

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::response::IntoResponse;

use super::table::routes;
use super::{Routes, State, text};
use crate::api::access::{AnyCaller, Scope};
use crate::api::body::JsonBody;
use crate::api::params::Params;
use crate::api::problem::Refusal;
use crate::wire::{Identity, NewToken, TokenRequest};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(mint_token)).routes(routes!(whoami))
}

/// Make a signed token
///
/// It expires, and may be bound to key values, so that it reads and sends only one tenant's data. Any
/// token can make one that is no wider than itself.
#[utoipa::path(
    post, path = "/v1/tokens", tag = "tokens", security(("bearer" = [])),
    request_body = TokenRequest,
    responses((status = 201, description = "The token.", body = NewToken)),
)]
async fn mint_token(
    AnyCaller(caller): AnyCaller,
    _: Params,
    api: State,
    body: JsonBody,
) -> Result<impl IntoResponse, Refusal> {
    let token = api.signer.mint(&caller, body.read()?).await?;
    Ok((StatusCode::CREATED, [(CACHE_CONTROL, "no-store")], Json(token)))
}

/// Show what the token may do
#[utoipa::path(
    get, path = "/v1/whoami", tag = "tokens", security(("bearer" = [])),
    responses((status = 200, description = "Its scopes and bounds.", body = Identity)),
)]
async fn whoami(
    AnyCaller(caller): AnyCaller,
    _: Params,
    api: State,
) -> Result<Json<Identity>, Refusal> {
    let mut queries = caller.binding().map(|it| api.service.queries_for(it)).transpose()?;
    queries.iter_mut().for_each(|names| names.retain(|name| caller.may(Scope::Read, name)));
    let claims = caller.signed().map(|signed| &signed.claims);
    Ok(Json(Identity {
        kind: caller.kind().to_owned(),
        scopes: caller.grants().iter().map(ToString::to_string).collect(),
        bind: claims.and_then(|claims| claims.bind.clone()).map(Into::into),
        expires: text(caller.expires()),
        rate_limit: claims.and_then(|claims| claims.rate_limit.clone()),
        queries,
    }))
}
