//! Files as editors, shells and transfers leave them.

use std::fs;

use ottla::ErrorKind::Config;

use crate::lab::{PASSWORD, lab, path, text};

type Save = fn(&str) -> Vec<u8>;

const FORMS: [(&str, Save); 7] = [
    ("crlf", |text| text.replace('\n', "\r\n").into()),
    ("bom", |text| format!("\u{feff}{text}").into()),
    ("utf16", |text| {
        let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    }),
    ("indented", |text| format!("  {}", text.replace('\n', " \n  ")).into()),
    ("one_line", |text| text.trim().replace('\n', " ").into()),
    ("escaped", |text| text.replace('\n', "\\n").into()),
    ("latin1_comment", |text| [b"# Z\xfcrich\n", text.as_bytes()].concat()),
];

#[tokio::test]
async fn pem_is_read_however_it_was_saved() {
    let case = lab().await.tls("mutual").set("ssl.key.password", PASSWORD);
    for (form, save) in FORMS {
        // This key has headers inside its block.
        let [ca, chain, key] = ["root.crt", "app.pem", "dek_aes256.key"].map(|name| {
            let copy = format!("{form}_{name}");
            fs::write(path(&copy), save(&text(name))).unwrap();
            copy
        });
        case.clone().file("ssl.ca.location", &ca).pem(&chain, &key).works().await;
    }
}

#[tokio::test]
async fn a_file_that_is_cut_off_is_not_blamed_on_its_password() {
    let case = lab().await.tls("mutual");
    for name in ["rsa.jks", "rsa.p12", "openssl.p12", "bags_encrypted.pem"] {
        let (bytes, copy) = (fs::read(path(name)).unwrap(), format!("cut_{name}"));
        fs::write(path(&copy), &bytes[..bytes.len() - 100]).unwrap();
        case.clone().key_store(&copy).is_refused(Config, &[&copy, "damaged"]).await;
    }
}

#[tokio::test]
async fn a_store_that_was_copied_as_text_is_named() {
    let case = lab().await.tls("mutual");
    for name in ["rsa.jks", "openssl.p12"] {
        let (bytes, copy) = (fs::read(path(name)).unwrap(), format!("text_{name}"));
        // What Maven's resource filtering does to it.
        fs::write(path(&copy), &*String::from_utf8_lossy(&bytes)).unwrap();
        case.clone()
            .key_store(&copy)
            .is_refused(Config, &[&copy, "copy it again, as binary"])
            .await;
    }
}
