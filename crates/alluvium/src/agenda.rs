//! The order in which the statements of a pipeline run.
//!
//! A pipeline's definitions may stand in any order. So they are held while its other statements
//! run, and then given each after those that it reads, under the schema and the settings that it
//! had in the text.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use alluvium_catalog::QualifiedName;
use alluvium_engine::bind::{self, Request, without_live};
use alluvium_engine::plan::spark_state;
use alluvium_engine::session::Session;
use alluvium_error::bail;
use alluvium_sql::{Body, Pipeline, Statement, TableName, parse_streaming_query, trees};
use alluvium_warehouse::CurrentSchema;
use alluvium_warehouse::settings::Settings;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use itertools::Itertools;

use crate::words::{defined_names, words};

/// A statement of a job.
pub trait Scheduled {
    /// Its text.
    fn sql(&self) -> &str;

    /// Whether it is the first of a file in a folder. A `USE` ends with its file.
    fn starts_file(&self) -> bool;
}

/// Gives the statements of a job one by one.
pub struct Agenda<T> {
    unread: VecDeque<T>,
    /// How many of the unread statements belong to the pipeline.
    in_pipeline: usize,
    is_folder: bool,
    /// The last parts of the names that the pipeline defines.
    names: HashSet<String>,
    held: Vec<Held<T>>,
    ordered: VecDeque<Held<T>>,
    /// The session's current schema at the start, and its surroundings after the held statements.
    first: Option<CurrentSchema>,
    last: Option<Surroundings>,
}

struct Held<T> {
    item: T,
    surroundings: Surroundings,
    /// `None` for a statement that defines nothing, or does not parse.
    links: Option<Links>,
}

#[derive(Clone)]
struct Surroundings {
    schema: CurrentSchema,
    settings: Arc<Settings>,
}

/// What a definition writes and reads.
struct Links {
    target: QualifiedName,
    is_flow: bool,
    is_plain_view: bool,
    reads: Vec<QualifiedName>,
}

#[derive(PartialEq)]
enum Role {
    /// Defines a streaming table, a materialized view, a flow or a live view.
    Dataset,
    View,
    /// Only sets up the session or a schema.
    Setup,
    Other,
}

fn role(sql: &str) -> Role {
    const QUALIFIERS: [&str; 6] = ["or", "replace", "refresh", "temporary", "temp", "private"];
    // No statement needs more than its first words to tell, and some are very long.
    let start = words(&sql[..sql.floor_char_boundary(200)]);
    let mut start = start
        .iter()
        .map(String::as_str)
        .filter(|word| !QUALIFIERS.contains(word));
    match (start.next(), start.next()) {
        (Some("create"), Some("streaming" | "materialized" | "live" | "incremental" | "flow"))
        | (Some("apply" | "auto"), _) => Role::Dataset,
        (Some("create"), Some("view")) => Role::View,
        (Some("set" | "use"), _)
        | (Some("create"), Some("schema" | "database" | "catalog" | "widget")) => Role::Setup,
        _ => Role::Other,
    }
}

impl<T: Scheduled> Agenda<T> {
    /// The statements of one script. They keep their order, unless they start with nothing but a
    /// pipeline in which a definition names one that comes later.
    pub fn of_script(items: Vec<T>) -> Self {
        let end = items
            .iter()
            .rposition(|item| role(item.sql()) == Role::Dataset)
            .map_or(0, |last| last + 1);
        let end = end
            + items[end..]
                .iter()
                .take_while(|item| end > 0 && role(item.sql()) == Role::View)
                .count();
        let (mut mentioned, mut defined, mut looks_ahead) = (HashSet::new(), HashSet::new(), false);
        let is_pipeline = Self::is_pipeline(&items[..end]);
        for sql in items[..end]
            .iter()
            .map(T::sql)
            .filter(|sql| is_pipeline && role(sql) != Role::Setup)
        {
            let (own, words) = (defined_names(sql), words(sql));
            let is_flow = words
                .iter()
                .take(2)
                .any(|word| ["flow", "apply", "auto"].contains(&word.as_str()));
            // A table that is defined again was there for those before it. Its flows come after it.
            looks_ahead |= own
                .iter()
                .any(|name| mentioned.contains(name) && (is_flow || !defined.contains(name)));
            mentioned.extend(
                words
                    .into_iter()
                    .filter(|word| !own.contains(word) || (is_flow && !defined.contains(word))),
            );
            defined.extend(own.into_iter().filter(|_| !is_flow));
        }
        Self::new(items, if looks_ahead { end } else { 0 }, false)
    }

    /// Statements that keep their order.
    pub fn as_written(items: Vec<T>) -> Self {
        Self::new(items, 0, false)
    }

    /// The statements of all files of a folder, which are one pipeline.
    pub fn of_folder(items: Vec<T>) -> Self {
        let count = items.len();
        Self::new(items, count, true)
    }

    /// Whether `items` only define a pipeline, or its settings.
    pub fn is_pipeline(items: &[T]) -> bool {
        items.iter().all(|item| role(item.sql()) != Role::Other)
    }

    fn new(items: Vec<T>, in_pipeline: usize, is_folder: bool) -> Self {
        let definitions = items[..in_pipeline]
            .iter()
            .map(T::sql)
            .filter(|sql| matches!(role(sql), Role::Dataset | Role::View));
        let names = definitions.flat_map(defined_names).collect();
        Self {
            unread: items.into(),
            in_pipeline,
            is_folder,
            names,
            held: Vec::new(),
            ordered: VecDeque::new(),
            first: None,
            last: None,
        }
    }

