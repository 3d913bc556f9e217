//! `BEGIN ... END`, and its statements of control flow.

use std::sync::Arc;

use alluvium_error::{Result, err};

use super::Parser;
use crate::{Action, Block, Call, Deferred, Loop, Statement, Step, Turns, VariableChange};

/// A block or a loop costs this many of the tree's levels, so that blocks nest about 60 deep.
const BLOCK_LEVELS: usize = 4;

/// The words that end a list of statements.
const ENDINGS: &[&str] = &["END", "ELSE", "ELSEIF", "WHEN", "UNTIL", ""];

/// What the enclosing blocks and loops have declared, the innermost last.
#[derive(Default)]
pub(super) struct Surroundings {
    /// Each label, and whether it is a loop's.
    pub labels: Vec<(String, bool)>,
    /// Each condition, with its SQLSTATE.
    pub conditions: Vec<(String, String)>,
    pub is_in_handler: bool,
    /// The line at a byte of the text, from which the next statement's is counted.
    counted: (usize, usize),
}

impl Parser<'_> {
    /// Whether a block comes next, and not the `BEGIN` of a transaction.
    pub(super) fn sees_block(&self) -> bool {
        let labelled = self.ahead(1).is(":") && self.ahead(2).is("BEGIN");
        labelled || (self.sees("BEGIN") && !self.ahead(1).is_any(&["TRANSACTION", "WORK", ";", ""]))
    }

    pub(super) fn outermost_block(&mut self) -> Result<Statement> {
        self.surroundings.counted = (1, self.peek().start);
        let label = self.label()?;
        let block = self.block(label)?;
        if self.positional_parameters > 0 {
            return self.unsupported("In a block, the marker ? rather than :name");
        }
        Ok(Statement::Block(Arc::new(block)))
    }

    /// Parses from after a `CALL` outside any block.
    pub(super) fn lone_call(&mut self) -> Result<Statement> {
        let action = Action::Call(Deferred::Parsed(Box::new(self.procedure_call()?)));
        let body = vec![Step { line: 1, action }];
        Ok(Statement::Block(Arc::new(Block {
            body,
            ..Block::default()
        })))
    }

    pub(crate) fn procedure_call(&mut self) -> Result<Call> {
        Ok(Call {
            procedure: self.table_name()?,
            arguments: self.parenthesized(|p| p.arguments(false))?,
        })
    }

    fn block(&mut self, label: Option<String>) -> Result<Block> {
        self.expect("BEGIN")?;
        let is_atomic = !self.eat("NOT ATOMIC") && self.eat("ATOMIC");
        let mut block = Block {
            label,
            is_atomic,
            ..Block::default()
        };
        let outer_conditions = self.surroundings.conditions.len();
        self.labelled(block.label.clone(), false, "END", |p| {
            while p.sees("DECLARE") {
                p.declaration(&mut block, outer_conditions)?;
                p.end_of_step()?;
            }
            block.body = p.steps()?;
            Ok(())
        })?;
        self.surroundings.conditions.truncate(outer_conditions);
        Ok(block)
    }

    fn declaration(&mut self, block: &mut Block, outer_conditions: usize) -> Result<()> {
        let line = self.line();
        if self.ahead(2).is("HANDLER") {
            let handler = self.handler(&block.handlers)?;
            block.handlers.push(handler);
        } else if !block.handlers.is_empty() {
            return self.fail(err!(
                INVALID_VARIABLE_DECLARATION,
                "Variables, conditions and cursors are declared before the handlers"
            ));
        } else if self.sees_cursor_declaration() {
            self.cursor_declaration(block)?;
        } else if self.ahead(2).is("CONDITION") {
            self.condition_declaration(outer_conditions)?;
        } else {
            let action = Action::Statement(self.deferred(Self::local_variables)?);
            block.declarations.push(Step { line, action });
        }
        Ok(())
    }

    fn local_variables(&mut self) -> Result<Statement> {
        let start = self.at;
        match self.statement_in_block()? {
            Statement::Variable(VariableChange::Declare(declare))
                if declare.or_replace || declare.names.iter().any(|name| name.len() > 1) =>
            {
                self.fail_at(
                    start,
                    err!(
                        INVALID_VARIABLE_DECLARATION,
                        "A block's variable takes neither OR REPLACE nor a qualified name"
                    ),
                )
            }
            declare => Ok(declare),
        }
    }

    /// A statement that could stand outside a block too. Here `SET` assigns to variables.
    pub(crate) fn statement_in_block(&mut self) -> Result<Statement> {
        let sets_session =
            self.sees("SET TIME ZONE") || (self.sees("SET CATALOG") && !self.ahead(2).is("="));
        if self.sees("SET") && !sets_session {
            self.advance();
            self.eat_variable_keyword();
            return self.assignments_to_variables();
        }
        self.maybe_explained()
    }

    fn steps(&mut self) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        while !self.peek().is_any(ENDINGS) {
            steps.push(self.step()?);
            self.end_of_step()?;
        }
        Ok(steps)
    }

    fn end_of_step(&mut self) -> Result<()> {
        self.expect(";")
    }

    pub(super) fn step(&mut self) -> Result<Step> {
        let line = self.line();
        let action = self.nested_by(BLOCK_LEVELS, Self::action)?;
        Ok(Step { line, action })
    }

    fn action(&mut self) -> Result<Action> {
        let label = self.label()?;
        if self.sees_block() {
            return self.block(label).map(Box::new).map(Action::Block);
        }
        if let Some(keyword) = self.eat_any(&["WHILE", "REPEAT", "LOOP", "FOR"]) {
            return self.repetition(label, keyword).map(Action::Loop);
        }
        if label.is_some() {
            return self.expected("BEGIN or a loop after the label");
        }
        if let Some(action) = self.cursor_action()? {
            return Ok(action);
        }
        let keywords = [
            "IF",
            "CASE",
            "LEAVE",
            "ITERATE",
            "CALL",
            "SIGNAL",
            "RESIGNAL",
            "GET DIAGNOSTICS",
            "DECLARE",
        ];
        match self.eat_any(&keywords) {
            Some("IF") => self.choice(None, "ELSEIF", "END IF"),
            Some("CASE") => {
                let operand = (!self.sees("WHEN"))
                    .then(|| self.deferred(Self::expr))
                    .transpose()?;
                self.expect("WHEN")?;
                self.choice(operand, "WHEN", "END CASE")
            }
            Some("LEAVE") => self.jump_target(false).map(Action::Leave),
            Some("ITERATE") => self.jump_target(true).map(Action::Iterate),
            Some("CALL") => self.deferred(Self::procedure_call).map(Action::Call),
            Some("SIGNAL") => self.signal().map(Action::Signal),
            Some("RESIGNAL") => self.resignal(),
            Some("GET DIAGNOSTICS") => self.get_diagnostics(),
            Some(_) => self.fail_at(
                self.at - 1,
                err!(
                    INVALID_VARIABLE_DECLARATION,
                    "DECLARE may stand only at the start of a block"
                ),
            ),
            None => self
                .deferred(Self::statement_in_block)
                .map(Action::Statement),
        }
    }

    /// Parses from the first branch's condition. `next` starts each further branch.
    fn choice(
        &mut self,
        operand: Option<Deferred<sqlparser::ast::Expr>>,
        next: &str,
        end: &str,
    ) -> Result<Action> {
        let mut branches = Vec::new();
        while branches.is_empty() || self.eat(next) {
            let condition = self.deferred(Self::expr)?;
            self.expect("THEN")?;
            branches.push((condition, self.steps()?));
        }
        let otherwise = self.after("ELSE", Self::steps)?.unwrap_or_default();
        self.expect(end)?;
        Ok(Action::Choose {
            operand,
            branches,
            otherwise,
        })
    }

    /// Parses from after the loop's `keyword`.
    fn repetition(&mut self, label: Option<String>, keyword: &str) -> Result<Loop> {
        self.labelled(label.clone(), true, &format!("END {keyword}"), |p| {
            let mut turns = match keyword {
                "WHILE" => Turns::While(p.deferred(Self::expr)?),
                "FOR" => p.rows_of_loop()?,
                _ => Turns::Endless,
            };
            if turns != Turns::Endless {
                p.expect("DO")?;
            }
            let body = p.steps()?;
            if keyword == "REPEAT" {
                p.expect("UNTIL")?;
                turns = Turns::Until(p.deferred(Self::expr)?);
            }
            Ok(Loop { label, turns, body })
        })
    }

    fn rows_of_loop(&mut self) -> Result<Turns> {
        let name = self.ahead(1).is("AS").then(|| self.name()).transpose()?;
        self.eat("AS");
        // The query's last table or column would take `DO` for its alias, so that is hidden.
        let query = self.up_to(
            |p, at| p.token(at).is_any(&["DO", ";"]),
            |p| p.deferred(|p| p.query().map(Statement::Query)),
        );
        Ok(Turns::For(name, query?))
    }

    fn label(&mut self) -> Result<Option<String>> {
        if !(self.peek().is_name()
            && self.ahead(1).is(":")
            && !self
                .peek()
                .is_any(&["IF", "CASE", "WHILE", "SELECT", "VALUES"]))
        {
            return Ok(None);
        }
        let label = self.name()?.to_lowercase();
        if label == "session" || label.starts_with("sys") {
            return self.fail_at(
                self.at - 1,
                err!(
                    LABEL_OR_FOR_VARIABLE_NAME_FORBIDDEN,
                    "The label {label} is reserved"
                ),
            );
        }
        if self
            .surroundings
            .labels
            .iter()
            .any(|(outer, _)| *outer == label)
        {
            return self.fail_at(
                self.at - 1,
                err!(
                    LABEL_OR_FOR_VARIABLE_ALREADY_EXISTS,
                    "An enclosing statement has the label {label}"
                ),
            );
        }
        self.advance();
        Ok(Some(label))
    }

    /// Applies `rule` under `label`, and then expects `end`, which the label may follow.
    fn labelled<T>(
        &mut self,
        label: Option<String>,
        is_loop: bool,
        end: &str,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = self.surroundings.labels.len();
        self.surroundings
            .labels
            .extend(label.clone().map(|label| (label, is_loop)));
        let parsed = rule(self)?;
        self.surroundings.labels.truncate(outer);
        self.expect(end)?;
        if self.peek().is_name() && Some(self.name()?.to_lowercase()) != label {
            return self.fail_at(
                self.at - 1,
                err!(
                    LABELS_MISMATCH,
                    "This is not the label with which the statement starts"
                ),
            );
        }
        Ok(parsed)
    }

    fn jump_target(&mut self, needs_loop: bool) -> Result<String> {
        let label = self.name()?.to_lowercase();
        let error = match self
            .surroundings
            .labels
            .iter()
            .find(|(own, _)| *own == label)
        {
            None => err!(
                INVALID_LABEL_USAGE::DOES_NOT_EXIST,
                "No enclosing statement has the label {label}"
            ),
            Some((_, false)) if needs_loop => err!(
                INVALID_LABEL_USAGE::ITERATE_IN_COMPOUND,
                "ITERATE needs a loop, and {label} is a block"
            ),
            Some(_) => return Ok(label),
        };
        self.fail_at(self.at - 1, error)
    }

    pub(super) fn deferred<T>(
        &mut self,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Deferred<T>> {
        let first = self.at;
        let parsed = rule(self)?;
        Ok(match self.written_since(first) {
            same if same == self.text_since(first) => Deferred::Parsed(Box::new(parsed)),
            with_clauses => Deferred::Text(with_clauses.to_owned()),
        })
    }

    fn line(&mut self) -> usize {
        let ((line, from), to) = (self.surroundings.counted, self.peek().start);
        self.surroundings.counted = (line + self.sql[from..to].matches('\n').count(), to);
        self.surroundings.counted.0
    }
}
