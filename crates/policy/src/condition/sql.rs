//! `sql_reads_only`: whether SQL does nothing but read. `None` is unsure.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use sqlparser::ast::{
    BinaryOperator, Expr, ObjectName, PipeOperator, Query, Select, Statement, TableFactor, Visit,
    Visitor,
};
use sqlparser::dialect::{self, Dialect};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer, Whitespace};
use toolgate_core::{effort, word_enum};

/// The parser can't be stopped midway, so these bound its time, and the depth of its tree.
const MAX_BYTES: usize = 256 << 10;
const MAX_TOKENS: usize = 10_000;
const MAX_DEPTH: usize = 32;
const STEPS_A_BYTE: usize = 300;
const MSSQL_LOCKS: &str = "holdlock paglock readcommittedlock repeatableread rowlock serializable tablock tablockx updlock xlock";

/// T-SQL needs no semicolon between statements, so any of these that the parser took for an alias may start one.
const MSSQL_STATEMENTS: &str = "alter backup begin bulk checkpoint close commit create dbcc deallocate declare delete deny \
    drop dump exec execute goto grant insert kill load merge open raiserror reconfigure restore revert revoke rollback save \
    set setuser shutdown truncate update updatetext use waitfor while writetext";

/// How the names start of Postgres's own functions that take one argument, and act or read files.
const POSTGRES_ACTIONS: &str = "dblink lo_creat lo_get lo_import lo_unlink pg_advisory_ pg_backup_ pg_cancel_ pg_create_ \
    pg_drop_ pg_file_ pg_import_ pg_log_ pg_ls_ pg_prewarm pg_promote pg_read_ pg_replication_ pg_sleep pg_stat_file \
    pg_stat_reset pg_stat_statements_reset pg_terminate_ pg_try_advisory_";

static HARMLESS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    let lines =
        include_str!("../../data/sql_functions.txt").lines().filter(|line| !line.starts_with('#'));
    lines.flat_map(str::split_whitespace).collect()
});

word_enum! {
    pub(crate) enum Database {
        Postgres = "postgres",
        MySql = "mysql",
        Sqlite = "sqlite",
        MsSql = "mssql",
        Snowflake = "snowflake",
        BigQuery = "bigquery",
    }
}

/// Stops at the first write.
struct Reading {
    sql: Database,
    is_unsure: bool,
    has_parenthesis: bool,
    /// How many `EXPLAIN`s that run nothing are around this part.
    explained: usize,
}

fn only_explains(statement: &Statement) -> bool {
    let Statement::Explain { analyze, options, .. } = statement else { return false };
    !analyze
        && !options
            .iter()
            .flatten()
            .any(|option| option.name.value.to_lowercase().starts_with("analy"))
}

impl Reading {
    fn call(&mut self, name: &ObjectName) {
        // A name in quotes, or in another schema, may be anybody's function.
        let name = name.to_string().to_lowercase();
        let schema = match self.sql {
            Database::Postgres => "pg_catalog.",
            Database::BigQuery => "safe.",
            _ => "",
        };
        self.is_unsure |= !HARMLESS.contains(name.strip_prefix(schema).unwrap_or(&name));
    }

    /// Postgres reads `x.f` as `f(x)` where `x` has no such field.
    fn field(&mut self, name: &impl ToString) {
        let name = name.to_string().to_lowercase();
        let name = name.trim_matches(['.', '"']);
        self.is_unsure |= self.sql == Database::Postgres
            && POSTGRES_ACTIONS.split_whitespace().any(|start| name.starts_with(start));
    }

    fn writes_if(&self, writes: bool) -> ControlFlow<()> {
        if writes && self.explained == 0 {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }
}

impl Visitor for Reading {
    type Break = ();

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<()> {
        use Statement as S;
        self.explained += usize::from(only_explains(statement));
        match statement {
            S::Query(_) | S::Explain { .. } | S::ExplainTable { .. } => ControlFlow::Continue(()),
            S::ShowCatalogs { .. }
            | S::ShowCharset(_)
            | S::ShowCollation { .. }
            | S::ShowColumns { .. }
            | S::ShowCreate { .. }
            | S::ShowDatabases { .. }
            | S::ShowFunctions { .. }
            | S::ShowObjects(_)
            | S::ShowProcessList { .. }
            | S::ShowSchemas { .. }
            | S::ShowStatus { .. }
            | S::ShowTables { .. }
            | S::ShowVariables { .. }
            | S::ShowViews { .. } => ControlFlow::Continue(()),
            // The parser takes whatever follows for the variable's name, a call included.
            S::ShowVariable { .. } => {
                self.is_unsure |= self.has_parenthesis;
                ControlFlow::Continue(())
            }
            S::Insert(_) | S::Update(_) | S::Delete(_) | S::Merge(_) => self.writes_if(true),
            // SQLite runs some pragmas while it explains them.
            _ => ControlFlow::Break(()),
        }
    }

