//! Binds calls, and the forms such as `TRIM(… FROM …)` and `LIKE` that are calls in disguise.

use sqlparser::ast::{self, Expr as Sql};

use super::bind::{Bound, negate_if};
use super::{Resolver, SqlError, bind, json, missing, nearest, rewrites};
use crate::expr::function::{self, Call, Function};
use crate::expr::{DataType, Expr, Value};
use crate::time::strftime;

/// Functions that are nodes of their own, with their least and most arguments.
const INTRINSICS: [(&str, usize, usize); 11] = [
    ("COALESCE", 1, usize::MAX),
    ("IFNULL", 2, 2),
    ("NVL", 2, 2),
    ("IF", 3, 3),
    ("CURRENT_WATERMARK", 1, 1),
    ("PROCTIME", 0, 0),
    ("NOW", 0, 0),
    ("CURRENT_TIMESTAMP", 0, 0),
    ("CURRENT_ROW_TIMESTAMP", 0, 0),
    ("LOCALTIMESTAMP", 0, 0),
    ("CURRENT_DATE", 0, 0),
];

/// The resolver binds these where they are allowed. Here they only improve messages.
const AGGREGATES: [&str; 24] = [
    "COUNT",
    "SUM",
    "AVG",
    "MIN",
    "MAX",
    "STDDEV_POP",
    "STDDEV_SAMP",
    "VAR_POP",
    "VAR_SAMP",
    "FIRST_VALUE",
    "LAST_VALUE",
    "MIN_BY",
    "MAX_BY",
    "ARRAY_AGG",
    "APPROX_COUNT_DISTINCT",
    "APPROX_PERCENTILE",
    "PERCENTILE",
    "LISTAGG",
    "COLLECT",
    "JSON_ARRAYAGG",
    "JSON_OBJECTAGG",
    "CORR",
    "COVAR_POP",
    "COVAR_SAMP",
];

pub fn function_names() -> impl Iterator<Item = &'static str> + Clone {
    function::names().chain(INTRINSICS.map(|(name, ..)| name)).chain(rewrites::NAMES)
}

pub(super) fn text(text: &str) -> Expr {
    Expr::Literal(Value::Text(text.to_owned().into()))
}

pub(super) fn operands<'a>(
    nodes: impl IntoIterator<Item = &'a Sql>,
    names: &mut dyn Resolver,
) -> Result<Vec<Expr>, SqlError> {
    let mut bound = Vec::new();
    for node in nodes {
        bound.push(bind(node, names)?);
    }
    Ok(bound)
}

pub(super) fn function(node: &Sql, function: &ast::Function, names: &mut dyn Resolver) -> Bound {
    let name = match known_name(node, &function.name) {
        Ok(name) => name,
        Err(unknown) => return super::script::bind(node, function, names).unwrap_or(Err(unknown)),
    };
    let refuse = |what| SqlError::unsupported(node, format_args!("{what} in a call of {name}"));
    if let Some(list) = argument_list(function).map_err(refuse)?
        && let Some(bound) = json::with_clauses(node, name, list, names)
    {
        return bound;
    }
    let nodes = plain_arguments(function).map_err(refuse)?;
    if name == "MAP" && nodes.len() % 2 == 1 {
        return Err(SqlError::at(node, "MAP takes keys and values by turns; a value is missing"));
    }
    let unit = match (name, nodes.first()) {
        ("TIMESTAMPADD" | "TIMESTAMPDIFF", Some(Sql::Identifier(unit))) => Some(text(&unit.value)),
        _ => None,
    };
    let mut arguments = operands(nodes.into_iter().skip(usize::from(unit.is_some())), names)?;
    arguments.splice(..0, unit);
    rewrites::call(node, name, arguments, names)
}

/// A mistake in this node that is refused in a new query, while a stored one goes on as it did.
pub fn objection(node: &Sql) -> Option<SqlError> {
    let Sql::Function(call) = node else { return None };
    let typed = call.name.to_string();
    let name =
        function::WITH_PATTERNS.into_iter().find(|name| name.eq_ignore_ascii_case(&typed))?;
    let Sql::Value(literal) = plain_arguments(call).ok()?.into_iter().nth(1)? else { return None };
    let slip = strftime::check_days(&literal.value.clone().into_string()?).err()?;
    Some(SqlError::new(literal.span.start, format!("{name}: {slip}")))
}

