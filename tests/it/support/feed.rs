//! A reader of server-sent events.

use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};

pub struct Feed {
    pub response: Response,
    unread: String,
}

impl Feed {
    /// Returns once the opening comment has come.
    pub async fn open(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), 200);
        let mut feed = Self { response, unread: String::new() };
        assert!(feed.block().await.unwrap().starts_with(':'));
        feed
    }

    /// The lines up to the next empty one, or `None` once the server has closed the feed.
    pub async fn block(&mut self) -> Option<String> {
        loop {
            if let Some((block, rest)) = self.unread.split_once("\n\n") {
                let block = block.to_owned();
                self.unread = rest.to_owned();
                return Some(block);
            }
            self.unread += str::from_utf8(&self.response.chunk().await.unwrap()?).unwrap();
        }
    }

    /// The next event as `{"event", "id", "data"}`, with null for what it lacks.
    pub async fn event(&mut self) -> Option<Value> {
        loop {
            let block = self.block().await?;
            let field = |name: &str| block.lines().find_map(|line| line.strip_prefix(name));
            if let Some(data) = field("data: ") {
                let data: Value = serde_json::from_str(data).unwrap();
                return Some(json!({"event": field("event: "), "id": field("id: "), "data": data}));
            }
        }
    }

    /// As `event`, passing over watermarks, whose number depends on timing.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            let event = self.event().await?;
            if event["event"] != "watermark" {
                return Some(event);
            }
        }
    }
}
