//! Bringing late events into a query's closed windows.

use reqwest::{Method, RequestBuilder};

use super::transport::read;
use super::{Client, ClientError};
use crate::wire::{Repair, RepairRequest};

impl Client {
    /// Begins a repair, and answers when it has ended or after a second. A dry run is waited for.
    pub async fn repair(
        &self,
        query: &str,
        request: &RepairRequest,
    ) -> Result<Repair, ClientError> {
        read(self.repair_route(Method::POST, query).query(&[("wait", "1s")]).json(request)).await
    }

    /// The repair that is running, or else the last one.
    pub async fn latest_repair(&self, query: &str) -> Result<Repair, ClientError> {
        read(self.repair_route(Method::GET, query)).await
    }

    /// Waits until no repair is running, and shows `watch` how far it has come about once a second.
    pub async fn finish_repair(
        &self,
        query: &str,
        mut watch: impl FnMut(&Repair),
    ) -> Result<Repair, ClientError> {
        loop {
            let repair: Repair =
                read(self.repair_route(Method::GET, query).query(&[("wait", "1s")])).await?;
            if repair.state != "running" {
                return Ok(repair);
            }
            watch(&repair);
        }
    }

    /// Ends the repair that is running, if its rows have no place yet.
    pub async fn cancel_repair(&self, query: &str) -> Result<Repair, ClientError> {
        read(self.repair_route(Method::DELETE, query)).await
    }

    fn repair_route(&self, method: Method, query: &str) -> RequestBuilder {
        self.transport.request(method, &["queries", query, "repair"])
    }
}
