//! The page, as Chromium builds it.

use tokio::process::Command;
use tokio::time::timeout;

use crate::cluster::Brokers;
use crate::support::{NASTY, PATIENCE, commit};

async fn render(url: &str) -> String {
    let profile = tempfile::tempdir().unwrap();
    let mut chromium = Command::new("chromium");
    // Without the sandbox, as CI runs as root. No name resolves, so nothing leaves loopback.
    chromium
        .args(["--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server"])
        .args(["--disable-background-networking", "--enable-logging=stderr"])
        .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .args(["--dump-dom", url])
        .kill_on_drop(true);
    let output = timeout(PATIENCE, chromium.output()).await.unwrap().expect("install chromium");
    let log = String::from_utf8_lossy(&output.stderr);
    // A blocked or missing asset would be reported on the console.
    assert!(output.status.success() && !log.contains("CONSOLE"), "{log}");
    String::from_utf8(output.stdout).unwrap()
}

async fn the_page_puts_the_worst_first_and_its_links_work(brokers: Brokers) {
    let (cluster, client, ottla) = brokers.start(1).await;
    cluster.append("t", 0, &["a"]).await;
    commit(&client, "0-fine", ("t", 0), 1).await;
    commit(&client, NASTY, ("t", 0), 0).await;
    let monitor = ottla.monitor("--interval 0.5 --window 1").await;
    monitor.group(NASTY, |it| it["status"] == "ERR").await;

    let page = render(&monitor.url).await;
    let as_text = r#">&lt;script&gt;"x"\n/"#;
    assert!(page.find(as_text).unwrap() < page.find(">0-fine<").unwrap(), "{page}");
    assert_eq!((page.matches("<polyline").count(), page.matches("<script").count()), (2, 0));
    let link = page.split("href=\"?").nth(1).unwrap().split('"').next().unwrap();
    let page = render(&format!("{}/?{}", monitor.url, link.replace("&amp;", "&"))).await;
    assert!(page.contains(as_text) && page.contains(">STOP<") && page.contains("t-0"), "{page}");
}

ottla_testkit::on_both!(the_page_puts_the_worst_first_and_its_links_work,);