    /// The next statement to run in `ctx`, which this prepares for it. After an error, the held
    /// statements are left out.
    pub fn next(&mut self, ctx: &SessionContext) -> Result<Option<T>> {
        let session = Session::of(&*ctx.state_ref().read())?;
        while self.in_pipeline > 0
            && let Some(item) = self.unread.pop_front()
        {
            self.in_pipeline -= 1;
            let first = self
                .first
                .get_or_insert_with(|| session.current_schema().clone());
            if item.starts_file() {
                *session.current_schema() = first.clone();
            }
            match role(item.sql()) {
                Role::Setup => return Ok(Some(item)),
                Role::Other
                    if !words(item.sql())
                        .iter()
                        .any(|word| self.names.contains(word)) =>
                {
                    return Ok(Some(item));
                }
                _ => self.held.push(Held {
                    item,
                    surroundings: Surroundings::of(&session),
                    links: None,
                }),
            }
        }
        if !self.held.is_empty() {
            let last = self.last.insert(Surroundings::of(&session));
            for held in &mut self.held {
                held.surroundings.enter(&session, last)?;
                held.links = Links::of(ctx, held.item.sql(), &held.surroundings.schema);
            }
            last.enter(&session, last)?;
            self.ordered = in_order(std::mem::take(&mut self.held), self.is_folder)?;
        }
        if let Some(last) = &self.last {
            let next = self.ordered.pop_front();
            next.as_ref()
                .map_or(last, |next| &next.surroundings)
                .enter(&session, last)?;
            match next {
                Some(next) => return Ok(Some(next.item)),
                None => self.last = None,
            }
        }
        Ok(self.unread.pop_front())
    }
}

impl Surroundings {
    fn of(session: &Session) -> Self {
        Self {
            schema: session.current_schema().clone(),
            settings: session.settings(),
        }
    }

    /// A setting that had no value here has the one that it has in `last`, so that a `SET` in any
    /// file serves the whole pipeline.
    fn enter(&self, session: &Session, last: &Self) -> Result<()> {
        *session.current_schema() = self.schema.clone();
        let mut settings = last.settings.as_ref().clone();
        self.settings
            .iter()
            .try_for_each(|(key, value)| settings.set(key, value).map(drop))?;
        session.change_settings(|own| *own = settings);
        Ok(())
    }
}

impl Links {
    fn of(ctx: &SessionContext, sql: &str, schema: &CurrentSchema) -> Option<Self> {
        let full = |name: &TableName| schema.entry_name(&without_live(name)).ok();
        let statement = bind::parse(&spark_state(ctx), sql, &mut Request::default()).ok()?;
        let (target, query, is_flow) = match &statement {
            Statement::CreateView(view) => (&view.name, view.sql.as_str(), false),
            Statement::Pipeline(sql) => match sql.as_ref() {
                Pipeline::CreateFlow { table, flow, .. } => (table, flow.sql.as_str(), true),
                Pipeline::Create(create) => match &create.body {
                    Body::Query(query) => (&create.name, query.as_str(), false),
                    Body::Flow(flow) => (&create.name, flow.sql.as_str(), false),
                    Body::None => (&create.name, "", false),
                },
                _ => return None,
            },
            _ => return None,
        };
        let read = parse_streaming_query(query)
            .map(|query| trees::table_names(&query))
            .unwrap_or_default();
        Some(Self {
            target: full(target)?,
            is_flow,
            is_plain_view: matches!(&statement, Statement::CreateView(view) if !view.is_for_pipelines),
            reads: read.iter().filter_map(full).collect(),
        })
    }
}

/// Keeps the order of the text as far as the dependencies allow.
fn in_order<T>(held: Vec<Held<T>>, is_folder: bool) -> Result<VecDeque<Held<T>>> {
    let (mut waiting, others): (Vec<_>, Vec<_>) =
        held.into_iter().partition(|held| held.links.is_some());
    let mut ordered = VecDeque::new();
    while !waiting.is_empty() {
        let links = waiting
            .iter()
            .filter_map(|held| held.links.as_ref())
            .collect_vec();
        let waits_for = |own: usize, other: usize| match (links[own], links[other]) {
            (one, another) if one.target == another.target && one.is_flow != another.is_flow => {
                one.is_flow
            }
            (one, another) if one.target == another.target => other < own,
            // In a script, a name that a later plain view takes may mean a table until then.
            (_, another)
                if another.is_plain_view
                    && !is_folder
                    && links[own].is_plain_view
                    && other > own =>
            {
                false
            }
            (one, another) => one.reads.contains(&another.target),
        };
        let ready =
            (0..links.len()).find(|own| !(0..links.len()).any(|other| waits_for(*own, other)));
        match ready {
            Some(ready) => ordered.push_back(waiting.remove(ready)),
            None if is_folder => bail!(
                CYCLIC_PIPELINE,
                "none of {} can be defined first, as each reads one of the others",
                links.iter().map(|own| &own.target).unique().join(", ")
            ),
            None => ordered.push_back(waiting.remove(0)),
        }
    }
    ordered.extend(others);
    Ok(ordered)
}
