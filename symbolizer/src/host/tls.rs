//! TLS for jitsym's HTTP clients.

use std::sync::Arc;

use ureq::tls::{RootCerts, TlsConfig, TlsConfigBuilder};

/// It trusts the authorities that this machine does.
pub(crate) fn config() -> TlsConfigBuilder {
    #[expect(
        deprecated,
        reason = "aws-lc, which is the alternative, takes minutes to build"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider)
}
