//! Translating store settings to `object_store`'s option names. A setting may use that name,
//! Hadoop's key, or an Azure connection string.

use datafusion::error::Result;

use crate::errors;

pub const INSTANCE_CREDENTIALS: &str = "alluvium.stores.instanceCredentials";
pub(super) const S3_ENDPOINT: &str = "aws_endpoint";
pub(super) const S3_REGION: &str = "aws_region";
pub(super) const S3_VIRTUAL_HOSTS: &str = "aws_virtual_hosted_style_request";
pub(super) const AZURE_ACCOUNT: &str = "azure_storage_account_name";
pub(super) const AZURE_ENDPOINT: &str = "azure_storage_endpoint";
pub(super) const AZURE_KEY: &str = "azure_storage_account_key";
pub(super) const AZURE_SAS: &str = "azure_storage_sas_key";
const CONNECTION_STRING: &str = "azure_storage_connection_string";

const NATIVE_PREFIXES: [&str; 3] = ["aws_", "azure_", "google_"];
/// Options that are not accepted, because the bucket always comes from the table's URL.
const BUCKETS: [&str; 3] = ["aws_bucket", "azure_container_name", "google_bucket"];

/// Hadoop's keys and their `object_store` options. A key that ends in a dot is followed by an Azure
/// account's host name, as in `fs.azure.account.key.acme.dfs.core.windows.net`.
const HADOOP_KEYS: [(&str, &str); 9] = [
    ("fs.s3a.access.key", "aws_access_key_id"),
    ("fs.s3a.secret.key", "aws_secret_access_key"),
    ("fs.s3a.session.token", "aws_session_token"),
    ("fs.s3a.endpoint", S3_ENDPOINT),
    ("fs.s3a.endpoint.region", S3_REGION),
    ("fs.s3a.path.style.access", S3_VIRTUAL_HOSTS),
    ("fs.azure.account.key.", AZURE_KEY),
    ("fs.azure.sas.fixed.token.", AZURE_SAS),
    (
        "fs.gs.auth.service.account.json.keyfile",
        "google_service_account",
    ),
];

const CONNECTION_PARTS: [(&str, &str); 5] = [
    ("AccountName", AZURE_ACCOUNT),
    ("AccountKey", AZURE_KEY),
    ("BlobEndpoint", AZURE_ENDPOINT),
    ("SharedAccessSignature", AZURE_SAS),
    ("UseDevelopmentStorage", "azure_storage_use_emulator"),
];

/// Whether `key` has the prefix of a store setting, such as `aws_` or `fs.`. It may still be
/// unknown: see [`check_setting`].
pub fn is_setting(key: &str) -> bool {
    let lower = key.to_ascii_lowercase();
    NATIVE_PREFIXES
        .iter()
        .any(|prefix| lower.starts_with(prefix))
        || lower.trim_start_matches("spark.hadoop.").starts_with("fs.")
}

pub fn check_setting(key: &str) -> Result<()> {
    match key.eq_ignore_ascii_case(CONNECTION_STRING) || !translate(key, "").is_empty() {
        true => Ok(()),
        false => Err(errors::unsupported(format!("The store setting {key}"))),
    }
}

/// The Azure account that a Hadoop key names, if the key applies to only one account.
pub(super) fn account_of(key: &str) -> Option<&str> {
    from_hadoop(key)?
        .1
        .split('.')
        .next()
        .filter(|account| !account.is_empty())
}

/// The options that one setting stands for, under their canonical names. A connection string gives
/// several, and an unknown key none.
pub(super) fn translate(key: &str, value: &str) -> Vec<(String, String)> {
    let own = |value: String, name: &str| vec![(name.to_owned(), value)];
    match from_hadoop(key).map(|(name, _)| name) {
        Some(S3_ENDPOINT) if !value.is_empty() && !value.contains("://") => {
            own(format!("https://{value}"), S3_ENDPOINT)
        }
        Some(S3_VIRTUAL_HOSTS) => {
            let opposite = value
                .to_ascii_lowercase()
                .parse()
                .map(|is_on: bool| (!is_on).to_string());
            own(
                opposite.unwrap_or_else(|_| value.to_owned()),
                S3_VIRTUAL_HOSTS,
            )
        }
        Some(name) => own(value.to_owned(), name),
        None if key.eq_ignore_ascii_case(CONNECTION_STRING) => from_connection_string(value),
        None => canonical(&key.to_ascii_lowercase())
            .map(|name| (name, value.to_owned()))
            .into_iter()
            .collect(),
    }
}

/// The `object_store` option for a Hadoop key, and the Azure host name that ends the key, if any.
fn from_hadoop(key: &str) -> Option<(&'static str, &str)> {
    let key = key.trim_start_matches("spark.hadoop.");
    HADOOP_KEYS.iter().find_map(|(hadoop, native)| {
        let rest = key.strip_prefix(hadoop)?;
        (rest.is_empty() != hadoop.ends_with('.')).then_some((*native, rest))
    })
}

fn from_connection_string(text: &str) -> Vec<(String, String)> {
    let part = |wanted: &str| {
        let mut parts = text.split(';').filter_map(|part| part.split_once('='));
        let (_, value) = parts.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted))?;
        Some(value.trim().to_owned())
    };
    let implied_endpoint = || {
        let protocol = part("DefaultEndpointsProtocol").unwrap_or_else(|| "https".to_owned());
        Some(format!(
            "{protocol}://{}.blob.{}",
            part("AccountName")?,
            part("EndpointSuffix")?
        ))
    };
    let option = |(name, option): &(&str, &str)| {
        let value =
            part(name).or_else(|| implied_endpoint().filter(|_| *option == AZURE_ENDPOINT))?;
        Some(((*option).to_owned(), value))
    };
    CONNECTION_PARTS.iter().filter_map(option).collect()
}

fn canonical(key: &str) -> Option<String> {
    let prefix = *NATIVE_PREFIXES
        .iter()
        .find(|prefix| key.starts_with(**prefix))?;
    let name: Option<String> = match prefix {
        #[cfg(feature = "aws")]
        "aws_" => key
            .parse()
            .ok()
            .map(|key: object_store::aws::AmazonS3ConfigKey| key.as_ref().to_owned()),
        #[cfg(feature = "azure")]
        "azure_" => key
            .parse()
            .ok()
            .map(|key: object_store::azure::AzureConfigKey| key.as_ref().to_owned()),
        #[cfg(feature = "gcp")]
        "google_" => key
            .parse()
            .ok()
            .map(|key: object_store::gcp::GoogleConfigKey| key.as_ref().to_owned()),
        _ => None,
    };
    // `object_store` names HTTP client options without a prefix (`timeout` for `aws_timeout`).
    let name = format!("{prefix}{}", name?.trim_start_matches(prefix));
    (!BUCKETS.contains(&name.as_str())).then_some(name)
}
