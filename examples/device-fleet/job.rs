//! Sends the fleet's readings to a server with a manual clock, and checks every row that comes of them.

use std::collections::BTreeMap;

use reqwest::Method;
use serde_json::{Value, json};

use super::fleet::{self, Device, START_MS, TICK_MS, TICKS};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const QUERIES: [(&str, &str); 2] =
    [("fleet-means", include_str!("means.json")), ("fleet-alerts", include_str!("alerts.json"))];

struct Server<'a> {
    url: &'a str,
    http: reqwest::Client,
}

impl Server<'_> {
    async fn call(&self, method: Method, path: &str, body: String) -> Result<Value> {
        let request = self.http.request(method, format!("{}/v1/{path}", self.url));
        let answer = request.header("content-type", "application/json").body(body).send().await?;
        let (status, text) = (answer.status(), answer.text().await?);
        ensure(status.is_success(), || format!("{path}: {text}"))?;
        Ok(serde_json::from_str(&text)?)
    }

    async fn set_clock(&self, tick: i64) -> Result<Value> {
        let now = jiff::Timestamp::from_millisecond(START_MS + tick * TICK_MS)?;
        self.call(Method::POST, "clock", json!({"now": now.to_string()}).to_string()).await
    }

    /// All of them, once the query has read everything and rejected nothing.
    async fn results(&self, query: &str) -> Result<Vec<Value>> {
        let status = loop {
            let status = self.call(Method::GET, &format!("queries/{query}"), String::new()).await?;
            if status["caught_up"] == true || !status["error"].is_null() {
                break status;
            }
        };
        let is_sound = status["counts"]["rejected"] == 0 && status["error"].is_null();
        ensure(is_sound, || format!("{query} has lost events: {status}"))?;
        let mut all = Vec::<Value>::new();
        loop {
            let after = all.last().map_or(json!(0), |last| last["seq"].clone());
            let path = format!("queries/{query}/results?after={after}&limit=10000");
            match self.call(Method::GET, &path, String::new()).await?["results"].take() {
                Value::Array(page) if !page.is_empty() => all.extend(page),
                _ => return Ok(all),
            }
        }
    }
}

/// Gives a summary, or the first thing that is wrong.
pub async fn run(url: &str) -> Result<String> {
    #[expect(deprecated, reason = "it is the provider that the server is built with")]
    let provider = rustls::crypto::ring::default_provider();
    // It fails only if there already is one.
    provider.install_default().ok();
    let server =
        Server { url, http: reqwest::Client::builder().no_proxy().tls_certs_only([]).build()? };
    server.set_clock(0).await?;
    for (name, spec) in QUERIES {
        server.call(Method::PUT, &format!("queries/{name}"), spec.to_owned()).await?;
    }
    for tick in 0..TICKS {
        server.set_clock(tick).await?;
        let events = Value::Array(fleet::arrivals(tick)).to_string();
        server.call(Method::POST, "streams/example_fleet/events", events).await?;
    }
    // No drain is needed: `idle_timeout` brings out each device's last window.
    server.set_clock(TICKS + 3).await?;
    let means = check_means(&server.results("fleet-means").await?)?;
    let alerts = check_alerts(&server.results("fleet-alerts").await?)?;
    Ok(format!("{means}\n{alerts}"))
}

fn check_means(results: &[Value]) -> Result<String> {
    let mut table = BTreeMap::new();
    for result in results {
        let place = (number(&result["key"]["device"])?, millis(&result["window"]["start"])?);
        table.insert(place, (number(&result["row"]["readings"])?, result["row"]["mean"].as_f64()));
    }
    let mut windows = Device::all().flat_map(|it| it.windows().map(move |start| (it.0, start)));
    let gap = windows.find(|place| !table.contains_key(place));
    ensure(gap.is_none(), || format!("{gap:?} has no row"))?;
    table.retain(|_, row| *row != (0, None));
    let expected = fleet::totals();
    for (place, (count, sum)) in &expected {
        let (row, mean) = (table.get(place), *sum as f64 / *count as f64);
        ensure(row == Some(&(*count, Some(mean))), || format!("{place:?} has {row:?}"))?;
    }
    ensure(table.len() == expected.len(), || "some rows have no readings behind them".to_owned())?;
    let readings: i64 = expected.values().map(|(count, _)| count).sum();
    Ok(format!("{readings} readings in {} means, with no gap and none lost", table.len()))
}

fn check_alerts(results: &[Value]) -> Result<String> {
    let mut alerts = BTreeMap::<_, Vec<_>>::new();
    for result in results {
        let turn = (result["row"]["alert"].as_str(), millis(&result["row"]["since"])?);
        alerts.entry(number(&result["key"]["device"])?).or_default().push(turn);
    }
    for device in Device::all() {
        let turns = ["firing", "resolved"].map(|it| (Some(it), device.episode_since()));
        let (own, expected) = (alerts.get(&device.0), device.has_episode().then(|| turns.to_vec()));
        ensure(own == expected.as_ref(), || format!("device {} has {own:?}", device.0))?;
    }
    Ok(format!("{} episodes, each with one alert that fired and was resolved", alerts.len()))
}

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(otherwise().into()) }
}

fn number(value: &Value) -> Result<i64> {
    Ok(value.as_i64().ok_or_else(|| format!("{value} is no number"))?)
}

fn millis(time: &Value) -> Result<i64> {
    Ok(time.as_str().unwrap_or_default().parse::<jiff::Timestamp>()?.as_millisecond())
}
