//! Resolving a store's options from three layers, each overriding the one before: environment
//! variables, the session's general settings, and its settings for one Azure account.

use std::collections::BTreeMap;

use object_store::{Error, Result};
use url::Url;

use super::names::{
    AZURE_ACCOUNT, AZURE_ENDPOINT, AZURE_KEY, AZURE_SAS, S3_ENDPOINT, S3_REGION, account_of,
    is_setting, translate,
};

/// One store's options, under `object_store`'s names.
pub(super) type Config = BTreeMap<String, String>;

/// Options that are never mixed across layers: a layer that sets one discards all of them from the
/// layers below. Otherwise an access key could be paired with another key's session token.
const CREDENTIALS: [&str; 16] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
    "aws_web_identity_token_file",
    "aws_container_credentials_relative_uri",
    "aws_container_credentials_full_uri",
    AZURE_KEY,
    AZURE_SAS,
    "azure_storage_token",
    "azure_storage_client_secret",
    "azure_federated_token_file",
    "azure_use_azure_cli",
    "azure_fabric_session_token",
    "google_service_account",
    "google_service_account_key",
    "google_application_credentials",
];

#[derive(Clone, Default, PartialEq, Eq)]
pub struct StoreOptions {
    stated: Vec<(String, String)>,
    pub(super) instance_credentials: bool,
}

impl StoreOptions {
    /// Picks the store settings out of `settings`, and ignores the rest.
    pub(crate) fn new<'a>(
        settings: impl Iterator<Item = (&'a str, &'a str)>,
        instance_credentials: bool,
    ) -> Self {
        let stated = settings.filter(|(key, _)| is_setting(key));
        Self {
            stated: stated
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .collect(),
            instance_credentials,
        }
    }

    pub(super) fn for_url(&self, url: &Url) -> Result<Config> {
        let variables = std::env::vars_os()
            .filter_map(|(key, value)| Some((key.into_string().ok()?, value.into_string().ok()?)));
        self.over(&variables.collect(), url)
    }

    fn over(&self, variables: &BTreeMap<String, String>, url: &Url) -> Result<Config> {
        let Some(prefix) = prefix(url) else {
            return Ok(Config::new());
        };
        let inherited = variables
            .iter()
            .flat_map(|(key, value)| options(prefix, key, value));
        let inherited: Config = inherited.filter(|(_, value)| !value.is_empty()).collect();
        let general = self.layer(prefix, |key| account_of(key).is_none())?;
        let named = |layer: &Config| layer.get(AZURE_ACCOUNT).cloned();
        let account = account_in(url)
            .or_else(|| named(&general))
            .or_else(|| named(&inherited));
        let is_wanted = |own: &str| account.as_ref().is_none_or(|account| own == account);
        let specific = self.layer(prefix, |key| account_of(key).is_some_and(is_wanted))?;

        let mut config = Config::new();
        for mut layer in [inherited, general, specific] {
            if named(&layer).is_some_and(|own| !is_wanted(&own)) {
                layer.retain(|name, _| {
                    ![AZURE_ACCOUNT, AZURE_ENDPOINT, AZURE_KEY, AZURE_SAS].contains(&name.as_str())
                });
            }
            // `object_store` has a fixed precedence between the two names for the endpoint, and for
            // the region. Reduce each pair to one name, so that the later layer wins.
            if let Some(endpoint) = layer.remove("aws_endpoint_url_s3") {
                layer.insert(S3_ENDPOINT.to_owned(), endpoint);
            }
            if let Some(region) = layer.remove("aws_default_region") {
                layer.entry(S3_REGION.to_owned()).or_insert(region);
            }
            if CREDENTIALS.iter().any(|name| layer.contains_key(*name)) {
                config.retain(|name, _| !CREDENTIALS.contains(&name.as_str()));
            }
            config.extend(layer);
        }
        config.retain(|_, value| !value.is_empty());
        Ok(config)
    }

    /// The options from the settings whose keys pass `includes`. Settings do not record which was
    /// set last, so two spellings of one option must agree.
    fn layer(&self, prefix: &str, includes: impl Fn(&str) -> bool) -> Result<Config> {
        let mut given = BTreeMap::new();
        for (key, value) in self.stated.iter().filter(|(key, _)| includes(key)) {
            for (name, value) in options(prefix, key, value) {
                if let Some((other, earlier)) = given.insert(name.clone(), (key, value.clone()))
                    && earlier != value
                {
                    return Err(misconfigured(format!(
                        "{other} and {key} disagree on {name}; RESET one of them"
                    )));
                }
            }
        }
        Ok(given
            .into_iter()
            .map(|(name, (_, value))| (name, value))
            .collect())
    }
}

