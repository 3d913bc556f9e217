//! How to reach the brokers: the options of `read_kafka` that go to librdkafka.
//!
//! Only those of a fixed list do, since others would let a query load a library or run a program.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use alluvium_engine::bind::Context;
use alluvium_error::{bail, err};
use alluvium_warehouse::stores::{self, SECRET_PREFIX};
use datafusion::error::Result;
use regex::Regex;

use crate::errors;

/// Options as Kafka's Java client or librdkafka calls them, and librdkafka's name if it differs.
const PASSED_ON: [(&str, &str); 17] = [
    ("client.id", ""),
    ("client.rack", ""),
    ("fetch.max.bytes", ""),
    ("group.id", ""),
    ("max.partition.fetch.bytes", ""),
    ("sasl.password", ""),
    ("sasl.username", ""),
    ("security.protocol", ""),
    ("ssl.ca.pem", ""),
    ("ssl.certificate.pem", ""),
    ("ssl.key.password", ""),
    ("ssl.key.pem", ""),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.keystore.password", ""),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("bootstrap.servers", ""),
];

/// The same for those that name a file.
const FILES: [(&str, &str); 5] = [
    ("ssl.ca.location", ""),
    ("ssl.certificate.location", ""),
    ("ssl.key.location", ""),
    ("ssl.keystore.location", ""),
    ("ssl.truststore.location", "ssl.ca.location"),
];

const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
const REDACTED: &str = "(redacted)";

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Connection {
    pub settings: BTreeMap<&'static str, String>,
    /// What no message may show.
    pub secrets: Vec<String>,
}

