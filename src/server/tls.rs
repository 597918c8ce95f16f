//! The server's certificate.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

pub const HTTP2: &[u8] = b"h2";

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read a PEM certificate from --tls-cert {}: {}", path.display(), why(cause))]
    Certificate { path: PathBuf, cause: pem::Error },
    #[error("cannot read an unencrypted PEM key from --tls-key {}: {}", path.display(), why(cause))]
    Key { path: PathBuf, cause: pem::Error },
    #[error("--tls-cert and --tls-key are not a usable pair: {0}")]
    Pair(#[from] rustls::Error),
}

fn why(error: &pem::Error) -> String {
    match error {
        pem::Error::Io(cause) => cause.to_string(),
        pem::Error::NoItemsFound => "it has no `-----BEGIN` line of that kind".to_owned(),
        _ => "it is cut off or damaged".to_owned(),
    }
}

pub fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, TlsError> {
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) })
        .map_err(|cause| TlsError::Certificate { path: certificate.to_owned(), cause })?;
    let key = PrivateKeyDer::from_pem_file(key)
        .map_err(|cause| TlsError::Key { path: key.to_owned(), cause })?;
    #[expect(deprecated, reason = "the post-quantum provider needs aws-lc, a far heavier build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![HTTP2.to_vec(), b"http/1.1".to_vec()];
    Ok(TlsAcceptor::from(Arc::new(config)))
}
