//! The webhook sink: one signed POST for each batch, and the next only after a 2xx.

mod allow;
mod signature;

use std::error::Error;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::redirect::Policy;
use reqwest::{Client, Response, StatusCode, Url};
use serde_json::json;
use tokio::runtime::{Builder, Runtime};

use self::allow::AllowList;
pub use self::allow::AllowedHost;
use self::signature::SigningKey;
use super::driver::{Attempt, AttemptError};
use super::kinds::SinkKind;
use super::sink::{Batch, OpenSink, Sink};
use super::{Environment, settings};
use crate::plan::Options;
use crate::wire::{Secret, SinkFormat, SinkSettings};

pub const SINK: SinkKind = SinkKind {
    fields: &["format", "url", "secret", "authorization", "timeout"],
    configure,
    default_batch_size: 1000,
    default_interval: Duration::ZERO,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a request that is under way looks whether it should be given up.
const PATROL: Duration = Duration::from_millis(100);
/// The runtime stands still between batches, so it would miss a receiver's hanging up.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

struct Endpoint {
    url: Url,
    key: SigningKey,
    headers: HeaderMap,
    timeout: Duration,
    format: SinkFormat,
    from: Option<String>,
}

struct Webhook {
    endpoint: Endpoint,
    client: Client,
    runtime: Runtime,
}

fn configure(
    settings: &SinkSettings,
    environment: &Environment,
    options: &mut Options<'_>,
) -> Option<OpenSink> {
    let SinkSettings { url, secret, authorization, timeout, .. } = settings;
    options.require("a webhook", "url", url.is_some(), "\"https://example.com/hook\"");
    options.require("a webhook", "secret", secret.is_some(), "\"whsec_…\"");
    let hosts = AllowList(environment.webhook_hosts.as_slice().into());
    let url = url.as_ref().and_then(|url| options.take("url", check_url(url, &hosts)));
    let key = secret.as_ref().and_then(|secret| options.take("secret", SigningKey::new(secret)));
    let mut headers = HeaderMap::new();
    if let Some(Secret(text)) = authorization
        && let Some(mut value) = options.take("authorization", HeaderValue::try_from(text))
    {
        value.set_sensitive(true);
        headers.insert(AUTHORIZATION, value);
    }
    options.positive_duration("timeout", timeout);
    let endpoint = Endpoint {
        timeout: settings::wait(options, "timeout", timeout).unwrap_or(DEFAULT_TIMEOUT),
        url: url?,
        key: key?,
        headers,
        format: settings.format.unwrap_or(SinkFormat::Full),
        from: settings.from.clone(),
    };
    Some(Box::new(|_| Ok(Box::new(Webhook::open(endpoint, hosts)?))))
}

fn check_url(Secret(text): &Secret, hosts: &AllowList) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("must be a URL that begins with https:// or http://")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("must hold no user or password: use `authorization`".to_owned());
    }
    hosts.check_host(url.host_str().unwrap_or_default()).map(|()| url)
}

impl Webhook {
    fn open(endpoint: Endpoint, hosts: AllowList) -> Result<Self, AttemptError> {
        let client = Client::builder()
            .user_agent(concat!("tidegate/", env!("CARGO_PKG_VERSION")))
            .tls_backend_preconfigured(
                crate::outbound::tls(&endpoint.url).map_err(AttemptError::retry)?,
            )
            .redirect(Policy::none())
            // A proxy would resolve the name itself, unchecked.
            .no_proxy()
            .dns_resolver(hosts)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .timeout(endpoint.timeout);
        let runtime =
            Builder::new_current_thread().enable_all().build().map_err(AttemptError::retry)?;
        Ok(Self { endpoint, client: client.build().map_err(AttemptError::retry)?, runtime })
    }

    async fn post(&self, id: &str, body: Vec<u8>) -> Result<(), AttemptError> {
        let Endpoint { url, key, headers, .. } = &self.endpoint;
        // Receivers hold it against their own clock, so it is never the manual one.
        let timestamp = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let request = self
            .client
            .post(url.clone())
            .headers(headers.clone())
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", key.sign(id, timestamp, &body));
        judge(&request.body(body).send().await.map_err(|error| self.describe(error))?)
    }

    /// Leaves out the URL, which may hold a key.
    fn describe(&self, error: reqwest::Error) -> AttemptError {
        if error.is_timeout() {
            let timeout = self.endpoint.timeout;
            return AttemptError::retry(format!("the receiver did not answer within {timeout:?}"));
        }
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        AttemptError::retry(format!("the receiver cannot be reached: {cause}"))
    }
}

impl Sink for Webhook {
    fn deliver(&mut self, attempt: &Attempt<'_>, batch: &Batch) -> Result<(), AttemptError> {
        let items = batch.texts(self.endpoint.format)?;
        if items.is_empty() {
            return Ok(());
        }
        let body = format!(
            r#"{{"type":"{}","sink":{},"from":{},"data":[{}]}}"#,
            if batch.has_results { "results" } else { "records" },
            json!(attempt.record.name),
            json!(self.endpoint.from),
            items.join(","),
        );
        let given_up = async {
            while !attempt.is_over() {
                tokio::time::sleep(PATROL).await;
            }
            Err(AttemptError::retry("the request was given up"))
        };
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                answered = self.post(&batch.id, body.into_bytes()) => answered,
                given_up = given_up => given_up,
            }
        })
    }
}

/// The answer's body is never shown, since it may echo a secret.
fn judge(response: &Response) -> Result<(), AttemptError> {
    let status = response.status();
    let answered = format!("the receiver answered {status}");
    let asked = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    let after = asked.and_then(retry_after).unwrap_or_default();
    let cause = match status {
        _ if status.is_success() => return Ok(()),
        StatusCode::GONE => {
            return Err(AttemptError::Stop(format!(
                "{answered}: change the `url`, or resume the sink"
            )));
        }
        StatusCode::PAYLOAD_TOO_LARGE => {
            return Err(AttemptError::TooLarge { cause: answered, after });
        }
        _ if status.is_redirection() => {
            format!("{answered}, and no redirect is followed: change the `url`")
        }
        _ => answered,
    };
    Err(AttemptError::Retry { cause, after })
}

/// Seconds, or a date.
fn retry_after(text: &str) -> Option<Duration> {
    let until_date =
        || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}
