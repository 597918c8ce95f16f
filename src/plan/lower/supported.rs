//! Refuses the clauses of a query that sqlparser reads but that have no meaning here.
//!
//! Each of sqlparser's structs is taken apart in full, so that a clause that a later version adds
//! fails to compile rather than being ignored.

use sqlparser::ast::{self, Spanned};
use sqlparser::tokenizer::Span;

use super::block::Order;
use super::syntax::{SortClause, refuse, whole_number};
use crate::expr::syntax::SqlError;
use crate::plan::Fault;

/// Where a query starts. Unlike its span, this costs no walk of its tree.
pub fn start_of(mut body: &ast::SetExpr) -> Span {
    loop {
        body = match body {
            ast::SetExpr::Select(select) => return select.select_token.0.span,
            ast::SetExpr::Query(query) => &query.body,
            ast::SetExpr::SetOperation { left, .. } => left,
            _ => return body.span(),
        };
    }
}

pub fn plain_wildcard(options: &ast::WildcardAdditionalOptions) -> Result<(), SqlError> {
    let ast::WildcardAdditionalOptions {
        wildcard_token,
        opt_ilike,
        opt_exclude,
        opt_except,
        opt_replace,
        opt_rename,
        opt_alias,
    } = options;
    let parts = [
        ("* ILIKE", opt_ilike.is_some()),
        ("* EXCLUDE", opt_exclude.is_some()),
        ("* EXCEPT", opt_except.is_some()),
        ("* REPLACE", opt_replace.is_some()),
        ("* RENAME", opt_rename.is_some()),
        ("an alias for *", opt_alias.is_some()),
    ];
    refuse(|| wildcard_token.0.span, &parts)
}

/// Refuses all the other clauses, and gives the keys of GROUP BY.
pub fn supported_clauses(select: &ast::Select) -> Result<&[ast::Expr], SqlError> {
    let ast::Select {
        select_token,
        optimizer_hints,
        distinct,
        select_modifiers,
        top,
        top_before_distinct: _,
        projection,
        exclude,
        into,
        from: _,
        lateral_views,
        prewhere,
        selection: _,
        connect_by,
        group_by,
        cluster_by,
        distribute_by,
        sort_by,
        having: _,
        named_window,
        qualify,
        window_before_qualify: _,
        value_table_mode,
        flavor,
    } = select;
    let (keys, is_plain) = match group_by {
        ast::GroupByExpr::Expressions(keys, modifiers) => (keys.as_slice(), modifiers.is_empty()),
        ast::GroupByExpr::All(_) => (&[][..], false),
    };
    let has_sets = keys.iter().any(|key| {
        matches!(key, ast::Expr::Rollup(_) | ast::Expr::Cube(_) | ast::Expr::GroupingSets(_))
    });
    let parts = [
        ("a hint after SELECT", !optimizer_hints.is_empty()),
        (
            "SELECT DISTINCT (use GROUP BY, or the spec's `dedupe`)",
            !matches!(distinct, None | Some(ast::Distinct::All)),
        ),
        ("a modifier of SELECT", select_modifiers.is_some()),
        ("TOP (use LIMIT)", top.is_some()),
        ("a SELECT of no columns", projection.is_empty()),
        ("EXCLUDE", exclude.is_some()),
        ("SELECT INTO", into.is_some()),
        ("LATERAL VIEW", !lateral_views.is_empty()),
        ("PREWHERE", prewhere.is_some()),
        ("CONNECT BY", !connect_by.is_empty()),
        ("GROUP BY ALL, or a modifier of GROUP BY,", !is_plain),
        ("ROLLUP, CUBE or GROUPING SETS", has_sets),
        ("CLUSTER BY", !cluster_by.is_empty()),
        ("DISTRIBUTE BY", !distribute_by.is_empty()),
        ("SORT BY", !sort_by.is_empty()),
        ("the WINDOW clause", !named_window.is_empty()),
        ("QUALIFY (bound the rank in an outer query)", qualify.is_some()),
        ("SELECT AS VALUE or AS STRUCT", value_table_mode.is_some()),
        ("FROM before SELECT", *flavor != ast::SelectFlavor::Standard),
    ];
    refuse(|| select_token.0.span, &parts).and(Ok(keys))
}

/// ORDER BY and LIMIT, if there is either. All else around a query's body is refused.
pub fn order(query: &ast::Query) -> Result<Option<Order<'_>>, Fault> {
    let ast::Query {
        with: _,
        body,
        order_by,
        limit_clause,
        fetch,
        locks,
        for_clause,
        settings,
        format_clause,
        pipe_operators,
    } = query;
    let (keys, is_plain_order) = match order_by {
        None => (&[][..], true),
        Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(keys), interpolate: None }) => {
            (&keys[..], true)
        }
        Some(_) => (&[][..], false),
    };
    let (limit, is_plain_limit) = match (limit_clause, fetch) {
        (None, None) => (None, true),
        (Some(ast::LimitClause::LimitOffset { limit, offset: None, limit_by }), None) => {
            (limit.as_ref(), limit_by.is_empty())
        }
        (None, Some(ast::Fetch { with_ties: false, percent: false, quantity: Some(limit) })) => {
            (Some(limit), true)
        }
        _ => (None, false),
    };
    let parts = [
        ("ORDER BY ALL or INTERPOLATE", !is_plain_order),
        ("OFFSET, or any limit but LIMIT n and FETCH FIRST n ROWS ONLY,", !is_plain_limit),
        ("FOR UPDATE or FOR SHARE", !locks.is_empty()),
        ("FOR XML, JSON or BROWSE", for_clause.is_some()),
        ("SETTINGS", settings.is_some()),
        ("FORMAT", format_clause.is_some()),
        ("the pipe syntax", !pipe_operators.is_empty()),
    ];
    refuse(|| start_of(body), &parts)?;
    let Some(first) = keys.first().map(|key| &key.expr).or(limit) else { return Ok(None) };
    let limit = limit.map(|limit| {
        let count = whole_number(limit).filter(|count| *count > 0);
        count.ok_or_else(|| SqlError::at(limit, "the limit must be a whole number above zero"))
    });
    Ok(Some(Order {
        keys: keys.iter().map(|key| SortClause::new("sql", key)).collect::<Result<_, _>>()?,
        limit: limit.transpose()?,
        place: SqlError::at(first, "").into(),
    }))
}
