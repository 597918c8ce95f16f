//! What all calls to other programs share: TLS, and the wait before a retry.

use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;

/// Names its own provider, so that the process's default stays the embedding program's to choose.
pub fn tls(url: &Url) -> Result<ClientConfig, rustls::Error> {
    #[expect(deprecated, reason = "the post-quantum provider needs aws-lc, a far heavier build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    // Plain HTTP must work on a machine that has no certificates.
    let config = match url.scheme() {
        "https" => config.with_platform_verifier()?,
        _ => config.with_root_certificates(RootCertStore::empty()),
    };
    Ok(config.with_no_client_auth())
}

#[derive(Clone, Copy)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// Doubles with each earlier failure. It is up to a quarter shorter by chance, so that callers
    /// which failed together do not all come back together.
    pub fn after(self, earlier_failures: u64) -> Duration {
        let full = self.first.saturating_mul(1 << earlier_failures.min(31)).min(self.longest);
        full.mul_f64(1.0 - fastrand::f64() / 4.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backoff_doubles_up_to_its_longest_less_a_quarter_at_most() {
        let backoff = Backoff { first: Duration::from_secs(4), longest: Duration::from_secs(60) };
        for (failures, seconds) in [(0, 4), (1, 8), (3, 32), (4, 60), (u64::MAX, 60)] {
            let full = Duration::from_secs(seconds);
            assert!((full * 3 / 4..=full).contains(&backoff.after(failures)), "{failures}");
        }
    }
}
