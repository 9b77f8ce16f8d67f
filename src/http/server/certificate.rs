//! Loads the listener's certificate, and loads it again when its files change.

use crate::config::settings::TlsFiles;
use crate::log;
use crate::util::clock::Instant;
use crate::util::error::{Error, Result};
use crate::util::sync::lock;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, fs};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

struct CertificateResolver {
    files: TlsFiles,
    state: Mutex<LoadedCertificate>,
}

struct LoadedCertificate {
    key: Arc<CertifiedKey>,
    /// The files' contents at the last check. They may be invalid.
    contents: Result<[Vec<u8>; 2]>,
    checked_at: Instant,
}

pub fn load_tls_config(files: &TlsFiles) -> Result<Arc<ServerConfig>> {
    let contents = read_files(files);
    let key = parse_certificate(&contents.clone()?)?;
    let state = Mutex::new(LoadedCertificate {
        key,
        contents,
        checked_at: Instant::now(),
    });
    let builder = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| Error::invalid(error.to_string()))?;
    let mut config =
        builder
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(CertificateResolver {
                files: files.clone(),
                state,
            }));
    config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
    Ok(config.into())
}

fn read_files(files: &TlsFiles) -> Result<[Vec<u8>; 2]> {
    let read = |setting, path: &Path| {
        fs::read(path).map_err(|error| {
            Error::invalid(format!(
                "{setting}: cannot read {}: {error}",
                path.display()
            ))
        })
    };
    Ok([
        read("TLS_CERT_FILE", &files.certificate)?,
        read("TLS_KEY_FILE", &files.key)?,
    ])
}

fn parse_certificate([chain, key]: &[Vec<u8>; 2]) -> Result<Arc<CertifiedKey>> {
    let [chain, key] = [chain, key].map(|bytes| encoding_rs::UTF_8.decode(bytes).0);
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty());
    let chain =
        chain.ok_or_else(|| Error::invalid("TLS_CERT_FILE has no valid PEM certificate"))?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| {
        Error::invalid("TLS_KEY_FILE has no valid PEM private key")
            .with_hint("if it has a passphrase, remove that with `openssl pkey`")
    })?;
    let certified = CertifiedKey::from_der(chain, key, &default_provider());
    certified.map(Arc::new).map_err(|error| {
        Error::invalid(format!(
            "TLS_KEY_FILE cannot be used with the first certificate in TLS_CERT_FILE: {error}"
        ))
    })
}

impl ResolvesServerCert for CertificateResolver {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        let mut state = lock(&self.state);
        if state.checked_at.elapsed() >= CHECK_INTERVAL {
            state.checked_at = Instant::now();
            let contents = read_files(&self.files);
            if contents != state.contents {
                state.contents = contents.clone();
                match contents.and_then(|contents| parse_certificate(&contents)) {
                    Ok(key) => {
                        log!(Info, "loaded the new certificate from TLS_CERT_FILE");
                        state.key = key;
                    }
                    Err(error) => log!(Warn, "{error}; the previous certificate stays in use"),
                }
            }
        }
        Some(state.key.clone())
    }
}

impl fmt::Debug for CertificateResolver {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.files.certificate.fmt(formatter)
    }
}
