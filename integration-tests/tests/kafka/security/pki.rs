//! Certificates that are made for one run.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};

pub(super) struct Authority(CertifiedIssuer<'static, KeyPair>);

/// Both are PEM.
pub(super) struct Identity {
    pub(super) chain: String,
    pub(super) key: String,
}

impl Authority {
    pub(super) fn root(name: &str) -> Self {
        Self(CertifiedIssuer::self_signed(authority(name), KeyPair::generate().unwrap()).unwrap())
    }

    pub(super) fn intermediate(&self, name: &str) -> Self {
        let key = KeyPair::generate().unwrap();
        Self(CertifiedIssuer::signed_by(authority(name), key, &self.0).unwrap())
    }

    pub(super) fn pem(&self) -> String {
        self.0.pem()
    }

    pub(super) fn issue(&self, name: &str, hosts: &[&str]) -> Identity {
        self.sign(subject(name, hosts))
    }

    pub(super) fn issue_expired(&self, name: &str, hosts: &[&str]) -> Identity {
        let mut subject = subject(name, hosts);
        subject.not_after = date_time_ymd(2001, 1, 1);
        self.sign(subject)
    }

    fn sign(&self, subject: CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        let certificate = subject.signed_by(&key, &self.0).unwrap();
        Identity { chain: certificate.pem() + &self.pem(), key: key.serialize_pem() }
    }
}

fn subject(name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(|host| host.to_string()).collect();
    let mut subject = CertificateParams::new(hosts).unwrap();
    subject.distinguished_name.push(DnType::CommonName, name);
    subject
}

fn authority(name: &str) -> CertificateParams {
    let mut subject = subject(name, &[]);
    subject.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    subject
}