    fn post_visit_statement(&mut self, statement: &Statement) -> ControlFlow<()> {
        self.explained -= usize::from(only_explains(statement));
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.is_unsure |=
            query.pipe_operators.iter().any(|pipe| matches!(pipe, PipeOperator::Call { .. }));
        self.writes_if(!query.locks.is_empty())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        self.writes_if(select.into.is_some())
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<()> {
        let takes_no_lock = |hint: &Expr| {
            let hint = hint.to_string().to_lowercase();
            [
                "nolock",
                "readuncommitted",
                "readpast",
                "readcommitted",
                "forceseek",
                "forcescan",
                "noexpand",
            ]
            .contains(&&*hint)
        };
        if let TableFactor::Table { name, args: Some(_), .. } | TableFactor::Function { name, .. } =
            table
        {
            self.call(name);
        }
        self.writes_if(matches!(table, TableFactor::Table { with_hints, .. } if !with_hints.iter().all(takes_no_lock)))
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<()> {
        match expression {
            Expr::Function(function) => self.call(&function.name),
            Expr::CompoundIdentifier(names) => {
                names.last().into_iter().for_each(|name| self.field(name))
            }
            Expr::CompoundFieldAccess { access_chain, .. } => {
                access_chain.iter().for_each(|step| self.field(step))
            }
            Expr::BinaryOp { op: BinaryOperator::PGCustomBinaryOperator(_), .. } => {
                self.is_unsure = true
            }
            _ => {}
        }
        self.writes_if(matches!(expression, Expr::BinaryOp { op: BinaryOperator::Assignment, .. }))
    }
}

impl Database {
    fn dialect(self) -> &'static dyn Dialect {
        match self {
            Self::Postgres => &dialect::PostgreSqlDialect {},
            Self::MySql => &dialect::MySqlDialect {},
            Self::Sqlite => &dialect::SQLiteDialect {},
            Self::MsSql => &dialect::MsSqlDialect {},
            Self::Snowflake => &dialect::SnowflakeDialect {},
            Self::BigQuery => &dialect::BigQueryDialect {},
        }
    }

    /// Whether the database could split the text otherwise than the parser does, or run a comment.
    fn is_ambiguous(self, text: &str) -> bool {
        let has = |marks: &[&str]| marks.iter().any(|mark| text.contains(mark));
        let ends_line_oddly = text.replace("\r\n", "\n").contains(|c: char| {
            (c.is_control() && !"\n\t".contains(c)) || matches!(c, '\u{2028}' | '\u{2029}')
        });
        // Whether a backslash escapes a quote is a setting of the server's.
        let may_escape = matches!(self, Self::Postgres | Self::MySql) && has(&["\\'", "\\\""]);
        let may_chain = self == Self::Snowflake && has(&["->>"]);
        ends_line_oddly
            || may_escape
            || may_chain
            || (self == Self::MySql && has(&["/*!", "/*M!", "/*+"]))
    }

    fn is_doubtful(self, token: &Token) -> bool {
        match token {
            // Databases differ on whether comments nest.
            Token::Whitespace(Whitespace::MultiLineComment(comment)) => {
                comment.contains("/*") || comment.ends_with('/')
            }
            Token::Word(word) => {
                let name = word.value.to_lowercase();
                let starts_statement = self == Self::MsSql
                    && word.quote_style.is_none()
                    && MSSQL_STATEMENTS.split_whitespace().any(|known| known == name);
                // With no `WITH` before it, the parser takes such a hint for an alias.
                let may_lock =
                    self == Self::MsSql && MSSQL_LOCKS.split(' ').any(|known| known == name);
                starts_statement || may_lock || name == "nextval"
            }
            _ => false,
        }
    }

    pub fn reads_only(self, text: &str) -> Option<bool> {
        if text.len() > MAX_BYTES
            || !effort::spend(text.len() * STEPS_A_BYTE)
            || self.is_ambiguous(text)
        {
            return None;
        }
        let tokens = Tokenizer::new(self.dialect(), text).tokenize().ok()?;
        (tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_))).count()
            <= MAX_TOKENS)
            .then_some(())?;
        let is_unsure = tokens.iter().any(|token| self.is_doubtful(token));
        let has_parenthesis = tokens.contains(&Token::LParen);
        let mut parser =
            Parser::new(self.dialect()).with_recursion_limit(MAX_DEPTH).with_tokens(tokens);
        // It stops at a bare `END`, and calls that success.
        let statements = parser
            .parse_statements()
            .ok()
            .filter(|all| !all.is_empty() && parser.peek_token_ref().token == Token::EOF)?;
        let mut reading = Reading { sql: self, is_unsure, has_parenthesis, explained: 0 };
        match statements.visit(&mut reading) {
            ControlFlow::Break(()) => Some(false),
            ControlFlow::Continue(()) => (!reading.is_unsure).then_some(true),
        }
    }
}
