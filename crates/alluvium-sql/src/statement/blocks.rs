//! `BEGIN ... END`, and the statements that only a block may hold.

use sqlparser::ast;

use super::{Statement, TableName, VariableName};

/// A part of a block. One with an `IDENTIFIER` clause is parsed each time that it runs, since the
/// name depends on the variables.
#[derive(Debug, Clone, PartialEq)]
pub enum Deferred<T> {
    Parsed(Box<T>),
    Text(String),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Block {
    /// In lower case, as are all labels.
    pub label: Option<String>,
    /// `BEGIN ATOMIC`: its statements are one transaction.
    pub is_atomic: bool,
    /// The `DECLARE` statements of its variables. Its own handlers do not cover them.
    pub declarations: Vec<Step>,
    /// Each cursor's name in lower case, and its query.
    pub cursors: Vec<(String, Deferred<Statement>)>,
    pub handlers: Vec<Handler>,
    pub body: Vec<Step>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Handler {
    /// `CONTINUE` goes on after the statement that failed. `EXIT` leaves the handler's block.
    pub continues: bool,
    pub conditions: Vec<Condition>,
    pub action: Step,
}

/// The errors that a handler catches.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Condition {
    /// A class of error or a declared condition, in upper case.
    Named(String),
    SqlState(String),
    NotFound,
    SqlException,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    /// The line of the outermost block's text on which the statement starts, from 1.
    pub line: usize,
    pub action: Action,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Statement(Deferred<Statement>),
    Block(Box<Block>),
    /// `IF` or `CASE`. With an `operand`, each branch has a value to compare it with.
    Choose {
        operand: Option<Deferred<ast::Expr>>,
        branches: Vec<(Deferred<ast::Expr>, Vec<Step>)>,
        otherwise: Vec<Step>,
    },
    Loop(Loop),
    Leave(String),
    Iterate(String),
    Call(Deferred<Call>),
    Signal(Signal),
    Resignal,
    /// The name may have a block's label before it.
    Cursor(Vec<String>, CursorAction),
    GetDiagnostics(Vec<(VariableName, Diagnostic)>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Loop {
    pub label: Option<String>,
    pub turns: Turns,
    pub body: Vec<Step>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Turns {
    Endless,
    While(Deferred<ast::Expr>),
    /// `REPEAT`, which tests after each turn.
    Until(Deferred<ast::Expr>),
    /// One for each row of a query. The name, if there is one, qualifies the row's columns.
    For(Option<String>, Deferred<Statement>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    pub procedure: TableName,
    pub arguments: Vec<ast::FunctionArg>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Signal {
    /// In upper case: a declared condition, or a class of error.
    pub condition: String,
    pub sqlstate: String,
    /// `MESSAGE_TEXT`, or the map of `MESSAGE_ARGUMENTS`.
    pub message: Option<Deferred<ast::Expr>>,
}

/// What `GET DIAGNOSTICS` can tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Diagnostic {
    MessageText,
    ReturnedSqlState,
    ConditionIdentifier,
    LineNumber,
    /// The rows that the last statement changed.
    RowCount,
}

#[derive(Debug, Clone, PartialEq)]
pub enum CursorAction {
    /// With the value of each `:name` in the query.
    Open(Vec<(Deferred<ast::Expr>, String)>),
    Fetch(Vec<VariableName>),
    Close,
}

impl Block {
    /// Whether one of its statements may change a table, the catalog or a file.
    pub fn may_write(&self) -> bool {
        let handlers = self.handlers.iter().map(|handler| &handler.action);
        self.body.iter().chain(handlers).any(Step::may_write)
    }
}

impl Step {
    fn may_write(&self) -> bool {
        match &self.action {
            Action::Statement(Deferred::Parsed(statement)) => !matches!(
                **statement,
                Statement::Query(_)
                    | Statement::Variable(_)
                    | Statement::Show(_)
                    | Statement::Describe(_)
                    | Statement::Transaction(_)
            ),
            Action::Statement(Deferred::Text(_)) | Action::Call(_) => true,
            Action::Block(block) => block.may_write(),
            Action::Choose {
                branches,
                otherwise,
                ..
            } => {
                let steps = branches.iter().flat_map(|(_, steps)| steps);
                steps.chain(otherwise).any(Self::may_write)
            }
            Action::Loop(repeated) => repeated.body.iter().any(Self::may_write),
            Action::Leave(_)
            | Action::Iterate(_)
            | Action::Signal(_)
            | Action::Resignal
            | Action::Cursor(..)
            | Action::GetDiagnostics(_) => false,
        }
    }
}
