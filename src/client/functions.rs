//! Functions in JavaScript, which queries can call.

use reqwest::Method;

use super::transport::{read, send};
use super::{Client, ClientError};
use crate::wire::{Function, FunctionList, FunctionSpec};

impl Client {
    /// Creates a function, or replaces it. Queries keep the code that they were registered with.
    pub async fn put_function(
        &self,
        function: &str,
        spec: &FunctionSpec,
    ) -> Result<Function, ClientError> {
        read(self.transport.request(Method::PUT, &["functions", function]).json(spec)).await
    }

    /// A function's code, and the queries that call it.
    pub async fn function(&self, function: &str) -> Result<Function, ClientError> {
        self.get(&["functions", function]).await
    }

    /// All that users have defined.
    pub async fn functions(&self) -> Result<FunctionList, ClientError> {
        self.get(&["functions"]).await
    }

    /// Deletes a function. The queries that call it go on.
    pub async fn delete_function(&self, function: &str) -> Result<(), ClientError> {
        send(self.transport.request(Method::DELETE, &["functions", function])).await.map(drop)
    }
}
