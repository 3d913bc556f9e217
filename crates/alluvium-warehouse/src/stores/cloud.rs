//! Building the stores of S3, Azure and Google Cloud.
//!
//! Without credentials, `object_store` asks the instance metadata service, and outside a cloud it
//! waits a long time for an answer. Alluvium does so only if `alluvium.stores.instanceCredentials`
//! is set, and otherwise reports the missing credentials at once.

use std::sync::Arc;

use object_store::{ClientConfigKey, Error, ObjectStore, Result};
use url::Url;

use super::names::{AZURE_ACCOUNT, AZURE_ENDPOINT, INSTANCE_CREDENTIALS, S3_ENDPOINT, S3_REGION};
use super::options::{Config, misconfigured};

/// `None` if this build has no store for the URL's scheme.
pub(super) fn build(
    url: &Url,
    config: &Config,
    may_ask_machine: bool,
) -> Result<Option<Arc<dyn ObjectStore>>> {
    Ok(Some(match url.scheme() {
        #[cfg(feature = "aws")]
        "s3" | "s3a" => Arc::new(s3(url, config, may_ask_machine)?),
        #[cfg(feature = "azure")]
        "abfs" | "abfss" | "az" | "azure" => Arc::new(azure(url, config, may_ask_machine)?),
        #[cfg(feature = "gcp")]
        "gs" => Arc::new(google(url, config, may_ask_machine)?),
        _ => return Ok(None),
    }))
}

/// Builds a store from `$config`. `$credentials` lists the alternative sets of keys that can
/// authenticate; one set must be complete, unless instance credentials are allowed.
macro_rules! configured {
    ($builder:ty, $url:expr, $config:expr, $may_ask_machine:expr, $credentials:expr, $advice:literal) => {{
        check($url, $config)?;
        let mut builder = <$builder>::new().with_url($url.as_str());
        // An `http://` endpoint implies `allow_http`.
        if endpoint($config).is_some_and(|endpoint| endpoint.starts_with("http://")) {
            builder = builder.with_config(Key::Client(ClientConfigKey::AllowHttp), "true");
        }
        for (key, value) in $config {
            builder = builder.with_config(key.parse()?, value);
        }
        let is_set = |key: &Key| {
            builder
                .get_config_value(key)
                .is_some_and(|value| is_on(&value))
        };
        let lists: &[&[Key]] = $credentials;
        if !$may_ask_machine && !lists.iter().any(|keys| keys.iter().all(is_set)) {
            return Err(no_credentials($url, $advice));
        }
        builder.build()
    }};
}

#[cfg(feature = "aws")]
fn s3(url: &Url, config: &Config, may_ask_machine: bool) -> Result<object_store::aws::AmazonS3> {
    use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
    let credentials: &[&[Key]] = &[
        &[Key::AccessKeyId, Key::SecretAccessKey],
        &[Key::WebIdentityTokenFile, Key::RoleArn],
        &[Key::ContainerCredentialsRelativeUri],
        &[
            Key::ContainerCredentialsFullUri,
            Key::ContainerAuthorizationTokenFile,
        ],
        &[Key::SkipSignature],
    ];
    let config = &with_virtual_host(url, config);
    configured!(
        AmazonS3Builder,
        url,
        config,
        may_ask_machine,
        credentials,
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    )
}

/// Puts the bucket into the endpoint's host name when virtual-hosted requests are on:
/// `https://s3.example` becomes `https://sales.s3.example`. `object_store` expects that form, and
/// otherwise the first folder of each path would be taken for the bucket.
#[cfg(feature = "aws")]
fn with_virtual_host(url: &Url, config: &Config) -> Config {
    use super::names::S3_VIRTUAL_HOSTS;
    let mut config = config.clone();
    let endpoint = config
        .get(S3_ENDPOINT)
        .and_then(|text| Url::parse(text).ok());
    if let Some(mut endpoint) = endpoint
        && config
            .get(S3_VIRTUAL_HOSTS)
            .is_some_and(|value| is_on(value))
    {
        let bucket = format!("{}.", url.host_str().unwrap_or_default());
        let host = endpoint
            .domain()
            .map(|domain| format!("{bucket}{}", domain.trim_start_matches(&bucket)));
        if host.is_some_and(|host| endpoint.set_host(Some(&host)).is_ok()) {
            config.insert(
                S3_ENDPOINT.to_owned(),
                endpoint.as_str().trim_end_matches('/').to_owned(),
            );
        } else {
            // An IP address has no subdomains, so fall back to path-style requests.
            config.remove(S3_VIRTUAL_HOSTS);
        }
    }
    config
}

