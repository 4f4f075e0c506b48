//! Credentials from the user's own function.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use ottla::security::{AwsCredentials, MskIam, Sasl};

use super::judge::judge;
use super::{REGION, fixed, secret};
use crate::rig::front::Front;
use crate::rig::user::{assert_refused, assert_writes, client};

/// Takes the number of earlier calls.
fn counting(source: fn(u32) -> Result<AwsCredentials, &'static str>) -> (MskIam, Arc<AtomicU32>) {
    let calls = Arc::new(AtomicU32::new(0));
    let counted = calls.clone();
    let settings = MskIam::new().region(REGION).credentials(move || {
        let earlier = counted.fetch_add(1, Relaxed);
        async move { Ok(source(earlier)?) }
    });
    (settings, calls)
}

fn for_an_hour(id: &str, secret: &str) -> AwsCredentials {
    let end = SystemTime::now() + Duration::from_secs(3600);
    AwsCredentials::new(id, secret).session_token("session").expires_at(end)
}

#[tokio::test]
async fn a_failure_is_retried_and_a_key_with_an_expiry_is_shared() {
    let front = Front::start(judge).await;
    for form in [Sasl::msk_iam, Sasl::msk_iam_oauth_bearer] {
        let (settings, calls) = counting(|earlier| match earlier {
            0 | 1 => Err("down"),
            _ => Ok(for_an_hour("OWN", &secret("OWN"))),
        });
        assert_writes(client(&front.servers()).sasl(form(settings))).await;
        front.assert_admitted("OWN session");
        assert_eq!(calls.load(Relaxed), 3);
    }
}

#[tokio::test]
async fn a_refusal_is_final_and_its_key_is_not_used_again() {
    let front = Front::start(judge).await;
    for form in [Sasl::msk_iam, Sasl::msk_iam_oauth_bearer] {
        let (settings, _) = counting(|earlier| match earlier {
            0 => Ok(for_an_hour("OLD", "wrong")),
            _ => Ok(for_an_hour("NEW", &secret("NEW"))),
        });
        let sasl = form(settings);
        assert_refused(client(&front.servers()).sasl(sasl.clone()), "Access denied").await;
        assert_writes(client(&front.servers()).sasl(sasl)).await;
        front.assert_admitted("NEW session");
    }
}

#[test]
fn debug_hides_the_key() {
    let key = for_an_hour("OWN", "s3cr3t");
    let shown = format!("{key:?} {:?} {:?}", fixed(key.clone()), Sasl::msk_iam(fixed(key.clone())));
    assert!(shown.contains(REGION) && !shown.contains("s3cr3t") && !shown.contains("session"));
}
