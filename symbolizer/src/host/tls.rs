//! TLS for jitsym's HTTP clients.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::CertifiedKey;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig, TlsConfigBuilder};

fn provider() -> CryptoProvider {
    #[expect(
        deprecated,
        reason = "aws-lc, which is the alternative, takes minutes to build"
    )]
    rustls::crypto::ring::default_provider()
}

/// ureq would panic at a key that is not the certificate's.
pub(crate) fn client_cert(
    chain: &[Certificate<'static>],
    key: PrivateKey<'static>,
) -> anyhow::Result<ClientCert> {
    let certificates = chain.iter().map(|it| it.der().to_vec().into());
    let der = PrivateKeyDer::try_from(key.der().to_vec()).map_err(anyhow::Error::msg)?;
    CertifiedKey::from_der(certificates.collect(), der, &provider())?;
    Ok(ClientCert::new_with_certs(chain, key))
}

/// It trusts the authorities that this machine does.
pub(crate) fn config() -> TlsConfigBuilder {
    TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(provider()))
}
