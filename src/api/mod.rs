//! The HTTP API.
//!
//! Each file of `routes` is one resource. A handler is registered together with its description,
//! and its first extractor says who may call it.

pub mod access;
mod body;
mod decoder;
mod openapi;
mod params;
mod parking;
mod precondition;
mod problem;
mod render;
mod routes;
mod snapshot;
mod sse;

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::http::Request;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use hyper::body::Incoming;
use tokio::sync::Semaphore;
use tower::ServiceExt;
use tracing::Level;

use self::access::{Access, CorsOrigin, Signer, SigningKeys};
use self::body::Bodies;
use self::problem::Refusal;
use self::render::Object;
use crate::connectors::Connectors;
use crate::service::{ClockKind, Service};

/// The limits that are kept before a request reaches the service. Each is the flag of its name.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_body_bytes: usize,
    pub max_event_bytes: usize,
    pub max_nesting: usize,
    pub max_spec_bytes: usize,
    pub max_expression_depth: usize,
    pub max_feeds: usize,
    pub max_body_memory: usize,
    pub max_body_wait: Duration,
    pub client_timeout: Duration,
    pub min_body_rate: u64,
}

pub struct Settings {
    pub access: Access,
    pub signing_keys: SigningKeys,
    pub cors_origins: Vec<CorsOrigin>,
    pub clock: ClockKind,
    pub limits: Limits,
}

/// What all handlers share.
pub struct Api {
    service: Service,
    connectors: Connectors,
    access: Access,
    signer: Arc<Signer>,
    cors_origins: Vec<CorsOrigin>,
    clock: ClockKind,
    limits: Limits,
    bodies: Bodies,
    feeds: Arc<Semaphore>,
}

/// The whole API, as a function from a request to its answer.
#[derive(Clone)]
pub struct App {
    api: Arc<Api>,
    router: Router,
}

impl App {
    pub fn new(service: Service, connectors: Connectors, settings: Settings) -> Self {
        let Settings { access, signing_keys, cors_origins, clock, limits } = settings;
        let bodies = Bodies::new(limits, service.clone());
        let feeds = Arc::new(Semaphore::new(limits.max_feeds.min(Semaphore::MAX_PERMITS)));
        let api = Arc::new(Api {
            signer: Signer::new(signing_keys, service.clone()),
            service,
            connectors,
            access,
            cors_origins,
            clock,
            limits,
            bodies,
            feeds,
        });
        let mut router = routes::router();
        if !api.cors_origins.is_empty() {
            router = router.layer(access::cors_layer(api.cors_origins.clone()));
        }
        Self { router: router.with_state(Arc::clone(&api)), api }
    }

    pub fn access(&self) -> &Access {
        &self.api.access
    }

    pub fn signing_keys(&self) -> &SigningKeys {
        &self.api.signer.keys
    }

    /// What every request goes through. It is one function and not a stack of layers, each of which
    /// would box a future on the way to every append.
    pub fn handle(&self, request: Request<Incoming>) -> impl Future<Output = Response> + use<> {
        // Only the path is logged, since the query string may hold a token.
        let logged = tracing::enabled!(Level::DEBUG)
            .then(|| (request.method().clone(), request.uri().path().to_owned(), Instant::now()));
        let Self { api, router } = self;
        let admitted = api.access.admit(&request, &api.cors_origins);
        // CORS is a layer of the router.
        let is_routed = !api.cors_origins.is_empty() || !routes::is_plain_append(&request);
        let (api, router) = (Arc::clone(api), is_routed.then(|| router.clone()));
        async move {
            let answer = pin!(async {
                admitted?;
                let request = request.map(Body::new);
                let Some(router) = router else {
                    return routes::append_unrouted(&api, request).await.map(Object::into_response);
                };
                let Ok(response) = router.oneshot(request).await;
                Ok::<_, Refusal>(response)
            });
            let response = match AssertUnwindSafe(answer).catch_unwind().await {
                // Boxed, so that other requests do not carry its state.
                Ok(Ok(response)) if parking::is_large(&response) => {
                    Box::pin(parking::park(&api.service, response)).await
                }
                Ok(Ok(response)) => response,
                Ok(Err(refusal)) => refusal.into_response(),
                Err(_) => Refusal::internal().into_response(),
            };
            if let Some((method, path, began)) = logged {
                let status = response.status().as_u16();
                tracing::debug!(%method, path, status, took = ?began.elapsed(), "request");
            }
            response
        }
    }
}
