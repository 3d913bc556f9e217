//! The variables of a session and of the blocks that are running.

use std::collections::BTreeMap;
use std::sync::Arc;

use alluvium_error::{Result, bail};
use alluvium_spark::same_name;
use alluvium_sql::ast;
use datafusion::common::ScalarValue;
use parking_lot::Mutex;

/// The type of a variable is that of its value, which may be null.
#[derive(Debug, Clone)]
pub struct Variable {
    pub value: ScalarValue,
    /// What `SET VAR name = DEFAULT` computes.
    pub default: Option<Arc<ast::Expr>>,
}

/// The variables of one session, block, call of a procedure or row of a `FOR` loop.
#[derive(Debug, Default)]
pub struct Frame {
    /// Its last parts may stand before a variable's name: `system.session`, or a label.
    qualifier: Vec<String>,
    is_read_only: bool,
    /// By lower-case name.
    variables: Mutex<BTreeMap<String, Variable>>,
}

impl Frame {
    pub(crate) fn of_session() -> Arc<Self> {
        let qualifier = vec!["system".to_owned(), "session".to_owned()];
        Arc::new(Self {
            qualifier,
            ..Self::default()
        })
    }

    pub fn local(
        label: Option<&String>,
        values: impl IntoIterator<Item = (String, ScalarValue)>,
        is_read_only: bool,
    ) -> Arc<Self> {
        let variable = |(name, value): (String, _)| {
            (
                name.to_lowercase(),
                Variable {
                    value,
                    default: None,
                },
            )
        };
        Arc::new(Self {
            qualifier: label.into_iter().cloned().collect(),
            is_read_only,
            variables: Mutex::new(values.into_iter().map(variable).collect()),
        })
    }

    /// Returns a function that gives all variables the values that they have now.
    pub fn saved(&self) -> impl Fn() + Send + Sync {
        let values = self.variables.lock().clone();
        move || self.variables.lock().clone_from(&values)
    }

    /// The place of `path` in this frame, whether or not there is such a variable.
    pub fn place(self: &Arc<Self>, path: &[impl AsRef<str>]) -> Option<Place> {
        let (name, qualifier) = path.split_last()?;
        let own = &self.qualifier[self.qualifier.len().checked_sub(qualifier.len())?..];
        let is_here = own
            .iter()
            .zip(qualifier)
            .all(|(own, given)| same_name(own, given.as_ref()));
        is_here.then(|| Place {
            frame: Arc::clone(self),
            name: name.as_ref().to_lowercase(),
        })
    }
}

/// Where a variable is kept.
#[derive(Debug, Clone)]
pub struct Place {
    frame: Arc<Frame>,
    pub name: String,
}

impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.frame, &other.frame) && self.name == other.name
    }
}

impl Place {
    pub fn get(&self) -> Option<Variable> {
        self.frame.variables.lock().get(&self.name).cloned()
    }

    pub fn declare(&self, variable: Variable) {
        self.frame
            .variables
            .lock()
            .insert(self.name.clone(), variable);
    }

    /// `value` must have the variable's type.
    pub fn assign(&self, value: ScalarValue) {
        if let Some(variable) = self.frame.variables.lock().get_mut(&self.name) {
            variable.value = value;
        }
    }

    /// Returns whether there was such a variable.
    pub fn remove(&self) -> bool {
        self.frame.variables.lock().remove(&self.name).is_some()
    }
}

/// The frames that a statement sees, the innermost last.
#[derive(Debug, Clone, Default)]
pub struct Variables(pub Vec<Arc<Frame>>);

impl Variables {
    pub fn find(&self, path: &[impl AsRef<str>]) -> Option<(Place, Variable)> {
        let mut places = self.0.iter().rev().filter_map(|frame| frame.place(path));
        places.find_map(|place| place.get().map(|variable| (place, variable)))
    }

    /// A variable that a statement assigns to.
    pub fn target(&self, path: &[String]) -> Result<(Place, Variable)> {
        match self.find(path) {
            Some((place, _)) if place.frame.is_read_only => bail!(
                UNRESOLVED_VARIABLE,
                "{} is a column of a FOR loop's row, and cannot be set",
                place.name
            ),
            Some(found) => Ok(found),
            None => bail!(
                UNRESOLVED_VARIABLE,
                "there is no variable {}; DECLARE it first",
                path.join(".")
            ),
        }
    }
}
