//! Scripting: variables, `EXECUTE IMMEDIATE`, blocks and the calls of procedures.
//!
//! A block is one command, which binds and runs its statements in turn. Unless it is atomic, each
//! statement commits by itself, and stays if a later one fails.

mod cursor;
pub mod execute;
mod interpreter;
mod procedure;
mod raised;
mod values;
pub mod variables;

use std::fmt;
use std::sync::Arc;

use alluvium_engine::Work;
use alluvium_engine::bind::{Context, Request};
use alluvium_engine::command::{Command, Dispatch, Driver, LateResult, Outcome};
use alluvium_error::bail;
use alluvium_sql::Block;
use datafusion::error::Result;
use futures::future::{BoxFuture, poll_fn};

use self::interpreter::Interpreter;

/// How deep procedures and `EXECUTE IMMEDIATE` may run inside each other.
const MAX_DEPTH: usize = 64;

pub struct Script {
    block: Arc<Block>,
    request: Request,
    dispatch: Dispatch,
    result: LateResult,
}

pub fn bind(context: &Context, block: &Arc<Block>, dispatch: Dispatch) -> Script {
    // After a conflict only the statement that lost may run again, and not those before it.
    context.note_one_shot_input();
    let request = Request {
        parameters: context.env.parameters.clone(),
        depth: context.depth,
        ..Request::default()
    };
    Script {
        block: Arc::clone(block),
        request,
        dispatch,
        result: LateResult::default(),
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BEGIN ... END")
    }
}

impl Command for Script {
    fn writes(&self) -> bool {
        self.block.may_write()
    }

    fn late_result(&self) -> Option<&LateResult> {
        Some(&self.result)
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            let interpreter = Interpreter::new(driver, self.dispatch, &self.result);
            interpreter
                .run(&self.block, self.request.clone())
                .await
                .map_err(raised::Raised::into_error)?;
            Ok(Outcome::default())
        })
    }
}

fn deeper(depth: usize) -> Result<usize> {
    if depth >= MAX_DEPTH {
        bail!(
            MAX_NESTED_PROCEDURE_CALLS_EXCEEDED,
            "procedures and EXECUTE IMMEDIATE run more than {MAX_DEPTH} levels inside each other"
        );
    }
    Ok(depth + 1)
}

/// Polling nested futures recurses, so this grows the stack when it runs low.
async fn on_enough_stack<T>(mut work: BoxFuture<'_, T>) -> T {
    // Planning one statement takes far more stack than a level of a recursive function does.
    poll_fn(|context| stacker::maybe_grow(1 << 20, 8 << 20, || work.as_mut().poll(context))).await
}
