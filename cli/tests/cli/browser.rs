//! The pages, as Chromium builds them and lays them out.

use std::path::Path;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Split};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

use crate::cluster::Brokers;
use crate::support::{NASTY, PATIENCE, commit, encode};

/// One tab, driven through the DevTools protocol. A window cannot be as narrow as a phone.
struct Browser {
    child: Child,
    messages: Split<BufReader<ChildStdout>>,
    session: Option<Value>,
    _profile: tempfile::TempDir,
}

impl Browser {
    async fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        // Without the sandbox, as CI runs as root. No name resolves, so nothing leaves loopback.
        let mut child = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >&2"#, "sh"])
            .args(["--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server"])
            .args(["--disable-background-networking", "--remote-debugging-pipe", "--log-level=3"])
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let messages = BufReader::new(child.stdout.take().unwrap()).split(0);
        let mut browser = Self { child, messages, session: None, _profile: profile };
        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" })).await;
        let attach = json!({ "targetId": tab["targetId"], "flatten": true });
        browser.session =
            Some(browser.call("Target.attachToTarget", attach).await["sessionId"].take());
        browser.call("Log.enable", json!({})).await;
        browser.call("Page.enable", json!({})).await;
        browser
    }

    async fn send(&mut self, method: &str, params: Value) {
        let mut message = json!({ "id": 1, "method": method, "params": params });
        if let Some(session) = &self.session {
            message["sessionId"] = session.clone();
        }
        let pipe = self.child.stdin.as_mut().unwrap();
        pipe.write_all(format!("{message}\0").as_bytes()).await.expect("install chromium");
    }

    async fn receive(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let bytes = timeout(PATIENCE, self.messages.next_segment()).await.unwrap().unwrap();
            let message: Value = serde_json::from_slice(&bytes.expect("install chromium")).unwrap();
            // A blocked or missing asset would be logged.
            assert!(
                message["method"] != "Log.entryAdded" && message["error"].is_null(),
                "{message}"
            );
            if is_wanted(&message) {
                return message;
            }
        }
    }

    async fn call(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params).await;
        self.receive(|it| it["id"] == 1).await["result"].take()
    }

    async fn open(&mut self, url: &str, width: u32) {
        let screen =
            json!({ "width": width, "height": 844, "deviceScaleFactor": 1, "mobile": true });
        self.call("Emulation.setDeviceMetricsOverride", screen).await;
        self.call("Page.navigate", json!({ "url": url })).await;
        self.receive(|it| it["method"] == "Page.loadEventFired").await;
    }

    async fn evaluate(&mut self, expression: &str) -> Value {
        let params = json!({ "expression": expression, "returnByValue": true });
        let mut outcome = self.call("Runtime.evaluate", params).await;
        assert!(outcome["exceptionDetails"].is_null(), "{outcome}");
        outcome["result"]["value"].take()
    }

    /// The texts of the matching elements that are shown, and lie within `width` pixels.
    async fn visible(&mut self, selector: &str, width: u32) -> Vec<String> {
        let texts = format!(
            "[...document.querySelectorAll({selector:?})].filter(it => {{
                const box = it.getBoundingClientRect();
                return box.width > 0 && box.left >= 0 && box.right <= {width};
            }}).map(it => it.textContent)"
        );
        serde_json::from_value(self.evaluate(&texts).await).unwrap()
    }

    /// Leaves a picture in `target/tmp`, for people to look at.
    async fn screenshot(&mut self, name: &str) {
        let picture = self.call("Page.captureScreenshot", json!({})).await;
        let png = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
        std::fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name), png).unwrap();
    }

    async fn close(mut self) {
        self.session = None;
        self.send("Browser.close", json!({})).await;
        timeout(PATIENCE, self.child.wait()).await.unwrap().unwrap();
    }
}

async fn the_page_puts_the_worst_first_and_its_links_work(brokers: Brokers) {
    let (cluster, client, ottla) = brokers.start(1).await;
    cluster.append("t", 0, &["a"]).await;
    commit(&client, "0-fine", ("t", 0), 1).await;
    commit(&client, NASTY, ("t", 0), 0).await;
    let monitor = ottla.monitor("--interval 0.5 --window 1").await;
    monitor.group(NASTY, |it| it["status"] == "ERR").await;

    let mut browser = Browser::start().await;
    browser.open(&monitor.url, 1200).await;
    let as_text = r#"<script>"x"\n/"#;
    assert_eq!(browser.visible("td a", 1200).await, [as_text, "0-fine"]);
    assert_eq!(browser.visible("polyline", 1200).await.len(), 2);
    assert_eq!(browser.evaluate("document.scripts.length").await, 0);
    let link = browser.evaluate("document.querySelector('td a').href").await;
    browser.open(link.as_str().unwrap(), 1200).await;
    assert!(browser.visible("h2", 1200).await[0].starts_with(as_text));
    let cells = browser.visible("td", 1200).await;
    assert!(cells[0] == "STOP" && cells[1].starts_with("t-0"), "{cells:?}");
    browser.close().await;
}

#[tokio::test]
async fn both_pages_show_the_lag_without_scrolling_sideways_on_a_phone_too() {
    let (cluster, client, ottla) = Brokers::InProcess.start(1).await;
    let (topic, group) =
        ("warehouse.inventory_adjustments".repeat(2), "fulfilment_service".repeat(4));
    cluster.create_topic(&topic, 2).await;
    cluster.append(&topic, 0, &["v"; 1234]).await;
    commit(&client, &group, (&topic, 0), 0).await;
    commit(&client, &group, (&topic, 1), 0).await;
    commit(&client, "fine", ("t", 0), 0).await;
    let monitor = ottla.monitor("--interval 0.5 --window 2").await;
    monitor.group(&group, |it| it["status"] == "ERR").await;

    let mut browser = Browser::start().await;
    let group_page = format!("{}/?cluster=local&group={}", monitor.url, encode(&group));
    for width in [390, 768, 1200] {
        for (name, url) in [("groups", &monitor.url), ("group", &group_page)] {
            browser.open(url, width).await;
            browser.screenshot(&format!("monitor-{name}-{width}.png")).await;
            assert_eq!(browser.visible("[data-title=Lag]", width).await, ["1,234", "0"]);
            assert_eq!(browser.visible("[data-title='Time lag']", width).await.len(), 2);
            let fits = format!(
                "[...document.querySelectorAll('html, section')]
                    .every(it => it.scrollWidth <= Math.min(it.clientWidth, {width}))"
            );
            assert_eq!(browser.evaluate(&fits).await, true, "{name} at {width}");
            let polled = browser.visible("time", width).await.remove(0);
            let seconds = polled.strip_prefix("polled ").and_then(|it| it.strip_suffix("s ago"));
            assert!(seconds.is_some_and(|it| it.parse::<u8>().is_ok()), "{polled}");
        }
        let labels = browser.visible(".chart text", width).await;
        assert_eq!(labels[..5], ["0", "500", "1k", "1.5k", "now"]);
        assert!(labels[5].ends_with(" ago"), "{labels:?}");
    }
    browser.close().await;
}

ottla_testkit::on_both!(the_page_puts_the_worst_first_and_its_links_work,);
