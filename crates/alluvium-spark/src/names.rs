//! Names for what the binder adds to a plan.

use std::sync::atomic::{AtomicU64, Ordering};

/// A name that no other column or relation has, so that plans combine without renaming.
pub fn fresh_name(hint: &str) -> String {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let hint: String = hint.chars().take(32).collect();
    format!("{hint}#{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// `name` without what [`fresh_name`] has added to it.
pub fn name_hint(name: &str) -> &str {
    name.split('#').next().unwrap_or(name)
}
