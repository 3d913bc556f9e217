//! The settings of stores under Hadoop's names and `object_store`'s, and which of them are secret.

use std::sync::LazyLock;

use datafusion::error::Result;
use object_store::Error as StoreError;
use regex::Regex;
use url::Url;

use crate::error::Error;
use crate::settings::{INSTANCE_CREDENTIALS, Settings};

const REDACTED: &str = "*********(redacted)";
const NATIVE_PREFIXES: [&str; 3] = ["aws_", "azure_", "google_"];
const CONNECTION_STRING: &str = "azure_storage_connection_string";

/// Those that end in a dot go on with the host name of an Azure account.
const HADOOP_KEYS: [(&str, &str); 9] = [
    ("fs.s3a.access.key", "aws_access_key_id"),
    ("fs.s3a.secret.key", "aws_secret_access_key"),
    ("fs.s3a.session.token", "aws_session_token"),
    ("fs.s3a.endpoint", "aws_endpoint"),
    ("fs.s3a.endpoint.region", "aws_region"),
    (
        "fs.s3a.path.style.access",
        "aws_virtual_hosted_style_request",
    ),
    ("fs.azure.account.key.", "azure_storage_account_key"),
    ("fs.azure.sas.fixed.token.", "azure_storage_sas_token"),
    (
        "fs.gs.auth.service.account.json.keyfile",
        "google_service_account",
    ),
];

const CONNECTION_PARTS: [(&str, &str); 5] = [
    ("AccountName", "azure_storage_account_name"),
    ("AccountKey", "azure_storage_account_key"),
    ("BlobEndpoint", "azure_storage_endpoint"),
    ("SharedAccessSignature", "azure_storage_sas_token"),
    ("UseDevelopmentStorage", "azure_storage_use_emulator"),
];

pub(crate) fn is_setting(key: &str) -> bool {
    is_native(&key.to_ascii_lowercase())
        || key.trim_start_matches("spark.hadoop.").starts_with("fs.")
}

fn is_native(key: &str) -> bool {
    NATIVE_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

pub(crate) fn check_setting(key: &str) -> Result<()> {
    let native = key.to_ascii_lowercase();
    let known = [
        from_hadoop(key).is_some() || native == CONNECTION_STRING,
        #[cfg(feature = "aws")]
        native
            .parse::<object_store::aws::AmazonS3ConfigKey>()
            .is_ok(),
        #[cfg(feature = "azure")]
        native
            .parse::<object_store::azure::AzureConfigKey>()
            .is_ok(),
        #[cfg(feature = "gcp")]
        native.parse::<object_store::gcp::GoogleConfigKey>().is_ok(),
    ];
    match known.contains(&true) {
        true => Ok(()),
        false => Err(Error::unsupported(format!("The store setting {key}"))),
    }
}

/// `object_store`'s name for a key, and the Azure account that it is for, if any.
fn from_hadoop(key: &str) -> Option<(&'static str, &str)> {
    let key = key.trim_start_matches("spark.hadoop.");
    HADOOP_KEYS.iter().find_map(|(hadoop, native)| {
        let rest = key
            .strip_prefix(hadoop)
            .filter(|rest| rest.is_empty() != hadoop.ends_with('.'))?;
        Some((*native, rest.split('.').next()?))
    })
}

pub(crate) fn is_secret(key: &str) -> bool {
    static SECRET: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)secret|password|token|(access|account|master|sas)[._]key|connection_string|customer_key").expect("a valid pattern")
    });
    SECRET.is_match(key)
}

/// A setting's value as output may have it.
pub(crate) fn shown<'a>(key: &str, value: &'a str) -> &'a str {
    if is_secret(key) { REDACTED } else { value }
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct StoreOptions {
    stated: Vec<(String, String)>,
    pub(super) instance_credentials: bool,
}

impl StoreOptions {
    pub fn of(settings: &Settings) -> Self {
        let stated = settings.iter().filter(|(key, _)| is_setting(key));
        Self {
            stated: stated
                .map(|(key, value)| (key.to_owned(), value.trim_matches(['\'', '"']).to_owned()))
                .collect(),
            instance_credentials: settings.is_on(INSTANCE_CREDENTIALS),
        }
    }

    /// Under `object_store`'s names: the environment's, and after them the session's own.
    pub(super) fn for_url(&self, url: &Url) -> Vec<(String, String)> {
        let stated: Vec<_> = self
            .stated
            .iter()
            .flat_map(|(key, value)| translate(key, value, url))
            .collect();
        // Credentials come from one place, lest a key be paired with another key's token.
        let is_replaced = |key: &str| {
            is_secret(key)
                && stated.iter().any(|(own, _)| {
                    is_secret(own) && own.split('_').next() == key.split('_').next()
                })
        };
        let variables = std::env::vars_os()
            .filter_map(|(key, value)| Some((key.into_string().ok()?, value.into_string().ok()?)));
        let inherited = variables.flat_map(|(key, value)| translate(&key, &value, url));
        let mut options: Vec<_> = inherited
            .filter(|(key, value)| !value.is_empty() && !is_replaced(key))
            .collect();
        options.extend(stated);
        options
    }

    pub(super) fn secrets(&self, url: &Url) -> Secrets {
        // A shorter text would also be found where it stands for something else.
        const SHORTEST: usize = 6;
        let options = self
            .for_url(url)
            .into_iter()
            .filter(|(key, value)| is_secret(key) && value.len() >= SHORTEST);
        Secrets(options.map(|(_, value)| value).collect())
    }
}

fn translate(key: &str, value: &str, url: &Url) -> Vec<(String, String)> {
    let native = key.to_ascii_lowercase();
    let is_for = |account: &str| {
        url.username().is_empty()
            || url.host_str().and_then(|host| host.split('.').next()) == Some(account)
    };
    let pairs = match from_hadoop(key) {
        Some((key @ "aws_endpoint", _)) if !value.contains("://") => {
            vec![(key, format!("https://{value}"))]
        }
        Some((key @ "aws_virtual_hosted_style_request", _)) => {
            vec![(key, value.eq_ignore_ascii_case("false").to_string())]
        }
        Some((key, "")) => vec![(key, value.to_owned())],
        Some((key, account)) if is_for(account) => vec![
            (key, value.to_owned()),
            ("azure_storage_account_name", account.to_owned()),
        ],
        None if native == CONNECTION_STRING => {
            let parts = value.split(';').filter_map(|part| part.split_once('='));
            let known = |(name, value): (&str, &str)| {
                Some((
                    CONNECTION_PARTS.iter().find(|part| part.0 == name)?.1,
                    value.to_owned(),
                ))
            };
            parts.filter_map(known).collect()
        }
        None if is_native(&native) => vec![(native.as_str(), value.to_owned())],
        _ => Vec::new(),
    };
    pairs
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value))
        .collect()
}

/// What a store's errors must not show. Servers quote requests in their answers.
#[derive(Clone)]
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub fn scrub(&self, mut error: StoreError) -> StoreError {
        static SIGNATURE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\bsig=[^&\s]+").expect("a valid pattern"));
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
            let clean = SIGNATURE.replace_all(&clean, REDACTED);
            if clean != text {
                *source = clean.into();
            }
        }
        error
    }
}