pub(super) fn misconfigured(reason: String) -> Error {
    Error::Generic {
        store: "configuration",
        source: reason.into(),
    }
}

/// The options that one setting gives the store with this `prefix`. The value is trimmed, since
/// `SET` keeps its quotes and an environment file from Windows leaves a carriage return.
fn options(prefix: &str, key: &str, value: &str) -> Vec<(String, String)> {
    let mut options = translate(key, value.trim().trim_matches(['\'', '"']).trim());
    options.extend(account_of(key).map(|account| (AZURE_ACCOUNT.to_owned(), account.to_owned())));
    options.retain(|(name, _)| name.starts_with(prefix));
    options
}

fn prefix(url: &Url) -> Option<&'static str> {
    match url.scheme() {
        "s3" | "s3a" => Some("aws_"),
        "abfs" | "abfss" | "az" | "azure" => Some("azure_"),
        "gs" => Some("google_"),
        _ => None,
    }
}

/// The account of `abfss://container@account.dfs.core.windows.net`.
fn account_in(url: &Url) -> Option<String> {
    let host = url.host_str().filter(|_| !url.username().is_empty())?;
    host.split('.').next().map(str::to_owned)
}

#[cfg(all(test, feature = "aws", feature = "azure"))]
mod tests {
    use itertools::Itertools;

    use super::*;

    /// `variables` and `stated` are space-separated `KEY=VALUE` pairs. No store is built.
    fn resolved(url: &str, variables: &str, stated: &str) -> String {
        let pairs = |list: &str| -> Vec<_> {
            let pairs = list
                .split_whitespace()
                .map(|pair| pair.split_once('=').unwrap());
            pairs
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .collect()
        };
        let options = StoreOptions {
            stated: pairs(stated),
            instance_credentials: false,
        };
        match options.over(
            &pairs(variables).into_iter().collect(),
            &url.parse().unwrap(),
        ) {
            Ok(config) => config
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .join(" "),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_session_overrides_the_environment_in_any_spelling() {
        let variables =
            "AWS_ENDPOINT_URL_S3=http://old AWS_REGION=old AWS_TIMEOUT=5s AWS_PAGER=less";
        assert_eq!(
            resolved(
                "s3a://b",
                variables,
                "spark.hadoop.fs.s3a.endpoint='new' AWS_DEFAULT_REGION=new"
            ),
            "aws_endpoint=https://new aws_region=new aws_timeout=5s"
        );
    }

    #[test]
    fn credentials_come_from_one_place() {
        let variables = "AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b AWS_SESSION_TOKEN=c";
        assert_eq!(
            resolved(
                "s3://b",
                variables,
                "fs.s3a.access.key=x fs.s3a.secret.key=y"
            ),
            "aws_access_key_id=x aws_secret_access_key=y"
        );
        assert!(resolved("s3://b", variables, "aws_sse_customer_key_base64=k").contains("token=c"));
    }

    #[test]
    fn two_spellings_must_agree() {
        assert_eq!(
            resolved("s3://b", "", "aws_region=a fs.s3a.endpoint.region=a"),
            "aws_region=a"
        );
        let refusal = resolved("s3://b", "", "aws_region=a fs.s3a.endpoint.region=b");
        assert!(
            refusal.contains("aws_region and fs.s3a.endpoint.region disagree"),
            "{refusal}"
        );
    }

    #[test]
    fn an_azure_account_gets_only_its_own_key_and_endpoint() {
        let variables = "AZURE_STORAGE_CONNECTION_STRING=AccountName=one;AccountKey=k1==;EndpointSuffix=example";
        let stated = "fs.azure.sas.fixed.token.two.dfs.core.windows.net=t2";
        assert_eq!(
            resolved("az://c", variables, stated),
            "azure_storage_account_key=k1== azure_storage_account_name=one azure_storage_endpoint=https://one.blob.example"
        );
        assert_eq!(
            resolved("abfss://c@two.dfs.core.windows.net", variables, stated),
            "azure_storage_account_name=two azure_storage_sas_key=t2"
        );
        assert_eq!(
            resolved("abfss://c@three.dfs.core.windows.net", variables, stated),
            ""
        );
    }
}
