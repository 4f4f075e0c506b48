//! How much work and memory a file can ask for.

use std::fs;

use ottla::ErrorKind::Config;

use crate::lab::{PASSWORD, lab, path};

const TOO_MUCH: &str = "asks for more work to derive its keys than is allowed";

#[tokio::test]
async fn a_costly_derivation_is_refused_though_the_password_is_right() {
    let case = lab().await.tls("mutual");
    for key in ["costly.key", "costly_pbe.key", "costly_scrypt.key"] {
        let case = case.clone().pem("app.pem", key).set("ssl.key.password", PASSWORD);
        case.is_refused(Config, &[key, TOO_MUCH]).await;
    }
    case.clone().key_store("costly.p12").is_refused(Config, &[TOO_MUCH]).await;
    case.trust_store("costly.p12").is_refused(Config, &[TOO_MUCH]).await;
}

#[tokio::test]
async fn a_length_that_a_store_states_is_not_believed() {
    let case = lab().await.tls("good");
    let whole = fs::read(path("trust.jks")).unwrap();
    let certificate = whole.windows(5).position(|it| it == b"X.509").unwrap() + 5;
    // The count of entries, and the length of the certificate.
    for at in [8, certificate] {
        let mut bytes = whole.clone();
        bytes[at..at + 4].fill(0xff);
        fs::write(path("endless.jks"), bytes).unwrap();
        case.clone().trust_store("endless.jks").is_refused(Config, &["is damaged"]).await;
    }
    fs::write(path("endless.p12"), [0x30, 0x84, 0x0f, 0xff, 0xff, 0xff, 2, 1, 3]).unwrap();
    case.trust_store("endless.p12").is_refused(Config, &["is damaged"]).await;
}

#[tokio::test]
async fn a_large_file_or_directory_is_not_read_to_its_end() {
    let case = lab().await.tls("good");
    let sparse = |name: &str, len| fs::File::create(path(name)).unwrap().set_len(len).unwrap();
    sparse("large.pem", (1 << 20) + 1);
    let file = case.clone().file("ssl.ca.location", "large.pem");
    file.is_refused(Config, &["large.pem is larger than 1 MiB"]).await;

    fs::create_dir(path("large")).unwrap();
    (0..17).for_each(|number| sparse(&format!("large/{number}.pem"), 1 << 20));
    case.file("ssl.ca.location", "large").is_refused(Config, &["more than 16 MiB"]).await;
    fs::remove_dir_all(path("large")).unwrap();
}
