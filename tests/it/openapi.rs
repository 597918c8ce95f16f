//! The OpenAPI document, held against the checked-in copy and against real answers.

use serde_json::Value;

use crate::support::{Ask, TestApp};

/// The method, path and description of every route.
pub fn operations(document: &Value) -> impl Iterator<Item = (&str, &str, &Value)> {
    document["paths"].as_object().unwrap().iter().flat_map(|(path, item)| {
        let methods = item.as_object().unwrap().iter();
        methods.map(|(method, operation)| (method.as_str(), path.as_str(), operation))
    })
}

#[tokio::test]
async fn the_checked_in_document_is_the_served_one() {
    let served = TestApp::start().await.get("/openapi.json").await.text;
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/openapi/openapi.json");
    if std::env::var_os("UPDATE_OPENAPI").is_some() {
        std::fs::write(path, &served).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == served;
    assert!(is_current, "the API changed: run `UPDATE_OPENAPI=1 cargo test --test it openapi`");
}

#[tokio::test]
async fn every_body_has_a_schema_and_an_example_that_fits_it() {
    let document = TestApp::start().await.read("/openapi.json").await;
    assert_eq!(document["openapi"], "3.1.0");
    assert!(!document.to_string().contains("\"default\":"), "generated clients would send it");
    for (method, path, operation) in operations(&document) {
        let responses = operation["responses"].as_object().unwrap();
        assert!(
            responses.contains_key("400") && operation["summary"].is_string(),
            "{method} {path}"
        );
        let answers =
            responses.iter().filter(|(status, _)| ["200", "201"].contains(&status.as_str()));
        for body in answers.map(|(_, answer)| answer).chain(operation.get("requestBody")) {
            for content in body["content"].as_object().unwrap().values() {
                let fits = fits(&content["example"], &content["schema"], &document);
                assert!(fits, "{method} {path}: {content}");
            }
        }
    }
}

/// Calls every route that answers with JSON, with the document's own examples.
#[tokio::test]
async fn real_answers_fit_their_schemas() {
    let root = tempfile::tempdir().unwrap();
    let app = TestApp::with_flags(&["--connector-root", root.path().to_str().unwrap()]).await;
    let document = app.read("/openapi.json").await;
    app.put("/v1/streams/prices", serde_json::json!({"primary_key": ["sku"]})).await.expect(201);
    app.post_raw("/v1/streams/prices/events", r#"{"sku": "tea"}"#).await.expect(200);
    let mut routes: Vec<_> = operations(&document).collect();
    let is_text = |content: &Value| content.get("application/json").is_none();
    routes.retain(|(.., route)| !route.pointer("/responses/200/content").is_some_and(is_text));
    routes.sort_by_key(|(method, path, _)| match (*method, *path) {
        ("post", "/v1/clock") => 0,
        ("put", _) => 1,
        ("post", path) if path.ends_with("/repair") => 1,
        ("post", path) if path.ends_with("/drain") => 3,
        ("post" | "patch", _) => 2,
        ("get", _) => 4,
        ("delete", path) if path.ends_with("/repair") => 4,
        _ => 5,
    });
    for (method, template, operation) in routes {
        let stream = if template.ends_with("/rows") { "prices" } else { "clicks" };
        let path = template.replace("{stream}", stream).replace("{query}", "per_page");
        let path = path
            .replace("{source}", "drop")
            .replace("{sink}", "alerts")
            .replace("{function}", "celsius");
        let mut request = app.request(method, &path);
        if let Some(example) = operation.pointer("/requestBody/content/application~1json/example") {
            request = request.json(example);
        }
        let answer = request.answer().await;
        assert!(answer.status < 300, "{answer:?}");
        let described = &operation["responses"][answer.status.to_string()];
        assert!(described.is_object(), "{answer:?}");
        let schema = &described["content"]["application/json"]["schema"];
        assert!(fits(&answer.expect(answer.status), schema, &document), "{answer:?}");
    }
}

/// Checks types and required members, and that an object has no member that its schema lacks.
fn fits(value: &Value, schema: &Value, document: &Value) -> bool {
    if let Some(target) = schema["$ref"].as_str() {
        return fits(value, document.pointer(&target[1..]).unwrap(), document);
    }
    if let Some(choices) = schema["oneOf"].as_array() {
        return choices.iter().any(|choice| fits(value, choice, document));
    }
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    let member_fits = |(name, member): (&String, &Value)| {
        let own = schema["properties"].get(name).or(schema.get("additionalProperties"));
        own.is_some_and(|own| own != false && fits(member, own, document))
    };
    let mut required = schema["required"].as_array().into_iter().flatten();
    schema.get("type").is_none_or(|kinds| kinds.to_string().contains(kind))
        && match value {
            _ if !schema.is_object() => true,
            Value::Array(items) => items.iter().all(|item| fits(item, &schema["items"], document)),
            Value::Object(members) => {
                members.iter().all(member_fits)
                    && required.all(|name| members.contains_key(name.as_str().unwrap()))
            }
            _ => true,
        }
}

#[tokio::test]
async fn the_docs_page_needs_no_other_host() {
    let app = TestApp::start().await;
    let page = app.get("/docs").await.text;
    assert!(page.contains("swagger-ui-bundle.js") && !page.contains("://"), "{page}");
    assert_eq!(app.get("/docs/swagger-ui-bundle.js").await.status, 200);
    let settings = app.get("/docs/swagger-initializer.js").await.text;
    assert!(settings.contains("openapi.json") && settings.contains(r#""validatorUrl": "none""#));
    app.get("/docs/nothing.js").await.refused(404, "unknown_route", "/docs");
}
