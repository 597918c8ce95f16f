//! Where else in the server, or beyond it, the values that an erasure removes may be.

use crate::base::Role;
use crate::catalog::Catalog;
use crate::control::ErasedCounts;
use crate::ingest::concerned;

/// A sentence for each place, with the remedy.
pub fn after(catalog: &Catalog, target: u64, counts: ErasedCounts) -> Vec<String> {
    let stream = catalog.streams().into_iter().find(|stream| stream.id == target);
    let (queries, mut remains) = (concerned(catalog, target), Vec::new());
    for query in &queries {
        if query.erasure_target() == target {
            remains.extend(query.sources.iter().map(|source| {
                format!(
                    "`{}` keeps what the rows came from, unless it is erased too",
                    source.label()
                )
            }));
        } else {
            remains.push(format!(
                "query `{}` keeps what it has computed of them, unless it is erased too",
                query.name
            ));
        }
    }
    for sink in catalog.connectors().iter().map(|connector| connector.record()) {
        let is_concerned = match sink.query {
            Some(_) => queries.iter().any(|query| query.name == sink.inside),
            None => stream.as_ref().is_some_and(|stream| stream.name == sink.inside),
        };
        if sink.role == Role::Sink && is_concerned {
            remains.push(match &sink.table.target {
                Some(table) => {
                    format!("stream `{table}` keeps what sink `{}` wrote to it", sink.name)
                }
                None => format!("what sink `{}` has sent stays where it went", sink.name),
            });
        }
    }
    remains.extend(counts.has_partitions.then(|| "the names of their partitions stay".to_owned()));
    remains
}
