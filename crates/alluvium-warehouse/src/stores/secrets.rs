//! Recognising secret settings, and keeping them out of results, errors and table metadata.

use std::sync::LazyLock;

use alluvium_error::bail;
use alluvium_sql::{Alteration, CatalogChange, Pipeline, Statement};
use datafusion::error::Result;
use object_store::Error as StoreError;
use regex::Regex;

use super::names::is_setting;
use super::options::Config;

const REDACTED: &str = "*********(redacted)";

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

static SECRET_WORD: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)secret|password|token|(access|account|master|sas|private)[._]?key|connection_string|customer_key|encryption\.key",
    )
});
/// A password or a signature in a URL.
static IN_URL: LazyLock<Regex> = LazyLock::new(|| regex(r"\b[^/\s:@]+:[^/\s@]+@|\bsig=[^&\s]+"));

/// Starts the settings that give `secret('scope', 'key')` its values.
pub const SECRET_PREFIX: &str = "alluvium.secret.";

/// Whether `key` is a setting, or an option of `read_kafka`, that holds a secret.
pub fn is_secret(key: &str) -> bool {
    static OF_KAFKA: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?i)^kafka\..*(password|jaas\.config|key\.pem|keystore\.key)$"));
    (is_setting(key) && SECRET_WORD.is_match(key))
        || key.starts_with(SECRET_PREFIX)
        || OF_KAFKA.is_match(key)
}

/// A setting's value for display. As in Spark, it is redacted if the key or the value contains a
/// word such as `secret` or `password`.
pub fn shown<'a>(key: &str, value: &'a str) -> &'a str {
    let in_url = is_setting(key) && IN_URL.is_match(value);
    match in_url || SECRET_WORD.is_match(key) || SECRET_WORD.is_match(value) {
        true => REDACTED,
        false => value,
    }
}

/// The name of a secret setting that `sql` mentions. This searches the text, so it also works on
/// SQL that does not parse.
pub fn secret_in(sql: &str) -> Option<&str> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r"[\w.]+"));
    // An unquoted connection string is split into statements at its semicolons, so its secret parts
    // can appear without the setting's key.
    static PART: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?i)\b(AccountKey|SharedAccessSignature)="));
    let key = WORD.find_iter(sql).find(|word| is_secret(word.as_str()));
    Some(key.or_else(|| PART.captures(sql)?.get(1))?.as_str())
}

/// Refuses a statement that would put a secret into a table's log or the catalog.
pub fn check_records_no_secret(statement: &Statement) -> Result<()> {
    if let Statement::CreateRoutine(routine) = statement
        && let Some(option) = secret_in(&routine.body).filter(|key| !is_setting(key))
        && !routine.body.to_ascii_lowercase().contains("secret(")
    {
        bail!(
            UNSUPPORTED_FEATURE,
            "{option} would be recorded for all to read; give it as secret('scope', 'key')"
        );
    }
    let lists = match statement {
        Statement::CreateTable(create) => vec![&create.properties, &create.options],
        Statement::CreateView(create) => vec![&create.properties],
        Statement::Pipeline(sql) if let Pipeline::Create(create) = sql.as_ref() => {
            vec![&create.properties]
        }
        Statement::AlterTable(alter) => match &alter.change {
            Alteration::SetProperties(properties) => vec![properties],
            _ => Vec::new(),
        },
        Statement::Catalog(
            CatalogChange::CreateNamespace { properties, .. }
            | CatalogChange::SetNamespaceProperties(_, properties),
        ) => vec![properties],
        _ => Vec::new(),
    };
    match lists.into_iter().flatten().find(|(key, _)| is_secret(key)) {
        Some((key, _)) => bail!(
            UNSUPPORTED_FEATURE,
            "{key} would be recorded for all to read; give it by SET or in the environment"
        ),
        None => Ok(()),
    }
}

/// Whether `path` is a signed URL, such as one with an Azure SAS. Its `?` starts the query, and is
/// not a glob wildcard.
pub fn is_signed(path: &str) -> bool {
    static SIGNED: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?i)://.*[?&](sig|[\w-]*signature)="));
    SIGNED.is_match(path)
}

/// The secret values to redact from a store's errors, as a server may quote the request it rejects.
#[derive(Clone)]
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub fn of(config: &Config) -> Self {
        // Redacting a shorter value would also hit unrelated text in the message.
        const SHORTEST: usize = 6;
        let secrets = config
            .iter()
            .filter(|(key, value)| is_secret(key) && value.len() >= SHORTEST);
        Self(secrets.map(|(_, value)| value.clone()).collect())
    }

    pub fn scrub(&self, mut error: StoreError) -> StoreError {
        use StoreError::*;
        if let Generic { source, .. }
        | NotFound { source, .. }
        | NotSupported { source }
        | AlreadyExists { source, .. }
        | Precondition { source, .. }
        | NotModified { source, .. }
        | PermissionDenied { source, .. }
        | Unauthenticated { source, .. } = &mut error
        {
            let text = source.to_string();
            let clean = self
                .0
                .iter()
                .fold(text.clone(), |text, secret| text.replace(secret, REDACTED));
            let clean = IN_URL.replace_all(&clean, REDACTED);
            if clean != text {
                *source = clean.into();
            }
        }
        error
    }
}
