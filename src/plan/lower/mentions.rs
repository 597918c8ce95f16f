//! Notes the fields that a spec names, as its expressions are bound.

use std::collections::{BTreeMap, BTreeSet};

use sqlparser::ast::{self, BinaryOperator as Binary, Expr as Sql, Ident};
use sqlparser::tokenizer::Location;

use super::Lowering;
use super::syntax::{Call, column_path, function_name};
use crate::plan::graph::Variable;
use crate::plan::sql::error_at;
use crate::plan::timing::envelope_column;
use crate::plan::{Fault, Faults, FieldPath, Fields, Origin, QuotedName, Source};

/// Functions that compare their arguments.
const COMPARING: [&str; 5] = ["nullif", "startswith", "endswith", "regexp", "array_contains"];

pub struct Mention {
    /// The inputs that it is read from, each with the path there. A union has several.
    fields: Vec<(usize, FieldPath)>,
    /// Its place, if it is compared and in double quotes.
    pub quoted: Option<Fault>,
}

/// What the nodes above a name say of it, by where the name starts. They are met before it is.
#[derive(Default)]
pub struct Surroundings {
    compared: BTreeSet<Location>,
    subscripts: BTreeMap<Location, FieldPath>,
}

impl Surroundings {
    pub fn enter(&mut self, node: &Sql) {
        self.compared.extend(compared(node).into_iter().filter_map(double_quoted));
        if let Sql::CompoundFieldAccess { root, access_chain } = node
            && let Some(path @ [first, ..]) = column_path(root)
        {
            // The dots that follow a lone name are bound as a part of its path.
            let is_in_path = |step: &&ast::AccessExpr| {
                path.len() == 1 && matches!(step, ast::AccessExpr::Dot(_))
            };
            let members = access_chain.iter().skip_while(is_in_path).map_while(member_name);
            self.subscripts.insert(first.span.start, members.collect());
        }
    }

    pub fn may_be_text(&self, name: &Ident) -> bool {
        self.compared.contains(&name.span.start)
    }
}

fn compared(node: &Sql) -> Vec<&Sql> {
    use Binary::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    match node {
        Sql::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right }
        | Sql::IsDistinctFrom(left, right)
        | Sql::IsNotDistinctFrom(left, right)
        | Sql::Like { expr: left, pattern: right, .. }
        | Sql::ILike { expr: left, pattern: right, .. }
        | Sql::RLike { expr: left, pattern: right, .. } => vec![left, right],
        Sql::Between { expr, low, high, .. } => vec![expr, low, high],
        Sql::In { expr, target: ast::InTarget::List(list), .. } => {
            list.iter().chain([&**expr]).collect()
        }
        Sql::Case { operand: Some(operand), conditions, .. } => {
            conditions.iter().map(|branch| &branch.condition).chain([&**operand]).collect()
        }
        Sql::Function(function) if COMPARING.contains(&function_name(function).as_str()) => {
            Call::new(function).and_then(|call| call.positional()).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}

fn double_quoted(mut node: &Sql) -> Option<Location> {
    while let Sql::Nested(inner) = node {
        node = inner;
    }
    match node {
        Sql::Identifier(name) if name.quote_style == Some('"') => Some(name.span.start),
        _ => None,
    }
}

fn member_name(step: &ast::AccessExpr) -> Option<String> {
    match step {
        ast::AccessExpr::Dot(Sql::Identifier(name)) => Some(name.value.clone()),
        ast::AccessExpr::Subscript(ast::Subscript::Index { index: Sql::Value(key) }) => {
            key.value.clone().into_string()
        }
        _ => None,
    }
}

impl Lowering<'_> {
    /// The first `used` parts of `path` stand for `variable`.
    pub(super) fn mention(
        &mut self,
        (variable, used): (Variable, usize),
        path: &[Ident],
        surroundings: &Surroundings,
    ) {
        let Some(first) = path.first() else { return };
        let subscripts = surroundings.subscripts.get(&first.span.start).into_iter().flatten();
        let members = path.iter().skip(used).map(|name| &name.value).chain(subscripts);
        let fields = self.graph.fields_behind(variable).into_iter();
        let fields = fields.map(|(input, field)| {
            (input, std::iter::once(field).chain(members.clone().cloned()).collect())
        });
        let quoted = surroundings.may_be_text(first).then(|| error_at(first.span, "").into());
        self.mentions.push(Mention { fields: fields.collect(), quoted });
    }

    pub(super) fn mention_time(&mut self, input: usize, path: FieldPath) {
        self.mentions.push(Mention { fields: vec![(input, path)], quoted: None });
    }

    /// For a path that leads through an array after so many names. Only those can be looked for.
    pub(super) fn shorten_mentions(&mut self, input: usize, path: &[String], names: usize) {
        let fields = self.mentions.iter_mut().flat_map(|mention| &mut mention.fields);
        let same = fields.filter(|(known, mentioned)| *known == input && mentioned == path);
        same.for_each(|(_, mentioned)| mentioned.truncate(names));
    }

    /// What was mentioned of the plan's `sources`.
    pub fn fields(&self, sources: &[Source]) -> Fields {
        let declared = Vec::from_iter(sources.iter().map(|source| self.declared_names(source)));
        let mut fields = Fields { read: vec![BTreeSet::new(); sources.len()], quoted: Vec::new() };
        for Mention { fields: mentioned, quoted } in &self.mentions {
            let read = mentioned.iter().filter_map(|(input, path)| {
                let origin = &self.inputs[*input].draft.source.origin;
                let source = sources.iter().position(|source| source.origin == *origin)?;
                envelope_column(path.first()?).is_none().then_some((source, path))
            });
            let read = Vec::from_iter(read);
            for (source, path) in &read {
                fields.read[*source].insert((*path).clone());
            }
            if let (Some(place), [(_, path), ..]) = (quoted, &read[..])
                && !read.iter().any(|(it, path)| declared[*it].contains(&path[0].to_lowercase()))
                && fields.quoted.len() < Faults::MOST
                && fields.quoted.iter().all(|known| known.place != *place)
            {
                let sources = read.iter().map(|(source, _)| *source).collect();
                fields.quoted.push(QuotedName {
                    name: path[0].clone(),
                    sources,
                    place: place.clone(),
                });
            }
        }
        fields
    }

    /// In lower case, with that of the time field.
    fn declared_names(&self, source: &Source) -> BTreeSet<String> {
        let catalog = self.context.catalog;
        let names: Vec<String> = match &source.origin {
            Origin::Stream(name) => {
                let columns = catalog.stream(name).and_then(|settings| settings.columns);
                columns.into_iter().flatten().filter_map(|column| column.name).collect()
            }
            Origin::Query(name) => {
                let upstream = catalog.query(name);
                upstream.iter().flat_map(|it| &it.columns).map(|it| it.name.clone()).collect()
            }
        };
        names.iter().chain([&source.time_label]).map(|name| name.to_lowercase()).collect()
    }
}
