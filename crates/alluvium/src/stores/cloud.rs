//! Building the stores of S3, Azure and Google Cloud.
//!
//! Given no credentials, `object_store` asks the machine's metadata service, and off a cloud waits
//! long for it. Here that needs a setting, and the lack of credentials is reported at once.

use std::sync::Arc;

use object_store::{ClientConfigKey, Error, ObjectStore, Result};
use url::Url;

use super::StoreOptions;
use crate::settings::INSTANCE_CREDENTIALS;

/// `None` if this build has no store for the URL's scheme.
pub(super) fn build(url: &Url, options: &StoreOptions) -> Result<Option<Arc<dyn ObjectStore>>> {
    Ok(Some(match url.scheme() {
        #[cfg(feature = "aws")]
        "s3" | "s3a" => Arc::new(s3(url, options)?),
        #[cfg(feature = "azure")]
        "abfs" | "abfss" | "az" | "azure" => Arc::new(azure(url, options)?),
        #[cfg(feature = "gcp")]
        "gs" => Arc::new(google(url, options)?),
        _ => return Ok(None),
    }))
}

/// Gives a builder its options, and checks that one of the lists of keys is complete.
macro_rules! configured {
    ($builder:ty, $prefix:literal, $url:expr, $options:expr, $credentials:expr, $advice:literal) => {{
        let mut builder = <$builder>::new().with_url($url.as_str());
        for (key, value) in $options
            .for_url($url)
            .into_iter()
            .filter(|(key, _)| key.starts_with($prefix))
        {
            // An endpoint that is spelled with `http` says as much as `allow_http` would.
            if value.starts_with("http://")
                && (key.contains("endpoint") || key.ends_with("base_url"))
            {
                builder = builder.with_config(Key::Client(ClientConfigKey::AllowHttp), "true");
            }
            if let Ok(key) = key.parse() {
                builder = builder.with_config(key, value);
            }
        }
        let is_set = |key: &Key| {
            builder.get_config_value(key).is_some_and(|value| {
                !["false", "0", "no", "n", "off"].contains(&value.to_ascii_lowercase().as_str())
            })
        };
        let lists: &[&[Key]] = $credentials;
        if !$options.instance_credentials && !lists.iter().any(|keys| keys.iter().all(is_set)) {
            return Err(no_credentials($url, $advice));
        }
        builder.build()
    }};
}

#[cfg(feature = "aws")]
fn s3(url: &Url, options: &StoreOptions) -> Result<object_store::aws::AmazonS3> {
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
    configured!(
        AmazonS3Builder,
        "aws_",
        url,
        options,
        credentials,
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    )
}

#[cfg(feature = "azure")]
fn azure(url: &Url, options: &StoreOptions) -> Result<object_store::azure::MicrosoftAzure> {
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
        "azure_",
        url,
        options,
        credentials,
        "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY"
    )
}

#[cfg(feature = "gcp")]
fn google(url: &Url, options: &StoreOptions) -> Result<object_store::gcp::GoogleCloudStorage> {
    use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as Key};
    let credentials: &[&[Key]] = &[
        &[Key::ServiceAccount],
        &[Key::ServiceAccountKey],
        &[Key::ApplicationCredentials],
        &[Key::SkipSignature],
    ];
    configured!(
        GoogleCloudStorageBuilder,
        "google_",
        url,
        options,
        credentials,
        "GOOGLE_APPLICATION_CREDENTIALS"
    )
}

fn no_credentials(url: &Url, advice: &str) -> Error {
    let source = format!(
        "there are none; give {advice} in the environment or by SET, or use the machine's own with SET {INSTANCE_CREDENTIALS} = true"
    );
    Error::Unauthenticated {
        path: url.to_string(),
        source: source.into(),
    }
}
