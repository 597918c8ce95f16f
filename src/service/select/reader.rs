//! The catalog as someone sees it who may only read some queries.

use std::cell::OnceCell;
use std::sync::Arc;

use crate::base::Error;
use crate::plan::spec::StreamSettings;
use crate::plan::{Catalog, Checked, Faults, Origin};
use crate::service::ResultFilter;

/// Which rows of the query of that name may be read, if any.
pub type Permit = Arc<dyn Fn(&str) -> Option<ResultFilter> + Send + Sync>;

/// It has no streams and no functions, and shows no query's spec. So no fault tells of them.
pub struct ReaderView<'a> {
    whole: &'a dyn Catalog,
    permit: &'a Permit,
    denied: OnceCell<String>,
}

impl<'a> ReaderView<'a> {
    pub fn new(whole: &'a dyn Catalog, permit: &'a Permit) -> Self {
        Self { whole, permit, denied: OnceCell::new() }
    }

    /// Compiles against it, and refuses what names anything else, whether that exists or not.
    pub fn judge(
        self,
        compile: impl FnOnce(&dyn Catalog) -> Result<Checked, Faults>,
    ) -> Result<Checked, Error> {
        let compiled = compile(&self);
        let sources = compiled.iter().flat_map(|checked| &checked.plan.sources);
        let mut streams = sources.filter_map(|source| match &source.origin {
            Origin::Stream(name) => Some(name.clone()),
            Origin::Query(_) => None,
        });
        match self.denied.into_inner().or_else(|| streams.next()) {
            Some(name) => Err(Error::NotReadable(name)),
            None => Ok(compiled?),
        }
    }
}

impl Catalog for ReaderView<'_> {
    fn stream(&self, _: &str) -> Option<StreamSettings> {
        None
    }

    fn query(&self, name: &str) -> Option<Arc<Checked>> {
        if (self.permit)(name).is_none() {
            self.denied.get_or_init(|| name.to_owned());
            return None;
        }
        self.whole.query(name)
    }
}
