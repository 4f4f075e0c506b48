//! A test's folder, with paths as text for settings and command lines.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use super::programs::run;

pub(crate) struct Files(TempDir);

impl Files {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Returns the path.
    pub(crate) fn write(&self, name: &str, text: &str) -> String {
        let path = self.path(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// Makes a private key for `RS256` or `ES256`, and returns its path.
    pub(crate) async fn key(&self, algorithm: &str) -> String {
        let path = self.path(&format!("{algorithm}.key"));
        let (kind, option) = match algorithm {
            "RS256" => ("RSA", "rsa_keygen_bits:2048"),
            _ => ("EC", "ec_paramgen_curve:P-256"),
        };
        let argv = ["openssl", "genpkey", "-algorithm", kind, "-pkeyopt", option, "-out", &path];
        run(&argv, &[]).await;
        path
    }
}
