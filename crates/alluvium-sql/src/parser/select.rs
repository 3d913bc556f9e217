//! The clauses of one `SELECT`.

use alluvium_error::Result;
use sqlparser::ast::{
    Distinct, ExceptSelectItem, Expr, GroupByExpr, GroupByWithModifier, LateralView,
    NamedWindowDefinition, NamedWindowExpr, OptimizerHint, OptimizerHintStyle, Select, SelectItem,
    SelectItemQualifiedWildcardKind, WildcardAdditionalOptions, WindowType,
};

use super::Parser;
use crate::lexer::{Kind, tokenize};
use crate::trees::empty_select;

impl Parser<'_> {
    /// Parses from after the keyword.
    pub(super) fn select(&mut self) -> Result<Box<Select>> {
        let mut select = empty_select();
        while self.peek().kind == Kind::Hint {
            select.optimizer_hints.extend(self.hints()?);
        }
        select.distinct = self.distinct().then_some(Distinct::Distinct);
        select.projection = self.list(Self::select_item)?;
        select.from = self.list_after("FROM", Self::joined_table)?;
        // The lists are flat, but each entry will wrap the plan.
        self.grow(select.from.len().saturating_sub(1))?;
        while let Some(view) = self.after("LATERAL VIEW", Self::lateral_view)? {
            select.lateral_views.push(view);
            self.grow(1)?;
        }
        select.selection = self.after("WHERE", Self::expr)?;
        if self.eat("GROUP BY") {
            select.group_by = self.nested(Self::group_by)?;
        }
        select.having = self.after("HAVING", Self::expr)?;
        select.named_window = self.list_after("WINDOW", Self::named_window)?;
        select.qualify = self.after("QUALIFY", Self::expr)?;
        if select.named_window.is_empty() {
            select.named_window = self.list_after("WINDOW", Self::named_window)?;
        }
        Ok(select)
    }

    /// The hints of one comment, each as the text of a call with an upper-case name.
    fn hints(&mut self) -> Result<Vec<OptimizerHint>> {
        let comment = self.advance();
        let body = tokenize(
            &self.sql[..comment.end() - "*/".len()],
            comment.start + "/*+".len(),
        );
        let mut inner = Parser::new(self.sql, body);
        let mut hints = Vec::new();
        while inner.peek().kind != Kind::End {
            let name = inner.name()?.to_ascii_uppercase();
            let arguments = inner.at;
            if inner.sees("(") {
                inner.at = inner.closers[arguments];
                inner.expect(")")?;
            }
            hints.push(OptimizerHint {
                prefix: String::new(),
                text: name + inner.text_since(arguments),
                style: OptimizerHintStyle::MultiLine,
            });
            inner.eat(",");
        }
        Ok(hints)
    }

    fn select_item(&mut self) -> Result<SelectItem> {
        if let Some(qualifier) = self.star()? {
            let options = WildcardAdditionalOptions {
                opt_except: self.except()?,
                ..Default::default()
            };
            return Ok(if qualifier.is_empty() {
                SelectItem::Wildcard(options)
            } else {
                let qualifier = SelectItemQualifiedWildcardKind::ObjectName(qualifier.into());
                SelectItem::QualifiedWildcard(qualifier, options)
            });
        }
        let expr = self.expr()?;
        if self.sees("AS (") {
            self.advance();
            let aliases = self.parenthesized_list(Self::ident)?;
            return Ok(SelectItem::ExprWithAliases { expr, aliases });
        }
        Ok(match self.alias()? {
            Some(alias) => SelectItem::ExprWithAlias { expr, alias },
            None => SelectItem::UnnamedExpr(expr),
        })
    }

    fn except(&mut self) -> Result<Option<ExceptSelectItem>> {
        if self.starts_query(self.at + 2) || !self.eat("EXCEPT (") {
            return Ok(None);
        }
        let column = |p: &mut Self| match p.ahead(1).text {
            "." => p.unsupported("A qualified or nested name in * EXCEPT"),
            _ => p.ident(),
        };
        let except = ExceptSelectItem {
            first_element: column(self)?,
            additional_elements: self.list_after(",", column)?,
        };
        self.expect(")")?;
        Ok(Some(except))
    }

    fn lateral_view(&mut self) -> Result<LateralView> {
        let outer = self.eat("OUTER");
        let generator = self.dotted_idents()?;
        let lateral_view = self.nested(|p| p.call(generator.into()))?;
        // Databricks lets the table's alias be left out.
        let table = self
            .sees_unreserved_name()
            .then(|| self.ident())
            .transpose()?;
        let has_columns = self.eat("AS") || self.sees_unreserved_name();
        let columns = has_columns.then(|| self.list(Self::ident)).transpose()?;
        Ok(LateralView {
            lateral_view,
            lateral_view_name: vec![table.unwrap_or_else(|| "__lateral_view".into())].into(),
            lateral_col_alias: columns.unwrap_or_default(),
            outer,
        })
    }

    fn group_by(&mut self) -> Result<GroupByExpr> {
        if !self.sees("ALL ,") && self.eat("ALL") {
            return Ok(GroupByExpr::All(Vec::new()));
        }
        let keys = self.list(Self::grouping_key)?;
        let modifier = if self.eat("WITH ROLLUP") {
            Some(GroupByWithModifier::Rollup)
        } else if self.eat("WITH CUBE") {
            Some(GroupByWithModifier::Cube)
        } else {
            let sets = self.after("GROUPING SETS", Self::grouping_sets)?;
            sets.map(|sets| GroupByWithModifier::GroupingSets(Expr::GroupingSets(sets)))
        };
        Ok(GroupByExpr::Expressions(keys, Vec::from_iter(modifier)))
    }

    fn grouping_key(&mut self) -> Result<Expr> {
        let opens_list = self.ahead(1).is("(");
        if opens_list && self.eat("ROLLUP") {
            self.grouping_sets().map(Expr::Rollup)
        } else if opens_list && self.eat("CUBE") {
            self.grouping_sets().map(Expr::Cube)
        } else if self.eat("GROUPING SETS") {
            self.grouping_sets().map(Expr::GroupingSets)
        } else if self.eat("( )") {
            Ok(Expr::GroupingSets(vec![Vec::new()]))
        } else {
            self.expr()
        }
    }

    fn grouping_sets(&mut self) -> Result<Vec<Vec<Expr>>> {
        self.parenthesized_list(|p| {
            if p.eat("( )") {
                return Ok(Vec::new());
            }
            if p.sees("ROLLUP (") || p.sees("CUBE (") || p.sees("GROUPING SETS") {
                return p.unsupported("A grouping construct inside another");
            }
            p.expr().map(cells)
        })
    }

    fn named_window(&mut self) -> Result<NamedWindowDefinition> {
        let name = self.ident()?;
        self.expect("AS")?;
        let window = match self.window()? {
            WindowType::NamedWindow(other) => NamedWindowExpr::NamedWindow(other),
            WindowType::WindowSpec(spec) => NamedWindowExpr::WindowSpec(spec),
        };
        Ok(NamedWindowDefinition(name, window))
    }
}

/// The items of `(a, b)`, `(a)` or `a`.
pub(super) fn cells(row: Expr) -> Vec<Expr> {
    match row {
        Expr::Tuple(cells) => cells,
        Expr::Nested(cell) => vec![*cell],
        cell => vec![cell],
    }
}
