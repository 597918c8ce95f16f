//! CREATE TABLE and ALTER TABLE, and the settings that they give a stream.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token};

use super::connector::TableConnector;
use super::elements::{Elements, Overwriting, position};
use super::options::{self, TableOption};
use super::script::{Script, unsupported};
use super::words::{is_word, name, names, take_comment, take_word, text};
use super::{ScriptQuery, Stop};
use crate::expr::syntax::SqlError;
use crate::plan::calls::Functions;
use crate::plan::spec::{ColumnSpec, StreamSettings, WatermarkSpec};

/// A stream, and what feeds it from outside.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    pub settings: StreamSettings,
    pub connector: Option<TableConnector>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateTable {
    pub name: String,
    pub at: Location,
    pub if_not_exists: bool,
    pub is_temporary: bool,
    pub like: Option<Like>,
    /// `AS SELECT`
    pub query: Option<ScriptQuery>,
    elements: Elements,
    comment: Option<String>,
    partitioned_by: Option<(Location, Vec<sqlparser::ast::Ident>)>,
    options: Vec<TableOption>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Like {
    pub table: String,
    /// For each of [`FEATURES`].
    merges: [Merge; FEATURES.len()],
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Merge {
    Including,
    Excluding,
    Overwriting,
}

const FEATURES: [&str; 7] =
    ["CONSTRAINTS", "GENERATED", "METADATA", "OPTIONS", "WATERMARKS", "PARTITIONS", "DISTRIBUTION"];

impl CreateTable {
    /// From after `CREATE TABLE`.
    pub(super) fn parse(
        script: &mut Script,
        parser: &mut Parser<'_>,
        is_temporary: bool,
    ) -> Result<Self, Stop> {
        let if_not_exists = take_word(parser, "IF NOT EXISTS");
        let (at, name) = (parser.peek_token_ref().span.start, name(parser)?);
        if name.starts_with("queries.") {
            return Err(SqlError::new(at, "a stream's name cannot start with `queries.`").into());
        }
        let has_elements = parser.peek_token_ref().token == Token::LParen;
        let elements = has_elements.then(|| Elements::parse_list(script, parser)).transpose()?;
        let (elements, comment) = (elements.unwrap_or_default(), take_comment(parser)?);
        let next = parser.peek_token();
        if is_word(&next.token, "DISTRIBUTED") {
            return Err(unsupported(parser, "", "a table has no buckets, so leave it out").into());
        }
        let keys = take_word(parser, "PARTITIONED BY").then(|| names(parser)).transpose()?;
        let partitioned_by = keys.map(|keys| (next.span.start, keys));
        let options = take_word(parser, "WITH").then(|| options::parse(parser)).transpose()?;
        let like = take_word(parser, "LIKE").then(|| Like::parse(parser)).transpose()?;
        let has_query = like.is_none() && take_word(parser, "AS");
        let statement = Self {
            query: has_query.then(|| script.query(parser)).transpose()?,
            options: options.unwrap_or_default(),
            name,
            at,
            if_not_exists,
            is_temporary,
            like,
            elements,
            comment,
            partitioned_by,
        };
        if statement.like.is_none() && statement.query.is_none() {
            statement.table(Table::default())?;
        } else {
            TableConnector::check_name(&statement.options)?;
        }
        Ok(statement)
    }

    /// The table, and what the answer should say of it. `base` is the table of `LIKE`, or has the
    /// columns of `AS SELECT`.
    pub fn table(&self, base: Table) -> Result<(Table, Vec<String>), SqlError> {
        let (mut table, overwriting) = match &self.like {
            Some(like) => like.inherit(base),
            None => (base, Overwriting { columns: true, watermark: false }),
        };
        let settings = &mut table.settings;
        self.elements.add_to(settings, overwriting)?;
        settings.comment.clone_from(&self.comment);
        let mut options = table.connector.map(|it| it.options_at(self.at)).unwrap_or_default();
        options.retain(|inherited| self.options.iter().all(|own| own.name != inherited.name));
        options.extend(self.options.iter().cloned());
        TableConnector::check_name(&options)?;
        let mut notes = Vec::new();
        let others = options::apply(&options, settings)?;
        let connector = TableConnector::new(others, settings, &mut notes)?;
        if let Some((at, keys)) = &self.partitioned_by {
            if connector.is_some() {
                let message = "PARTITIONED BY is not supported with a connector: leave it out, and \
                               each row holds these columns itself";
                return Err(SqlError::new(*at, message));
            }
            let columns = settings.columns.as_deref().unwrap_or_default();
            keys.iter().try_for_each(|key| position(columns, key).map(drop))?;
            notes.push("PARTITIONED BY has no effect here: a stream is one log".to_owned());
        }
        settings.check().map_err(|faults| SqlError::new(self.at, faults))?;
        Ok((Table { settings: table.settings, connector }, notes))
    }

    /// `table` is the one that it makes.
    pub fn check_calls(&self, table: &Table, functions: Functions) -> Result<(), SqlError> {
        self.elements.check_calls(functions, table.settings.primary_key.is_some())
    }
}

impl Like {
    fn parse(parser: &mut Parser<'_>) -> Result<Self, Stop> {
        let table = name(parser)?;
        let (mut all, mut merges) = (Merge::Including, [None; FEATURES.len()]);
        let has_options = parser.consume_token(&Token::LParen);
        while has_options && !parser.consume_token(&Token::RParen) {
            let ways = [
                ("INCLUDING", Merge::Including),
                ("EXCLUDING", Merge::Excluding),
                ("OVERWRITING", Merge::Overwriting),
            ];
            let Some((_, merge)) = ways.into_iter().find(|(word, _)| take_word(parser, word))
            else {
                let wanted = "INCLUDING, EXCLUDING or OVERWRITING";
                return Ok(parser.expected(wanted, parser.peek_token())?);
            };
            match FEATURES.iter().position(|feature| take_word(parser, feature)) {
                Some(feature) => merges[feature] = Some(merge),
                None if take_word(parser, "ALL") => all = merge,
                None => {
                    let wanted = format!("ALL, {}", FEATURES.join(" or "));
                    return Ok(parser.expected(&wanted, parser.peek_token())?);
                }
            }
            _ = parser.consume_token(&Token::Comma);
        }
        Ok(Self { table, merges: merges.map(|merge| merge.unwrap_or(all)) })
    }

    fn inherit(&self, mut table: Table) -> (Table, Overwriting) {
        let [constraints, generated, metadata, options, watermarks, ..] = self.merges;
        let settings = &mut table.settings;
        let is_kept = |column: &ColumnSpec| {
            (column.expr.is_none() || generated != Merge::Excluding)
                && (column.metadata.is_none() || metadata != Merge::Excluding)
        };
        settings.columns.iter_mut().for_each(|columns| columns.retain(is_kept));
        // They are those of the other table's source and inserts.
        settings.partitions = None;
        if constraints == Merge::Excluding {
            (settings.primary_key, settings.change_format) = (None, None);
        }
        if options == Merge::Excluding {
            (table.connector, settings.retention, settings.change_format) = (None, None, None);
        }
        if watermarks == Merge::Excluding {
            (settings.time, settings.watermark) = (None, None);
        }
        let columns = [generated, metadata].contains(&Merge::Overwriting);
        (table, Overwriting { columns, watermark: watermarks == Merge::Overwriting })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct AlterTable {
    pub name: String,
    pub if_exists: bool,
    at: Location,
    change: Alteration,
}

#[derive(Clone, Debug, PartialEq)]
enum Alteration {
    Add(Box<Elements>),
    Set(Vec<TableOption>),
    Reset(Vec<(Location, String)>),
}

impl AlterTable {
    /// From after `ALTER TABLE`.
    pub(super) fn parse(script: &mut Script, parser: &mut Parser<'_>) -> Result<Self, Stop> {
        let if_exists = take_word(parser, "IF EXISTS");
        let (at, name) = (parser.peek_token_ref().span.start, name(parser)?);
        let change = if take_word(parser, "ADD COLUMN") || take_word(parser, "ADD") {
            let (mut elements, [first, second]) = (Elements::default(), parser.peek_tokens());
            if first == Token::LParen {
                elements = Elements::parse_list(script, parser)?;
            } else if is_word(&first, "PARTITION") && second == Token::LParen {
                return Err(unsupported(parser, "ALTER TABLE … ADD ", "leave it out").into());
            } else {
                elements.parse_one(script, parser)?;
            }
            Alteration::Add(Box::new(elements))
        } else if take_word(parser, "SET") {
            Alteration::Set(options::parse(parser)?)
        } else if take_word(parser, "RESET") {
            parser.expect_token(&Token::LParen)?;
            let mut names = Vec::new();
            while names.is_empty() || parser.consume_token(&Token::Comma) {
                names.push((parser.peek_token_ref().span.start, text(parser)?));
            }
            parser.expect_token(&Token::RParen)?;
            Alteration::Reset(names)
        } else {
            let remedy = "use ADD, SET or RESET, or PUT the stream's settings";
            return Err(unsupported(parser, "ALTER TABLE … ", remedy).into());
        };
        Ok(Self { name, if_exists, at, change })
    }

    pub fn apply(&self, mut settings: StreamSettings) -> Result<StreamSettings, SqlError> {
        let unalterable = |at, name: &str| {
            let message = format!(
                "ALTER TABLE cannot change '{name}': {}. A connector's settings change with PUT \
                 /v1/sources/{}",
                options::advice(name),
                self.name
            );
            SqlError::new(at, message)
        };
        match &self.change {
            Alteration::Add(elements) => elements.add_to(&mut settings, Overwriting::default())?,
            Alteration::Set(given) => {
                if let Some(other) = options::apply(given, &mut settings)?.first() {
                    return Err(unalterable(other.at, &other.name));
                }
            }
            Alteration::Reset(names) => {
                let other = names.iter().find(|(_, name)| !options::reset(name, &mut settings));
                if let Some((at, name)) = other {
                    return Err(unalterable(*at, name));
                }
                settings.watermark.take_if(|watermark| *watermark == WatermarkSpec::default());
            }
        }
        settings.check().map_err(|faults| SqlError::new(self.at, faults))?;
        Ok(settings)
    }
}
