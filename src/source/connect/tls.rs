//! Turns the TLS settings into the driver's options.
//!
//! The driver takes certificates only as paths, and reads them once, while a client is made.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use mongodb::options::TlsOptions;
use openssl::pkey::PKey;
use openssl::x509::X509;
use secrecy::{ExposeSecret, SecretString};

use super::pem;
use super::uri::Uri;
use crate::config::Settings;

/// Where some PEM text is, and the setting or option that said so.
struct Source {
    name: &'static str,
    value: SecretString,
}

pub struct TlsSettings {
    authority: Option<Source>,
    identity: Option<Source>,
    key_password: Option<SecretString>,
    pub skip_hostname: bool,
    pub skip_verification: bool,
}

impl TlsSettings {
    /// Moves the TLS options out of `uri`; the settings beat them. `None` when nothing asks for TLS.
    pub fn take_from(uri: &mut Uri, settings: &Settings) -> Result<Option<Self>> {
        let mut source = |setting, value: Option<SecretString>, option| {
            let from_uri = uri.take(option).map(|value| Source { name: option, value: value.into() });
            value.map(|value| Source { name: setting, value }).or(from_uri)
        };
        let authority = source("tls_ca", settings.tls_ca.clone().map(Into::into), "tlsCAFile");
        let identity = source("tls_client_cert", settings.tls_client_cert.clone(), "tlsCertificateKeyFile");
        let key_password = source(
            "tls_client_key_password",
            settings.tls_client_key_password.clone(),
            "tlsCertificateKeyFilePassword",
        );
        if let (Some(password), None) = (&key_password, &identity) {
            bail!("{} is set, but there is no key; set tls_client_cert", password.name);
        }
        let [enabled, insecure, any_certificate, any_hostname] =
            ["tls", "tlsInsecure", "tlsAllowInvalidCertificates", "tlsAllowInvalidHostnames"]
                .map(|option| uri.take(option).map(|value| value == "true"));

        // As in pymongo, an option that demands a check turns TLS on, and one that waives a check does not.
        let implied = authority.is_some()
            || identity.is_some()
            || settings.tls_skip_hostname_verification
            || [insecure, any_certificate, any_hostname].contains(&Some(false));
        if enabled == Some(false) {
            ensure!(!implied, "the connection string says tls=false, but other TLS settings are given; remove one");
            uri.set("tls", "false", "tls")?;
            return Ok(None);
        }
        let skip_verification = insecure.or(any_certificate) == Some(true);
        Ok((implied || enabled.is_some() || uri.is_srv()).then(|| Self {
            authority,
            identity,
            key_password: key_password.map(|source| source.value),
            skip_hostname: settings.tls_skip_hostname_verification || skip_verification || any_hostname == Some(true),
            skip_verification,
        }))
    }

    /// The driver's options, whose paths are good for as long as `files` lives.
    pub async fn load(&self, files: &mut Vec<PrivateFile>) -> Result<TlsOptions> {
        let mut options = TlsOptions::default();
        options.allow_invalid_certificates = Some(self.skip_verification);
        options.allow_invalid_hostnames = Some(self.skip_hostname);
        if let Some(Source { name, value }) = &self.authority {
            let file = PrivateFile::new(&pem::load(value.expose_secret()).await.context(*name)?)?;
            options.ca_file_path = Some(file.path());
            files.push(file);
        }
        if let Some(Source { name, value }) = &self.identity {
            let pem = pem::load(value.expose_secret()).await.context(*name)?;
            // Always a password, even an empty one: with none, OpenSSL asks the terminal for it.
            let password = self.key_password.as_ref().map_or("", ExposeSecret::expose_secret);
            check_identity(&pem, password).context(*name)?;
            let file = PrivateFile::new(&pem)?;
            options.cert_key_file_path = Some(file.path());
            options.tls_certificate_key_file_password = Some(password.into());
            files.push(file);
        }
        Ok(options)
    }
}

/// Finds the usual mistakes, which OpenSSL would report as a stack of codes.
fn check_identity(pem: &str, password: &str) -> Result<()> {
    ensure!(pem.contains("PRIVATE KEY-----"), "it holds no private key; put the certificate and its key in one PEM");
    ensure!(!password.contains('\0'), "the key's password holds a NUL character");
    let key = PKey::private_key_from_pem_passphrase(pem.as_bytes(), password.as_bytes()).ok().context(
        match (pem.contains("ENCRYPTED"), password) {
            (true, "") => "its key is encrypted; set tls_client_key_password",
            (true, _) => "its key cannot be decrypted; check tls_client_key_password",
            (false, _) => "its private key is damaged",
        },
    )?;
    let public_key = X509::from_pem(pem.as_bytes()).and_then(|certificate| certificate.public_key());
    ensure!(
        public_key.ok().context("its certificate is damaged")?.public_eq(&key),
        "its key does not belong to its first certificate"
    );
    Ok(())
}

/// A file that no other user can read, and that is gone once dropped. On Linux it exists only in memory.
pub struct PrivateFile(
    #[cfg(target_os = "linux")] std::fs::File,
    #[cfg(not(target_os = "linux"))] tempfile::NamedTempFile,
);

impl PrivateFile {
    fn new(text: &str) -> Result<Self> {
        let write = || -> std::io::Result<Self> {
            let mut file = Self::create()?;
            file.0.write_all(text.as_bytes())?;
            Ok(file)
        };
        write().context("cannot hand a certificate to the driver")
    }
}

#[cfg(target_os = "linux")]
impl PrivateFile {
    fn create() -> std::io::Result<Self> {
        Ok(Self(rustix::fs::memfd_create("tls", rustix::fs::MemfdFlags::CLOEXEC)?.into()))
    }

    fn path(&self) -> PathBuf {
        use std::os::fd::AsRawFd;
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

#[cfg(not(target_os = "linux"))]
impl PrivateFile {
    fn create() -> std::io::Result<Self> {
        tempfile::NamedTempFile::new().map(Self)
    }

    fn path(&self) -> PathBuf {
        self.0.path().to_owned()
    }
}
