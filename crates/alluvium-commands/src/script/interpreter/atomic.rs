//! `BEGIN ATOMIC ... END`: a block in a transaction of its own, which runs again after a conflict.

use std::sync::Arc;

use alluvium_engine::command::{LateResult, Retries};
use alluvium_engine::transaction::OpenTransaction;
use alluvium_sql::Block;
use futures::future::BoxFuture;

use super::{Flow, Interpreter, Jump, Scope};
use crate::transaction::commit;

impl Interpreter<'_> {
    pub(super) fn atomic_block<'a>(
        &'a self,
        block: &'a Block,
        outer: &'a Scope<'a>,
    ) -> BoxFuture<'a, Flow> {
        Box::pin(async move {
            let driver = &self.driver.for_next_statement();
            let frames = outer.request.locals.iter();
            let frames = frames.chain([&driver.session.variables]);
            let restorers = Vec::from_iter(frames.map(|frame| frame.saved()));
            let mut retries = Retries::new(driver);
            loop {
                let (open, result) = (Arc::<OpenTransaction>::default(), LateResult::default());
                let _if_cancelled = open.guard();
                let flow = self.attempt(block, outer, &open, &result).await;
                if let Err(Jump::Raise(raised) | Jump::Unhandled(raised)) = flow {
                    open.roll_back().await;
                    return Err(Jump::Raise(raised));
                }
                // An outer cursor may have moved.
                let can_run_again = open.can_run_again() && outer.cursors.is_empty();
                let Err(error) = commit(&open, driver).await else {
                    if let Some(rows) = result.take() {
                        self.result.set(rows);
                    }
                    return flow;
                };
                if !(can_run_again && retries.allow(&error, driver).await) {
                    return Err(error.into());
                }
                restorers.iter().for_each(|restore| restore());
            }
        })
    }

    async fn attempt(
        &self,
        block: &Block,
        outer: &Scope<'_>,
        open: &Arc<OpenTransaction>,
        result: &LateResult,
    ) -> Flow {
        let mut state = self.driver.state.as_ref().clone();
        state.config_mut().set_extension(Arc::clone(open));
        let driver = self.driver.with_state(state);
        let inner = Interpreter::new(&driver, self.dispatch, result);
        // The handlers around the block run only once it is rolled back.
        let scope = Scope {
            guard: None,
            ..outer.clone()
        };
        let flow = inner.plain_block(block, &scope).await;
        *self.row_count.lock() = *inner.row_count.lock();
        flow
    }
}