#[cfg(feature = "azure")]
fn azure(
    url: &Url,
    config: &Config,
    may_ask_machine: bool,
) -> Result<object_store::azure::MicrosoftAzure> {
    use object_store::azure::{AzureConfigKey as Key, MicrosoftAzureBuilder};
    let credentials: &[&[Key]] = &[
        &[Key::AccessKey],
        &[Key::SasKey],
        &[Key::Token],
        &[Key::ClientId, Key::ClientSecret, Key::AuthorityId],
        &[Key::ClientId, Key::FederatedTokenFile, Key::AuthorityId],
        &[Key::UseEmulator],
        &[Key::UseAzureCli],
        &[Key::SkipSignature],
    ];
    configured!(
        MicrosoftAzureBuilder,
        url,
        config,
        may_ask_machine,
        credentials,
        "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY"
    )
}

#[cfg(feature = "gcp")]
fn google(
    url: &Url,
    config: &Config,
    may_ask_machine: bool,
) -> Result<object_store::gcp::GoogleCloudStorage> {
    use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as Key};
    let credentials: &[&[Key]] = &[
        &[Key::ServiceAccount],
        &[Key::ServiceAccountKey],
        &[Key::ApplicationCredentials],
        &[Key::SkipSignature],
    ];
    configured!(
        GoogleCloudStorageBuilder,
        url,
        config,
        may_ask_machine,
        credentials,
        "GOOGLE_APPLICATION_CREDENTIALS"
    )
}

fn no_credentials(url: &Url, advice: &str) -> Error {
    let source = format!(
        "there are none; give {advice} in the environment or by SET, or use the machine's own \
         with SET {INSTANCE_CREDENTIALS} = true"
    );
    Error::Unauthenticated {
        path: url.to_string(),
        source: source.into(),
    }
}

fn is_on(value: &str) -> bool {
    !["false", "0", "no", "n", "off"].contains(&value.to_ascii_lowercase().as_str())
}

fn endpoint(config: &Config) -> Option<&String> {
    [S3_ENDPOINT, AZURE_ENDPOINT, "google_base_url"]
        .into_iter()
        .find_map(|name| config.get(name))
}

/// Refuses values that are invalid in a request's URL or headers, on which `object_store` panics.
fn check(url: &Url, config: &Config) -> Result<()> {
    let is_name = |text: &str| {
        !text.is_empty()
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    };
    let is_address = |text: &str| {
        let is_plain = text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-._~:/[]%".contains(c));
        is_plain
            && (text.starts_with("http://") || text.starts_with("https://"))
            && Url::parse(text).is_ok()
    };
    let is_garbled = |name: &str, value: &str| {
        let is_sent = name.ends_with("token") || name == "aws_access_key_id";
        is_sent && !value.chars().all(|c| c.is_ascii_graphic())
    };
    let reason = if !url.host_str().is_some_and(is_name) || url.port().is_some() {
        format!("{url} names no bucket; a server's address belongs in the endpoint's setting")
    } else if endpoint(config).is_some_and(|text| !is_address(text)) {
        "the endpoint must be a URL such as https://host:9000, without a user or a query".to_owned()
    } else if let Some(name) = [S3_REGION, AZURE_ACCOUNT]
        .into_iter()
        .find(|name| config.get(*name).is_some_and(|value| !is_name(value)))
    {
        format!("{name} may hold only letters, digits and dashes")
    } else if let Some((name, _)) = config.iter().find(|(name, value)| is_garbled(name, value)) {
        format!("{name} holds a space, a line break or a character outside ASCII")
    } else {
        return Ok(());
    };
    Err(misconfigured(reason))
}

#[cfg(all(test, feature = "aws"))]
mod tests {
    use super::*;
    use crate::stores::names::S3_VIRTUAL_HOSTS;

    #[test]
    fn a_virtual_host_names_its_bucket() {
        let url = Url::parse("s3://sales/t").unwrap();
        for (given, expected, is_virtual) in [
            ("https://s3.example", "https://sales.s3.example", true),
            (
                "https://sales.s3.example/",
                "https://sales.s3.example",
                true,
            ),
            ("http://127.0.0.1:9000", "http://127.0.0.1:9000", false),
        ] {
            let options = [(S3_ENDPOINT, given), (S3_VIRTUAL_HOSTS, "true")];
            let config = options.map(|(name, value)| (name.to_owned(), value.to_owned()));
            let config = with_virtual_host(&url, &config.into());
            assert_eq!(config[S3_ENDPOINT], expected);
            assert_eq!(config.contains_key(S3_VIRTUAL_HOSTS), is_virtual);
        }
    }
}