fn known_name(node: &Sql, name: &ast::ObjectName) -> Result<&'static str, SqlError> {
    let typed = match &name.0[..] {
        [ast::ObjectNamePart::Identifier(name)] => name.value.clone(),
        _ => name.to_string(),
    };
    let scalars = function_names();
    if let Some(known) = scalars.clone().find(|known| known.eq_ignore_ascii_case(&typed)) {
        return Ok(known);
    } else if let Some(message) = missing::refusal(&typed) {
        return Err(SqlError::at(node, message));
    } else if ["CAST", "TRY_CAST"].iter().any(|cast| cast.eq_ignore_ascii_case(&typed)) {
        return Err(SqlError::at(node, "a cast needs its type: write CAST(value AS type)"));
    }
    let message = match nearest(&typed, scalars.chain(AGGREGATES)) {
        Some(near) if near.eq_ignore_ascii_case(&typed) => format!(
            "the aggregate {near} is not allowed here; use it in the select list, HAVING or \
             ORDER BY, and not inside another"
        ),
        Some(near) => format!("unknown function `{typed}`; did you mean `{near}`?"),
        None => format!("unknown function `{typed}`; docs/functions.md lists them all"),
    };
    Err(SqlError::at(node, message))
}

/// What is within the brackets, or the name of whatever else the call has.
fn argument_list(function: &ast::Function) -> Result<Option<&ast::FunctionArgumentList>, String> {
    let ast::Function {
        name: _,
        uses_odbc_syntax,
        parameters,
        args,
        within_group,
        filter,
        null_treatment,
        over,
    } = function;
    let extras = [
        (*uses_odbc_syntax, "ODBC syntax"),
        (*parameters != ast::FunctionArguments::None, "a second argument list"),
        (!within_group.is_empty(), "WITHIN GROUP"),
        (filter.is_some(), "FILTER"),
        (null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS"),
        (over.is_some(), "OVER"),
    ];
    if let Some((_, extra)) = extras.into_iter().find(|(is_present, _)| *is_present) {
        return Err(extra.into());
    }
    match args {
        ast::FunctionArguments::None => Ok(None),
        ast::FunctionArguments::Subquery(_) => Err("a subquery".into()),
        ast::FunctionArguments::List(list) => {
            list.duplicate_treatment.map_or(Ok(Some(list)), |treatment| Err(treatment.to_string()))
        }
    }
}

/// The arguments, or the name of whatever else the call has.
pub(super) fn plain_arguments(function: &ast::Function) -> Result<Vec<&Sql>, String> {
    let Some(list) = argument_list(function)? else { return Ok(Vec::new()) };
    let ast::FunctionArgumentList { duplicate_treatment: _, args, clauses } = list;
    if let Some(extra) = clauses.first() {
        return Err(extra.to_string());
    }
    args.iter()
        .map(|argument| match argument {
            ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(node)) => Ok(node),
            ast::FunctionArg::Unnamed(_) => Err("`*`".into()),
            _ => Err("a named argument".into()),
        })
        .collect()
}

pub(super) fn check_arity(
    node: &Sql,
    name: &str,
    (least, most): (usize, usize),
    given: usize,
) -> Result<(), SqlError> {
    let wanted = match most {
        _ if (least..=most).contains(&given) => return Ok(()),
        usize::MAX => format!("{least} or more arguments"),
        1 if least == 1 => "1 argument".into(),
        _ if least == most => format!("{least} arguments"),
        _ => format!("{least} to {most} arguments"),
    };
    Err(SqlError::at(node, format!("{name} takes {wanted}, not {given}")))
}

/// A call of the function with this upper-case name.
pub(super) fn named(node: &Sql, name: &str, arguments: Vec<Expr>) -> Bound {
    if let Some(function) = Function::named(name) {
        check_arity(node, name, function.arity, arguments.len())?;
        let call = Call::new(function, arguments);
        return call
            .map(|call| Expr::Call(Box::new(call)))
            .map_err(|error| SqlError::at(node, format_args!("{name}: {error}")));
    }
    let Some((_, least, most)) = INTRINSICS.into_iter().find(|(known, ..)| *known == name) else {
        return Err(SqlError::unsupported(node, name));
    };
    check_arity(node, name, (least, most), arguments.len())?;
    Ok(match name {
        "COALESCE" | "IFNULL" | "NVL" => Expr::Coalesce(arguments),
        "IF" => {
            let mut arguments = arguments.into_iter();
            let mut next = || arguments.next().unwrap_or(Expr::Literal(Value::Null));
            Expr::Case {
                operand: None,
                branches: vec![[next(), next()]],
                otherwise: Box::new(next()),
            }
        }
        "CURRENT_WATERMARK" => Expr::Watermark,
        "CURRENT_DATE" => {
            Expr::Cast { value: Box::new(Expr::Now), to: DataType::Date, or_null: false }
        }
        _ => Expr::Now,
    })
}

/// A piece of syntax as the call that it stands for.
struct Disguise<'a> {
    name: &'static str,
    /// A first argument that was written as a keyword.
    unit: Option<&'a dyn std::fmt::Display>,
    operands: Vec<&'a Sql>,
    negated: bool,
}

pub(super) fn special_form(node: &Sql, names: &mut dyn Resolver) -> Bound {
    let Disguise { name, unit, operands: nodes, negated } =
        unmask(node).ok_or_else(|| refuse(node))?;
    let mut arguments = operands(nodes, names)?;
    arguments.splice(..0, unit.map(|unit| text(&unit.to_string())));
    named(node, name, arguments).map(|call| negate_if(negated, call))
}