impl Connection {
    /// Takes the option `kafka.<name>`, and returns whether there is such an option.
    pub async fn set(&mut self, context: &Context<'_>, name: &str, value: &str) -> Result<bool> {
        let among = |names: &[(&'static str, &'static str)]| {
            let (own, other) = names.iter().find(|(own, _)| *own == name)?;
            Some(if other.is_empty() { *own } else { *other })
        };
        let invalid =
            |expected| Err(errors::invalid_option(format!("kafka.{name}"), expected).into());
        if stores::is_secret(&format!("kafka.{name}")) {
            self.secrets.push(value.to_owned());
        }
        let (key, value) = match name {
            _ if let Some(key) = among(&PASSED_ON) => (key, value.to_owned()),
            _ if among(&FILES).is_some() && value.to_ascii_lowercase().ends_with(".jks") => {
                return invalid(STORES);
            }
            _ if let Some(key) = among(&FILES) => (key, local_file(context, value).await?),
            "ssl.truststore.type" if !value.eq_ignore_ascii_case("PEM") => return invalid(STORES),
            "ssl.keystore.type" if value.eq_ignore_ascii_case("JKS") => return invalid(STORES),
            "ssl.truststore.type" | "ssl.keystore.type" => return Ok(true),
            "ssl.endpoint.identification.algorithm" => (
                "ssl.endpoint.identification.algorithm",
                if value.is_empty() { "none" } else { value }.to_ascii_lowercase(),
            ),
            "sasl.mechanism" if MECHANISMS.contains(&value.to_ascii_uppercase().as_str()) => {
                ("sasl.mechanism", value.to_ascii_uppercase())
            }
            "sasl.mechanism" => return invalid("it is PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"),
            "sasl.jaas.config" => {
                let Some((user, password)) =
                    login_part(value, "username").zip(login_part(value, "password"))
                else {
                    return invalid(r#"it must have username="..." and password="...""#);
                };
                self.settings.insert("sasl.username", user);
                self.secrets.push(password.clone());
                ("sasl.password", password)
            }
            "isolation.level" if value == "read_committed" => return Ok(true),
            "isolation.level" => {
                return invalid(
                    "it is read_committed, as the records of aborted transactions are never read",
                );
            }
            _ => return Ok(false),
        };
        self.settings.insert(key, value);
        Ok(true)
    }

    /// Fails unless the options are complete, and the session may reach the brokers.
    pub fn check(&self, context: &Context) -> Result<()> {
        let Some(brokers) = self
            .settings
            .get("bootstrap.servers")
            .filter(|list| !list.trim().is_empty())
        else {
            bail!(
                INVALID_OPTIONS,
                "read_kafka needs the option bootstrapServers"
            );
        };
        let uses_sasl = self
            .settings
            .get("security.protocol")
            .is_some_and(|name| name.to_ascii_uppercase().starts_with("SASL"));
        if uses_sasl && !self.settings.contains_key("sasl.mechanism") {
            bail!(
                INVALID_OPTIONS,
                "SASL needs the option `kafka.sasl.mechanism`: {}",
                MECHANISMS.join(", ")
            );
        }
        let Some(allowed) = &context.session.limits.brokers else {
            return Ok(());
        };
        // librdkafka splits the list at commas and spaces.
        match brokers.split([',', ' ']).find(|broker| {
            !broker.is_empty() && !allowed.iter().any(|own| own.eq_ignore_ascii_case(broker))
        }) {
            Some(_) => bail!(
                ALLUVIUM_BROKER_NOT_ALLOWED,
                "{} has a broker that is not among the allowed ones",
                self.redacted(brokers)
            ),
            None => Ok(()),
        }
    }

    pub fn redacted(&self, text: &str) -> String {
        let secrets = self.secrets.iter().filter(|secret| !secret.is_empty());
        secrets.fold(text.to_owned(), |text, secret| {
            text.replace(secret, REDACTED)
        })
    }

    /// The value of `secret(scope, key)`, from a setting or else from the environment.
    pub fn secret(&mut self, context: &Context, scope: &str, key: &str) -> Result<String> {
        let setting = format!("{SECRET_PREFIX}{scope}.{key}");
        let variable = setting
            .to_ascii_uppercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let stated = context
            .settings
            .get(&setting)
            .map(|value| value.trim_matches('\'').to_owned());
        let value = stated
            .or_else(|| std::env::var(&variable).ok())
            .or_else(|| {
                context
                    .session
                    .limits
                    .rehearses
                    .then(|| "secret".to_owned())
            });
        let value = value.ok_or_else(|| err!(SECRET_NOT_FOUND, "the secret {key} of the scope {scope} has no value; give it in the environment variable {variable}, or by SET {setting}"))?;
        self.secrets.push(value.clone());
        Ok(value)
    }
}

const STORES: &str =
    "Java's own stores are not read; give certificates as PEM, and a key as PEM or PKCS12";

/// The path on this machine of a file that the session may read.
async fn local_file(context: &Context<'_>, path: &str) -> Result<String> {
    let url = context.url(path).await?;
    context.session.warehouse.location(&url)?;
    match url.to_file_path() {
        Ok(local) if url.scheme() == "file" => {
            let real = local
                .components()
                .as_path()
                .canonicalize()
                .map_err(|cause| errors::invalid_path(path, cause))?;
            context
                .session
                .warehouse
                .location(&alluvium_warehouse::path_url(&real)?)?;
            Ok(real.display().to_string())
        }
        _ if context.session.limits.rehearses => Ok(path.to_owned()),
        _ => Err(errors::invalid_path(
            path,
            "Kafka's client reads only local files",
        )),
    }
}

/// The value of `name="value"` in a line of Java's login configuration.
fn login_part(config: &str, name: &str) -> Option<String> {
    static PART: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(\w+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;]+))"#)
            .expect("a valid pattern")
    });
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\\(.)").expect("a valid pattern"));
    let part = PART.captures_iter(config).find(|part| &part[1] == name)?;
    let value = part.iter().skip(2).flatten().next()?;
    Some(ESCAPE.replace_all(value.as_str(), "$1").into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_may_be_quoted_in_any_way() {
        let config = r#"a.PlainLoginModule required username = 'password="x"' password="p\"; w";"#;
        assert_eq!(login_part(config, "username").unwrap(), r#"password="x""#);
        assert_eq!(login_part(config, "password").unwrap(), r#"p"; w"#);
        assert_eq!(login_part("required username=u;", "username").unwrap(), "u");
        assert_eq!(login_part("required username=u;", "password"), None);
    }
}
