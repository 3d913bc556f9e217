//! `BEGIN TRANSACTION`, `COMMIT` and `ROLLBACK`.

use std::fmt;
use std::sync::Arc;

use alluvium_engine::Work;
use alluvium_engine::bind::Context;
use alluvium_engine::command::{Command, Driver, Outcome};
use alluvium_engine::transaction::{OpenTransaction, Written};
use alluvium_error::{Error, Kind, bail, err};
use alluvium_exec::change::NetFeed;
use alluvium_exec::scan::ChangeFeedScan;
use alluvium_exec::write::WriteSpec;
use alluvium_log::Action;
use alluvium_sql::TransactionControl;
use datafusion::error::{DataFusionError, Result};

use crate::layout::join_new_files;

pub struct Control(TransactionControl);

pub fn bind(context: &Context, control: TransactionControl) -> Control {
    // A COMMIT that conflicts has ended its transaction, so there is nothing to run again.
    context.note_one_shot_input();
    Control(control)
}

impl fmt::Display for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            TransactionControl::Begin => "BEGIN TRANSACTION",
            TransactionControl::Commit => "COMMIT",
            TransactionControl::Rollback => "ROLLBACK",
        })
    }
}

impl Command for Control {
    /// The statements that write are judged by themselves, so a read-only session can commit.
    fn writes(&self) -> bool {
        false
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            if OpenTransaction::of_block(driver.state.config()).is_some() {
                bail!(
                    TRANSACTION_NOT_SUPPORTED::STATEMENT,
                    "{self} cannot run in BEGIN ATOMIC ... END, which commits at its end; to roll \
                     it back, SIGNAL an error"
                );
            }
            match self.0 {
                TransactionControl::Begin => begin(driver)?,
                TransactionControl::Commit => {
                    let open = take_active(driver)?;
                    commit(&open, driver).await?;
                }
                TransactionControl::Rollback => {
                    let open = driver.session.transaction().take();
                    if let Some(open) = open {
                        open.roll_back().await;
                    }
                }
            }
            Ok(Outcome::default())
        })
    }
}

fn begin(driver: &Driver) -> Result<()> {
    let mut current = driver.session.transaction();
    if let Some(open) = current.as_ref() {
        open.check_active()?;
        open.fail();
        bail!(
            TRANSACTION_ALREADY_ACTIVE,
            "a transaction is open already, and transactions do not nest; end it by ROLLBACK"
        );
    }
    *current = Some(Arc::default());
    Ok(())
}

/// A transaction that has failed stays the session's, until `ROLLBACK`.
fn take_active(driver: &Driver) -> Result<Arc<OpenTransaction>> {
    let mut current = driver.session.transaction();
    if let Some(open) = current.as_ref() {
        open.check_active()?;
    }
    Ok(current.take().ok_or_else(|| {
        err!(
            NO_ACTIVE_TRANSACTION,
            "there is no transaction to commit; outside BEGIN TRANSACTION each statement commits \
             by itself"
        )
    })?)
}

/// Ends `open`, and makes its changes one version.
pub(crate) fn commit<'a>(open: &'a OpenTransaction, driver: &'a Driver) -> Work<'a, ()> {
    Box::pin(async move {
        let Some(mut ending) = open.end()? else {
            return Ok(());
        };
        let driver = &driver.in_transaction(Arc::default());
        if ending.written.has_several_statements() {
            write_feed(&mut ending.written, driver).await?;
            join_new_files(&mut ending.written, driver).await?;
        }
        ending.commit(driver).await.map_err(for_transaction)
    })
}

async fn write_feed(written: &mut Written, driver: &Driver) -> Result<()> {
    let Some(changes) = written.draft.unwritten_feed() else {
        return Ok(());
    };
    let location = written.table.log.location();
    let feed = NetFeed {
        write: WriteSpec::new(location.url().clone(), Arc::clone(&changes.table)),
        changes: ChangeFeedScan::of(location, changes)?,
        revisits_rows: written.draft.revisits_rows(),
        session: driver.state.as_ref(),
        context: Arc::clone(&driver.task),
    };
    let actions = feed.write().await?;
    written.track(&actions);
    let files = actions.into_iter().filter_map(|action| match action {
        Action::Cdc(file) => Some(file),
        _ => None,
    });
    written.draft.set_feed(files.collect());
    Ok(())
}

/// Rewords a conflict, which speaks of a single statement.
fn for_transaction(error: DataFusionError) -> DataFusionError {
    let conflict = Error::find(&error).filter(|found| found.class().kind() == Kind::Conflict);
    let Some((conflict, version)) =
        conflict.and_then(|conflict| Some((conflict, conflict.winning_version()?)))
    else {
        return error;
    };
    let message = conflict.message().replace(" statement", " transaction");
    let message = format!("the transaction was rolled back: {message}");
    Error::new(conflict.class(), message)
        .lost_to(version)
        .into()
}