fn unmask<'a>(node: &'a Sql) -> Option<Disguise<'a>> {
    let call = |name, required: &[&'a Sql], optional: Option<&'a Sql>| {
        let operands = required.iter().copied().chain(optional).collect();
        Disguise { name, unit: None, operands, negated: false }
    };
    let test = |negated: bool, call| Disguise { negated, ..call };
    let rounding = |name, time_name, value: &'a Sql, field: &'a ast::CeilFloorKind| match field {
        ast::CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime) => {
            Some(call(name, &[value], None))
        }
        ast::CeilFloorKind::DateTimeField(unit) => {
            Some(Disguise { unit: Some(unit), ..call(time_name, &[value], None) })
        }
        ast::CeilFloorKind::Scale(_) => None,
    };
    Some(match node {
        Sql::IsDistinctFrom(left, right) => call("IS DISTINCT FROM", &[left, right], None),
        Sql::IsNotDistinctFrom(left, right) => {
            test(true, call("IS DISTINCT FROM", &[left, right], None))
        }
        Sql::Like { negated, any: false, expr, pattern, escape_char } => {
            test(*negated, call("LIKE", &[expr, pattern], escape_char.as_deref()))
        }
        Sql::ILike { negated, any: false, expr, pattern, escape_char } => {
            test(*negated, call("ILIKE", &[expr, pattern], escape_char.as_deref()))
        }
        Sql::SimilarTo { negated, expr, pattern, escape_char } => {
            test(*negated, call("SIMILAR TO", &[expr, pattern], escape_char.as_deref()))
        }
        Sql::IsJson { expr, kind, unique_keys: None, negated } => {
            let kind = kind.as_ref().unwrap_or(&ast::JsonPredicateType::Value);
            test(*negated, Disguise { unit: Some(kind), ..call("IS JSON", &[expr], None) })
        }
        Sql::Tuple(values) => call("ROW", &values.iter().collect::<Vec<_>>(), None),
        Sql::RLike { negated, expr, pattern, regexp: _ } => {
            test(*negated, call("REGEXP", &[expr, pattern], None))
        }
        Sql::Extract { field, syntax: _, expr } => {
            Disguise { unit: Some(field), ..call("DATE_PART", &[expr], None) }
        }
        Sql::Floor { expr, field } => rounding("FLOOR", "DATE_TRUNC", expr, field)?,
        Sql::Ceil { expr, field } => rounding("CEIL", "CEIL TO", expr, field)?,
        Sql::Position { expr, r#in } => call("POSITION", &[expr, r#in], None),
        Sql::Substring {
            expr,
            substring_from: Some(from),
            substring_for,
            special: _,
            shorthand: _,
        } => call("SUBSTRING", &[expr, from], substring_for.as_deref()),
        Sql::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
            call("OVERLAY", &[expr, overlay_what, overlay_from], overlay_for.as_deref())
        }
        Sql::Trim { trim_where, trim_what, expr, trim_characters: None } => {
            let name = match trim_where {
                Some(ast::TrimWhereField::Leading) => "LTRIM",
                Some(ast::TrimWhereField::Trailing) => "RTRIM",
                Some(ast::TrimWhereField::Both) | None => "TRIM",
            };
            call(name, &[expr], trim_what.as_deref())
        }
        Sql::Array(ast::Array { elem, named: _ }) => {
            call("JSON_ARRAY", &elem.iter().collect::<Vec<_>>(), None)
        }
        _ => return None,
    })
}

fn refuse(node: &Sql) -> SqlError {
    let what = match node {
        Sql::Interval(_) => {
            let message = "an INTERVAL can only be added to a time or taken from one; to compute \
                           with lengths of time, use TIMESTAMPADD and TIMESTAMPDIFF";
            return SqlError::at(node, message);
        }
        Sql::Subquery(_)
        | Sql::Exists { .. }
        | Sql::In { target: ast::InTarget::Subquery(_), .. } => "a subquery in an expression",
        Sql::Collate { .. } => "COLLATE",
        Sql::IsJson { .. } => "UNIQUE KEYS in IS JSON",
        Sql::AtTimeZone { .. } => "AT TIME ZONE (use CONVERT_TZ)",
        Sql::AnyOp { .. } | Sql::AllOp { .. } => "a comparison with ANY, SOME or ALL",
        Sql::Cast { .. } => "FORMAT in a CAST",
        Sql::GroupingSets(_) | Sql::Cube(_) | Sql::Rollup(_) => "GROUPING SETS, CUBE or ROLLUP",
        _ => {
            let start: String = node.to_string().chars().take(80).collect();
            return SqlError::unsupported(node, format_args!("`{start}`"));
        }
    };
    SqlError::unsupported(node, what)
}
